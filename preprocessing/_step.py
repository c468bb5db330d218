"""What a step is, and the names by which strings refer to steps."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypedDict, TypeVar

from feedline import core
from feedline.images.operations import Operation
from feedline.pipeline import BatchInfo

_P = ParamSpec("_P")
_F = TypeVar("_F", bound=Callable[..., Any])

Columns: TypeAlias = dict[str, Any]

FACTORIES: dict[str, Callable[..., Any]] = {}
"""What makes each step, by its name."""


class Keys(TypedDict, total=False):
    """Where a step reads and writes. `key` names both."""

    key: str | None
    inkey: str
    outkey: str


def resolved(keys: Keys, inkey: str | None = "image", outkey: str = "image") -> tuple[str, str]:
    """Returns the key to read and the key to write, given a step's defaults."""
    found = (
        keys.get("key") or keys.get("inkey", inkey),
        keys.get("key") or keys.get("outkey", outkey),
    )
    return as_key(found[0]), as_key(found[1])


def as_key(key: Any) -> str:
    """Requires a key to be given, as a string."""
    if not isinstance(key, str):
        raise core.ArgumentTypeError(
            f"A key must be given as a string, such as key='text', not {key!r}."
        )
    return key


@dataclasses.dataclass(frozen=True, repr=False)
class Step:
    """One step of `preprocess`. It has `operations` if it works on images, and else a `function`.

    One that has both does the same by either, and takes the function for a Ragged.

    Attributes:
        reads: The keys that it needs.
        writes: The keys that it sets. None if it may set any.
        function: Takes a dict that it may edit, and the step's context, and returns a dict.
        operations: What is done to `reads[0]` to give `writes[0]`.
        is_random: Whether `function` draws from the seeds.
        is_copy: Whether it writes what it reads, unchanged.
        keeps: Says which keys are left, for a step that removes some.
        origin: The factory that made it, with its arguments.
    """

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] | None = ()
    function: Callable[[Columns, BatchInfo], Columns] | None = None
    operations: tuple[Operation, ...] = ()
    is_random: bool = False
    is_copy: bool = False
    keeps: Callable[[str], bool] | None = None
    origin: "functools.partial[Any] | None" = None

    def __repr__(self) -> str:
        if self.origin is None:
            return str(getattr(self.function, "__name__", self.function))
        given = [
            *map(repr, self.origin.args),
            *(f"{k}={v!r}" for k, v in self.origin.keywords.items()),
        ]
        return f"{self.origin.func.__name__}({', '.join(given)})"


def on_leaf(
    function: Callable[[Any], Any], keys: Keys, inkey: str | None = "image", outkey: str = "image"
) -> Step:
    """Returns a step that applies `function` to one leaf of the batch."""
    source, target = resolved(keys, inkey, outkey)
    return Step((source,), (target,), lambda batch, _: batch | {target: function(batch[source])})


def built_in(factory: Callable[_P, Step]) -> Callable[_P, Step]:
    """Registers one of feedline's steps, and has it check the names of its arguments."""

    @functools.wraps(factory)
    def checked(*arguments: _P.args, **keywords: _P.kwargs) -> Step:
        check_call(factory.__name__, factory, arguments, keywords, [*Keys.__annotations__])
        origin = functools.partial(checked, *arguments, **keywords)
        return dataclasses.replace(factory(*arguments, **keywords), origin=origin)

    FACTORIES[factory.__name__] = checked
    return checked


def check_call(
    name: str, factory: Any, arguments: Any, keywords: Any, further: list[str] | None = None
) -> None:
    """Refuses arguments that `factory` does not take. Its `**` takes `further`, or else anything."""
    signature = inspect.signature(factory)
    kinds = {each.name: each.kind for each in signature.parameters.values()}
    known = [name for name, kind in kinds.items() if not kind.name.startswith("VAR_")]
    open_ended = inspect.Parameter.VAR_KEYWORD in kinds.values()
    if not open_ended or further is not None:
        core.check_keywords(keywords, known + (further or []) * open_ended, f"{name} does not take")
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise core.BadArgumentError(
            f"{name}: {error}. It takes {', '.join(known) or 'none'}."
        ) from None


def register(name: str, factory: _F | None = None, *, replace: bool = False) -> Any:
    """Makes a step of your own usable in strings. Without `factory`, it is a decorator.

    Args:
        name: What strings call it.
        factory: Takes the arguments in the string, and returns anything that `preprocess` takes.
        replace: Whether it may take the place of a step that has this name.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise core.ArgumentError(f"A step's name is a Python identifier, not {name!r}.")
    if factory is None:
        return functools.partial(register, name, replace=replace)
    if not callable(factory):
        raise core.ArgumentTypeError(
            f"register takes a function that returns a step, not {factory!r}."
        )
    if FACTORIES.get(name, factory) is not factory and not replace:
        raise core.ArgumentError(
            f"There is a step {name!r} already. Pass replace=True to replace it."
        )
    FACTORIES[name] = factory
    return factory
