"""The leaves that a folder's other files add to its images or sounds: tables, COCO's boxes, and masks."""

import collections
import contextlib
import functools
import itertools
import json
import os
import posixpath
import re
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from feedline import core, storage
from feedline.core import batches
from feedline.formats import _media, folders, splits
from feedline.formats._folder_tree import Tree
from feedline.formats.folders import File
from feedline.formats.tables._source import TableSource

TABLE = re.compile(r"(.*/)?(metadata\.(csv|jsonl|parquet)|_classes\.csv)")
_COCO_NAMES = (
    rf"annotations/.*|[^/]*(coco|instances|annotations)[^/]*|labels|result|{'|'.join(splits.NAMES)}"
)
_COCO = re.compile(rf"(.*/)?({_COCO_NAMES})\.json", re.I)

_LARGEST_FILE = 2**33


# Each has the `spec` of its leaves, the `paths` of its files, and `read(rows, contents of the images)`.
Leaves: TypeAlias = "_Table | _Boxes | _Masks"


def find(
    tree: Tree, files: list[File], named: str | None, encoding: str | None
) -> tuple[list[Leaves], list[File]]:
    """Returns the leaves for some files of a tree, and the files to keep: those that a `named` file lists."""
    others = {
        tree.path(f): f.name
        for f in tree.files
        if f.name.endswith((".csv", ".json", ".jsonl", ".parquet"))
    }
    tables = {path: name for path, name in others.items() if TABLE.fullmatch(name)}
    cocos = {path: name for path, name in others.items() if _COCO.fullmatch(name)}
    cocos = {path: name for path, name in cocos.items() if "instances" in name} or cocos
    if named:
        only = {named: others.get(named, "")}
        tables, cocos = ({}, only) if storage.base_name(named).endswith(".json") else (only, {})
    found: list[Leaves] = []
    for kind, paths in ((functools.partial(_Table, encoding=encoding), tables), (_Boxes, cocos)):
        listed = paths and _Listed(tree, files, paths, bool(named))
        if listed and listed.own and (leaves := kind(listed)).rows.size:
            files = [file for file in files if file in listed.found]
            found.append(leaves)
    if named and not found:
        raise core.DataError(
            f"{named} lists no file of {tree.root}. It must be a table with the column file_name, or "
            "a COCO file with boxes."
        )
    return [*found, _Masks(tree, files)] if tree.masks else found, files


class _Listed:
    """Finds the row that lists each of `files`, in the annotation files that `paths` names.

    `paths` also has the name of each within the tree. Those in `own` are not named for another split
    than the files are, or else the user `chose` them.
    """

    def __init__(self, tree: Tree, files: list[File], paths: dict[str, str], chose: bool) -> None:
        ours = {*map(_split_of, {file.folder for file in files})}
        self.own = [p for p in paths if chose or "" in ours or _split_of(paths[p]) in {"", *ours}]
        self.paths, self.found = paths, dict[File, int]()
        self._root, self._files, self._chose = tree.root, dict.fromkeys(files), chose
        self._by_path, self._used = {file.name: file for file in tree.items}, dict[str, str]()
        self._folders = {file.folder for file in tree.items}
        self._by_name = collections.defaultdict(list)
        for file in files if chose else tree.items:
            self._by_name[posixpath.basename(file.name)].append(file)

    def add(self, path: str, names: Iterable[str], first_row: int) -> None:
        """Takes in names, each of which is relative to `path`, or else ends in the name of only one file."""
        folder, split = posixpath.dirname(self.paths[path]), _split_of(self.paths[path])
        fits = self._chose
        for row, text in enumerate(names, first_row):
            name = unicodedata.normalize("NFC", text.strip().replace("\\", "/"))
            name = posixpath.normpath(posixpath.join(folder, name))
            if not (file := self._by_path.get(name)):
                # If the name's folder has files, this one was deleted, and is no other folder's.
                parent, base = posixpath.split(name)
                within = posixpath.join(parent, "") if parent in self._folders else ""
                alike = [f for f in self._by_name.get(base, []) if f.name.startswith(within)]
                alike = [each for each in alike if each in self._files] if split else alike
                file = alike[0] if len(alike) == 1 else None
            fits = fits or bool(file)
            if file and file in self._files:
                self._used[split] = path
                if self.found.setdefault(file, row) != row:
                    raise self._error(f"{file.name} is listed twice, the second time in {path}")
        if not fits:
            warnings.warn(f"{path} is left out: it has no file_name of these files.", stacklevel=1)

    def rows(self) -> core.Array:
        """Returns the rows of the listed files. Unless the user chose the list, that is all or none."""
        if len(apart := [path for split, path in self._used.items() if split]) > 1:
            raise self._error(f"{apart[0]} and {apart[1]} are for different splits of one folder")
        left = [file.name for file in self._files if file not in self.found]
        if left and self.found and not self._chose:
            where = min(self._used.values())
            raise self._error(
                f"some files, such as {left[0]}, are not in {where} ({len(left):,} in all)"
            )
        return np.array([self.found[file] for file in self._files if file in self.found], np.int64)

    def _error(self, problem: str) -> core.DataError:
        return core.DataError(
            f"In {self._root}, {problem}. Pass annotations='FILE' to read only what one file "
            "lists, or annotations=False to read every file without annotations."
        )


class _Table:
    """The columns of metadata.csv and the like."""

    def __init__(self, listed: _Listed, encoding: str | None) -> None:
        try:
            self._table = _as_one(listed, encoding)
        except core.FeedlineError as error:
            error.add_note("To read the folder without its metadata, pass annotations=False.")
            raise
        self.paths = [*self._table.paths]
        self._names = {stored.strip(): stored for stored in self._table.column_names}
        key = self._names.pop("file_name", "") or self._names.pop("filename", "")
        self.spec = {name: self._table.spec[stored] for name, stored in self._names.items()}
        bounds = itertools.pairwise(core.splits_of(self._table.file_sizes).tolist())
        for path, (start, stop) in zip(self.paths, bounds, strict=True):
            if path in listed.own:
                runs = np.array_split(np.arange(start, stop), 1 + (stop - start) // 4096)
                cells = (cell for run in runs if key for cell in self._table.read(run)[key])
                listed.add(path, (os.fsdecode(x) if type(x) is bytes else "" for x in cells), start)
        self.rows = listed.rows()

    def read(self, rows: list[int], contents: core.Array) -> dict[str, Any]:
        batch = self._table.read(self.rows[rows])
        return {name: batch[stored] for name, stored in self._names.items()}


def _as_one(listed: _Listed, encoding: str | None) -> TableSource:
    """Reads the tables of all splits, to have the same types, unless they differ, as a test set's may."""
    with contextlib.suppress(core.DataError):
        return TableSource([*listed.paths], header=1, encoding=encoding)
    return TableSource(listed.own, header=1, encoding=encoding)


class _Boxes:
    """The objects in COCO's files. Their classes are those of all splits, in the order of their ids."""

    def __init__(self, listed: _Listed) -> None:
        self.paths = [*listed.paths]
        categories: set[tuple[int, str]] = set()
        sizes: list[tuple[float, float]] = []
        objects: list[tuple[int, list[float], str, bool]] = []
        for path in self.paths:
            text = storage.read_bytes(path, _LARGEST_FILE)
            if b'"bbox"' not in text or (start := text.rfind(b'"categories"')) < 0:
                continue
            try:
                # Of another split, whose file may have hundreds of megabytes, only these are parsed.
                kinds, _ = json.JSONDecoder().raw_decode(text[text.index(b"[", start) :].decode())
                names = {each["id"]: str(each["name"]) for each in kinds}
                categories.update(names.items())
                if path not in listed.own:
                    continue
                document = json.loads(text, object_hook=_without_outline)
                pictures = document["images"]
                numbers = {each["id"]: row for row, each in enumerate(pictures, len(sizes))}
                listed.add(path, (each["file_name"] for each in pictures), len(sizes))
                sizes += [(float(each["width"]), float(each["height"])) for each in pictures]
                for each in document["annotations"]:
                    x, y, width, height = map(float, each["bbox"])
                    row, name = numbers[each["image_id"]], names[each["category_id"]]
                    across, down = sizes[row]
                    box = [y / down, x / across, (y + height) / down, (x + width) / across]
                    objects.append((row, box, name, bool(each.get("iscrowd"))))
            except core.FeedlineError:
                raise
            except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
                raise core.DataError(
                    f"{path} is not a valid COCO file ({error!r}). Correct it, or pass "
                    "annotations=False."
                ) from error
        self.rows = listed.rows()
        classes = [*dict.fromkeys(name for _, name in sorted(categories))]
        labels = {name: label for label, name in enumerate(classes)}
        objects.sort(key=lambda each: each[0])
        owners, boxes, kinds, crowds = zip(*objects, strict=True) if objects else [()] * 4
        bounds = np.searchsorted(owners, np.arange(len(sizes) + 1))
        self._shapes = np.sign([width - height for width, height in sizes])
        self._leaves = {
            "boxes": core.Ragged(np.array(boxes, np.float32).reshape(-1, 4).clip(0, 1), bounds),
            "labels": core.Ragged(np.array([labels[name] for name in kinds], np.int64), bounds),
            "is_crowd": core.Ragged(np.array(crowds, bool), bounds),
        }
        self.spec = {
            "boxes": core.Spec("float32", (None, 4), "boxes", ragged_rank=1),
            "labels": core.Spec("int64", (None,), "label", class_names=classes, ragged_rank=1),
            "is_crowd": core.Spec(bool, (None,), ragged_rank=1),
        }

    def read(self, rows: list[int], contents: core.Array) -> dict[str, Any]:
        batch: dict[str, Any] = batches.take(self._leaves, own := self.rows[rows])
        return batch | {"boxes": _media.upright_boxes(batch["boxes"], self._shapes[own], contents)}


class _Masks:
    """The file of each image's mask, which is empty if it has none."""

    def __init__(self, tree: Tree, files: list[File]) -> None:
        masks = {row: tree.masks[file] for row, file in enumerate(files) if file in tree.masks}
        self._numbers = {row: number for number, row in enumerate(masks)}
        self._listed = folders.ListedFiles(tree.root, [*masks.values()])
        self.paths = [*map(tree.path, masks.values())]
        fill = b"" if len(tree.masks) < len(tree.items) else None
        self.spec = {"mask": core.Spec(object, meaning="mask", fill=fill)}

    def read(self, rows: list[int], contents: core.Array) -> dict[str, Any]:
        masks = np.full(len(rows), b"", object)
        have = [place for place, row in enumerate(rows) if row in self._numbers]
        masks[have] = self._listed.read_all([self._numbers[rows[place]] for place in have])
        return {"mask": _media.upright_masks(masks, contents)}


def _without_outline(item: dict[str, Any]) -> dict[str, Any]:
    item.pop("segmentation", None)  # These take most of the memory.
    return item


def _split_of(path: str) -> str:
    """Returns the start of the split's name in a path, which is the same for `val` and `valid`."""
    return (splits.named_by(path) or "")[:3]
