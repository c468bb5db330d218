"""The spec of stored rows: how it widens from batch to batch, and its form in a manifest."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, nest, specs
from feedline.pipeline.columns._storable import NUMBERS, as_batch


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class StoredSpec(core.Spec):
    """The spec of a stored leaf.

    Attributes:
        empty: Whether it held no value. Its dtype is then unreliable, since `[]` becomes float64.
        items: The spec of the values of its arrays, if those are arrays again.
    """

    empty: bool = False
    items: StoredSpec | None = None

    @property
    def kind(self) -> str:
        """The type of its outermost level. "arrays" is an object array of arrays."""
        if self.ragged_rank or self.sparse:
            return "ragged" if self.ragged_rank else "sparse"
        return "arrays" if self.item_rank else "strings" if self.dtype == object else "array"

    @property
    def outer_shape(self) -> tuple[Any, ...]:
        """The shape of a row of its outermost level."""
        return () if self.ragged_rank else self.shape[: len(self.shape) - self.item_rank]

    @property
    def values(self) -> StoredSpec:
        """The spec of the level within: a Ragged's or a Sparse's values, or those of its arrays."""
        if self.ragged_rank:
            return self.replace(shape=self.shape[1:], ragged_rank=self.ragged_rank - 1)
        return self.items or StoredSpec(self.dtype, empty=self.empty)

    def within(self, kind: str, shape: tuple[int, ...] = (), rank: int = 0) -> StoredSpec:
        """Returns the spec of a leaf of this kind that has these `values`."""
        if kind == "ragged":
            return self.replace(shape=(None, *self.shape), ragged_rank=self.ragged_rank + 1)
        items = None if self.kind in ("array", "strings") else self
        full = (*shape, *[None] * rank)
        return self.replace(shape=full, item_rank=rank, sparse=kind == "sparse", items=items)


def of_batch(batch: core.Batch) -> Any:
    """Returns the spec of what `as_batch` gave."""
    return nest.map_paths(lambda path, leaf: None if leaf is None else _of_leaf(path, leaf), batch)


def _of_leaf(path: str, leaf: Any) -> StoredSpec:
    values = batches.values_of(leaf)
    spec = StoredSpec(**vars(specs.of_batch(leaf)), empty=not values.size)
    if not spec.item_rank:
        return spec
    kinds = {(getattr(x, "ndim", None), getattr(x, "dtype", None)) for x in values.flat if len(x)}
    if len(kinds) > 1:
        raise core.ArgumentError(f"The arrays in {path!r} differ in rank or dtype: {kinds}.")
    inner = _of_leaf(path, as_batch(max(values.flat, key=np.size).ravel()[:1], path))
    return spec.replace(dtype=inner.dtype, empty=inner.empty, items=inner if inner.shape else None)


def as_json(spec: Any) -> dict[str, Any]:
    """Returns the "form" of a manifest: a tree with a node for each container and each level of a leaf."""
    if isinstance(spec, dict):
        return {"kind": "dict", "inner": [*map(as_json, spec.values())], "keys": [*spec]}
    if isinstance(spec, tuple):
        return {"kind": "tuple", "inner": [*map(as_json, spec)]}
    if spec is None:
        return {"kind": "none"}
    node = {"kind": spec.kind, "shape": spec.outer_shape}
    if spec.kind in ("array", "strings"):
        node |= {"dtype": spec.kind == "array" and spec.dtype.str, "empty": spec.empty}
    else:
        node |= {"inner": [as_json(spec.values)], "rank": spec.kind == "arrays" and spec.item_rank}
    return {name: value for name, value in node.items() if value}


def from_json(node: Mapping[str, Any]) -> Any:
    """Undoes `as_json`. Raises ValueError, TypeError, LookupError or AttributeError for anything else."""
    shape, inner = tuple(node.get("shape", ())), [*map(from_json, node.get("inner", ()))]
    match node["kind"], inner, None in shape:
        case "dict", _, _ if all(isinstance(key, str | int) for key in node.get("keys", ())):
            return dict(zip(node.get("keys", ()), inner, strict=True))
        case "tuple", _, _:
            return tuple(inner)
        case "none", [], _:
            return None
        case "strings", [], False:
            return StoredSpec(object, shape, empty=node.get("empty", False))
        case "array", [], False if np.dtype(node["dtype"]).kind in NUMBERS:
            return StoredSpec(node["dtype"], shape, empty=node.get("empty", False))
        case "ragged" | "arrays" | "sparse", [StoredSpec() as values], False:
            return values.within(node["kind"], shape, node.get("rank", 0))
    raise ValueError(f"{node!r:.200} is not the form of a batch")


def widened(first: Any, second: Any) -> Any:
    """Returns the spec that holds the rows of both, by the rule of `batches.stack`."""
    return nest.zip_leaves(lambda path, pair: _widened(path, *pair), [first, second])


def _widened(path: str, first: Any, second: Any) -> Any:
    if first == second:
        return first
    both, joined = (first, second), functools.partial(_widened, path)
    kinds = {each and each.kind for each in both}
    if kinds == {"sparse"} and len(first.shape) == len(second.shape):
        shape = tuple(map(max, first.shape, second.shape))
        return joined(first.values, second.values).within("sparse", shape)
    if not kinds & {"sparse", None}:
        for weak, other in (both, both[::-1]):
            if weak.empty and _is_dense(weak) and (weak.shape == other.shape or all(weak.shape)):
                return other
        if kinds == {"arrays"} and first.shape == second.shape:
            values = joined(first.values, second.values)
            return values.within("arrays", first.outer_shape, first.item_rank)
        if all(each.ragged_rank or _rank(each) for each in both) and (
            first.shape != second.shape or len(kinds) > 1 or "ragged" in kinds
        ):
            rows = [_joined_rows(each) for each in both if each.kind != "arrays"]
            shapes = {each.shape for each in rows if _is_dense(each) and not each.empty}
            if len(rows) == 2 and len(shapes) <= 1:
                return joined(*rows).within("ragged")
            if _rank(first) == _rank(second) > 0:
                values = joined(*(StoredSpec(each.dtype, empty=each.empty) for each in both))
                return values.within("arrays", rank=_rank(first))
    raise core.ArgumentError(
        f"Every batch must have the same structure and dtypes, but {repr(path) if path else 'it'} "
        f"has {first} in one and {second} in another."
    )


def _is_dense(spec: StoredSpec) -> bool:
    return spec.kind in ("array", "strings")


def _joined_rows(spec: StoredSpec) -> StoredSpec:
    """Returns the spec of a leaf's rows, joined along their first axis."""
    return spec.values if spec.ragged_rank else spec.replace(shape=spec.shape[1:])


def _rank(spec: StoredSpec) -> int:
    """Returns the number of axes of a row, or 0 unless each row is one array."""
    whole = spec.ragged_rank <= 1 and spec.item_rank in (0, len(spec.shape))
    return len(spec.shape) if whole else 0
