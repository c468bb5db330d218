"""Reading records from memory, a cold disk and a slow server, against tf.data."""

from collections.abc import Iterator

from absl import flags

from feedline import measure, records
from feedline.records.benchmarks import many_parts, slow_server
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import cold_disk, datasets, reading

_USUAL = ["warm", "cold", "remote", "many"]
_PARTS = flags.DEFINE_multi_enum(
    "part",
    _USUAL,
    [*_USUAL, "beyond_memory"],
    "What to measure. It may be repeated. beyond_memory allocates nearly all of the machine's memory.",
)

_SCHEMA = {
    "floats": records.Fixed("float32", 32),
    "text": records.Fixed(bytes),
    "label": records.Fixed("int64"),
}


def _open(info: DatasetInfo) -> records.ExampleSource:
    return records.ExampleSource(info.splits["train"].filepaths, _SCHEMA)


def _warm(data_dir: str, rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    epochs = reading.epoch(datasets.SMALL, _open, data_dir, rounds, target=3)
    yield epochs
    yield from reading.first_batch(_open, data_dir, rounds, epochs)
    yield reading.import_time("feedline.records", rounds)
    folder = datasets.SMALL.prepare(data_dir, datasets.SMALL.size).data_dir
    yield from reading.memory(f"records.ExampleSource({folder!r})")


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    large = (datasets.TEN_KB, datasets.HUNDRED_KB)
    with datasets.scratch() as data_dir:
        if "warm" in _PARTS.value:
            yield from _warm(data_dir, rounds)
        for workload in (datasets.SMALL, *large) if "cold" in _PARTS.value else ():
            yield from cold_disk.first_batches(workload, data_dir, rounds)
            yield from cold_disk.first_epoch(workload, data_dir, rounds)
        if "beyond_memory" in _PARTS.value:
            yield from cold_disk.beyond_memory(large, data_dir, rounds)
        remote = "remote" in _PARTS.value and measure.installed("fsspec", "aiohttp")
        for workload in large if remote else ():
            yield from slow_server.full_shuffle(workload, data_dir, rounds)
        if "many" in _PARTS.value:
            yield from many_parts.mixtures(data_dir, rounds)
            yield many_parts.shards()


if __name__ == "__main__":
    measure.run_benchmark(_measure)
