"""TensorFlow's hash ops."""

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
    """Returns each value's FarmHash Fingerprint64, as `tf.fingerprint` does for a list of strings.

    Viewed as int64, the result equals BigQuery's `FARM_FINGERPRINT`.

    >>> int(fingerprint64("1footrue").view("int64"))
    -1541654101129638711

    Args:
        values: Strings, integers, bools or floats, in any supported container.
        threads: The most threads to use for a large input. The default is one for each processor.

    Returns:
        The hashes as uint64, in the shape of `values`.
    """
    return hash_values(values, (FINGERPRINT, 0, 0, 0, check_threads(threads), None, True, True))


def to_hash_bucket(values: Any, num_buckets: int, *, threads: int | None = None) -> Any:
    """Maps values to buckets with MurmurHash64A, as `tf.strings.to_hash_bucket` does.

    Args:
        values: Strings, integers, bools or floats, in any supported container.
        num_buckets: The number of buckets, from 1 to `2**63 - 1`.
        threads: The most threads to use for a large input. The default is one for each processor.

    Returns:
        The bucket of each value as int64, in the shape of `values`.
    """
    buckets = check_buckets("num_buckets", num_buckets)
    return hash_values(values, (MURMUR, buckets, 0, 0, check_threads(threads), None, True, True))


def to_hash_bucket_fast(values: Any, num_buckets: int, *, threads: int | None = None) -> Any:
    """Maps values to buckets with FarmHash, as `tf.strings.to_hash_bucket_fast` does.

    >>> to_hash_bucket_fast(["Hello", "TensorFlow", "2.x"], 3).tolist()
    [0, 2, 2]

    Args:
        values: Strings, integers, bools or floats, in any supported container.
        num_buckets: The number of buckets, from 1 to `2**63 - 1`.
        threads: The most threads to use for a large input. The default is one for each processor.

    Returns:
        The bucket of each value as int64, in the shape of `values`.
    """
    buckets = check_buckets("num_buckets", num_buckets)
    return hash_values(
        values, (FINGERPRINT, buckets, 0, 0, check_threads(threads), None, True, True)
    )


def to_hash_bucket_strong(
    values: Any, num_buckets: int, key: Sequence[int], *, threads: int | None = None
) -> Any:
    """Maps values to buckets with the keyed hash SipHash-2-4, as `tf.strings.to_hash_bucket_strong` does.

    Args:
        values: Strings, integers, bools or floats, in any supported container.
        num_buckets: The number of buckets, from 1 to `2**63 - 1`.
        key: Two 64-bit integers, signed or unsigned.
        threads: The most threads to use for a large input. The default is one for each processor.

    Returns:
        The bucket of each value as int64, in the shape of `values`.
    """
    buckets = check_buckets("num_buckets", num_buckets)
    low, high = check_key_pair("key", key)
    return hash_values(values, (SIP, buckets, low, high, check_threads(threads), None, True, True))


def instruction_sets() -> tuple[str, list[str]]:
    """Returns the name of the instruction set in use, and the names of all that this machine has.

    The widest one is used, unless the environment variable `FEEDLINE_ISA` names another when feedline
    is imported. All of them give the same results.
    """
    return _native.instruction_sets()
