"""Identifies one process of a distributed job."""

import dataclasses
import sys
from typing import Any

from feedline import core
from feedline.core import shardings


@dataclasses.dataclass(frozen=True)
class Process:
    """One process of a distributed job. A Loader gives it slice `index` of `count` of each global batch.

    Attributes:
        index: The number of this process, from 0.
        count: The number of processes that share each global batch.
        assumed: True if `Process.current()` returned a single process because neither
            `torch.distributed` nor `jax.distributed` had been started.
    """

    index: int
    count: int
    assumed = False

    def __post_init__(self) -> None:
        count = core.as_integer("A Process's count", self.count, 1)
        index = core.as_integer(f"The index of one of {count} processes", self.index, 0, count - 1)
        object.__setattr__(self, "count", count)
        object.__setattr__(self, "index", index)

    @classmethod
    def current(cls) -> "Process":
        """Returns this process according to `torch.distributed` or `jax.distributed`.

        If the program has started neither, it returns `Process(0, 1)`. It imports no framework.
        """
        engine = started_engine()
        if engine == "torch.distributed":
            return cls(sys.modules[engine].get_rank(), sys.modules[engine].get_world_size())
        if engine == "jax.distributed":
            return cls(sys.modules["jax"].process_index(), sys.modules["jax"].process_count())
        alone = cls(0, 1)
        object.__setattr__(alone, "assumed", True)
        return alone

    @classmethod
    def from_sharding(cls, sharding: Any) -> "Process":
        """Returns the slice that this process must read for batches with a `jax.sharding.Sharding`.

        Processes whose devices hold the same rows, as they do along a model axis, get the same slice.
        """
        layout = shardings.row_shares(sharding)
        return cls(layout.own, len(layout.shares))

    @classmethod
    def from_group(cls, group: Any) -> "Process":
        """Returns the slice that this process must read within a data-parallel `torch.distributed` group.

        Args:
            group: A `ProcessGroup`, or a one-dimensional `DeviceMesh` such as `mesh["data"]`.
        """
        engine = core.require("torch.distributed", "Process.from_group")
        if isinstance(group, engine.DeviceMesh):
            if group.ndim > 1:
                raise core.ArgumentError(
                    f"This mesh has the {group.ndim} dimensions {group.mesh_dim_names}. Pass the "
                    "one that splits the data, as in mesh['data']."
                )
            group = group.get_group()
        if group is engine.GroupMember.NON_GROUP_MEMBER:
            raise core.ArgumentError(
                "This process is not in that group. Pass the data-parallel group that it belongs to."
            )
        if not isinstance(group, engine.ProcessGroup):
            raise core.ArgumentTypeError(
                f"group must be a ProcessGroup or a DeviceMesh, not {group!r}."
            )
        return cls(engine.get_rank(group), engine.get_world_size(group))


def started_engine() -> str | None:
    """Returns the name of the distributed engine that the program has started, if any."""
    for name in ("torch.distributed", "jax.distributed"):
        is_initialized = getattr(sys.modules.get(name), "is_initialized", None)
        if is_initialized and is_initialized():
            return name
    return None
