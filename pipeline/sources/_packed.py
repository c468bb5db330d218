"""Documents of any length, packed into rows of one length."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np

from feedline import core
from feedline.core import batches, nest, specs
from feedline.pipeline import _native
from feedline.pipeline.columns._columns import Columns
from feedline.pipeline.scans._engines import ScanOptions
from feedline.pipeline.sources._plans import DOCUMENTS_PER_BLOCK, Planner
from feedline.pipeline.sources._sequences import Runs, Sequences, required
from feedline.pipeline.sources._wrapper import Wrapper, refuse_mixture, sizes_below

_ROWS_PER_COMPARISON = 1 << 20


class Packed(Wrapper):
    """A source of rows of `length` tokens, each filled with several documents. No token is lost or repeated.

    With the default `key`, a row has three leaves. `tokens` holds the documents. `tokens_segment_ids`
    numbers them from 1, and is 0 for padding. `tokens_positions` counts from 0 in each document. The
    packing depends only on the documents' lengths and on these arguments, so the rows can be shuffled,
    mixed and resumed like those of any other source.

    Args:
        source: A source with one document in each row. The constructor scans it for the documents'
            lengths, unless an earlier run has cached them.
        length: The number of tokens in a row.
        key: The leaf that holds the tokens.
        mode: `"fit"` keeps documents whole, and splits only those that are longer than a row. `"split"`
            concatenates all documents, and cuts the result into rows.
        alongside: Other leaves to pack, such as a loss mask. Each must be as long as `key` in every
            document. The default is all leaves that are.
        shift: Adds next-token targets: `<leaf>_targets` for each packed leaf, and
            `<key>_targets_segment_ids`. With `"document"`, the inputs are each document without its last
            token, and the targets are the document without its first. With `"row"`, the targets are the
            packed row moved one place to the left, across the documents' boundaries.
        seed: Shuffles the documents before packing, so that each seed groups them differently. With
            None, the rows follow the order of the documents.
        pad: The token that fills the rest of a row. An integer leaf named `labels` is filled with -100,
            which the losses of PyTorch and Hugging Face ignore, and the other leaves with 0.
        **options: `threads`, `workers`, `engine` and `batch_size`, for the scan: see `ScanOptions`.

    Attributes:
        keys: The names of the leaves that are packed.
        length: The number of tokens in a row.
    """

    read_step = None
    """Always None, because a packed row does not depend on the step."""

    def __init__(
        self,
        source: core.Source,
        length: int,
        *,
        key: str = "tokens",
        mode: Literal["fit", "split"] = "fit",
        alongside: Sequence[str] | None = None,
        shift: Literal["document", "row"] | None = None,
        seed: int | None = None,
        pad: int = 0,
        **options: Unpack[ScanOptions],
    ) -> None:
        super().__init__(source)
        refuse_mixture(self.parts[0], "Packed")
        core.check_choice("mode", mode, ["fit", "split"])
        core.check_choice("shift", shift, [None, "document", "row"])
        core.check_keywords(
            options, ["threads", "workers", "engine", "batch_size"], "Packed has no option"
        )
        self.source, self.length = source, core.as_integer("length", length, 1, 2**31 - 1)
        self._key, self._shift = key, shift
        self._pad = core.as_integer("pad", pad, -(2**63), 2**63 - 1)
        seed = None if seed is None else core.as_integer("seed", seed, 0, 2**64 - 1)
        self._planner = Planner(self.length, mode, seed, dropped=int(shift == "document"))
        others = [alongside] if isinstance(alongside, str) else alongside
        self._sequences = Sequences(self.parts[0])
        lengths = self._sequences.lengths(key, None if others is None else [*others], options)
        self.keys = _as_long_as(key, lengths, named=others is not None)
        self._plan = self._planner.plan(lengths, key)
        self.read(range(min(len(self), 1)))  # A pad or a name that cannot be used fails here.

    def __len__(self) -> int:
        return len(self._plan)

    def locate(self, indices: core.Array) -> core.Array:
        """Returns the indices of the documents in these rows."""
        documents: core.Array = self._plan.columns["documents"].take(indices).values
        return documents.astype(np.int64)

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Returns the packed rows with these indices, as a batch."""
        plan = self._plan.read(indices)
        splits, pieces = plan["documents"].row_splits, plan["documents"].row_lengths()
        leaves = self._sequences.read(plan["documents"].values.astype(np.int64))
        runs = {name: required(leaves, name) for name in self.keys}
        whole, firsts, rows = runs[self._key].counts, splits[:-1], len(pieces)
        sizes = whole - self._planner.dropped
        starts = self._planner.starts(sizes)
        starts[firsts] = plan["offset"]
        bounds = core.splits_of(sizes - starts)
        columns = bounds[:-1] - np.repeat(bounds[firsts], pieces)
        counts = np.minimum(sizes - starts, self.length - columns)
        filled = np.diff(core.splits_of(counts)[splits])
        unequal = any(
            (each.counts != whole).any() for each in runs.values() if each.counts is not whole
        )
        if unequal or counts.min(initial=1) < 1 or (filled != plan["filled"]).any():
            raise core.DataError(
                f"The documents of {self.source!r} no longer have the lengths that they were packed "
                "by. A source must return the same rows each time. If its data or a function in it "
                "has changed, change its version."
            )
        targets = columns + np.repeat(np.arange(rows) * self.length, pieces)
        numbers = np.arange(1, len(counts) + 1) - np.repeat(firsts, pieces)
        numbered = _native.number_runs(targets, counts, numbers, rows * self.length)
        segments, positions = (each.reshape(rows, self.length) for each in numbered)

        def packed(name: str, each: Runs, skipped: int) -> core.Array:
            shape = each.values.shape[1:]
            out = batches.full((rows * self.length, *shape), self._padding(name), each.values.dtype)
            origins = each.starts + starts + skipped
            _native.copy_runs(each.values, origins, counts, out, targets, each.cold)
            return out.reshape(rows, self.length, *shape)

        batch = {name: packed(name, each, 0) for name, each in runs.items()}
        added = {f"{self._key}_segment_ids": segments, f"{self._key}_positions": positions}
        if self._shift:
            by_row = self._shift == "row"
            for name, each in runs.items():
                added[f"{name}_targets"] = (
                    _moved_left(batch[name], self._padding(name))
                    if by_row
                    else packed(name, each, 1)
                )
            added[f"{self._key}_targets_segment_ids"] = (
                _moved_left(segments, 0) if by_row else segments.copy()
            )
        if self._key != "labels" and "labels" in batch and batch["labels"].dtype.kind in "iu":
            batch["labels"] = _ignoring(batch["labels"], segments)
            if self._shift:
                targeted = added[f"{self._key}_targets_segment_ids"]
                added["labels_targets"] = _ignoring(added["labels_targets"], targeted)
        for name in batch.keys() & added.keys():
            raise core.ArgumentError(
                f"The source has a leaf {name!r}, but Packed adds a leaf of that name. Rename it, or "
                "list only the other leaves in alongside=."
            )
        return nest.unflatten(batch | added)

    @functools.cached_property
    def spec(self) -> Any:
        """The `Spec` of each leaf. A packed leaf keeps its meaning and its class names."""
        inner = specs.notes_of(core.spec_of(self.parts[0]))
        notes = {name: {**inner.get(name, {}), "fill": None} for name in self.keys}
        notes[self._key]["fill"] = self._pad or None
        return specs.annotated(super().spec, notes)

    @functools.cached_property
    def lengths(self) -> Any:
        """A function from indices to the number of tokens in each of those rows, not counting padding."""
        return core.Counted(self._lengths)

    @functools.cached_property
    def rowwise(self) -> bool:
        """Whether each document is independent of the others that are read with it."""
        return bool(self.parts[0].rowwise)

    @functools.cached_property
    def fill(self) -> float:
        """The fraction of all token positions that hold a real token and not padding."""
        return int(self._plan.columns["filled"].values.sum()) / max(len(self) * self.length, 1)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the source, the assignment of documents to rows, and the arguments."""
        own = (self._plan.fingerprint, self.length, self._planner.mode, self._key, self._shift)
        return self.fingerprint_of(lambda inner: ("packed", inner[0], *own))

    @property
    def recipe(self) -> Any:
        """The source and the arguments that the fingerprint omits, by which a scan recognizes these rows."""
        return self.parts, self.keys, self._pad

    @functools.cached_property
    def shard_sizes(self) -> tuple[int, ...]:
        """The number of rows made from each block of 16,384 documents. Each block counts as a shard."""
        documents = self._plan.columns["documents"]
        ends = np.arange(
            DOCUMENTS_PER_BLOCK, len(self.source) + DOCUMENTS_PER_BLOCK, DOCUMENTS_PER_BLOCK
        )
        return sizes_below(
            ends, lambda rows: documents.values.take(documents.runs(rows)[0]), len(self)
        )

    def __repr__(self) -> str:
        return f"Packed({self.source!r}, {self.length}, {len(self):,} rows)"

    def _lengths(self, indices: core.Indices) -> core.Array:
        filled: core.Array = self._plan.columns["filled"].take(core.as_indices(indices, len(self)))
        return filled.astype(np.int64)

    def _padding(self, name: str) -> int:
        return self._pad if name == self._key else 0


def _moved_left(rows: core.Array, fill: int) -> core.Array:
    moved = np.empty_like(rows)
    moved[:, :-1], moved[:, -1] = rows[:, 1:], fill
    return moved


def _ignoring(labels: core.Array, segments: core.Array) -> core.Array:
    """Sets the padding to -100, which the losses of PyTorch and Hugging Face leave out."""
    labels = labels.astype(np.int64) if labels.dtype.kind == "u" else labels
    labels[segments == 0] = -100
    return labels


def _as_long_as(key: str, lengths: Columns, *, named: bool) -> list[str]:
    """Returns the leaves to pack. One that is as long as `key` in most documents must be so in all."""
    own, keys = lengths.columns[key].values, [key]
    for name, column in lengths.columns.items():
        if name == key:
            continue
        differing, first = 0, None
        for start in range(0, len(own), _ROWS_PER_COMPARISON):
            part = slice(start, start + _ROWS_PER_COMPARISON)
            wrong = np.flatnonzero(column.values[part] != own[part])
            differing += len(wrong)
            if first is None and len(wrong):
                first = start + wrong[0]
        if first is None:
            keys.append(name)
        elif named or 2 * differing <= len(own):
            raise core.ArgumentError(
                f"{name!r} cannot be packed with {key!r}: in document {first} their lengths are "
                f"{column.values[first]} and {own[first]}, and they differ in {differing:,} of "
                f"{len(own):,}. Correct the data, or list the leaves to pack in alongside=."
            )
        else:
            warnings.warn(
                f"{name!r} is left out of the packed rows, since it is not as long as {key!r}: in "
                f"document {first} their lengths are {column.values[first]} and {own[first]}. If "
                "that is intended, list the leaves to pack in alongside=.",
                stacklevel=3,
            )
    return keys
