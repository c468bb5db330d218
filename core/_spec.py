"""The description of one leaf of a source's batches."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from feedline.core._arguments import as_integer, check_choice
from feedline.core._errors import ArgumentError, ArgumentTypeError

Meaning: TypeAlias = Literal[
    "image", "mask", "boxes", "label", "text", "json", "chat", "audio", "video"
]


@dataclasses.dataclass(frozen=True, repr=False)
class Spec:
    """What one leaf holds in each row. `source.spec` is a nest like a batch, with a `Spec` for each leaf.

    Attributes:
        dtype: The dtype of the values, in any form that NumPy takes. It is `object` for strings.
        shape: The shape of one row, with None for a size that varies.
        meaning: "image", "mask", "boxes", "label", "text", "json", "chat", "audio", "video", or None
            if unknown. A chat is tokenized. An image, a sound or a video whose dtype is `object` is
            still encoded. Boxes are ymin, xmin, ymax and xmax, as fractions of the image, on the last
            axis or in four leaves with those names.
        class_names: The name of each class number, for a label or a mask. Empty if unknown.
        fill: The value that stands for padding or a missing value. None means 0, or `b""`.
        orient: Whether decoding turns these image files upright, as their EXIF orientation says. It is
            None for rows from several sources that disagree.
        sample_rate: The number of samples per second that the source declares for a sound, or None.
        ragged_rank: The number of `Ragged` levels around the values. They are the first axes of `shape`.
        item_rank: If not 0, the values are an object array of arrays with this many axes, as images of
            varying size are. They are the last axes of `shape`.
        sparse: Whether the values are a `Sparse`.

    Examples:
        >>> Spec("uint8", (None, None, 3), "image", item_rank=3)
        Spec(uint8[?, ?, 3], image)
        >>> Spec("int64", meaning="label", class_names=["cat", "dog"])
        Spec(int64, label, 2 classes)
    """

    dtype: Any
    shape: tuple[int | None, ...] = ()
    meaning: Meaning | None = None
    _: dataclasses.KW_ONLY
    class_names: Sequence[str] = ()
    fill: Any = None
    orient: bool | None = False
    sample_rate: int | None = None
    ragged_rank: int = 0
    item_rank: int = 0
    sparse: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.class_names, str) or not isinstance(self.shape, Iterable):
            raise ArgumentTypeError(
                f"shape and class_names must be sequences, not {self.shape!r} and {self.class_names!r}."
            )
        shape = tuple(n if n is None else as_integer("A size", n, 0) for n in self.shape)
        fill = self.fill.tolist() if isinstance(self.fill, np.generic | np.ndarray) else self.fill
        fill = fill.encode(errors="surrogateescape") if isinstance(fill, str) else fill
        vars(self).update(
            dtype=np.dtype(self.dtype), shape=shape, class_names=tuple(self.class_names), fill=fill
        )
        check_choice("meaning", self.meaning, [*get_args(Meaning), None])
        check_choice("orient", self.orient, [False, True, None])
        ragged = as_integer("ragged_rank", self.ragged_rank, 0, len(shape))
        as_integer("item_rank", self.item_rank, 0, len(shape) - ragged)
        if shape[:ragged] != (None,) * ragged:
            raise ArgumentError(f"The first {ragged} sizes of {shape} are ragged, so must be None.")

    def replace(self, **fields: Any) -> Self:
        """Returns a copy with other values for these attributes."""
        return dataclasses.replace(self, **fields)

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        kind = "ragged " if self.ragged_rank else "sparse " if self.sparse else ""
        words = [
            f"{kind}{'bytes' if self.dtype == object else self.dtype}{sizes and f'[{sizes}]'}",
            self.meaning,
            self.orient and "upright",
            self.sample_rate and f"{self.sample_rate} Hz",
            self.class_names and f"{len(self.class_names):,} classes",
            self.fill is not None and f"fill={self.fill!r}",
        ]
        return ", ".join(str(word) for word in words if word)

    def __repr__(self) -> str:
        return f"Spec({self})"
