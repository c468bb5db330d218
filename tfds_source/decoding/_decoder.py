"""Turns a batch of a dataset's records into its features."""

import copy
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from feedline import core, records
from feedline.core import batches, nest, specs
from feedline.tfds_source import features as f
from feedline.tfds_source.decoding import _codecs, _columns
from feedline.tfds_source.decoding._columns import RowError
from feedline.tfds_source.metadata import _layout
from feedline.tfds_source.metadata._layout import Leaf, Part

_ADVICE = "The record does not agree with the dataset's features.json."
_ADVICE_IF_INFERRED = (
    "The dataset has no features.json, and its first records differ from this one. Leave the "
    "feature out with features=, or read the shards with records.ExampleSource and a schema."
)

_MEANINGS = {
    f.Audio: "audio",
    f.BBoxFeature: "boxes",
    f.ClassLabel: "label",
    f.Image: "image",
    f.LabeledImage: "mask",
    f.Text: "text",
}


class Decoder:
    """Reads the chosen features of a dataset. It is thread-safe and picklable.

    Args:
        features: All of the dataset's features.
        wanted: Names or globs of those to read, or None for all.
        skip_decode: Names or globs of those to leave as they are stored.
        survey: Returns the schema of some records. It is called only for a `Custom` feature.
        inferred: Whether `features` come from some records, and not from features.json.

    Attributes:
        leaves: What is read.
        raw: The paths of those that are left as they are stored.
        empty_dicts: The dicts that hold no feature, as a nest. Examples still contain them.
    """

    def __init__(
        self,
        features: f.Feature,
        wanted: str | Iterable[str] | None,
        skip_decode: tuple[str, ...],
        survey: Callable[[], records.Schema],
        *,
        inferred: bool = False,
    ) -> None:
        self._advice = _ADVICE_IF_INFERRED if inferred else _ADVICE
        everything = list(_layout.leaves(features))
        if everything and not everything[0].path:
            raise core.DataError(
                f"The top level of features.json is {features!r}, not a dict of named features. "
                "Read the shards with records.ExampleSource."
            )
        self.leaves = _select(everything, wanted)
        self.empty_dicts = _empty_dicts(features) if wanted is None else {}
        _warn_of_unknown(everything, skip_decode)
        _warn_of_custom(self.leaves)
        self.raw = {
            leaf.path
            for leaf in self.leaves
            if leaf.custom_class or any(map(leaf.matches, skip_decode))
        }
        opaque = {leaf.path for leaf in self.leaves if isinstance(leaf.feature, f.Custom)}
        stored = survey() if opaque else {}
        self.leaves = [
            _as_found(leaf, everything, stored) if leaf.path in opaque else leaf
            for leaf in self.leaves
        ]
        self._prepare()

    def replacing(self, features: Mapping[tuple[str, ...], f.Feature]) -> "Decoder":
        """Returns a decoder of records in which the leaves at these paths hold other features."""
        other = copy.copy(self)
        other.leaves = [
            dataclasses.replace(leaf, feature=features.get(leaf.path, leaf.feature))
            for leaf in self.leaves
        ]
        other._prepare()
        return other

    def _prepare(self) -> None:
        schema: dict[str, records.Fixed | records.Variable] = {}
        # The key of each leaf that is ready as it leaves the parser.
        self._ready: dict[tuple[str, ...], str] = {}
        for leaf in self.leaves:
            leaf.check_storable()
            for part in leaf.parts:
                schema |= _columns.schema_of(leaf, part)
            plain = not leaf.encoded or leaf.path in self.raw
            if plain and isinstance(schema.get(leaf.name), records.Fixed):
                self._ready[leaf.path] = leaf.name
        self._parser = records.ExampleParser(schema, advice=self._advice)

    def decode(
        self, payloads: records.Payloads, as_strings: frozenset[str] = frozenset()
    ) -> dict[str, Any]:
        """Returns a batch with a row for each payload. Text under `as_strings` may be `core.Strings`."""
        plain = frozenset(key for key in as_strings if (key,) in self._ready)
        parsed = self._parser._with_strings(plain).parse(payloads)
        batch = copy.deepcopy(self.empty_dicts) if self.empty_dicts else {}
        for leaf in self.leaves:
            level = batch
            for key in leaf.path[:-1]:
                level = level.setdefault(key, {})
            ready = self._ready.get(leaf.path)
            try:
                level[leaf.path[-1]] = parsed[ready] if ready else self._leaf(leaf, parsed)
            except RowError as error:
                problem = f"feature {leaf.name!r} cannot be decoded: {error.problem}."
                raise core.DamagedPayloadError(*payloads.place(error.row), problem) from error
        return batch

    def spec_of(self, empty: dict[str, Any]) -> Any:
        """Returns the spec of the batches, given one with no rows."""
        found = specs.of_batch(empty)
        shapes = {path: each.shape for path, each in nest.flatten(found)}
        notes = {}
        for leaf in self.leaves:
            if leaf.name not in shapes or leaf.custom_class:
                continue
            feature, stored = leaf.feature, leaf.encoded and leaf.path in self.raw
            notes[leaf.name] = own = _meaning(leaf) if not stored or leaf.is_file else {}
            # An object array with no rows does not show what its items would be.
            outer = shapes[leaf.name]
            if leaf.is_file and not stored:
                own.pop("orient", None)  # Decoding has done that.
            if not stored and (items := (*leaf.lengths, *feature.shape)[len(outer) :]):
                own.update(dtype=feature.dtype, shape=(*outer, *items), item_rank=len(items))
        return specs.annotated(found, notes)

    def value_of(self, path: tuple[str, ...]) -> Any:
        """Returns what has the shape and dtype of one value of a leaf, or a dict of such."""
        (leaf,) = (leaf for leaf in self.leaves if leaf.path == path)
        if path not in self.raw:
            return leaf.feature
        return _by_suffix(leaf, [f.Tensor(part.shape, part.dtype) for part in leaf.parts])

    def _leaf(self, leaf: Leaf, parsed: Mapping[str, Any]) -> Any:
        parts = [_columns.stored(leaf, part, parsed) for part in leaf.parts]
        if not leaf.encoded or leaf.path in self.raw:
            return _by_suffix(leaf, parts)
        blobs, shapes = parts[0], None
        if len(parts) > 1:
            _check_nested_alike(*parts)
            shapes = batches.values_of(parts[1]).reshape(-1, len(leaf.feature.shape))
        try:
            values = _codecs.decode(leaf.feature, batches.values_of(blobs).ravel(), shapes)
        except RowError as error:
            row = int(_columns.row_of_each(blobs)[error.row])
            raise RowError(row, error.problem) from error.__cause__
        return batches.in_place_of(blobs, values)


def _check_nested_alike(values: Any, shapes: Any) -> None:
    def differ(rows: slice) -> bool:
        levels = (batches.parts_of(leaf[rows])[:-1] for leaf in (values, shapes))
        return not all(map(np.array_equal, *levels))

    if differ(slice(None)):
        row = next(row for row in range(len(values)) if differ(slice(row, row + 1)))
        raise RowError(row, "it does not have one shape for each value")


def _meaning(leaf: Leaf) -> dict[str, Any]:
    """Returns the attributes of a leaf's spec that its feature tells."""
    feature = leaf.feature
    meaning = next((_MEANINGS[kind] for kind in type(feature).__mro__ if kind in _MEANINGS), None)
    if getattr(feature, "bbox_format", None) not in (None, "REL_YXYX"):
        meaning = None
    names = leaf.labels.names if leaf.labels and leaf.labels.named else ()
    # Stored files have rates of their own, which need not be the declared one.
    rate = None if leaf.is_file else getattr(feature, "sample_rate", None) or None
    return {"meaning": meaning, "class_names": names, "sample_rate": rate, **feature.spec_notes}


def _empty_dicts(feature: Any) -> dict[str, Any]:
    if not isinstance(feature, f.FeaturesDict):
        return _empty_dicts(feature.feature) if isinstance(feature, f.Sequence) else {}
    found = {key: _empty_dicts(child) for key, child in feature.items()}
    return {key: inner for key, inner in found.items() if inner or feature[key].shape == {}}


def _by_suffix(leaf: Leaf, parts: list[Any]) -> Any:
    """Returns what there is for a leaf's only part, or for its several as a dict."""
    keys = [part.key.removeprefix(f"{leaf.name}/") for part in leaf.parts]
    is_whole = len(parts) == 1 and leaf.parts[0].key == leaf.name
    return parts[0] if is_whole else dict(zip(keys, parts, strict=True))


def _as_found(leaf: Leaf, everything: list[Leaf], stored: Mapping[str, Any]) -> Leaf:
    """Returns a leaf whose layout is not described, with a flat list for each stored name under it."""

    def owner(key: str) -> str | None:
        names = (other.name for other in everything if f"{key}/".startswith(f"{other.name}/"))
        return max(names, key=len, default=None)

    found = (Part(key, stored[key].dtype, (None,)) for key in stored if owner(key) == leaf.name)
    return dataclasses.replace(leaf, lengths=(), found=tuple(found))


def _no_such_feature(pattern: str, everything: list[Leaf]) -> str | None:
    if any(leaf.matches(pattern) for leaf in everything):
        return None
    hint = core.did_you_mean(pattern, (leaf.name for leaf in everything))
    return f"No feature matches {pattern!r}. {hint}"


def _select(everything: list[Leaf], wanted: str | Iterable[str] | None) -> list[Leaf]:
    if wanted is None:
        return everything
    patterns = _layout.as_patterns("features", wanted)
    for pattern in patterns:
        # The ids come with every selection.
        if pattern not in _layout.IDS and (problem := _no_such_feature(pattern, everything)):
            raise core.UnknownNameError(problem)
    return [leaf for leaf in everything if any(map(leaf.matches, patterns))]


def _warn_of_unknown(everything: list[Leaf], skip_decode: tuple[str, ...]) -> None:
    # Not an error, since big_vision's configs give one list for many datasets.
    for pattern in skip_decode:
        if pattern != "image" and (problem := _no_such_feature(pattern, everything)):
            warnings.warn(f"skip_decode: {problem}", stacklevel=4)


def _warn_of_custom(leaves: list[Leaf]) -> None:
    names: dict[str, list[str]] = {}
    for leaf in leaves:
        if leaf.custom_class:
            names.setdefault(leaf.custom_class, []).append(leaf.name)
    if names:
        listed = "; ".join(f"{', '.join(found)} ({name})" for name, found in names.items())
        warnings.warn(
            "These features have custom classes, which feedline cannot decode, so they are "
            f"returned as stored: {listed}.",
            stacklevel=4,
        )
