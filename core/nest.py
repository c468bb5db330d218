"""Functions on nests: dicts and tuples of any depth, in which every other value is a leaf."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from feedline.core._errors import ArgumentError

_NESTS = (dict, tuple)


def _like(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return type(original)(*items) if hasattr(original, "_fields") else tuple(items)


def join(path: str, key: object, separator: str = "/") -> str:
    """Returns the path of an item of the nest at `path`."""
    return f"{path}{separator}{key}" if path else str(key)


def named(path: str) -> str:
    """Returns a leaf's path for use in a message."""
    return repr(path) if path else "the data"


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Returns a nest of the same shape, with `function` applied to each leaf."""
    # This runs for every batch, so it avoids a recursive call for each leaf.
    if isinstance(nest, dict):
        return {
            k: map_leaves(function, v) if isinstance(v, _NESTS) else function(v)
            for k, v in nest.items()
        }
    if isinstance(nest, tuple):
        items = [map_leaves(function, v) if isinstance(v, _NESTS) else function(v) for v in nest]
        return tuple(items) if type(nest) is tuple else _like(nest, items)
    return function(nest)


def map_present(function: Callable[[Any], Any], nest: Any) -> Any:
    """Like `map_leaves`, but a leaf that is None stays None."""
    return map_leaves(lambda leaf: None if leaf is None else function(leaf), nest)


def map_paths(function: Callable[..., Any], nest: Any, *others: Any, path: str = "") -> Any:
    """Returns a nest like `nest`, with `function(path, leaf, *what the others hold there)` at each leaf.

    The other nests may have further keys, and may be deeper.
    """
    if (keys := _keys(nest)) is None:
        return function(path, nest, *others)
    items = {
        key: map_paths(function, nest[key], *[each[key] for each in others], path=join(path, key))
        for key in keys
    }
    return items if isinstance(nest, dict) else _like(nest, [*items.values()])


def leaves(nest: Any) -> list[Any]:
    """Returns the leaves, in order."""
    found: list[Any] = []
    map_leaves(found.append, nest)
    return found


def flatten(nest: Any, path: str = "", separator: str = "/") -> Iterator[tuple[str, Any]]:
    """Yields each leaf with its path.

    >>> dict(flatten({"a": {"b": 1}, "c": (2, 3)}))
    {'a/b': 1, 'c/0': 2, 'c/1': 3}
    """
    if isinstance(nest, dict | tuple):
        for key, value in nest.items() if isinstance(nest, dict) else enumerate(nest):
            yield from flatten(value, join(path, key, separator), separator)
    else:
        yield path, nest


def unflatten(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the nest of dicts that has these paths."""
    nest: dict[str, Any] = {}
    for path, leaf in leaves.items():
        *parents, name = path.split("/")
        level = nest
        for parent in parents:
            level = level.setdefault(parent, {})
        level[name] = leaf
    return nest


def zip_leaves(
    function: Callable[[str, Sequence[Any]], Any], nests: Sequence[Any], path: str = ""
) -> Any:
    """Joins nests of one shape, with `function(path, the leaf of each nest)` at each leaf."""
    first = nests[0]
    keys = _keys(first)
    for other in nests:
        if _keys(other) != keys:
            lists = path and isinstance(first, tuple) and first and isinstance(first[0], dict)
            raise ArgumentError(
                f"Examples differ in structure{f' at {path!r}' if path else ''}: "
                f"one has {_describe(first)}, and another has {_describe(other)}."
                + " Give a list of dicts as a dict of lists, or a chat as JSON text."
                * bool(lists)
            )
    if keys is None:
        return function(path, nests)
    joined = {
        key: zip_leaves(function, [nest[key] for nest in nests], join(path, key)) for key in keys
    }
    return joined if isinstance(first, dict) else _like(first, list(joined.values()))


def _keys(nest: Any) -> Any:
    if isinstance(nest, dict):
        return nest.keys()
    return range(len(nest)) if isinstance(nest, tuple) else None


def _describe(nest: Any) -> str:
    if isinstance(nest, dict):
        return f"the keys {list(nest)}"
    return f"a tuple of {len(nest)}" if isinstance(nest, tuple) else "a single value"
