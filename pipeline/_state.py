"""The stored form of a loader's position."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core import content, fingerprints
from feedline.pipeline import _remix
from feedline.pipeline.execution._steps import Steps
from feedline.pipeline.orders._order import Order

_VERSION = 1

# The size of a state as an array is a multiple of this. Stored checkpoints rely on it.
_ARRAY_BYTES = 1024

# States of the first release lack this entry, and hold only the base of the fingerprint.
_FULL_FINGERPRINT = "full_fingerprint"

# In that entry, this is followed by how far each source of a mixture has come.
_SOURCES = "+sources:"

_DATA = {"examples", "fingerprint", _FULL_FINGERPRINT}


def identify(steps: Steps, shuffle: bool | Order, buckets: Sequence[object]) -> dict[str, Any]:
    """Returns everything that determines the global batches."""
    source, schedule = steps.source, steps.schedule
    return {
        "examples": schedule.size,
        "fingerprint": fingerprints.base(source.fingerprint),
        # One entry for both, since some checkpoints are restored into a template with the same keys.
        _FULL_FINGERPRINT: content.with_sample(source),
        "global_batch_size": schedule.global_batch_size,
        "shuffle": shuffle if isinstance(shuffle, bool) else shuffle.identity(source),
        # As text, because JSON readers and checkpoint formats mangle 64-bit integers.
        "seed": str(steps.seed),
        "epochs": schedule.epochs,
        "remainder": schedule.remainder,
        "length_buckets": ",".join(map(str, buckets)) or None,
    }


def encode(step: int, identity: Mapping[str, Any], places: _remix.Places) -> dict[str, Any]:
    """Returns a state that resumes at `step`, given the result of `identify`."""
    state = {"version": _VERSION, "step": step, **identity}
    if places:
        state[_FULL_FINGERPRINT] += _SOURCES + _remix.as_text(places)
    return state


def state_as_array(state: Mapping[str, Any]) -> core.Array:
    """Returns a Loader's state as one uint8 array, for checkpoints that can hold only arrays.

    `Loader.load_state_dict` accepts the array directly. It holds the state's JSON, padded with spaces so
    that its shape is the same at every step, because such checkpoints are restored into a template.
    """
    _check_is_state(state)
    widest = json.dumps({**state, "step": 2**63})
    size = -(-len(widest) // _ARRAY_BYTES) * _ARRAY_BYTES
    return np.frombuffer(json.dumps(dict(state)).ljust(size).encode(), np.uint8).copy()


def _check_is_state(state: Any) -> None:
    if not isinstance(state, Mapping) or not {"version", "step"} <= state.keys():
        raise core.ArgumentError(f"This is not a Loader's state_dict(): {state!r:.200}.")


def decode(state: Any) -> tuple[dict[str, Any], _remix.Places]:
    """Returns a state without the places of a mixture's sources, and those places."""
    if hasattr(state, "__array__"):
        with contextlib.suppress(ValueError):  # It is refused below.
            state = json.loads(np.asarray(state).tobytes())
    _check_is_state(state)
    if state["version"] != _VERSION:
        raise core.ArgumentError(
            f"The loader state has version {state['version']!r}, and this feedline reads version "
            f"{_VERSION}. Upgrade feedline."
        )
    state = {**state, "step": core.as_integer("The state's step", state["step"], 0)}
    if _SOURCES not in str(state.get(_FULL_FINGERPRINT)):
        return state, {}
    state[_FULL_FINGERPRINT], _, places = str(state[_FULL_FINGERPRINT]).partition(_SOURCES)
    return state, _remix.from_text(places)


def fingerprint_in(state: Mapping[str, Any]) -> str:
    """Returns the fingerprint of the data of a decoded state."""
    return content.split(state.get(_FULL_FINGERPRINT, state.get("fingerprint")))[0] or ""


def check(
    state: Mapping[str, Any], identity: Mapping[str, Any], source: core.IndexableSource | None
) -> None:
    """Raises unless a decoded state matches `identity`. With no source, only the options must match."""
    ignored = set(_DATA if source is None else ())
    if source is None and all(isinstance(each.get("shuffle"), str) for each in (state, identity)):
        ignored.add("shuffle")  # It may depend on the data, and is compared for each source.
    stored, own = state.get(_FULL_FINGERPRINT), identity[_FULL_FINGERPRINT]
    if (
        _FULL_FINGERPRINT not in state
        or state.get("fingerprint") != identity["fingerprint"]
        or content.split(stored)[0] == content.split(own)[0]
    ):
        ignored.add(_FULL_FINGERPRINT)
    # `epochs` only decides where a pass ends, except that epochs=None fills up a short last batch.
    short = identity["remainder"] == "keep" and identity["examples"] % identity["global_batch_size"]
    if not short or None not in (state.get("epochs"), identity["epochs"]):
        ignored.add("epochs")
    differences = [
        f"{name} was {state.get(name)!r} and is now {value!r}"
        for name, value in identity.items()
        if name not in ignored and state.get(name) != value
    ]
    if differences:
        raise core.ArgumentError(
            f"The loader state is from other data or options: {'; '.join(differences)}. "
            "Its step would repeat some rows here and skip others. Create the Loader with the "
            "original data and options. To change an endless Mixture's weights or sources, pass "
            "remix=True, after a Loader of the original mixture has converted any state of an earlier "
            "release. To start a new run, do not load this state."
        )
    if source is not None:
        content.check(stored, own, source)
