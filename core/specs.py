"""Finds, combines and prints the specs of batches: nests with a `Spec`, or None, for each leaf."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline.core import batches, fingerprints, nest
from feedline.core._errors import ArgumentError, DataError
from feedline.core._leaves import Array, Ragged, Sparse
from feedline.core._spec import Spec

# A few rows may have one length by chance, but many large ones take long to read.
_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_BYTES = 2, 64, 4 << 20

Notes: TypeAlias = Mapping[str, Mapping[str, Any]]
"""Attributes of `Spec`, by the path of their leaf."""

BOX_EDGES = ("ymin", "xmin", "ymax", "xmax")
"""The order of a box's numbers, and the names of the leaves if each has one."""

_NOTES = ("meaning", "class_names", "fill", "orient", "sample_rate")
_PLAIN = Spec(object)


class Chats(Ragged):
    """The rows of a step that tokenizes chats. In the spec of a `Map` or a scan, their meaning is "chat"."""

    __slots__ = ()


def of_batch(batch: Any) -> Any:
    """Returns the dtypes and shapes of a batch's leaves.

    >>> of_batch({"x": np.zeros((5, 2)), "tokens": Ragged([7, 8, 9], [0, 1, 3])})
    {'x': Spec(float64[2]), 'tokens': Spec(ragged int64[?])}
    """
    return nest.map_present(_of_leaf, batch)


def _of_leaf(leaf: Any) -> Spec:
    if isinstance(leaf, Ragged):
        values = _of_leaf(leaf.values)
        return values.replace(shape=(None, *values.shape), ragged_rank=values.ragged_rank + 1)
    if isinstance(leaf, list):
        return _of_leaf(batches.stack_leaf("", leaf) if leaf else np.zeros(0))
    if batches.holds_arrays(leaf):
        item = max(leaf.flat, key=np.size)
        shape = (*leaf.shape[1:], *[None] * item.ndim)
        return Spec(object if batches.is_text(item) else item.dtype, shape, item_rank=item.ndim)
    leaf = leaf if isinstance(getattr(leaf, "dtype", None), np.dtype) else np.asarray(leaf)
    dtype = object if batches.is_text(leaf) else leaf.dtype
    return Spec(dtype, leaf.shape[1:], sparse=isinstance(leaf, Sparse))


def notes_of(spec: Any) -> Notes:
    """Returns what a spec says that no batch shows, such as meanings, class names and fills."""
    found = {
        path: {name: getattr(leaf, name) for name in _NOTES if not _same(leaf, _PLAIN, name)}
        for path, leaf in nest.flatten(spec)
        if leaf is not None
    }
    return {path: notes for path, notes in found.items() if notes}


def annotated(spec: Any, notes: Notes) -> Any:
    """Returns a spec in which the leaves with these paths have these attributes.

    >>> annotated(of_batch({"y": np.arange(3)}), {"y": {"meaning": "label"}})
    {'y': Spec(int64, label)}
    """
    return nest.map_paths(lambda path, leaf: leaf and leaf.replace(**notes.get(path, {})), spec)


def sample(read: Callable[[Array], Any], size: int) -> Any:
    """Returns the first few of `size` rows, to take a spec from. It has fewer if some are damaged."""
    first = np.arange(min(size, _MOST_ROWS))
    for rows in (first[:_FEWEST_ROWS], *first[:, None]):
        with contextlib.suppress(DataError):
            batch = read(rows)
            break
    else:
        return read(first[:0])
    more = first[: len(rows) * _SAMPLE_BYTES // (batches.size_in_bytes(batch) or 1)]
    with contextlib.suppress(DataError):
        batch = read(more) if len(more) > len(rows) else batch
    return batch


def passed_on(
    function: Callable[[Any, Array], Any], read: Callable[[Array], Any], size: int, notes: Notes
) -> tuple[Any, Notes]:
    """Returns `function(batch, rows)` for a `sample`, and those of the batch's notes that hold for it.

    A leaf that the function passes on untouched, under any name, keeps its notes. Any other loses
    them, since the function may have renumbered the classes. But files keep their `orient` if they
    have the same path, or if some of them are unchanged. And an image, a mask or boxes keep their
    meaning under the same path, if they still have its form, so that later steps move them together.
    """
    found: list[tuple[Any, Notes]] = []

    def apply(rows: Array) -> Any:
        batch = read(rows)
        leaves = [(path, x) for path, x in nest.flatten(batch) if path in notes]
        given = [(x, fingerprints.of_batch(x), notes[path]) for path, x in leaves]
        files = {path: _files_in(x) for path, x in leaves if "orient" in notes[path]}
        result, kept = function(batch, rows), {}
        untouched = {id(x): own for x, before, own in given if fingerprints.of_batch(x) == before}
        for path, leaf in nest.flatten(result):
            own = _files_in(leaf) if files else set()
            for origin, old in files.items():
                if own & old or (path == origin and (own or (leaf is not None and not len(leaf)))):
                    kept[path] = {"orient": notes[origin]["orient"]}
            if _has_form(leaf, meaning := notes.get(path, {}).get("meaning")):
                kept[path] = kept.get(path, {}) | {"meaning": meaning}
            if isinstance(leaf, Chats) or (meaning == "chat" and isinstance(leaf, Ragged | list)):
                kept[path] = {"meaning": "chat"}
            if id(leaf) in untouched:
                kept[path] = dict(untouched[id(leaf)])
        found.append((result, kept))
        return batch

    sample(apply, size)
    return found[-1]


def _has_form(leaf: Any, meaning: str | None) -> bool:
    if leaf is None or meaning not in ("image", "mask", "boxes"):
        return False
    if (spec := _of_leaf(leaf)).dtype.kind not in "biuf":
        return False
    if meaning != "boxes":
        return len(spec.shape) >= 2
    values = np.asarray(batches.values_of(leaf))
    return values.dtype.kind == "f" and bool(((values >= 0) & (values <= 1)).all())


def _files_in(leaf: Any) -> set[bytes]:
    values = batches.values_of(leaf)
    items = values.ravel().tolist() if getattr(values, "dtype", None) == np.object_ else values
    return {item for item in items if isinstance(item, bytes)} if isinstance(items, list) else set()


def oriented_as(spec: Any, others: Sequence[Any]) -> Any:
    """Returns a spec whose files have the `orient` that the other specs have at the same paths."""
    known = [dict(nest.flatten(each)) for each in others]

    def oriented(path: str, leaf: Spec | None) -> Spec | None:
        found = {each[path].orient for each in known if each.get(path)}
        if leaf is None or leaf.dtype != object or not found:
            return leaf
        return leaf.replace(orient=found.pop() if len(found) == 1 else None)

    return nest.map_paths(oriented, spec)


def common(specs: Sequence[Any]) -> Any:
    """Returns the spec of the rows of several sources together, with the meanings that they agree on.

    Raises:
        ArgumentError: Their batches cannot be concatenated.
    """
    return nest.zip_leaves(_common_leaf, specs)


def _common_leaf(path: str, leaves: Sequence[Spec | None]) -> Spec | None:
    first, *others = leaves
    for other in others:
        if first is None and other is None:
            continue
        if first is None or other is None or not _joinable(first, other):
            raise ArgumentError(
                f"Cannot join {path!r}: it is {first} in one, and {other} in another."
            )
        pairs = zip(first.shape, other.shape, strict=True)
        lost = {k: getattr(_PLAIN, k) for k in _NOTES if not _same(first, other, k)}
        if "chat" in (first.meaning, other.meaning):  # Chats among other rows must not be split.
            lost["meaning"] = "chat"
        lost["orient"] = first.orient if first.orient == other.orient else None
        first = first.replace(shape=tuple(a if a == b else None for a, b in pairs), **lost)
    return first


def _same(one: Spec, other: Spec, name: str) -> bool:
    return repr(getattr(one, name)) == repr(getattr(other, name))  # A fill may be NaN.


def _joinable(one: Spec, other: Spec) -> bool:
    kinds = {
        (s.dtype.name, len(s.shape), s.ragged_rank, s.item_rank, s.sparse) for s in (one, other)
    }
    fixed = zip(one.shape[: len(one.shape) - one.item_rank], other.shape, strict=False)
    return len(kinds) == 1 and (one.sparse or all(a == b or None in (a, b) for a, b in fixed))


def table(spec: Any) -> str:
    """Returns a line for each leaf.

    >>> print(table({"image": Spec(object, meaning="image"), "pose": {"x": Spec("float32", (3,))}}))
    image   bytes, image
    pose/x  float32[3]
    """
    leaves = dict(nest.flatten(spec))
    width = max(map(len, leaves), default=0)
    return "\n".join(f"{path:{width}}  {leaf}".lstrip() for path, leaf in leaves.items())
