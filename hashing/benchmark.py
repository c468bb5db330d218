"""Times hashing against Keras's layer and TensorFlow's ops, each with the input type that suits it best."""

import functools
import gc
import itertools
import random
import string
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import hashing, measure
from feedline.tools.workloads import harness

tf, keras, arrow = map(harness.Module, ["tensorflow", "keras", "pyarrow"])
_drop_in = harness.Module("feedline.hashing.keras_layers")

_BINS = 1_000_003
_KEY = [1234567, 7654321]
_BATCH_SIZES = (32, 64, 256)
_SECONDS_PER_TURN = 0.05


def _contender(
    name: str, call: Callable[[], Any], target: float | None = None
) -> measure.Contender:
    """Returns a contender that repeats `call` for about `_SECONDS_PER_TURN`."""
    size = len(call())
    repeats = range(max(1, round(_SECONDS_PER_TURN / timeit.timeit(call, number=1))))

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
    words = [*itertools.islice(_two_letters(), size)]
    title, array = f"Batches of {size} two-letter words", np.array(words, "S")
    ours = _contender("feedline's layer, NumPy bytes", functools.partial(hashing.Hashing(2), array))
    if not (tf and keras):
        yield _compare(title, [ours])
        return
    tensor = tf.constant(words)
    layer = functools.partial(keras.layers.Hashing(2), tensor)
    op = functools.partial(tf.raw_ops.StringToHashBucketFast, input=tensor, num_buckets=2)
    drop_in = _contender("feedline's Keras layer", functools.partial(_drop_in.Hashing(2), tensor))
    for first, of_layer, of_op in ((ours, 50, 5), (drop_in, None, None)):
        theirs = [_contender("Keras's layer", layer, of_layer), _contender("The raw op", op, of_op)]
        yield _compare(title, [first, *theirs])


def _words(shortest: int, longest: int) -> list[str]:
    rng = np.random.default_rng(0)
    ends = np.cumsum(rng.integers(shortest, longest + 1, int(1e6 * harness.SCALE.value))).tolist()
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
    if tf:
        op = functools.partial(getattr(tf.strings, name), theirs, *arguments)
        contenders.append(_contender("TensorFlow's op", op, target))
    return _compare(f"{len(ours):,} {title}, {kind}", contenders)


def _large_inputs() -> harness.Results:
    objects = np.array([word.encode() for word in _words(8, 8)], object)
    yield _large("of 8 bytes as objects", objects, tf and tf.constant(objects), "fast", None)
    words = _words(16, 16)
    yield _large("of 16 bytes in a list", words, words, "fast", 15)
    for shortest, longest, fast_target in ((2, 2, 3), (16, 16, 3), (1, 40, 3), (64, 64, 1.5)):
        words = _words(shortest, longest)
        title = f"of {shortest} to {longest} bytes in {'Arrow' if arrow else 'NumPy'}"
        ours, theirs = (
            arrow.array(words) if arrow else np.array(words, "S"),
            tf and tf.constant(words),
        )
        yield _large(title, ours, theirs, "fast", fast_target)
        yield _large(title, ours, theirs, "strong", 5)


if __name__ == "__main__":
    random.seed(0)
    parts: dict[str, Callable[[], harness.Results]] = {
        "batches": lambda: (each for size in _BATCH_SIZES for each in _small_batch(size)),
        "large": _large_inputs,
        "original": lambda: (each for size in _BATCH_SIZES for each in _original_experiment(size)),
    }
    harness.run(parts, rounds=9, on_request=[] if tf and keras else ["original"])
