"""Resolves keys such as "observation/image" in nested dicts.

At each level, a dict key that itself contains the "/" takes precedence over a nested dict. No dict is
modified: the dicts along a path are copied.
"""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from feedline.core._errors import ArgumentError

Path: TypeAlias = tuple[str, ...]


def find(batch: Any, key: str) -> Path | None:
    """Returns the keys that lead to a value, or None if there is none."""
    if not isinstance(batch, dict):
        return None
    if key in batch:
        return (key,)
    head = key
    while "/" in head:
        head = head.rpartition("/")[0]
        if rest := find(batch.get(head), key[len(head) + 1 :]):
            return (head, *rest)
    return None


def place_for(batch: Any, key: str) -> Path:
    """Returns the path of an existing value, or else the path at which to write a new one."""
    if found := find(batch, key):
        return found
    parent, slash, name = key.rpartition("/")
    return (*place_for(batch, parent), name) if slash else (key,)


def get(batch: Any, path: Path) -> Any:
    """Returns the value at a path."""
    for name in path:
        batch = batch[name]
    return batch


def with_value(batch: dict[str, Any], path: Path, value: Any, depth: int = 0) -> dict[str, Any]:
    """Returns a copy of the batch with `value` at `path`. Missing dicts along the path are created."""
    if depth + 1 < len(path):
        inner = batch.get(path[depth], {})
        if not isinstance(inner, dict):
            raise ArgumentError(
                f"Cannot write {'/'.join(path)!r}, since {'/'.join(path[: depth + 1])!r} is a "
                f"{type(inner).__name__} and not a dict."
            )
        value = with_value(inner, path, value, depth + 1)
    return {**batch, path[depth]: value}


def filtered(batch: dict[str, Any], paths: Iterable[Path], *, keep: bool) -> dict[str, Any]:
    """Returns a copy of the batch that has only these paths if `keep` is true, and otherwise lacks them."""
    rests: dict[str, list[Path]] = {}
    for path in paths:
        rests.setdefault(path[0], []).append(path[1:])
    result = {}
    for name, value in batch.items():
        if name in rests and () not in rests[name]:
            result[name] = filtered(value, rests[name], keep=keep)
        elif (name in rests) == keep:
            result[name] = value
    return result


def within(key: str, outer: str) -> bool:
    """Whether `key` may name the value `outer`, or a part of it."""
    return key == outer or key.startswith(f"{outer}/")


def overlap(first: str, second: str) -> bool:
    """Whether either may be within the other."""
    return within(first, second) or within(second, first)


def every_key(batch: dict[str, Any]) -> Iterator[str]:
    """Yields the key of each value, at any depth."""
    for name, value in batch.items():
        yield str(name)
        if isinstance(value, dict):
            yield from (f"{name}/{rest}" for rest in every_key(value))
