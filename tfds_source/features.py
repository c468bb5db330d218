"""Classes that describe the features of a dataset's examples, named as in `tfds.features`.

`info.features` is made of these, and `write_dataset` takes them as its `features`.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from feedline import core

__all__ = [
    "Audio",
    "BBoxFeature",
    "ClassLabel",
    "Custom",
    "Dataset",
    "Feature",
    "FeaturesDict",
    "Image",
    "LabeledImage",
    "Scalar",
    "Sequence",
    "Shape",
    "Tensor",
    "Text",
    "Translation",
    "TranslationVariableLanguages",
    "Video",
]

Shape: TypeAlias = tuple[int | None, ...]
"""A tuple of sizes, with None for a size that varies between examples."""


def _as_shape(shape: Iterable[int | None]) -> Shape:
    if not isinstance(shape, Iterable):
        raise core.ArgumentTypeError(
            f"A shape must be a tuple of sizes, with None for a size that varies, not {shape!r}."
        )
    return tuple(
        None if size in (None, -1) else core.as_integer("A size", size, 0) for size in shape
    )


def dtype_name(dtype: np.dtype[Any]) -> str:
    """Returns a dtype as features.json spells it."""
    return "string" if dtype.kind == "O" else dtype.name


class Feature:
    """The base class of all features.

    Attributes:
        shape: The shape of one example's value, with None for a size that varies. For a dict of
            features, it is a dict of shapes.
        dtype: A NumPy dtype, which is `object` for strings. For a dict of features, it is a dict of
            dtypes.
        doc: The feature's description, or "".
        custom_class: The class name in `features.json`, if it is not one of TFDS's own classes.
        spec_notes: The `meaning` or `orient` of its `Spec`, where TFDS's classes cannot say them.
    """

    shape: Any
    dtype: Any
    doc: str = ""
    custom_class: str | None = None
    spec_notes: Mapping[str, Any] = {}

    @property
    def np_dtype(self) -> Any:
        """The same as `dtype`, under TFDS's name."""
        return self.dtype

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={dtype_name(self.dtype)})"


class Tensor(Feature):
    """An array of numbers, bools or strings.

    Args:
        shape: The shape, with None for a size that varies. More than one None needs an `encoding`.
        dtype: Any integer, float, bool or string dtype. Without an encoding, floats are stored as
            float32.
        encoding: "none" stores a list of values, "bytes" stores the array's raw bytes, and "zlib"
            compresses those bytes.
        optional: Whether an example may lack the feature. It then reads as the dtype's minimum.
        doc: A description.
    """

    def __init__(
        self,
        shape: Iterable[int | None],
        dtype: Any,
        *,
        encoding: str = "none",
        optional: bool = False,
        doc: str = "",
    ) -> None:
        self.shape = _as_shape(shape)
        self.dtype = core.as_dtype(dtype)
        self.encoding = str(getattr(encoding, "value", encoding)).lower()
        self.optional = optional
        self.doc = doc
        core.check_choice("encoding", self.encoding, ["none", "bytes", "zlib"])
        if self.encoding != "none" and self.dtype.kind == "O":
            raise core.ArgumentError(f"Strings cannot have the encoding {encoding!r}.")


class Scalar(Tensor):
    """A single number or bool.

    Args:
        dtype: Any integer, float or bool dtype. Floats are stored as float32.
        optional: Whether an example may lack the feature. It then reads as the dtype's minimum.
        doc: A description.
    """

    def __init__(self, dtype: Any, *, optional: bool = False, doc: str = "") -> None:
        super().__init__((), dtype, optional=optional, doc=doc)


class Text(Tensor):
    """A single string, which is read as UTF-8 `bytes`.

    Args:
        doc: A description.
    """

    def __init__(self, *, doc: str = "") -> None:
        super().__init__((), object, doc=doc)


class ClassLabel(Tensor):
    """A class number, as int64. An unlabelled example has -1.

    Args:
        num_classes: The number of classes. It is not needed if `names` is given.
        names: The name of each class, in order.
        doc: A description.

    Attributes:
        num_classes: The number of classes.
    """

    def __init__(
        self, *, num_classes: int | None = None, names: Iterable[str] | None = None, doc: str = ""
    ) -> None:
        super().__init__((), np.int64, doc=doc)
        self._numbers: dict[str, int] = {}
        listed = [] if names is None else [str(name) for name in names]
        for number, name in enumerate(listed):
            if self._numbers.setdefault(name, number) != number:
                raise core.ArgumentError(f"The label name {name!r} occurs twice.")
        if num_classes is None:
            num_classes = len(listed)
        self.num_classes = core.as_integer("num_classes", num_classes, 0)
        self._names = listed
        if listed and len(listed) != num_classes:
            raise core.ArgumentError(f"There are {len(listed)} names for {num_classes} classes.")

    @property
    def named(self) -> bool:
        """Whether the classes have names, and not only numbers."""
        return bool(self._names)

    @property
    def names(self) -> list[str]:
        """The name of each class. If the classes have no names, these are their numbers as text."""
        return self._names or [str(number) for number in range(self.num_classes)]

    def int2str(self, number: int) -> str:
        """Returns the name of the class with this number."""
        number = core.as_integer("A class", number, 0, self.num_classes - 1)
        return self._names[number] if self._names else str(number)

    def str2int(self, name: str) -> int:
        """Returns the number of the class with this name, or raises `UnknownNameError`."""
        if name in self._numbers:
            return self._numbers[name]
        if not self._names and name.isdecimal() and int(name) < self.num_classes:
            return int(name)
        raise core.UnknownNameError(
            f"There is no class {name!r}. {core.did_you_mean(name, self.names)}"
        )

    def __repr__(self) -> str:
        return f"ClassLabel(shape=(), dtype=int64, num_classes={self.num_classes})"


class BBoxFeature(Tensor):
    """A bounding box, as four float32 values.

    Args:
        bbox_format: The name of the coordinates' format in TFDS, which is recorded in the metadata.
            The default means ymin, xmin, ymax and xmax, as fractions of the image's size.
        doc: A description.
    """

    def __init__(self, *, bbox_format: str | None = "REL_YXYX", doc: str = "") -> None:
        super().__init__((4,), np.float32, doc=doc)
        self.bbox_format = bbox_format


class Audio(Tensor):
    """A sound, which is read as an array of samples.

    Args:
        shape: `(None,)` for one channel, or `(None, channels)`.
        dtype: The dtype of the samples.
        sample_rate: The number of samples per second, for the metadata.
        file_format: The format of the audio files, such as "wav" or "flac".
        encoding: How samples are stored: "none", "bytes" or "zlib", as for `Tensor`.
        lazy_decode: Whether the dataset stores audio files, which are decoded when they are read,
            instead of samples.
        doc: A description.
    """

    def __init__(
        self,
        *,
        shape: Iterable[int | None] = (None,),
        dtype: Any = np.int64,
        sample_rate: int | None = None,
        file_format: str | None = None,
        encoding: str = "none",
        lazy_decode: bool = False,
        doc: str = "",
    ) -> None:
        super().__init__(shape, dtype, encoding=encoding, doc=doc)
        self.sample_rate = sample_rate
        self.file_format = file_format
        self.lazy_decode = lazy_decode


class Image(Feature):
    """An image of shape `(height, width, channels)`, stored as a PNG or a JPEG file.

    Args:
        shape: The shape, with None for any size that varies.
        dtype: uint8, uint16, or float32. A float32 image must have one channel.
        encoding_format: "png" or "jpeg": the format for images that are written as pixels. None
            means PNG.
        orient: Whether feedline applies each file's EXIF orientation when decoding. TFDS never does.
        doc: A description.
    """

    def __init__(
        self,
        *,
        shape: Iterable[int | None] = (None, None, 3),
        dtype: Any = np.uint8,
        encoding_format: str | None = None,
        orient: bool = False,
        doc: str = "",
    ) -> None:
        self.shape = _as_shape(shape)
        self.dtype = core.as_dtype(dtype)
        self.encoding_format = encoding_format
        self.spec_notes = {"orient": True} if orient else {}
        self.doc = doc
        core.check_choice("encoding_format", encoding_format, ["png", "jpeg", None])
        core.check_choice("An image's dtype", self.dtype.name, ["uint8", "uint16", "float32"])
        channels = [1] if self.dtype == np.float32 else [1, 2, 3, 4, None]
        if len(self.shape) != 3 or self.shape[2] not in channels:
            raise core.ArgumentError(
                f"The shape of a {self.dtype} image is (height, width, channels), with channels "
                f"one of {channels}. It cannot be {self.shape}."
            )

    @property
    def orient(self) -> bool:
        """Whether decoding applies each file's EXIF orientation."""
        return "orient" in self.spec_notes


class LabeledImage(Image):
    """A one-channel image whose pixels are class numbers, such as a segmentation mask.

    Args:
        labels: The classes, their names, or their number.
        shape: The shape, with None for any size that varies.
        **image: Other arguments of `Image`.
    """

    def __init__(
        self, *, labels: ClassLabel | list[str] | int, shape: Shape = (None, None, 1), **image: Any
    ) -> None:
        super().__init__(shape=shape, **image)
        if not isinstance(labels, ClassLabel):
            labels = (
                ClassLabel(num_classes=labels)
                if isinstance(labels, int)
                else ClassLabel(names=labels)
            )
        self.labels = labels

    @property
    def num_classes(self) -> int:
        """The number of classes."""
        return self.labels.num_classes

    @property
    def names(self) -> list[str]:
        """The name of each class."""
        return self.labels.names


class Custom(Feature):
    """A feature whose class is not part of TFDS. feedline returns its values as they are stored.

    Args:
        custom_class: The class's full name in `features.json`. The class is never imported.
    """

    def __init__(self, custom_class: str) -> None:
        self.shape = self.dtype = None
        self.custom_class = custom_class

    def __repr__(self) -> str:
        return f"Custom({self.custom_class})"


def as_feature(spec: Any) -> Feature:
    """Returns a feature for a feature, a dict of them, or the dtype of a scalar."""
    if isinstance(spec, Feature):
        return spec
    return FeaturesDict(spec) if isinstance(spec, Mapping) else Tensor((), spec)


class FeaturesDict(Feature, Mapping[str, Any]):
    """A mapping from names to features.

    Args:
        features: Maps each name to a feature, to a dict of features, or to the dtype of a scalar.
        doc: A description.
    """

    def __init__(self, features: Mapping[str, Any], *, doc: str = "") -> None:
        if not all(isinstance(name, str) for name in features):
            raise core.ArgumentTypeError(f"Features' names must be strings, not {list(features)}.")
        self._features = {name: as_feature(spec) for name, spec in features.items()}
        self.shape = {name: feature.shape for name, feature in self._features.items()}
        self.dtype = {name: feature.dtype for name, feature in self._features.items()}
        self.doc = doc

    def __getitem__(self, name: str) -> Any:
        if name not in self._features:
            hint = core.did_you_mean(name, self._features)
            raise core.UnknownNameError(f"There is no feature {name!r}. {hint}")
        return self._features[name]

    def __contains__(self, name: object) -> bool:
        return name in self._features

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def __repr__(self) -> str:
        lines = "".join(f"\n{name!r}: {feature!r}," for name, feature in sorted(self.items()))
        return f"{type(self).__name__}({{" + lines.replace("\n", "\n    ") + "\n})"


class Translation(FeaturesDict):
    """A dict with one text for each of a fixed set of languages.

    Args:
        languages: The languages' names, which are the dict's keys.
        doc: A description.
    """

    def __init__(self, languages: Iterable[str], *, doc: str = "") -> None:
        self.languages = sorted(languages)
        super().__init__({language: Text() for language in self.languages}, doc=doc)


class Sequence(Feature):
    """A list of values of one feature. A sequence of dicts is read as a dict of sequences.

    The inner feature's attributes and items are available on the sequence, as in
    `sequence["label"]`.

    Args:
        feature: The feature of one element: a feature, a dict of features, or the dtype of a
            scalar.
        length: The number of elements, or None if it varies.
        doc: A description.
    """

    def __init__(self, feature: Any, length: int | None = None, *, doc: str = "") -> None:
        self.feature = as_feature(feature)
        (self.length,) = _as_shape([length])
        self.shape = self._with_length(self.feature.shape)
        self.dtype = self.feature.dtype
        self.doc = doc

    def _with_length(self, shape: Any) -> Any:
        if isinstance(shape, dict):
            return {name: self._with_length(inner) for name, inner in shape.items()}
        return None if shape is None else (self.length, *shape)

    def __getattr__(self, name: str) -> Any:
        if name == "feature" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.feature, name)

    def __getitem__(self, name: str) -> Any:
        return self.feature[name]  # type: ignore[index]

    def __contains__(self, name: object) -> bool:
        return isinstance(self.feature, FeaturesDict | Sequence) and name in self.feature

    def __repr__(self) -> str:
        length = "" if self.length is None else f", length={self.length}"
        return f"{type(self).__name__}({self.feature!r}{length})"


class Dataset(Sequence):
    """A `Sequence` that TFDS yields as a nested `tf.data.Dataset`, such as the steps of an RLDS episode."""


class Video(Sequence):
    """A sequence of images, each of which is stored as its own PNG or JPEG file.

    Args:
        shape: `(frames, height, width, channels)`, with None for any size that varies.
        doc: A description.
        **image: Other arguments of `Image`.
    """

    def __init__(
        self, shape: Shape = (None, None, None, 3), *, doc: str = "", **image: Any
    ) -> None:
        super().__init__(Image(shape=shape[1:], **image), shape[0], doc=doc)
        self.feature.spec_notes = {**self.feature.spec_notes, "meaning": "video"}


class TranslationVariableLanguages(Sequence):
    """Texts in a varying set of languages, as the parallel lists `language` and `translation`.

    Args:
        languages: The languages that may occur, for the metadata.
        doc: A description.
    """

    def __init__(self, languages: Iterable[str] | None = None, *, doc: str = "") -> None:
        super().__init__({"language": Text(), "translation": Text()}, doc=doc)
        self.languages = sorted(languages) if languages else None
