"""Reads the parts of a `.keras` file, with limits on their sizes, and writes such a file."""

import collections
import contextlib
import dataclasses
import functools
import io
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from feedline import core, storage

_LARGEST_PART, _LARGEST_WEIGHTS = 1 << 30, 16 << 30
_WEIGHTS = "model.weights.h5"

# Where Keras 2.13 stores a model's layers.
_OLD_FOLDER = "_layer_checkpoint_dependencies"

# The version of feedline's additions to Keras's format. It is stored in metadata.json.
_VERSION_KEY, _VERSION = "feedline_format", 1

# Errors that do not mean that the file is damaged, and are raised unchanged.
_NOT_THE_CONTENT = (
    core.MissingDependencyError,
    core.NotFoundError,
    core.StorageError,
    core.UnknownNameError,
)


class AbsentError(core.DataError):
    """The file lacks one of its parts."""


class Archive:
    """An open `.keras` file, or the folder that `model.save(zipped=False)` makes.

    Attributes:
        config: The content of its `config.json`.
        keras_version: The version of Keras that wrote it.
        encoding: That of its vocabularies.
    """

    def __init__(self, path: str, encoding: str, stack: contextlib.ExitStack) -> None:
        import zipfile  # Slow to import.

        self._path, self.encoding, self._stack = path, encoding, stack
        self._zip: zipfile.ZipFile | None = None
        if storage.kind(path) != "folder":
            file, _ = stack.enter_context(storage.opened(path))
            file = self._on_disk(file) if storage.is_url(path) else file
            if file.read(4) == b"\x89HDF":
                raise core.DataError(
                    "it is in Keras's older HDF5 format. Load it with Keras 2.13 or later, and save "
                    "it as a .keras file"
                )
            self._zip = stack.enter_context(zipfile.ZipFile(file))
        metadata = json.loads(self.read("metadata.json", 1 << 20))
        self.keras_version = str(metadata.get("keras_version"))
        version = metadata.get(_VERSION_KEY, _VERSION)
        if version != _VERSION:
            raise core.DataError(
                f"it has version {version!r} of feedline's format, and this release reads {_VERSION}"
            )
        self.config = json.loads(self.read("config.json"))

    @functools.cached_property
    def weights(self) -> dict[str, Any]:
        """The groups and arrays in the weights file by path, without any link to another file."""
        h5py, nodes = core.require("h5py", "Reading the weights in a .keras file"), {}
        with self._opened(_WEIGHTS, _LARGEST_WEIGHTS) as member:
            # HDF5 is read out of order, and each backward seek in a zip member rereads it from the start.
            file = self._stack.enter_context(h5py.File(self._on_disk(member), "r"))
        # A file that was saved on Windows has backslashes.
        file.visititems(lambda name, node: nodes.update({name.replace("\\", "/"): node}))
        return nodes

    def read(self, name: str, limit: int = _LARGEST_PART) -> bytes:
        """Returns the content of a part."""
        with self._opened(name, limit) as member:
            return member.read()

    def _on_disk(self, stream: IO[bytes]) -> Any:
        import tempfile  # Slow to import.

        copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        return copy

    @contextlib.contextmanager
    def _opened(self, name: str, limit: int) -> Iterator[IO[bytes]]:
        if self._zip is None:
            if not storage.kind(storage.join(self._path, name)):
                raise AbsentError(f"it has no {name}")
            with storage.opened(storage.join(self._path, name)) as (file, stamp):
                _check_size(name, stamp.size, limit)
                yield file
            return
        members = {each.filename.replace("\\", "/"): each for each in self._zip.infolist()}
        if name not in members:
            raise AbsentError(f"it has no {name}")
        # zipfile never returns more bytes than a member declares, so checking that size is enough.
        _check_size(name, members[name].file_size, limit)
        with self._zip.open(members[name]) as member:
            yield member


@dataclasses.dataclass(frozen=True)
class Place:
    """The location of a layer's vocabulary and weights in an archive.

    Attributes:
        archive: The open archive, or None for a config that is not read from one.
        steps: For each level of nesting: the folder, the class name in snake case, and the number of
            earlier layers of that class. None if the layer is inside a custom class, whose layout is
            unknown.
    """

    archive: Any
    steps: tuple[tuple[str, str, int], ...] | None = ()

    def vocabulary(self) -> str:
        """Returns the text of the layer's `vocabulary.txt`."""
        content: bytes = self.archive.read(f"assets/{self.path()}/vocabulary.txt")
        # Keras writes no byte order mark, so a U+FEFF at the start belongs to the first token.
        text = storage.decode_text("its vocabulary", content, self.archive.encoding, "encoding=")
        return "\ufeff" * content.startswith("\ufeff".encode()) + text

    def variable(self, name: str) -> core.Array:
        """Returns one of the layer's arrays."""
        if (dataset := self.archive.weights.get(path := f"{self.path()}/vars/{name}")) is None:
            raise AbsentError(f"{_WEIGHTS} has no {path}")
        if dataset.is_virtual or dataset.external or dataset.dtype.kind not in "fiu":
            raise core.DataError(f"its weight {name!r} is not an array of numbers within the file")
        _check_size(f"its weight {name!r}", dataset.nbytes, _LARGEST_PART)
        return np.asarray(dataset[()])

    def children(self, folder: str, entries: Iterable[Any]) -> Iterator[tuple[Any, "Place"]]:
        """Yields each entry of a list of layers with its place."""
        counts: collections.Counter[str] = collections.Counter()
        for entry in entries:
            name = entry["class_name"].rpartition(">")[2]
            kind = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()
            steps = None if self.steps is None else (*self.steps, (folder, kind, counts[kind]))
            counts[kind] += 1
            yield entry, Place(self.archive, steps)

    def path(self) -> str:
        """Returns the layer's folder among the assets and among the weights."""
        if self.steps is None:
            raise core.DataError(
                "it is inside a wrapper or a custom class, so the location of its values in the file is "
                "unknown. Save it in a Sequential model of its own"
            )
        path = ""
        for folder, kind, number in self.steps:
            if folder == "layers" and self.archive.keras_version.startswith(("2.12", "2.13")):
                # These versions number the layers with gaps, but in increasing order.
                numbered = re.compile(rf"({re.escape(f'{path}{_OLD_FOLDER}/{kind}')}(_\d+)?)(/|$)")
                paths = {found[1] for found in map(numbered.match, self.archive.weights) if found}
                path = sorted(paths, key=lambda each: (len(each), each))[number] + "/"
            else:
                path += f"{folder}/{kind}_{number}/" if number else f"{folder}/{kind}/"
        return path.removesuffix("/")


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise core.DataError(f"{what} has {size:,} bytes, and the limit is {limit:,}")


@contextlib.contextmanager
def opened(filepath: storage.Path, encoding: str | None) -> Iterator[Archive]:
    """Opens a file. An error about its content, even within the block, becomes a DataError naming it."""
    path, encoding = storage.absolute(filepath), storage.as_encoding(encoding)
    with contextlib.ExitStack() as stack:
        try:
            yield Archive(path, encoding, stack)
        except _NOT_THE_CONTENT:
            raise
        except core.FeedlineError as error:
            notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
            raise core.DataError(f"Cannot load {path}: {str(error).rstrip('.')}.{notes}") from None
        except Exception as error:  # JSON of any shape, and errors of zipfile, zlib and h5py.
            raise core.DataError(
                f"Cannot load {path}: it is damaged, or is not a .keras file ({error!r:.200})."
            ) from error


def write(filepath: storage.Path, config: dict[str, Any], weights: dict[str, Any]) -> None:
    """Writes a `.keras` file, given its config and a dict of its weights by path."""
    import zipfile  # Slow to import.

    path = storage.absolute(filepath)
    if not path.endswith(".keras"):
        raise core.ArgumentError(f"The file name must end in .keras, but it is {path}.")
    stored = io.BytesIO()
    with core.require("h5py", "Writing a .keras file").File(stored, "w") as hdf5:
        hdf5.update(weights)
    members = {
        "metadata.json": json.dumps({"keras_version": "3.0.0", _VERSION_KEY: _VERSION}).encode(),
        "config.json": json.dumps(config).encode(),
        _WEIGHTS: stored.getvalue(),
    }
    _check_size(f"The config for {path}", len(members["config.json"]), _LARGEST_PART)
    with storage.written(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
