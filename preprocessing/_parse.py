"""Reads big_vision's strings, such as "decode|resize(224)|keep('image')". Nothing in them is evaluated."""

import ast
import warnings
from typing import Any, NamedTuple

from feedline import core

_LONGEST = 100_000


class Call(NamedTuple):
    """One step of a string. Its arguments may be steps."""

    text: str
    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def parse(text: str) -> list[Call]:
    """Returns the steps. As in big_vision, every "|" separates two steps, and empty steps are ignored.

    >>> [call[1:] for call in parse("decode|resize(8, method='area')|")]
    [('decode', (), {}), ('resize', (8,), {'method': 'area'})]
    """
    if len(text) > _LONGEST:
        raise core.ArgumentError(
            f"The string of steps has {len(text):,} characters, which is past the limit of {_LONGEST:,}."
        )
    return [_call(part.strip()) for part in text.split("|") if part.strip()]


def _call(text: str) -> Call:
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for "\d" in a template.
            node = ast.parse(text, mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        names = [keyword.arg for keyword in call.keywords if keyword.arg]
        if isinstance(call.func, ast.Name) and len(set(names)) == len(call.keywords):
            values = [ast.literal_eval(keyword.value) for keyword in call.keywords]
            arguments = tuple(
                _call(ast.unparse(x)) if isinstance(x, ast.Call) else ast.literal_eval(x)
                for x in call.args
            )
            return Call(text, call.func.id, arguments, dict(zip(names, values, strict=True)))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise core.ArgumentError(
        f"Cannot read the step {text!r:.200}. A step is a name, or a call whose arguments are plain "
        "values or calls of steps, as in resize(224, method='area'). A | ends a step even within quotes."
    )
