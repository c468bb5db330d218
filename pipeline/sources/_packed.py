"""Documents of any length, packed into rows of one length."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, get_args

import numpy as np

from feedline import core
from feedline.core import batches, nest, padding, specs
from feedline.core.padding import IGNORED_LABEL
from feedline.pipeline import _native
from feedline.pipeline.columns._columns import Columns
from feedline.pipeline.scans._engines import ScanOptions
from feedline.pipeline.sources._materialize import may_have_meanings
from feedline.pipeline.sources._plans import DOCUMENTS_PER_BLOCK, Overlong, Planner
from feedline.pipeline.sources._sequences import Sequences, gathered
from feedline.pipeline.sources._wrapper import Wrapper, refuse_mixture, sizes_below

_ROWS_PER_COMPARISON = 1 << 20


class Packed(Wrapper):
    """A source of rows of `length` tokens, each filled with several documents.

    With the default `key`, a row has three leaves. `tokens` holds the documents. `tokens_segment_ids`
    numbers them from 1, and is 0 for padding. `tokens_positions` counts from 0 in each document. The
    packing depends only on the documents' lengths and on these arguments, so the rows can be shuffled,
    mixed and resumed like those of any other source. By default no token is lost or repeated.

    Args:
        source: A source with one document in each row. The constructor scans it for the documents'
            lengths, unless an earlier run has cached them.
        length: The number of tokens in a row.
        key: The leaf that holds the tokens.
        mode: `"fit"` keeps documents whole, and splits only those that are longer than a row. `"split"`
            concatenates all documents, and cuts the result into rows.
        overlong: What to do with a document that is longer than a row: `"split"` it, `"truncate"` it,
            `"drop"` it, or raise an `"error"`. A warning counts what is lost. The default is to split,
            but it is an error for the chats of `encode_chat`, since a reply would lose its prompt.
        max_documents: The greatest number of documents in a row. It needs `mode="fit"`.
        per_document: Leaves with one value for each document, such as its id. Each becomes a `Ragged`,
            whose item `n` belongs to segment `n + 1`.
        alongside: Other leaves to pack, such as a loss mask. Each must be as long as `key` in every
            document. The default is all leaves that are.
        shift: Adds next-token targets: `<leaf>_targets` for each packed leaf, and
            `<key>_targets_segment_ids`. With `"document"`, the inputs are each document without its last
            token, and the targets are the document without its first. With `"row"`, the targets are the
            packed row moved one place to the left, across the documents' boundaries.
        seed: Shuffles the documents before packing, so that each seed groups them differently. With
            None, the rows follow the order of the documents.
        pad: The token that fills the rest of a row, or a dict of values by leaf, in which a leaf that is
            left out has its spec's `fill`. Other leaves are filled with 0, but integer `labels` with
            -100, which the losses of PyTorch and Hugging Face ignore.
        **options: `threads`, `workers`, `engine` and `batch_size`, for the scan: see `ScanOptions`.

    Attributes:
        keys: The names of the leaves that are packed.
        length: The number of tokens in a row.
        overlong_documents: The number of documents that are longer than a row.
        lost_tokens: The number of tokens that are truncated or dropped.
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
        overlong: Overlong | None = None,
        max_documents: int | None = None,
        per_document: Sequence[str] = (),
        alongside: Sequence[str] | None = None,
        shift: Literal["document", "row"] | None = None,
        seed: int | None = None,
        pad: padding.Pad = 0,
        **options: Unpack[ScanOptions],
    ) -> None:
        super().__init__(source)
        refuse_mixture(self.parts[0], "Packed")
        core.check_choice("mode", mode, ["fit", "split"])
        core.check_choice("overlong", overlong, [None, *get_args(Overlong)])
        core.check_choice("shift", shift, [None, "document", "row"])
        core.check_keywords(
            options, ["threads", "workers", "engine", "batch_size"], "Packed has no option"
        )
        self.source, self.length = source, core.as_integer("length", length, 1, 2**31 - 1)
        self._key, self._shift = key, shift
        self._per_document = [per_document] if isinstance(per_document, str) else [*per_document]
        if max_documents is not None:
            max_documents = core.as_integer("max_documents", max_documents, 1, 2**31 - 1)
            core.check_choice("With max_documents, mode", mode, ["fit"])
        seed = None if seed is None else core.as_integer("seed", seed, 0, 2**64 - 1)
        self._planner = Planner(
            self.length, mode, seed, int(shift == "document"), overlong, max_documents
        )
        others = [alongside] if isinstance(alongside, str) else alongside and [*alongside]
        self._sequences = Sequences(self.parts[0])
        lengths = self._sequences.lengths(key, others, self._per_document, options)
        self.keys = _as_long_as(key, lengths, named=others is not None)
        for name in {*self.keys} & {*self._per_document}:
            raise core.ArgumentError(f"{name!r} is packed, so it cannot also be in per_document.")
        inner, by_leaf = self.parts[0], isinstance(pad, Mapping)
        # A spec may read rows, so it is asked for only where it can matter.
        found = core.spec_of(inner) if by_leaf or may_have_meanings(inner) else {}
        known = {name: spec for name, spec in nest.flatten(found) if name in self.keys}
        self._fills: dict[str, Any] = dict.fromkeys(self.keys, 0) | {key: pad}
        self._ignores_labels = key != "labels" and "labels" in self.keys
        if isinstance(pad, Mapping):
            self._ignores_labels &= pad.get("labels", IGNORED_LABEL) == IGNORED_LABEL
            # Unsigned labels can hold that only after they are widened.
            late = self._ignores_labels and known["labels"].dtype.kind == "u"
            self._fills = padding.fills({**pad, "labels": 0} if late else pad, known)
        elif not np.isscalar(pad):
            raise core.ArgumentTypeError(f"pad must be a number, or a dict by leaf, not {pad!r}.")
        chats = mode == "fit" and any(spec.meaning == "chat" for spec in known.values())
        self._count_overlong(lengths.columns[key].values, overlong or ("error" if chats else None))
        self._fill_items: dict[Any, core.Array] = {}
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
        splits = plan["documents"].row_splits
        shares = self._sequences.read(plan["documents"].values.astype(np.int64))
        runs = {name: [share.runs(name) for share in shares] for name in self.keys}
        whole, *others = (gathered(shares, [x.counts for x in each]) for each in runs.values())

        def leaf(name: str, skipped: int) -> tuple[Any, ...]:
            like, pairs = runs[name][0].values, zip(runs[name], shares, strict=True)
            shape = 1, *like.shape[1:]
            if (key := (name, shape, like.dtype)) not in self._fill_items:
                self._fill_items[key] = batches.full(shape, self._fills[name], like.dtype)
            found = tuple((x.values, x.starts, own.places, x.cold) for x, own in pairs)
            return self._fill_items[key], skipped, found

        wanted = [(name, skipped) for skipped in range(1 + self._planner.dropped) for name in runs]
        flat = all((each == whole).all() for each in others) and _native.pack_rows(
            splits,
            plan["offset"],
            plan["filled"],
            self._planner.sizes(whole),
            self.length,
            self._planner.mode == "fit",
            tuple(leaf(*each) for each in wanted),
        )
        if not flat:
            raise core.DataError(
                f"The documents of {self.source!r} no longer have the lengths that they were packed "
                "by. A source must return the same rows each time. If its data or a function in it "
                "has changed, change its version."
            )
        segments, positions, *leaves = (
            x.reshape(len(splits) - 1, self.length, *x.shape[1:]) for x in flat
        )
        packed = dict(zip(wanted, leaves, strict=True))
        batch: dict[str, Any] = {name: packed[name, 0] for name in runs}
        added = {f"{self._key}_segment_ids": segments, f"{self._key}_positions": positions}
        if self._shift:
            by_row = self._shift == "row"
            for name in runs:
                added[f"{name}_targets"] = (
                    _moved_left(batch[name], self._fills[name]) if by_row else packed[name, 1]
                )
            added[f"{self._key}_targets_segment_ids"] = (
                _moved_left(segments, 0) if by_row else segments.copy()
            )
        if self._ignores_labels and batch["labels"].dtype.kind in "iu":
            batch["labels"] = _ignoring(batch["labels"], segments)
            if self._shift:
                targeted = added[f"{self._key}_targets_segment_ids"]
                added["labels_targets"] = _ignoring(added["labels_targets"], targeted)
        for name in self._per_document:
            batch[name] = core.Ragged(gathered(shares, [x.values(name) for x in shares]), splits)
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
        notes = {name: inner.get(name, {}) for name in self._per_document}
        notes |= {k: {**inner.get(k, {}), "fill": fill or None} for k, fill in self._fills.items()}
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
        return self.parts, self._fills, self._ignores_labels, self._per_document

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

    def _count_overlong(self, lengths: core.Array, overlong: Overlong | None) -> None:
        self.overlong_documents = self.lost_tokens = 0
        for start in range(0, len(lengths), _ROWS_PER_COMPARISON):
            part = lengths[start : start + _ROWS_PER_COMPARISON]
            long = part[part > self.length + self._planner.dropped]
            self.overlong_documents += len(long)
            lost = long - self._planner.dropped - self._planner.sizes(long)
            self.lost_tokens += int(lost.sum())
        found = f"{self.overlong_documents:,} of {len(lengths):,} documents are longer than a row"
        if self.overlong_documents and overlong == "error":
            raise core.ArgumentError(
                f"{found}. The longest is number {lengths.argmax()}, with {lengths.max():,} tokens. "
                "Pass a larger length, or overlong='truncate', 'drop' or 'split'. Splitting a chat "
                "trains a reply without its prompt."
            )
        if self.lost_tokens:
            loss = f"overlong={overlong!r} leaves out {self.lost_tokens:,} tokens"
            warnings.warn(f"{found}, so {loss}.", stacklevel=3)


def _moved_left(rows: core.Array, fill: Any) -> core.Array:
    moved = np.empty_like(rows)
    moved[:, :-1], moved[:, -1] = rows[:, 1:], fill
    return moved


def _ignoring(labels: core.Array, segments: core.Array) -> core.Array:
    """Sets the padding to -100, which the losses of PyTorch and Hugging Face leave out."""
    labels = labels.astype(np.int64) if labels.dtype.kind == "u" else labels
    labels[segments == 0] = IGNORED_LABEL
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
