"""Seeded synthetic datasets of the shapes that people train on. Each example has a `label`."""

import contextlib
import dataclasses
import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
from absl import flags

from feedline import core, tfds_source
from feedline.tfds_source import features as f

_DATA_DIR = flags.DEFINE_string("data_dir", None, "Keeps the generated data here for the next run.")
_SCALE = flags.DEFINE_float("scale", 1, "Multiplies the size of the data, for a quick run.")

_SHARDS = 16


def scaled(size: int) -> int:
    """Returns the number of examples that stands for `size` in this run."""
    return max(20 * _SHARDS, int(size * _SCALE.value))


@dataclasses.dataclass(frozen=True)
class Workload:
    """A dataset, and the batches in which it is read. `make` gives the example of a label."""

    name: str
    title: str
    full_size: int
    batch_size: int
    features: Mapping[str, Any]
    make: Callable[["np.random.Generator", int], dict[str, Any]]

    @property
    def size(self) -> int:
        """The number of examples in this run."""
        return scaled(self.full_size)

    def prepare(self, data_dir: str, size: int) -> tfds_source.DatasetInfo:
        """Writes that many examples, unless they are there already."""
        name = f"{self.name}_{size}"
        with contextlib.suppress(core.NotFoundError):
            return tfds_source.dataset_info(name, data_dir)
        print(f"Writing {name}", file=sys.stderr)
        features = {**self.features, "label": f.ClassLabel(num_classes=size)}
        return tfds_source.write_dataset(
            name, {"train": _Examples(self, size)}, features, data_dir, num_shards=_SHARDS
        )


@dataclasses.dataclass(frozen=True)
class _Examples:
    workload: Workload
    size: int

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[dict[str, Any]]:
        rng = np.random.default_rng(0)
        return ({**self.workload.make(rng, n), "label": n} for n in range(self.size))


@contextlib.contextmanager
def scratch() -> Iterator[str]:
    """Yields the folder for the data, and keeps the benchmark out of the user's cache."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, FEEDLINE_CACHE_DIR=os.path.join(folder, "cache")),
    ):
        yield _DATA_DIR.value or folder


def _photo(rng: "np.random.Generator", side: int) -> core.Array:
    """Returns blocks of colour with grain, which compress about as a photograph does."""
    coarse = rng.integers(20, 235, (side // 16, side // 16, 3)).repeat(16, 0).repeat(16, 1)
    pixels: core.Array = (coarse + rng.integers(-6, 7, (side, side, 1))).astype(np.uint8)
    return pixels


def _blob(size: int, rng: "np.random.Generator", _: int) -> dict[str, Any]:
    return {"text": rng.bytes(size)}


def _episode(rng: "np.random.Generator", _: int) -> dict[str, Any]:
    steps = int(rng.integers(20, 60))
    return {
        "steps": {
            "image": [_photo(rng, 64) for _ in range(steps)],
            "state": rng.random((steps, 7), np.float32),
            "action": rng.random((steps, 7), np.float32),
            "embedding": rng.random((steps, 512), np.float32),
            "instruction": ["put the cup into the sink"] * steps,
            "is_last": np.arange(steps) == steps - 1,
        }
    }


SMALL = Workload(
    "small",
    "32 floats, a text and a label",
    1_000_000,
    256,
    {"floats": f.Tensor((32,), "float32"), "text": f.Text()},
    lambda rng, n: {"floats": rng.random(32, np.float32), "text": f"example number {n}"},
)
TEXTS = Workload(
    "texts",
    "2 kB texts",
    200_000,
    256,
    {"text": f.Text()},
    lambda rng, _: {"text": rng.integers(97, 123, rng.integers(1000, 3000), np.uint8).tobytes()},
)
TEN_KB, HUNDRED_KB = (
    Workload(
        f"blobs_{size}",
        f"{size // 1000} kB records",
        3_000_000_000 // size,
        32,
        {"text": f.Text()},
        functools.partial(_blob, size),
    )
    for size in (10_000, 100_000)
)
EPISODES = Workload(
    "episodes",
    "RLDS episodes of 20 to 60 steps, images encoded",
    2000,
    8,
    {
        "steps": f.Dataset(
            {
                "image": f.Image(shape=(64, 64, 3), encoding_format="jpeg"),
                "state": f.Tensor((7,), "float32"),
                "action": f.Tensor((7,), "float32"),
                "embedding": f.Tensor((512,), "float32"),
                "instruction": f.Text(),
                "is_last": f.Scalar(bool),
            }
        )
    },
    _episode,
)
DIGITS = Workload(
    "digits",
    "28x28 PNGs",
    60_000,
    128,
    {"image": f.Image(shape=(28, 28, 1))},
    lambda rng, _: {"image": _photo(rng, 32)[:28, :28, :1]},
)
PHOTOS = Workload(
    "photos",
    "256x256 JPEGs, decoded",
    5000,
    64,
    {"image": f.Image(shape=(256, 256, 3), encoding_format="jpeg")},
    lambda rng, _: {"image": _photo(rng, 256)},
)
