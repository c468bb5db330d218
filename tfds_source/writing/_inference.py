"""Works out the features of examples that come without any."""

import itertools
import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from feedline import adapters, core, images, pipeline
from feedline.core import nest
from feedline.tfds_source import features as f
from feedline.tfds_source._source import DataSource
from feedline.tfds_source.metadata import _layout
from feedline.tfds_source.writing._encoder import STRINGS, names_an_image
from feedline.tfds_source.writing._examples import Examples

_ROWS_PER_READ = 256


def infer(splits: Collection[Examples]) -> f.Feature:
    """Returns the features that a source declares, or else those of the first example."""
    sources = [split.source for split in splits if split.source is not None]
    if declared := _declared([_whole(source) for source in sources]):
        return declared
    for split in splits:
        for number, first in split.numbered:
            split.numbered = itertools.chain([(number, first)], split.numbered)
            if isinstance(first, Mapping) and "tfds_id" in first:
                first = {key: first[key] for key in first if key not in _layout.IDS}
            features = _of_value(first, "", _varying(sources))
            _warn_of_paths(first)
            return features
    raise core.ArgumentError("There is no example to write.")


def of_images(class_names: Iterable[str]) -> f.FeaturesDict:
    """Returns the features of an ImageFolder."""
    label = f.ClassLabel(names=class_names)
    # TFDS cannot open a ClassLabel of no classes.
    return f.FeaturesDict(
        {
            "image": f.Image(),
            "label": label if label.num_classes else f.Scalar("int64"),
            "file_name": f.Text(),
        }
    )


def of_batch(batch: Any) -> f.Feature:
    """Returns the features of the rows of a batch, in which each Ragged leaf varies in length."""
    if isinstance(batch, Mapping):
        return f.FeaturesDict({key: of_batch(item) for key, item in batch.items()})
    depth = 0
    while isinstance(batch, core.Ragged):
        batch, depth = batch.values, depth + 1
    dtype = np.dtype(object) if batch.dtype.kind in "mM" else batch.dtype
    if depth == 1:
        return tensor((None, *batch.shape[1:]), dtype)
    feature: f.Feature = tensor(batch.shape[1:], dtype)
    for _ in range(depth):
        feature = f.Sequence(feature)
    return feature


def tensor(shape: f.Shape, dtype: Any) -> f.Tensor:
    """Returns the plainest feature that stores such arrays without loss."""
    dtype = np.dtype(dtype)
    if dtype.kind == "O" and not shape:
        return f.Text()
    # A list of floats would keep only float32's precision.
    return f.Tensor(shape, dtype, encoding="bytes" if dtype == np.float64 else "none")


def _whole(source: Any) -> Any:
    while isinstance(source, pipeline.Subset):
        source = source.source
    return source


def _declared(sources: list[Any]) -> f.Feature | None:
    first = sources[0] if sources else None
    if isinstance(first, DataSource):
        described = first.info.features
        return f.FeaturesDict({key: described[key] for key in first.read([]) if key in described})
    if not isinstance(first, adapters.ImageFolder):
        return None
    labelled = [s for s in sources if isinstance(s, adapters.ImageFolder) and s.class_names]
    for one, other in itertools.pairwise(labelled):
        if one.class_names != other.class_names:
            raise core.ArgumentError(
                f"{one!r} and {other!r} have different classes, so their labels disagree. Give "
                "both the same class_names."
            )
    return of_images(labelled[0].class_names if labelled else ())


def _varying(sources: list[core.IndexableSource]) -> dict[str, f.Feature]:
    """Returns the feature of each Ragged leaf whose rows are not all as long as each other."""
    if not sources:
        return {}
    batch = sources[0].read(range(min(len(sources[0]), _ROWS_PER_READ)))
    ragged = {path: leaf for path, leaf in nest.flatten(batch) if isinstance(leaf, core.Ragged)}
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
                        varying[path] = of_batch(ragged[path])
    return varying


def _lengths(leaf: Any, axis: int = 1) -> set[tuple[int, int]]:
    """Returns each axis of a leaf but the first, paired with each length that it has."""
    if not isinstance(leaf, core.Ragged):
        return set(enumerate(np.shape(leaf)[1:], axis))
    return {(axis, n) for n in leaf.row_lengths().tolist()} | _lengths(leaf.values, axis + 1)


def _of_value(value: Any, name: str, varying: Mapping[str, f.Feature]) -> f.Feature:
    if isinstance(value, Mapping):
        inferred = {key: _of_value(item, f"{name}{key}/", varying) for key, item in value.items()}
        return f.FeaturesDict(inferred)
    if name[:-1] in varying:
        return varying[name[:-1]]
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
