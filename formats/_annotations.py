"""The leaves that a folder's other files add to its images or sounds: tables, COCO's boxes, and masks."""

import json
import os
import posixpath
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from feedline import core, storage
from feedline.core import batches, specs
from feedline.formats import _media, folders, splits
from feedline.formats._folder_tree import Tree
from feedline.formats.folders import File
from feedline.formats.tables._source import TableSource

TABLE = re.compile(r"(.*/)?(metadata\.(csv|jsonl|parquet)|_classes\.csv)")
COCO = re.compile(r"(.*/)?(annotations/[^/]*|[^/]*(coco|instances|annotations)[^/]*)\.json", re.I)

_MAYBE_COCO = re.compile(rf"(.*/)?(labels|result|{'|'.join(splits.NAMES)})\.json", re.I)
_LARGEST_FILE = 2**33


class Leaves(Protocol):
    """More leaves for the files of a folder."""

    spec: dict[str, Any]
    paths: list[str]

    def read(self, files: Sequence[File], contents: core.Array) -> dict[str, Any]:
        """Returns the leaves for these files, which have these contents."""


def find(tree: Tree, files: list[File], named: str | None) -> tuple[list[Leaves], list[File]]:
    """Returns the leaves for some files of a tree, and the files to keep: those that a `named` file lists."""
    if named:
        inside = storage.absolute(named).removeprefix(tree.root.rstrip("/") + "/")
        tables, cocos = {named: inside}, dict[str, str]()
        if storage.base_name(named).lower().endswith(".json"):
            tables, cocos = cocos, tables
    else:
        others = [
            file for file in tree.files if file.name.endswith(("csv", "json", "jsonl", "parquet"))
        ]
        tables = {tree.path(file): file.name for file in others if TABLE.fullmatch(file.name)}
        cocos = {
            tree.path(file): file.name
            for file in others
            if COCO.fullmatch(file.name) or _MAYBE_COCO.fullmatch(file.name)
        }
        cocos = {path: name for path, name in cocos.items() if "instances" in name} or cocos
    found: list[Any] = []
    for kind, paths in ((_Table, tables), (_Boxes, cocos)):
        rows = _Rows(tree, files, paths, chosen=bool(named))
        if paths and (leaves := kind(rows)) and rows:
            files = rows.checked()
            found.append(leaves)
    if named and not found:
        raise core.DataError(
            f"{named} lists no file of {tree.root}. It must be a table with the column file_name, or "
            "a COCO file with boxes."
        )
    return [*found, _Masks(tree, files)] if tree.masks else found, files


class _Rows(dict[File, int]):
    """The row that lists each file, among the rows of some files of annotations."""

    def __init__(self, tree: Tree, files: list[File], paths: dict[str, str], chosen: bool) -> None:
        self._tree, self._files, self.paths, self._chosen = tree, files, paths, chosen
        self._parents = {posixpath.dirname(file.name) for file in files}
        self._used: dict[str | None, str] = {}

    def may_apply(self, path: str) -> bool:
        """Whether a file is not named for another split than these files are."""
        return self._chosen or any(_agree(self.paths[path], each) for each in self._parents)

    def add(self, path: str, names: Iterable[str], first: int) -> None:
        """Takes in names, each of which is relative to `path`, or else ends in the name of only one item."""
        own, wanted = self.paths[path], {*self._files}
        items = self._files if self._chosen else self._tree.items
        parents = {each: _agree(own, each) for each in {posixpath.dirname(f.name) for f in items}}
        by_path, by_name = {file.name: file for file in items}, dict[str, File | None]()
        for file in items:
            parent, name = posixpath.split(file.name)
            if self._chosen or parents[parent]:
                by_name[name] = None if name in by_name else file
        for row, name in enumerate(names, first):
            name = unicodedata.normalize("NFC", name.strip().replace("\\", "/"))
            whole = posixpath.normpath(posixpath.join(posixpath.dirname(own), name))
            if (found := by_path.get(whole) or by_name.get(posixpath.basename(name))) in wanted:
                self._used[splits.named_by(own)] = path
                if self.setdefault(found, row) != row:
                    raise self._error(f"{found.name} is listed twice, the second time in {path}")

    def checked(self) -> list[File]:
        """Returns the files that are listed. Unless the user chose the list, that must be all of them."""
        if len(apart := [path for split, path in self._used.items() if split]) > 1:
            raise self._error(f"{apart[0]} and {apart[1]} are for different splits of one folder")
        if not self._chosen and (left := [file for file in self._files if file not in self]):
            raise self._error(
                f"{len(left):,} files, such as {left[0].name}, are not in {min(self._used.values())}"
            )
        return [file for file in self._files if file in self]

    def of(self, files: Sequence[File]) -> core.Array:
        """Returns the rows of these files."""
        return np.array([self[file] for file in files], np.int64)

    def _error(self, problem: str) -> core.DataError:
        return core.DataError(
            f"In {self._tree.root}, {problem}. Pass annotations='FILE' to read only what one file "
            "lists, or annotations=False to read every file without annotations."
        )


class _Table:
    """The columns of metadata.csv and the like. All splits are read as one, to have the same types."""

    def __init__(self, rows: _Rows) -> None:
        self.paths, self._rows, self._table = [*rows.paths], rows, TableSource([*rows.paths])
        self._names = {name: name.strip() for name in self._table.column_names}
        key = next((k for k, v in self._names.items() if v in ("file_name", "filename")), None)
        if not key or self._table.spec[key].dtype != object:
            warnings.warn(f"{self.paths[0]} is left out: it has no column file_name.", stacklevel=1)
            return
        del self._names[key]
        self.spec = {name: self._table.spec[stored] for stored, name in self._names.items()}
        bounds = core.splits_of(self._table.file_sizes).tolist()
        for path, start, stop in zip(self.paths, bounds, bounds[1:], strict=False):
            runs = np.array_split(np.arange(start, stop), 1 + (stop - start) // 4096)
            names = (os.fsdecode(name) for run in runs for name in self._table.read(run)[key])
            if rows.may_apply(path):
                rows.add(path, names, start)

    def read(self, files: Sequence[File], contents: core.Array) -> dict[str, Any]:
        batch = self._table.read(self._rows.of(files))
        return {name: batch[stored] for stored, name in self._names.items()}


class _Boxes:
    """The objects in COCO's files. Their classes are those of all splits, in the order of their ids."""

    def __init__(self, rows: _Rows) -> None:
        self.paths, self._rows = [*rows.paths], rows
        categories: set[tuple[int, str]] = set()
        sizes: list[tuple[float, float]] = []
        objects: list[tuple[int, list[float], str, bool]] = []
        for path in self.paths:
            text = storage.read_bytes(path, _LARGEST_FILE)
            if b'"bbox"' not in text or (start := text.rfind(b'"categories"')) < 0:
                continue
            try:
                # Of another split, whose file may have hundreds of megabytes, only these are parsed.
                listed, _ = json.JSONDecoder().raw_decode(text[text.index(b"[", start) :].decode())
                names = {each["id"]: str(each["name"]) for each in listed}
                categories.update(names.items())
                if not rows.may_apply(path):
                    continue
                document = json.loads(text, object_hook=_without_outline)
                pictures = document["images"]
                numbers = {each["id"]: row for row, each in enumerate(pictures, len(sizes))}
                rows.add(path, (each["file_name"] for each in pictures), len(sizes))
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
        classes = [*dict.fromkeys(name for _, name in sorted(categories))]
        labels = {name: label for label, name in enumerate(classes)}
        objects.sort(key=lambda each: each[0])
        owners, boxes, kinds, crowds = ([each[n] for each in objects] for n in range(4))
        bounds = np.searchsorted(owners, np.arange(len(sizes) + 1))
        self._shapes = np.sign([width - height for width, height in sizes])
        self._leaves = {
            "boxes": core.Ragged(np.array(boxes, np.float32).reshape(-1, 4).clip(0, 1), bounds),
            "labels": core.Ragged(np.array([labels[name] for name in kinds], np.int64), bounds),
            "is_crowd": core.Ragged(np.array(crowds, bool), bounds),
        }
        notes: specs.Notes = {
            "boxes": {"meaning": "boxes"},
            "labels": {"meaning": "label", "class_names": classes},
        }
        self.spec = specs.annotated(specs.of_batch(self._leaves), notes)

    def read(self, files: Sequence[File], contents: core.Array) -> dict[str, Any]:
        batch: dict[str, Any] = batches.take(self._leaves, rows := self._rows.of(files))
        return batch | {"boxes": _media.upright_boxes(batch["boxes"], self._shapes[rows], contents)}


class _Masks:
    """The file of each image's mask, which is empty if it has none."""

    def __init__(self, tree: Tree, files: list[File]) -> None:
        masks = {file: tree.masks[file] for file in files if file in tree.masks}
        self._numbers = {file: number for number, file in enumerate(masks)}
        self._listed = folders.ListedFiles(tree.root, [*masks.values()])
        self.paths = [*map(tree.path, masks.values())]
        fill = b"" if len(tree.masks) < len(tree.items) else None
        self.spec = {"mask": core.Spec(object, meaning="mask", fill=fill)}

    def read(self, files: Sequence[File], contents: core.Array) -> dict[str, Any]:
        masks = np.full(len(files), b"", object)
        have = [place for place, file in enumerate(files) if file in self._numbers]
        masks[have] = self._listed.read_all([self._numbers[files[place]] for place in have])
        return {"mask": _media.upright_masks(masks, contents)}


def _without_outline(item: dict[str, Any]) -> dict[str, Any]:
    item.pop("segmentation", None)  # These take most of the memory.
    return item


def _agree(one: str, other: str) -> bool:
    """Whether two paths are not named for different splits. `val` and `valid` are the same."""
    return len({name[:3] for name in map(splits.named_by, (one, other)) if name}) < 2
