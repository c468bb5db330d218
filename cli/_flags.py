"""Makes flags from the parameters of a function or a dataclass, which state their types and defaults."""

import argparse
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any


def add_flags(
    group: Any,
    target: Callable[..., Any],
    summaries: Mapping[str, str],
    *,
    show_defaults: bool = True,
    **special: Mapping[str, Any],
) -> None:
    """Adds flags for parameters of `target`. A flag that is not given leaves its parameter's default.

    Args:
        group: A parser, or a group of its arguments.
        target: The function or the dataclass.
        summaries: The help for each flag, by its usage: "--name VALUE", "--name" or "--[no-]name". A
            parameter that takes a sequence, such as `inputs`, is filled by repeating `--input`.
        show_defaults: Whether a default that the help does not mention is appended to it.
        **special: Further arguments of `add_argument`, by the flag's name.
    """
    parameters = inspect.signature(target).parameters
    for usage, summary in summaries.items():
        name, _, value = usage.removeprefix("--").removeprefix("[no-]").partition(" ")
        parameter = parameters.get(name) or parameters[f"{name}s"]
        # Of a union such as int | None, the first type counts.
        kind, *_ = typing.get_args(parameter.annotation) or [parameter.annotation]
        options: dict[str, Any] = {"dest": parameter.name, "default": argparse.SUPPRESS}
        if kind is bool:
            options["action"] = argparse.BooleanOptionalAction if "[no-]" in usage else "store_true"
        else:
            options |= {"metavar": value or None, "type": kind if kind in (int, float) else str}
            options["action"] = "store" if name in parameters else "append"
            has_default = parameter.default not in (None, (), parameter.empty)
            if show_defaults and has_default and "default" not in summary:
                summary += f" (default: {parameter.default})"
        group.add_argument(f"--{name}", help=summary, **{**options, **special.get(name, {})})


def given(arguments: argparse.Namespace, target: Callable[..., Any]) -> dict[str, Any]:
    """Returns the arguments for `target` that the command line holds."""
    names = inspect.signature(target).parameters
    return {name: value for name, value in vars(arguments).items() if name in names}
