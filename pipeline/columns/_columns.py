"""Stored columns as a Source."""

import dataclasses
import functools
import os
from collections.abc import Iterable
from typing import Any

from feedline import core, storage
from feedline.core import nest, specs
from feedline.pipeline.columns import _flat, _folder
from feedline.pipeline.columns._folder import MANIFEST, Manifest

# A WindowShuffle treats this many bytes as one shard. Saved states rely on the number.
_BYTES_PER_SHARD = 64 << 20


class Columns(core.IndexableSource):
    """A source whose rows are stored as flat arrays. A pickled copy includes the arrays.

    Attributes:
        columns: A nest with the structure of a batch, and a `Column` for each leaf.
        manifest: The description of the stored arrays.
    """

    rowwise = True
    """Each row is independent of the other rows in its batch."""

    recipe = ()
    """Empty, because the fingerprint covers every value."""

    def __init__(
        self, manifest: Manifest, arrays: Iterable[core.Array], *, cold: bool = False
    ) -> None:
        self.manifest = manifest
        self.columns = _flat.columns_of(manifest.spec, iter(arrays), cold=cold)
        for path, column in nest.flatten(self.columns):
            if column and not column.holds(manifest.rows):
                raise core.DataError(f"The arrays of {path!r} do not hold {manifest.rows:,} rows.")

    def __len__(self) -> int:
        return self.manifest.rows

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns the rows with these indices, as a batch."""
        return self._read_as_strings(indices, frozenset())

    def _read_as_strings(self, indices: core.Indices, as_strings: frozenset[str]) -> core.Batch:
        columns = self.columns
        if as_strings and isinstance(columns, dict):
            chosen = (key for key in as_strings if isinstance(columns.get(key), _flat.Column))
            columns = columns | {key: columns[key].without_objects for key in chosen}
        return _flat.take(columns, core.as_indices(indices, self.manifest.rows))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the content, regardless of how it was made and where it is stored."""
        return self.manifest.fingerprint

    @functools.cached_property
    def spec(self) -> Any:
        """What each leaf holds, with the meanings that were stored."""
        names = [field.name for field in dataclasses.fields(core.Spec)]
        plain = nest.map_present(
            lambda leaf: core.Spec(**{name: getattr(leaf, name) for name in names}),
            self.manifest.spec,
        )
        return specs.annotated(plain, self.manifest.notes.get("meanings", {}))

    @functools.cached_property
    def shard_sizes(self) -> tuple[int, ...]:
        """The number of rows in each of some equal ranges of about 64 MiB, which count as the shards."""
        rows = len(self)
        count = min(-(-self.manifest.size // _BYTES_PER_SHARD) or 1, rows)
        return tuple((n + 1) * rows // count - n * rows // count for n in range(count))

    @functools.cached_property
    def lengths(self) -> Any:
        """A function from indices to each row's longest `Ragged` length, or None if no leaf is `Ragged`."""
        return core.Counted(self._lengths) if self._sequences else None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} rows)"

    @property
    def _sequences(self) -> list[_flat.Column]:
        return [c for _, c in nest.flatten(self.columns) if c and c.kind == "ragged"]

    def _lengths(self, indices: core.Indices) -> core.Array:
        rows = core.as_indices(indices, len(self))
        each = (column.runs(rows)[1] for column in self._sequences)
        return functools.reduce(lambda longest, own: longest.clip(own), each)


class Materialized(Columns):
    """A source that memory-maps a folder written by `materialize`. A pickled copy reopens the folder.

    Args:
        path: The result's folder. It may also be the `path` that was given to `materialize`, if that
            holds only one result, or only results with the same rows.

    Attributes:
        path: The folder that holds the files.

    Raises:
        NotFoundError: The folder holds no finished result.
        DataError: A file is missing or damaged.
    """

    def __init__(self, path: storage.Path) -> None:
        self.path = _only_result(local_folder(path))
        manifest = Manifest.read(os.path.join(self.path, MANIFEST))
        cold = manifest.size > core.free_memory() > 0
        arrays = _folder.arrays(self.path, manifest, cached=False, cold=cold)
        super().__init__(manifest, arrays, cold=cold)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.path, self.fingerprint)

    def __repr__(self) -> str:
        return f"Materialized({self.path!r})"


def avoid_string_objects(source: Columns) -> None:
    """Makes the source's `read` return `core.Strings` instead of object arrays of `bytes`."""
    source.columns = nest.map_present(lambda column: column.without_objects, source.columns)


def _reopened(path: str, fingerprint: str) -> Materialized:
    source = Materialized(path)
    if source.fingerprint != fingerprint:
        raise core.FileChangedError(f"{path} has changed since it was opened.")
    return source


def local_folder(path: storage.Path) -> str:
    """Returns the absolute name of a folder for columns."""
    if storage.is_url(spelled := storage.as_path(path)):
        raise core.ArgumentError(
            f"path must be a folder on a disk, not the URL {spelled}, because its files are "
            "memory-mapped."
        )
    return storage.absolute(spelled)


def results_in(folder: str) -> list[str]:
    """Returns the finished folders of columns directly within a folder."""
    names = (name for name in storage.list_folder(folder) if not name.startswith("."))
    paths = (os.path.join(folder, name) for name in names)
    return [path for path in paths if os.path.isfile(os.path.join(path, MANIFEST))]


def _only_result(folder: str) -> str:
    if os.path.isfile(os.path.join(folder, MANIFEST)):
        return folder
    found = results_in(folder)
    if not found:
        raise core.NotFoundError(f"{folder} holds no finished result of materialize.")
    contents = (Manifest.read(os.path.join(each, MANIFEST)).fingerprint for each in found)
    if len(found) > 1 and len({*contents}) > 1:
        raise core.ArgumentError(
            f"{folder} holds several results. Pass one of these folders: {', '.join(found)}."
        )
    return max(found, key=os.path.getmtime)
