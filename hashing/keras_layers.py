"""`Hashing` and `HashedCrossing` as Keras 3 layers, on any backend. Importing this imports Keras.

They replace Keras's layers of the same names, and give the same results. They do not need TensorFlow.
Inside a TensorFlow graph they use its ops, so that the model can be exported. Import this module
before you load a model that contains them.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core import frameworks
from feedline.hashing import _graph, _layers, encoding

__all__ = ["HashedCrossing", "Hashing"]

keras: Any = core.require("keras", "feedline.hashing.keras_layers")


class _Layer(keras.layers.Layer):  # type: ignore[misc]
    """A Keras layer that wraps a plain layer, and has the same attributes."""

    def __init__(self, kind: type[Any], arguments: dict[str, Any], **options: Any) -> None:
        bins = arguments["output_mode"] == "int"
        dtype = options.pop("dtype", None) or ("int64" if bins else keras.config.floatx())
        super().__init__(dtype=dtype, **options)
        # Keras would turn the inputs into the backend's tensors, which may not hold strings or int64.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.supports_jit = False
        self._plain = kind(**arguments, dtype=self.dtype)
        self._arguments = tuple(arguments)
        for name in arguments:
            setattr(self, name, getattr(self._plain, name))

    def get_config(self) -> dict[str, Any]:
        """Returns the same config as Keras's own layer."""
        own = {name: getattr(self._plain, name) for name in self._arguments}
        return {**super().get_config(), **own}

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[int | None, ...]:
        """Returns the result's shape, from that of the input or of each column."""
        shape = (
            input_shape[0] if input_shape and isinstance(input_shape[0], Iterable) else input_shape
        )
        if self.output_mode == "int":
            return tuple(shape)
        return (*encoding.encoded_shape(tuple(shape), self.output_mode), self.num_bins)

    def compute_output_spec(self, inputs: Any) -> Any:
        """Returns the result as a symbolic tensor."""
        if isinstance(self._plain, _layers.HashedCrossing):
            _layers.check_shapes([tuple(column.shape) for column in inputs])
            inputs = inputs[0]
        shape, bins = self.compute_output_shape(inputs.shape), self.output_mode == "int"
        sparse = inputs.sparse if bins else self.sparse
        ragged = inputs.ragged and len(shape) - (not bins) > 1
        return keras.KerasTensor(shape, self.dtype, sparse=sparse, ragged=ragged)

    def _run(self, inputs: Any, tensors: Sequence[Any], in_graph: Any) -> Any:
        tensorflow, jax = sys.modules.get("tensorflow"), sys.modules.get("jax")
        if tensorflow and not tensorflow.executing_eagerly():
            return in_graph(self._plain, inputs)
        if jax and any(isinstance(each, jax.core.Tracer) for each in tensors):
            return self._traced(jax, inputs, tensors[0].shape)
        return _to_backend(self._plain.as_leaf(inputs))

    def _traced(self, jax: Any, inputs: Any, shape: tuple[int, ...]) -> Any:
        dtype = jax.dtypes.canonicalize_dtype(self.dtype)
        if self.sparse or (self.output_mode == "int" and self.num_bins > np.iinfo(dtype).max + 1):
            raise core.ArgumentError(
                f"Within jax.jit, {self.name} cannot be sparse, and needs jax_enable_x64 for more "
                "than 2**31 bins. Hash before the model."
            )
        result = jax.ShapeDtypeStruct(self.compute_output_shape(shape), dtype)
        inputs = jax.lax.stop_gradient(inputs)
        return jax.pure_callback(lambda x: np.asarray(self._plain(x), dtype), result, inputs)


def _to_backend(leaf: Any) -> Any:
    backend = keras.backend.backend()
    if backend == "tensorflow":
        return frameworks.to_tensorflow(leaf)
    if isinstance(leaf, core.Ragged) or backend not in ("jax", "torch"):
        return leaf
    if backend == "torch":
        tensor = frameworks.to_torch(leaf)
        return tensor.to(keras.ops.zeros(()).device)
    try:
        return frameworks.to_jax(leaf)
    except core.NarrowingError:
        return leaf  # Without jax_enable_x64, only NumPy can hold these bins.


@keras.saving.register_keras_serializable("feedline")
class Hashing(_Layer):
    """A replacement for `keras.layers.Hashing`, which maps values to bins.

    Args:
        num_bins: The number of bins, including the one for `mask_value`.
        mask_value: A value that is mapped to bin 0. No other value is then mapped to that bin.
        salt: The key for SipHash, as one integer or two. If None, the layer uses FarmHash.
        output_mode: `"int"`, `"one_hot"`, `"multi_hot"` or `"count"`.
        sparse: Whether to return vectors as the backend's sparse tensor.
        **options: The arguments of `keras.layers.Layer`, such as `name` and `dtype`.
    """

    def __init__(
        self,
        num_bins: int,
        mask_value: Any = None,
        salt: int | Sequence[int] | None = None,
        output_mode: str = "int",
        sparse: bool = False,
        **options: Any,
    ) -> None:
        arguments = {"num_bins": num_bins, "mask_value": mask_value, "salt": salt}
        arguments |= {"output_mode": output_mode, "sparse": sparse}
        super().__init__(_layers.Hashing, arguments, **options)
        takes_strings = isinstance(mask_value, str | bytes | None)
        self._gives_bins_of_strings = (
            takes_strings and output_mode == "int" and self.dtype == "int64"
        )

    def call(self, inputs: Any) -> Any:
        """Hashes `inputs`, and returns the bins or vectors as a tensor of the backend."""
        if self._op_is_faster(inputs):
            return _graph.dense_bins(self._plain, inputs)
        return self._run(inputs, [inputs], _graph.hashing)

    def _op_is_faster(self, inputs: Any) -> bool:
        """Copying the strings out of a TensorFlow tensor takes longer than the op takes to hash them."""
        if keras.backend.backend() != "tensorflow" or not self._gives_bins_of_strings:
            return False
        tf = sys.modules["tensorflow"]
        return isinstance(inputs, tf.Tensor) and inputs.dtype is tf.string


@keras.saving.register_keras_serializable("feedline")
class HashedCrossing(_Layer):
    """A replacement for `keras.layers.HashedCrossing`, which maps each row of several columns to a bin.

    Args:
        num_bins: The number of bins.
        output_mode: `"int"` or `"one_hot"`.
        sparse: Whether to return one-hot vectors as the backend's sparse tensor.
        **options: The arguments of `keras.layers.Layer`, such as `name` and `dtype`.
    """

    def __init__(
        self, num_bins: int, output_mode: str = "int", sparse: bool = False, **options: Any
    ) -> None:
        arguments = {"num_bins": num_bins, "output_mode": output_mode, "sparse": sparse}
        super().__init__(_layers.HashedCrossing, arguments, **options)

    def call(self, inputs: Sequence[Any]) -> Any:
        """Crosses the columns in `inputs`, and returns the bins or vectors as a tensor of the backend."""
        return self._run(inputs, inputs, _graph.crossing)
