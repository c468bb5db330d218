"""Makes the data that probe.py reads."""

from pathlib import Path
from typing import Any

import numpy as np

from feedline import tfds_source
from feedline.tfds_source import features
from feedline.tools.testing.record_files import write_light_curves


def write_probe_data(folder: Path) -> None:
    """Writes a dataset with images, text and sequences, and a file of light curves."""
    rng = np.random.default_rng(0)

    def example(number: int) -> dict[str, Any]:
        pixels = rng.integers(0, 256, (24, 24, 3), np.uint8)
        return {
            "jpeg": pixels,
            "png": pixels,
            "text": "x" * 40 * number,
            "steps": rng.random(number % 5, np.float32),
        }

    schema: dict[str, Any] = {
        kind: features.Image(shape=(24, 24, 3), encoding_format=kind) for kind in ("jpeg", "png")
    }
    schema |= {"text": features.Text(), "steps": features.Sequence(np.float32)}
    tfds_source.write_dataset(
        "mixed", {"train": [*map(example, range(40))]}, schema, folder, num_shards=4
    )
    write_light_curves(folder / "curves", rng.integers(30, 400, 10))
