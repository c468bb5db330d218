"""Feeds batches to JAX: on the host, or as global arrays on its devices."""

import importlib
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.adapters import _nests
from feedline.core import batches, frameworks, nest


def on_host(batch: core.Batch) -> core.Batch:
    """Returns a batch whose sparse leaves are BCOO."""
    return nest.map_leaves(
        lambda x: frameworks.to_jax(x) if isinstance(x, core.Sparse) else x, batch
    )


class Placement:
    """Puts batches on devices.

    Args:
        sharding: A `Sharding` or a device, or a nest of them that is the start of the batch's.
        loader: Says how many processes share a global batch. If None, JAX works it out.
        pad: The adapter's option.
    """

    def __init__(self, sharding: Any, loader: pipeline.Loader | None, pad: bool | int) -> None:
        self._jax = core.require("jax", "get_jax_iterator(sharding=...)")
        self._shardings = nest.map_leaves(self._checked, sharding)
        self._processes = None if loader is None else loader.process.count
        local = all(each.is_fully_addressable for _, each in nest.flatten(self._shardings))
        if pad is True and not local:
            raise core.ArgumentError(
                "With pad=True each process would pad to its own longest row. Pass pad=LENGTH."
            )

    def __call__(self, batch: core.Batch) -> core.Batch:
        shardings = _spread(self._shardings, batch)
        return nest.zip_leaves(lambda path, pair: self._placed(path, *pair), [batch, shardings])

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
        if leaf is None or (_nests.is_text(leaf) and not batches.holds_arrays(leaf)):
            return leaf
        name, local = _nests.named(path), sharding.is_fully_addressable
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
        shape = array.shape
        if not local and shape:
            shape = (len(array) * (self._processes or self._jax.process_count()), *shape[1:])
        try:
            sharding.shard_shape(shape)
        except ValueError as error:
            raise core.ArgumentError(
                f"{name}, of the global shape {shape}, does not divide over {sharding}. Use a batch "
                "size that does, and remainder='pad' or 'drop' for an epoch's last batch."
            ) from error
        if local:
            return self._jax.device_put(array, sharding)
        return self._jax.make_array_from_process_local_data(
            sharding, array, shape if self._processes else None
        )


def _spread(shardings: Any, batch: core.Batch) -> Any:
    """Returns the sharding of each leaf."""
    if not isinstance(shardings, dict | tuple):
        return nest.map_leaves(lambda _: shardings, batch)
    keys = shardings.keys() if isinstance(shardings, dict) else range(len(shardings))
    found = (
        batch.keys()
        if isinstance(batch, dict)
        else range(len(batch) if isinstance(batch, tuple) else 0)
    )
    if keys != found:
        raise core.ArgumentError(
            f"sharding has the entries {list(keys)}, and the batch has {list(found)}."
        )
    spread = {key: _spread(shardings[key], batch[key]) for key in keys}
    return spread if isinstance(batch, dict) else tuple(spread.values())


def _by_rows(leaf: core.Sparse, split: bool) -> Any:
    """Returns a BCOO. To be split over devices, each of its rows must keep its own entries."""
    whole = frameworks.to_jax(leaf)
    sparse = importlib.import_module("jax.experimental.sparse")
    return sparse.bcoo_update_layout(whole, n_batch=1, on_inefficient=None) if split else whole
