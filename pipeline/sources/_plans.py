"""Which documents fill each packed row. Saved loader states rely on every plan.

A plan has a row for each packed row:

    documents   the documents that have a piece in the row, in order
    offset      the token of the first document at which its piece starts
    filled      the number of tokens in the row, not counting padding

A piece runs to the end of its document or of the row. With "split", every piece but the first starts at
the start of its document. With "fit", it is what remains of its document after any whole rows.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from feedline import core
from feedline.pipeline import _native
from feedline.pipeline.columns._columns import Columns
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._scan import scan

DOCUMENTS_PER_BLOCK = 1 << 14
"""Documents share a row only with others of their block, except where a "split" row joins two."""

_BLOCKS_PER_PART = 16

Overlong: TypeAlias = Literal["split", "truncate", "drop", "error"]


@dataclasses.dataclass(frozen=True)
class Planner:
    """Makes the plan for some lengths.

    Attributes:
        length: The number of tokens in a row.
        mode: As for `Packed`.
        seed: As for `Packed`.
        dropped: The number of tokens that the shift removes from each document.
        overlong: As for `Packed`.
        max_documents: As for `Packed`.
    """

    length: int
    mode: Literal["fit", "split"]
    seed: int | None
    dropped: int
    overlong: Overlong | None
    max_documents: int | None

    def sizes(self, lengths: core.Array) -> Int64s:
        """Returns the number of tokens that are packed of documents with these lengths."""
        sizes = np.maximum(lengths - np.int64(self.dropped), 0)
        if self.overlong in ("truncate", "drop"):
            sizes[sizes > self.length] = self.length if self.overlong == "truncate" else 0
        return sizes

    def plan(self, lengths: Columns, key: str) -> Columns:
        """Returns the plan for the documents whose lengths are in the column `key`."""
        count = len(lengths)
        # A "split" row depends on all that came before it.
        step = DOCUMENTS_PER_BLOCK * _BLOCKS_PER_PART if self.mode == "fit" else max(count, 1)
        number = np.dtype(np.uint32 if count <= 2**32 else np.int64)

        def ordered(sizes: core.Array, documents: Int64s) -> Any:
            sizes = self.sizes(sizes)
            order = np.flatnonzero(sizes)
            if self.seed is not None and len(order):
                block_key = _native.derive_key(self.seed, int(documents[0]))
                order = order[_native.shuffle(block_key, len(order), np.arange(len(order)))]
            return documents[order].astype(number), sizes[order]

        return scan(
            lengths,
            ordered,
            action="Packing",
            recipe=(dataclasses.astuple(self), key),
            read=lengths.columns[key].take,
            gather=self._fitted if self.mode == "fit" else self._split,
            cuts=[*range(0, max(count, 1), step), count],
            batch_size=DOCUMENTS_PER_BLOCK,
        )

    def _fitted(self, _: range, blocks: Iterator[Any]) -> Iterator[core.Batch]:
        """Packs by best fit, longest piece first. The rows are in the order of their first documents."""
        most = self.max_documents or self.length
        for _, (documents, sizes) in blocks:
            counts = -(-sizes // self.length)
            owners = np.repeat(np.arange(len(sizes)), counts)
            starts = core.places_of(0 * counts, counts) * self.length
            pieces = np.minimum(sizes[owners] - starts, self.length)
            weights = 1024 * pieces
            if self.seed is not None and len(pieces):
                # Each length counts as up to 6% more, at random. Without that, a seed could only swap
                # documents of exactly the same length.
                weights += pieces * (
                    _native.seeds(self.seed, documents[owners].astype(np.int64)) % 64
                )
            turns = np.argsort(-weights, kind="stable")
            rows = np.empty_like(turns)
            rows[turns] = _native.best_fit(pieces[turns], self.length, most)
            firsts = np.unique(rows, return_index=True)[1][rows]
            order = np.argsort(firsts, kind="stable")
            splits = np.flatnonzero(np.diff(firsts[order], prepend=-1, append=-1))
            splits = splits if len(splits) else np.zeros(1, np.int64)
            filled = np.diff(core.splits_of(pieces[order])[splits])
            yield _rows(documents[owners[order]], splits, starts[order[splits[:-1]]], filled)

    def _split(self, _: range, blocks: Iterator[Any]) -> Iterator[core.Batch]:
        """Cuts the stream into rows. What does not fill one is carried into the next block."""
        documents, sizes, used = np.zeros(0, np.uint32), np.zeros(0, np.int64), 0
        for _, (more, own) in blocks:
            documents, sizes = np.concatenate([documents, more]), np.concatenate([sizes, own])
            bounds = core.splits_of(sizes)
            edges = np.arange(used, bounds[-1] + 1, self.length)
            firsts = np.searchsorted(bounds, edges, side="right") - 1
            counts = np.searchsorted(bounds, edges[1:]) - firsts[:-1]
            held, offsets = documents[core.places_of(firsts[:-1], counts)], edges - bounds[firsts]
            yield _rows(held, core.splits_of(counts), offsets[:-1], np.diff(edges))
            documents, sizes, used = documents[firsts[-1] :], sizes[firsts[-1] :], int(offsets[-1])
        if len(documents):
            yield _rows(documents, [0, len(documents)], [used], [sizes.sum() - used])


def _rows(documents: core.Array, splits: Any, offsets: Any, filled: Any) -> core.Batch:
    return {
        "documents": core.Ragged(documents, splits),
        "offset": np.asarray(offsets, np.int64),
        "filled": np.asarray(filled, np.int32),
    }
