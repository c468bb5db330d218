"""Bindings for the C++ kernels in the subfolders, and two helpers for the Loader. Keys are uint64."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

_Int64s: TypeAlias = npt.NDArray[np.int64]

def derive_key(key: int, number: int, /) -> int:
    """Returns an independent key for each combination of `key` and `number`."""

def shuffle(key: int, size: int, positions: _Int64s, /) -> _Int64s:
    """Returns the item at each position of an endless stream of permutations of `range(size)`."""

def seeds(key: int, positions: _Int64s, /) -> _Int64s:
    """Returns a non-negative seed for each position."""

def deal(shares: _Int64s, positions: _Int64s, /) -> tuple[_Int64s, _Int64s]:
    """Returns the source of a mixture at each position, and the position within that source."""

def copy_runs(
    values: npt.NDArray[Any],
    starts: _Int64s,
    counts: _Int64s,
    out: npt.NDArray[Any],
    targets: _Int64s,
    cold: bool,
    /,
) -> None:
    """Copies runs of rows to the rows `targets` of `out`. If `cold`, it first requests them from disk."""

def take_columns(
    columns: tuple[tuple[npt.NDArray[Any], _Int64s | None, bool], ...], rows: _Int64s, /
) -> list[Any]:
    """Returns these rows of each column. A column is its values, its row splits, and whether it is strings.

    Each result is an array, or for ragged numbers a pair of the values and the row splits.
    """

def pack_rows(
    splits: _Int64s,
    offsets: Any,
    filled: Any,
    sizes: _Int64s,
    length: int,
    fit: bool,
    leaves: Any,
    /,
) -> list[npt.NDArray[Any]] | None:
    """Returns the segment ids, the positions and each leaf, flat, or None if `sizes` do not fit the plan.

    See `PlannedRows`. A leaf is an array of one fill, the tokens to skip, and a tuple of `Documents`.
    """

def best_fit(sizes: _Int64s, length: int, most: int, /) -> _Int64s:
    """Packs pieces of these sizes into rows of `length` by best fit, and returns each piece's row."""

def select(words: npt.NDArray[np.uint64], blocks: _Int64s, ranks: _Int64s, /) -> _Int64s:
    """Returns the place in a bitmap of set bit number `ranks[i]` within block `blocks[i]`."""

def slice_rows(*arguments: Any) -> Any:
    """Takes the members of a `Slicer`, a batch, and the start and the stop of the rows to return."""

def size_of(batch: object, /) -> int:
    """Returns the bytes of the arrays and strings in a batch."""

def shared_file() -> int:
    """Returns the descriptor of a new file that lives in memory and has no name."""

def gil_samples() -> tuple[int, int]:
    """Returns how many SIGPROFs since the last call met a thread without the GIL, and with it.

    It installs the handler that counts them. Only the benchmark calls it.
    """
