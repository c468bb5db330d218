"""Hashed wide records, lookups and texts, against tf.data and Keras's layers."""

import functools
from typing import Any

import numpy as np

from feedline import core, measure, preprocessing, records
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import cold_disk, datasets, harness, peers, tabular
from feedline.tools.workloads.peers import keras, tf
from feedline.tools.workloads.tabular import BINS, NUMBERS, STRINGS


def wide_records() -> harness.Results:
    """Compares shuffled epochs of hashed batches, with a cold page cache and with a warm one."""
    return _epochs(tabular.CLICKS, 4, tabular.click_space(), _parse_and_hash)


def small_records() -> harness.Results:
    """Compares shuffled epochs of small records, with a cold page cache and with a warm one."""
    return _epochs(datasets.SMALL, 10)


def _epochs(
    workload: datasets.Workload, target: float, transform: Any = None, parse: Any = None
) -> harness.Results:
    schema = records.infer_schema(datasets.shards(workload.sample()))

    def ours(info: DatasetInfo, *, string_objects: bool = False) -> Loader:
        source = records.ExampleSource(datasets.shards(info), schema, string_objects=string_objects)
        return Loader(source, workload.batch_size, shuffle=True, transform=transform)

    yield from cold_disk.epochs(workload.description, workload, ours, parser=parse)
    pipelines: dict[str, peers.Pipeline] = {
        "feedline": ours,
        "feedline, string_objects=True": functools.partial(ours, string_objects=True),
        **peers.tf_data_variants(workload, parse),
    }
    yield harness.compare(workload.description, peers.epochs(workload, pipelines, target))


def _parse_and_hash(payloads: Any) -> Any:
    schema = {"label": tf.io.FixedLenFeature((), tf.int64)}
    schema |= dict.fromkeys(NUMBERS, tf.io.FixedLenFeature(1, tf.float32))
    schema |= dict.fromkeys(STRINGS, tf.io.FixedLenFeature(1, tf.string))
    batch = tf.io.parse_example(payloads, schema)
    return batch | {name: tf.strings.to_hash_bucket_fast(batch[name], BINS) for name in STRINGS}


def _words(rng: "np.random.Generator", count: int) -> core.Array:
    """Returns distinct words of 3 to 12 letters."""
    letters = rng.integers(97, 123, (2 * count, 12), np.uint8)
    letters[np.arange(12) >= rng.integers(3, 13, (2 * count, 1))] = 0
    return rng.permutation(np.unique(letters.view("S12")))[:count].astype(object)


def _layer_against_keras(
    title: str, kind: str, options: dict[str, Any], inputs: list[Any], target: Any
) -> measure.Comparison:
    """Gives each side ready-made batches of its own type. Keras's layer is also timed in a graph."""

    def contender(name: str, layer: Any, convert: Any, target: Any = None) -> measure.Contender:
        converted = [*map(convert, inputs)]

        def run() -> int:
            for batch in converted:
                layer(batch)
            return sum(map(len, inputs))

        return measure.Contender(name, run, lambda: np.asarray(layer(converted[0])), target)

    contenders = [contender("feedline", getattr(preprocessing, kind)(**options), np.asarray)]
    if tf and keras:
        theirs = getattr(keras.layers, kind)(**options)
        graph = tf.function(theirs).get_concrete_function(tf.TensorSpec([None], tf.string))
        contenders += [
            contender("Keras", theirs, tf.constant, target),
            contender("Keras, in tf.function", graph, tf.constant, target),
        ]
    return harness.compare(title, contenders, "values")


def lookups() -> harness.Results:
    """Compares `StringLookup` and `TextVectorization` with Keras's."""
    rng, size = np.random.default_rng(0), datasets.scaled(1_000_000)
    words = _words(rng, size + size // 10)
    # A tenth are unknown. Each is an object of its own, as a parser would make them.
    values = np.asarray(core.Strings.of(words[rng.integers(0, len(words), size)]))
    options = {"vocabulary": [word.decode() for word in words[:size]]}
    title = f"StringLookup over {size:,} words"
    small = np.split(values[: size // 640 * 64], size // 640) if size >= 640 else [values[:64]]
    yield _layer_against_keras(f"{title}, batches of 64", "StringLookup", options, small, 20)
    yield _layer_against_keras(f"{title}, all at once", "StringLookup", options, [values], 3)
    common = np.minimum(rng.zipf(1.2, (size // 40, 40)), size) - 1
    texts = core.object_array([b" ".join(words[row]).capitalize() + b"." for row in common])
    yield _layer_against_keras(
        "TextVectorization of texts of 40 words, batches of 256",
        "TextVectorization",
        {"vocabulary": options["vocabulary"][: size // 50], "output_sequence_length": 64},
        np.split(texts, range(256, len(texts), 256)),
        None,
    )
