"""TFDS's grammar of splits: `train[:80%]+validation`, `train[3shard]`, `all`."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from feedline import core

_TERM = re.compile(r"(?P<name>[\w-]+)(?:\[(?P<slice>[^\[\]]*)\])?")
_BOUND = re.compile(r"(?:(?P<value>-?[\d_.]+)(?P<unit>%|shard)?)?", re.ASCII)
_FORMS = "Splits look like train, train[:100], train[10%:20%], train[3shard], a+b or all."


class Range(NamedTuple):
    """The examples from `start` up to `stop` of one stored split."""

    name: str
    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class EvenSplit:
    """Part `index` of a split that is divided into `count` parts. It is accepted wherever a split is."""

    split: "Split"
    index: int
    count: int
    drop_remainder: bool = False

    def __str__(self) -> str:
        return f"{self.split} (part {self.index + 1} of {self.count})"


Split: TypeAlias = str | EvenSplit


def even_splits(split: Split, n: int, *, drop_remainder: bool = False) -> list[EvenSplit]:
    """Divides a split into `n` disjoint parts of nearly equal size, as `tfds.even_splits` does.

    Each term of a union such as `train+test` is divided separately, and its first `size % n` parts
    get one extra example.

    Args:
        split: The split to divide.
        n: The number of parts.
        drop_remainder: Whether to leave out the extra examples, so that all parts have the same
            size.

    Returns:
        The parts. Each can be passed wherever a split is expected.
    """
    count = core.as_integer("n", n, 1)
    return [EvenSplit(split, index, count, drop_remainder) for index in range(count)]


def resolve(split: Split, shard_lengths: Mapping[str, Sequence[int]]) -> list[Range]:
    """Returns the examples that `split` means, given the shards of each stored split."""
    if isinstance(split, EvenSplit):
        return [_part(whole, split) for whole in resolve(split.split, shard_lengths)]
    if type(split).__name__ == "_EvenSplit":  # What TFDS's own even_splits returns.
        fields = (getattr(split, field.name) for field in dataclasses.fields(EvenSplit))
        return resolve(EvenSplit(*fields), shard_lengths)
    if not isinstance(split, str):
        raise core.ArgumentTypeError(f"A split is a string, not {split!r}. {_FORMS}")
    ranges = []
    for term in split.split("+"):
        parsed = _TERM.fullmatch(re.sub(r"\s*([\[\]:])\s*", r"\1", term.strip()))
        if not parsed:
            raise core.ArgumentError(f"Cannot read the split {split!r} at {term!r}. {_FORMS}")
        name, text = parsed["name"], parsed["slice"]
        if name == "all" and name not in shard_lengths:
            if text is not None:
                raise core.ArgumentError(f"In {split!r}: 'all' takes no slice. Slice each split.")
            ranges += [Range(each, 0, sum(sizes)) for each, sizes in shard_lengths.items()]
        elif name not in shard_lengths:
            hint = core.did_you_mean(name, shard_lengths)
            raise core.UnknownNameError(f"There is no split {name!r}. {hint}")
        else:
            try:
                ranges.append(Range(name, *_bounds(text, shard_lengths[name])))
            except ValueError as error:
                raise core.ArgumentError(f"Cannot use the split {split!r}: {error}") from None
    return ranges


def _part(whole: Range, split: EvenSplit) -> Range:
    size, extra = divmod(whole.stop - whole.start, split.count)
    if split.drop_remainder:
        extra = 0
    start, stop = (whole.start + i * size + min(i, extra) for i in (split.index, split.index + 1))
    return Range(whole.name, start, stop)


def _bounds(text: str | None, shards: Sequence[int]) -> tuple[int, int]:
    total = sum(shards)
    if text is None:
        return 0, total
    values, unit = _parse_slice(text)
    start, stop = values
    if unit == "shard":
        # An end of 0 is the last shard's, as in TFDS, which is how [-1shard] works.
        start, stop = sum(shards[: start or 0]), sum(shards[: stop or None])
    elif unit == "%":
        if any(value is not None and abs(value) > 100 for value in values):
            raise ValueError("a percentage must be from -100 to 100.")
        start, stop = (None if v is None else round(v * total / 100) for v in values)
    if any(value is not None and abs(value) > total for value in (start, stop)):
        raise ValueError(f"[{text}] reaches past its {total} examples.")
    chosen = range(total)[start:stop]
    return chosen.start, max(chosen.start, chosen.stop)


def _parse_slice(text: str) -> tuple[list[Any], str | None]:
    """Returns the two ends of a slice, None where one is left out, and their unit."""
    bounds = [_BOUND.fullmatch(bound) for bound in text.split(":")]
    matched = [bound for bound in bounds if bound]
    if len(bounds) > 2 or len(matched) < len(bounds) or not text.strip(":"):
        raise ValueError(f"[{text}] is not a slice. {_FORMS}")
    # One end's unit holds for both.
    unit, *others = {bound["unit"] for bound in matched} - {None} or {None}
    if others:
        raise ValueError(f"[{text}] mixes percent and shards.")
    number = float if unit == "%" else int
    try:
        values = [number(bound["value"]) if bound["value"] else None for bound in matched]
    except ValueError:
        raise ValueError(f"[{text}] holds a malformed number. {_FORMS}") from None
    if len(values) == 2:
        return values, unit
    if unit != "shard" or values[0] is None:
        raise ValueError(
            f"[{text}] needs a colon. Only a shard can be selected without one. {_FORMS}"
        )
    return [values[0], values[0] + 1], unit
