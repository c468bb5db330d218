"""Seeded synthetic datasets of the shapes that people train on. Each example has a `label`."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from feedline import core, tfds_source
from feedline.tfds_source import features as f
from feedline.tools.workloads import harness

_SHARDS = 16
_SAMPLE_SIZE = 20 * _SHARDS


def scaled(size: int) -> int:
    """Returns `size` multiplied by `--scale`."""
    return max(_SAMPLE_SIZE, int(size * harness.SCALE.value))


@dataclasses.dataclass(frozen=True)
class Workload:
    """A generated dataset, and the size of the batches in which it is read.

    Attributes:
        make: Takes a random generator and a label, and returns that example.
    """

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

    @property
    def description(self) -> str:
        """The title, with the number of examples."""
        return f"{self.size:,} of {self.title}"

    def sample(self) -> tfds_source.DatasetInfo:
        """Returns a small dataset of this kind, on which the contenders' results are compared."""
        return self.prepare(_SAMPLE_SIZE)

    def prepare(self, size: int | None = None) -> tfds_source.DatasetInfo:
        """Writes that many examples, by default `self.size`, unless they are there already."""
        size, rng = size or self.size, np.random.default_rng(0)
        examples = Examples(({**self.make(rng, n), "label": n} for n in range(size)), size)
        features = {**self.features, "label": f.ClassLabel(num_classes=size)}
        return prepared(f"{self.name}_{size}", examples, features, _SHARDS)


@dataclasses.dataclass(frozen=True)
class Examples:
    """Examples that are generated as they are read, and whose number is known beforehand."""

    generated: Iterator[Any]
    size: int

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Any]:
        return self.generated


def prepared(
    name: str, examples: Examples, features: Any, num_shards: int
) -> tfds_source.DatasetInfo:
    """Returns a dataset of `--data_dir`. Only if it is not there yet are the examples read and written."""
    data_dir = harness.DATA_DIR.value
    with contextlib.suppress(core.NotFoundError):
        return tfds_source.dataset_info(name, data_dir)
    print(f"Writing {name}", file=sys.stderr)
    return tfds_source.write_dataset(
        name, {"train": examples}, features, data_dir, num_shards=num_shards
    )


def source(info: tfds_source.DatasetInfo, **options: Any) -> tfds_source.DataSource:
    """Opens a generated dataset."""
    return tfds_source.DataSource("from_data_dir", "train", info.data_dir, **options)


def shards(info: tfds_source.DatasetInfo) -> list[str]:
    """Returns the files of a generated dataset."""
    return info.splits["train"].filepaths


def _photo(rng: "np.random.Generator", side: int) -> core.Array:
    """Returns blocks of colour with grain, which compress about as a photograph does."""
    coarse = rng.integers(20, 235, (side // 16, side // 16, 3)).repeat(16, 0).repeat(16, 1)
    pixels: core.Array = (coarse + rng.integers(-6, 7, (side, side, 1))).astype(np.uint8)
    return pixels


def _blobs(size: int) -> Workload:
    return Workload(
        f"blobs_{size}",
        f"{size // 1000} kB records",
        3_000_000_000 // size,
        32,
        {"text": f.Text()},
        lambda rng, _: {"text": rng.bytes(size)},
    )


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
TEN_KB, HUNDRED_KB = _blobs(10_000), _blobs(100_000)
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
