"""Data that comes in very many parts: sources in a mixture, and shards."""

import os
import shutil
import tempfile
import time

from feedline import core, measure, records
from feedline.pipeline import Loader, Mixture
from feedline.tfds_source import DataSource
from feedline.tools.workloads import datasets, harness
from feedline.tools.workloads.peers import count_rows

_SOURCES = 100


def measure_all() -> harness.Results:
    """Compares a mixture of many slices of a dataset with the whole of it, and opens many shards."""
    folder = datasets.SMALL.prepare().data_dir
    splits = [f"train[{n}%:{n + 1}%]" for n in range(_SOURCES)]
    mixture = Mixture({split: DataSource("from_data_dir", split, folder) for split in splits})
    whole = DataSource("from_data_dir", "train", folder)

    def contender(
        name: str, source: core.Source, rows: int, target: float | None
    ) -> measure.Contender:
        loader = Loader(source, rows, shuffle=True, epochs=None)

        def run() -> int:
            loader.seek(loader.step)
            return count_rows(loader, datasets.SMALL.size // rows)

        return measure.Contender(name, run, target=target)

    for rows in (32, 256):
        contenders = [
            contender(f"a Mixture of {_SOURCES} DataSources", mixture, rows, None),
            contender("one DataSource", whole, rows, 0.2),
        ]
        yield harness.compare(f"Small records, batches of {rows}", contenders)
    yield _shards()


def _shards() -> measure.Figure:
    """Opens shards one after another, and compares the time for 100,000 with that for 10,000."""

    def seconds(count: int) -> float:
        source = records.RecordSource(paths[:count])
        started = time.perf_counter()
        for index in range(len(source)):
            source.read([index])
        return time.perf_counter() - started

    with tempfile.TemporaryDirectory() as folder:
        paths = [os.path.join(folder, str(n)) for n in range(datasets.SMALL.size // 10)]
        with records.Writer(paths[0]) as writer:
            writer.write(b"one")
        for path in paths[1:]:
            shutil.copyfile(paths[0], path)
        records.write_index(folder, schemas=False)
        ratio = seconds(len(paths)) / seconds(len(paths) // 10)
    # Linear time gives 10, and quadratic time 100.
    return measure.Figure(
        f"Opening {len(paths):,} shards, against a tenth of them", ratio, "x", limit=20
    )
