"""Shuffled batches from Parquet, against Hugging Face `datasets`."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core, measure
from feedline.adapters import TableSource
from feedline.pipeline import Loader
from feedline.tools.workloads import datasets

_ROWS, _BATCH = 500_000, 256
_NUMBERS = [f"x{n}" for n in range(13)]

# A thread watches the conversion and an epoch. Arrow is imported first, so that it counts in both runs.
_MEMORY = """
import threading, time, pyarrow.parquet
from feedline import adapters, measure, pipeline
peaks = []
def watch():
    while True:
        peaks.append(measure.anonymous_memory())
        time.sleep(0.01)
threading.Thread(target=watch, daemon=True).start()
for _ in pipeline.Loader(adapters.TableSource({path!r}), 256, shuffle=True):
    pass
print(max(peaks))
"""


def _write(folder: str, rows: int) -> str:
    """Writes a label, 13 floats, a short text and a list of tokens, in row groups of 100,000."""
    arrow, parquet = (
        core.require(name, "The benchmark") for name in ("pyarrow", "pyarrow.parquet")
    )
    path, rng = os.path.join(folder, f"table_{rows}.parquet"), np.random.default_rng(0)

    def group(ids: core.Array) -> Any:
        splits = np.r_[0, np.cumsum(rng.integers(1, 32, len(ids)))]
        tokens = arrow.ListArray.from_arrays(splits, rng.integers(0, 32000, splits[-1], np.int32))
        floats = {name: rng.random(len(ids), np.float32) for name in _NUMBERS}
        return arrow.table(
            {"label": ids, **floats, "text": [f"user {n}" for n in ids], "tokens": tokens}
        )

    with parquet.ParquetWriter(path, group(np.arange(1)).schema) as writer:
        for start in range(0, rows, 100_000):
            writer.write(group(np.arange(start, min(start + 100_000, rows))))
    return path


def _hugging_face(path: str, cache: str) -> dict[str, Callable[[], Iterator[Any]]]:
    """Returns each of its ways to a shuffled epoch."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    module = core.require("datasets", "The benchmark")
    module.disable_progress_bars()
    data = module.Dataset.from_parquet(path, cache_dir=cache, keep_in_memory=True)
    rng = np.random.default_rng(0)

    def as_numpy(table: Any) -> Any:
        """Takes lists as values and offsets, as feedline does, and makes no array for each row."""
        found = {name: table[name].combine_chunks() for name in table.column_names}
        tokens = found.pop("tokens")
        arrays = {name: column.to_numpy(zero_copy_only=False) for name, column in found.items()}
        return arrays | {"tokens": (tokens.flatten().to_numpy(), tokens.offsets.to_numpy())}

    def indexed(form: str) -> Iterator[Any]:
        formatted, order = data.with_format(form), rng.permutation(len(data))
        batches = (formatted[order[n : n + _BATCH].tolist()] for n in range(0, len(data), _BATCH))
        return map(as_numpy, batches) if form == "arrow" else batches

    def buffered() -> Iterator[Any]:
        stream = data.to_iterable_dataset(num_shards=64).with_format("arrow")
        return map(as_numpy, stream.shuffle(seed=0, buffer_size=10_000).iter(_BATCH))

    return {
        "datasets, indexed, NumPy format": lambda: indexed("numpy"),
        "datasets, indexed, Arrow format": lambda: indexed("arrow"),
        "datasets, a shuffle buffer of 10,000": buffered,
    }


def measure_all(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    """Yields every result."""
    with datasets.scratch() as folder:
        rows = datasets.scaled(_ROWS)
        path, large = _write(folder, rows), _write(folder, 10 * rows)
        small_peak, large_peak = (
            int(measure.run_python(_MEMORY.format(path=p))) for p in (path, large)
        )
        os.utime(path)
        started = time.perf_counter()
        loader = Loader(TableSource(path), _BATCH, shuffle=True)
        converting = time.perf_counter() - started

        def contender(name: str, batches: Callable[[], Any], most: int | None, **more: Any) -> Any:
            def run() -> int:
                return sum(len(batch["label"]) for batch in itertools.islice(batches(), most))

            def labels() -> Any:
                return np.sort(np.concatenate([batch["label"] for batch in batches()]))

            return measure.Contender(name, run, labels, **more)

        contenders = [contender("feedline", lambda: loader, None)]
        if measure.installed("datasets"):
            ways = _hugging_face(path, os.path.join(folder, "hugging_face"))
            contenders += [contender(name, way, 400, target=10) for name, way in ways.items()]
        yield measure.compare(
            f"{rows:,} shuffled rows of Parquet", contenders, unit="rows", rounds=rounds
        )
        yield measure.Figure("Converting them, once", converting, "s")
        yield measure.Figure("Anonymous memory, at its highest", small_peak / 1e6, "MB")
        yield measure.Figure(
            "  with ten times the rows", large_peak / 1e6, "MB", round(1.2 * small_peak / 1e6)
        )
