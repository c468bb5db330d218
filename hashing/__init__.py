"""TensorFlow's hash ops and Keras's hashing layers, with the same results and without either library.

Every function and class takes values in lists, NumPy arrays, Arrow arrays, pandas or Polars columns,
or a framework's tensors. Text is hashed as UTF-8, and numbers and bools as the text that Keras gives
them. The result is NumPy, in the shape of the input: a scalar, an array, a `core.Ragged` or a
`core.Sparse`. A missing value raises `core.ArgumentError` with its position.

`Hashing` and `HashedCrossing` are plain callables. The layers for use inside a Keras model are in
`feedline.hashing.keras_layers`.
"""

from feedline.hashing._cross import cross_hashed
from feedline.hashing._functions import (
    fingerprint64,
    instruction_sets,
    to_hash_bucket,
    to_hash_bucket_fast,
    to_hash_bucket_strong,
)
from feedline.hashing._layers import HashedCrossing, Hashing

__all__ = [
    "HashedCrossing",
    "Hashing",
    "cross_hashed",
    "fingerprint64",
    "instruction_sets",
    "to_hash_bucket",
    "to_hash_bucket_fast",
    "to_hash_bucket_strong",
]
