"""Saves and restores a Loader's position as an item of an Orbax checkpoint.

Importing this module needs the `orbax` extra.
"""

import dataclasses
from typing import Any

from feedline import core

__all__ = ["LoaderHandler", "LoaderRestore", "LoaderSave"]

_orbax: Any = core.require("orbax.checkpoint", "feedline.adapters.orbax")


class LoaderHandler(_orbax.JsonCheckpointHandler):  # type: ignore[misc]
    """The Orbax handler for `LoaderSave` and `LoaderRestore`, which stores the state as JSON.

    It is registered on import, so you rarely need to name it. All processes have the same state,
    and only one of them writes it.
    """

    async def async_save(self, directory: Any, item: Any = None, args: Any = None) -> Any:
        """Writes the state of a `LoaderSave`. Orbax calls this."""
        return await super().async_save(directory, args=_orbax.args.JsonSave(args.state))

    def restore(self, directory: Any, item: Any = None, args: Any = None) -> Any:
        """Loads the state into a `LoaderRestore`'s item, and returns that item. Orbax calls this.

        If there is no item, it returns the state.
        """
        state = super().restore(directory)
        if args is None or args.item is None:
            return state
        args.item.load_state_dict(state)
        return args.item


@_orbax.args.register_with_handler(LoaderHandler, for_save=True)
@dataclasses.dataclass
class LoaderSave(_orbax.args.CheckpointArgs):  # type: ignore[misc]
    """The Orbax argument that saves a position in the data.

    The position is taken when this object is made, so it is right even if Orbax writes the
    checkpoint later.

    Attributes:
        item: A Loader, an adapter, or an iterator of either.
    """

    item: Any

    def __post_init__(self) -> None:
        self.state = self.item.state_dict()


@_orbax.args.register_with_handler(LoaderHandler, for_restore=True)
@dataclasses.dataclass
class LoaderRestore(_orbax.args.CheckpointArgs):  # type: ignore[misc]
    """The Orbax argument that restores a position in the data.

    Attributes:
        item: The Loader or adapter to move to the saved position. Make its iterator after the
            restore. If None, the restore returns the state instead.
    """

    item: Any = None
