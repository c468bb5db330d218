"""Light curves into padded batches, against AstroWaveNet's pipeline, tf.data and a bare copy.

Also their conversion, against lightkurve.
"""

import functools
import importlib
import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from absl import flags

from feedline import core, measure, pipeline, records
from feedline.tools.workloads import cold_disk, harness, peers
from feedline.wavenet_input import KeplerLightCurves
from feedline.wavenet_input.benchmarks import light_curves

_RECORDS = flags.DEFINE_integer(
    "records", 20_000, "The number of light curves. It scales the conversions too.", 512
)
_BATCH = 64
_SHARDS = 8
_SAMPLE_SIZE = 512
_MAX_LENGTH = 1024
_BUCKETS = [640, 768, 896]


def _paths(folder: str) -> list[str]:
    return [os.path.join(folder, f"curves-{n:05}-of-{_SHARDS:05}") for n in range(_SHARDS)]


def _prepare(count: int) -> list[str]:
    return _paths(harness.kept_folder(f"curves_{count}", _write, count))


def _write(count: int, folder: str) -> None:
    rng, paths = np.random.default_rng(0), _paths(folder)
    for path, ids in zip(paths, np.array_split(np.arange(count), _SHARDS), strict=True):
        with records.Writer(path) as writer:
            for star, steps in zip(ids, rng.integers(512, 1537, len(ids)), strict=True):
                series = {
                    "time": np.arange(steps) / 48,
                    "flux": rng.normal(size=steps),
                    "mask": rng.random(steps) > 0.1,
                }
                writer.write_example({**series, "kepler_id": star})
    records.write_index(paths)


def _tf_data(paths: list[str], *, by_file: bool) -> Any:
    """Parses whole batches into dense arrays. It shuffles only the files and a small buffer."""
    tf = importlib.import_module("tensorflow")
    kinds = {"time": tf.float32, "flux": tf.float32, "mask": tf.int64}
    schema = {k: tf.io.FixedLenSequenceFeature((), v, allow_missing=True) for k, v in kinds.items()}
    schema["kepler_id"] = tf.io.FixedLenFeature((), tf.int64)

    def parse(payloads: Any) -> dict[str, Any]:
        stored = tf.io.parse_example(payloads, schema)
        time, flux, mask = (
            tf.cast(stored[name][:, :_MAX_LENGTH], tf.float32)[..., None] for name in kinds
        )
        inputs = {"autoregressive_input": flux, "conditioning_stack": mask, "weights": mask}
        return {**inputs, "time": time, "example_id": tf.cast(stored["kepler_id"], tf.int32)}

    def batches(files: Any) -> Any:
        return tf.data.TFRecordDataset(files, buffer_size=256 << 10).shuffle(256).batch(_BATCH)

    files, cores = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)), core.usable_cpus()
    if by_file:
        parsed = files.interleave(
            lambda path: batches(path).map(parse), cores, 1, cores, deterministic=False
        )
    else:
        parsed = batches(files).map(parse, tf.data.AUTOTUNE, deterministic=False)
    return parsed.prefetch(tf.data.AUTOTUNE)


def _by_id(batches: Iterable[Any]) -> dict[str, core.Array]:
    """Returns the first epoch of the sample in the order of the ids."""
    epoch = itertools.islice(batches, _SAMPLE_SIZE // _BATCH)
    return peers.by_label(batch | {"label": batch["example_id"]} for batch in epoch)


def _bare_copy(paths: list[str], count: int) -> measure.Contender:
    """Reads the files in order on every core, into one reused buffer each, and checks nothing."""

    def run() -> int:
        core.in_threads(cold_disk.read_through, paths, core.usable_cpus())
        return count

    return measure.Contender("bound: a bare read and copy", run)


def _padding(paths: list[str], **config: Any) -> float:
    """Returns the percentage of an epoch's steps that are padding."""
    loader = KeplerLightCurves(paths, "eval", config).build(_BATCH)
    steps = loader.source.lengths(range(len(loader.source))).sum()  # type: ignore[attr-defined]
    return float(100 - 100 * steps / sum(batch["time"].size for batch in loader))


def _continued(batches: Any) -> Any:
    """Makes a Loader go on from its last step, so that each turn has a new epoch's order."""
    if isinstance(batches, pipeline.Loader):
        batches.seek(batches.step)
    return batches


def _ours(paths: list[str], **config: Any) -> pipeline.Loader:
    return KeplerLightCurves(paths, "train", config).build(_BATCH)


def _astrowavenet(paths: list[str]) -> Any:
    original = importlib.import_module("feedline.tools.workloads.astrowavenet")
    return original.dataset(paths, original.kepler_parser, _BATCH, training=True)


def _batches() -> harness.Results:
    count = _RECORDS.value
    paths, sample = _prepare(count), _prepare(_SAMPLE_SIZE)
    title = f"{count:,} curves of 512 to 1,536 steps"
    epoch = functools.partial(peers.count_rows, most_batches=-(-count // _BATCH), key="example_id")

    def contender(
        name: str, make: Callable[[list[str]], Any], target: float | None = None
    ) -> measure.Contender:
        start = functools.partial(_continued, make(paths))
        return peers.consumer(name, start, epoch, lambda: _by_id(make(sample)), target)

    tuned, untuned = [], []
    if harness.installed("tensorflow"):
        tuned = [
            contender("tf.data, parallel map", functools.partial(_tf_data, by_file=False), 7),
            contender("tf.data, parallel files", functools.partial(_tf_data, by_file=True), 7),
        ]
        untuned = [contender("AstroWaveNet", _astrowavenet, 20)]
    bound = _bare_copy(paths, count)
    cold = [measure.Contender("feedline", lambda: epoch(_ours(paths))), bound, *tuned]
    yield from cold_disk.compare(title, cold, [os.path.dirname(paths[0])])
    contenders = [
        contender("feedline", _ours),
        contender("feedline, one thread", functools.partial(_ours, num_parallel_parser_calls=1)),
        bound,
        *tuned,
        *untuned,
    ]
    comparison = harness.compare(title, contenders)
    yield comparison
    yield measure.Figure("Share of the bare copy's speed", 100 * comparison.timings[2].ratio, "%")
    yield measure.Figure("Padding, without buckets", _padding(paths), "%")
    yield measure.Figure(
        f"Padding, with the buckets {_BUCKETS}", _padding(paths, length_buckets=_BUCKETS), "%"
    )


def _conversion() -> harness.Results:
    return light_curves.measure_all(_RECORDS.value / _RECORDS.default)


if __name__ == "__main__":
    harness.run({"batches": _batches, "conversion": _conversion}, rounds=7)
