"""Keras's CategoryEncoding."""

from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.hashing import encoding, tables
from feedline.hashing.configs import Configured
from feedline.preprocessing.layers._layer import check_mode, encoded


class CategoryEncoding(Configured):
    """Turns indices into "one_hot", "multi_hot" or "count" vectors, as Keras's layer of this name does."""

    def __init__(
        self,
        num_tokens: int,
        output_mode: str = "multi_hot",
        sparse: bool = False,
        dtype: Any = None,
        name: str | None = None,
    ) -> None:
        self.num_tokens, self.sparse = core.as_integer("num_tokens", num_tokens, 1), bool(sparse)
        self.output_mode = check_mode(output_mode, ["one_hot", "multi_hot", "count"], sparse)
        self.dtype, self.name = core.as_dtype(dtype or np.float32), name

    def __call__(self, values: Any) -> Any:
        """Returns vectors of length `num_tokens`. An index outside that range adds nothing."""
        result = self.as_leaf(values)
        return encoding.to_scipy(result) if self.sparse else result

    def as_leaf(self, values: Any) -> Any:
        """Does the same as calling the layer, but returns a sparse result as a `core.Sparse`, for a batch."""
        size, indices = self.num_tokens, tables.as_integers(values)
        within = batches.map_values(lambda flat: np.where(flat < size, flat, -1), indices)
        return encoded(within, self.output_mode, size, self.dtype, self.sparse)
