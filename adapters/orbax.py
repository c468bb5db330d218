"""Saves a Loader's position as an item of an Orbax checkpoint. Importing this needs Orbax."""

import dataclasses
from typing import Any

from feedline import core

__all__ = ["LoaderHandler", "LoaderRestore", "LoaderSave"]

_orbax: Any = core.require("orbax.checkpoint", "feedline.adapters.orbax")


class LoaderHandler(_orbax.JsonCheckpointHandler):  # type: ignore[misc]
    """Stores a state as JSON. All processes have the same state, so one of them writes it."""

    async def async_save(self, directory: Any, item: Any = None, args: Any = None) -> Any:
        """Writes the state that `args` holds."""
        return await super().async_save(directory, args=_orbax.args.JsonSave(args.state))

    def restore(self, directory: Any, item: Any = None, args: Any = None) -> Any:
        """Loads the state into the item of `args`, and returns that. With none, it returns the state."""
        state = super().restore(directory)
        if args is None or args.item is None:
            return state
        args.item.load_state_dict(state)
        return args.item


@_orbax.args.register_with_handler(LoaderHandler, for_save=True)
@dataclasses.dataclass
class LoaderSave(_orbax.args.CheckpointArgs):  # type: ignore[misc]
    """Saves the position that `item` has now, however much later the checkpoint is written.

    Attributes:
        item: A Loader, an adapter, or an iterator of either.
    """

    item: Any

    def __post_init__(self) -> None:
        self.state = self.item.state_dict()


@_orbax.args.register_with_handler(LoaderHandler, for_restore=True)
@dataclasses.dataclass
class LoaderRestore(_orbax.args.CheckpointArgs):  # type: ignore[misc]
    """Moves `item`, a Loader or an adapter, to the saved position. Make its iterator afterwards."""

    item: Any = None
