"""Hashing against Keras's layer and TensorFlow's ops, each given the layout that suits it best."""

import functools
import importlib
import random
import string
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from absl import flags

from feedline import hashing, measure

_STRINGS = flags.DEFINE_integer("strings", 1_000_000, "The size of the large inputs.", 1)

_BINS = 1_000_003
_KEY = [1234567, 7654321]
_BATCH_SIZES = (32, 64, 256)
_SECONDS_PER_TURN = 0.1


def _peer(name: str) -> Any:
    return importlib.import_module(name) if measure.installed("tensorflow", name) else None


def _contender(
    name: str, call: Callable[[], Any], target: float | None = None
) -> measure.Contender:
    """Repeats a call for about as long in every turn."""
    size = len(call())
    started = time.perf_counter()
    call()
    repeats = range(max(1, round(_SECONDS_PER_TURN / (time.perf_counter() - started))))

    def run() -> int:
        for _ in repeats:
            call()
        return size * len(repeats)

    return measure.Contender(name, run, lambda: np.asarray(call()), target)


def _two_letters() -> Iterator[str]:
    while True:
        yield "".join(random.choices(string.ascii_letters, k=2))


def _original_experiment(size: int, rounds: int) -> Iterator[measure.Figure]:
    """Five batches from a generator through a shuffle buffer, which take most of the time."""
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
    baseline, *layers = measure.compare("", contenders, rounds=rounds).timings
    yield measure.Figure(f"Original experiment, batch {size}: baseline", 1 / baseline.rate, "s")
    for layer in layers:
        delta = 1 / baseline.rate - 1 / layer.rate
        yield measure.Figure(f"  {layer.name}: delta seconds", delta, "s")
        yield measure.Figure(f"  {layer.name}: delta percent", 100 * delta * baseline.rate, "%")


def _small_batch(size: int, rounds: int) -> measure.Comparison:
    words = [word for word, _ in zip(_two_letters(), range(size), strict=False)]
    layer, array = hashing.Hashing(2), np.array(words, "S")
    contenders = [
        _contender("feedline's layer, NumPy bytes", functools.partial(layer, array)),
        _contender("feedline's layer, list", functools.partial(layer, words)),
        _contender("feedline's function", functools.partial(hashing.to_hash_bucket_fast, array, 2)),
    ]
    if keras := _peer("keras"):
        tf = _peer("tensorflow")
        tensor = tf.constant(words)
        op = functools.partial(tf.raw_ops.StringToHashBucketFast, input=tensor, num_buckets=2)
        contenders += [
            _contender("Keras's layer", functools.partial(keras.layers.Hashing(2), tensor), 50),
            _contender(
                "TensorFlow's op", functools.partial(tf.strings.to_hash_bucket_fast, tensor, 2), 5
            ),
            _contender("TensorFlow's raw op", op, 5),
        ]
    return measure.compare(
        f"Batches of {size} two-letter words", contenders, unit="strings", rounds=rounds
    )


def _words(shortest: int, longest: int) -> list[str]:
    rng = np.random.default_rng(0)
    ends = np.cumsum(rng.integers(shortest, longest + 1, _STRINGS.value)).tolist()
    text = rng.integers(97, 123, ends[-1], np.uint8).tobytes().decode()
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _large(
    title: str, ours: Any, theirs: Any, kind: str, target: float, rounds: int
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
    return measure.compare(
        f"{len(ours):,} {title}, {kind}", contenders, unit="strings", rounds=rounds
    )


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    random.seed(0)
    tf = _peer("tensorflow")
    for rows in _BATCH_SIZES:
        yield _small_batch(rows, rounds)
    words = _words(16, 16)
    yield _large("of 16 bytes in a list", words, words, "fast", 15, rounds)
    for shortest, longest, fast_target in ((2, 2, 3), (16, 16, 3), (1, 40, 3), (64, 64, 1.5)):
        words = _words(shortest, longest)
        size = f"{shortest} to {longest}" if shortest < longest else str(longest)
        if measure.installed("pyarrow"):
            layout, ours = "Arrow", importlib.import_module("pyarrow").array(words)
        else:
            layout, ours = "NumPy", np.array(words, "S")
        theirs = tf and tf.constant(words)
        for kind, target in (("fast", fast_target), ("strong", 5)):
            yield _large(f"of {size} bytes in {layout}", ours, theirs, kind, target, rounds)
    if _peer("keras"):
        for rows in _BATCH_SIZES:
            yield from _original_experiment(rows, min(rounds, 2))


if __name__ == "__main__":
    measure.run_benchmark(_measure, rounds=9)
