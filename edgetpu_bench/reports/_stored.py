"""Results as JSON, and back."""

import dataclasses
import itertools
import json
import math
import os
import types
import typing
from typing import Any

from feedline import core
from feedline.edgetpu_bench._results import Comparison, ModelResult, Run
from feedline.edgetpu_bench._settings import Path

_FORMAT = "feedline.edgetpu_bench.run"
_VERSION = 1


def as_json(result: Any) -> str:
    """Returns the JSON text that `write_json` would write for a result."""
    return json.dumps(_plain(result), indent=1, allow_nan=False) + "\n"


# Properties that are written for the convenience of other programs, and ignored when reading.
_DERIVED = {
    ModelResult: (
        "open_ms",
        "load_ms",
        "first_ms",
        "latency",
        "latency_with_copy",
        "peak_memory_mb",
    ),
    Comparison: ("verdict", "failed"),
}


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
        at = 1 if isinstance(value, ModelResult) else 0  # A model's name stays first.
        names[at:at] = _DERIVED.get(type(value), ())
        head = {"format": _FORMAT, "version": _VERSION} if isinstance(value, Run) else {}
        return head | {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def load_run(path: Path) -> Run:
    """Reads a `Run` that `write_json` or `feedline edgetpu run --json` wrote.

    Args:
        path: The JSON file.

    Returns:
        The run, without its `comparison`.

    Raises:
        DataError: If the file is damaged, is not a run, or has a newer format version.
    """
    with core.storage_errors("read the result file", path), open(path, "rb") as file:
        return parse_run(os.fspath(path), file.read())


def parse_run(path: str, content: bytes) -> Run:
    """Returns the run that this JSON holds."""
    remedy = "Make one with `feedline edgetpu run MODEL --json FILE`."
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise core.DataError(f"{path} is not a complete result file ({error}). {remedy}") from None
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
        raise core.DataError(f"{path} is not the result file of a run. {remedy}")
    version = stored.get("version")
    if type(version) is int and version > _VERSION:
        raise core.DataError(
            f"{path} has version {version}, and this feedline reads version {_VERSION}. Upgrade feedline."
        )
    if version != _VERSION:
        raise core.DataError(
            f'{path} is damaged: its "version" must be the number {_VERSION}, without quotes, and is '
            f"{_found(version)}. Was it edited, or rewritten by another program? {remedy}"
        )
    try:
        run: Run = typed(Run, stored | {"comparison": None}, "")
        for model in run.models:
            _check(model)
        if len({model.name for model in run.models}) < len(run.models):
            raise ValueError("two models have one name")
    except ValueError as error:
        raise core.DataError(f"{path} is damaged: {error}. {remedy}") from None
    return run


def _check(model: ModelResult) -> None:
    if not model.paths or not (model.trials or model.error):
        raise ValueError(f"{model.name!r} has no file or no trials")
    for trial in model.trials:
        starts = [1 if trial.open_ms is None else trial.open_ms, trial.load_ms, trial.first_ms]
        times = itertools.chain(starts, trial.samples_ms, trial.with_copy_ms, *trial.yardstick_ms)
        if not all(1e-9 < time < 1e12 for time in times):
            raise ValueError(f"{model.name!r} has a time that is not a positive number")
        blocks, rest = divmod(len(trial.samples_ms), max(trial.block, 1))
        measured = [*map(len, trial.yardstick_ms)] in ([], [2] * blocks)
        if trial.block < 1 or rest or not blocks or not measured:
            raise ValueError(f"the samples of {model.name!r} do not fill their blocks")


def typed(kind: Any, value: Any, where: str) -> Any:
    """Converts a JSON value to the type `kind`, or raises ValueError if it does not match."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else typed(arguments[0], value, where)
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = typing.get_type_hints(kind)
        fields = {key: typed(hint, value.get(key), f"{where}/{key}") for key, hint in hints.items()}
        return kind(**fields)  # type: ignore[operator]
    if origin is tuple and isinstance(value, list):
        return tuple(typed(arguments[0], item, where) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: typed(arguments[1], item, where) for key, item in value.items()}
    if kind is float and type(value) is int and abs(value) < 1e300:
        return float(value)
    if type(value) is kind or (origin is typing.Literal and value in arguments):
        return value
    raise ValueError(f"{where} is {_found(value)}")


def _found(value: Any) -> str:
    return "missing" if value is None else f"{value!r:.60}"
