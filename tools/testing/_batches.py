"""A source whose rows are known, and a strict comparison of batches."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core import nest


class Numbers(core.IndexableSource):
    """Row `i` is `{"id": first + i}`."""

    rowwise = True

    def __init__(self, size: int | Sequence[int], first: int = 0) -> None:
        if not isinstance(size, int):
            self.shard_sizes = tuple(size)
            size = sum(size)
        self._size, self._first = size, first

    def __len__(self) -> int:
        return self._size

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Returns these rows."""
        return {"id": self._first + core.as_indices(indices, self._size)}


def ids_of(batches: Iterable[core.Batch]) -> list[int]:
    """Returns the ids in these batches, without those of padding rows."""
    return [i for batch in batches for i in batch["id"][batch.get("_mask", slice(None))].tolist()]


def assert_same(found: Any, expected: Any, path: str = "") -> None:
    """Requires the same structure, types of leaf, dtypes, shapes and values. NaN equals NaN."""
    if isinstance(expected, list):
        assert len(found) == len(expected), f"{path}: {len(found)} items, not {len(expected)}"
        for number, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{path}[{number}]")
    elif isinstance(expected, dict | tuple):
        nest.zip_leaves(
            lambda inner, pair: assert_same(pair[0], pair[1], inner), [found, expected], path
        )
    elif isinstance(expected, core.Ragged | core.Sparse):
        assert type(found) is type(expected), f"{path}: {found!r} is not {expected!r}"
        for part in expected.__slots__:
            assert_same(getattr(found, part), getattr(expected, part), f"{path}.{part}")
    elif isinstance(expected, core.Strings):
        assert isinstance(found, core.Strings), f"{path}: {found!r} is not {expected!r}"
        assert_same(np.asarray(found), np.asarray(expected), path)
    elif isinstance(expected, bytes | str):
        assert isinstance(found, type(expected)), f"{path}: {found!r} is not {expected!r}"
        assert found == expected, f"{path}: {found!r} is not {expected!r}"
    else:
        assert not isinstance(found, core.Ragged | core.Sparse), f"{path}: {found!r} is no array"
        found, expected = np.asarray(found), np.asarray(expected)
        kinds = [(each.dtype, each.shape) for each in (found, expected)]
        assert kinds[0] == kinds[1], f"{path}: {kinds[0]} is not {kinds[1]}"
        if expected.dtype.kind == "O":
            assert_same(list(found.flat), list(expected.flat), path)
        elif not np.array_equal(found, expected):
            np.testing.assert_array_equal(found, expected, err_msg=path)
