"""Decodes chosen frames of a video file, with PyAV."""

import contextlib
import errno
import io
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from feedline import core

# The formats that store when each frame is shown, so that one can seek to it.
_TIMED = ("mov", "matroska")
# FFmpeg's further formats include playlists, which would open other files and URLs.
_OPTIONS = {"format_whitelist": ",".join([*_TIMED, "avi,asf,flv,gif,mpeg,mpegts,ogg"])}


class Video:
    """An open video. One thread may use it at a time, and it starts none of its own.

    Its frames are upright RGB. Damage raises `DamagedDataError`, after which it must be dropped.

    Args:
        file: A file that can seek, which is closed when the video is dropped.
        name: What errors call it.
    """

    def __init__(self, file: BinaryIO, name: str) -> None:
        opened = contextlib.ExitStack()
        weakref.finalize(self, opened.close).atexit = False  # PyAV's objects form cycles.
        opened.callback(file.close)
        self._av, self._name = core.require("av", "Reading videos"), name
        with self._errors():
            self._container = self._av.open(file, "r", options=_OPTIONS, metadata_errors="replace")
        opened.callback(self._container.close)
        self._stream = self._container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            raise core.DamagedDataError(f"{name} has no video that FFmpeg can decode.")
        self._stream.codec_context.thread_count = 1
        self._converter = self._av.video.reformatter.VideoReformatter()
        self._threads = {"threads": 1} if int(self._av.__version__.split(".")[0]) >= 17 else {}

    @classmethod
    def clip(cls, data: bytes, name: str, choose: Callable[[int], core.Array]) -> core.Array:
        """Returns some frames of a file. `choose` takes their count, and returns their rising numbers."""
        video = cls(io.BytesIO(data), name)
        with video._errors():
            packets = video._container.demux(video._stream)
            ticks = sorted(each.pts or 0 for each in packets if each.size and not each.is_discard)
            numbers = choose(len(ticks)).tolist() if ticks else []
            if video._container.format.name.startswith(_TIMED):
                times = [float(ticks[number] * video._stream.time_base) for number in numbers]
                frames = [*video.frames_at(times, 1e-6)]
            else:
                frames = [*cls(io.BytesIO(data), name)._counted(numbers)]
        if len({frame.shape for frame in frames}) != 1:
            raise core.DamagedDataError(f"{name} has no frames, or they differ in size.")
        return np.stack(frames)

    def frames_at(self, times: Sequence[float], tolerance: float) -> Iterator[core.Array]:
        """Yields the frame that is nearest to each of some rising times, in seconds.

        Each group of pictures is decoded once, and only as far as it is needed.
        """
        slack = min(tolerance, 0.5 / float(self._stream.average_rate or 1000))
        with self._errors():
            found = [(*self._key_before(time + slack), time) for time in times]
            for _, group in itertools.groupby(found, lambda each: each[0]):
                _, places, own = zip(*group, strict=True)
                self._container.seek(places[0], stream=self._stream)
                later, near = self._decoded(), list[Any]()
                for time in own:
                    while (not near or near[-1].time < time - slack) and (new := next(later, None)):
                        near = [*near[-1:], new]
                    distances = [abs(each.time - time) for each in near]
                    if min(distances, default=np.inf) > tolerance:
                        raise core.DamagedDataError(
                            f"{self._name} has no frame within {tolerance:g} s of {time:.5f} s."
                            + (f" The nearest is {min(distances):.5f} s away." if near else "")
                        )
                    yield self._pixels(near[np.argmin(distances)])

    def _key_before(self, time: float) -> tuple[int | None, int]:
        """Returns the tick of the last key frame that is shown by this time, and where to seek for it."""
        tick, back = int(time / self._stream.time_base), 0
        while True:
            self._container.seek(tick - back, stream=self._stream)
            key = next(self._container.demux(self._stream)).pts
            # FFmpeg may seek by the order of decoding, and so find a key frame that is shown later.
            if key is None or key <= tick or back > tick:
                return key, tick - back
            back = 2 * back + key - tick

    def _counted(self, numbers: list[int]) -> Iterator[core.Array]:
        """Yields frames by decoding from the start. The last stands in for packets that hold none."""
        later, frame = self._decoded(), None
        for skipped in np.diff(numbers, prepend=-1):
            for _ in range(skipped):
                frame = next(later, frame)
            yield from [self._pixels(frame)] if frame else ()

    def _decoded(self) -> Iterator[Any]:
        for frame in self._container.decode(self._stream):
            if frame.is_corrupt:
                raise core.DamagedDataError(f"{self._name} has a damaged frame at {frame.time} s.")
            yield frame

    def _pixels(self, frame: Any) -> Any:
        pixels = self._converter.reformat(frame, format="rgb24", **self._threads).to_ndarray()
        return np.rot90(pixels, round(frame.rotation / 90))

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except IndexError as error:  # PyAV's answer to a stream that begins within the file.
            raise core.DamagedDataError(f"{self._name} has an undeclared stream.") from error
        except (self._av.FFmpegError, OSError) as error:
            # The file's own errors are not damage, except for a seek to an impossible place.
            if not isinstance(error, self._av.FFmpegError) and error.errno != errno.EINVAL:
                raise
            problem = f"{self._name} cannot be decoded as a video: {error.strerror}."
            raise core.DamagedDataError(problem) from error
