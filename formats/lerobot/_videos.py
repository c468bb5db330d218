"""The frames of one camera's videos, of which each process keeps a few open."""

import contextlib
import os
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, images, storage
from feedline.storage import indexed

_MOST_IDLE = 32

# Each camera's open videos that no thread is using, with their numbers. The last was used last.
_IDLE = weakref.WeakKeyDictionary["Videos", list[tuple[int, images.Video]]]()
_LOCK = core.ForkSafeLock()
os.register_at_fork(after_in_child=_IDLE.clear)  # A child would share each file's position.


class Videos:
    """One camera's local or remote videos. It is thread-safe and picklable.

    Args:
        places: For each episode by its index, the path of its video and its start in that.
        shape: The shape of a frame.
        tolerance: How many seconds a frame may lie from the time that is asked for.
    """

    def __init__(
        self, places: dict[int, tuple[str, float]], shape: tuple[int, ...], tolerance: float
    ) -> None:
        self._paths = paths = [*dict.fromkeys(path for path, _ in places.values())]
        numbers = {path: number for number, path in enumerate(paths)}
        self._places = {n: (numbers[path], start) for n, (path, start) in places.items()}
        self._shape, self._tolerance = shape, tolerance
        self._snapshot = storage.Snapshot(paths)
        self._remote = indexed.SeekableFiles(paths) if any(map(storage.is_url, paths)) else None

    def read(self, episodes: core.Array, times: core.Array) -> core.Array:
        """Returns the frame of each of these episodes at its time. One that recurs is decoded once."""
        files, starts = map(np.array, zip(*map(self._places.__getitem__, episodes), strict=True))
        frames, times = np.empty((len(files), *self._shape), np.uint8), starts + times
        for file in np.unique(files).tolist():
            rows = np.flatnonzero(files == file)
            own, places = np.unique(times[rows], return_inverse=True)
            with self._borrowed(file) as video:
                for place, frame in enumerate(video.frames_at(own.tolist(), self._tolerance)):
                    if frame.shape != self._shape:
                        raise core.DataError(
                            f"{self._paths[file]} has frames of the shape {frame.shape}, and "
                            f"meta/info.json says {self._shape}."
                        )
                    frames[rows[places == place]] = frame
        return frames

    def revisions(self) -> Any:
        """Returns values that change when the frames do."""
        revisions = {}
        for path in self._paths:
            with contextlib.suppress(core.NotFoundError):
                revisions[storage.identity(path)] = self._snapshot.revision(path)
        return revisions, self._places, self._tolerance

    @contextlib.contextmanager
    def _borrowed(self, file: int) -> Iterator[images.Video]:
        path = self._paths[file]
        with _LOCK:
            idle = _IDLE.setdefault(self, [])
            video = next((idle.pop(n)[1] for n, each in enumerate(idle) if each[0] == file), None)
        try:
            with core.storage_errors("read", path):
                if video is None:
                    opened = self._remote.opened(file) if self._remote else open(path, "rb", 0)  # noqa: SIM115
                    video = images.Video(opened, path)
                yield video
        except core.NotFoundError as error:
            if isinstance(error, PermissionError):
                raise
            raise core.DamagedDataError(f"The video {path} is missing.") from error
        finally:
            if not self._remote:  # A changed file is an error that skip_damaged must not hide.
                self._snapshot.check(path)
        with _LOCK:
            idle.append((file, video))
            if sum(map(len, every := [*_IDLE.values()])) > _MOST_IDLE:
                max(every, key=len).pop(0)
