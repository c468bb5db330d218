"""A folder of image files as a Source."""

import collections
import contextlib
import functools
import os
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.core import content
from feedline.formats import _arrays, folders

# Image formats that feedline cannot decode. They get a warning, so that none is lost unnoticed.
_UNREADABLE = (".tif", ".tiff", ".heic", ".heif", ".avif", ".jp2", ".jxl", ".ppm", ".pgm")

_DOWNLOADS_AT_ONCE = 32

# The fingerprint and `content_digests` cover the content of so many files. Stored states rely on both.
_FILES_IN_FINGERPRINT, _FILES_IN_SAMPLE = 16, 64


class ImageFolder(core.IndexableSource):
    """A source of the image files in a folder, labelled by the subfolder that each is in.

    For `pets/cat/1.jpg` and `pets/dog/2.png`, the classes are `cat` and `dog`. An image may be at
    any depth within its class's folder. Links are followed. Hidden files and files that are not
    images are ignored.

    A batch has `image` (the file's bytes, not decoded), `label` (int64, or -1 if there are no
    classes) and `file_name` (the path within the folder).

    Args:
        path: The folder, or its URL.
        class_names: The classes in the order of their labels. Give it to make several folders use
            the same labels. The default is the sorted names of the subfolders that hold images. An
            empty list reads all images without labels.
        storage_options: For a URL, fsspec's options, such as credentials or `{"anon": True}`.

    Attributes:
        class_names: The name of each label.
        labels: The label of each image, as an int64 array.
        SUFFIXES: The endings of the file names that are read, in any letter case.
        rowwise: True, since a row does not depend on the others that are read with it.
    """

    SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp")

    rowwise = True

    def __init__(
        self,
        path: storage.Path,
        *,
        class_names: Iterable[str] | None = None,
        storage_options: storage.Options = None,
    ) -> None:
        self._folder = storage.absolute(path, storage_options)
        self._files = _images_under(self._folder)
        self._listed = folders.ListedFiles(self._folder, self._files)
        classes = [file.name.partition("/")[0] if "/" in file.name else "" for file in self._files]
        found = sorted(set(classes) - {""})
        self.class_names = found if class_names is None else _as_names(class_names)
        if self.class_names and found:
            self._check_classes(classes, found)
        numbers = {name: number for number, name in enumerate(self.class_names)}
        self.labels = np.array([numbers.get(name, -1) for name in classes], np.int64)

    @classmethod
    def reads(cls, name: str) -> bool:
        """Returns whether a file with this name is read as an image."""
        return name.lower().endswith(cls.SUFFIXES)

    def path(self, index: int) -> str:
        """Returns the full path or URL of the image at `index`."""
        return storage.join(self._folder, self._files[index].stored)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all the file names and labels, and of the content of 16 files."""
        contents = self._intact(_arrays.spread(len(self), _FILES_IN_FINGERPRINT).tolist())
        names = [file.name for file in self._files]
        return core.digest("images", names, self.labels.tolist(), *contents.values())

    def content_digests(self) -> content.Digests:
        """Returns a digest of 64 more files, which a Loader's state holds besides the fingerprint."""
        contents = self._intact(content.scattered(len(self), _FILES_IN_SAMPLE))
        return {f"images {[*contents]}": core.digest(*contents.values())}

    @property
    def recipe(self) -> Any:
        """A hash of the files' sizes and times, so that a cached scan is redone if a file is rewritten."""
        paths = [self.path(row) for row in range(len(self))]
        snapshot, stamps = storage.Snapshot(paths), []
        for path in paths:
            with contextlib.suppress(core.NotFoundError):
                stamps.append(snapshot.revision(path))
        return core.digest(stamps)

    def __len__(self) -> int:
        return len(self._files)

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Returns the images at `indices` as a batch of `image`, `label` and `file_name`."""
        rows = core.as_indices(indices, len(self))
        contents = np.empty(len(rows), object)

        def fetch(place: int) -> None:
            contents[place] = self._listed.read(rows[place])

        self._for_each(fetch, range(len(rows)))
        names = [self._files[row].name.encode(errors="surrogateescape") for row in rows.tolist()]
        return {
            "image": contents,
            "label": self.labels[rows],
            "file_name": core.object_array(names),
        }

    def __repr__(self) -> str:
        return f"ImageFolder({self._folder!r})"

    def _for_each(self, fetch: Callable[[int], None], items: Sequence[int]) -> None:
        if storage.is_url(self._folder):
            core.in_threads(fetch, items, _DOWNLOADS_AT_ONCE)
        else:
            for item in items:
                fetch(item)

    def _intact(self, rows: list[int]) -> dict[int, bytes]:
        """Returns the content of these files, in order, without those that are links to nothing."""
        found = {}

        def fetch(row: int) -> None:
            with contextlib.suppress(core.DamagedDataError):
                found[row] = self._listed.read(row)

        self._for_each(fetch, rows)
        return dict(sorted(found.items()))

    def _check_classes(self, classes: list[str], found: list[str]) -> None:
        if "" in classes:
            raise core.DataError(
                f"{self.path(classes.index(''))} has no class: it is directly in the top folder, "
                f"while other images are in class folders such as {found[0]!r}. Move it into a "
                "class folder, or pass class_names=[] to read all images without labels."
            )
        if unknown := sorted(set(found) - set(self.class_names)):
            raise core.ArgumentError(
                f"{self._folder} has images of the class {unknown[0]!r}, which is not in "
                f"class_names. {core.did_you_mean(unknown[0], self.class_names)}"
            )


def _images_under(folder: str) -> list[folders.File]:
    if not storage.is_url(folder) and storage.kind(folder) == "file":
        raise core.ArgumentError(
            f"{folder} is a file. ImageFolder takes the folder that holds the images."
        )
    files = folders.files_under(folder)
    images = [file for file in files if ImageFolder.reads(file.name)]
    if not images:
        suffixes = collections.Counter(os.path.splitext(file.name)[1] for file in files)
        seen = ", ".join(f"{n:,} {s or 'without a suffix'}" for s, n in suffixes.most_common(3))
        raise core.NotFoundError(
            f"{folder} holds no image that ends in {', '.join(ImageFolder.SUFFIXES)}."
            + (f" Its files are: {seen}." if seen else "")
        )
    if unread := [file.name for file in files if file.name.lower().endswith(_UNREADABLE)]:
        warnings.warn(
            f"Some images are left out of {folder} because feedline cannot decode their format: "
            f"{len(unread):,} in all, such as {unread[0]}. Save them as PNG or JPEG.",
            stacklevel=3,
        )
    return images


def _as_names(class_names: Iterable[str]) -> list[str]:
    listed = isinstance(class_names, Iterable) and not isinstance(class_names, str)
    given = list(class_names) if listed else None
    if given is None or not all(isinstance(name, str) and name for name in given):
        raise core.ArgumentTypeError(
            f"class_names must be a list of names, not {class_names!r:.80}."
        )
    names = [unicodedata.normalize("NFC", name) for name in given]
    if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise core.ArgumentError(f"class_names has {repeated[0]!r} twice.")
    return names
