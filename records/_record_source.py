"""The records of TFRecord files, unparsed, as a Source."""

import functools
from typing import Any

from feedline import core, storage
from feedline.records.files._container import TFRecord
from feedline.records.files._patterns import Patterns, expand
from feedline.storage.indexed import IndexedFiles, Payloads, Segment, Segments


class RecordSource(core.IndexableSource):
    """A source of the unparsed records of TFRecord files. A batch is an object array of `bytes`.

    Use it for files that hold something other than `tf.Example`. The files are not read until they
    are needed.

    Args:
        patterns: The files, plain or compressed: paths, folders, globs or URLs. See `expand`.
        verify: Whether to verify each payload's checksum.
        index: The folder or URL that holds `feedline.index`, if it is not next to the files.
        allow_cut: Whether to read the complete records of a truncated file, with a warning, instead
            of raising an error. See `losses`.
        storage_options: Options for the fsspec driver of a URL, such as credentials or `{"anon":
            True}`.
    """

    rowwise = True

    def __init__(
        self,
        patterns: Patterns,
        *,
        verify: bool = True,
        index: storage.Path | None = None,
        allow_cut: bool = False,
        storage_options: storage.Options = None,
    ) -> None:
        self._files = IndexedFiles(
            expand(patterns, storage_options=storage_options),
            TFRecord(),
            verify=verify,
            index=None if index is None else storage.as_path(index, storage_options),
            allow_cut=allow_cut,
        )
        self._segments: Segments | None = None

    @property
    def paths(self) -> list[str]:
        """The paths or URLs of the files, in the order in which their records are numbered."""
        return list(self._files.paths)

    @property
    def losses(self) -> list[core.DamagedRecordError]:
        """With `allow_cut`, an error for each truncated file. Its `record` is the first record lost."""
        self._get_segments()
        return self._files.losses

    @property
    def shard_sizes(self) -> tuple[int, ...]:
        """The number of records in each file."""
        return self._get_segments().sizes

    @property
    def fingerprint(self) -> str:
        """A digest of the records and their order, which does not depend on file names or compression."""
        return core.digest("records", self._files.contents())

    @property
    def recipe(self) -> Any:
        """A marker of each file's content, which decides whether a scan's result is reused."""
        return self._files.revisions()

    @functools.cached_property
    def spec(self) -> Any:
        """Describes the one leaf, whose rows are `bytes`."""
        return core.Spec(object)

    def __len__(self) -> int:
        return len(self._get_segments())

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns the payloads of the records at `indices`, as an object array of `bytes`."""
        return self.payloads(indices).to_bytes()

    def payloads(self, indices: core.Indices) -> Payloads:
        """Returns the records at `indices` in one block of memory, which `ExampleParser.parse` accepts."""
        return self._files.read(*self._get_segments().locate(indices))

    def prefetch(self, indices: core.Indices) -> None:
        """Starts to fetch the files that hold these records, in the background."""
        self._files.prefetch(self._get_segments().locate(indices)[0])

    def prefetch_rows(self, indices: core.Indices) -> int:
        """Starts to read these records if they are not in memory. Returns how many rows ahead to hint."""
        return self._files.prefetch_rows(*self._get_segments().locate(indices))

    def __repr__(self) -> str:
        first, *others = self._files.paths
        return f"{type(self).__name__}({first!r}{f' and {len(others)} more' if others else ''})"

    def _get_segments(self) -> Segments:
        if self._segments is None:
            counts = enumerate(self._files.counts())
            self._segments = Segments(Segment(file, 0, count) for file, count in counts)
        return self._segments


def visit(source: RecordSource, indices: core.Indices, visitor: object) -> bool:
    """Passes records to a native visitor one at a time, which saves a copy.

    Returns:
        Whether all the records were passed. If not, the caller must use `payloads` instead.
    """
    return source._files.visit(*source._get_segments().locate(indices), visitor)
