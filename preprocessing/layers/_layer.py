"""What the layers have in common."""

import abc
from collections.abc import Callable
from typing import Any, Protocol, Unpack

import numpy as np

from feedline import core
from feedline.hashing import encoding
from feedline.hashing.configs import Configured
from feedline.pipeline import ScanOptions
from feedline.preprocessing.layers import _adapt


class Saved(Protocol):
    """What a `.keras` file holds for one layer, besides its config."""

    def vocabulary(self) -> str:
        """Returns the text of its `vocabulary.txt`."""

    def variable(self, name: str) -> core.Array:
        """Returns one of its arrays."""


class Adaptable(Configured, abc.ABC):
    """A layer that learns from data, unless it is given what it would learn.

    Attributes:
        is_fixed: Whether it was given that, so that it cannot be adapted.
        has_flat_rows: Whether a flat item of an iterable is one row, as Keras takes it, and not a batch.
    """

    is_fixed = False
    has_flat_rows = True

    def adapt(
        self,
        data: Any,
        steps: int | None = None,
        *,
        key: str | None = None,
        version: str | int | None = None,
        **options: Unpack[ScanOptions],
    ) -> None:
        """Learns from the data, in place of anything that it learnt before.

        Args:
            data: Values in any container; a Source or a Loader; or any other iterable of batches. A
                Source is read in one scan, which a later run reuses. So is a Loader's, through its
                transform. Each row counts once, whatever the Loader's process, order and epochs.
            steps: The most batches to take from a Loader or an iterable. Nothing is then cached.
            key: The leaf to learn from, where a batch is a dict. Of a tuple, the first item is used.
            version: Names what your own functions in the source, the transform or the layer do. Without
                it, a scan that involves any is not reused.
            **options: `threads`, `workers`, `engine`, `batch_size` and `skip_damaged`: see `ScanOptions`.
        """
        if self.is_fixed:
            raise core.ArgumentError(
                f"This {type(self).__name__} was given the values that adapt would learn. Make a "
                "layer without them."
            )
        _adapt.adapt({key: self}, data, steps, version, options)

    @property
    @abc.abstractmethod
    def is_ready(self) -> bool:
        """Whether it has been adapted, or needs no adapting."""

    @abc.abstractmethod
    def new_tally(self) -> _adapt.Tally:
        """Returns what gathers, batch by batch, all that `fit` needs."""

    @abc.abstractmethod
    def fit(self, tally: Any) -> None:
        """Ends `adapt`."""

    @abc.abstractmethod
    def restore(self, saved: Saved) -> None:
        """Takes what Keras's layer had learnt."""

    def _require_ready(self, arguments: str) -> None:
        if not self.is_ready:
            raise core.ArgumentError(
                f"This {type(self).__name__} has not been adapted. Call adapt(data) first, or give "
                f"it {arguments}. To get a layer that Keras adapted, use load_layer(path, name)."
            )


def map_values(function: Callable[[Any], Any], leaf: Any) -> Any:
    """Applies `function` to an array, or to the values of a Ragged or a Sparse."""
    if isinstance(leaf, core.Ragged):
        return core.Ragged.unchecked(map_values(function, leaf.values), leaf.row_splits)
    if isinstance(leaf, core.Sparse):
        return core.Sparse(leaf.indices, function(leaf.values), leaf.shape)
    return function(leaf)


def encoded(indices: Any, mode: str, depth: int, dtype: Any, sparse: bool) -> Any:
    """Returns vectors in the shapes that Keras's lookup and numeric layers give. -1 adds nothing."""
    if not indices.ndim:
        indices = np.reshape(indices, 1)
    elif mode != "one_hot" and isinstance(indices, np.ndarray) and indices.ndim > 2:
        indices = np.moveaxis(indices, 1, -1)  # Keras sums over the second axis.
    return encoding.encode(indices, mode, depth, np.dtype(dtype), sparse=sparse, squeezes=1)


def check_mode(mode: Any, modes: list[str], sparse: bool) -> str:
    """Returns an `output_mode` under today's name."""
    mode = "multi_hot" if mode == "binary" else "tf_idf" if mode == "tf-idf" else mode
    core.check_choice("output_mode", mode, modes)
    if sparse and mode == "int":
        raise core.ArgumentError("sparse=True needs an output_mode other than 'int'.")
    return str(mode)
