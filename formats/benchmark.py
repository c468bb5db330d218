"""Shuffled batches from Parquet, and CSV and JSON Lines into columns, against `datasets` and PyArrow."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from feedline import core, measure
from feedline.adapters import TableSource
from feedline.formats.benchmarks import robot_videos, tar_shards
from feedline.pipeline import Loader
from feedline.tools.workloads import cold_disk, datasets, harness, peers, tabular

Epochs: TypeAlias = Callable[[], Iterable[Any]]

_ROWS, _BATCH = 500_000, 256
_PYARROW = "PyArrow, take for each batch"
_SAMPLE_ROWS = 1000
_BLOCK = 100 * _BATCH
_INDEXED_BATCHES = 25  # Whole epochs would take minutes.

_arrow, _parquet, _csv, _json = (
    harness.Module(f"pyarrow{x}") for x in ("", ".parquet", ".csv", ".json")
)

_CONVERSION = (
    "import sys; from feedline import adapters, pipeline; table = adapters.TableSource(sys.argv[1])"
)
_EPOCH = f"{_CONVERSION}; sum(1 for _ in pipeline.Loader(table, 256, shuffle=True))"


def _as_numpy(table: Any) -> dict[str, Any]:
    """Takes lists as values and offsets, as feedline does, and makes no array for each row."""
    found = {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    tokens = found.pop("tokens")
    arrays = {name: column.to_numpy(zero_copy_only=False) for name, column in found.items()}
    return arrays | {"tokens": (tokens.values.to_numpy(), tokens.offsets.to_numpy())}


def _in_batches(tables: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Converts each large Arrow table to NumPy once, and yields views of it."""
    for block in map(_as_numpy, tables):
        values, offsets = block.pop("tokens")
        for start in range(0, len(block["label"]), _BATCH):
            splits = offsets[start : start + _BATCH + 1]
            batch = {name: column[start : start + _BATCH] for name, column in block.items()}
            yield batch | {"tokens": (values[splits[0] : splits[-1]], splits - splits[0])}


def _shuffled_indices(rows: int) -> list[core.Array]:
    return np.split(np.random.default_rng().permutation(rows), range(_BATCH, rows, _BATCH))


def _taken(table: Any) -> Iterator[dict[str, Any]]:
    return (_as_numpy(table.take(indices)) for indices in _shuffled_indices(len(table)))


def _hugging_face(table: Any) -> Any:
    """Wraps a table in memory, which is faster than `from_parquet`: nothing is written or hashed."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    return core.require("datasets", "The benchmark").Dataset(table, fingerprint="table")


def _shuffled(data: Any, buffer: int) -> Any:
    return data.to_iterable_dataset().with_format("arrow").shuffle(seed=0, buffer_size=buffer)


def _in_blocks(load: Callable[[], Any]) -> dict[str, Epochs]:
    """Returns the fastest set-ups of `datasets`, which take many batches from it in each call."""

    def epoch(buffer: int) -> Iterator[Any]:
        return _in_batches(_shuffled(load(), buffer).iter(_BLOCK))

    return {
        "datasets, buffer of 100,000, read in blocks": lambda: epoch(100_000),
        "datasets, full shuffle, read in blocks": lambda: epoch(datasets.scaled(_ROWS)),
    }


def _warm_epochs(path: str) -> dict[str, Epochs]:
    """Returns each way to a shuffled epoch. The peers hold the table in memory."""
    loader, table = (
        Loader(TableSource(path), _BATCH, shuffle=True),
        _parquet.read_table(path).combine_chunks(),
    )
    epochs: dict[str, Epochs] = {
        "feedline": lambda: loader,
        _PYARROW: lambda: _taken(table),
    }
    if not harness.installed("datasets"):
        return epochs
    data = _hugging_face(table)

    def indexed(form: str) -> Iterator[Any]:
        formatted = data.with_format(form)
        batches = (formatted[indices.tolist()] for indices in _shuffled_indices(len(table)))
        return map(_as_numpy, batches) if form == "arrow" else batches

    return epochs | {
        "datasets, indexed, NumPy format": lambda: indexed("numpy"),
        "datasets, indexed, Arrow format": lambda: indexed("arrow"),
        "datasets, buffer of 10,000": lambda: map(_as_numpy, _shuffled(data, 10_000).iter(_BATCH)),
        **_in_blocks(lambda: data),
    }


def _cold_epochs(path: str) -> dict[str, Epochs]:
    """In each turn feedline converts the table on disk, and the peers load it into memory."""
    ours = {"feedline": lambda: Loader(TableSource(path), _BATCH, shuffle=True)}
    theirs = (
        _in_blocks(lambda: _hugging_face(_parquet.read_table(path)))
        if harness.installed("datasets")
        else {}
    )
    return {**ours, _PYARROW: lambda: _taken(_parquet.read_table(path).combine_chunks()), **theirs}


def _contender(name: str, epochs: Epochs, sample: Epochs | None = None) -> measure.Contender:
    most = _INDEXED_BATCHES if "indexed" in name else None
    output = sample and (lambda: peers.by_label(sample(), "x0"))
    target = 1.2 if sample is None and name.startswith("datasets") else None
    return measure.Contender(name, lambda: peers.count_rows(epochs(), most), output, target)


def _tables() -> harness.Results:
    rows = datasets.scaled(_ROWS)
    path, large, small = map(tabular.parquet, (rows, 10 * rows, _SAMPLE_ROWS))
    title = f"{rows:,} shuffled rows of Parquet"
    cold = [_contender(*each) for each in _cold_epochs(path).items()]
    yield from cold_disk.compare(title, cold, [os.path.dirname(path)], "rows")

    harness.empty_cache()
    cold_disk.read_through(path)
    started = time.perf_counter()
    TableSource(path)
    yield measure.Figure("Converting them, once", time.perf_counter() - started, "s")

    samples = _warm_epochs(small)
    warm = [_contender(name, each, samples[name]) for name, each in _warm_epochs(path).items()]
    yield harness.compare(title, warm, "rows")

    yield from _memory(_EPOCH, path, large)


def _memory(code: str, path: str, large: str) -> harness.Results:
    harness.empty_cache()
    peak, large_peak = (harness.peak_memory(code, each) for each in (path, large))
    yield measure.Figure("Anonymous memory, at its highest", peak, "MB")
    yield measure.Figure("  with ten times the rows", large_peak, "MB", round(1.2 * peak))


def _write_clicks(rows: int, suffix: str, folder: str) -> None:
    """Writes a label, 13 counts and 26 hexadecimal ids with gaps, as Criteo's logs have."""
    rng, size = np.random.default_rng(0), min(rows, 50_000)
    ids = _arrow.array([f"{n:08x}" for n in rng.integers(2**32, size=size)])
    columns = {"label": rng.integers(2, size=size)}
    for n in range(39):
        values = rng.lognormal(2, 2, size) if n < 13 else rng.integers(size, size=size)
        column = _arrow.array(values.astype(np.int64), mask=rng.random(size) < 0.15)
        columns[f"f{n}"] = column if n < 13 else ids.take(column)
    table, is_csv = _arrow.table(columns).to_pylist(), suffix == "csv"
    lines = (",".join("" if x is None else str(x) for x in row.values()) for row in table)
    text = "\n".join(lines if is_csv else map(json.dumps, table)) + "\n"
    with open(os.path.join(folder, f"clicks.{suffix}"), "w") as file:
        file.writelines([f"{','.join(columns)}\n" * is_csv, *[text] * (rows // size)])


def _text(suffix: str, rows: int) -> harness.Results:
    path, large = (
        f"{harness.kept_folder(f'clicks_{n}_{suffix}', _write_clicks, n, suffix)}/clicks.{suffix}"
        for n in (datasets.scaled(rows), 10 * datasets.scaled(rows))
    )
    types = _arrow.schema(
        {"label": "int64"} | {f"f{n}": "int64" if n < 13 else "string" for n in range(39)}
    )

    def typed() -> int:
        if suffix == "csv":
            return len(_csv.read_csv(path, convert_options=_csv.ConvertOptions(column_types=types)))
        return len(_json.read_json(path, parse_options=_json.ParseOptions(explicit_schema=types)))

    contenders = [
        measure.Contender("feedline", lambda: len(TableSource(path)), prepare=harness.empty_cache),
        measure.Contender("PyArrow, given the types", typed, target=1 / 2.5),
    ]
    title = f"Criteo-like {suffix.upper()} into columns, by CPU time"
    yield measure.compare(
        title, contenders, unit="rows", rounds=harness.ROUNDS.value, clock=time.process_time
    )
    yield from _memory(_CONVERSION, path, large)


if __name__ == "__main__":
    texts = {"csv": lambda: _text("csv", 400_000), "jsonl": lambda: _text("jsonl", 200_000)}
    parts = {"tables": _tables, **texts, "tar": tar_shards.results, "lerobot": robot_videos.results}
    harness.run(parts, rounds=7, on_request=[] if harness.installed("av") else ["lerobot"])
