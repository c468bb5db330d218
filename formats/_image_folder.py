"""A folder of image or sound files as a Source."""

import collections
import contextlib
import functools
import io
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from feedline import core, storage
from feedline.core import content, fingerprints, sounds
from feedline.formats import _annotations, _arrays, _media, folders, splits
from feedline.formats._folder_tree import Tree, classes_of
from feedline.formats._format import Format

# Image formats that feedline cannot decode. They get a warning, so that none is lost unnoticed.
_UNREADABLE = (".heic", ".heif", ".jxl")

# The fingerprint and `content_digests` cover the content of so many files. Stored states rely on both.
_FILES_IN_FINGERPRINT, _FILES_IN_SAMPLE = 16, 64


class ImageFolder(core.IndexableSource):
    """A source of the image files in a folder, labelled by the subfolder that each is in.

    For `pets/cat/1.jpg` and `pets/dog/2.png`, the classes are `cat` and `dog`. A batch has `image`
    (the file's bytes, not decoded), `label` (int64, or -1 if there are no classes), `file_name` (the
    path within the folder), and the leaves of any annotations.

    Args:
        path: The folder, or its URL.
        class_names: The classes in the order of their labels. The default is the sorted names of the
            subfolders that hold images, here or in another split beside this folder. An empty list
            reads all images without labels.
        annotations: Whether to read the metadata, boxes and masks that the folder has. Or the path of
            a table or a COCO file, to read only the images that it lists.
        encoding: The encoding of a table of metadata, such as `"cp1252"`, if it is not UTF-8.
        storage_options: For a URL, fsspec's options, such as credentials or `{"anon": True}`.

    Attributes:
        class_names: The name of each label.
        labels: The label of each image, as an int64 array.
        SUFFIXES: The endings of the file names that are read, in any letter case.
        rowwise: True, since a row does not depend on the others that are read with it.
    """

    SUFFIXES: ClassVar[tuple[str, ...]] = _media.IMAGES
    _KEY: ClassVar[core.Meaning] = "image"

    rowwise = True

    def __init__(
        self,
        path: storage.Path,
        *,
        class_names: Iterable[str] | None = None,
        annotations: bool | storage.Path = True,
        encoding: str | None = None,
        storage_options: storage.Options = None,
    ) -> None:
        root = storage.absolute(path, storage_options)
        if not storage.is_url(root) and storage.kind(root) == "file":
            raise core.ArgumentError(f"{root} is a file. Give the folder that holds it.")
        tree = Tree(root, self.SUFFIXES, folders.Listing(), bool(annotations))
        class_names = None if class_names is None else _as_names(class_names)
        as_classes = class_names == [] or any(map(splits.named_by, class_names or ()))
        if not as_classes and len(found := tree.splits()) > 1:
            raise core.ArgumentError(
                f"{root} has several splits: {', '.join(filter(None, found))}. Open one with "
                "feedline.load(path, split), or give its folder. If they are classes, pass class_names=."
            )
        self._open(tree, "", None, class_names, annotations, encoding)

    def _open(
        self,
        tree: Tree,
        prefix: str,
        siblings: Sequence[tuple[Tree, str]] | None,
        class_names: Iterable[str] | None,
        annotations: bool | storage.Path,
        encoding: str | None,
    ) -> None:
        """Opens a subfolder of a tree. The default `siblings` are the splits beside the tree."""
        self._root, self._files = tree.root, self._files_of(tree, prefix)
        self._folder = storage.join(tree.root, prefix[:-1]) if prefix else tree.root
        self._more: list[_annotations.Leaves] = []
        if annotations:
            named = None if annotations is True else storage.absolute(annotations)
            self._more, self._files = _annotations.find(tree, self._files, named, encoding)
        self._listed = folders.ListedFiles(tree.root, self._files)
        if class_names is None:
            others = [(each, "") for each in tree.beside()] if siblings is None else siblings
            self.class_names = classes_of([(tree, prefix), *others], bool(self._more))
        else:
            self.class_names = _as_names(class_names)
        self._depth = prefix.count("/")
        if self.class_names:
            self._depth = tree.depth(prefix, {*self.class_names}, bool(self._more))
        self.labels = self._labels()

    @functools.cached_property
    def spec(self) -> Any:
        """The leaves, with the names of the classes."""
        label = core.Spec("int64", (), "label", class_names=self.class_names)
        own = {
            self._KEY: core.Spec(object, meaning=self._KEY, orient=self._KEY == "image"),
            "label": label if self.class_names else label.replace(fill=-1),
            "file_name": core.Spec(object, meaning="text"),
        }
        return own | self._renamed({k: v for more in self._more for k, v in more.spec.items()})

    @classmethod
    def reads(cls, name: str) -> bool:
        """Returns whether a file with this name is read."""
        return name.lower().endswith(cls.SUFFIXES)

    def path(self, index: int) -> str:
        """Returns the full path or URL of the file at `index`."""
        return storage.join(self._root, self._files[index].stored)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all the file names and labels, and of the content of 16 files."""
        contents = self._intact(_arrays.spread(len(self), _FILES_IN_FINGERPRINT).tolist())
        return core.digest(
            "images", self._names(self._files), self.labels.tolist(), *contents.values()
        )

    def content_digests(self) -> content.Digests:
        """Returns digests of 64 more files and their annotations, which a Loader's state also holds."""
        contents = self._intact(content.scattered(len(self), _FILES_IN_SAMPLE))
        found: content.Digests = {f"images {[*contents]}": core.digest(*contents.values())}
        for more in self._more:
            with contextlib.suppress(core.DamagedDataError):
                leaves = more.read([*contents], core.object_array([*contents.values()]))
                found[f"{[*leaves]} {[*contents]}"] = fingerprints.of_batch(leaves)
        return found

    @property
    def recipe(self) -> Any:
        """A hash of the files' sizes and times, so that a cached scan is redone if a file is rewritten."""
        paths = [*map(self.path, range(len(self))), *(p for more in self._more for p in more.paths)]
        snapshot, stamps = storage.Snapshot(paths), []
        for path in paths:
            with contextlib.suppress(core.NotFoundError):
                stamps.append(snapshot.revision(path))
        return core.digest(stamps)

    def __len__(self) -> int:
        return len(self._files)

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Returns the files at `indices` as a batch."""
        rows = core.as_indices(indices, len(self)).tolist()
        files, contents = [self._files[row] for row in rows], self._listed.read_all(rows)
        names = [name.encode(errors="surrogateescape") for name in self._names(files)]
        batch = {
            self._KEY: contents,
            "label": self.labels[rows],
            "file_name": core.object_array(names),
        }
        for more in self._more:
            batch |= self._renamed(more.read(rows, contents))
        return batch

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._folder!r})"

    def _files_of(self, tree: Tree, prefix: str) -> list[folders.File]:
        names = [file.name for file in tree.files if file.stored.startswith(prefix)]
        if not (files := [file for file in tree.items if file.stored.startswith(prefix)]):
            raise core.NotFoundError(
                f"{tree.root} holds no {self._KEY} that ends in {', '.join(self.SUFFIXES)}. Its files "
                f"are: {folders.described(names)}."
            )
        if unread := [name for name in names if name.lower().endswith(_UNREADABLE)]:
            warnings.warn(
                f"Some images are left out of {tree.root} because feedline cannot decode their format: "
                f"{len(unread):,} in all, such as {unread[0]}. Save them as PNG or JPEG.",
                stacklevel=4,
            )
        return files

    def _names(self, files: Iterable[folders.File]) -> list[str]:
        return [file.name.split("/", self._depth)[-1] for file in files]

    def _renamed(self, leaves: dict[str, Any]) -> dict[str, Any]:
        """Keeps columns from replacing leaves, except for a `label` that has no classes."""
        taken = (self._KEY, "file_name", self.class_names and "label")
        return {f"metadata_{name}" if name in taken else name: x for name, x in leaves.items()}

    def _intact(self, rows: list[int]) -> dict[int, bytes]:
        """Returns the content of these files, in order, without those that are links to nothing."""
        contents = zip(rows, self._listed.read_all(rows, skip_broken=True), strict=True)
        return {row: file for row, file in sorted(contents) if file is not None}

    def _labels(self) -> core.Array:
        classes = [
            name.partition("/")[0] if "/" in name else "" for name in self._names(self._files)
        ]
        found = sorted({*classes} - {""}) if self.class_names else []
        if found and "" in classes:
            raise core.DataError(
                f"{self.path(classes.index(''))} has no class: it is directly in the top folder, "
                f"while other files are in class folders such as {found[0]!r}. Move it into a "
                "class folder, or pass class_names=[] to read all of them without labels."
            )
        if unknown := sorted({*found} - {*self.class_names}):
            raise core.ArgumentError(
                f"{self._folder} has files of the class {unknown[0]!r}, which is not in "
                f"class_names. {core.did_you_mean(unknown[0], self.class_names)}"
            )
        numbers = {name: number for number, name in enumerate(self.class_names)}
        return np.array([numbers.get(name, -1) for name in classes], np.int64)


class AudioFolder(ImageFolder):
    """An `ImageFolder` of sound files, whose bytes are the leaf `audio`.

    A row's length, for a Loader's buckets, comes from its file's header. It is the number of samples
    at the first file's rate, or at the `length_rate` that `feedline.load` is given.
    """

    SUFFIXES = _media.SOUNDS
    _KEY = "audio"
    _length_rate: int | None = None

    @functools.cached_property
    def lengths(self) -> Any:
        """A function from indices to the lengths of those sounds."""
        return core.Counted(self._lengths)

    @property
    def recipe(self) -> Any:
        """Also covers `length_rate`."""
        return super().recipe, self._length_rate

    def content_digests(self) -> content.Digests:
        """Also covers `length_rate`, on which the buckets depend."""
        return {**super().content_digests(), "length_rate": str(self._length_rate)}

    @functools.cached_property
    def _first_rate(self) -> int:
        for row in range(len(self)):
            with contextlib.suppress(core.DamagedDataError):
                return self._headers([row])[0][1]
        return 1

    def _lengths(self, indices: core.Indices) -> core.Array:
        found = self._headers(core.as_indices(indices, len(self)).tolist())
        rate = self._length_rate or self._first_rate
        return np.array([-(-length * rate // own) for length, own in found], np.int64)

    def _headers(self, rows: list[int]) -> list[tuple[int, int]]:
        found = []
        with contextlib.suppress(OSError):  # It is raised again below, with advice.
            for row in () if storage.is_url(self._root) else rows:
                with open(self.path(row), "rb") as file:
                    found.append(sounds.header(file))
        return found + [
            sounds.header(io.BytesIO(x)) for x in self._listed.read_all(rows[len(found) :])
        ]


class Images(Format):
    """Folders of images. Subfolders such as `train` and `val` are splits, which share their labels."""

    name = "images"
    description = (
        "a folder of images (.jpg .png .webp .tif and more), with a subfolder for each class"
    )
    options: ClassVar[Sequence[str]] = ("class_names", "annotations", "encoding")
    _SOURCE = ImageFolder

    def reads(self, name: str) -> bool:
        """Whether a file with this name is read."""
        return self._SOURCE.reads(name)

    @functools.cached_property
    def claimed(self) -> Collection[str]:
        """Also those that start with an underscore, as a camera's _DSC0001.JPG does."""
        found = {*super().claimed}
        for path in self.input.folders:
            names = (f.stored for f in self.input.listing.files_under(path) if "/_" in f"/{f.name}")
            found.update(storage.join(path, name) for name in names if self.reads(name))
        return found

    @functools.cached_property
    def sidecars(self) -> Collection[str]:
        """Metadata, the text and JSON named after an image, and the rest of those if they are fewer."""
        names = self.input.names if self.claimed else {}
        texts = {
            f: name.split(".")[0] for f, name in names.items() if name.endswith((".txt", ".json"))
        }
        stems = {names[file].split(".")[0] for file in names if texts and file in self.claimed}
        others = {file for file, stem in texts.items() if stem not in stems}
        tables = {file for file, name in names.items() if _annotations.TABLE.fullmatch(name)}
        return tables | (texts.keys() if len(others) < len(self.claimed) else texts.keys() - others)

    @functools.cached_property
    def splits(self) -> Mapping[str | None, list[str]]:
        """The folders of each split."""
        paths = self.input.paths
        if named := [path for path in paths if path not in self.input.folders]:
            raise core.ArgumentError(
                f"To read {self.name}, give their folder, not a file such as {named[0]}."
            )
        if len(paths) > 1:
            names = (storage.base_name(tree.root) for tree in self._trees.values())
            return splits.grouped(dict(zip(self._trees, map(splits.named_by, names), strict=True)))
        found = self._trees[paths[0]].splits().items()
        return {split: [self._path(prefix) for prefix in own] for split, own in found}

    def chosen(self, split: str | None) -> list[Any]:
        """Also takes the name of any subfolder that holds class folders, such as `holdout`."""
        if (
            split
            and self.input.has(split)
            and self._trees[self.input.paths[0]].subfolders(f"{split}/", 1)
        ):
            return [[self._path(split)]]
        found = super().chosen(split)
        return [[path] for paths in found for path in paths] if split == "all" else found

    def open(
        self,
        paths: list[str],
        /,
        class_names: Iterable[str] | None = None,
        annotations: bool | storage.Path = True,
        encoding: str | None = None,
    ) -> ImageFolder:
        """Returns the files of a folder. A class that only other splits have keeps its label."""
        if len(paths) > 1:
            raise core.ArgumentError(
                f"{paths[0]} and {paths[1]} would be one split. Give only one of them, or name each "
                "for a split of its own, such as train and test."
            )
        tree, prefix = self._part(paths[0])
        siblings = [self._part(path) for split, own in self.splits.items() if split for path in own]
        if prefix and not siblings:
            # Once `holdout` is chosen, `train` beside it is a split too, and not a class.
            siblings = [(tree, f"{name}/") for name in splits.NAMES]
        if tree.masks and not annotations:
            tree = Tree(tree.root, self._SOURCE.SUFFIXES, self.input.listing, masks=False)
        if isinstance(annotations, str) and annotations:
            annotations = storage.as_path(annotations, self.input.storage_options)
        source = self._SOURCE.__new__(self._SOURCE)
        source._open(tree, prefix, siblings or None, class_names, annotations, encoding)
        return source

    @functools.cached_property
    def _trees(self) -> dict[str, Tree]:
        suffixes, listing = self._SOURCE.SUFFIXES, self.input.listing
        return {path: Tree(storage.absolute(path), suffixes, listing) for path in self.input.paths}

    def _path(self, prefix: str) -> str:
        return (
            storage.join(self.input.paths[0], prefix.rstrip("/")) if prefix else self.input.paths[0]
        )

    def _part(self, path: str) -> tuple[Tree, str]:
        """Returns the tree that holds one of the folders in `splits`, and that folder's prefix in it."""
        if path in self._trees:
            return self._trees[path], ""
        root, own = (storage.without_query(each) for each in (self.input.paths[0], path))
        return self._trees[self.input.paths[0]], own.removeprefix(root).lstrip("/") + "/"


class Audio(Images):
    """Folders of sound files, in the same layouts."""

    name = "audio"
    description = (
        "a folder of sounds (.wav .flac .mp3 .ogg and more), with a subfolder for each class"
    )
    options = (*Images.options, "length_rate")
    _SOURCE = AudioFolder

    def open(self, paths: list[str], /, length_rate: int | None = None, **options: Any) -> Any:  # type: ignore[override]
        """Returns the files of a folder."""
        source: Any = super().open(paths, **options)
        if length_rate is not None:
            source._length_rate = core.as_integer("length_rate", length_rate, 1)
        return source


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
