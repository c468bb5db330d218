"""Fully shuffled frames of a LeRobot dataset, against LeRobot's own loader."""

import functools
import math
from typing import Any

import numpy as np

from feedline import core, formats, measure, pipeline
from feedline.tools.workloads import harness, peers, photos

_files, _torch = map(harness.Module, ["feedline.tools.workloads.lerobot_files", "torch.utils.data"])
_lerobot = harness.Module("lerobot.datasets.lerobot_dataset")

_CAMERAS = ("observation.images.top", "observation.images.wrist")
_FILES, _STEPS, _ACTIONS, _ROWS = 20, 30, 50, 32
_count = functools.partial(peers.count_rows, key="action")

_MEMORY = """
import sys
from feedline.formats.benchmarks import robot_videos
sum(1 for _ in robot_videos.loader(sys.argv[1]))
"""


def _write(files: int, folder: str) -> None:
    """Writes two episodes to each file, at 640x480 and with LeRobot's default encoding."""
    films = (photos.film(seed, 2 * _STEPS, (640, 480)) for seed in range(2))
    videos = [
        [_files.video(film, "libsvtav1", g="2", crf="30", preset="12")] * files for film in films
    ]
    _files.write([[_STEPS] * 2] * files, dict(zip(_CAMERAS, videos, strict=True)), "v3.0", folder)


def _sample(size: int) -> list[int]:
    return [*map(int, np.random.default_rng(0).permutation(size)[: 4 * _ROWS * core.usable_cpus()])]


def loader(folder: str) -> Any:
    """Returns the start of a shuffled epoch, with both cameras and a window of actions."""
    frames = pipeline.Frames(formats.LeRobotSource(folder), windows={"action": range(_ACTIONS)})
    return pipeline.Loader(pipeline.Subset(frames, _sample(len(frames))), _ROWS)


def _peer(folder: str, decoder: str) -> measure.Contender:
    offsets = {"action": [step / _files.FPS for step in range(_ACTIONS)]}
    data = _lerobot.LeRobotDataset(
        "me/data", folder, delta_timestamps=offsets, video_backend=decoder
    )
    workers = {"num_workers": core.usable_cpus(), "persistent_workers": True}
    batches = _torch.DataLoader(data, _ROWS, sampler=_sample(len(data)), **workers)

    def output() -> Any:
        first = next(iter(batches))
        pixels = (np.uint8((first[name] * 255).round().movedim(1, 3)) for name in _CAMERAS)
        return first["action"].numpy(), *pixels

    return measure.Contender(f"LeRobot with {decoder}", lambda: _count(batches), output, 3)


def results() -> harness.Results:
    """Yields the rates, and the memory with ten times the videos."""
    count = math.ceil(_FILES * harness.SCALE.value)
    few, many = (harness.kept_folder(f"lerobot_{n}", _write, n) for n in (count, 10 * count))
    ours, decoder = loader(few), "torchcodec" if harness.installed("torchcodec") else "pyav"
    first = tuple(map(ours.batch_at(0).get, ["action", *_CAMERAS]))
    contenders = [measure.Contender("feedline", lambda: _count(ours.iterate()), lambda: first)]
    contenders += [_peer(few, decoder)] if _lerobot else []
    yield harness.compare("Shuffled LeRobot frames, two AV1 cameras", contenders, "frames")
    peak, large_peak = (harness.peak_memory(_MEMORY, each) for each in (few, many))
    yield measure.Figure("Anonymous memory, at its highest", peak, "MB")
    yield measure.Figure("  with ten times the videos", large_peak, "MB", round(1.2 * peak))
