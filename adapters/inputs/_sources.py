"""Sources over what is in memory already, or can be indexed one example at a time."""

from typing import Any

import numpy as np

from feedline import core
from feedline.adapters import _nests
from feedline.core import batches, nest

_ROWS_SAMPLED = 64


class ArraySource(core.IndexableSource):
    """The rows of a nest of arrays, tensors or data frames.

    Args:
        arrays: The nest. All its leaves have the same number of rows.
        copy: If false, consecutive rows are read as views of the arrays.
    """

    rowwise = True

    def __init__(self, arrays: Any, *, copy: bool = True) -> None:
        leaves = _nests.as_batch(arrays)
        sizes = {
            path: len(leaf) if leaf.ndim else None
            for path, leaf in nest.flatten(leaves)
            if leaf is not None
        }
        if len(set(sizes.values())) != 1 or None in sizes.values():
            found = ", ".join(
                f"{_nests.named(p)} has {n or 'none'}" for p, n in [*sizes.items()][:8]
            )
            raise core.ArgumentError(
                f"The arrays must all have the same number of rows, but {found or 'there is none'}."
            )
        self._size = _nests.rows_of(leaves)
        self._leaves = _nests.map_present(_by_rows, leaves)
        self._copy = copy

    @property
    def fingerprint(self) -> str:
        """Identifies the arrays by a sample of their rows. Only numbers count."""
        sample = self.read(
            np.linspace(0, self._size - 1, min(self._size, _ROWS_SAMPLED), dtype=int)
        )
        numeric = [
            x
            for _, x in nest.flatten(sample)
            if isinstance(x, np.ndarray) and not _nests.is_text(x)
        ]
        return core.digest("arrays", *(leaf.tobytes() for leaf in numeric))

    def __len__(self) -> int:
        return self._size

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns these rows."""
        rows = core.as_indices(indices, self._size)
        if not self._copy and len(rows) and (np.diff(rows) == 1).all():
            span = slice(rows[0], rows[-1] + 1)
            return _nests.map_present(lambda leaf: leaf[span], self._leaves)
        return _nests.map_present(lambda leaf: self._take(leaf, rows), self._leaves)

    def __repr__(self) -> str:
        return f"ArraySource({self._size} rows)"

    def _take(self, leaf: Any, rows: core.Array) -> Any:
        # take() is quicker than indexing, but would first copy the whole of a strided array.
        contiguous = type(leaf) is np.ndarray and leaf.flags.c_contiguous
        taken = leaf.take(rows, 0, mode="clip") if contiguous else leaf[rows]
        return _nests.copy_leaf(taken) if self._copy and _nests.holds_arrays(taken) else taken


def _by_rows(leaf: Any) -> Any:
    if isinstance(leaf, core.Sparse):
        return _SparseRows(leaf)
    # An object array of lists or of numbers, as Keras's text datasets are, holds no text.
    objects = isinstance(leaf, np.ndarray) and leaf.dtype.kind == "O" and leaf.size
    if (
        objects
        and not isinstance(leaf.flat[0], str | bytes)
        and _nests.holds_scalars(rows := leaf.tolist())
    ):
        return _nests.as_batch(rows)
    return leaf


class _SparseRows:
    """A sparse array, sorted once, so that reading rows costs only what they hold."""

    def __init__(self, whole: core.Sparse) -> None:
        self._whole = whole
        rows = whole.indices[:, 0]
        counts = np.bincount(rows, minlength=len(whole))
        self._entries = core.Ragged.from_row_lengths(np.argsort(rows, kind="stable"), counts)

    def __getitem__(self, rows: Any) -> core.Sparse:
        entries, whole = self._entries[rows], self._whole
        indices = whole.indices[entries.values]
        indices[:, 0] = np.repeat(np.arange(len(entries)), entries.row_lengths())
        return core.Sparse(indices, whole.values[entries.values], (len(entries), *whole.shape[1:]))


class IndexedSource(core.IndexableSource):
    """Anything with `len()` whose `[i]` is one example, such as a PyTorch `Dataset`."""

    def __init__(self, examples: Any) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns these examples, stacked."""
        rows = core.as_indices(indices, len(self)).tolist()
        if not rows:
            return batches.take(self.read([0]), slice(0, 0))
        several = getattr(self._examples, "__getitems__", None)
        return stacked(several(rows) if several else [self._examples[row] for row in rows])

    def varying(self) -> list[str]:
        """Returns the paths of the leaves whose length differs within a sample of the examples."""
        rows = np.unique(np.linspace(0, len(self) - 1, min(len(self), _ROWS_SAMPLED), dtype=int))
        sample = nest.flatten(self.read(rows)) if len(rows) else ()
        return [path for path, leaf in sample if isinstance(leaf, core.Ragged)]

    def __repr__(self) -> str:
        return f"IndexedSource({type(self._examples).__name__})"


def stacked(examples: list[Any]) -> core.Batch:
    """Returns examples of any framework as a batch that shares no memory with them."""
    batch = batches.stack([_nests.as_batch(example) for example in examples])
    return nest.map_leaves(
        lambda leaf: _nests.copy_leaf(leaf) if _nests.holds_arrays(leaf) else leaf, batch
    )
