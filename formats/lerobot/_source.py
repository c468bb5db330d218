"""A LeRobot dataset as a source of episodes."""

import fnmatch
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline import core, pipeline, storage
from feedline.formats._format import Format
from feedline.formats.lerobot._metadata import INFO, LARGEST_FILE, VERSIONS, Metadata
from feedline.formats.lerobot._steps import CAMERAS, Camera, Steps
from feedline.formats.lerobot._videos import Videos
from feedline.formats.tables._source import TableSource


class LeRobotSource(pipeline.StepTable):
    """A source of the episodes of a LeRobot dataset, which `feedline.load` opens.

    A row is a dict of `steps`, which has LeRobot's features and each step's `task` text. Pixels are
    uint8, with their channels last. Use `frames` to read single steps, since a row decodes all of its
    videos. It needs the extras `parquet`, and `video` or `images`.

    The tables are converted once, as by `TableSource`. A video behind a URL is downloaded into the
    cache when it is first needed. Each process keeps up to 32 videos open, besides those being read.

    Args:
        folder: The path or URL that holds `meta`.
        episodes: The range of `episode_index` to read. The default is all.
        features: The names of the features to read, in which `*` matches any text. The default is all.
        tolerance: How many seconds a frame may lie from its step's time. If none is that near, or
            its video is missing, the read raises `DamagedDataError`.
        path: A folder to hold the converted tables instead of the cache.

    Attributes:
        info: The content of `meta/info.json`, such as `fps`.
    """

    def __init__(
        self,
        folder: storage.Path,
        episodes: range | None = None,
        *,
        features: str | Iterable[str] | None = None,
        tolerance: float = 1e-4,
        path: storage.Path | None = None,
    ) -> None:
        tolerance = core.as_number("tolerance", tolerance, 0)
        self._metadata = meta = Metadata(storage.absolute(folder))
        self.info: dict[str, Any] = meta.info
        with meta.checked():
            listed = {n: x for n, x in meta.episodes().items() if episodes is None or n in episodes}
            if not listed:
                raise core.DataError(f"{self!r} has no episodes in {episodes or 'its metadata'}.")
            texts = meta.texts()
            known = self.info["features"] | {name: {"dtype": "string"} for name in texts}
            wanted = {name: known[name] for name in _selected(known, features)}
            columns = [x for x in wanted if x not in texts and wanted[x]["dtype"] != "video"]
            columns += ["episode_index", "timestamp", *(f"{name}_index" for name in texts)]
            shapes = {x: meta.image_shape(x) for x in wanted if wanted[x]["dtype"] in CAMERAS}
            filmed = [name for name in shapes if name not in columns]
            places = {name: {n: meta.video(x, name) for n, x in listed.items()} for name in filmed}
            tables = [*map(meta.file, listed.values())]
            lengths = {number: int(each["length"]) for number, each in listed.items()}
        steps = Steps(TableSource([*dict.fromkeys(tables)], columns, path=path), wanted, texts)
        videos = {name: Videos(places[name], shapes[name], tolerance) for name in filmed}
        cameras = {name: Camera(steps, name, shapes[name], videos.get(name)) for name in shapes}
        files = [file for file, _ in places[filmed[0]].values()] if filmed else tables
        shards = np.unique(files, return_inverse=True)[1]
        runs = np.column_stack([steps.starts_of(lengths), [*lengths.values()], shards])
        super().__init__(steps, cameras, runs)
        self._row_bytes = max(lengths.values()) * sum(map(math.prod, shapes.values()))

    @functools.cached_property
    def stats(self) -> dict[str, dict[str, core.Array]]:
        """The stored statistics of the whole dataset by feature, for `standardize` and `scale_to_bounds`.

        A camera's have a value for each channel, from 0 to 255. LeRobot 0.4.4 can store too small a `std`
        for them, so compare it with the pixels before you use it.
        """

        def fitted(name: str, values: Any) -> core.Array:
            if self.info["features"][name]["dtype"] in CAMERAS:
                return 255 * np.ravel(values)
            is_scalar = self.spec["steps"][name].shape == (None,)
            return np.reshape(values, ()) if is_scalar else np.array(values)

        with self._metadata.checked():
            return {
                name: {k: np.sum(x) if k == "count" else fitted(name, x) for k, x in fields.items()}
                for name, fields in self._metadata.statistics().items()
                if name in self.spec["steps"]
            }

    def __repr__(self) -> str:
        return f"LeRobotSource({core.redacted(self._metadata.folder)!r})"


class LeRobot(Format):
    """A dataset that LeRobot wrote."""

    name = "lerobot"
    description = f"a LeRobot dataset of {', '.join(VERSIONS)}"
    options = ("features", "tolerance", "path")

    def recognizes(self) -> bool:
        """Whether it is a folder with LeRobot's metadata."""
        info = self.input.has("meta") and storage.join(self.input.paths[0], INFO)
        text = storage.read_bytes(info, LARGEST_FILE) if info and storage.kind(info) else b""
        return b'"codebase_version"' in text

    @functools.cached_property
    def splits(self) -> Mapping[str | None, Any]:
        """The episodes of each split. A single split has them all, since its range is often out of date."""
        if not self.recognizes():
            raise core.NotFoundError(f"{self.input} is not a folder with LeRobot's {INFO}.")
        with (meta := Metadata(self.input.paths[0])).checked():
            if len(splits := meta.info.get("splits") or {"train": ""}) == 1:
                return dict.fromkeys(splits)
            return {name: range(*map(int, text.split(":"))) for name, text in splits.items()}

    def chosen(self, split: str | None) -> list[Any]:
        """Returns one range, so that "all" is one source."""
        return [None] if split == "all" and split not in self.splits else super().chosen(split)

    def open(self, episodes: range | None, /, **options: Any) -> LeRobotSource:
        """Returns these episodes."""
        return LeRobotSource(self.input.paths[0], episodes, **options)


def _selected(known: Iterable[str], features: Any) -> list[str]:
    given = "*" if features is None else features
    patterns = [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not patterns or not all(isinstance(each, str) for each in patterns):
        raise core.ArgumentTypeError(f"features must be a list of names, not {features!r}.")
    for each in (each for each in patterns if not fnmatch.filter(known, each)):
        hint = core.did_you_mean(each, known)
        raise core.UnknownNameError(f"There is no feature {each!r}. {hint}")
    return [name for name in known if any(fnmatch.fnmatch(name, each) for each in patterns)]
