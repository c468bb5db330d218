"""Recognizes a folder of image files that was given in place of a prepared dataset."""

import contextlib
from collections.abc import Iterable

from feedline import core, storage

# Enough for train/cat/1.jpg. This only improves a message, so it lists few folders.
_LEVELS = 3
_FOLDERS_PER_LEVEL = 4


def image_folder_hint(folders: Iterable[storage.Path]) -> str:
    """Returns a sentence on the first of these that holds images, or "" if none does."""
    for folder in folders:
        with contextlib.suppress(core.FeedlineError, ValueError):
            if _holds_images(path := storage.absolute(folder)):
                return (
                    f"{path} holds image files, and is not a prepared TFDS dataset. Read it with "
                    "adapters.ImageFolder(path), or make a dataset of it with "
                    "`feedline data convert`."
                )
    return ""


def _holds_images(folder: str) -> bool:
    from feedline.adapters import ImageFolder  # Slow to import, and needed only for an error.

    level = [folder]
    for _ in range(_LEVELS):
        deeper = []
        for parent in level[:_FOLDERS_PER_LEVEL]:
            for name, is_folder in storage.list_folder(parent).items():
                if name.startswith("."):
                    continue
                if is_folder:
                    deeper.append(storage.join(parent, name))
                elif ImageFolder.reads(name):
                    return True
        level = deeper
    return False
