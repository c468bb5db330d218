"""Small records from loose shards, against tf.data, big_vision's pipeline and Grain."""

from collections.abc import Iterator

from feedline import measure, records
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import datasets, reading

_SCHEMA = {
    "floats": records.Fixed("float32", 32),
    "text": records.Fixed(bytes),
    "label": records.Fixed("int64"),
}


def _open(info: DatasetInfo) -> records.ExampleSource:
    return records.ExampleSource(info.splits["train"].filepaths, _SCHEMA)


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    with datasets.scratch() as data_dir:
        epochs = reading.epoch(datasets.SMALL, _open, data_dir, rounds, target=3)
        yield epochs
        yield from reading.first_batch(_open, data_dir, rounds, epochs)
        yield reading.import_time("feedline.records", rounds)
        folder = datasets.SMALL.prepare(data_dir, datasets.SMALL.size).data_dir
        yield from reading.memory(f"records.ExampleSource({folder!r})")


if __name__ == "__main__":
    measure.run_benchmark(_measure)
