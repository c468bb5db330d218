"""A folder of image files as a Source."""

import collections
import contextlib
import functools
import os
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.core import content, specs
from feedline.formats import _arrays, folders, splits
from feedline.formats._format import Format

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
        self._open(storage.absolute(path, storage_options), class_names, folders.Listing())

    def _open(self, path: str, class_names: Iterable[str] | None, listing: folders.Listing) -> None:
        self._folder, self._files = path, _images_under(path, listing)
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

    @functools.cached_property
    def spec(self) -> Any:
        """The leaves, with the names of the classes."""
        notes: dict[str, dict[str, Any]] = {
            "image": {"meaning": "image"},
            "label": {"meaning": "label", "class_names": tuple(self.class_names)},
            "file_name": {"meaning": "text"},
        }
        return specs.annotated(specs.of_batch(self.read([])), notes)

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


class Images(Format):
    """Folders of images. Subfolders such as `train` and `val` are splits, which share their labels."""

    name = "images"
    description = (
        f"a folder of images ({' '.join(ImageFolder.SUFFIXES)}), with a subfolder for each class"
    )
    options = ("class_names",)

    def reads(self, name: str) -> bool:
        """Whether it is an image's name."""
        return ImageFolder.reads(name)

    @functools.cached_property
    def claimed(self) -> Collection[str]:
        """Also those that start with an underscore, as a camera's _DSC0001.JPG does."""
        inside = [(path, file) for path in self.input.folders for file in self._images(path)]
        return {*super().claimed, *(storage.join(path, file.stored) for path, file in inside)}

    @functools.cached_property
    def splits(self) -> Mapping[str | None, list[str]]:
        """The folders of each split."""
        paths = self.input.paths
        if named := [path for path in paths if path not in self.input.folders]:
            raise core.ArgumentError(
                f"To read images, give their folder, not a file such as {named[0]}."
            )
        if len(paths) == 1:
            return self._splits_of(paths[0])
        names = (os.path.basename(storage.absolute(path).rstrip("/")) for path in paths)
        return splits.grouped(dict(zip(paths, map(splits.named_by, names), strict=True)))

    def chosen(self, split: str | None) -> list[Any]:
        """Also takes the name of any subfolder that holds class folders, such as `holdout`."""
        root = self.input.paths[0]
        if split and self.input.has(split) and self.classes([storage.join(root, split)]):
            return [[storage.join(root, split)]]
        found = super().chosen(split)
        return [[path] for paths in found for path in paths] if split == "all" else found

    def open(self, paths: list[str], /, class_names: Iterable[str] | None = None) -> ImageFolder:
        """Returns the images of a folder. A class that only other splits have keeps its label."""
        if len(paths) > 1:
            raise core.ArgumentError(
                f"{paths[0]} and {paths[1]} would be one split. Give only one of them, or name each "
                "for a split of its own, such as train and test."
            )
        if class_names is None:
            siblings = [path for split, own in self.splits.items() if split for path in own]
            root = self.input.paths[0]
            if self.splits == {None: [root]} and paths != [root]:
                # Once `holdout` is chosen, `train` beside it is a split too, and not a class.
                siblings = [storage.join(root, name) for name in splits.NAMES]
            class_names = self.classes(paths + siblings)
        source = ImageFolder.__new__(ImageFolder)
        source._open(storage.absolute(paths[0]), class_names, self.input.listing)
        return source

    def classes(self, paths: Iterable[str]) -> list[str]:
        """Returns the sorted names of the subfolders of these that hold images."""
        names = (file.name for path in paths for file in self._images(path))
        return sorted({name.partition("/")[0] for name in names if "/" in name})

    def _images(self, path: str) -> list[folders.File]:
        files = self.input.listing.files_under(path) if storage.kind(path) == "folder" else []
        return [file for file in files if self.reads(file.name)]

    def _splits_of(self, root: str) -> Mapping[str | None, list[str]]:
        tops = sorted({file.stored.partition("/")[0] for file in self._images(root)})
        # An archive often wraps its splits in one more folder.
        if len(tops) == 1 and len(inner := self._splits_of(storage.join(root, tops[0]))) > 1:
            return inner
        named = {storage.join(root, top): splits.named_by(top) for top in tops}
        # One such name among others is a class, as "train" is among vehicles.
        count = sum(splits.is_name(top) for top in tops)
        # Names such as seg_train count only if most are like that, since test_tube is a class too.
        few = len({*named.values()} - {None}) <= max(1, len(tops) / 2)
        return (
            {None: [root]}
            if few and (not count or count == 1 < len(tops))
            else splits.grouped(named)
        )


def _images_under(folder: str, listing: folders.Listing) -> list[folders.File]:
    if not storage.is_url(folder) and storage.kind(folder) == "file":
        raise core.ArgumentError(
            f"{folder} is a file. ImageFolder takes the folder that holds the images."
        )
    files = listing.files_under(folder)
    images = [file for file in files if ImageFolder.reads(file.name)]
    if not images:
        raise core.NotFoundError(
            f"{folder} holds no image that ends in {', '.join(ImageFolder.SUFFIXES)}. Its files are: "
            f"{folders.described(file.name for file in files)}."
        )
    if unread := [file.name for file in files if file.name.lower().endswith(_UNREADABLE)]:
        warnings.warn(
            f"Some images are left out of {folder} because feedline cannot decode their format: "
            f"{len(unread):,} in all, such as {unread[0]}. Save them as PNG or JPEG.",
            stacklevel=4,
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
