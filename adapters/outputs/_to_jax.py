"""Puts batches on JAX's devices, as global arrays."""

import importlib
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.core import batches, frameworks, nest, shardings


class Placement:
    """Puts batches on devices.

    Args:
        sharding: A `Sharding` or a device, or a nest of them that is a prefix of the batch's nest.
        loader: Its `process` says which rows of the global batch this process has. None stands for
            a stream, which is assumed to have the rows that this process's devices hold.
        pad: The adapter's `pad` option.
    """

    def __init__(self, sharding: Any, loader: pipeline.Loader | None, pad: bool | int) -> None:
        self._jax = core.require("jax", "get_jax_iterator(sharding=...)")
        self._shardings = nest.map_leaves(self._checked, sharding)
        self._process = None if loader is None else loader.process
        self._plans: dict[Any, tuple[pipeline.Process, Any]] = {}
        local = all(each.is_fully_addressable for each in nest.leaves(self._shardings))
        if pad is True and not local:
            raise core.ArgumentError(
                "With pad=True each process would pad to its own longest row. Pass pad=LENGTH."
            )
        if not local and not isinstance(self._shardings, dict | tuple):
            # Fail early. A nest is not checked, since the shardings of its strings are never used.
            self._plan(self._shardings)

    def __call__(self, batch: core.Batch) -> core.Batch:
        return nest.map_paths(self._placed, batch, _spread(self._shardings, batch))

    def _plan(self, sharding: Any) -> tuple[pipeline.Process, Any]:
        """Returns this process's share, and a sharding under which its devices hold only those rows."""
        if sharding not in self._plans:
            fitting = pipeline.Process.from_sharding(sharding)
            process = self._process or fitting
            self._plans[sharding] = process, _holding(sharding, process, fitting)
        return self._plans[sharding]

    def _checked(self, sharding: Any) -> Any:
        kinds = self._jax.sharding
        if isinstance(sharding, self._jax.Device):
            return kinds.SingleDeviceSharding(sharding)
        if not isinstance(sharding, kinds.Sharding):
            raise core.ArgumentTypeError(
                "sharding must be a jax.sharding.Sharding, such as NamedSharding(mesh, "
                f"PartitionSpec('data')), or a device, not {sharding!r}."
            )
        return sharding

    def _placed(self, path: str, leaf: Any, sharding: Any) -> Any:
        if leaf is None or (batches.is_text(leaf) and not batches.holds_arrays(leaf)):
            return leaf
        name, local = nest.named(path), sharding.is_fully_addressable
        if isinstance(leaf, core.Sparse) and local:
            return self._jax.device_put(_by_rows(leaf, len(sharding.device_set) > 1), sharding)
        if type(leaf) is not np.ndarray or batches.holds_arrays(leaf):
            raise core.ArgumentError(
                f"{name} is not one dense array, so JAX cannot shard it. Pass pad=LENGTH to adapt()."
            )
        try:
            array = frameworks.for_jax(leaf)
        except core.NarrowingError as error:
            raise core.NarrowingError(f"In {name}: {error}") from None
        if local or not array.ndim:
            process, holding = pipeline.Process(0, 1), sharding
        else:
            process, holding = self._plan(sharding)
        shape = array.shape and (len(array) * process.count, *array.shape[1:])
        try:
            sharding.shard_shape(shape)
        except ValueError as error:
            raise core.ArgumentError(
                f"{name} has the global shape {shape}, which does not divide evenly over "
                f"{sharding}. Use a batch size that does, and remainder='pad' or 'drop' for an "
                "epoch's last batch."
            ) from error
        if local:
            return self._jax.device_put(array, sharding)
        if self._process is None:
            return self._jax.make_array_from_process_local_data(sharding, array)
        first = len(array) * process.index

        def part(index: tuple[slice, ...]) -> core.Array:
            start, stop, _ = index[0].indices(shape[0])
            return array[start - first : stop - first, *index[1:]]

        placed = self._jax.make_array_from_callback(shape, holding, part)
        return placed if holding is sharding else self._jax.device_put(placed, sharding)


def _holding(sharding: Any, process: pipeline.Process, fitting: pipeline.Process) -> Any:
    """Returns `sharding`, with its devices reordered if this process's rows are not contiguous in it."""
    layout = shardings.row_shares(sharding)
    blocks = layout.blocks
    if process == fitting:
        return sharding if blocks == sorted(blocks) else _reordered(sharding, blocks)
    first, last = layout.held[0] * process.count, (layout.held[-1] + 1) * process.count
    covered = process.index * len(blocks) <= first and last <= (process.index + 1) * len(blocks)
    if not covered or process.count == fitting.count:
        raise core.ArgumentError(
            f"The Loader reads the rows of {process}, but under {sharding} this process's devices "
            f"hold the rows of {fitting}. Give the Loader process=Process.from_sharding(sharding)."
        )
    return sharding


def _reordered(sharding: Any, blocks: list[int]) -> Any:
    """Returns a sharding whose block `i` of rows is on the devices that had `blocks[i]`."""
    mesh, names = sharding.mesh, sharding.spec[0]
    axes = [mesh.axis_names.index(name) for name in ([names] if isinstance(names, str) else names)]
    grid = np.moveaxis(mesh.devices, axes, range(len(axes)))
    grid = grid.reshape(len(blocks), -1)[blocks].reshape(grid.shape)
    devices = np.moveaxis(grid, range(len(axes)), axes)
    reordered = type(mesh)(devices, mesh.axis_names, axis_types=mesh.axis_types)
    return type(sharding)(reordered, sharding.spec, memory_kind=sharding.memory_kind)


def _spread(given: Any, batch: core.Batch) -> Any:
    """Returns the sharding of each leaf."""
    if not isinstance(given, dict | tuple):
        return nest.map_leaves(lambda _: given, batch)
    keys, found = (
        x.keys() if isinstance(x, dict) else range(len(x) if isinstance(x, tuple) else 0)
        for x in (given, batch)
    )
    if keys != found:
        raise core.ArgumentError(
            f"sharding has the entries {[*keys]}, and the batch has {[*found]}."
        )
    spread = {key: _spread(given[key], batch[key]) for key in keys}
    return spread if isinstance(batch, dict) else tuple(spread.values())


def _by_rows(leaf: core.Sparse, split: bool) -> Any:
    """Returns a BCOO. To be split over devices, each of its rows must keep its own entries."""
    whole = frameworks.to_jax(leaf)
    sparse = importlib.import_module("jax.experimental.sparse")
    return sparse.bcoo_update_layout(whole, n_batch=1, on_inefficient=None) if split else whole
