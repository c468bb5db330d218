"""Feeds an adapter's examples to Ray Data."""

import functools
from collections.abc import Iterator
from typing import Any

from feedline import core
from feedline.adapters import _passes
from feedline.adapters._base import AdapterBase
from feedline.core import batches, nest
from feedline.pipeline import MASK

_BYTES_PER_BLOCK = 16 << 20
_MOST_TASKS = 200


def dataset(adapter: AdapterBase) -> Any:
    """Returns the rest of the current pass. Ray's tasks read the steps, so the Loader does not advance."""
    data, ray = core.require("ray.data", "get_ray_dataset"), core.require("ray", "get_ray_dataset")
    if adapter._endless:
        raise core.ArgumentError(
            "A Ray dataset must be finite, but this data repeats for ever. Give it a number of "
            "epochs."
        )
    if adapter.loader is None:
        prepared = _passes.BatchIterator(adapter._open, adapter._prepared)
        blocks = [ray.put(block) for block in _blocks(prepared)]
        count, read = len(blocks), functools.partial(_read_blocks, blocks)
    else:
        position = iter(adapter.loader)
        count = (position.stop or 0) - position.step
        # By reference, or each task would get its own copy of arrays that are in memory.
        read = functools.partial(_read_steps, [ray.put(adapter)], position.step)
    tasks = max(1, min(count, 4 * int(ray.cluster_resources().get("CPU", 1)), _MOST_TASKS))
    return data.range(count, override_num_blocks=tasks).map_batches(
        lambda ids: (yield from read(ids["id"])), batch_size=None
    )


def _read_blocks(blocks: list[Any], numbers: core.Array) -> Iterator[dict[str, Any]]:
    return (core.require("ray", "get_ray_dataset").get(blocks[number]) for number in numbers)


def _read_steps(reference: list[Any], first: int, numbers: core.Array) -> Iterator[dict[str, Any]]:
    adapter = core.require("ray", "get_ray_dataset").get(reference[0])
    return _blocks(adapter._prepared(adapter.loader.batch_at(first + number)) for number in numbers)


def _blocks(prepared: Iterator[core.Batch]) -> Iterator[dict[str, Any]]:
    """Joins small batches with the same dtypes and shapes, since each block has a high cost in Ray."""
    group: list[dict[str, Any]] = []
    size = 0
    for columns in map(_columns, prepared):
        if group and (size > _BYTES_PER_BLOCK or _form(columns) != _form(group[0])):
            yield batches.concatenate(group)
            group, size = [], 0
        if batches.rows_of(columns):
            group.append(columns)
            size += batches.size_in_bytes(columns)
    if group:
        yield batches.concatenate(group)


def _form(columns: dict[str, Any]) -> list[Any]:
    return [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]


def _columns(batch: core.Batch) -> dict[str, Any]:
    """Returns each leaf under its path, without the rows that are padding."""
    columns = {
        path or "item": _column(leaf) for path, leaf in nest.flatten(batch) if leaf is not None
    }
    mask = columns.pop(MASK, None)
    return columns if mask is None else {name: column[mask] for name, column in columns.items()}


def _column(leaf: Any) -> Any:
    if isinstance(leaf, core.Ragged):
        return core.object_array([_column(row) for row in leaf])
    return batches.unsparse(leaf)
