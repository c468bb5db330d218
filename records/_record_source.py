"""The records of TFRecord files, unparsed, as a Source."""

from typing import Any

from feedline import core, storage
from feedline.records.access._files import RecordFiles
from feedline.records.access._segments import Segment, Segments
from feedline.records.files._framing import Payloads
from feedline.records.files._patterns import Patterns, expand


class RecordSource(core.IndexableSource):
    """Random access to payloads of any kind. A batch is an object array of `bytes`.

    Nothing is read until it is needed.

    Args:
        patterns: The files, plain or compressed, in any form that `expand` takes.
        verify: Whether to verify each payload's checksum.
        index: The folder or URL that holds the files' `feedline.index`, if it is not beside them.
        allow_cut: Whether a cut file counts as its whole records, with a warning. See `losses`.
        storage_options: For URLs: fsspec's options, such as credentials or `anon=True`.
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
        self._files = RecordFiles(
            expand(patterns, storage_options=storage_options),
            verify=verify,
            index=None if index is None else storage.spelled(index, storage_options),
            allow_cut=allow_cut,
        )
        self._segments: Segments | None = None

    @property
    def paths(self) -> list[str]:
        """The files, in order."""
        return list(self._files.paths)

    @property
    def losses(self) -> list[core.DamagedRecordError]:
        """With `allow_cut`, the error of each file that is cut. Its `record` is the first one lost."""
        self._get_segments()
        return self._files.losses

    @property
    def shard_sizes(self) -> tuple[int, ...]:
        """The number of records in each file."""
        return self._get_segments().sizes

    @property
    def fingerprint(self) -> str:
        """Identifies the records and their order, whatever the files' names and compression."""
        return core.digest("records", self._files.contents())

    @property
    def recipe(self) -> Any:
        """What tells each file from one that was written anew."""
        return self._files.revisions()

    def __len__(self) -> int:
        return len(self._get_segments())

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns these records as a batch."""
        return self.payloads(indices).to_bytes()

    def payloads(self, indices: core.Indices) -> Payloads:
        """Returns these records in one block, for a native parser."""
        return self._files.read(*self._get_segments().locate(indices))

    def visit(self, indices: core.Indices, visitor: object) -> bool:
        """Hands these records to a native parser's `Visitor` one by one, which saves a copy.

        If it returns False, only some were handed over, and `payloads` must be used.
        """
        return self._files.visit(*self._get_segments().locate(indices), visitor)

    def prefetch(self, indices: core.Indices) -> None:
        """Starts to fetch the files that hold these records."""
        self._files.prefetch(self._get_segments().locate(indices)[0])

    def prefetch_rows(self, indices: core.Indices) -> int:
        """Starts to read exactly these records, if they are not in memory."""
        return self._files.prefetch_rows(*self._get_segments().locate(indices))

    def __repr__(self) -> str:
        first, *others = self._files.paths
        return f"{type(self).__name__}({first!r}{f' and {len(others)} more' if others else ''})"

    def _get_segments(self) -> Segments:
        if self._segments is None:
            counts = enumerate(self._files.counts())
            self._segments = Segments(Segment(file, 0, count) for file, count in counts)
        return self._segments
