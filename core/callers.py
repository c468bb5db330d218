"""Finds the trainer that is calling, since trainers do not pass themselves to a DataLoader."""

import inspect
import sys
import traceback
from typing import Any


def nearest(name: str, *modules: str) -> Any:
    """Returns the innermost instance of the class `name` that has a method on this thread's stack.

    The class is looked up in those of `modules` that are already imported.
    """
    kinds = tuple(filter(None, (getattr(sys.modules.get(each), name, None) for each in modules)))
    if not kinds:
        return None
    packages = {module.partition(".")[0] for module in modules}
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        # Reading the locals of the user's own frames would keep what they hold alive for longer.
        if frame.f_globals.get("__name__", "").partition(".")[0] in packages and isinstance(
            owner := frame.f_locals.get("self"), kinds
        ):
            return owner
    return None
