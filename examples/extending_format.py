"""A format of your own: `.npy` files, each of which is one row."""

import io

import numpy as np

from feedline import core, formats, storage


class ArrayFiles(core.IndexableSource):
    """A row for each file."""

    def __init__(self, files: list[str]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns the arrays of these files."""
        contents = [storage.read_bytes(self.files[index], limit=1 << 30) for index in indices]
        return {"array": np.array([np.load(io.BytesIO(each)) for each in contents])}


class Npy(formats.Format):
    """Use it as `feedline.load(path, "train", format=Npy)`."""

    name = "npy"
    description = "NumPy's .npy files"

    def reads(self, name: str) -> bool:
        """Whether a file with this name is of this format."""
        return name.endswith(".npy")

    def open(self, files: list[str]) -> core.Source:
        """Returns a source of the files of one split."""
        return ArrayFiles(files)
