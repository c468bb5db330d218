"""The `Step` class, helpers that build steps, and the registry of steps by name."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import (
    Any,
    ParamSpec,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    get_origin,
)

from feedline import core
from feedline.images.operations import Like, Operation, like_torchvision
from feedline.pipeline import BatchInfo

_P = ParamSpec("_P")
_F = TypeVar("_F", bound=Callable[..., Any])

Columns: TypeAlias = dict[str, Any]
KeyOrKeys: TypeAlias = str | Sequence[str] | None

FACTORIES: dict[str, Callable[..., Any]] = {}
"""Maps the name of each step to the function that builds it."""


class Keys(TypedDict, total=False):
    """The keys that a step reads and writes. `key` sets both. A list applies the step to several values."""

    key: KeyOrKeys
    inkey: str | Sequence[str]
    outkey: str | Sequence[str]


class ImageKeys(Keys, total=False):
    """Adds `present`, the key or keys of bools that say which images exist, and whose pixels to give."""

    present: KeyOrKeys
    like: Like | None


@dataclasses.dataclass(frozen=True)
class Following:
    """The arguments of `follow`."""

    image: str | None = None
    boxes: tuple[str, ...] | None = None
    masks: tuple[str, ...] | None = None
    keypoints: tuple[str, ...] = ()
    per_object: tuple[str, ...] | None = None
    flip_order: Sequence[int] | None = None
    mask_fill: float = 0
    map: str | None = None


def resolved(
    keys: Keys, inkey: str | None = "image", outkey: str | None = "image"
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the keys to read and the keys to write, given a step's defaults."""
    both = keys.get("key")
    given = both not in (None, "")
    sources = as_keys(both if given else keys.get("inkey", inkey))
    targets = as_keys(both if given else keys.get("outkey", outkey))
    if len(sources) != len(targets) or len({*targets}) < len(targets):
        raise core.ArgumentError(
            f"Each of the keys {sources} needs an outkey of its own, but the outkeys are {targets}."
        )
    return sources, targets


def as_keys(keys: Any) -> tuple[str, ...]:
    """Returns one key, or a list of at least one, as a tuple."""
    return tuple(map(as_key, keys if isinstance(keys, list | tuple) and keys else [keys]))


def as_key(key: Any) -> str:
    """Returns `key`, and raises if it is missing or is not a string."""
    if not isinstance(key, str):
        raise core.ArgumentTypeError(
            f"A key must be given as a string, such as key='text', not {key!r}."
        )
    return key


@dataclasses.dataclass(frozen=True, repr=False)
class Step:
    """One preprocessing step, as returned by functions such as `resize`. Pass it to `preprocess`.

    You do not need to construct a `Step`, because `preprocess` also accepts any function of a batch.

    An image step has `operations`, and any other step has a `function`. If a step has both, they give
    the same result, and the function is used when the input is a `Ragged`.

    Attributes:
        reads: The keys that the step requires.
        writes: The keys that the step sets, or None if it may set any key.
        function: Takes a dict, which it may modify, and a `BatchInfo`, and returns a dict. The nested
            values that it reads are at the top level of the dict, under their full keys.
        operations: The image operations that turn each key of `reads` into the matching key of
            `writes`.
        present: For each key of `reads`, the key of the bools that say which images exist. It is empty
            if all images exist.
        optional: Further keys that the step reads if the batch has them.
        is_random: Whether `function` uses the rows' seeds.
        is_copy: Whether the step writes its inputs unchanged.
        may_decode: Whether it gives pixels for some encoded inputs, which a later `decode` then accepts.
        following: The labels that move with the image. A step that has nothing else names them for
            the later steps.
        hides_moves: Whether `function` moves images in a way that labels cannot follow.
        ends_following: Whether the boxes must be named again after the step.
        keeps: For a step that removes keys, a function that tells whether a key may remain.
        origin: The function that built the step, with its arguments. It is used for `repr` and
            pickling.
        file_digest: A digest of the file that the step was built from, which a copy reads again.
    """

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] | None = ()
    function: Callable[[Columns, BatchInfo], Columns] | None = None
    operations: tuple[Operation, ...] = ()
    present: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    is_random: bool = False
    is_copy: bool = False
    may_decode: bool = False
    following: Following = dataclasses.field(default_factory=Following)
    hides_moves: bool = False
    ends_following: bool = False
    keeps: Callable[[str], bool] | None = None
    origin: "functools.partial[Any] | None" = None
    file_digest: str | None = None

    @property
    def moves(self) -> bool:
        """Whether it may change where things lie in an image."""
        return self.hides_moves or any(each.moves for each in self.operations)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return (self.origin, ()) if self.origin else super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        if self.origin is None:
            return str(getattr(self.function, "__name__", self.function))
        given = [
            *map(_shown, self.origin.args),
            *(f"{k}={_shown(v)}" for k, v in self.origin.keywords.items()),
        ]
        return f"{self.origin.func.__name__}({', '.join(given)})"


def _shown(argument: Any) -> str:
    """Returns an argument's `repr`, but abbreviates dicts and tokenizers, which fill the screen."""
    if hasattr(argument, "apply_chat_template") or hasattr(argument, "eos_id"):
        return f"<{type(argument).__name__}>"  # With an address in it, no scan would be reused.
    return "{...}" if isinstance(argument, Mapping) else core.redacted(repr(argument))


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
    """Returns a step that applies these image operations."""
    sources, targets = resolved(keys)
    present = () if keys.get("present") is None else as_keys(keys["present"])
    if isinstance(keys.get("present"), str):
        present *= len(sources)
    if present and len(present) != len(sources):
        raise core.ArgumentError(
            f"present must be one key, or a list with one for each of {sources}, not {present}."
        )
    core.check_choice("like", keys.get("like"), [*get_args(Like), None])
    if keys.get("like") == "torchvision":
        operations = tuple(each for given in operations for each in like_torchvision(given))
    return Step(sources, targets, operations=operations, present=present)


def built_in(factory: Callable[_P, Step]) -> Callable[_P, Step]:
    """Registers one of feedline's steps, and makes it check its arguments' names. The signature is kept."""
    # Its `**keys` is annotated with Unpack of a TypedDict.
    rest = factory.__annotations__.get("keys")
    keys = [*get_args(rest)[0].__annotations__] if get_origin(rest) is Unpack else None

    @functools.wraps(factory)
    def checked(*arguments: _P.args, **keywords: _P.kwargs) -> Step:
        check_call(factory.__name__, factory, arguments, keywords, keys)
        origin = functools.partial(checked, *arguments, **keywords)
        return dataclasses.replace(factory(*arguments, **keywords), origin=origin)

    FACTORIES[factory.__name__] = checked
    return checked


def made_like(step: Step, like: Like | None) -> Step:
    """Returns a built-in step as if it had been given `like`, unless it has been."""
    if not (like and step.origin) or "like" in step.origin.keywords:
        return step
    own = inspect.signature(step.origin.func).parameters.get("like")
    if own and own.annotation == Like | None:  # That of `log_mel` is not about pixels.
        return step.origin(like=like)  # type: ignore[no-any-return]
    other = step.origin(like=like) if step.operations else step
    return step if other.operations == step.operations else other


def check_call(
    name: str, factory: Any, arguments: Any, keywords: Any, further: list[str] | None = None
) -> None:
    """Raises if `factory` does not take these arguments. `further` limits what its `**` accepts."""
    signature = inspect.signature(factory)
    kinds = {each.name: each.kind for each in signature.parameters.values()}
    known = [name for name, kind in kinds.items() if not kind.name.startswith("VAR_")]
    open_ended = inspect.Parameter.VAR_KEYWORD in kinds.values()
    if not open_ended or further is not None:
        core.check_keywords(keywords, known + (further or []) * open_ended, f"{name} does not take")
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise core.ArgumentTypeError(
            f"{name}: {error}. It takes {', '.join(known) or 'none'}."
        ) from None


def register(name: str, factory: _F | None = None, *, replace: bool = False) -> Any:
    """Registers your own preprocessing step under a name, so that strings can use it.

    Args:
        name: The step's name in strings. It must be a Python identifier.
        factory: A function that takes the arguments written in the string, and returns anything that
            `preprocess` accepts. Leave it out to use `register` as a decorator.
        replace: Whether to replace an existing step of this name. If false, that is an error.

    Returns:
        `factory`, or a decorator if `factory` is None.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise core.ArgumentError(f"A step's name must be a Python identifier, not {name!r}.")
    if factory is None:
        return functools.partial(register, name, replace=replace)
    if not callable(factory):
        raise core.ArgumentTypeError(
            f"register takes a function that returns a step, not {factory!r}."
        )
    if FACTORIES.get(name, factory) is not factory and not replace:
        raise core.ArgumentError(
            f"A step named {name!r} already exists. Pass replace=True to replace it."
        )
    FACTORIES[name] = factory
    return factory
