"""Times hashing against Keras's layer and TensorFlow's ops, each with the input type that suits it best.

The large inputs are timed with each vector instruction set of the machine, unless `FEEDLINE_ISA`
names one.
"""

import functools
import gc
import importlib
import os
import random
import string
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from absl import flags

from feedline import hashing, measure
from feedline.tools.workloads import harness

_STRINGS = flags.DEFINE_integer("strings", 1_000_000, "The size of the large inputs.", 1)

_BINS = 1_000_003
_KEY = [1234567, 7654321]
_BATCH_SIZES = (32, 64, 256)
_SECONDS_PER_TURN = 0.05
_SET_NAMES = {"avx512": "AVX-512", "avx2": "AVX2", "neon": "NEON", "portable": "portable"}


def _peer(name: str) -> Any:
    return importlib.import_module(name) if harness.installed("tensorflow", name) else None


def _contender(
    name: str, call: Callable[[], Any], target: float | None = None
) -> measure.Contender:
    """Returns a contender that repeats `call` for about `_SECONDS_PER_TURN`."""
    size = len(call())
    started = time.perf_counter()
    call()
    repeats = range(max(1, round(_SECONDS_PER_TURN / (time.perf_counter() - started))))

    def run() -> int:
        for _ in repeats:
            call()
        return size * len(repeats)

    return measure.Contender(name, run, lambda: np.asarray(call()), target)


def _compare(title: str, contenders: list[measure.Contender]) -> measure.Comparison:
    gc.freeze()  # The collection before each turn would otherwise take longer than the turn.
    return harness.compare(title, contenders, "strings")


def _two_letters() -> Iterator[str]:
    while True:
        yield "".join(random.choices(string.ascii_letters, k=2))


def _original_experiment(size: int) -> harness.Results:
    """Times five batches from a generator and a shuffle buffer, which take longer than the hash does."""
    tf, keras = _peer("tensorflow"), _peer("keras")

    def contender(name: str, hash_batch: Callable[[Any], Any]) -> measure.Contender:
        words = tf.data.Dataset.from_generator(
            _two_letters, output_signature=tf.TensorSpec((), tf.string)
        )
        batches = words.shuffle(100 * size).batch(size).take(5).prefetch(5)
        return measure.Contender(name, lambda: len([hash_batch(batch) for batch in batches]))

    contenders = [
        contender("baseline", lambda batch: tf.strings.to_hash_bucket(batch, 2)),
        contender("Keras", keras.layers.Hashing(2)),
        contender("feedline", hashing.Hashing(2)),
    ]
    baseline, *layers = harness.compare("", contenders, rounds=min(harness.ROUNDS.value, 2)).timings
    yield measure.Figure(f"Original experiment, batch {size}: baseline", 1 / baseline.rate, "s")
    for layer in layers:
        delta = 1 / baseline.rate - 1 / layer.rate
        yield measure.Figure(f"  {layer.name}: delta seconds", delta, "s")
        yield measure.Figure(f"  {layer.name}: delta percent", 100 * delta * baseline.rate, "%")


def _small_batch(size: int) -> harness.Results:
    """Compares the plain class, and then the drop-in Keras layer, with the same peers."""
    words = [word for word, _ in zip(_two_letters(), range(size), strict=False)]
    title = f"Batches of {size} two-letter words"
    layer, array = hashing.Hashing(2), np.array(words, "S")
    plain = [
        _contender("feedline's layer, NumPy bytes", functools.partial(layer, array)),
        _contender("feedline's layer, list", functools.partial(layer, words)),
        _contender("feedline's function", functools.partial(hashing.to_hash_bucket_fast, array, 2)),
    ]
    keras = _peer("keras")
    if not keras:
        yield _compare(title, plain)
        return
    tf = _peer("tensorflow")
    tensor = tf.constant(words)
    theirs = functools.partial(keras.layers.Hashing(2), tensor)
    op = functools.partial(tf.strings.to_hash_bucket_fast, tensor, 2)
    raw_op = functools.partial(tf.raw_ops.StringToHashBucketFast, input=tensor, num_buckets=2)
    plain += [
        _contender("Keras's layer", theirs, 50),
        _contender("TensorFlow's op", op, 5),
        _contender("TensorFlow's raw op", raw_op, 5),
    ]
    yield _compare(title, plain)
    drop_in = importlib.import_module("feedline.hashing.keras_layers").Hashing(2)
    contenders = [
        _contender("feedline's Keras layer, tensor", functools.partial(drop_in, tensor)),
        _contender("feedline's Keras layer, NumPy bytes", functools.partial(drop_in, array)),
        _contender("Keras's layer", theirs),
        _contender("TensorFlow's raw op", raw_op),
    ]
    yield _compare(f"{title}, drop-in layer", contenders)


def _words(shortest: int, longest: int) -> list[str]:
    rng = np.random.default_rng(0)
    ends = np.cumsum(rng.integers(shortest, longest + 1, _STRINGS.value)).tolist()
    text = rng.integers(97, 123, ends[-1], np.uint8).tobytes().decode()
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _large(
    title: str, ours: Any, theirs: Any, kind: str, target: float | None
) -> measure.Comparison:
    name, arguments = f"to_hash_bucket_{kind}", (_BINS, _KEY)[: 1 + (kind == "strong")]
    function = functools.partial(getattr(hashing, name), ours, *arguments)
    contenders = [
        _contender("feedline, all threads", function),
        _contender("feedline, one thread", functools.partial(function, threads=1)),
    ]
    if tf := _peer("tensorflow"):
        op = functools.partial(getattr(tf.strings, name), theirs, *arguments)
        contenders.append(_contender("TensorFlow's op", op, target))
    title = f"{len(ours):,} {title}, {kind}, {_SET_NAMES[hashing.instruction_sets()[0]]}"
    return _compare(title, contenders)


def _large_inputs() -> harness.Results:
    tf = _peer("tensorflow")
    objects = np.array([word.encode() for word in _words(8, 8)], object)
    yield _large("of 8 bytes as objects", objects, tf and tf.constant(objects), "fast", None)
    words = _words(16, 16)
    yield _large("of 16 bytes in a list", words, words, "fast", 15)
    for shortest, longest, fast_target in ((2, 2, 3), (16, 16, 3), (1, 40, 3), (64, 64, 1.5)):
        words = _words(shortest, longest)
        size = f"{shortest} to {longest}" if shortest < longest else str(longest)
        if harness.installed("pyarrow"):
            layout, ours = "Arrow", importlib.import_module("pyarrow").array(words)
        else:
            layout, ours = "NumPy", np.array(words, "S")
        theirs = tf and tf.constant(words)
        for kind, target in (("fast", fast_target), ("strong", 5)):
            yield _large(f"of {size} bytes in {layout}", ours, theirs, kind, target)
    if not os.environ.get("FEEDLINE_ISA"):
        yield from _with_other_sets()


def _with_other_sets() -> harness.Results:
    """Times the large inputs again in new processes, since each process has one instruction set."""
    in_use, available = hashing.instruction_sets()
    command = [sys.executable, "-m", "feedline.hashing.benchmark", "--part=large", "--json"]
    command += [f"--rounds={harness.ROUNDS.value}", f"--strings={_STRINGS.value}"]
    for name in reversed(available):
        if name not in (in_use, "portable"):
            printed = subprocess.check_output(command, env=os.environ | {"FEEDLINE_ISA": name})
            yield from measure.Report.from_json(printed.decode()).results


if __name__ == "__main__":
    random.seed(0)
    parts: dict[str, Callable[[], harness.Results]] = {
        "batches": lambda: (each for size in _BATCH_SIZES for each in _small_batch(size)),
        "large": _large_inputs,
        "original": lambda: (each for size in _BATCH_SIZES for each in _original_experiment(size)),
    }
    with_keras = harness.installed("tensorflow", "keras")
    harness.run(parts, rounds=9, on_request=[] if with_keras else ["original"])
