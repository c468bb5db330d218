"""The functions of permutation.h and dealing.h, and two helpers of the Loader. Keys are uint64."""

import numpy as np
import numpy.typing as npt

def derive_key(key: int, number: int, /) -> int:
    """Returns an unrelated key for each pair of a key and a number."""

def shuffle(key: int, size: int, positions: npt.NDArray[np.int64], /) -> npt.NDArray[np.int64]:
    """Returns the item at each position of an endless stream of permutations of `range(size)`."""

def seeds(key: int, positions: npt.NDArray[np.int64], /) -> npt.NDArray[np.int64]:
    """Returns a non-negative seed for each position."""

def deal(
    shares: npt.NDArray[np.int64], positions: npt.NDArray[np.int64], /
) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.int64]]:
    """Returns the source of a mixture at each position, and the position within that source."""

def size_of(batch: object, /) -> int:
    """Returns the bytes of the arrays and strings in a batch."""

def shared_file() -> int:
    """Returns the descriptor of a new file that lives in memory and has no name."""
