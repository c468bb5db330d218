"""Reads records in file order, as a stream, with no index and no cache."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from feedline import core, storage
from feedline.records import _files_native
from feedline.records.files import _compression
from feedline.records.files._compression import FRAMING_SIZE, HEADER_SIZE
from feedline.records.files._patterns import Patterns, expand
from feedline.storage.indexed import Payloads, Place, Stop, stop_error, warn_of_loss

# Twice what protobuf can parse. A small compressed file could otherwise fill all memory.
LARGEST_RECORD = 4 << 30


class RecordIterator(Iterator[bytes]):
    """The iterator that `iterate` returns. It yields each record's payload as `bytes`.

    Attributes:
        damaged: With `skip_damaged`, an error for each record that has been skipped so far.
        losses: With `allow_cut`, an error for each truncated file that has been found so far.
    """

    def __init__(
        self, paths: list[str], verify: bool, skip_damaged: bool, allow_cut: bool = False
    ) -> None:
        self.damaged: list[core.DamagedRecordError] = []
        self.losses: list[core.DamagedRecordError] = []
        on_damage, losses = self.damaged.append if skip_damaged else None, self.losses
        snapshot = storage.Snapshot(paths)

        def runs_of(path: str) -> Iterator[Payloads]:
            try:
                yield from read_runs(path, verify, on_damage, snapshot)
            except core.DamagedRecordError as error:
                if not allow_cut or isinstance(error, core.DamagedPayloadError):
                    raise
                losses.append(error)
                warn_of_loss(error)

        runs = (run for path in paths for run in runs_of(path))
        self._payloads = itertools.chain.from_iterable(run.to_bytes().tolist() for run in runs)

    @property
    def skipped(self) -> int:
        """The number of records that were skipped so far."""
        return len(self.damaged)

    def __next__(self) -> bytes:
        return next(self._payloads)  # type: ignore[no-any-return]


def iterate(
    patterns: Patterns,
    *,
    verify: bool = True,
    skip_damaged: bool = False,
    allow_cut: bool = False,
    storage_options: storage.Options = None,
) -> RecordIterator:
    """Streams the payload of each record as `bytes`, in file order. It uses no index and no cache.

    Args:
        patterns: The files, plain or compressed: paths, folders, globs or URLs. See `expand`.
        verify: Whether to verify each payload's checksum. The length's checksum is always verified.
        skip_damaged: Whether to skip a record whose payload is damaged. The iterator's `skipped`
            counts these records.
        allow_cut: Whether to continue with the next file, with a warning, when a file is truncated
            or has a damaged length. The iterator's `losses` lists the errors.
        storage_options: Options for the fsspec driver of a URL, such as credentials or `{"anon":
            True}`.

    Raises:
        DamagedRecordError: While iterating, if a record is truncated or corrupt.
    """
    paths = expand(patterns, storage_options=storage_options)
    return RecordIterator(paths, verify, skip_damaged, allow_cut)


def read_runs(
    path: str,
    verify: bool = True,
    on_damage: Callable[[core.DamagedRecordError], None] | None = None,
    snapshot: storage.Snapshot | None = None,
) -> Iterator[Payloads]:
    """Yields runs of consecutive good records. Damaged payloads go to `on_damage`, if given."""
    files = snapshot or storage.Snapshot([path])

    def require_unchanged() -> None:
        if not storage.is_url(path):  # A download detects changes by itself.
            files.check(path, may_grow=True)

    def blocks(file: BinaryIO) -> Iterator[bytes]:
        try:
            for block in _compression.blocks(file, path):
                require_unchanged()
                yield block
        except _compression.BrokenStreamError:
            require_unchanged()
            raise
        require_unchanged()  # A file that shrank may now end between two records.

    with storage.opened(path) as (file, _):
        yield from split_blocks(blocks(file), path, verify, on_damage)


def split_blocks(
    blocks: Iterable[bytes],
    path: str,
    verify: bool,
    on_damage: Callable[[core.DamagedRecordError], None] | None = None,
) -> Iterator[Payloads]:
    """Yields the runs of records in the plain content of `path`. Each starts its block."""
    # The next record, the pieces of it that have arrived, and the bytes that are needed to go on.
    record = offset = waiting = 0
    pieces: list[bytes | memoryview] = []
    needed = HEADER_SIZE
    try:
        for block in blocks:
            # Memory use depends on the bytes received, never on the length that a header claims.
            pieces.append(block)
            if (waiting := waiting + len(block)) < needed:
                continue
            data = memoryview(b"".join(pieces))
            while True:
                starts, sizes, end, stop = _files_native.split(data, verify)
                if end:
                    yield Payloads(data, starts, sizes, _placer(path, record, offset, starts))
                data, record, offset = data[end:], record + len(starts), offset + end
                needed = _record_size(data) if len(data) >= HEADER_SIZE else HEADER_SIZE
                if stop in (Stop.NONE, Stop.CUT):
                    break
                error = stop_error(stop, Place(path, record, offset))
                if not (on_damage and isinstance(error, core.DamagedPayloadError)):
                    raise error
                on_damage(error)
                data, record, offset = data[needed:], record + 1, offset + needed
            pieces, waiting = [data], len(data)
            if needed > LARGEST_RECORD:
                problem = (
                    f"its length is {needed - FRAMING_SIZE:,} bytes, past the limit of "
                    f"{LARGEST_RECORD:,} for one record. The file is most likely damaged."
                )
                raise core.DamagedRecordError(path, record, offset, problem)
    except _compression.BrokenStreamError as error:
        problem = f"{error}. Copy or write the file again."
        raise core.DamagedRecordError(path, record, offset, problem) from None
    except MemoryError as error:
        raise core.OutOfMemoryError(
            f"{Place(path, record, offset)} has {needed:,} bytes, which do not fit in memory."
        ) from error
    if waiting:
        raise stop_error(Stop.CUT, Place(path, record, offset))


def _record_size(data: memoryview) -> int:
    return int.from_bytes(data[:8], "little") + FRAMING_SIZE


def _placer(path: str, record: int, offset: int, starts: core.Array) -> Callable[[int], Place]:
    return lambda row: Place(path, record + row, offset + int(starts[row]) - HEADER_SIZE)
