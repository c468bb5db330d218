"""Sources over arrays in memory, and over datasets that are indexed one example at a time."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.core import batches, content, fingerprints, nest, padding
from feedline.formats import _conversion

_ROWS_SAMPLED = 64

# From this many bytes, getting fresh memory for a batch takes longer than copying its rows.
_LARGE_BATCH = 1 << 20

# A fingerprint covers every row of a leaf or a list up to these sizes, and an evenly spread sample
# of this size for larger ones. Saved states depend on these two numbers and on _ROWS_SAMPLED.
_BYTES_IN_FINGERPRINT = 64 << 20
_EXAMPLES_IN_FINGERPRINT = 100_000


class ArraySource(core.IndexableSource):
    """A source of the rows of arrays, tensors, sparse matrices or data frames.

    Args:
        arrays: One array, or a nest of dicts and tuples of them. All must have the same number of
            rows. A batch has the same structure.
        copy: If false, a read of consecutive rows returns views of the arrays, which you must not
            edit.

    Attributes:
        rowwise: True, since a row does not depend on the others that are read with it.
    """

    rowwise = True

    def __init__(self, arrays: Any, *, copy: bool = True) -> None:
        leaves = _conversion.as_batch(arrays)
        sizes = {
            path: len(leaf) if leaf.ndim else None
            for path, leaf in nest.flatten(leaves)
            if leaf is not None
        }
        if len(set(sizes.values())) != 1 or None in sizes.values():
            found = ", ".join(f"{nest.named(p)} has {n or 'none'}" for p, n in [*sizes.items()][:8])
            raise core.ArgumentError(
                f"The arrays must all have the same number of rows, but {found or 'there is none'}."
            )
        self._size = batches.rows_of(leaves)
        self._leaves = nest.map_present(_by_rows, leaves)
        self._copy = copy

    @property
    def fingerprint(self) -> str:
        """A hash of the arrays' names and content. Of a larger array, it covers a sample of 64 MiB."""
        sample = nest.flatten(self.read(spread(self._size, _ROWS_SAMPLED)))
        numeric = [x for _, x in sample if isinstance(x, np.ndarray) and not batches.is_text(x)]
        content = {
            path: _digest(self._size, leaf.__getitem__)
            for path, leaf in nest.flatten(self._leaves)
            if leaf is not None
        }
        return fingerprints.extended(
            core.digest("arrays", *(x.tobytes() for x in numeric)), content
        )

    @property
    def recipe(self) -> Any:
        """The arrays themselves, so that a cached scan is redone if any value in them changes."""
        return self._leaves

    @property
    def _all_rows(self) -> core.Batch | None:
        """The arrays themselves, from which `Packed` takes parts of rows. None if `read` is overridden."""
        return self._leaves if type(self).read is ArraySource.read else None

    @functools.cached_property
    def lengths(self) -> Any:
        """A function that gives the length of each row's longest sequence, or None if no leaf is ragged."""
        measured = core.lengths_by_reading(self)
        return core.Counted(self._lengths) if measured and self._all_rows is not None else measured

    def __len__(self) -> int:
        return self._size

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns the rows at `indices` as a batch."""
        rows = core.as_indices(indices, self._size)
        if not self._copy and len(rows) and (np.diff(rows) == 1).all():
            span = slice(rows[0], rows[-1] + 1)
            return nest.map_present(lambda leaf: leaf[span], self._leaves)
        return nest.map_present(lambda leaf: self._take(leaf, rows), self._leaves)

    def __repr__(self) -> str:
        return f"ArraySource({self._size} rows)"

    def __getstate__(self) -> dict[str, Any]:
        # No leaf is a list, so a list marks a view that must not grow.
        sent = nest.map_leaves(lambda x: [*(pipeline.overlapping_view(x) or ())] or x, self._leaves)
        return vars(self) | {"_leaves": sent}

    def __setstate__(self, state: dict[str, Any]) -> None:
        sent = state["_leaves"]
        leaves = nest.map_leaves(lambda x: np.ndarray(*x) if type(x) is list else x, sent)
        vars(self).update(state, _leaves=leaves)

    def _lengths(self, indices: core.Indices) -> Any:
        rows = core.as_indices(indices, self._size)
        splits = [x.row_splits for _, x in nest.flatten(self._leaves) if isinstance(x, core.Ragged)]
        return np.max([each[rows + 1] - each[rows] for each in splits], axis=0)

    def _take(self, leaf: Any, rows: core.Array) -> Any:
        contiguous = type(leaf) is np.ndarray and leaf.flags.c_contiguous
        if contiguous and leaf.strides[0] * len(rows) >= _LARGE_BATCH and not leaf.dtype.hasobject:
            return pipeline.take_rows(leaf, rows)
        # take() is quicker than indexing, but would first copy the whole of a strided array.
        taken = leaf.take(rows, 0, mode="clip") if contiguous else leaf[rows]
        return batches.copy_leaf(taken) if self._copy and batches.holds_arrays(taken) else taken


def spread(size: int, count: int) -> core.Array:
    """Returns up to `count` indices, evenly spread over `range(size)`."""
    return np.linspace(0, size - 1, min(size, count), dtype=int)


def _digest(size: int, read: Callable[[core.Array], Any], most_rows: int | None = None) -> str:
    """Returns a digest of all the rows that `read` gives, or of as many as the limits allow."""
    sample = spread(size, _ROWS_SAMPLED)
    row_bytes = fingerprints.size_of(read(sample)) // max(len(sample), 1)
    count = min(max(_BYTES_IN_FINGERPRINT // max(row_bytes, 8), _ROWS_SAMPLED), most_rows or size)
    return fingerprints.of_batch(read(np.arange(size) if count >= size else spread(size, count)))


def _by_rows(leaf: Any) -> Any:
    if isinstance(leaf, core.Sparse):
        return core.SparseRows(leaf)
    # Keras's text datasets are object arrays of lists of numbers, which must not be taken for strings.
    objects = isinstance(leaf, np.ndarray) and leaf.dtype.kind == "O" and leaf.size
    if (
        objects
        and not isinstance(leaf.flat[0], str | bytes)
        and _conversion.holds_scalars(rows := leaf.tolist())
    ):
        return _conversion.as_batch(rows)
    return leaf


class IndexedSource(core.IndexableSource):
    """Anything with `len()` whose `[i]` is one example, such as a PyTorch `Dataset`."""

    # A user's dataset may not be safe to index from several threads.
    thread_safe = False

    def __init__(self, examples: Any) -> None:
        self._examples = examples
        self._lock = core.ForkSafeLock()  # Saving a state reads rows too, on the caller's thread.

    def __len__(self) -> int:
        return len(self._examples)

    @property
    def fingerprint(self) -> str | None:
        """Identifies a list by its content. A dataset has none, since its examples may be random."""
        if not isinstance(self._examples, list):
            return None

        def read(rows: core.Array) -> Any:
            return tuple(_conversion.as_batch(self._examples[row]) for row in rows.tolist())

        return fingerprints.extended(None, _digest(len(self), read, _EXAMPLES_IN_FINGERPRINT))

    def content_digests(self) -> content.Digests:
        """Returns a dataset's own `fingerprint` if it has one, and otherwise digests of some examples."""
        if isinstance(own := getattr(self._examples, "fingerprint", None), str):
            return {"fingerprint": own}
        by_epoch = hasattr(self._examples, "set_epoch")  # Its examples may differ in each.
        return {} if by_epoch or isinstance(self._examples, list) else content.of_rows(self)

    @property
    def recipe(self) -> Any:
        """The examples, or a dataset with any transform that it has."""
        examples = self._examples
        return examples if isinstance(examples, list) else pipeline.versioned(examples, None)

    @functools.cached_property
    def lengths(self) -> Any:
        """A function that gives each example's length, or None if a sample shows no varying length."""
        paths = self.varying()
        return core.Counted(functools.partial(self._lengths, paths)) if paths else None

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns these examples, stacked."""
        rows = core.as_indices(indices, len(self)).tolist()
        if not rows:
            return batches.take(self.read([0]), slice(0, 0))
        several = getattr(self._examples, "__getitems__", None)
        with contextlib.nullcontext() if self.thread_safe else self._lock:
            return stacked(several(rows) if several else [self._examples[row] for row in rows])

    def varying(self) -> list[str]:
        """Returns the paths of the leaves whose length differs within a sample of the examples."""
        rows = spread(len(self), _ROWS_SAMPLED)
        sample = nest.flatten(self.read(rows)) if len(rows) else ()
        return [path for path, leaf in sample if isinstance(leaf, core.Ragged)]

    def __repr__(self) -> str:
        return f"IndexedSource({type(self._examples).__name__})"

    def _lengths(self, paths: list[str], indices: core.Indices) -> Any:
        return batches.lengths(padding.as_ragged(self.read(indices), paths))


def stacked(examples: list[Any]) -> core.Batch:
    """Returns examples of any framework as a batch that shares no memory with them."""
    batch = batches.stack([_conversion.as_batch(example) for example in examples])
    return nest.map_leaves(
        lambda leaf: batches.copy_leaf(leaf) if batches.holds_arrays(leaf) else leaf, batch
    )
