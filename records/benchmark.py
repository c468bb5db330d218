"""Reading records from memory, a cold disk and a slow server, against tf.data."""

from feedline import records
from feedline.records.benchmarks import cold_start, many_parts, slow_server
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import datasets, harness, reading

_SCHEMA = {
    "floats": records.Fixed("float32", 32),
    "text": records.Fixed(bytes),
    "label": records.Fixed("int64"),
}


def _open(info: DatasetInfo) -> records.ExampleSource:
    return records.ExampleSource(info.splits["train"].filepaths, _SCHEMA)


def _warm() -> harness.Results:
    small = datasets.SMALL
    yield (epochs := harness.compare(small.description, reading.epochs(small, _open, target=3)))
    yield from reading.first_batch(_open, epochs)
    yield reading.import_time("feedline.records")
    yield from reading.memory(f"records.ExampleSource({small.prepare().data_dir!r})")


if __name__ == "__main__":
    parts = {
        "warm": _warm,
        "cold": cold_start.new_host,
        "beyond_memory": cold_start.beyond_memory,  # It allocates nearly all of the machine's memory.
        "remote": slow_server.full_shuffles,
        "many": many_parts.measure_all,
    }
    harness.run(parts, on_request=["beyond_memory"])
