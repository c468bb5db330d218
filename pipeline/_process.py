"""Identifies one process of a distributed job."""

import contextlib
import dataclasses
import enum
import gc
import math
import sys
from typing import Any

from feedline import core
from feedline.core import callers, shardings


class _Basis(enum.IntEnum):
    """Where a Process comes from. Each knows more than those before it."""

    ASSUMED = 0
    ENGINE = 1
    TRAINER = 2
    CHOSEN = 3


@dataclasses.dataclass(frozen=True)
class Process:
    """One process of a distributed job. A Loader gives it slice `index` of `count` of each global batch.

    Attributes:
        index: The number of this process, from 0.
        count: The number of processes that share each global batch.
    """

    index: int
    count: int
    _basis = _Basis.CHOSEN

    def __post_init__(self) -> None:
        count = core.as_integer("A Process's count", self.count, 1)
        index = core.as_integer(f"The index of one of {count} processes", self.index, 0, count - 1)
        object.__setattr__(self, "count", count)
        object.__setattr__(self, "index", index)

    @property
    def assumed(self) -> bool:
        """Whether `Process.current()` gave this because the program had started no distributed job."""
        return self._basis is _Basis.ASSUMED

    @classmethod
    def current(cls) -> "Process":
        """Returns this process according to `torch.distributed` or JAX, or else `Process(0, 1)`.

        Under the tensor or context parallelism of Accelerate or Lightning, the processes that hold one
        replica of the model count as one, so that they get the same rows.

        It imports no framework, and starts none. If it is called before the job has started, a Loader
        that is given the result raises an error at its first batch.
        """
        index, count, basis = _current(search=True)
        process = cls(index, count)
        object.__setattr__(process, "_basis", basis)
        return process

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
    # A TPU pod's hosts find each other without jax.distributed. Asking for their number would start
    # JAX's backend, after which jax.distributed.initialize() fails. No public name tells if it runs.
    running = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)
    if running and running() and sys.modules["jax"].process_count() > 1:
        return "JAX on several hosts"
    return None


def check_current(process: Process) -> None:
    """Raises if `process` came from `Process.current()`, which now knows better."""
    if process._basis is _Basis.CHOSEN:
        return
    index, count, basis = _current(search=False)
    if basis >= process._basis and (index, count) != (process.index, process.count):
        raise core.ArgumentError(
            f"This Loader reads the rows of {process}, because it was made before the job had set up "
            f"its processes, and this one is now {Process(index, count)}. Make it after "
            "init_process_group, the Accelerator, jax.distributed.initialize() or, on a TPU pod, "
            "jax.devices(); or in Lightning's train_dataloader(), with process=Process.current(). "
            "If each process should get every row, pass process=Process(0, 1)."
        )


def _current(*, search: bool) -> tuple[int, int, _Basis]:
    engine = started_engine()
    if engine is None:
        return 0, 1, _Basis.ASSUMED
    if engine != "torch.distributed":
        return sys.modules["jax"].process_index(), sys.modules["jax"].process_count(), _Basis.ENGINE
    rank, size = sys.modules[engine].get_rank(), sys.modules[engine].get_world_size()
    if (sharing := _ranks_per_replica()) > 1:
        return rank // sharing, size // sharing, _Basis.TRAINER
    trainer = callers.nearest("Trainer", "lightning.pytorch", "pytorch_lightning")
    shares = set()
    for owner in [trainer] if trainer else _fabrics() if search else []:
        with contextlib.suppress(AttributeError, RuntimeError):  # Not parallel, or not launched.
            share = owner.strategy.distributed_sampler_kwargs
            shares.add((share["rank"], share["num_replicas"]))
    if len(shares) > 1:
        raise core.ArgumentError(
            "This program's Fabrics divide the data in different ways. In place of "
            "Process.current(), use Process.from_group with the data-parallel group."
        )
    return (*shares.pop(), _Basis.TRAINER) if shares else (rank, size, _Basis.ENGINE)


def _ranks_per_replica() -> int:
    """Returns how many consecutive ranks Accelerate gives the same batch."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.is_initialized():
        return 1
    state = vars(module.AcceleratorState())
    mesh = state.get("ds_device_mesh") or state.get("device_mesh")
    sizes = dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True)) if mesh else {}
    return math.prod(sizes.get(name, 1) for name in ("tp", "cp"))


def _fabrics() -> list[Any]:
    """Returns the program's Fabrics. Lightning keeps no list of them, and they are not among the callers."""
    modules = (sys.modules.get(name) for name in ("lightning.fabric", "lightning_fabric"))
    kinds = [module.Fabric for module in modules if module]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds] if kinds else []
