"""Describes the leaves of a batch or an example, for frameworks that must know them ahead."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class ArraySpec:
    """One leaf.

    Attributes:
        shape: With None where a size varies.
        dtype: `object` for strings.
        ragged_rank: How many times `Ragged` wraps its values; 0 for an array.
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
