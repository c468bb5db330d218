"""Makes the sequences of a Loader's batches dense, and adds their masks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, content, nest, padding, specs
from feedline.pipeline.orders._buckets import Buckets
from feedline.pipeline.orders._order import Int64s

_SAMPLED = 32


class Padder:
    """Pads a batch to its bucket's bound, or to its longest row if there are no buckets.

    One batch does not show which leaves are sequences, since its rows may have one length by chance.
    Nor does a bound hold after a transform that changes lengths, as from samples to frames. So both
    are found by transforming a few rows, which are the same on every process.
    """

    def __init__(
        self,
        pad: padding.Pad | None,
        side: padding.Side,
        source: core.IndexableSource,
        buckets: Buckets | None,
    ) -> None:
        if not isinstance(pad, Mapping | None):
            core.as_number("pad, unless it is a dict of fills,", pad)
        self._pad, self._side, self.buckets = pad, side, buckets
        self._notes = specs.notes_of(core.spec_of(source))
        self._sample = buckets.extremes if buckets else content.scattered(len(source), _SAMPLED)
        self._plan: tuple[set[str], dict[str, Any]] | None = None
        self._widths: dict[int, int] = {}

    def __call__(
        self, batch: core.Batch, bucket: int, transformed: Callable[[Int64s], core.Batch]
    ) -> core.Batch:
        """Returns a batch padded. `transformed` reads rows, and gives None if all of them are damaged."""
        if self._plan is None:
            sample = transformed(np.array(self._sample))
            self._plan = self._planned(batch if sample is None else sample)
        if self.buckets and bucket not in self._widths:
            row, length = self.buckets.longest[bucket]
            after = batches.lengths(self._ragged(transformed(np.array([row]))))
            bound, changed = self.buckets.bounds[bucket], length if after is None else int(after[0])
            self._widths[bucket] = bound if length <= changed <= bound else changed
        batch, width, fills = self._ragged(batch), self._widths.get(bucket), self._plan[1]
        real, masks = padding.padding_mask(batch), {}

        def dense(path: str, leaf: Any) -> Any:
            if not isinstance(leaf, core.Ragged):
                if real is not None and path in fills:
                    leaf = batches.copy_leaf(np.asarray(leaf))
                    leaf[~real] = fills[path]
                return leaf
            if real is not None:  # Its padded rows hold zeros if it was dense by chance.
                leaf = batches.spread(leaf[real], real)
            longest = int(leaf.row_lengths().max(initial=0))
            if width is not None and longest > width:
                raise core.ArgumentError(
                    f"A row of {nest.named(path)} is {longest} long, but its bucket is padded to "
                    f"{width}. Change the rows' lengths with map(), and not in the Loader's transform."
                )
            masks[path] = padding.value_mask(leaf, width or longest, self._side)
            return padding.dense(leaf, masks[path], fills.get(path, 0))

        return _with_masks(nest.map_paths(dense, batch), masks)

    def _planned(self, sample: core.Batch) -> tuple[set[str], dict[str, Any]]:
        """Returns the paths of the sequences, and the fill of each leaf that has one."""
        found = specs.of_batch(padding.lists_as_ragged(sample))
        leaves = dict(nest.flatten(specs.annotated(found, self._notes)))
        sequences = {path for path, spec in leaves.items() if spec and spec.ragged_rank}
        if isinstance(self._pad, Mapping):
            filled = sequences | (leaves.keys() & self._pad.keys())
        else:
            filled = {path for path in sequences if not path.endswith("mask")}
        fills = padding.fills(self._pad, {path: leaves[path] for path in filled})
        named = isinstance(self._pad, Mapping) and "labels" in self._pad
        if "labels" in sequences and leaves["labels"].dtype.kind == "i" and not named:
            fills["labels"] = padding.IGNORED_LABEL
        return sequences, fills

    def _ragged(self, batch: core.Batch) -> core.Batch:
        assert self._plan
        paths = self._plan[0] & dict(nest.flatten(batch)).keys()
        return padding.as_ragged(padding.lists_as_ragged(batch), paths)


def _with_masks(batch: core.Batch, masks: dict[str, core.Array], path: str = "") -> core.Batch:
    """Puts `<leaf>_mask` beside each padded leaf of a dict, unless it has one or is a mask itself."""
    if not isinstance(batch, dict):
        return batch
    result = {key: _with_masks(part, masks, nest.join(path, key)) for key, part in batch.items()}
    for key in batch:
        if (inner := nest.join(path, key)) in masks and not inner.endswith("mask"):
            result.setdefault(f"{key}_mask", masks[inner])
    return result
