"""The base class of the layers that can be adapted, and their shared output encoding."""

import abc
import copy
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from feedline import core
from feedline.hashing import encoding
from feedline.hashing.configs import Configured
from feedline.pipeline import ScanOptions
from feedline.preprocessing.layers import _adapt, _columns
from feedline.preprocessing.layers._archive import Place


class Adaptable(Configured, abc.ABC):
    """A layer that learns its values from data, unless they are passed to its constructor."""

    is_fixed = False
    """Whether the layer's values were passed to its constructor, in which case it cannot be adapted."""

    _has_flat_rows = True
    """Whether a 1-D array from an iterable is one row, as in Keras, or a batch."""

    def adapt(
        self,
        data: Any,
        steps: int | None = None,
        *,
        key: str | None = None,
        version: str | int | None = None,
        **options: Unpack[ScanOptions],
    ) -> None:
        """Learns the layer's values from data. They replace any that it learnt before.

        Args:
            data: Values in any container, a Source, a Loader, or any other iterable of batches. A
                Source is read in one scan, which a later run reuses. For a Loader, its whole source is
                scanned through its transform, so each row counts once, whatever the Loader's process,
                order and epochs.
            steps: The maximum number of batches to take from a Loader or an iterable. Nothing is then
                cached.
            key: The column to learn from, if a batch is a dict. If a batch is a tuple, its first item
                is used.
            version: A label for the behaviour of your own functions in the source, the transform or the
                layer. If there are any, a later run reuses the scan only if `version` is given.
            **options: The options of the scan, such as `threads` and `batch_size`. See
                `pipeline.ScanOptions`.
        """
        if self.is_fixed:
            raise core.ArgumentError(
                f"This {type(self).__name__} cannot be adapted, because it was given the values that "
                "adapt would learn. Create the layer without them."
            )
        found = _adapt.Accumulators({key: self._new_accumulator()})
        found.read(data, steps, version, options, flat_is_row=key is None and self._has_flat_rows)
        fit({key: self}, found)

    @property
    @abc.abstractmethod
    def is_ready(self) -> bool:
        """Whether it has been adapted, or needs no adapting."""

    @abc.abstractmethod
    def _new_accumulator(self) -> _adapt.Accumulator:
        """Returns an object that accumulates, batch by batch, what `_fit` needs."""

    @abc.abstractmethod
    def _fit(self, accumulator: Any) -> None:
        """Sets the layer's values from a finished accumulator."""

    @abc.abstractmethod
    def _restore(self, saved: Place) -> None:
        """Sets the values that Keras's layer had learnt."""

    def _not_adapted(self, arguments: str) -> core.ArgumentError:
        return core.ArgumentError(
            f"This {type(self).__name__} has not been adapted. Call adapt(data) first, or give "
            f"it {arguments}. To get a layer that Keras adapted, use load_layer(path, name)."
        )


def fit(layers: Mapping[Any, Adaptable], found: _adapt.Accumulators) -> None:
    """Fits each layer to the accumulator with its key. If one fails, none is changed."""
    fitted = {key: copy.copy(layer) for key, layer in layers.items()}
    for key, layer in fitted.items():
        with _columns.noting(key):
            layer._fit(found.each[key])
    for key, layer in layers.items():
        vars(layer).update(vars(fitted[key]))


def encoded(indices: Any, mode: str, depth: int, dtype: Any, sparse: bool) -> Any:
    """Returns vectors in the shapes that Keras's lookup and numeric layers give. -1 adds nothing."""
    if not indices.ndim:
        indices = np.reshape(indices, 1)
    elif mode != "one_hot" and isinstance(indices, np.ndarray) and indices.ndim > 2:
        indices = np.moveaxis(indices, 1, -1)  # Keras sums over the second axis.
    return encoding.encode(indices, mode, depth, np.dtype(dtype), sparse=sparse, squeezes=1)


def check_mode(mode: Any, modes: list[str], sparse: bool) -> str:
    """Checks an `output_mode`, and returns it with Keras 2's older spellings replaced."""
    mode = "multi_hot" if mode == "binary" else "tf_idf" if mode == "tf-idf" else mode
    core.check_choice("output_mode", mode, modes)
    if sparse and mode == "int":
        raise core.ArgumentError("sparse=True needs an output_mode other than 'int'.")
    return str(mode)
