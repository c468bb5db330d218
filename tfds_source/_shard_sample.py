"""Digests of pieces of a dataset's shards, by which a Loader's state notices changed records."""

import contextlib
from collections.abc import Callable, Sequence

from feedline import core, storage
from feedline.core import content

# Saved states rely on these numbers.
_MOST_SHARDS, _PIECES, _PIECE_BYTES = 32, 64, 32 << 10


def digests(paths: Sequence[str], check_unchanged: Callable[[int], None]) -> content.Digests:
    """Returns a digest of pieces of the first shard, and one of pieces of some others.

    A web server that ignores range requests has to send all of a shard, so only the first is read there.
    """
    files = content.scattered(len(paths), _MOST_SHARDS)
    snapshot, reader = storage.Snapshot([paths[file] for file in files]), storage.RangeReader()
    found: content.Digests = {"first shard": None, "other shards": None}
    for name, chosen in zip(found, (files[:1], files[1:]), strict=True):
        with contextlib.suppress(core.NotFoundError):  # It is reported when its rows are read.
            sizes = {paths[file]: snapshot.stamp(paths[file]).size for file in chosen}
            pieces = [p for each in sizes.items() for p in _pieces(*each, _PIECES // len(files))]
            if min(sizes.values(), default=0) < 0:  # The server reports no sizes.
                continue
            if not pieces or chosen == files[:1] or reader.is_exact(pieces[0].path):
                found[name] = core.digest(*map(bytes, reader.read(pieces)[0]))
            core.in_threads(check_unchanged, chosen, _MOST_SHARDS)
    return found


def _pieces(path: str, size: int, count: int) -> list[storage.Range]:
    """Returns evenly spaced ranges. The last ends the file, where a TFRecord has a record's checksum."""
    edges = [(size * n // count, size * (n + 1) // count) for n in range(count)]
    return [storage.Range(path, max(a, b - _PIECE_BYTES), b) for a, b in edges if a < b]
