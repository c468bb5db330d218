"""How the features and the crosses of a FeatureSpace are declared."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core, hashing, pipeline
from feedline.core import batches
from feedline.hashing import tables
from feedline.hashing.configs import Configured
from feedline.preprocessing.layers import _columns
from feedline.preprocessing.layers._discretization import Discretization
from feedline.preprocessing.layers._layer import Adaptable
from feedline.preprocessing.layers._lookup import IntegerLookup, StringLookup
from feedline.preprocessing.layers._scaling import Identity, Normalization, Rescaling


@dataclasses.dataclass(frozen=True)
class Feature:
    """One column of a FeatureSpace.

    Attributes:
        dtype: The column's type, such as "string", "int64" or "float32".
        preprocessor: One of feedline's layers, or any function from a column to an array.
        output_mode: "one_hot" turns the preprocessor's indices into vectors. "int" and "float" leave
            its result unchanged.
        fill: The number that replaces NaN in the column, or None.
    """

    dtype: str
    preprocessor: Any
    output_mode: str
    fill: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.fill, numbers.Real):
            object.__setattr__(self, "fill", float(self.fill))
        elif self.fill is not None:
            raise core.ArgumentTypeError(f"fill must be a number, not {self.fill!r}.")
        core.check_choice("output_mode", self.output_mode, ["int", "one_hot", "float"])
        layer = self.preprocessor
        if not callable(layer) or (hasattr(layer, "adapt") and not isinstance(layer, Adaptable)):
            kind = type(layer)
            raise core.ArgumentTypeError(
                f"{kind.__module__}.{kind.__name__} is not supported as a preprocessor. Give one of "
                "feedline's layers, or a function."
            )
        if self.output_mode == "one_hot" and not _gives_indices(layer):
            raise core.ArgumentError(
                "output_mode='one_hot' needs a lookup, Discretization or Hashing that gives indices, "
                f"not {layer!r}."
            )

    def preprocessed(self, values: Any) -> tuple[Any, bool]:
        """Returns a leaf of at least two axes for a column, and whether that was a single value."""
        layer = self.preprocessor
        is_function = not isinstance(layer, Configured)
        if self.fill is not None or not is_function:  # A function may replace NaN itself.
            are_ids = isinstance(layer, hashing.Hashing) and self.dtype != "string"
            values = _columns.filled(values, "int64" if are_ids else self.dtype, self.fill)
        if self._maps_each_value:
            # Such a layer reads any container without a copy, so only its result is reshaped.
            leaf = layer(values)
            return _as_column(leaf), not leaf.ndim
        if self.dtype == "string":
            leaf = tables.as_strings(values)
        else:
            leaf = (tables.as_integers if "int" in self.dtype else tables.as_numbers)(values)
        column = _as_column(np.array(leaf, object) if isinstance(leaf, bytes) else leaf)
        if is_function:
            column = batches.map_values(np.asarray, column)
        if layer is np.log1p:
            layer = functools.partial(batches.map_values, np.log1p)
        result = getattr(layer, "as_leaf", layer)(column)
        if not isinstance(result, core.Ragged | core.Sparse):
            result = np.asarray(result)
        if (
            is_function
            and result.dtype.kind == "f"
            and not np.isfinite(batches.values_of(result)).all()
        ):
            name = getattr(self.preprocessor, "__name__", "The function")
            raise core.DataError(
                f"{name} gave NaN or an infinity. If values are missing, give the FeatureSpace fill=. "
                "Otherwise clip them to the function's domain."
            )
        return _as_column(result), isinstance(leaf, bytes) or not leaf.ndim

    @property
    def is_rowwise(self) -> bool:
        """Whether it is known that a row's result does not depend on the other rows."""
        layer = self.preprocessor
        return layer is np.log1p or (pipeline.is_feedlines(type(layer)) and self._maps_each_value)

    @property
    def string_indexer(self) -> Any:
        """The `Hashing` or the lookup table that does all the work on strings, or None if there is more."""
        layer = self.preprocessor
        if type(layer) is hashing.Hashing:
            return layer if layer._plain and layer._recipe.strings else None
        return layer._table if type(layer) is StringLookup and layer._plain else None

    @functools.cached_property
    def _maps_each_value(self) -> bool:
        layer = self.preprocessor
        return _gives_indices(layer) or isinstance(layer, Identity | Normalization | Rescaling)

    @property
    def width(self) -> int:
        """The length of its one-hot vectors."""
        layer = self.preprocessor
        if isinstance(layer, StringLookup | IntegerLookup):
            return layer.vocabulary_size()
        return int(layer.num_bins or len(layer.bin_boundaries) + 1)


def _gives_indices(layer: Any) -> bool:
    indexing = isinstance(layer, StringLookup | IntegerLookup | Discretization | hashing.Hashing)
    return indexing and layer.output_mode == "int" and not getattr(layer, "invert", False)


def _as_column(leaf: Any) -> Any:
    if leaf.ndim > 1:
        return leaf
    if isinstance(leaf, core.Sparse):
        raise core.ArgumentError("A sparse column must have the shape [rows, values].")
    return leaf.reshape(-1, 1)


@dataclasses.dataclass(frozen=True)
class Cross:
    """A hash of several features' indices.

    Attributes:
        feature_names: The names of two or more features.
        crossing_dim: The number of bins.
        output_mode: "one_hot" or "int".
    """

    feature_names: tuple[str, ...]
    crossing_dim: int
    output_mode: str = "one_hot"

    def __post_init__(self) -> None:
        core.check_choice("output_mode", self.output_mode, ["int", "one_hot"])
        bins = core.as_integer("crossing_dim", self.crossing_dim, 1)
        object.__setattr__(self, "crossing_dim", bins)
        if not isinstance(self.feature_names, list | tuple) or len(self.feature_names) < 2:
            raise core.ArgumentError(
                f"A cross must be a tuple of two or more feature names, not {self.feature_names!r}."
            )
        object.__setattr__(self, "feature_names", tuple(self.feature_names))

    @property
    def name(self) -> str:
        """Its key in the output of a FeatureSpace."""
        return "_X_".join(self.feature_names)

    @property
    def width(self) -> int:
        """The length of its one-hot vectors."""
        return self.crossing_dim


def _named(name: str | None) -> str | None:
    return name and f"{name}_preprocessor"


class Declarations:
    """The static methods of FeatureSpace that declare features, as in Keras."""

    @staticmethod
    def cross(
        feature_names: Sequence[str], crossing_dim: int, output_mode: str = "one_hot"
    ) -> Cross:
        """Declares a cross, which hashes the indices of several features together. It is named `a_X_b`.

        Args:
            feature_names: The names of two or more features that give indices.
            crossing_dim: The number of bins.
            output_mode: "one_hot" for one-hot vectors, or "int" for indices.
        """
        return Cross(feature_names, crossing_dim, output_mode)  # type: ignore[arg-type]

    @staticmethod
    def feature(dtype: str, preprocessor: Any, output_mode: str) -> Feature:
        """Declares a feature with a layer or a function of your choice.

        Args:
            dtype: The column's type, such as "string", "int64" or "float32".
            preprocessor: One of feedline's layers, or a function from a column to an array. A
                FeatureSpace that contains a function other than `np.log1p` cannot be saved.
            output_mode: "one_hot" turns the preprocessor's indices into vectors. "int" and "float"
                leave its result unchanged.
        """
        return Feature(dtype, preprocessor, output_mode)

    @staticmethod
    def float_rescaled(scale: Any = 1.0, offset: Any = 0.0, name: str | None = None) -> Feature:
        """Declares a numeric feature that is transformed to `value * scale + offset`.

        Args:
            scale: The factor.
            offset: The number to add.
            name: If given, the feature's layer is named `NAME_preprocessor`, as in Keras.
        """
        return Feature("float32", Rescaling(scale, offset, name=_named(name)), "float")

    @staticmethod
    def float_normalized(name: str | None = None) -> Feature:
        """Declares a numeric feature that is normalised to mean 0 and variance 1.

        Args:
            name: If given, the feature's layer is named `NAME_preprocessor`, as in Keras.
        """
        return Feature("float32", Normalization(name=_named(name)), "float")

    @staticmethod
    def float_log1p(name: str | None = None) -> Feature:
        """Declares a numeric feature that is transformed to `log(1 + value)`, which suits counts.

        Args:
            name: Ignored. In a saved file, the feature's layer is named after its column.
        """
        return Feature("float32", np.log1p, "float")

    @staticmethod
    def float_discretized(
        num_bins: int | None,
        bin_boundaries: Any = None,
        output_mode: str = "one_hot",
        name: str | None = None,
    ) -> Feature:
        """Declares a numeric feature that is assigned to bins.

        Args:
            num_bins: The number of bins, which `adapt` makes about equally full. Pass None to give
                `bin_boundaries` instead.
            bin_boundaries: Fixed boundaries, in increasing order.
            output_mode: "one_hot" for one-hot vectors, or "int" for indices.
            name: If given, the feature's layer is named `NAME_preprocessor`, as in Keras.
        """
        layer = Discretization(bin_boundaries, num_bins, name=_named(name))
        return Feature("float32", layer, output_mode)

    @staticmethod
    def integer_categorical(
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        output_mode: str = "one_hot",
        name: str | None = None,
        min_count: int = 1,
    ) -> Feature:
        """Declares an integer feature that is looked up in a vocabulary, which `adapt` learns.

        Args:
            max_tokens: The maximum number of indices, including those for unknown values. None means no
                limit.
            num_oov_indices: The number of indices for unknown values. With 0, an unknown value is an
                error.
            output_mode: "one_hot" for one-hot vectors, or "int" for indices.
            name: If given, the feature's layer is named `NAME_preprocessor`, as in Keras.
            min_count: How often a value must occur for `adapt` to keep it.
        """
        layer = IntegerLookup(max_tokens, num_oov_indices, name=_named(name), min_count=min_count)
        return Feature("int32", layer, output_mode)

    @staticmethod
    def string_categorical(
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        output_mode: str = "one_hot",
        name: str | None = None,
        min_count: int = 1,
    ) -> Feature:
        """Declares a string feature that is looked up in a vocabulary, which `adapt` learns.

        Args:
            max_tokens: The maximum number of indices, including those for unknown values. None means no
                limit.
            num_oov_indices: The number of indices for unknown values. With 0, an unknown value is an
                error.
            output_mode: "one_hot" for one-hot vectors, or "int" for indices.
            name: If given, the feature's layer is named `NAME_preprocessor`, as in Keras.
            min_count: How often a value must occur for `adapt` to keep it.
        """
        layer = StringLookup(max_tokens, num_oov_indices, name=_named(name), min_count=min_count)
        return Feature("string", layer, output_mode)

    @staticmethod
    def string_hashed(
        num_bins: int, output_mode: str = "one_hot", name: str | None = None
    ) -> Feature:
        """Declares a string feature that is hashed into bins.

        Args:
            num_bins: The number of bins.
            output_mode: "one_hot" for one-hot vectors, or "int" for indices.
            name: If given, the feature's layer is named `NAME_preprocessor`, as in Keras.
        """
        return Feature("string", hashing.Hashing(num_bins, name=_named(name)), output_mode)

    @staticmethod
    def integer_hashed(
        num_bins: int, output_mode: str = "one_hot", name: str | None = None
    ) -> Feature:
        """Declares an integer feature that is hashed into bins.

        Args:
            num_bins: The number of bins.
            output_mode: "one_hot" for one-hot vectors, or "int" for indices.
            name: If given, the feature's layer is named `NAME_preprocessor`, as in Keras.
        """
        return Feature("int32", hashing.Hashing(num_bins, name=_named(name)), output_mode)

    @staticmethod
    def float(name: str | None = None) -> Feature:
        """Declares a numeric feature that is only converted to float32.

        Args:
            name: If given, the feature's layer is named `NAME_preprocessor`, as in Keras.
        """
        return Feature("float32", Identity(name=_named(name)), "float")
