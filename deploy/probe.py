"""Prints digests of results that must be the same on every processor.

Run it as `probe.py FOLDER`, where the folder holds the test data.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline import core, hashing, preprocessing
from feedline.core import nest
from feedline.pipeline import Loader, WindowShuffle
from feedline.tfds_source import DataSource
from feedline.wavenet_input import KeplerLightCurves


def _digest(batches: Iterable[Any]) -> str:
    hasher = hashlib.sha256()
    for _, leaf in (item for batch in batches for item in nest.flatten(batch)):
        values = leaf.to_list() if isinstance(leaf, core.Ragged) else leaf.tolist()
        hasher.update(repr(values).encode())
    return hasher.hexdigest()


def _lookups(folder: str, texts: list[bytes], numbers: Any) -> list[Any]:
    """Uses a FeatureSpace that is adapted here, and one that the first processor to run this has saved."""
    space = preprocessing.FeatureSpace
    words = preprocessing.TextVectorization(99, split="character", ngrams=2, output_mode="tf_idf")
    features: dict[str, Any] = {
        "text": space.string_categorical(500, 3, "int"),
        "words": space.feature("string", words, "float"),
        "number": space.integer_categorical(300, 7, "int"),
        "bin": "float_discretized",
        "size": "float_normalized",
    }
    adapted = space(features, "dict", [("text", "number")])
    strings, floats = core.Strings.of(texts[:600]), numbers / 2.0**60
    data = {"text": strings, "words": texts[:600], "number": numbers, "bin": floats, "size": floats}
    adapted.adapt(data)
    if not os.path.exists(f"{folder}/space.keras"):
        adapted.save(f"{folder}/space.keras")
    adapted.save(f"{folder}/own.keras")
    return [space.load(f"{folder}/{name}.keras")(data) for name in ("space", "own")]


def main(folder: str) -> None:
    """Prints the digests as JSON."""
    rng = np.random.default_rng(0)
    texts = [*map(rng.bytes, [*range(301), 5000, *rng.integers(0, 40, 2000), *[16] * 100])]
    numbers = np.concatenate([rng.integers(-(2**63), 2**63, 500), np.arange(-50, 50)])
    columns = [numbers[:, None], np.array(texts[:600], object)[:, None]]
    hashes = [hashing.fingerprint64(texts), hashing.cross_hashed(columns, 1000)]
    for buckets in (1, 1000, 2**32 + 1, 2**63 - 1):
        hashes.append(hashing.to_hash_bucket(texts, buckets))
        hashes.append(hashing.to_hash_bucket_fast(texts, buckets))
        hashes.append(hashing.to_hash_bucket_strong(texts, buckets, [1, 2**63]))
        hashes.append(hashing.Hashing(buckets)(numbers))
    source = DataSource("mixed", "train", folder, skip_decode=())
    config = {"max_length": 64, "random_window": True}
    curves = KeplerLightCurves(f"{folder}/curves", "train", config).build(4)
    found = {
        "hashes": _digest(hashes),
        "lookups": _digest(_lookups(folder, texts, numbers)),
        "dataset": _digest(Loader(source, 7, shuffle=True, epochs=2)),
        "window": _digest(Loader(source, 7, shuffle=WindowShuffle(2), seed=2**64 - 1)),
        "curves": _digest(map(curves.batch_at, [0, 1, 10**9])),
    }
    sys.stdout.write(json.dumps(found) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
