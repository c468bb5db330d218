"""The ids of examples."""

import numpy as np
import numpy.typing as npt

def new_namer(base_names: list[bytes], /) -> object:
    """Returns a handle for `ids`, given the name of each shard."""

def ids(
    namer: object, files: npt.NDArray[np.int64], records: npt.NDArray[np.int64], /
) -> tuple[npt.NDArray[np.object_], npt.NDArray[np.int32]]:
    """Returns the `tfds_id` and the `_id` of each record."""
