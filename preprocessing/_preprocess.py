"""Joins preprocessing steps into a transform for a Loader."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, get_args

import numpy as np

from feedline import core, pipeline
from feedline.core import batches, nest, paths
from feedline.images.operations import Kind, Like, pad_if_smaller
from feedline.pipeline import BatchInfo
from feedline.preprocessing import _image_leaves, _parse
from feedline.preprocessing._following import Follower
from feedline.preprocessing._step import FACTORIES, Columns, Following, Step, check_call, made_like


def preprocess(
    *steps: "str | Step | Callable[..., Any]", like: Like | None = None, fuse: bool = True
) -> "Preprocess":
    """Returns a transform for a `Loader` that applies the given preprocessing steps in order.

    Args:
        *steps: Each is a string of steps in big_vision's syntax, such as `"decode|resize(224)"`; a step
            from this package, such as `resize(224)`; another `Preprocess`; or your own function, which
            takes `(batch, info)` or `(batch)` and returns a batch.
        like: Whose pixels and geometry the image steps give: "tensorflow", the default, or
            "torchvision" on Pillow 13. A step's own `like` takes precedence.
        fuse: Whether consecutive image steps run in one native call. This is faster, and does not
            change the result.

    Raises:
        FeedlineError: A step or an argument is unknown or invalid, or a step reads a key that an
            earlier step removes.

    Examples:
        >>> transform = preprocess("resize(2)|value_range(0, 1)|keep('image')")
        >>> transform({"image": np.full((1, 4, 4, 1), 51, np.uint8), "id": [7]})["image"].ravel()
        array([0.2, 0.2, 0.2, 0.2], dtype=float32)
    """
    core.check_choice("like", like, [*get_args(Like), None])
    return Preprocess(tuple(made_like(x, like) for each in steps for x in _steps_of(each)), fuse)


class Preprocess:
    """A sequence of preprocessing steps that is called on a batch. Create one with `preprocess`.

    Provided that your own steps are, it is free of side effects, thread-safe and picklable.

    Attributes:
        steps: The list of steps, in the order given, before any are fused.
    """

    def __init__(self, steps: tuple[Any, ...], fuse: bool) -> None:
        self.steps = [step for given in steps for step in _steps_of(given)]
        self._fuse = fuse
        _check_keys(self.steps)
        self._plan = _planned(self.steps, fuse)
        self._clips = {key for step in self.steps if step.may_decode for key in step.writes or ()}

    def __call__(
        self, batch: core.Batch, info: BatchInfo | None = None, *, seed: int | None = None
    ) -> core.Batch:
        """Applies the steps to a batch, and returns a new batch.

        Args:
            batch: The input, which is not modified. The built-in steps require a dict.
            info: The `BatchInfo` that a `Loader` passes to its transform.
            seed: The seed for random steps, when there is no `info`.
        """
        return self._applied(batch, info or self._context(batch, seed))[0]

    def _applied(
        self, batch: core.Batch, context: BatchInfo, traced: bool = False
    ) -> tuple[core.Batch, Follower]:
        follower = Follower([step for step, _, _ in self._plan], context, traced)
        for place, (step, name, stream) in enumerate(self._plan):
            if step.origin and not isinstance(batch, dict):
                raise core.ArgumentTypeError(
                    f"{name} takes a dict, but the batch is a {type(batch).__name__}. Put a step such as "
                    f"`lambda batch: {{'image': batch}}` before it."
                )
            nested = _nested_values(step, name, batch)
            try:
                follower.begin(place, batch)
                own = context.reseeded(stream) if stream else context
                if self._clips and self._clips.issuperset(step.reads):
                    step = _unless_decoded(step, batch | nested)
                batch = _run(step, batch, nested, own, follower)
            except Exception as error:
                error.add_note(f"In the step {name}.")
                raise
            if batch is None:
                raise core.ArgumentTypeError(
                    f"The step {name} returned None. It must return a batch."
                )
        return batch, follower

    def __reduce__(self) -> tuple[Any, ...]:
        digests = [step.file_digest for step in self.steps]
        return _rebuilt, ([step.origin or step for step in self.steps], self._fuse, digests)

    def __str__(self) -> str:
        return "|".join(map(repr, self.steps))

    def __repr__(self) -> str:
        return f"preprocess({str(self)!r})"

    def _strings_consumed(self) -> frozenset[str]:
        first = self.steps[0].function if self.steps else None
        return pipeline.strings_consumed(first._function if type(first) is _UsersStep else None)

    def _context(self, batch: core.Batch, seed: int | None) -> BatchInfo:
        for step in self.steps if seed is None else ():
            if (step.origin and step.is_random) or any(each.is_random for each in step.operations):
                raise core.ArgumentError(
                    f"{step} is random, so it needs a seed. Pass seed=, or use these steps as a Loader's "
                    "transform."
                )
        leaves, read = [*nest.flatten(batch)], {key for step in self.steps for key in step.reads}
        for place, (key, leaf) in enumerate(leaves):
            single = isinstance(leaf, bytes | str) or not getattr(
                leaf, "ndim", hasattr(leaf, "__len__")
            )
            if single and (key in read or not (place or hasattr(leaf, "__len__"))):
                raise core.ArgumentTypeError(
                    f"The steps take a batch, and {key!r} is a single {type(leaf).__name__}. For one "
                    "example, give each value a batch axis, as in {'image': [file]} or pixels[None]."
                )
        rows = np.arange(len(leaves[0][1]) if leaves else 0)
        return BatchInfo(
            0, rows, rows, core.as_integer("seed", seed or 0, 0, 2**64 - 1), lambda _: rows
        )


def traced(transform: Preprocess, batch: core.Batch, info: BatchInfo | None = None) -> Columns:
    """Applies the steps, and adds under "_moves" how they moved each image. The default seed is 0."""
    result, follower = transform._applied(batch, info or transform._context(batch, 0), True)
    moves = {"_moves": np.concatenate(follower.moves, 1)}
    return result | moves if isinstance(result, dict) else result


def decoded_keys(transform: Preprocess) -> list[str]:
    """Returns the input keys that the steps decode. A `DataSource` must list them in `skip_decode`."""
    keys: list[str] = []
    for step in reversed(transform.steps):
        written = step.writes or ()
        if step.operations and step.operations[0].kind == Kind.DECODE:
            keys = [*step.reads, *(key for key in keys if key not in written)]
        elif step.is_copy:
            for source, target in zip(step.reads, written, strict=True):
                copied = [key for key in keys if paths.within(key, target)]
                others = [key for key in keys if key not in copied]
                keys = [*(source + key.removeprefix(target) for key in copied), *others]
    return [*dict.fromkeys(keys)]


def _nested_values(step: Step, name: str, batch: Any) -> Columns:
    """Checks that the batch has the keys that a step needs, and returns the values in nested dicts."""
    nested = {}
    for key in (*step.reads, *step.present, *step.optional):
        path = paths.find(batch, key)
        if path is None and key not in step.optional:
            raise _no_such_key(name, key, paths.every_key(batch))
        if path and len(path) > 1:
            nested[key] = paths.get(batch, path)
    return nested


def _run(step: Step, batch: Any, nested: Columns, info: BatchInfo, follower: Follower) -> Any:
    """Runs one step. The nested values that it reads are first copied to the top level, under their keys.

    A step that reads a nested value also writes into nested dicts. Any other step writes at the top
    level, even if the key contains "/", as big_vision's steps do.
    """
    flat, moves = {**batch, **nested} if isinstance(batch, dict) else batch, None
    if step.function and (not step.operations or any(_is_ragged(flat[k]) for k in step.reads)):
        flat = step.function(flat, info)
    elif step.writes:
        leaves, moves = _image_leaves.apply(
            step, flat, info, follower.adapted, follower.needs_moves
        )
        flat |= dict(zip(step.writes, leaves, strict=True))
    if not nested:
        batch = flat
    elif step.writes is None:
        batch = {key: value for key, value in flat.items() if key not in nested}
    else:
        for key in step.writes:
            batch = paths.with_value(batch, paths.place_for(batch, key), flat[key])
    return follower.moved(batch, moves) if step.moves else batch


def _unless_decoded(step: Step, batch: Columns) -> Step:
    """Returns a step that leaves out its decoding to RGB, if its inputs are pixels already."""
    first, *rest = step.operations or [None]
    to_rgb = first and first.kind == Kind.DECODE and first.numbers[0] in (0, 3)
    if not (first and to_rgb and first.dtype == "uint8"):
        return step
    leaves = (batch[key] for key in step.reads)
    if any(leaf.dtype == object and not batches.holds_arrays(leaf) for leaf in leaves):
        return step
    # An operation that changes nothing keeps the others at their places.
    return dataclasses.replace(step, operations=(pad_if_smaller(1, "both", 0), *rest))


def _is_ragged(leaf: Any) -> bool:
    """Whether a leaf is a Ragged of 3-D rows, which may be empty and so cannot be treated as images."""
    return isinstance(leaf, core.Ragged) and leaf.ndim == 4


def _rebuilt(origins: list[Any], fuse: bool, digests: list[str | None]) -> Preprocess:
    steps = tuple(each if isinstance(each, Step) else each() for each in origins)
    for step, digest in zip(steps, digests, strict=True):
        if step.file_digest != digest:
            raise core.FileChangedError(
                f"The file of the step {step!r} has changed since the step was made, so another "
                "process would compute other values. Restore the file, or make the step again."
            )
    return Preprocess(steps, fuse)


def _steps_of(given: Any) -> Iterator[Step]:
    if isinstance(given, str):
        for call in _parse.parse(given):
            yield from _steps_of(_made(call))
    elif isinstance(given, Preprocess):
        yield from given.steps
    elif isinstance(given, Step):
        yield given
    elif any(given is factory for factory in FACTORIES.values()):
        raise core.ArgumentTypeError(
            f"{given.__name__} is a function that returns a step. Call it: {given.__name__}(...)."
        )
    elif callable(given):
        yield Step(writes=None, function=_UsersStep(given), is_random=True)
    else:
        raise core.ArgumentTypeError(f"A step is a string or a function of a batch, not {given!r}.")


def _made(call: _parse.Call) -> Any:
    if call.name not in FACTORIES:
        hint = core.did_you_mean(call.name, FACTORIES)
        raise core.UnknownNameError(f"There is no step {call.name!r}. {hint}")
    try:
        if not hasattr(factory := FACTORIES[call.name], "__wrapped__"):
            check_call(call.name, factory, call.arguments, call.keywords)
        arguments = (_made(x) if isinstance(x, _parse.Call) else x for x in call.arguments)
        return factory(*arguments, **call.keywords)
    except (core.ArgumentError, core.ArgumentTypeError) as error:
        raise type(error)(f"In {call.text}: {error}") from None


class _UsersStep:
    """A function of `(batch, info)` or of `(batch)`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_info = pipeline.takes_info(function)

    def __call__(self, batch: Columns, info: BatchInfo) -> Any:
        return self._function(batch, info) if self._takes_info else self._function(batch)

    def __repr__(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)


def _no_such_key(step: object, key: str, known: Any) -> core.UnknownNameError:
    return core.UnknownNameError(
        f"{step} needs the key {key!r}, which the batch lacks. {core.did_you_mean(key, known)}"
    )


def _check_keys(steps: list[Step]) -> None:
    """Raises if a step reads a key that an earlier step removed, or an image in the wrong layout."""
    for number, step in enumerate(steps):
        for key in (*step.reads, *step.present):
            for earlier in reversed(steps[:number]):
                needs_it = (step.operations or step.ends_following) and key in (
                    earlier.writes or ()
                )
                if needs_it and earlier.origin and earlier.origin.func.__name__ == "views":
                    raise core.ArgumentError(f"{step} cannot take a tuple. Move it into {earlier}.")
                if needs_it and Kind.CHANNELS_FIRST in (each.kind for each in earlier.operations):
                    raise core.ArgumentError(
                        f"{step} needs the channels on the last axis. Move {earlier} after it."
                    )
                if earlier.writes is None or any(paths.overlap(key, k) for k in earlier.writes):
                    break
                if earlier.keeps and not earlier.keeps(key):
                    left = [*filter(earlier.keeps, earlier.origin.args)] if earlier.origin else []
                    hint = f" {core.did_you_mean(key, left)}" if left else ""
                    raise core.UnknownNameError(
                        f"{step} needs the key {key!r}, which {earlier} removes.{hint}"
                    )


def _planned(steps: list[Step], fuse: bool) -> list[tuple[Step, str, int]]:
    """Returns each step or fused group of steps to run, with its name and its random stream's number.

    The random image operations are numbered in order, and so, separately, are the random functions.
    Adding a step that is not random therefore changes no other step's draws. Resumed runs rely on this.
    """
    plan: list[tuple[Step, str, int]] = []
    operations, functions = itertools.count(), itertools.count()
    for step in _with_presence(_with_following(steps)):
        coin = next(operations) if any(each.chance < 1 for each in step.operations) else 0
        chain = tuple(
            o._replace(stream=next(operations) if o.draws else 0, coin=coin)
            for o in step.operations
        )
        name, following = repr(step), step.following
        if fuse and plan and _continues(plan[-1][0], step):
            step, earlier, _ = plan.pop()
            chain, name = step.operations + chain, f"{earlier}|{name}"
        stream = next(functions) if step.is_random else 0
        plan.append(
            (dataclasses.replace(step, operations=chain, following=following), name, stream)
        )
    return plan


def _with_following(steps: list[Step]) -> Iterator[Step]:
    """Replaces each `follow` with the `following` of the steps after it."""
    following, ended = Following(), None
    for step in steps:
        if not (step.function or step.operations):
            following, ended = step.following, None
            continue
        if ended and step.moves:
            raise core.ArgumentError(
                f"The boxes of {ended} would not follow {step}. Convert them after the image steps, or "
                "to 'yxyx' and then name them with follow(boxes=)."
            )
        ended = step if step.ends_following else ended
        yield dataclasses.replace(step, following=following)


def _with_presence(steps: Iterator[Step]) -> Iterator[Step]:
    """Copies a step's `present` to the image steps that directly follow it on the same keys."""
    last = Step()
    for step in steps:
        inherits = (
            last.present and not step.present and step.operations and step.reads == last.writes
        )
        last = dataclasses.replace(step, present=last.present, function=None) if inherits else step
        yield last


def _continues(first: Step, second: Step) -> bool:
    """Whether `second` can be fused with `first`."""
    # A chain takes numbers for only one operation, and they describe the image before any move.
    takes_numbers = any(x.given or x.kind == Kind.SSD_CROP for x in second.operations)
    if first.moves and (takes_numbers or first.following != second.following):
        return False
    return (
        bool(first.operations and second.operations)
        and not first.function
        and first.writes == second.reads == second.writes
        and first.present == second.present
        and first.operations[-1].kind != Kind.CHANNELS_FIRST
        and second.operations[0].kind != Kind.DECODE
    )
