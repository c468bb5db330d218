"""Arrow's C data interface. An array comes as a tuple with the fields of `_arrow.Node`."""

from typing import Any

import numpy as np
import numpy.typing as npt

def read_array(schema: object, array: object, /) -> tuple[Any, ...]:
    """Describes the capsules that `__arrow_c_array__` returns."""

def read_stream(stream: object, /) -> list[tuple[Any, ...]]:
    """Describes each chunk of the capsule that `__arrow_c_stream__` returns."""

def view(owner: object, address: int, size: int, /) -> npt.NDArray[np.uint8]:
    """Returns memory that `owner` keeps alive."""
