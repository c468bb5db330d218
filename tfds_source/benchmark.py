"""TFDS datasets of four shapes, and robot frames, against tf.data, big_vision's pipeline and Grain."""

import os
from typing import Any

from feedline import measure
from feedline.tfds_source import DatasetInfo
from feedline.tfds_source.benchmarks import converting, frames, small_records
from feedline.tools.workloads import cold_disk, datasets, harness, peers
from feedline.tools.workloads.datasets import EPISODES, PHOTOS, SMALL, TEXTS
from feedline.tools.workloads.peers import tf

_TWENTY_EPOCHS = """
import sys
from feedline import pipeline, tfds_source
loader = pipeline.Loader(tfds_source.DataSource("from_data_dir", "train", sys.argv[1]), 256, shuffle=True)
sum(1 for epoch in range(20) for _ in loader)
"""


def _small() -> harness.Results:
    ours, info = peers.shuffled(SMALL, skip_decode=()), SMALL.prepare()
    yield from cold_disk.epochs(SMALL.description, SMALL, ours)
    contenders = peers.epochs(SMALL, {"feedline": ours, **peers.tf_data_variants(SMALL)}, 3)
    yield harness.compare(SMALL.description, [*contenders, *small_records.contenders()])
    peak = harness.peak_memory(_TWENTY_EPOCHS, info.data_dir)
    yield measure.Figure("Anonymous memory over 20 epochs", peak, "MB", limit=200)

    index = os.path.join(info.data_dir, "feedline.index")
    os.rename(index, f"{index}.tmp")
    try:
        (first,) = harness.timings(
            lambda: peers.count_batches(ours(info), 1), prepare=harness.empty_cache
        )
    finally:
        os.rename(f"{index}.tmp", index)
    yield measure.Figure("First batch, with no index yet", 1000 / first.rate, "ms")


def _parse_and_decode(payloads: Any) -> Any:
    batch, spec = peers.batch_parser(PHOTOS)(payloads), tf.TensorSpec((256, 256, 3), tf.uint8)
    images = tf.map_fn(lambda x: tf.io.decode_jpeg(x, 3), batch["image"], fn_output_signature=spec)
    return {**batch, "image": images}


def _decode_then_batch(info: DatasetInfo) -> Any:
    """The usual tf.data pipeline for images, which decodes single ones in parallel."""

    def decode(example: Any) -> Any:
        return {**example, "image": tf.io.decode_jpeg(example["image"], 3)}

    examples = peers.encoded_images(datasets.shards(info), shuffle=True)
    images = examples.map(decode, tf.data.AUTOTUNE, deterministic=False)
    return images.batch(PHOTOS.batch_size).prefetch(tf.data.AUTOTUNE)


def _datasets() -> harness.Results:
    usual = {"tf.data, decode then batch": _decode_then_batch} if tf else {}
    for workload, encoded, theirs, target in [
        (TEXTS, (), peers.tf_data_variants(TEXTS), 3),
        (EPISODES, "steps/image", peers.tf_data_variants(EPISODES), 2),
        (PHOTOS, (), peers.tf_data_variants(PHOTOS, _parse_and_decode) | usual, 2.5),
    ]:
        pipelines = {"feedline": peers.shuffled(workload, skip_decode=encoded), **theirs}
        yield harness.compare(workload.description, peers.epochs(workload, pipelines, target))


if __name__ == "__main__":
    parts = {"small": _small, "datasets": _datasets, "frames": frames.measure_all}
    parts["convert"] = converting.measure_all
    needs = {"frames": "sklearn", "convert": "pyarrow"}  # The tarballs lack these.
    harness.run(parts, on_request=[part for part in needs if not harness.installed(needs[part])])
