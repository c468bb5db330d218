"""LeRobot's metadata."""

from collections.abc import Iterator

import numpy as np

from feedline.adapters import LeRobotSource
from feedline.pipeline import Frames
from feedline.tools.fuzz.targets._target import Target, allow_errors
from feedline.tools.workloads import lerobot_files


class LeRobot(Target):
    """The files of `meta`, joined by zero bytes, in a dataset that has the rest in v2.0 and in v3.0."""

    short_run = 500
    _NAMES = ("info.json", "episodes.jsonl", "tasks.jsonl", "stats.json")

    def seeds(self) -> Iterator[bytes]:
        """Writes the dataset, and yields each version's metadata."""
        video = lerobot_files.video(np.zeros((2, 16, 16, 3), np.uint8), "libx264")
        for version in ("v2.0", "v3.0"):
            lerobot_files.write([[2], [2]], {"top": [video] * 2}, version, self.folder)
            texts = [(self.folder / "meta" / name).read_bytes() for name in self._NAMES[:3]]
            yield b"\0".join([*texts, b'{"top": {"mean": [[[0.5]]], "count": [4]}}'])

    def check(self, data: bytes) -> None:
        """Reads every frame, and the statistics."""
        for name, text in zip(self._NAMES, data.split(b"\0"), strict=False):
            (self.folder / "meta" / name).write_bytes(text)
        with allow_errors():
            frames = Frames(source := LeRobotSource(self.folder))
            frames.read(range(len(frames)))
            assert source.stats.keys() <= source.spec["steps"].keys()
