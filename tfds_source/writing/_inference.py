"""Works out the features of examples that come without any."""

import itertools
import os
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from feedline import core, images, pipeline
from feedline.core import batches, nest, specs
from feedline.tfds_source import features as f
from feedline.tfds_source._source import DataSource
from feedline.tfds_source.metadata import _layout
from feedline.tfds_source.writing._encoder import STRINGS, names_an_image
from feedline.tfds_source.writing._examples import Examples

_ROWS_PER_READ = 256


def infer(splits: Collection[Examples]) -> f.Feature:
    """Returns the features that the sources know of, and for the rest those of the first example."""
    sources = [split.source for split in splits if split.source is not None]
    if sources and (dataset := _dataset_in(sources[0])) is not None:
        described = dataset.info.features
        return f.FeaturesDict({key: described[key] for key in dataset.read([]) if key in described})
    for split in splits:
        for number, first in split.numbered:
            split.numbered = itertools.chain([(number, first)], split.numbered)
            if isinstance(first, Mapping) and "tfds_id" in first:
                first = {key: first[key] for key in first if key not in _layout.IDS}
            features = _of_value(first, "", _known([each for each in sources if len(each)]))
            _warn_of_paths(first)
            return features
    raise core.ArgumentError("There is no example to write.")


def of_batch(batch: Any) -> f.Feature:
    """Returns the features of the rows of a batch, in which each Ragged leaf varies in length."""
    return f.as_feature(nest.map_leaves(_of_spec, specs.of_batch(batch)))


def _of_spec(spec: core.Spec) -> f.Feature:
    dtype = np.dtype(object) if spec.dtype.kind in "mM" else spec.dtype
    sequences = spec.ragged_rank if spec.ragged_rank > 1 else 0
    feature: f.Feature = tensor(spec.shape[sequences:], dtype)
    for _ in range(sequences):
        feature = f.Sequence(feature)
    return feature


def tensor(shape: f.Shape, dtype: Any) -> f.Tensor:
    """Returns the plainest feature that stores such arrays without loss."""
    dtype = np.dtype(dtype)
    if dtype.kind == "O" and not shape:
        return f.Text()
    # A list of floats would keep only float32's precision.
    return f.Tensor(shape, dtype, encoding="bytes" if dtype == np.float64 else "none")


def _dataset_in(source: core.IndexableSource) -> DataSource | None:
    """Returns the `DataSource` whose leaves a source gives, through any wrappers."""
    inner = source
    while isinstance(inner, pipeline.Wrapper) and len(inner.parts) == 1:
        inner = inner.parts[0]
    if not isinstance(inner, DataSource):
        return None
    return inner if inner is source or core.spec_of(inner) == core.spec_of(source) else None


def _known(sources: list[core.IndexableSource]) -> dict[str, f.Feature]:
    """Returns the feature of each leaf of which the sources' specs say more than one example does."""
    every = [(source, dict(nest.flatten(core.spec_of(source)))) for source in sources]
    first = {path: spec for path, spec in every[0][1].items() if spec} if every else {}
    known = _varying(sources, {path: spec for path, spec in first.items() if spec.ragged_rank})
    for path, spec in first.items():
        named = [(source, own[path].class_names) for source, own in every if own.get(path)]
        named = [(source, names) for source, names in named if names]
        for (one, names), (other, others) in itertools.pairwise(named):
            if names != others:
                raise core.ArgumentError(
                    f"{one!r} and {other!r} have different classes, so their labels disagree. Give "
                    "both the same class_names."
                )
        if spec.meaning == "image" and (spec.dtype, spec.shape) == (object, ()):
            known[path] = f.Image()
        elif spec.meaning == "label" and spec.dtype.kind in "iu" and not spec.shape and named:
            names = named[0][1]
            distinct = len({*names}) == len(names)  # TFDS takes no name twice.
            known[path] = f.ClassLabel(num_classes=len(names), names=names if distinct else None)
    return known


def _varying(
    sources: list[core.IndexableSource], ragged: Mapping[str, core.Spec]
) -> dict[str, f.Feature]:
    """Returns the feature of each of these leaves whose rows are not all as long as each other."""
    shapes: dict[str, set[tuple[int, int]]] = {path: set() for path in ragged}
    varying: dict[str, f.Feature] = {}
    for source in sources:
        for start in range(0, len(source), _ROWS_PER_READ):
            if len(varying) == len(ragged):
                return varying
            batch = source.read(range(start, min(start + _ROWS_PER_READ, len(source))))
            for path, leaf in nest.flatten(batch):
                if path in ragged and path not in varying:
                    shapes[path] |= _lengths(leaf)
                    if len(dict(shapes[path])) < len(shapes[path]):
                        varying[path] = _of_spec(ragged[path])
    return varying


def _lengths(leaf: Any) -> set[tuple[int, int]]:
    """Returns each axis of a leaf but the first, paired with each length that it has."""
    *levels, values = batches.parts_of(leaf)
    ragged = {(axis, n) for axis, splits in enumerate(levels) for n in np.diff(splits).tolist()}
    return ragged | {*enumerate(np.shape(values)[1:], len(levels))}


def _of_value(value: Any, name: str, known: Mapping[str, f.Feature]) -> f.Feature:
    if isinstance(value, Mapping):
        inferred = {key: _of_value(item, f"{name}{key}/", known) for key, item in value.items()}
        return f.FeaturesDict(inferred)
    if name[:-1] in known:
        return known[name[:-1]]
    if isinstance(value, STRINGS):
        return f.Text()
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind == "O" and not all(isinstance(item, STRINGS) for item in array.flat):
        is_path = isinstance(value, os.PathLike)
        advice = f", such as {{{name[:-1]!r}: features.Image()}} for an image" if is_path else ""
        raise core.ArgumentError(
            f"Cannot infer the type of the feature {name[:-1]!r} from {value!r:.80}. Pass features{advice}."
        )
    return f.Tensor(array.shape, array.dtype, encoding="bytes" if array.dtype == float else "none")


def _warn_of_paths(example: Any) -> None:
    leaves = dict(nest.flatten(example))
    if any(isinstance(leaf, bytes) and images.is_image_file(leaf) for leaf in leaves.values()):
        return  # A name beside the image itself is meant as text.
    for name, leaf in leaves.items():
        if isinstance(leaf, str | bytes) and names_an_image(leaf):
            warnings.warn(
                f"Feature {name!r} looks like the path of an image ({os.fsdecode(leaf)!r}), and is "
                "stored as text. To store the image itself, pass features in which it is "
                "features.Image().",
                stacklevel=4,
            )
            return
