"""Feeds an adapter's batches to tf.data."""

import functools
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.adapters import _passes
from feedline.adapters._base import AdapterBase
from feedline.adapters.outputs._tf_packing import Packing, tf_batches
from feedline.core import batches, frameworks, nest, specs

_BATCHES_FOR_A_GUESS = 16
_RAGGED_OR_DENSE = core.Ragged | np.ndarray  # Ragged rows may happen to have one length.


def dataset(
    adapter: AdapterBase,
    prepare: _passes.Convert,
    opened: _passes.Opener,
    strategy: Any = None,
    *,
    guess: bool,
    lenient: bool = False,
) -> Any:
    """Returns a tf.data.Dataset of the passes that `opened` gives, whose batches `prepare` made.

    With `guess`, a size is static if it is the same in a sample of the batches. With `lenient`, a
    wrong guess is an error only where the dataset is read within a graph.
    """
    tf = core.require("tensorflow", "get_tf_dataset")
    known = adapter._fixed_shapes and adapter._pad is not True
    sample = adapter._sample(
        1 if known else _BATCHES_FOR_A_GUESS if guess or adapter.loader is not None else 2, prepare
    )
    if not sample:
        raise core.ArgumentError(
            "The data has no batches, and a tf.data.Dataset needs one to find its dtypes and "
            "shapes."
        )
    full = adapter.has_partial_batch is False and adapter.loader and not strategy
    # Weights may come from a `_mask`, whose false rows Keras does not get.
    rows = adapter.batch_size if full and not (lenient and len(sample[0]) > 2) else None
    sequences = adapter.loader is not None and _holds_sequences(adapter.loader)

    def packings_from(first_static: int) -> Any:
        return nest.zip_leaves(functools.partial(_packing, rows, first_static), sample)

    certain = packings_from(1 if known else sys.maxsize)
    packings = packings_from(1 + sequences) if guess and not known else certain
    if strategy is None:
        result = _from_passes(adapter, opened, packings, replicas=1)
        if lenient and packings != certain:
            result.__class__ = _lenient_dataset(result.__class__)
            result.unguessed = _from_passes(adapter, opened, certain, replicas=1)
        return result

    def for_worker(context: Any) -> Any:
        workers = context.num_input_pipelines
        if adapter.loader and adapter.loader.process.count != workers:
            raise core.ArgumentError(
                f"The strategy has {workers} workers, and this is worker {context.input_pipeline_id}. "
                f"Pass process=Process({context.input_pipeline_id}, {workers}), not {adapter.loader.process}."
            )
        return _from_passes(adapter, opened, packings, context.num_replicas_in_sync // workers)

    return strategy.distribute_datasets_from_function(
        for_worker, tf.distribute.InputOptions(experimental_fetch_to_device=False)
    )


def _holds_sequences(loader: Any) -> bool:
    """Whether the widths of a Loader's arrays may vary, even if they are the same in a sample."""
    lengths = core.as_source(loader.source).lengths
    return bool(loader.length_buckets) or not isinstance(lengths, core.Counted | None)


@functools.cache
def _lenient_dataset(base: Any) -> Any:
    """Returns a subclass of a dataset's type, whose iterators read `unguessed` outside a graph.

    Keras usually takes each batch outside a graph, and traces its step again when a size changes.
    But it may also hand the iterator to a graph, where it needs static sizes to build a model.
    """

    class Dataset(base):  # type: ignore[misc]
        def __iter__(self) -> Any:
            iterator = super().__iter__()
            if sys.modules["tensorflow"].executing_eagerly():
                iterator.__class__ = _lenient_iterator(iterator.__class__)
                iterator.unguessed = iter(self.unguessed)
            return iterator

    return Dataset


@functools.cache
def _lenient_iterator(base: Any) -> Any:
    class DatasetIterator(base):  # type: ignore[misc]
        def __next__(self) -> Any:
            return next(self.unguessed)

        def get_next(self) -> Any:
            return self.unguessed.get_next()

        def get_next_as_optional(self) -> Any:
            return self.unguessed.get_next_as_optional()

    return DatasetIterator


def _from_passes(adapter: AdapterBase, opened: _passes.Opener, packings: Any, replicas: int) -> Any:
    def elements() -> Iterator[core.Batch]:
        with opened() as prepared:
            for batch in prepared:
                nest.zip_leaves(_check, [packings, batch])
                if replicas == 1:
                    yield batch
                    continue
                size, rest = divmod(batches.rows_of(batch), replicas)
                ends = np.cumsum([0, *(size + (replica < rest) for replica in range(replicas))])
                for part in map(slice, ends[:-1], ends[1:]):
                    yield nest.map_present(operator.itemgetter(part), batch)

    tf, result = sys.modules["tensorflow"], tf_batches(elements, packings)
    options = tf.data.Options()
    # A prefetch here would move the Loader ahead of the user, and the Loader has its own.
    options.experimental_optimization.inject_prefetch = False
    if adapter.loader and adapter.loader.process.count > 1:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    if adapter._endless:
        result = result.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    result = result.with_options(options)
    if (count := adapter.num_batches) is not None:
        # Not assert_cardinality, which fails on the shorter pass after a resume.
        result.cardinality = lambda: tf.constant(count * replicas, tf.int64)
    return result


def _packing(
    rows: int | None, first_static: int, path: str, leaves: Sequence[Any]
) -> Packing | None:
    """Returns what a leaf is in every batch, given a sample. Sizes before `first_static` may vary."""
    if leaves[0] is None:
        return None
    first = max(leaves, key=lambda leaf: len(batches.parts_of(leaf)))  # The most ragged one.
    spec = specs.of_batch(first)
    if spec.item_rank:
        raise core.ArgumentError(
            f"{nest.named(path)} holds arrays of differing shapes, which one tensor cannot hold. "
            "Resize them in a transform, or pass pad=True."
        )
    frameworks.check_dtype(first.dtype)
    sizes = tuple(
        size
        if axis >= first_static and all(x.shape[axis:][:1] == (size,) for x in leaves)
        else None
        for axis, size in enumerate(spec.shape, 1)
    )
    return Packing(spec.replace(dtype=_dtype(first), shape=sizes), (rows,)[: first.ndim])


def _check(path: str, pair: Sequence[Any]) -> None:
    expected, leaf = pair
    if expected is None:
        return
    spec, shape = expected.spec, expected.shape
    kinds = core.Sparse if spec.sparse else _RAGGED_OR_DENSE if spec.ragged_rank else np.ndarray
    if not isinstance(leaf, kinds) or _dtype(leaf) != spec.dtype or leaf.ndim != len(shape):
        raise core.ArgumentError(
            f"A row of {nest.named(path)} was {spec} in the first batches, but is "
            f"{specs.of_batch(leaf)} in this one. TensorFlow needs one type, dtype and rank for "
            "each leaf. If this leaf's length varies, name it in ragged=."
        )
    if any(size not in (None, found) for size, found in zip(shape, leaf.shape, strict=True)):
        raise core.ArgumentError(
            f"{nest.named(path)} had the shape {shape} in the first batches, but has {leaf.shape} "
            "in this one. Pass static_shapes=False."
        )


def _dtype(leaf: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(object) if batches.is_text(leaf) else leaf.dtype
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def share_of(batch: Any, index: int, count: int) -> Any:
    """Returns, in a graph, one of `count` equal slices of a batch."""
    tf = core.require("tensorflow", "Dividing a dataset among processes")

    def share(leaf: Any) -> Any:
        rows = tf.cast(tf.shape(leaf)[0], tf.int64)
        tf.debugging.Assert(
            rows % count == 0,
            [f"{count} processes cannot share a batch of", rows, "rows. Use drop_remainder=True."],
        )
        start, size = rows // count * index, rows // count
        if not isinstance(leaf, tf.SparseTensor):
            return leaf[start : start + size]
        rest = leaf.dense_shape[1:]
        return tf.sparse.slice(
            leaf, tf.concat([[start], 0 * rest], 0), tf.concat([[size], rest], 0)
        )

    return nest.map_present(share, batch)
