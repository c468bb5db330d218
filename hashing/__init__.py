"""TensorFlow's and Keras's hashes, bit for bit. The Keras layers are in `keras_layers`."""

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
