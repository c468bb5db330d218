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
    examples = [
        {"jpeg": x, "png": x, "text": "x" * 40 * n, "steps": rng.random(n % 5, np.float32)}
        for n, x in enumerate(rng.integers(0, 256, (40, 24, 24, 3), np.uint8))
    ]
    schema: dict[str, Any] = {"text": features.Text(), "steps": features.Sequence(np.float32)}
    schema |= {k: features.Image(shape=(24, 24, 3), encoding_format=k) for k in ("jpeg", "png")}
    tfds_source.write_dataset("mixed", {"train": examples}, schema, folder, num_shards=4)
    write_light_curves(folder / "curves", rng.integers(30, 400, 10))
