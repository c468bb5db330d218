"""Keras's FeatureSpace."""

import dataclasses
import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

import numpy as np

from feedline import core, hashing, pipeline, storage
from feedline.core import batches
from feedline.hashing import encoding, tables
from feedline.preprocessing.layers import _adapt, _columns, _saving
from feedline.preprocessing.layers._archive import Place
from feedline.preprocessing.layers._features import Cross, Declarations, Feature
from feedline.preprocessing.layers._layer import Adaptable, fit

_MATRIX_KEY = "features"


class FeatureSpace(Declarations):
    """Turns the columns of a table into a model's inputs, exactly as `keras.utils.FeatureSpace` does.

    Declare the features, call `adapt`, and then call the object on a batch or a single row, or use it
    as a Loader's transform. It is thread-safe and picklable.

    Args:
        features: Maps each column's name to a feature. A feature is the result of a method such as
            `FeatureSpace.string_hashed(1000)`, or the method's name, such as "string_hashed", for the
            default options.
        output_mode: "concat" for one float32 matrix, with the features sorted by name and then the
            crosses. "dict" for a dict with an array for each feature and each cross.
        crosses: A list of crosses. Each is a tuple of feature names, or the result of
            `FeatureSpace.cross`.
        crossing_dim: The number of bins of a cross that is given as a tuple.
        hashing_dim: The number of bins of a hashed feature that is given by name.
        num_discretization_bins: The number of bins of a discretized feature that is given by name.
        name: The name that is stored in the config.
        fill: The number that replaces NaN in every feature, or a dict of numbers by feature, both in
            `adapt` and in a call. Without one, NaN is an error.

    Attributes:
        features: A dict of the features by name. Each has a `dtype`, a `preprocessor` and an
            `output_mode`. A feature that gives indices also has a `width`, which is the number of
            possible indices.
        crosses: A list of the crosses. Each has a `name`, a `width` and an `output_mode`.

    Examples:
        >>> space = FeatureSpace({"age": "float_normalized", "city": "string_categorical"})
        >>> space.adapt({"age": [20, 40], "city": ["Oslo", "Lima"]})
        >>> space({"age": 50, "city": "Lima"}).tolist()
        [2.0, 0.0, 0.0, 1.0]
    """

    def __init__(
        self,
        features: Mapping[str, str | Feature],
        output_mode: str = "concat",
        crosses: Sequence[Sequence[str] | Cross] | None = None,
        crossing_dim: int = 32,
        hashing_dim: int = 32,
        num_discretization_bins: int = 32,
        name: str | None = None,
        fill: float | Mapping[str, float] | None = None,
    ) -> None:
        if not (
            isinstance(features, Mapping) and features and all(isinstance(k, str) for k in features)
        ):
            raise core.ArgumentError(
                f"features must be a dict that maps column names to features, not {features!r:.80}."
            )
        core.check_choice("output_mode", output_mode, ["concat", "dict"])
        self.output_mode, self.name = output_mode, name
        self.crossing_dim = crossing_dim and core.as_integer("crossing_dim", crossing_dim, 1)
        self.hashing_dim = core.as_integer("hashing_dim", hashing_dim, 1)
        self.num_discretization_bins = core.as_integer(
            "num_discretization_bins", num_discretization_bins, 1
        )
        self.features = {key: self._declared(key, each) for key, each in features.items()}
        for key, number in (
            fill if isinstance(fill, Mapping) else dict.fromkeys(features, fill)
        ).items():
            core.check_keywords([key], [*features], "fill names no feature:")
            if number is not None:
                self.features[key] = dataclasses.replace(self.features[key], fill=number)
        self.crosses = [
            each if isinstance(each, Cross) else self.cross(each, crossing_dim)
            for each in crosses or ()
        ]
        self._outputs: dict[str, Feature | Cross] = dict(sorted(self.features.items()))
        self._crossers = {}
        for cross in sorted(self.crosses, key=lambda each: each.name):
            self._check_cross(cross)
            self._outputs[cross.name] = cross
            self._crossers[cross.name] = cross.feature_names, hashing.HashedCrossing(cross.width)
        for key, output in self._outputs.items():
            if output_mode == "concat" and output.output_mode == "int":
                raise core.ArgumentError(
                    f"{key!r} gives indices, which cannot be joined with floats. Give it "
                    "output_mode='one_hot', or give the FeatureSpace output_mode='dict'."
                )

    @property
    def preprocessors(self) -> Mapping[str, Any]:
        """A read-only mapping from each feature's name to its layer."""
        return types.MappingProxyType({key: f.preprocessor for key, f in self.features.items()})

    def adapt(
        self,
        dataset: Any,
        verbose: int = 1,
        *,
        steps: int | None = None,
        version: str | int | None = None,
        **options: Unpack[pipeline.ScanOptions],
    ) -> None:
        """Learns the vocabularies, means, variances and bin boundaries of all features, in one pass.

        Args:
            dataset: A dict of columns, a data frame, a Source, a Loader, or any other iterable of
                batches. A Source is read in one cached scan. For a Loader, its whole source is scanned,
                so every process learns the same values.
            verbose: Accepted for compatibility with Keras, and ignored. A long scan shows its progress
                on a terminal.
            steps: The maximum number of batches to take from a Loader or an iterable. Nothing is then
                cached.
            version: A label for the behaviour of your own functions in the source or the transform. If
                there are any, a later run reuses the scan only if `version` is given.
            **options: The options of the scan. See `pipeline.ScanOptions`.
        """
        learning: dict[Any, Adaptable] = {
            key: layer
            for key, layer in self.preprocessors.items()
            if isinstance(layer, Adaptable) and not layer.is_fixed
        }
        if len({*map(id, learning.values())}) < len(learning):
            raise core.ArgumentError(
                "Several features share a layer that must be adapted. Give each feature its own layer, "
                "or create the layer with fixed values, such as a vocabulary."
            )
        if learning:
            fills = {key: (self.features[key].dtype, self.features[key].fill) for key in learning}
            found = _adapt.Accumulators(
                {k: x._new_accumulator() for k, x in learning.items()}, fills
            )
            found.read(dataset, steps, version, options, owner=self)
            fit(learning, found)

    def __call__(self, data: Any, info: pipeline.BatchInfo | None = None) -> Any:
        """Encodes a batch of columns, or one row of single values.

        Args:
            data: A dict or a table that has a column for each feature.
            info: The `BatchInfo` that a Loader passes to its transform. Without it, columns that are
                not features are ignored. With it they are kept, and if `data` is a tuple, only its
                first item is encoded.

        Returns:
            The matrix or the dict, according to `output_mode`. A single row has no batch axis. If other
            columns are kept, the result is a dict that includes them, with the matrix under "features".
        """
        if info is None:
            return self._encoded(data)
        if isinstance(data, tuple):
            return (self(data[0], info), *data[1:])
        result = self._encoded(data)
        others = {key: leaf for key, leaf in data.items() if key not in self.features}
        if not others:
            return result
        own = result if self.output_mode == "dict" else {_MATRIX_KEY: result}
        if clashes := own.keys() & others.keys():
            raise core.ArgumentError(
                f"The batch already has a column {min(clashes)!r}, which the FeatureSpace's output would "
                "overwrite. Rename that column."
            )
        return own | others

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments in the form that Keras saves, including what `adapt` learnt."""
        others = ("output_mode", "crossing_dim", "hashing_dim", "num_discretization_bins", "name")
        config = _saving.config_of(self.features, self.crosses)
        return config | {name: getattr(self, name) for name in others}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Creates a FeatureSpace from the result of `get_config`.

        A config from Keras lacks what `adapt` learnt. Save Keras's FeatureSpace and use `load` instead.
        """
        return cls(**_saving.arguments_of(config, Place(None)))

    def save(self, filepath: storage.Path) -> None:
        """Writes the adapted FeatureSpace to a file that Keras 3 can also load.

        It needs the `keras-files` extra. Keras ignores the `fill`.

        Args:
            filepath: A path that ends in `.keras`.
        """
        self._require_adapted()
        _saving.save(filepath, self.get_config())

    @classmethod
    def load(
        cls,
        filepath: storage.Path,
        name: str | None = None,
        custom_objects: _saving.CustomObjects = None,
        *,
        encoding: str | None = None,
        fill: float | Mapping[str, float] | None = None,
    ) -> Self:
        """Loads a FeatureSpace from a `.keras` file that feedline, Keras 2 or Keras 3 wrote.

        It needs neither Keras nor TensorFlow, and runs no code from the file.

        Args:
            filepath: A path or a URL.
            name: The name of the FeatureSpace, if the file is a model that contains several.
            custom_objects: Your own functions and classes by name, as for `load_layer`.
            encoding: The encoding of the vocabularies, as for `load_layer`.
            fill: As for the constructor. It replaces any that was saved.

        Raises:
            DataError: The file is damaged, or uses a layer or a function that is not supported.
        """
        return _saving.load_space(
            functools.partial(cls, fill=fill), filepath, name, custom_objects, encoding
        )

    def __repr__(self) -> str:
        return f"FeatureSpace({[*self._outputs]}, output_mode={self.output_mode!r})"

    def _declared(self, key: str, feature: Any) -> Feature:
        if isinstance(feature, Feature):
            return feature
        kinds = [name for name in vars(Declarations) if name.startswith(("float", "int", "string"))]
        if feature not in kinds:
            raise core.ArgumentError(
                f"{feature!r:.80} is not a kind of feature. {core.did_you_mean(feature, kinds)}"
            )
        bins = {"hashed": [self.hashing_dim], "discretized": [self.num_discretization_bins]}
        made: Feature = getattr(self, feature)(*bins.get(feature.partition("_")[2], []), name=key)
        return made

    def _check_cross(self, cross: Cross) -> None:
        if cross.name in self.features:
            raise core.ArgumentError(f"{cross.name!r} names both a feature and a cross.")
        for key in cross.feature_names:
            if key not in self.features:
                hint = core.did_you_mean(key, self.features)
                raise core.ArgumentError(f"A cross names {key!r}, which is not a feature. {hint}")
            if self.features[key].output_mode == "float":
                raise core.ArgumentError(
                    f"A cross takes features that give indices, and {key!r} gives floats."
                )

    def _require_adapted(self) -> None:
        for key, layer in self.preprocessors.items():
            if isinstance(layer, Adaptable) and not layer.is_ready:
                raise core.ArgumentError(
                    f"The feature {key!r} has not been adapted. Call adapt(data) first."
                )

    def _indexers(self) -> dict[str, Any]:
        texts = ((key, each) for key, each in self.features.items() if each.dtype == "string")
        return {key: indexer for key, each in texts if (indexer := each.string_indexer)}

    def _strings_consumed(self) -> frozenset[str]:
        return frozenset(self._indexers())

    def _is_rowwise(self) -> bool:
        return all(each.is_rowwise for each in self.features.values())

    def _encoded(self, data: Any) -> Any:
        leaves = tables.index_columns(data, self._indexers()) if type(data) is dict else {}
        single, key = not leaves, ""
        try:
            for key, feature in self.features.items():
                if key not in leaves:
                    leaves[key], is_one_value = feature.preprocessed(_columns.column(data, key))
                    single = single and is_one_value
            for key, (names, crosser) in self._crossers.items():
                leaves[key] = crosser([leaves[name] for name in names])
        except Exception as error:
            self._require_adapted()
            error.add_note(f"In the feature {key!r}.")
            raise
        if len(rows := {len(leaf) for leaf in leaves.values()}) > 1:
            counts = {name: len(leaf) for name, leaf in leaves.items()}
            raise core.ArgumentError(f"The features differ in their number of rows: {counts}.")
        if self.output_mode == "concat":
            matrix = self._joined(leaves, rows.pop())
            return matrix[0] if single else matrix
        result = {
            key: _vectors(leaves[key], each.width) if each.output_mode == "one_hot" else leaves[key]
            for key, each in self._outputs.items()
        }
        return {key: leaf[0] for key, leaf in result.items()} if single else result

    def _joined(self, leaves: dict[str, Any], rows: int) -> core.Array:
        """Writes each one-hot vector straight into the matrix."""
        widths = [
            each.width if each.output_mode == "one_hot" else _width_of(key, leaves[key])
            for key, each in self._outputs.items()
        ]
        matrix, start = np.zeros((rows, sum(widths)), np.float32), 0
        for (key, output), width in zip(self._outputs.items(), widths, strict=True):
            block, leaf = matrix[:, start : start + width], leaves[key]
            start += width
            if output.output_mode != "one_hot":
                block[:] = batches.unsparse(leaf)
            elif leaf.shape == (rows, 1) and type(leaf) is np.ndarray:
                block[np.arange(rows), np.minimum(leaf[:, 0], width - 1)] = leaf[:, 0] < width
            else:
                block[:] = _vectors(leaf, width)
        return matrix


def _vectors(indices: Any, width: int) -> Any:
    # Adapting as Keras does can give a Discretization one boundary too many. That last bin gives zeros.
    within = batches.map_values(lambda flat: np.where(flat < width, flat, -1), indices)
    return encoding.encode(within, "multi_hot", width, np.dtype(np.float32), sparse=False)


def _width_of(key: str, leaf: Any) -> int:
    if leaf.ndim != 2 or leaf.shape[1] is None:
        raise core.ArgumentError(
            f"{key!r} has the shape {leaf.shape}, and only [rows, values] can be joined. Give the "
            "FeatureSpace output_mode='dict'."
        )
    return int(leaf.shape[1])
