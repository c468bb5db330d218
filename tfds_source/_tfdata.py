"""Describes the elements of `get_tfdata`, from which `adapters` builds the dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline import adapters, core
from feedline.adapters import StepsSpec
from feedline.core import nest
from feedline.tfds_source import features as f
from feedline.tfds_source._examples import Stream
from feedline.tfds_source.decoding._decoder import Decoder
from feedline.tfds_source.metadata._info import DatasetInfo

_IDS = {"tfds_id": core.Spec(object), "_id": core.Spec(np.int32)}


def build(
    stream: Stream, decoder: Decoder, info: DatasetInfo, size: int | None, as_supervised: bool
) -> Any:
    """Returns the dataset, in batches of `size` if that is given."""
    spec = _spec(info.features, decoder, (), ()) | _IDS
    if as_supervised:
        _check_supervised(info, spec)
    leaves = nest.leaves(spec)
    dense = all(isinstance(leaf, core.Spec) and not leaf.ragged_rank for leaf in leaves)
    if size and dense and not any(None in leaf.shape for leaf in leaves):
        count = -(-stream.size // size)
        dataset = adapters.tf_examples(lambda: stream.batches(size), spec, count, batched=True)
    else:
        dataset = adapters.tf_examples(stream.batches, spec, stream.size)
        if size:
            dataset = dataset.padded_batch(size) if dense else dataset.ragged_batch(size)
    if as_supervised:
        tf = core.require("tensorflow", "get_tfdata")

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def supervised(example: Any) -> Any:
            return nest.map_leaves(example.__getitem__, info.supervised_keys)

        return dataset.map(supervised)
    return dataset


def _check_supervised(info: DatasetInfo, spec: Mapping[str, Any]) -> None:
    if not info.supervised_keys:
        raise core.ArgumentError(f"as_supervised=True, but {info.name} has no supervised_keys.")
    for _, key in nest.flatten(info.supervised_keys):
        if key not in spec:
            raise core.ArgumentError(f"as_supervised=True needs {key!r}, which is not being read.")


def _spec(feature: f.Feature, decoder: Decoder, path: tuple[str, ...], lengths: f.Shape) -> Any:
    """Returns the spec of what is read of `feature`, within sequences of these lengths."""
    if isinstance(feature, f.FeaturesDict):
        read = {leaf.path[len(path)] for leaf in decoder.leaves if leaf.path[: len(path)] == path}
        read |= {key for key in feature if decoder.empty_dicts and feature[key].shape == {}}
        return {k: _spec(v, decoder, (*path, k), lengths) for k, v in feature.items() if k in read}
    if isinstance(feature, f.Dataset) and path and not lengths:
        return StepsSpec(_spec(feature.feature, decoder, path, ()))
    if isinstance(feature, f.Sequence):
        return _spec(feature.feature, decoder, path, (*lengths, feature.length))
    if isinstance(feature, f.Custom):
        lengths = ()  # Its layout is unknown, so it reads as flat lists.
    elif len(lengths) > 1:
        lengths = (None,) * len(lengths)
    ragged_rank = len(lengths) if len(lengths) > 1 else 0

    def of_value(value: Any) -> core.Spec:
        shape = (*lengths, *value.shape)
        item_rank = len(shape) - ragged_rank if None in shape[ragged_rank:] else 0
        return core.Spec(value.dtype, shape, ragged_rank=ragged_rank, item_rank=item_rank)

    return nest.map_leaves(of_value, decoder.value_of(path))
