"""What a source of examples is."""

import abc
import json
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import numpy.typing as npt

from feedline.core import batches
from feedline.core._errors import ArgumentTypeError
from feedline.core._leaves import row_number

Batch: TypeAlias = Any
"""A nest of dicts and tuples, whose leaves are arrays, `Ragged` or `Sparse`."""

Indices: TypeAlias = Sequence[int] | npt.NDArray[np.integer[Any]]

_ROWS_PER_READ = 64


@runtime_checkable
class Source(Protocol):
    """Examples that can be read in any order. A source pickles.

    It may also offer:

    * `fingerprint`: a string that identifies the data, wherever it lies.
    * `shard_sizes`: the number of examples in each of its files, in order.
    * `lengths(indices)`: the length of each of these examples.
    * `prefetch(indices)`: a hint that these will be read soon.
    * `read_step(info)`: what a `Loader` calls in place of `read(info.indices)`, for a source whose
      rows depend on their seeds or on the rest of the global batch.
    * `rowwise`: true if a row never depends on the others that are read with it. A `Loader`
      then reads several small batches in one call.
    """

    def __len__(self) -> int:
        """Returns the number of examples."""

    def read(self, indices: Indices) -> Batch:
        """Returns exactly these rows, or none for `[]`. It is pure and thread-safe."""


class IndexableSource(abc.ABC):
    """A base for sources, which adds what Grain and PyTorch's `DataLoader` ask of a dataset."""

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of examples."""

    @abc.abstractmethod
    def read(self, indices: Indices) -> Batch:
        """Returns exactly these rows, as a batch."""

    def __getitem__(self, index: int) -> Any:
        if not isinstance(index, int | np.integer):
            raise ArgumentTypeError(
                f"A source takes one integer in brackets, not {index!r}. "
                "For several examples, use source.read(indices)."
            )
        return self.__getitems__([row_number(index, len(self))])[0]

    def __getitems__(self, indices: Indices) -> list[Any]:
        return batches.unstack(self.read(indices), len(indices))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _ROWS_PER_READ):
            yield from self.__getitems__(range(start, min(start + _ROWS_PER_READ, len(self))))


def digest(*parts: Any) -> str:
    """Returns a fingerprint of bytes and JSON values, which is the same in every release."""
    import hashlib  # It loads OpenSSL, which takes a while.

    hasher = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()
