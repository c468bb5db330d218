"""Fingerprints: strings that identify data, so that a Loader's state is not used with other data.

Saved states contain fingerprints, so the inputs of a released fingerprint must never change. To
distinguish more data, a source appends a second digest with `extended`. An older state, which lacks
that digest, is compared with the `base` alone.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.core import batches, nest
from feedline.core._strings import Strings

_EXTENSION = re.compile(r"\+fl[0-9a-f]{32}")


def digest(*parts: Any) -> str:
    """Returns a fingerprint of bytes and JSON values, which is the same in every release."""
    import hashlib  # It loads OpenSSL, which takes a while.

    hasher = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()


def extended(fingerprint: str | None, *parts: Any) -> str:
    """Returns a fingerprint that also covers `parts`.

    >>> base(extended("mine", "more")), base(extended(None, "more"))
    ('mine', None)
    """
    return f"{'' if fingerprint is None else fingerprint}+fl{digest(*parts)}"


def base(fingerprint: Any) -> Any:
    """Returns a fingerprint as it was before it was extended."""
    if isinstance(fingerprint, str) and _EXTENSION.search(fingerprint):
        return _EXTENSION.sub("", fingerprint) or None
    return fingerprint


def of_batch(batch: Any) -> str:
    """Returns a digest of the names, dtypes, shapes and values in a batch or an example."""
    return digest(*_all_parts(batch))


def size_of(batch: Any) -> int:
    """Returns roughly how many bytes `of_batch` hashes. The result is the same on every Python version."""
    return sum(32 + len(part) for part in _all_parts(batch) if isinstance(part, bytes))


def _all_parts(batch: Any) -> Iterator[Any]:
    for path, leaf in sorted(nest.flatten(batch), key=lambda item: item[0]):
        yield path
        yield from _parts(leaf)


def _parts(leaf: Any) -> Iterator[Any]:
    if len(arrays := batches.parts_of(leaf)) > 1:
        for array in arrays:
            yield from _parts(array)
    elif isinstance(leaf, Strings):
        yield from _parts(np.asarray(leaf))
    elif isinstance(leaf, np.ndarray):
        yield leaf.shape
        if leaf.dtype.kind in "OSUT":
            for item in leaf.ravel().tolist():
                yield from _parts(item)
        else:
            yield from (leaf.dtype.str, leaf.tobytes())
    elif isinstance(leaf, bytes | str):
        yield leaf.encode(errors="surrogatepass") if isinstance(leaf, str) else leaf
    elif isinstance(leaf, list):
        yield len(leaf)
        for item in leaf:
            yield from _parts(item)
    else:  # An address, and the order of a set, differ from run to run.
        text = str(leaf)
        yield type(leaf).__name__ if " at 0x" in text or isinstance(leaf, set | frozenset) else text
