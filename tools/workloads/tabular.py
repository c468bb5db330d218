"""Seeded synthetic tables: records like Criteo's logs, and a Parquet file."""

import os
from typing import Any

import numpy as np

from feedline import core, preprocessing
from feedline.tfds_source import features as f
from feedline.tools.workloads import datasets, harness

NUMBERS = [f"number_{n}" for n in range(13)]
STRINGS = [f"category_{n}" for n in range(26)]
BINS = 1_000_000

_arrow, _parquet = map(harness.Module, ["pyarrow", "pyarrow.parquet"])


def _click(rng: "np.random.Generator", _: int) -> dict[str, Any]:
    """As in Criteo's logs, a category is eight hexadecimal digits, and one in ten is empty."""
    ids = (rng.integers(0, 2**32, 26) * (rng.random(26) > 0.1)).tolist()
    strings = {name: f"{n:08x}" if n else "" for name, n in zip(STRINGS, ids, strict=True)}
    return dict(zip(NUMBERS, rng.random(13, np.float32), strict=True)) | strings


CLICKS = datasets.Workload(
    "clicks",
    "13 numbers and 26 strings, hashed",
    400_000,
    4096,
    dict.fromkeys(NUMBERS, f.Scalar("float32")) | dict.fromkeys(STRINGS, f.Text()),
    _click,
)


def click_space() -> preprocessing.FeatureSpace:
    """Returns the transform that hashes the strings of `CLICKS`."""
    hashed = {name: preprocessing.FeatureSpace.string_hashed(BINS, "int") for name in STRINGS}
    return preprocessing.FeatureSpace(dict.fromkeys(NUMBERS, "float") | hashed, "dict")


def _write(rows: int, folder: str) -> None:
    """Writes a label, 13 floats, a short text and a list of tokens, in row groups of 100,000."""
    path, rng = os.path.join(folder, "table.parquet"), np.random.default_rng(0)

    def group(ids: core.Array) -> Any:
        splits = np.r_[0, np.cumsum(rng.integers(1, 32, len(ids)))]
        tokens = _arrow.ListArray.from_arrays(splits, rng.integers(0, 32000, splits[-1], np.int32))
        floats = {f"x{n}": rng.random(len(ids), np.float32) for n in range(13)}
        return _arrow.table(
            {"label": ids, **floats, "text": [f"user {n}" for n in ids], "tokens": tokens}
        )

    with _parquet.ParquetWriter(path, group(np.arange(1)).schema) as writer:
        for start in range(0, rows, 100_000):
            writer.write(group(np.arange(start, min(start + 100_000, rows))))


def parquet(rows: int) -> str:
    """Returns the path of a generated table."""
    return os.path.join(harness.kept_folder(f"table_{rows}", _write, rows), "table.parquet")
