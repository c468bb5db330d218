"""TFDS datasets of four shapes, and robot frames, against tf.data, big_vision's pipeline and Grain."""

import contextlib
import functools
import importlib
from typing import Any

from feedline import measure, records
from feedline.tfds_source import DatasetInfo
from feedline.tfds_source.benchmarks import converting, frames, small_records
from feedline.tools.workloads import cold_disk, datasets, harness, peers, reading
from feedline.tools.workloads.datasets import EPISODES, PHOTOS, SMALL, TEXTS

_open = functools.partial(datasets.source, skip_decode=())


def _small() -> harness.Results:
    ours, theirs = peers.shuffled(SMALL, _open), peers.tf_data_variants(SMALL)
    yield from cold_disk.epochs(SMALL.description, ours, theirs, SMALL.prepare())
    with contextlib.ExitStack() as stack:
        contenders = reading.epochs(SMALL, _open, target=3)
        epochs = harness.compare(SMALL.description, [*contenders, *small_records.contenders(stack)])
    yield epochs
    yield from reading.first_batch(_open, epochs)


def _decode_then_batch(info: DatasetInfo) -> Any:
    """The usual tf.data pipeline for images, which decodes single ones in parallel."""
    tf = importlib.import_module("tensorflow")

    def decode(example: Any) -> Any:
        return {**example, "image": tf.io.decode_jpeg(example["image"], 3)}

    examples = peers.encoded_images(info.splits["train"].filepaths, shuffle=True)
    images = examples.map(decode, tf.data.AUTOTUNE, deterministic=False)
    return images.batch(PHOTOS.batch_size).prefetch(tf.data.AUTOTUNE)


def _photos() -> measure.Comparison:
    source = records.ExampleSource(PHOTOS.prepare().splits["train"].filepaths)
    bound = reading.bare_codec(source.read(range(len(source)))["image"], len(source))
    usual = {"tf.data, decode then batch": _decode_then_batch}
    contenders = reading.epochs(
        PHOTOS, _open, 2.5, **usual if harness.installed("tensorflow") else {}
    )
    return harness.compare(PHOTOS.description, [*contenders, bound])


def _scaling() -> measure.Figure:
    """Times a whole job, from opening the dataset to the end of an epoch, at two sizes."""

    def job(info: DatasetInfo) -> int:
        peers.count_batches(peers.shuffled(SMALL, _open)(info))
        return 1

    jobs = [functools.partial(job, SMALL.prepare(size)) for size in (SMALL.size // 10, SMALL.size)]
    _, larger = harness.timings(*jobs, rounds=3 * harness.ROUNDS.value)
    return measure.Figure("Time for ten times the records", larger.ratio, "x", limit=11)


def _datasets() -> harness.Results:
    encoded = functools.partial(datasets.source, skip_decode="steps/image")
    yield harness.compare(TEXTS.description, reading.epochs(TEXTS, _open, target=3))
    yield harness.compare(EPISODES.description, reading.epochs(EPISODES, encoded, target=2))
    yield _photos()
    yield reading.import_time("feedline.tfds_source")
    folder = SMALL.prepare().data_dir
    yield from reading.memory(f"tfds_source.DataSource('from_data_dir', 'train', {folder!r})")
    yield _scaling()


if __name__ == "__main__":
    # The frames are cut from scikit-learn's photographs, which the tarballs lack.
    parts = {"small": _small, "datasets": _datasets, "frames": frames.measure_all}
    parts["convert"] = converting.measure_all
    harness.run(parts, on_request=[] if harness.installed("sklearn") else ["frames"])
