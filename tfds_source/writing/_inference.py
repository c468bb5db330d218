"""Works out the features of examples that come without any."""

import collections
import itertools
import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core, images, pipeline
from feedline.core import batches, nest
from feedline.tfds_source import features as f
from feedline.tfds_source._source import DataSource
from feedline.tfds_source.metadata import _layout
from feedline.tfds_source.writing import _image_files
from feedline.tfds_source.writing._encoder import STRINGS, names_an_image
from feedline.tfds_source.writing._examples import Rows, Stream

_ROWS_PER_READ = 256
_FILES_SAMPLED = 32


def infer(splits: Collection[Stream | Rows]) -> f.Feature:
    """Returns the features of the first split that has examples: from its spec, or its first example."""
    sources = [split.source for split in splits if isinstance(split, Rows) and split.size]
    for split in splits:
        if isinstance(split, Stream):
            for first in split.examples:
                split.examples = itertools.chain([first], split.examples)
                _warn_of_paths(first)
                return _of_value(_without_ids(first), "")
        elif split.size:
            _warn_of_paths(split.source[0])
            return of_sources(sources, fix_even_lengths=True)
    raise core.ArgumentError("There is no example to write.")


def of_sources(
    sources: Sequence[core.IndexableSource], *, fix_even_lengths: bool = False
) -> f.FeaturesDict:
    """Returns the features that the first source's spec describes.

    With `fix_even_lengths`, a Ragged leaf whose rows all have one shape gets that shape.
    """
    if (dataset := _dataset_in(sources[0])) is not None:
        described = dataset.info.features
        return f.FeaturesDict({key: described[key] for key in dataset.read([]) if key in described})
    whole = _without_ids(core.spec_of(sources[0]))
    if not isinstance(whole, dict | tuple):
        raise core.ArgumentTypeError(
            f"A dataset's features need names, but the rows of {sources[0]!r} are single values. "
            "Put them in a dict."
        )
    every = [dict(nest.flatten(core.spec_of(source))) for source in sources]
    even = _even_shapes(sources, every[0]) if fix_even_lengths else {}

    def of_nest(spec: Any, path: str) -> Any:
        if isinstance(spec, dict | tuple):
            items = spec.items() if isinstance(spec, dict) else enumerate(spec)
            return f.FeaturesDict({str(k): of_nest(x, nest.join(path, k)) for k, x in items})
        own = [each[path] for each in every if path in each]
        if any(each.fill == b"" for each in own):
            spec = spec.replace(fill=b"")
        names = {each.class_names for each in own} - {()}
        if len(names) > 1:
            raise core.ArgumentError(
                f"The splits have different classes in {path!r}, so their labels disagree. Give "
                "them the same class_names."
            )
        if path in even:
            spec = spec.replace(shape=even[path], ragged_rank=0)
        return _of_spec(spec.replace(class_names=next(iter(names), ())), _files(sources, path))

    features: f.FeaturesDict = of_nest(whole, "")
    return features


def _of_spec(spec: core.Spec, files: Iterator[bytes]) -> f.Feature:
    """Returns the plainest feature that keeps a leaf's values and meaning. `files` is read for images."""
    dtype, names = np.dtype(object) if spec.dtype.kind in "mM" else spec.dtype, spec.class_names
    feature: f.Feature
    if spec.meaning in ("image", "mask") and dtype.kind == "O" and spec.fill is None:
        feature, lengths = _image_files.feature_of(spec, files), spec.shape
    elif spec.meaning == "label" and dtype.kind in "iu" and names:
        distinct = len({*names}) == len(names)  # TFDS takes no name twice.
        feature = f.ClassLabel(num_classes=len(names), names=names if distinct else None)
        lengths = spec.shape
    elif spec.meaning == "boxes" and dtype == np.float32 and spec.shape[-1:] == (4,):
        feature, lengths = f.BBoxFeature(), spec.shape[:-1]
    else:
        several = spec.ragged_rank > 1 or (spec.ragged_rank and spec.item_rank)
        lengths = spec.shape[: spec.ragged_rank if several else 0]
        feature = _tensor(spec.shape[len(lengths) :], dtype)
        # TFDS has no feature for these, nor for an image that some rows lack.
        if spec.meaning not in (None, "text"):
            feature.spec_notes = {"meaning": spec.meaning} | (
                {"orient": True} if spec.orient else {}
            )
    for length in reversed(lengths):
        feature = f.Sequence(feature, length)
    return feature


def _tensor(shape: f.Shape, dtype: np.dtype[Any]) -> f.Tensor:
    if dtype.kind == "O" and not shape:
        return f.Text()
    # A list of floats would keep only float32's precision, and a flat list only one unknown size.
    as_bytes = dtype == np.float64 or shape.count(None) > 1
    return f.Tensor(shape, dtype, encoding="bytes" if as_bytes else "none")


def _files(sources: Sequence[core.IndexableSource], path: str) -> Iterator[bytes]:
    """Yields a leaf's values in some rows that are spread over each source."""
    for source in sources:
        rows = np.linspace(0, len(source) - 1, min(len(source), _FILES_SAMPLED), dtype=np.int64)
        for _, batch in core.bisect_damage(source.read, rows):
            if not isinstance(batch, Exception):
                yield from np.ravel(batches.values_of(dict(nest.flatten(batch)).get(path, [])))


def _dataset_in(source: core.IndexableSource) -> DataSource | None:
    """Returns the `DataSource` whose leaves a source gives, through any wrappers."""
    inner = source
    while isinstance(inner, pipeline.Wrapper) and len(inner.parts) == 1:
        inner = inner.parts[0]
    if not isinstance(inner, DataSource):
        return None
    return inner if inner is source or core.spec_of(inner) == core.spec_of(source) else None


def _even_shapes(
    sources: Sequence[core.IndexableSource], specs: Mapping[str, core.Spec]
) -> dict[str, f.Shape]:
    """Returns the shape of each Ragged leaf whose rows all have the same one."""
    lengths: dict[tuple[str, int], set[int]] = collections.defaultdict(set)
    even = {path for path, spec in specs.items() if spec.ragged_rank}
    for source in sources:
        for start in range(0, len(source), size := core.rows_per_read(source, _ROWS_PER_READ)):
            if not even:
                return {}
            batch = source.read(range(start, min(start + size, len(source))))
            for path, leaf in nest.flatten(batch):
                for axis in range(specs[path].ragged_rank if path in even else 0):
                    ragged = batches.uniform_rows(leaf)
                    leaf, own = ragged.values, lengths[path, axis]
                    own.update(np.unique(ragged.row_lengths()).tolist())
                    even -= {path} if len(own) > 1 else set()
    return {
        path: tuple(min(lengths[path, k], default=n) for k, n in enumerate(specs[path].shape))
        for path in even
    }


def _without_ids(example: Any) -> Any:
    has_ids = isinstance(example, Mapping) and "tfds_id" in example
    return {key: example[key] for key in example if key not in _layout.IDS} if has_ids else example


def _of_value(value: Any, name: str) -> f.Feature:
    if isinstance(value, Mapping):
        return f.FeaturesDict({key: _of_value(x, nest.join(name, key)) for key, x in value.items()})
    if isinstance(value, STRINGS):
        return f.Text()
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind == "O" and not all(isinstance(item, STRINGS) for item in array.flat):
        is_path = isinstance(value, os.PathLike)
        advice = f", such as {{{name!r}: features.Image()}} for an image" if is_path else ""
        raise core.ArgumentError(
            f"Cannot infer the type of the feature {name!r} from {value!r:.80}. Pass features{advice}."
        )
    return _tensor(array.shape, array.dtype)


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
