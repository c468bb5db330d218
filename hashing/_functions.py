"""TensorFlow's hash ops.

Each takes strings, which are hashed as UTF-8, in any container: see `docs/guides/hashing.md`. Numbers and
bools hash as the text that Keras gives them. The result has the shape of the values. Large inputs
use every processor, or at most `threads`.
"""

from collections.abc import Sequence
from typing import Any

from feedline.hashing import _native
from feedline.hashing._recipe import (
    FINGERPRINT,
    MURMUR,
    SIP,
    check_buckets,
    check_key_pair,
    check_threads,
)
from feedline.hashing._values import hash_values


def fingerprint64(values: Any, *, threads: int | None = None) -> Any:
    """Returns FarmHash's Fingerprint64 as uint64. Seen as int64, it is BigQuery's FARM_FINGERPRINT.

    >>> int(fingerprint64("1footrue").view("int64"))
    -1541654101129638711
    """
    return hash_values(values, (FINGERPRINT, 0, 0, 0, check_threads(threads), None, True, True))


def to_hash_bucket(values: Any, num_buckets: int, *, threads: int | None = None) -> Any:
    """Returns what `tf.strings.to_hash_bucket` does, as int64: MurmurHash64A, modulo the buckets."""
    buckets = check_buckets("num_buckets", num_buckets)
    return hash_values(values, (MURMUR, buckets, 0, 0, check_threads(threads), None, True, True))


def to_hash_bucket_fast(values: Any, num_buckets: int, *, threads: int | None = None) -> Any:
    """Returns what `tf.strings.to_hash_bucket_fast` does, as int64: the fingerprint's bucket.

    >>> to_hash_bucket_fast(["Hello", "TensorFlow", "2.x"], 3).tolist()
    [0, 2, 2]
    """
    buckets = check_buckets("num_buckets", num_buckets)
    return hash_values(
        values, (FINGERPRINT, buckets, 0, 0, check_threads(threads), None, True, True)
    )


def to_hash_bucket_strong(
    values: Any, num_buckets: int, key: Sequence[int], *, threads: int | None = None
) -> Any:
    """Returns what `tf.strings.to_hash_bucket_strong` does, as int64: SipHash-2-4's bucket.

    The key is two 64-bit integers, signed or unsigned.
    """
    buckets = check_buckets("num_buckets", num_buckets)
    low, high = check_key_pair("key", key)
    return hash_values(values, (SIP, buckets, low, high, check_threads(threads), None, True, True))


def instruction_sets() -> tuple[str, list[str]]:
    """Returns the instruction set in use, and all that $FEEDLINE_ISA may name on this machine."""
    return _native.instruction_sets()
