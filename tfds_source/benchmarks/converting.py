"""Converts a table of 15 columns to a dataset."""

import os
import tempfile

import numpy as np

from feedline import core, measure, tfds_source
from feedline.tools.workloads import datasets, harness

_ROWS = 500_000

_CONVERT = """
import sys, tempfile, pyarrow.parquet
from feedline import tfds_source
with tempfile.TemporaryDirectory() as folder:
    tfds_source.convert_dataset(sys.argv[1], "table", folder)
"""


def _write(rows: int, folder: str) -> None:
    """Writes Parquet files of 6 integer, 5 float and 4 text columns."""
    arrow, parquet = (core.require(x, "The benchmark") for x in ("pyarrow", "pyarrow.parquet"))
    rng = np.random.default_rng(0)
    for start in range(0, rows, 100_000):
        numbers = rng.integers(10**6, size=(15, min(rows - start, 100_000)))
        columns = [*numbers[:6], *numbers[6:11] / 1000, *numbers[11:].astype(str)]
        table = arrow.table(columns, [f"column{n}" for n in range(15)])
        parquet.write_table(table, os.path.join(folder, f"{start}.parquet"))


def measure_all() -> harness.Results:
    """Yields the rate, which includes reading the Parquet into an empty cache, and the memory."""
    rows = datasets.scaled(_ROWS)
    small, large = (harness.kept_folder(f"columns_{n}", _write, n) for n in (rows, 10 * rows))

    def convert() -> int:
        with tempfile.TemporaryDirectory() as folder:
            tfds_source.convert_dataset(small, "table", folder)
        return rows

    ours = measure.Contender("feedline", convert, prepare=harness.empty_cache)
    yield harness.compare(f"Converting {rows:,} rows of 15 columns", [ours], "rows")
    harness.empty_cache()
    peak, large_peak = (harness.peak_memory(_CONVERT, each) for each in (small, large))
    yield measure.Figure("Anonymous memory, at its highest", peak, "MB")
    yield measure.Figure("  with ten times the rows", large_peak, "MB", round(1.2 * peak))
