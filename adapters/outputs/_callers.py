"""Finds the trainer that is calling, since trainers do not pass themselves to a DataLoader."""

import inspect
import sys
import traceback
from typing import Any


def nearest(name: str, *modules: str) -> Any:
    """Returns the nearest object of this class, one of whose methods is running on this thread.

    The class is looked for in those of `modules` that are imported already.
    """
    kinds = tuple(filter(None, (getattr(sys.modules.get(each), name, None) for each in modules)))
    if not kinds:
        return None
    frames = traceback.walk_stack(inspect.currentframe())
    owners = (frame.f_locals.get("self") for frame, _ in frames)
    return next((owner for owner in owners if isinstance(owner, kinds)), None)
