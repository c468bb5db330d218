"""TFDS datasets of four shapes, and robot frames, against tf.data, big_vision's pipeline and Grain."""

import functools
from collections.abc import Iterator

from absl import flags

from feedline import measure
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo, DataSource
from feedline.tools.workloads import datasets, frames, reading

# The frames are cut from scikit-learn's photographs, which the tarballs lack.
_ALL = ["small", "datasets", "frames"]
_USUAL = _ALL if measure.installed("sklearn") else _ALL[:-1]
_PARTS = flags.DEFINE_multi_enum("part", _USUAL, _ALL, "What to measure. It may be repeated.")


def _open(info: DatasetInfo) -> DataSource:
    return DataSource("from_data_dir", "train", info.data_dir, skip_decode=())


def _open_encoded(info: DatasetInfo) -> DataSource:
    return DataSource("from_data_dir", "train", info.data_dir, skip_decode="steps/image")


def _scaling(data_dir: str, rounds: int) -> measure.Figure:
    """Times a whole job, from opening the dataset to the end of an epoch, at two sizes."""

    def job(info: DatasetInfo) -> int:
        for _ in Loader(_open(info), datasets.SMALL.batch_size, shuffle=True):
            pass
        return 1

    sizes = (datasets.SMALL.size // 10, datasets.SMALL.size)
    jobs = [functools.partial(job, datasets.SMALL.prepare(data_dir, size)) for size in sizes]
    times = measure.compare("", [measure.Contender("", run) for run in jobs], rounds=3 * rounds)
    return measure.Figure("Time for ten times the records", times.timings[1].ratio, "x", limit=11)


def _small(data_dir: str, rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    yield from reading.cold_epoch(datasets.SMALL, _open, data_dir, rounds)
    epochs = reading.epoch(datasets.SMALL, _open, data_dir, rounds, target=3, tfds_peers=True)
    yield epochs
    yield from reading.first_batch(_open, data_dir, rounds, epochs)


def _datasets(data_dir: str, rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    yield reading.epoch(datasets.TEXTS, _open, data_dir, rounds, target=3)
    yield reading.epoch(datasets.EPISODES, _open_encoded, data_dir, rounds, target=2)
    yield reading.epoch(datasets.PHOTOS, _open, data_dir, rounds, target=2.5)
    yield reading.import_time("feedline.tfds_source", rounds)
    folder = datasets.SMALL.prepare(data_dir, datasets.SMALL.size).data_dir
    yield from reading.memory(f"tfds_source.DataSource('from_data_dir', 'train', {folder!r})")
    yield _scaling(data_dir, rounds)


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    parts = {"small": _small, "datasets": _datasets, "frames": frames.measure_all}
    with datasets.scratch() as data_dir:
        for part in _PARTS.value:
            yield from parts[part](data_dir, rounds)


if __name__ == "__main__":
    measure.run_benchmark(_measure)
