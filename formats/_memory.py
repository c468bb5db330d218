"""Objects as Sources: arrays, data frames, lists, and other libraries' datasets."""

import functools
import sys
from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.core import frameworks, nest
from feedline.formats import _conversion, _data_frames, _hugging_face
from feedline.formats._arrays import ArraySource, IndexedSource, stacked
from feedline.formats._format import Format


class Memory(Format):
    """Any object that holds examples with random access."""

    name = "memory"
    description = (
        "arrays, a data frame, a list of examples, a PyTorch or Grain dataset, or a Source"
    )
    options = ("copy",)

    def recognizes(self) -> bool:
        """Whether it is an object, and not a path."""
        return not self.input.paths

    @functools.cached_property
    def splits(self) -> Mapping[str | None, Any]:
        """An object has none."""
        return {None: self.input.value}

    def open(self, data: Any, /, copy: bool = True) -> core.Source:
        """Returns its examples."""
        if isinstance(data, dict | tuple):
            data = nest.map_paths(_as_column, data)
        if (source := source_of(data, examples=True, copy=copy)) is not None:
            return source
        if _has_examples(data):
            return IndexedSource(data)
        raise core.ArgumentTypeError(
            f"This {type(data).__name__} has no rows with random access. Give a path, "
            f"{self.description}. For a stream, use feedline.adapters.adapt."
        )


def _as_column(path: str, value: Any) -> Any:
    """Stacks a list that has an array for each example, which would be taken for a tuple of leaves."""
    is_arrays = isinstance(value, list) and value and all(getattr(x, "ndim", 0) for x in value)
    return stacked(value) if is_arrays and not _is_nest(value, True, path) else value


def _has_examples(data: Any) -> bool:
    """Whether `data[i]` is an example, as PyTorch's DataLoader assumes of any object with a length."""
    kinds = type(data).__mro__
    has_batches = any(k.__module__.startswith(("keras.", "tf_keras.")) for k in kinds)
    is_other = isinstance(data, bytes) or from_grain(data) or is_torch(data, "IterableDataset")
    return (
        isinstance(data, Sized) and hasattr(data, "__getitem__") and not (has_batches or is_other)
    )


def is_thread_safe(source: Any) -> bool:
    """Whether a source holds no other library's dataset that must be read on the caller's thread."""
    if isinstance(source, pipeline.Wrapper):
        return all(map(is_thread_safe, source.parts))
    return not isinstance(source, IndexedSource) or source.thread_safe


def source_of(
    data: Any, *, examples: bool, copy: bool, matrix: Callable[[Any], bool] | None = None
) -> core.Source | None:
    """Returns a source of the examples in `data`, or None if it holds batches or has no random access.

    Args:
        data: An object of any library.
        examples: Whether a list or a Grain dataset holds examples, and not batches.
        copy: As for `ArraySource`.
        matrix: Says, given a data frame's columns, whether they are to become one matrix.
    """
    if _hugging_face.is_instance(data, "DatasetDict", "IterableDatasetDict"):
        raise core.ArgumentError(
            f"This {type(data).__name__} holds the splits {list(data)}. Pass one of them, as in "
            "dataset['train']."
        )
    if _hugging_face.is_instance(data, "Dataset"):
        return _hugging_face.HuggingFaceSource(data)
    if _data_frames.is_table(data):
        columns = _data_frames.columns(data)
        return ArraySource(
            _data_frames.as_matrix(columns) if matrix and matrix(columns) else columns, copy=copy
        )
    if not _data_frames.is_frame(data) and isinstance(data, core.Source):
        return data
    if is_torch(data, "TensorDataset") and type(data).__name__ == "TensorDataset":
        return ArraySource(tuple(data.tensors), copy=copy)
    if is_torch(data, "Dataset"):
        return None if is_torch(data, "IterableDataset") else IndexedSource(data)
    if from_grain(data):
        indexable = (
            examples
            and isinstance(data, Sized)
            and len(data) < sys.maxsize
            and not is_filtered(data)
        )
        return IndexedSource(data) if indexable else None
    if (
        isinstance(data, list)
        and not (data and _conversion.holds_scalars(data))
        and not _is_nest(data, examples)
    ):
        return IndexedSource(data) if examples else None
    if isinstance(data, dict | tuple) and any(_is_dataset(part) for _, part in nest.flatten(data)):

        def as_source(part: Any) -> core.Source:
            found = source_of(part, examples=True, copy=copy) if _is_dataset(part) else None
            return ArraySource(part, copy=copy) if found is None else found

        return pipeline.Zip(nest.map_present(as_source, data))
    if isinstance(data, Mapping | tuple | list) or _is_array(data):
        return ArraySource(data, copy=copy)
    return None


def _is_dataset(value: Any) -> bool:
    if _hugging_face.is_instance(value, "Dataset") or is_torch(value, "Dataset"):
        return True
    return from_grain(value) or (
        not _data_frames.is_frame(value) and isinstance(value, core.Source)
    )


def _is_nest(items: list[Any], examples: bool, path: str = "") -> bool:
    """Whether a list holds whole arrays, as in `[x, y]`, and not examples or batches."""
    if (
        not all(hasattr(item, "shape") and len(item.shape) for item in items)
        or len({item.shape[0] for item in items}) != 1
    ):
        return False
    if len({len(item.shape) for item in items}) > 1 or (
        examples and len({str(getattr(item, "dtype", "")) for item in items}) > 1
    ):
        return True
    if examples and len({tuple(item.shape) for item in items}) == 1:
        raise core.ArgumentError(
            f"{f'At {path!r}, this' if path else 'This'} list of arrays of shape "
            f"{tuple(items[0].shape)} is ambiguous. If each is an example, pass np.stack(data). If "
            "each has a row for every example, pass tuple(data)."
        )
    return examples


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray | core.Ragged | core.Sparse) or hasattr(value, "__array__"):
        return True
    return _data_frames.is_frame(value) or (
        hasattr(value, "shape") and frameworks.to_leaf(value) is not value
    )


def is_torch(value: Any, kind: str) -> bool:
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(value, getattr(module, kind))


def from_grain(value: Any) -> bool:
    kinds = ("MapDataset", "IterDataset", "DataLoader")
    return any(
        k.__module__.startswith("grain.") and k.__name__ in kinds for k in type(value).__mro__
    )


def is_filtered(data: Any) -> bool:
    """Whether this is a Grain dataset that drops elements, which its `len()` still counts."""
    if not type(data).__module__.startswith("grain."):
        return False
    return "Filter" in type(data).__name__ or any(map(is_filtered, getattr(data, "parents", ())))
