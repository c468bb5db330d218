"""Makes a tf.data.Dataset of single examples from batches."""

from collections.abc import Callable, Iterable
from typing import Any

from feedline import core
from feedline.adapters.outputs import _tf_packing
from feedline.adapters.outputs._specs import ArraySpec, StepsSpec
from feedline.core import nest


def tf_examples(
    epoch: Callable[[], Iterable[core.Batch]], spec: Any, count: int, *, batched: bool = False
) -> Any:
    """Returns a dataset of `count` elements.

    Args:
        epoch: Returns the batches. It is called for each pass over the dataset.
        spec: The nest of `ArraySpec` and `StepsSpec` of one example.
        count: The number of elements in a pass.
        batched: Whether the elements are the batches themselves, whose shapes must then be fixed.
    """
    tf = core.require("tensorflow", "Making a tf.data.Dataset")
    dataset = _nest(spec).dataset(epoch, batched=batched)
    return dataset.apply(tf.data.experimental.assert_cardinality(count))


def _nest(spec: Any) -> _tf_packing.Nest:
    return _tf_packing.Nest(nest.map_leaves(_packing, spec))


def _packing(spec: ArraySpec | StepsSpec) -> _tf_packing.Packing:
    """Returns the packing for a batch of examples that have this spec."""
    if isinstance(spec, StepsSpec):
        return _tf_packing.Steps(_nest(spec.step))
    # An example that is ragged has one more ragged axis within a batch.
    levels = spec.ragged_rank + 1 if spec.ragged_rank else 0
    shape = spec.shape[levels:]
    packing: _tf_packing.Packing = (
        _tf_packing.Varying(shape, spec.dtype)
        if None in shape
        else _tf_packing.Dense((None, *shape), spec.dtype)
    )
    for _ in range(levels):
        packing = _tf_packing.Rows(packing)
    return packing
