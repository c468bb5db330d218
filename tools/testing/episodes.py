"""Seeded robot episodes, for the tests of frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline import tfds_source
from feedline.tfds_source import features as f

LENGTHS = (5, 0, 1, 9, 2, 0, 0, 7, 3, 12, 1, 4)


def write(
    folder: Path,
    lengths: Sequence[int] = LENGTHS,
    *,
    side: int = 8,
    sequence: type[f.Sequence] = f.Dataset,
    shift: float = 0,
    shifted: int = -1,
) -> tfds_source.DatasetInfo:
    """Writes the dataset "robot" in three shards. `shift` is added to the actions of episode `shifted`."""
    rng = np.random.default_rng(0)
    image = f.Image(shape=(side, side, 3))
    steps = {
        "observation": {"image": image, "wrist": image, "state": f.Tensor((2,), "float32")},
        "action": f.Tensor((3,), "float32"),
        "text": f.Text(),
    }

    def episode(number: int, length: int) -> dict[str, Any]:
        pixels = rng.integers(0, 256, (2, length, side, side, 3), np.uint8)
        state, action = (rng.random((length, width), np.float32) for width in (2, 3))
        return {
            "steps": {
                "observation": {"image": [*pixels[0]], "wrist": [*pixels[1]], "state": state},
                "action": action + np.float32(shift * (number == shifted % len(lengths))),
                "text": [f"task {number}" * (number % 3)] * length,
            },
            "about": {"number": number, "tags": [*range(number % 4)]},
        }

    about = {"number": f.Scalar("int32"), "tags": f.Tensor((None,), "int64")}
    return tfds_source.write_dataset(
        "robot",
        {"train": [episode(*each) for each in enumerate(lengths)]},
        {"steps": sequence(steps), "about": about},
        folder,
        num_shards=min(3, len(lengths)),
        overwrite=True,
    )


def place_of(info: tfds_source.DatasetInfo, content: bytes) -> tuple[str, int]:
    """Returns the shard that holds these bytes, and the offset of their middle."""
    shards = {path: Path(path).read_bytes() for path in info.splits["train"].filepaths}
    (path,) = (path for path, data in shards.items() if content in data)
    return path, shards[path].index(content) + len(content) // 2
