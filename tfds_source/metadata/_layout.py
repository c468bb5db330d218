"""How each leaf of a feature tree is laid out in a tf.Example."""

import dataclasses
import fnmatch
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.tfds_source import features as f

# The keys that DataSource adds to every example. They are not stored.
IDS = ("tfds_id", "_id")


class Part(NamedTuple):
    """One stored array of a leaf, as it is for one value of that leaf.

    Attributes:
        key: Its name in the tf.Example, or the start of its names if sequences nest around it.
    """

    key: str
    dtype: np.dtype[Any]
    shape: f.Shape


@dataclasses.dataclass(frozen=True)
class Leaf:
    """An innermost feature: one that is not a dict or a sequence.

    Attributes:
        path: The keys that lead to it. A key may itself contain a "/".
        feature: The feature.
        lengths: The length of each enclosing sequence, outermost first.
        custom_class: The feature's custom class, or that of the nearest enclosing feature that has
            one.
        found: For a `Custom` feature, whose layout is not described, the parts that its records show.
    """

    path: tuple[str, ...]
    feature: f.Feature
    lengths: f.Shape
    custom_class: str | None
    found: tuple[Part, ...] = dataclasses.field(default=(), repr=False)

    @property
    def name(self) -> str:
        """The path, joined with "/"."""
        return "/".join(self.path)

    @property
    def labels(self) -> f.ClassLabel | None:
        """The classes of a label or a mask."""
        labels = getattr(self.feature, "labels", self.feature)
        return labels if isinstance(labels, f.ClassLabel) else None

    @functools.cached_property
    def is_file(self) -> bool:
        """Whether it is stored as an image or audio file."""
        return isinstance(self.feature, f.Image) or getattr(self.feature, "lazy_decode", False)

    @functools.cached_property
    def encoded(self) -> bool:
        """Whether it is stored as bytes that need decoding."""
        return self.is_file or getattr(self.feature, "encoding", "none") != "none"

    @functools.cached_property
    def parts(self) -> list[Part]:
        """What is stored for it: its values, and then their shape where that must be stored."""
        feature = self.feature
        if isinstance(feature, f.Custom):
            return [*self.found]
        if not self.encoded:
            return [Part(self.name, feature.dtype, feature.shape)]
        if isinstance(feature, f.Tensor) and feature.shape.count(None) > 1:
            return [
                Part(f"{self.name}/value", np.dtype(object), ()),
                Part(f"{self.name}/shape", np.dtype(np.int32), (len(feature.shape),)),
            ]
        return [Part(self.name, np.dtype(object), ())]

    def check_storable(self) -> None:
        """Raises if the shape has unknown sizes that cannot be recovered from a flat list of values."""
        for part in self.parts:
            around = self.lengths.count(None) if len(self.lengths) == 1 else len(self.lengths)
            if None in part.shape and around + part.shape.count(None) > 1:
                raise core.DataError(
                    f"Feature {self.name!r} has the shape {self.lengths + part.shape}, with more "
                    "than one unknown size, which TFDS stores only with encoding='bytes' or 'zlib'."
                )

    def matches(self, pattern: str) -> bool:
        """Whether a name or a glob names this leaf, or a feature around it."""
        names = ("/".join(self.path[:end]) for end in range(1, len(self.path) + 1))
        return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names)


def flat_values_key(part: Part) -> str:
    """Returns the name of the values of a part within nested sequences."""
    return f"{part.key}/ragged_flat_values"


def row_lengths_key(part: Part, level: int) -> str:
    """Returns the name of the lengths of the sequences at `level`, where 0 is the second."""
    return f"{part.key}/ragged_row_lengths_{level}"


def leaves(
    feature: f.Feature,
    path: tuple[str, ...] = (),
    lengths: f.Shape = (),
    custom_class: str | None = None,
) -> Iterator[Leaf]:
    """Yields the leaves of a feature tree."""
    custom_class = feature.custom_class or custom_class
    if isinstance(feature, f.FeaturesDict):
        for key, child in feature.items():
            yield from leaves(child, (*path, key), lengths, custom_class)
    elif isinstance(feature, f.Sequence):
        yield from leaves(feature.feature, path, (*lengths, feature.length), custom_class)
    else:
        yield Leaf(path, feature, lengths, custom_class)


def as_patterns(argument: str, value: str | Iterable[str] | None) -> tuple[str, ...]:
    """Returns one name, any collection of them, or None, as a tuple."""
    if value is None:
        return ()
    several = isinstance(value, Iterable) and not isinstance(value, str)
    patterns: tuple[Any, ...] = tuple(value) if several else (value,)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise core.ArgumentTypeError(f"{argument} takes features' names, not {value!r}.")
    return patterns
