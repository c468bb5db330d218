"""Describes the leaves of a batch or an example, for frameworks that need their types in advance."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class ArraySpec:
    """The shape and dtype of one leaf.

    Attributes:
        shape: The shape, with None where a size varies.
        dtype: The dtype, which is `object` for strings.
        ragged_rank: The number of `Ragged` levels around the values, or 0 for an array.
    """

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    ragged_rank: int = 0


@dataclasses.dataclass(frozen=True)
class StepsSpec:
    """A sequence within an example that tf.data yields as a dataset, such as an episode's steps.

    Attributes:
        step: The nest of specs of one step.
    """

    step: Any
