"""Makes record files, and damages files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feedline import records


def write_records(path: Path, payloads: Iterable[bytes]) -> Path:
    """Writes a TFRecord file, compressed if its suffix says so."""
    with records.Writer(path) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def write_examples(path: Path, examples: Iterable[Mapping[str, Any]]) -> Path:
    """Writes a TFRecord file of tf.Examples."""
    return write_records(path, map(records.encode_example, examples))


def write_light_curves(path: Path, lengths: Iterable[int], first: int = 0) -> Path:
    """Writes Kepler records of these lengths, with ids from `first` on and times from 1 on."""
    rng = np.random.default_rng(first)
    curves = (
        {
            "time": np.arange(1.0, steps + 1),
            "flux": rng.normal(size=steps),
            "mask": rng.random(steps) > 0.2,
            "kepler_id": star,
        }
        for star, steps in enumerate(lengths, first)
    )
    return write_examples(path, curves)


def flip_byte(path: Path | str, offset: int) -> None:
    """Inverts one byte of a file, in place."""
    with open(path, "r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ 0xFF]))
