"""`adapt`, which chooses the adapter that fits the user's data."""

import inspect
from collections.abc import Iterable, Mapping, Sized
from typing import Any

from feedline import core, pipeline
from feedline.adapters._adapter import DataAdapter
from feedline.adapters._roles import USUAL_KEYS
from feedline.adapters.inputs import _py_dataset
from feedline.adapters.inputs._data_loader_adapter import DataLoaderAdapter
from feedline.adapters.inputs._loader_adapter import LoaderAdapter
from feedline.adapters.inputs._streams import StreamAdapter
from feedline.adapters.inputs._tf_dataset_adapter import TFDatasetAdapter, is_tf_dataset
from feedline.formats import _hugging_face, _memory
from feedline.formats._arrays import IndexedSource

_DEFAULT_BATCH_SIZE = 32
_OPTIONS = [name for name in inspect.signature(DataAdapter).parameters if name != "class_weight"]

# Why an argument does not apply to some data, and what to do instead.
_ADAPTED = "an adapter already", "Pass such options when you first make the adapter."
_BATCHED = "batched already", "Set the batching and the order where you make it."
_SIZED = "not a plain iterable", "Remove that argument: feedline gets the length from the data."
_IN_ORDER = (
    "read in order",
    "That needs examples with random access, such as arrays, or a list and a batch_size.",
)


def adapt(
    data: Any,
    *,
    batch_size: int | None = None,
    shuffle: bool | pipeline.WindowShuffle = False,
    seed: int = 0,
    class_weight: Mapping[Any, float] | None = None,
    remainder: pipeline.Remainder = "keep",
    process: pipeline.Process | None = None,
    num_batches: int | None = None,
    **options: Any,
) -> DataAdapter:
    """Returns an adapter that gives the batches of `data` to any framework.

    What `data` is decides whether it is batched here:

    - These hold examples, which a new `Loader` batches: a source, an array, a data frame, a
      `Dataset` of PyTorch or Hugging Face, and dicts and tuples of these.
    - These hold batches, which are passed on: a `Loader`, a `tf.data.Dataset`, a `DataLoader` and a
      Keras `PyDataset`.
    - These hold examples if you give `batch_size`, and batches otherwise: a list, a Grain dataset,
      any other iterable, and a function that returns an iterable.

    `shuffle`, `seed`, `remainder` and `process` are passed to the new `Loader`, so they apply only
    to examples with random access.

    Examples:
        >>> [x.tolist() for x in adapt([0, 1, 2, 3, 4], batch_size=3).get_numpy_iterator()]
        [[0, 1, 2], [3, 4]]

    Args:
        data: The examples or batches.
        batch_size: The number of examples in a batch, for each process. Data that always holds
            examples has a default of 32.
        shuffle: Whether to shuffle the examples in each epoch, or a `WindowShuffle`.
        seed: The seed of the shuffle.
        class_weight: Maps classes to weights. Batches become `(x, y, sample_weight)`.
        remainder: What to do with a short last batch: `"keep"`, `"drop"` or `"pad"`.
        process: Which slice of each global batch this process takes.
        num_batches: The number of batches in a pass, for an iterable that has no `len()`.
        **options: The other arguments of `DataAdapter`: `label_encoding`, `inputs`, `targets`,
            `weights`, `ragged`, `pad`, `copy`, `strings` and `divided`.

    Raises:
        ArgumentError: An argument does not apply to this kind of data, such as `shuffle` for a
            generator.
    """
    core.check_keywords(options, _OPTIONS, "adapt does not take")
    ordering = {
        "shuffle": shuffle or None,
        "remainder": None if remainder == "keep" else remainder,
        "process": process,
    }
    batching = {"batch_size": batch_size, **ordering}
    if isinstance(data, DataAdapter):
        _refuse(data, _ADAPTED, **batching, **options, class_weight=class_weight)
        return data
    options["class_weight"] = class_weight
    named = any(options.get(role) is not None for role in ("inputs", "targets", "weights"))
    source = _memory.source_of(
        data,
        examples=batch_size is not None,
        copy=options.get("copy", True),
        matrix=lambda columns: not (named or columns.keys() & USUAL_KEYS),
    )
    if source is not None:
        _refuse(data, _SIZED, num_batches=num_batches)
        fixed_width = not isinstance(options.get("pad", False), bool)
        if isinstance(source, _hugging_face.HuggingFaceSource) or (
            isinstance(source, IndexedSource) and fixed_width
        ):
            options.setdefault("ragged", source.varying())
        loader = pipeline.Loader(
            source,
            _DEFAULT_BATCH_SIZE if batch_size is None else batch_size,
            shuffle=shuffle,
            seed=seed,
            epochs=None if pipeline.is_endless(source) else 1,
            remainder=remainder,
            process=process,
            threads=None if _memory.is_thread_safe(source) else 0,
        )
        return LoaderAdapter(loader, **options)
    grain, keras = _memory.from_grain(data), _py_dataset.is_py_dataset(data)
    if isinstance(data, str | bytes) or not (isinstance(data, Iterable) or callable(data) or keras):
        raise core.ArgumentError(
            "adapt takes a Loader, a Source, arrays, data frames, a dataset of tf.data, PyTorch, "
            f"Hugging Face or Grain, or an iterable, not {data!r:.200}."
        )
    if isinstance(data, pipeline.Loader) or is_tf_dataset(data):
        _refuse(data, _BATCHED, **batching)
        _refuse(data, _SIZED, num_batches=num_batches)
        return (TFDatasetAdapter if is_tf_dataset(data) else LoaderAdapter)(data, **options)
    torch = _memory.is_torch(data, "DataLoader")
    if keras or torch or (grain and type(data).__name__ == "DataLoader"):
        _refuse(data, _BATCHED, **batching)
    if torch:
        return DataLoaderAdapter(data, num_batches=num_batches, **options)
    _refuse(data, _IN_ORDER, **ordering)
    return StreamAdapter(
        _py_dataset.Epochs(data) if keras else data,
        group=batch_size,
        num_batches=num_batches,
        prefetches=(isinstance(data, Sized) or None) if grain else False,
        **options,
    )


def _refuse(data: Any, why: tuple[str, str], **arguments: Any) -> None:
    """Raises if any of these arguments was given."""
    if given := [name for name, value in arguments.items() if value is not None]:
        reason, advice = why
        raise core.ArgumentError(
            f"This {type(data).__name__} is {reason}, so {' and '.join(given)} cannot apply. "
            f"{advice}"
        )
