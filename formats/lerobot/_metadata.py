"""What the folder `meta` of a LeRobot dataset says, in one form for every version."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.formats import folders
from feedline.formats._arrow import arrow

_SUBTASKS, _PANDAS_INDEX = "meta/subtasks.parquet", "__index_level_0__"
_FAULTS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, OSError)

VERSIONS = ("v2.0", "v2.1", "v3.0")
INFO = "meta/info.json"
LARGEST_FILE = 2 << 30


class Metadata:
    """The metadata of the dataset in a folder. Use it within `checked`.

    Attributes:
        info: The content of `meta/info.json`.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        with self.checked():
            self.info = json.loads(self._bytes(INFO))
            version = self.info["codebase_version"]
        if version not in VERSIONS:
            raise core.DataError(
                f"{folder} is a LeRobot dataset of {version!r}. Only {', '.join(VERSIONS)} can be read."
            )
        self._is_v3 = version == "v3.0"

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Reports whatever fails in using the metadata as its fault."""
        try:
            yield
        except core.FeedlineError:
            raise
        except _FAULTS as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise core.DataError(f"{self._path('meta')} is invalid: {problem}") from error

    def episodes(self) -> dict[int, Any]:
        """Returns what is known of each episode by its index, in order."""
        if not self._is_v3:
            rows = self._lines("meta/episodes.jsonl")
        else:
            files = folders.Listing().files_under(self._path("meta/episodes"))
            names = [f"meta/episodes/{x.stored}" for x in files if x.name.endswith(".parquet")]
            rows = [row for name in names for row in self._table(name, lambda x: x[:6] != "stats/")]
        return dict(sorted({int(row["episode_index"]): row for row in rows}.items()))

    def file(self, episode: dict[str, Any], camera: str | None = None) -> str:
        """Returns the path of an episode's table, or of its video from a camera."""
        if self._is_v3:
            prefix = f"videos/{camera}" if camera else "data"
            fields = {name: episode[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
        else:
            number = episode["episode_index"]
            fields = {"episode_index": number, "episode_chunk": number // self.info["chunks_size"]}
        name = self.info["video_path" if camera else "data_path"].format(video_key=camera, **fields)
        if name.startswith("/") or ".." in name.split("/") or {*":%\0"} & {*name}:
            raise ValueError(f"the path {name!r} is not a plain one within the dataset.")
        return self._path(name)

    def video(self, episode: dict[str, Any], camera: str) -> tuple[str, float]:
        """Returns the path of an episode's video, and the time in it at which the episode starts."""
        start = episode[f"videos/{camera}/from_timestamp"] if self._is_v3 else 0
        return self.file(episode, camera), float(start)

    def image_shape(self, camera: str) -> tuple[int, ...]:
        """Returns the shape of a camera's pixels. Some datasets list the channels first."""
        feature = self.info["features"][camera]
        details, shape = feature.get("info") or feature.get("video_info") or {}, feature["shape"]
        if any(value for key, value in details.items() if key.endswith("is_depth_map")):
            raise core.DataError(
                f"{camera!r} is a depth map, which cannot be read. Leave it out with features=."
            )
        height, width = shape[1:] if shape[0] <= 4 < shape[-1] else shape[:2]
        return int(details.get("video.height", height)), int(details.get("video.width", width)), 3

    def texts(self) -> dict[str, dict[int, bytes]]:
        """Returns the text of each "task", and of each "subtask" if there are any, by its index."""
        read, suffix = (self._table, "parquet") if self._is_v3 else (self._lines, "jsonl")
        found = {"task": read(f"meta/tasks.{suffix}")}
        if "subtask_index" in self.info["features"] and storage.kind(self._path(_SUBTASKS)):
            found["subtask"] = self._table(_SUBTASKS)
        return {
            kind: {x[f"{kind}_index"]: x.get(kind, x.get(_PANDAS_INDEX)).encode() for x in rows}
            for kind, rows in found.items()
        }

    def statistics(self) -> dict[str, dict[str, Any]]:
        """Returns the stored statistics of each feature. Those of v2.1 are pooled from its episodes."""
        if self.info["codebase_version"] != "v2.1":
            stored: dict[str, dict[str, Any]] = json.loads(self._bytes("meta/stats.json"))
            return stored
        each = [row["stats"] for row in self._lines("meta/episodes_stats.jsonl")]
        return {name: _pooled([x[name] for x in each if name in x]) for name in each[0]}

    def _path(self, name: str) -> str:
        return storage.join(self.folder, name)

    def _bytes(self, name: str) -> bytes:
        return storage.read_bytes(self._path(name), LARGEST_FILE)

    def _lines(self, name: str) -> list[Any]:
        return [json.loads(line) for line in self._bytes(name).splitlines() if line.strip()]

    def _table(self, name: str, wanted: Callable[[str], bool] = bool) -> list[Any]:
        file = arrow(".parquet").ParquetFile(arrow().BufferReader(self._bytes(name)))
        return [*file.read([*filter(wanted, file.schema_arrow.names)], False).to_pylist()]


def _pooled(parts: list[dict[str, Any]]) -> dict[str, Any]:
    low, high, means, stds, counts = (
        np.array([part[name] for part in parts], float)
        for name in ("min", "max", "mean", "std", "count")
    )
    average = functools.partial(np.average, axis=0, weights=counts.ravel())
    mean = average(means)
    std = np.sqrt(average(stds**2 + (means - mean) ** 2))
    return {"min": low.min(0), "max": high.max(0), "mean": mean, "std": std, "count": counts.sum()}
