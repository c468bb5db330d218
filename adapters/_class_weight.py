"""Computes sample weights from labels, in the same way for every kind of data."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.formats import _conversion

LabelEncoding: TypeAlias = Literal["integer", "one_hot"] | None

_AMBIGUOUS = (
    "class_weight cannot tell what the labels mean: their last axis is wider than 1, but they are "
    "not one-hot. Pass label_encoding='integer' if each value is a class, or "
    "label_encoding='one_hot' to take the position of each row's largest value as its class. For "
    "multi-label targets, give sample weights instead."
)


class ClassWeights:
    """Looks up the weight of each label. A class that is not listed weighs 1."""

    def __init__(self, class_weight: Mapping[Any, float], encoding: LabelEncoding = None) -> None:
        core.check_choice("label_encoding", encoding, [None, "integer", "one_hot"])
        try:
            weights = {int(label): float(weight) for label, weight in class_weight.items()}
        except (AttributeError, TypeError, ValueError) as error:
            # For a class name as a key, Keras raises ValueError too.
            raise (core.ArgumentError if type(error) is ValueError else core.ArgumentTypeError)(
                f"class_weight must map integer classes to numbers, not {class_weight!r:.200}."
            ) from None
        weights = weights or {0: 1.0}
        self._classes = np.array(sorted(weights), np.int64)
        self._weights = np.array([weights[label] for label in sorted(weights)], np.float32)
        self._encoding = encoding

    @staticmethod
    def check(y: Any, sample_weight: Any) -> None:
        """Raises unless there is exactly one output and no sample weight. Both may be values or specs."""
        if sample_weight is not None:
            raise core.ArgumentError(
                "You cannot `class_weight` and `sample_weight` at the same time."
            )
        if isinstance(y, Mapping | tuple | list):
            raise core.ArgumentError(
                "`class_weight` is only supported for Models with a single output."
            )
        if y is None:
            raise core.ArgumentError(
                "class_weight needs labels. Give batches as (x, y), or name the key with targets=."
            )

    def of(self, y: Any) -> Any:
        """Returns float32 weights: one for each row, or for each step of a sequence."""
        y = batches.unsparse(y)
        if isinstance(y, core.Ragged):
            return core.Ragged.unchecked(self.of(y.values), y.row_splits.copy())
        if batches.is_text(y):
            raise core.ArgumentTypeError(f"class_weight needs numeric labels, not {y.dtype}.")
        if y.ndim > 1 and y.shape[-1] == 1:
            y = y[..., 0]
        elif y.ndim > 1 and self._encoding != "integer":
            if self._encoding is None and _whole_but_not_one_hot(np, y.astype(np.float32)):
                raise core.ArgumentError(f"{_AMBIGUOUS} Their shape is {y.shape}.")
            y = y.argmax(-1)
        if y.dtype.kind not in "iu":
            y = np.rint(y.astype(np.float64))
        places = np.searchsorted(self._classes, y).clip(max=len(self._classes) - 1)
        return np.where(self._classes[places] == y, self._weights[places], np.float32(1))

    def in_graph(self, y: Any) -> Any:
        """Computes the same weights as `of`, with TensorFlow's ops."""
        tf = sys.modules["tensorflow"]
        if isinstance(y, tf.SparseTensor):
            y = tf.sparse.to_dense(tf.sparse.reorder(y))
        if isinstance(y, tf.RaggedTensor):
            return y.with_flat_values(self.in_graph(y.flat_values))
        if y.dtype == tf.string:
            raise core.ArgumentTypeError("class_weight needs numeric labels, not strings.")
        if y.shape.rank is None:
            raise core.ArgumentError(
                "class_weight needs labels of a known rank. Use tf.ensure_shape."
            )
        y = tf.cast(y, tf.int64 if y.dtype.is_integer else tf.float64)
        if y.shape.rank > 1 and y.shape[-1] == 1:
            y = y[..., 0]
        elif y.shape.rank > 1 and self._encoding != "integer":
            y = tf.cond(tf.shape(y)[-1] > 1, lambda: self._largest(tf, y), lambda: y[..., 0])
        classes, flat = tf.cast(self._classes, y.dtype), tf.reshape(tf.round(y), [-1])
        places = tf.minimum(tf.searchsorted(classes, flat), len(self._classes) - 1)
        weights = tf.where(
            tf.gather(classes, places) == flat, tf.gather(self._weights, places), 1.0
        )
        return tf.reshape(weights, tf.shape(y))

    def _largest(self, tf: Any, y: Any) -> Any:
        if self._encoding is None:
            wrong = _whole_but_not_one_hot(tf.experimental.numpy, tf.cast(y, tf.float32))
            tf.debugging.Assert(~wrong, [_AMBIGUOUS])
        return tf.cast(tf.argmax(y, -1), y.dtype)


def _whole_but_not_one_hot(xp: Any, y: Any) -> Any:
    """Whether labels are whole numbers that cannot be one-hot.

    Smoothed labels, which have fractions, and padding rows, which are all zeros, count as one-hot.
    """
    return xp.all(y == xp.floor(y)) & (xp.any(y < 0) | xp.any(xp.sum(y, -1) > 1))


def make_class_weight_map_fn(
    class_weight: Mapping[Any, float], label_encoding: LabelEncoding = None
) -> Callable[..., tuple[Any, Any, Any]]:
    """Returns a function from `(x, y)` to `(x, y, sample_weight)`, for `tf.data.Dataset.map`.

    The function also takes NumPy arrays, and then needs no TensorFlow. The weights are float32.

    Examples:
        >>> make_class_weight_map_fn({1: 4.0})(None, np.array([0, 1]))[2].tolist()
        [1.0, 4.0]

    Args:
        class_weight: Maps classes to weights. A class that is not listed has the weight 1.
        label_encoding: How to read labels whose last axis is wider than 1: `"integer"` if each
            value is a class, or `"one_hot"` if the position of the largest value is. If None, they
            are read as one-hot, and whole numbers that cannot be one-hot are an error.
    """
    weights = ClassWeights(class_weight, label_encoding)

    def weighted(x: Any, y: Any = None, sample_weight: Any = None) -> tuple[Any, Any, Any]:
        weights.check(y, sample_weight)
        symbolic = type(y).__module__.startswith("tensorflow")
        return x, y, weights.in_graph(y) if symbolic else weights.of(_conversion.as_batch(y))

    # AutoGraph has nothing to convert here, and would wrap the errors in its own.
    tf = sys.modules.get("tensorflow")
    return tf.autograph.experimental.do_not_convert(weighted) if tf else weighted
