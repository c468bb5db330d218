"""Describes the public interface: names, signatures and command-line flags."""

import argparse
import importlib
import inspect
import itertools
from collections.abc import Iterator
from typing import Any
from unittest import mock

from feedline import cli

MODULES = [
    *("adapters", "cli", "core", "edgetpu_bench", "hashing", "measure", "pipeline", "records"),
    *("tfds_source", "wavenet_input", "core.batches", "core.frameworks", "core.nest"),
    *("core.spreadsheets", "hashing.keras_layers", "records.storage", "tfds_source.features"),
]

_SPECIAL_METHODS = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__next__")


def names() -> dict[str, dict[str, Any]]:
    """Returns the description of each public name, and of each public member of a class."""
    found = {}
    for path in MODULES:
        module = importlib.import_module(f"feedline.{path}")
        for name in module.__all__:
            value = getattr(module, name)
            found[f"{path}:{name}"] = _described(value)
            if _is_own(value) and inspect.isclass(value):
                for member in _members(value):
                    found[f"{path}:{name}.{member}"] = _described(getattr(value, member, None))
    return found


def _is_own(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("feedline.")


def _members(kind: type) -> list[str]:
    own = {name for base in kind.__mro__ if _is_own(base) for name in vars(base)}
    own |= {*getattr(kind, "__dataclass_fields__", ())}
    return sorted(name for name in own if name[0] != "_" or name in _SPECIAL_METHODS)


def _described(value: Any) -> dict[str, Any]:
    if not _is_own(value) or not (inspect.isclass(value) or inspect.isroutine(value)):
        return {}
    if inspect.isclass(value) and issubclass(value, BaseException):
        return {"bases": [base.__name__ for base in value.__mro__ if base.__name__[0] != "_"]}
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # It has a built-in type's constructor, as a TypedDict does.
        return {}
    return {
        "parameters": [
            [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
            for each in parameters
        ]
    }


def flags() -> dict[str, dict[str, Any]]:
    """Returns the description of each argument of each command."""
    parsers = []

    def stop(parser: argparse.ArgumentParser, *_: Any) -> None:
        parsers.append(parser)
        raise SystemExit

    with mock.patch.object(argparse.ArgumentParser, "parse_args", stop):
        try:
            cli.main()
        except SystemExit:
            return dict(_arguments("feedline", parsers[0]))


def _arguments(command: str, parser: argparse.ArgumentParser) -> Iterator[tuple[str, Any]]:
    # argparse has no public way to list a parser's arguments.
    positions = itertools.count(1)
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                yield from _arguments(f"{command} {name}", inner)
        elif command != "feedline":  # The flags at the top are abseil's.
            described = {
                "count": action.nargs,
                "default": action.default,
                "required": action.required,
                "choices": action.choices and list(action.choices),
            }
            for name in action.option_strings or [f"<{next(positions)}>"]:
                yield f"{command} {name}", described
