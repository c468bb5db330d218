"""The stored form of a loader's position."""

from collections.abc import Mapping
from typing import Any

from feedline import core

_VERSION = 1


def encode(step: int, identity: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the state of the stream that `identity` defines, before `step`."""
    return {"version": _VERSION, "step": step, **identity}


def decode(state: Any, identity: Mapping[str, Any]) -> int:
    """Returns the step of a state, which must be of the stream that `identity` defines."""
    if not isinstance(state, Mapping) or not {"version", "step"} <= state.keys():
        raise core.ArgumentError(f"This is not a Loader's state_dict(): {state!r:.200}.")
    if state["version"] != _VERSION:
        raise core.ArgumentError(
            f"The loader state has version {state['version']!r}, and this feedline reads version "
            f"{_VERSION}. Upgrade feedline."
        )
    differences = [
        f"{name} was {state.get(name)!r} and is now {value!r}"
        for name, value in identity.items()
        if state.get(name) != value
    ]
    if differences:
        raise core.ArgumentError(
            f"The loader state is from other data or options: {'; '.join(differences)}. "
            "Make the loader as it was, or use seek(step) to go on regardless."
        )
    return core.as_integer("The state's step", state["step"], 0)
