"""Tar shards as a Source."""

import functools
import inspect
import json
import os
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.core import content
from feedline.formats import _media, _native
from feedline.formats._format import Format, Input
from feedline.formats.tar import _fields
from feedline.formats.tar._container import TarSamples
from feedline.storage import indexed

_SHARD = re.compile(r".*\.(tar(\.(gz|bz2|xz|zstd?))?|tgz)", re.I)
_SAMPLES_IN_DIGEST = 16


class _Found(list[str]):
    """Shards that are known to be files, so that no request is made to find that out again."""


class TarSource(core.IndexableSource):
    """A source of the samples in tar shards, in the layout of WebDataset.

    The files `7.jpg` and `7.cls`, if they are adjacent, are one row with the leaves `__key__`, `jpg`
    and `cls`. Each shard is indexed once, and is then read in any order.

    Args:
        patterns: Files, folders, globs or URLs, which may have braces, as in `{000..127}.tar`.
        columns: The fields to read. The default is all of them.
        index: The folder or URL that holds `feedline.index`, if it is not next to the shards.
        allow_cut: Whether to read the whole samples of a truncated shard, with a warning.
        storage_options: For URLs, fsspec's options, such as credentials or `{"anon": True}`.

    Attributes:
        paths: The shards, in order.
    """

    rowwise = True

    def __init__(
        self,
        patterns: storage.Path | Iterable[storage.Path],
        columns: str | Iterable[str] | None = None,
        *,
        index: storage.Path | None = None,
        allow_cut: bool = False,
        storage_options: storage.Options = None,
    ) -> None:
        if isinstance(patterns, _Found):
            paths = [*patterns]
        elif isinstance(patterns, str | os.PathLike):
            (paths,) = Tar(Input(patterns, None, storage_options)).chosen(None)
        else:
            paths = Tar(Input([*patterns], None, storage_options)).files
        folder = None if index is None else storage.as_path(index, storage_options)
        self._files = indexed.IndexedFiles(paths, TarSamples(), index=folder, allow_cut=allow_cut)
        self.paths, counts = self._files.paths, enumerate(self._files.counts())
        self._segments = indexed.Segments(indexed.Segment(file, 0, n) for file, n in counts)
        types = _fields.merged([*map(json.loads, self._files.layouts())])
        if not isinstance(types, dict):
            raise core.DataError(
                f"{self!r} has {f'over {_fields.MOST_KEYS} fields' if types else 'no samples'}. The "
                "files of a sample are named KEY.FIELD, as in 7.jpg and 7.cls, with no dot in the key."
            )
        names = types if columns is None else [columns] if isinstance(columns, str) else [*columns]
        for name in names:
            core.check_choice("columns", name, ["__key__", *types])
        self._fields = {n: _fields.Field(n, types[n]) for n in names if n != "__key__"}

    @functools.cached_property
    def spec(self) -> Any:
        """The leaves. The index has their types, so no sample is read."""
        fields = {name: field.spec for name, field in self._fields.items()}
        return {"__key__": core.Spec(object, meaning="text"), **fields}

    @property
    def shard_sizes(self) -> tuple[int, ...]:
        """The number of samples in each shard."""
        return self._segments.sizes

    @property
    def fingerprint(self) -> str:
        """A digest of each sample's size and first bytes, whatever the shards' names and compression."""
        return core.digest("tar", self._files.contents())

    def content_digests(self) -> content.Digests:
        """Returns a digest of 16 whole samples, which a Loader's state holds besides the fingerprint."""
        rows = content.scattered(len(self), _SAMPLES_IN_DIGEST)
        return {"tar": core.digest(*self._files.read(*self._segments.locate(rows)).to_bytes())}

    @property
    def recipe(self) -> Any:
        """The fields, and the shards' sizes and times, so that a scan is redone if one is rewritten."""
        return [*self._fields], [*map(storage.Snapshot(self.paths).revision, self.paths)]

    def __len__(self) -> int:
        return len(self._segments)

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Returns the samples at `indices` as a batch."""
        samples = self._files.read(*self._segments.locate(indices))
        names = indexed.Payloads.of([*map(os.fsencode, self._fields)])
        cells = _native.split_samples(samples, names).reshape(-1, 1 + len(self._fields))
        if len(cells) < len(samples.sizes):
            problem = "a header is damaged. Restore the file, or pass skip_damaged=True."
            raise core.DamagedPayloadError(*samples.place(len(cells)), problem)
        batch = dict(zip(["__key__", *self._fields], map(np.array, cells.T), strict=True))
        for name, field in self._fields.items():
            if field.decode:
                values = []
                try:
                    for file in batch[name]:
                        values.append(field.decode(file) if file or not field.optional else None)  # noqa: PERF401
                except _fields.ERRORS as error:
                    raise core.DamagedPayloadError(
                        *samples.place(len(values)),
                        f"its field {name!r} does not decode ({error}). Leave the field out with "
                        "columns=, or the sample with skip_damaged=True.",
                    ) from error
                batch[name] = _fields.leaves(field.spec, values)
        if len(pictures := self._named("image")) == 1:
            for name in self._named("mask"):
                batch[name] = _media.upright_masks(batch[name], batch[pictures[0]])
        return batch

    def prefetch(self, indices: core.Indices) -> None:
        """Starts to fetch the shards that hold these samples, in the background."""
        self._files.prefetch(self._segments.locate(indices)[0])

    def prefetch_rows(self, indices: core.Indices) -> int:
        """Starts to read these samples if they are not in memory. Returns how many rows ahead to hint."""
        return self._files.prefetch_rows(*self._segments.locate(indices))

    def __repr__(self) -> str:
        first, *others = self.paths
        return f"TarSource({first!r}{f' and {len(others)} more' if others else ''})"

    def _named(self, meaning: str) -> list[str]:
        return [name for name, spec in self.spec.items() if getattr(spec, "meaning", "") == meaning]


class Tar(Format):
    """Tar shards."""

    name = "tar"
    description = "tar shards, as WebDataset and img2dataset write them (.tar .tar.gz .tgz)"
    options = tuple(inspect.signature(TarSource).parameters)[1:]

    def reads(self, name: str) -> bool:
        """Whether it is a tar file's name."""
        return bool(_SHARD.fullmatch(name))

    @functools.cached_property
    def sidecars(self) -> Collection[str]:
        """The JSON and text beside plain shards, and the 00000.parquet of img2dataset's 00000.tar."""
        names = self.input.names
        tables = {names[f][:-3] + "parquet" for f in self.claimed if names[f].endswith(".tar")}
        others = names.items() if tables else ()
        return {file for file, name in others if name in tables or name.endswith((".json", ".txt"))}

    def open(self, files: list[str], /, **options: Any) -> TarSource:
        """Returns the samples of these shards."""
        return TarSource(_Found(files), storage_options=self.input.storage_options, **options)

    def write_index(
        self, files: list[str], output: str | None = None, **options: Any
    ) -> dict[str, dict[str, int]]:
        """Writes `feedline.index`. The options and the result are those of `records.write_index`."""
        return indexed.write_index(
            files, TarSamples(), output and storage.absolute(output), **options
        )
