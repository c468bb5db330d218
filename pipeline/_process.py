"""Which of a job's processes this one is."""

import dataclasses
import sys

from feedline import core


@dataclasses.dataclass(frozen=True)
class Process:
    """Process `index` of `count`, which takes that equal slice of every global batch."""

    index: int
    count: int

    def __post_init__(self) -> None:
        count = core.as_integer("A Process's count", self.count, 1)
        index = core.as_integer(f"The index of one of {count} processes", self.index, 0, count - 1)
        object.__setattr__(self, "count", count)
        object.__setattr__(self, "index", index)

    @classmethod
    def current(cls) -> "Process":
        """Asks `torch.distributed` or `jax.distributed`, if the program has started one.

        Otherwise it is the only process. This imports no framework.
        """
        engine = started_engine()
        if engine == "torch.distributed":
            return cls(sys.modules[engine].get_rank(), sys.modules[engine].get_world_size())
        if engine == "jax.distributed":
            return cls(sys.modules["jax"].process_index(), sys.modules["jax"].process_count())
        return cls(0, 1)


def started_engine() -> str | None:
    """Returns the name of the distributed engine that the program has started, if any."""
    for name in ("torch.distributed", "jax.distributed"):
        is_initialized = getattr(sys.modules.get(name), "is_initialized", None)
        if is_initialized and is_initialized():
            return name
    return None
