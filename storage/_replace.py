"""Replaces a folder, or a set of files, so that a kill at any moment leaves the old or the new one.

Linux can swap two folders in one step. Everything else takes several renames, so they are first
listed in a journal. If the writer is killed, whoever looks into that folder next completes them.

Where folders cannot be renamed, the old one is removed and the new one is moved file by file. A kill
then leaves a folder that no reader takes for a dataset.
"""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from feedline import core
from feedline.storage._atomic import flush, flush_folder, keeping, prepare, temporary_name
from feedline.storage._locks import locked
from feedline.storage._mounts import move, partial_name, remove, renamed

JOURNAL = ".feedline-renames"

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextlib.contextmanager
def replacing(paths: Sequence[str], stale: Iterable[str] = ()) -> Iterator[list[str]]:
    """Yields a hidden name for each path. If the block ends without an error, all take their places.

    Args:
        paths: The final names, all in one folder. The block makes a file or a folder for each.
        stale: Files of that folder to remove in the same step, unless they are among `paths`.
    """
    folder = os.path.dirname(paths[0]) or "."
    with contextlib.ExitStack() as cleanup:
        moves = {path: temporary_name(path, cleanup) for path in paths}
        yield [*moves.values()]
        with core.storage_errors("write", paths[0]):
            for path, partial in moves.items():
                prepare(partial, path)
        with keeping(moves.values(), paths[0], cleanup):
            _commit(folder, dict.fromkeys(stale) | moves)


def finish_replacing(folder: str) -> bool:
    """Completes a replacement in a local folder, if one was begun. Returns whether there was one."""
    journal = os.path.join(folder, JOURNAL)
    if not os.path.exists(journal):
        return False
    try:
        with locked(journal) as descriptor:
            _replay(folder, descriptor)
            os.unlink(journal)
    except OSError as error:
        raise core.StorageError(
            f"{folder} holds both old and new data, because a write was interrupted, and that write "
            f"cannot be completed: {error.strerror}. Open the data once as a user who may write there."
        ) from error
    return True


def _commit(folder: str, moves: Mapping[str, str | None]) -> None:
    finish_replacing(folder)
    (path, partial), *others = moves.items()
    if partial and not others and _without_journal(partial, path):
        flush_folder(folder)
        return
    names = {os.path.basename(to): new and os.path.basename(new) for to, new in moves.items()}
    with locked(journal := os.path.join(folder, JOURNAL)) as descriptor:
        _replay(folder, descriptor)  # Another writer may have been killed just now.
        with open(descriptor, "wb", closefd=False) as file:
            file.truncate(0)
            file.write(json.dumps(names).encode())
        flush(journal)
        flush_folder(folder)
        _replay(folder, descriptor)
        os.unlink(journal)


def _without_journal(partial: str, path: str) -> bool:
    import ctypes  # Slow to import, and seldom needed.

    if not (os.path.isdir(partial) and os.path.lexists(path)):
        move(partial, path)
        return True
    # Older C libraries lack the call, and some file systems, such as NFS, refuse the flag.
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    names = _AT_FDCWD, os.fsencode(partial), _AT_FDCWD, os.fsencode(path)
    if swap is not None and swap(*names, _RENAME_EXCHANGE) == 0:
        return True
    if renamed(partial, trial := partial_name(path)):
        os.rename(trial, partial)
        return False
    remove(path)
    move(partial, path)
    return True


def _replay(folder: str, journal: int) -> None:
    """Does the renames of a journal that have not been done yet."""
    try:
        moves = dict(json.loads(os.pread(journal, os.fstat(journal).st_size, 0)))
    except (ValueError, TypeError):
        return  # Nothing is renamed until the journal is whole.
    # Only names in the listing count, so a journal that came with a download reaches no other folder.
    present = set(os.listdir(folder))
    for name, new in moves.items():
        path, partial = (os.path.join(folder, os.path.basename(x)) for x in (name, new or ""))
        if new is None and name in present:
            os.unlink(path)
        elif new in present:
            if os.path.isdir(partial) and name in present and not renamed(path, f"{partial}.old"):
                remove(path)  # It has too many files for gcsfuse, or is in a container's image.
            os.replace(partial, path)
    flush_folder(folder)
    for new in filter(None, moves.values()):
        remove(os.path.join(folder, f"{os.path.basename(new)}.old"))
