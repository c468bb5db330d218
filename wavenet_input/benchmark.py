"""Light curves into padded batches, against AstroWaveNet's pipeline and tf.data, and their conversion."""

import itertools
from typing import Any

import numpy as np

from feedline import core, measure, pipeline
from feedline.tfds_source import DatasetInfo
from feedline.tfds_source import features as f
from feedline.tools.workloads import cold_disk, datasets, harness, peers
from feedline.tools.workloads.peers import tf
from feedline.wavenet_input import KeplerLightCurves
from feedline.wavenet_input.benchmarks import light_curves

_original = harness.Module("feedline.tools.workloads.astrowavenet")

_BATCH, _MAX_LENGTH = 64, 1024
_SERIES = {"time": "float32", "flux": "float32", "mask": "int64"}


def _curve(rng: "np.random.Generator", star: int) -> dict[str, Any]:
    steps = rng.integers(512, 1537)
    time, flux = np.arange(steps, dtype=np.float32) / 48, rng.standard_normal(steps, np.float32)
    return {"time": time, "flux": flux, "mask": 1 * (rng.random(steps) > 0.1), "kepler_id": star}


_FEATURES = {name: f.Tensor((None,), dtype) for name, dtype in _SERIES.items()}
_FEATURES["kepler_id"] = f.Scalar("int64")
_CURVES = datasets.Workload(
    "curves", "curves of 512 to 1,536 steps", 20_000, _BATCH, _FEATURES, _curve
)


def _parse(payloads: Any) -> dict[str, Any]:
    """Parses a whole batch into dense arrays."""
    schema = {k: tf.io.FixedLenSequenceFeature((), v, True) for k, v in _SERIES.items()}
    schema["kepler_id"] = tf.io.FixedLenFeature((), tf.int64)
    stored = tf.io.parse_example(payloads, schema)
    time, flux, mask = (tf.cast(stored[k][:, :_MAX_LENGTH], tf.float32)[..., None] for k in _SERIES)
    inputs = {"autoregressive_input": flux, "conditioning_stack": mask, "weights": mask}
    return {**inputs, "time": time, "example_id": tf.cast(stored["kepler_id"], tf.int32)}


def _ours(info: DatasetInfo, mode: Any = "train", **config: Any) -> pipeline.Loader:
    return KeplerLightCurves(datasets.shards(info), mode, config).build(_BATCH)


def _astrowavenet(info: DatasetInfo) -> Any:
    return _original.dataset(datasets.shards(info), _original.kepler_parser, _BATCH, training=True)


def _epoch(batches: Any) -> int:
    return peers.count_rows(batches, -(-_CURVES.size // _BATCH), "example_id")


def _contender(name: str, make: peers.Pipeline, target: float | None = None) -> measure.Contender:
    batches = make(_CURVES.prepare())

    def start() -> Any:
        if isinstance(batches, pipeline.Loader):  # It goes on, so that each turn has a new order.
            batches.seek(batches.step)
        return batches

    def output() -> Any:
        sample = _CURVES.sample()
        one_epoch = sample.splits.total_num_examples // _BATCH  # Only the tuned peers stop there.
        epoch = itertools.islice(make(sample), None if "tf.data" in name else one_epoch)
        return peers.by_label(batch | {"label": batch["example_id"]} for batch in epoch)

    return peers.consumer(name, start, _epoch, output, target)


def _batches() -> harness.Results:
    info, title = _CURVES.prepare(), _CURVES.description

    def bare_copy() -> int:
        core.in_threads(cold_disk.read_through, datasets.shards(info), core.usable_cpus())
        return _CURVES.size

    others = [measure.Contender("bound: a bare read and copy", bare_copy)]
    variants = peers.tf_data_variants(_CURVES, _parse, buffer=256)
    others += [_contender(name, each, 7) for name, each in variants.items() if "parallel" in name]
    cold = measure.Contender("feedline", lambda: _epoch(_ours(info)))
    yield from cold_disk.compare(title, [cold, *others], [info.data_dir])
    others += [_contender("AstroWaveNet", _astrowavenet, 20)] if tf else []
    yield harness.compare(title, [_contender("feedline", _ours), *others])
    for buckets in (None, [640, 768, 896]):
        loader: Any = _ours(info, "eval", length_buckets=buckets)
        steps = loader.source.lengths(range(len(loader.source))).sum()
        padding = float(100 - 100 * steps / sum(batch["time"].size for batch in loader))
        yield measure.Figure(f"Padding, with length_buckets={buckets}", padding, "%")


if __name__ == "__main__":
    parts = {"batches": _batches, "conversion": light_curves.measure_all}
    harness.run(parts, rounds=7, on_request=[] if harness.installed("pyarrow") else ["conversion"])
