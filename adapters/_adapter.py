"""The public class of all adapters, with a method for each framework."""

import functools
import importlib
from collections.abc import Collection, Mapping
from typing import Any

from feedline import core
from feedline.adapters import _passes
from feedline.adapters._base import AdapterBase
from feedline.adapters._class_weight import ClassWeights, LabelEncoding
from feedline.adapters._roles import Keys, Roles
from feedline.adapters.outputs import _to_jax, _to_keras, _to_ray, _to_tensorflow
from feedline.core import batches, frameworks


class DataAdapter(AdapterBase):
    """Gives batches to any framework, in that framework's own types.

    `adapt` makes an adapter for the usual kinds of data. For another kind, write a subclass that
    implements `batches`.

    If you give `inputs`, `targets` or `weights`, each dict batch becomes `(x, y)` or `(x, y,
    sample_weight)`. For Keras it always does. One key gives an array, and a list of keys gives a
    dict.

    Args:
        class_weight: Maps classes to weights. Batches become `(x, y, sample_weight)`. A class that
            is not listed has the weight 1.
        label_encoding: How `class_weight` reads labels whose last axis is wider than 1: `"integer"`
            if each value is a class, or `"one_hot"` if the position of the largest value is.
        inputs: The key or keys of a dict batch that make up `x`. The default is all keys but the
            targets, the weights, `_mask`, `_id` and `tfds_id`.
        targets: The key or keys that make up `y`. The default is whichever of `y`, `label`,
            `labels`, `target` and `targets` the batch has.
        weights: The key or keys of the sample weights. The default is `sample_weight` or
            `sample_weights`.
        ragged: The paths of leaves, such as `"tokens"` or `"0/tokens"`, that are to be `Ragged`
            even in a batch whose rows all have the same length.
        pad: Makes every leaf dense. True pads ragged rows to the longest row of the batch, and a
            number pads them to that length.
        copy: If false, a batch may share memory with the data, and you must not edit it. Data that
            could refill that memory, such as a generator, shares it only with `get_numpy_iterator`.
        strings: If false, leaves that hold strings are left out, since `jax.jit` cannot take them.
        divided: For a stream on several processes under a PyTorch trainer: true if each process's
            stream yields only its own part, and false if it yields all the data. feedline knows
            this itself for a `DistributedSampler` and for a distributed `tf.data.Dataset`.

    Attributes:
        loader: The `Loader` that makes the batches, or None if the data has no random access.
    """

    def __init__(
        self,
        *,
        class_weight: Mapping[Any, float] | None = None,
        label_encoding: LabelEncoding = None,
        inputs: Keys = None,
        targets: Keys = None,
        weights: Keys = None,
        ragged: str | Collection[str] = (),
        pad: bool | int = False,
        copy: bool = True,
        strings: bool = True,
        divided: bool | None = None,
    ) -> None:
        by_class = None if class_weight is None else ClassWeights(class_weight, label_encoding)
        self._roles = Roles(inputs, targets, weights, by_class)
        self._pad = pad if isinstance(pad, bool) else core.as_integer("pad", pad, 1)
        self._ragged = (ragged,) if isinstance(ragged, str) else tuple(ragged)
        self._copy, self._strings, self._divided = copy, strings, divided

    def get_numpy_iterator(self) -> _passes.BatchIterator:
        """Returns an iterator over one pass, as NumPy arrays and `Ragged`. Sparse leaves become dense."""
        return _passes.BatchIterator(self._open, self._converter(batches.unsparse))

    def get_jax_iterator(self, sharding: Any = None, *, prefetch: int = 2) -> _passes.BatchIterator:
        """Returns an iterator over one pass, for JAX.

        Without `sharding`, dense leaves are NumPy arrays on the host. Sparse leaves are `BCOO`.

        Args:
            sharding: A `jax.sharding.Sharding` or a device, or a nest of them that matches the
                batch. Dense leaves then become global `jax.Array`s, to which each process
                contributes its own rows. Strings stay on the host.
            prefetch: With `sharding`, the number of batches to copy to the devices ahead of their
                use.
        """
        self._keep_batches()
        if sharding is None:
            return _passes.BatchIterator(self._open, self._converter(frameworks.to_jax))
        place = _to_jax.Placement(sharding, self.loader, self._pad)
        return _passes.AheadIterator(self._open, lambda raw: place(self._prepared(raw)), prefetch)

    def get_tf_dataset(self, strategy: Any = None, *, static_shapes: bool = False) -> Any:
        """Returns a `tf.data.Dataset` of the batches. Each iteration over it is one pass.

        Args:
            strategy: A `tf.distribute.Strategy`. The result is then a distributed dataset, which
                splits each batch over this worker's replicas.
            static_shapes: By default, a size in the `element_spec` is None unless it is known to be
                fixed. If true, a size is also static if it is the same in a sample of up to 16
                batches.
        """
        self._keep_batches()
        opened = functools.partial(_passes.BatchIterator, self._open, self._prepared)
        return _to_tensorflow.dataset(self, self._prepared, opened, strategy, guess=static_shapes)

    def get_torch_dataloader(
        self,
        *,
        device: Any = None,
        pin_memory: bool = False,
        prefetch: int = 2,
        num_workers: int = 0,
    ) -> Any:
        """Returns a PyTorch `DataLoader` of the batches, as tensors. Each iteration over it is one pass.

        The `DataLoader` has `set_epoch`. If the data has random access, it also has `state_dict`
        and `load_state_dict`.

        Args:
            device: The device to copy the tensors to. Strings stay on the host.
            pin_memory: Whether to put the tensors in pinned memory, on background threads. It has
                no effect without an accelerator. Copies to a CUDA device always go through it.
            prefetch: With `device` or `pin_memory`, the number of batches to prepare ahead.
            num_workers: The number of worker processes that make batches in place of the Loader's
                threads. Use it for Python code that holds the GIL. A stream ignores it.
        """
        core.require("torch", "get_torch_dataloader")
        self._keep_batches()
        module = importlib.import_module("feedline.adapters.outputs._to_torch")
        return module.data_loader(self, None, device, pin_memory, prefetch, num_workers)

    def get_keras_dataset(self, *, static_shapes: bool = True) -> Any:
        """Returns the batches in a form that Keras's `fit`, `evaluate` and `predict` take.

        The type of the result depends on Keras's backend, so that no second framework is needed.

        Args:
            static_shapes: As for `get_tf_dataset`, and used only on the TensorFlow backend. Keras
                needs static shapes to build a model that has no `Input`.
        """
        self._keep_batches()
        return _to_keras.dataset(self, static_shapes)

    def get_keras_callback(self) -> Any:
        """Returns a callback for Keras's `fit` that moves the data to the step where training resumes.

        Use it with `BackupAndRestore`. It resumes within an epoch, and refuses a backup of other data.

        Raises:
            ArgumentTypeError: The data is a stream, which cannot be resumed.
        """
        core.require("keras", "get_keras_callback")
        module = importlib.import_module("feedline.adapters.outputs._keras_resume")
        return module.ResumeLoader(self._resumable())

    def get_ray_dataset(self) -> Any:
        """Returns the examples of one pass as a `ray.data.Dataset`, with a column for each leaf."""
        self._keep_batches()
        return _to_ray.dataset(self)
