"""What a step is, and the names by which strings refer to steps."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias, TypedDict, TypeVar, Unpack, get_args, get_origin

from feedline import core
from feedline.images.operations import Operation
from feedline.pipeline import BatchInfo

_P = ParamSpec("_P")
_F = TypeVar("_F", bound=Callable[..., Any])

Columns: TypeAlias = dict[str, Any]
KeyOrKeys: TypeAlias = str | Sequence[str] | None

FACTORIES: dict[str, Callable[..., Any]] = {}
"""What makes each step, by its name."""


class Keys(TypedDict, total=False):
    """Where a step reads and writes. `key` names both. Lists have the step work on several values."""

    key: KeyOrKeys
    inkey: str | Sequence[str]
    outkey: str | Sequence[str]


class ImageKeys(Keys, total=False):
    """`present` names bools that say which images exist: one leaf for all keys, or one for each."""

    present: KeyOrKeys


def resolved(
    keys: Keys, inkey: str | None = "image", outkey: str | None = "image"
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the keys to read and the keys to write, given a step's defaults."""
    both = keys.get("key")
    given = both not in (None, "")
    sources = as_keys(both if given else keys.get("inkey", inkey))
    targets = as_keys(both if given else keys.get("outkey", outkey))
    if len(sources) != len(targets) or len({*targets}) < len(targets):
        raise core.ArgumentError(f"Each of {sources} needs an outkey of its own, not {targets}.")
    return sources, targets


def as_keys(keys: Any) -> tuple[str, ...]:
    """Returns one key, or a list of at least one, as a tuple."""
    return tuple(map(as_key, keys if isinstance(keys, list | tuple) and keys else [keys]))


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
        function: Takes a dict that it may edit, and the step's context, and returns a dict. Nested
            values that it reads are at the top of that dict, under their keys.
        operations: What is done to each of `reads` to give the same one of `writes`.
        present: For each of `reads`, the key of the bools that say which images exist. Or none.
        optional: Further keys that it reads if the batch has them.
        is_random: Whether `function` draws from the seeds.
        is_copy: Whether it writes what it reads, unchanged.
        keeps: Says which keys may be left, for a step that removes some.
        origin: The factory that made it, with its arguments.
    """

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] | None = ()
    function: Callable[[Columns, BatchInfo], Columns] | None = None
    operations: tuple[Operation, ...] = ()
    present: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    is_random: bool = False
    is_copy: bool = False
    keeps: Callable[[str], bool] | None = None
    origin: "functools.partial[Any] | None" = None

    def __repr__(self) -> str:
        if self.origin is None:
            return str(getattr(self.function, "__name__", self.function))
        given = [
            *map(_shown, self.origin.args),
            *(f"{k}={_shown(v)}" for k, v in self.origin.keywords.items()),
        ]
        return f"{self.origin.func.__name__}({', '.join(given)})"


def _shown(argument: Any) -> str:
    """Statistics would fill a screen."""
    return "{...}" if isinstance(argument, Mapping) else repr(argument)


def on_leaves(
    function: Callable[[str, Any], Any],
    keys: Keys,
    inkey: str | None = "image",
    outkey: str | None = "image",
) -> Step:
    """Returns a step that writes `function(key, leaf)` for each key that it reads."""
    sources, targets = resolved(keys, inkey, outkey)

    def applied(batch: Columns, _: BatchInfo) -> Columns:
        pairs = zip(sources, targets, strict=True)
        return batch | {target: function(source, batch[source]) for source, target in pairs}

    return Step(sources, targets, applied)


def on_leaf(
    function: Callable[[Any], Any],
    keys: Keys,
    inkey: str | None = "image",
    outkey: str | None = "image",
) -> Step:
    """`on_leaves` for a function that takes only the leaf."""
    return on_leaves(lambda _, leaf: function(leaf), keys, inkey, outkey)


def image_step(keys: ImageKeys, *operations: Operation) -> Step:
    """Returns a step of these operations."""
    sources, targets = resolved(keys)
    present = () if keys.get("present") is None else as_keys(keys["present"])
    if isinstance(keys.get("present"), str):
        present *= len(sources)
    if present and len(present) != len(sources):
        raise core.ArgumentError(
            f"present must be one key, or a list with one for each of {sources}, not {present}."
        )
    return Step(sources, targets, operations=operations, present=present)


def built_in(factory: Callable[_P, Step]) -> Callable[_P, Step]:
    """Registers one of feedline's steps, and has it check the names of its arguments."""
    # Its `**keys` is annotated with Unpack of a TypedDict.
    rest = factory.__annotations__.get("keys")
    keys = [*get_args(rest)[0].__annotations__] if get_origin(rest) is Unpack else []

    @functools.wraps(factory)
    def checked(*arguments: _P.args, **keywords: _P.kwargs) -> Step:
        check_call(factory.__name__, factory, arguments, keywords, keys)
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
