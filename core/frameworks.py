"""Converts one leaf to and from each framework's tensor type, without a copy where possible.

A framework is imported only when something is converted to it.
"""

import sys
from typing import Any

import numpy as np

from feedline.core._errors import ArgumentTypeError, NarrowingError
from feedline.core._extras import require
from feedline.core._leaves import Array, Ragged, Sparse


def to_leaf(value: Any) -> Any:
    """Returns a framework's tensor as an array, a Ragged or a Sparse, and anything else as it is."""
    if type(value) is np.ndarray:
        return value
    for kind in type(value).__mro__:
        if kind.__name__ in ("SymbolicTensor", "KerasTensor"):
            raise ArgumentTypeError(
                "This tensor is symbolic, as inside tf.data's map or a Keras model, so it has no values "
                "to read. Do this work before the model, for example in a Loader's transform."
            )
        if convert := _FROM.get(kind.__module__.partition(".")[0]):
            return convert(value)
    return value


def _from_tensorflow(value: Any) -> Any:
    if hasattr(value, "row_splits"):
        return Ragged.unchecked(to_leaf(value.values), np.asarray(value.row_splits, np.int64))
    if hasattr(value, "dense_shape"):
        return Sparse(to_leaf(value.indices), to_leaf(value.values), to_leaf(value.dense_shape))
    return from_dense_tensor(value)


def from_dense_tensor(tensor: Any) -> Array:
    """Returns a dense tensor of TensorFlow's as an array."""
    # The public numpy() copies, and this gives a view.
    array = tensor._numpy() if hasattr(tensor, "_numpy") else tensor.numpy()
    return np.array(array, object) if isinstance(array, bytes) else np.asarray(array)


def _from_torch(value: Any) -> Any:
    torch = sys.modules["torch"]
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_nested:
        rows = value.unbind()
        return Ragged.from_row_lengths(to_leaf(torch.cat(rows)), [*map(len, rows)])
    if value.layout != torch.strided:
        entries = value.detach().to_sparse_coo().coalesce()
        return Sparse(to_leaf(entries.indices()).T, to_leaf(entries.values()), value.shape)
    if value.dtype == torch.bfloat16:
        bfloat16 = require("ml_dtypes", "bfloat16 in NumPy").bfloat16
        return value.detach().view(torch.int16).numpy(force=True).view(bfloat16)
    return value.numpy(force=True)


def _from_jax(value: Any) -> Any:
    if hasattr(value, "nse"):
        entries = value.to_bcoo() if hasattr(value, "to_bcoo") else value
        indices, data = np.asarray(entries.indices), np.asarray(entries.data)
        stored = (indices < value.shape).all(axis=1)  # It pads with indices that are out of range.
        return Sparse(indices[stored], data[stored], value.shape)
    return np.asarray(value)


def _from_scipy(value: Any) -> Any:
    entries = value.tocsr().tocoo() if value.ndim == 2 else value.tocoo()
    return Sparse(np.stack(entries.coords, axis=1), entries.data, value.shape)


_FROM = {
    "jax": _from_jax,
    "jaxlib": _from_jax,
    "scipy": _from_scipy,
    "tensorflow": _from_tensorflow,
    "torch": _from_torch,
}


def check_dtype(dtype: np.dtype[Any]) -> None:
    """Raises an error for dtypes that no framework supports: dates, durations and structured dtypes."""
    if dtype.kind in "mM" or dtype.names:
        remedy = (
            "Pass its fields as a dict of arrays"
            if dtype.names
            else "Convert it to numbers, for example with astype('int64')"
        )
        raise ArgumentTypeError(f"No tensor can hold {dtype}. {remedy}.")


def to_tensorflow(leaf: Any) -> Any:
    """Returns a Tensor, a RaggedTensor or a SparseTensor."""
    tf = require("tensorflow", "Converting to TensorFlow")
    if isinstance(leaf, Ragged):
        values = to_tensorflow(leaf.values)
        return tf.RaggedTensor.from_row_splits(values, leaf.row_splits, validate=False)
    if isinstance(leaf, Sparse):
        return tf.SparseTensor(leaf.indices, to_tensorflow(leaf.values), leaf.shape)
    array = np.asarray(leaf)
    if array.dtype.kind in "OSUT":
        return tf.convert_to_tensor(array.astype(object, copy=False), tf.string)
    return tf.convert_to_tensor(array)


def to_torch(leaf: Any) -> Any:
    """Returns a dense, sparse or nested tensor of the same dtype. Strings stay as they are."""
    torch = require("torch", "Converting to PyTorch")
    if leaf.dtype.kind in "OSUT":
        return leaf
    if isinstance(leaf, Sparse):
        indices, values = to_torch(leaf.indices.T), to_torch(leaf.values)
        return torch.sparse_coo_tensor(indices, values, leaf.shape, check_invariants=False)
    if isinstance(leaf, Ragged):
        if isinstance(leaf.values, Ragged):
            raise ArgumentTypeError(
                "PyTorch's nested tensors have one ragged axis, and this value has the shape "
                f"{leaf.shape}. Pad it, for example with Ragged.to_dense()."
            )
        lengths = leaf.row_lengths().tolist() or [0]
        values, offsets = to_torch(leaf.values), to_torch(leaf.row_splits)
        return torch.nested.nested_tensor_from_jagged(
            values, offsets, min_seqlen=min(lengths), max_seqlen=max(lengths)
        )
    array = np.asarray(leaf)
    check_dtype(array.dtype)
    if not (array.flags.writeable and array.dtype.isnative and min(array.strides, default=0) >= 0):
        array = np.array(array, array.dtype.newbyteorder("="))
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def for_jax(array: Array) -> Array:
    """Casts an array to the dtype that JAX would use, and raises NarrowingError if a value overflows."""
    jax = require("jax", "Converting to JAX")
    check_dtype(array.dtype)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.itemsize < 8 or jax.config.jax_enable_x64:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    lost = narrow != array if array.dtype.kind in "iu" else np.isinf(narrow) & np.isfinite(array)
    if lost.any():
        raise NarrowingError(
            f"{array[lost].flat[0]} does not fit {narrow.dtype}, to which JAX converts "
            f"{array.dtype}. Enable jax_enable_x64, or map the values into range."
        )
    return narrow


def to_jax(leaf: Any) -> Any:
    """Returns a jax.Array or a BCOO. Strings stay as they are."""
    if leaf.dtype.kind in "OSUT":
        return leaf
    if isinstance(leaf, Sparse):
        sparse = require("jax.experimental.sparse", "Converting to JAX")
        return sparse.BCOO((to_jax(leaf.values), to_jax(leaf.indices)), shape=leaf.shape)
    return require("jax", "Converting to JAX").device_put(for_jax(np.asarray(leaf)))
