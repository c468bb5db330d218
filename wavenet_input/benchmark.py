"""Light curves into padded batches, against AstroWaveNet's pipeline, tf.data and a bare copy.

Also their conversion, against lightkurve.
"""

import concurrent.futures
import importlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from absl import flags

from feedline import core, measure, pipeline, records
from feedline.tools.workloads import datasets, light_curves
from feedline.wavenet_input import KeplerLightCurves

_RECORDS = flags.DEFINE_integer(
    "records", 20_000, "The number of light curves. It scales the conversions too.", 512
)
_PARTS = flags.DEFINE_multi_enum(
    "part", ["batches", "conversion"], ["batches", "conversion"], "What to measure."
)

_BATCH = 64
_SHARDS = 8
_MAX_LENGTH = 1024
_BUCKETS = [640, 768, 896]


def _write(folder: str, count: int) -> list[str]:
    rng = np.random.default_rng(0)
    paths = [os.path.join(folder, f"curves_{count}-{n:05}-of-{_SHARDS:05}") for n in range(_SHARDS)]
    for path, ids in zip(paths, np.array_split(np.arange(count), _SHARDS), strict=True):
        with records.Writer(path) as writer:
            for star, steps in zip(ids, rng.integers(512, 1537, len(ids)), strict=True):
                series = {
                    "time": np.arange(steps) / 48,
                    "flux": rng.normal(size=steps),
                    "mask": rng.random(steps) > 0.1,
                }
                writer.write_example({**series, "kepler_id": star})
    return paths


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


def _by_id(batches: Iterable[Any], count: int) -> dict[str, core.Array]:
    """Returns the first epoch's rows in the order of their ids."""
    rows: dict[int, Any] = {}
    for batch in batches:
        arrays = {name: np.asarray(value) for name, value in batch.items()}
        rows |= {
            int(i): {k: v[n] for k, v in arrays.items()} for n, i in enumerate(arrays["example_id"])
        }
        if len(rows) == count:
            break
    return {name: np.stack([rows[i][name] for i in range(count)]) for name in rows[0]}


def _bare_copy(paths: list[str], count: int) -> measure.Contender:
    """Reads the files in order on every core, into one reused buffer each, and checks nothing."""

    def read(path: str) -> None:
        buffer = bytearray(512 << 10)
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    def run() -> int:
        with concurrent.futures.ThreadPoolExecutor(core.usable_cpus()) as pool:
            list(pool.map(read, paths))
        return count

    return measure.Contender("bound: a bare read and copy", run)


def _padding(paths: list[str], **config: Any) -> float:
    """Returns the percentage of an epoch's steps that are padding."""
    loader = KeplerLightCurves(paths, "eval", config).build(_BATCH)
    steps = loader.source.lengths(range(len(loader.source))).sum()  # type: ignore[attr-defined]
    return float(100 - 100 * steps / sum(batch["time"].size for batch in loader))


def _batches(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    count = _RECORDS.value
    with datasets.scratch() as folder:
        paths, sample = _write(folder, count), _write(folder, 512)

        def contender(
            name: str, make: Callable[[list[str]], Any], target: float | None = None
        ) -> measure.Contender:
            batches = make(paths)

            def run() -> int:
                if isinstance(batches, pipeline.Loader):
                    batches.seek(batches.step)  # It goes on to the next epoch's order.
                epoch = itertools.islice(batches, -(-count // _BATCH))
                return sum(batch["example_id"].shape[0] for batch in epoch)

            return measure.Contender(name, run, lambda: _by_id(make(sample), 512), target)

        def ours(**config: Any) -> Callable[[list[str]], Any]:
            return lambda files: KeplerLightCurves(files, "train", config).build(_BATCH)

        contenders = [
            contender("feedline", ours()),
            contender("feedline, one thread", ours(num_parallel_parser_calls=1)),
            _bare_copy(paths, count),
        ]
        if measure.installed("tensorflow"):
            original = importlib.import_module("feedline.tools.workloads.astrowavenet")
            contenders += [
                contender("tf.data, parallel map", lambda files: _tf_data(files, by_file=False), 7),
                contender(
                    "tf.data, parallel files", lambda files: _tf_data(files, by_file=True), 7
                ),
                contender(
                    "AstroWaveNet",
                    lambda files: original.dataset(
                        files, original.kepler_parser, _BATCH, training=True
                    ),
                    20,
                ),
            ]
        comparison = measure.compare(
            f"{count:,} curves of 512 to 1,536 steps", contenders, rounds=rounds
        )
        yield comparison
        yield measure.Figure(
            "Share of the bare copy's speed", 100 * comparison.timings[2].ratio, "%"
        )
        # tf.data's rounds can differ twofold, and its slow ones flatter the median.
        if peers := [each for each in comparison.timings if each.name.startswith("tf.data")]:
            best = max(comparison.timings[0].rates) / max(max(each.rates) for each in peers)
            yield measure.Figure("The fastest round, against tf.data's fastest", best, "x")
        yield measure.Figure("Padding, without buckets", _padding(paths), "%")
        yield measure.Figure(
            f"Padding, with the buckets {_BUCKETS}", _padding(paths, length_buckets=_BUCKETS), "%"
        )


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    if "batches" in _PARTS.value:
        yield from _batches(rounds)
    if "conversion" in _PARTS.value:
        yield from light_curves.measure_all(rounds, _RECORDS.value / _RECORDS.default)


if __name__ == "__main__":
    measure.run_benchmark(_measure, rounds=7)
