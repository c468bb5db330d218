"""Works out what the subfolders of a folder of images or sounds are: splits, classes, masks or wrappers."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from feedline import core, storage
from feedline.formats import folders, splits
from feedline.formats.folders import File

# A folder whose name has only such words, and perhaps a split's, says what it holds and is no class.
_DATA = re.compile(r"(jpeg)?images?|imgs?|data|audio|wavs?|clips")
_MASKS = re.compile(r"masks?|labels?|ann(otations?)?|gt|trimaps|seg(mentations?)?")
_FILLERS = ("dir", "class", "object")
_EITHER = re.compile("|".join([_DATA.pattern, _MASKS.pattern, *_FILLERS]))
_AFFIX = re.compile(rf"^({_EITHER.pattern})[_-]|[_.-]({_EITHER.pattern})$")
_BESIDE = ("_mask.png", "_mask.tif", "_mask.tiff", "_mask.gif", "_mask.bmp")


class Tree:
    """The files under a folder. A `prefix` is the stored path of a subfolder with its last "/", or "".

    Attributes:
        root: The folder.
        files: All the files.
        items: Those with one of the suffixes, less the masks.
        masks: The mask of each item that has one.
    """

    def __init__(
        self, root: str, suffixes: tuple[str, ...], listing: folders.Listing, masks: bool = True
    ) -> None:
        self.root, self.files = root, listing.files_under(root)
        self._suffixes, self._listing = suffixes, listing
        self.items = [file for file in self.files if file.name.lower().endswith(suffixes)]
        self.masks: dict[File, File] = {}
        self._one_of_each = _one_of_each_folder(self.items)
        parents = {file.folder for file in self._one_of_each if masks}
        if own := {at for at in parents if any(_is_for(_MASKS, name) for name in at.split("/"))}:
            self._take_masks([file for file in self.items if file.folder in own], 0)
        if masks and not self.masks:
            # Most images must have one, since face_mask.png beside face.png may be just another image.
            self._take_masks([file for file in self.items if file.name.endswith(_BESIDE)], 1 / 2)

    def path(self, file: File) -> str:
        """Returns the full path or URL of a file."""
        return storage.join(self.root, file.stored)

    def splits(self, prefix: str = "") -> dict[str | None, list[str]]:
        """Returns the prefixes of each split."""
        heads = {"".join(f.stored[len(prefix) :].partition("/")[:2]) for f in self._under(prefix)}
        tops = sorted(head for head in heads if head.endswith("/"))
        if len(heads) == len(tops) == 1 and len(inner := self.splits(prefix + tops[0])) > 1:
            return inner
        # One such name among others is a class, as "train" is among vehicles.
        count = sum(splits.is_name(top[:-1]) for top in tops)
        # Names such as seg_train count only if most are like that, since test_tube is a class too.
        few = len({*map(splits.named_by, tops)} - {None}) <= max(1, len(tops) / 2)
        if few and (not count or count == 1 < len(heads)):
            return {None: [prefix]}
        named = {
            prefix + top: splits.named_by(top) if top in tops else None for top in sorted(heads)
        }
        return splits.grouped(named)

    def depth(self, prefix: str, classes: Collection[str], annotated: bool = False) -> int:
        """Returns how many folders lie above the classes of a subfolder, with those that only wrap them."""
        names, depth = [file.name for file in self._under(prefix)], prefix.count("/")
        shared = os.path.commonprefix(names).split("/")[:-1]  # noqa: RUF071
        branches = all(name.count("/") > len(shared) for name in names)
        # Nothing above a folder such as JPEGImages is a class either, if its files are annotated.
        wraps = branches or (annotated and shared and _is_for(_DATA, shared[-1]))
        for name in shared[depth:]:
            is_plain = (annotated or prefix) and (_is_for(_DATA, name) or splits.is_name(name))
            if name in classes or not (wraps or is_plain):
                break
            depth += 1
        return depth

    def subfolders(self, prefix: str, depth: int) -> set[str]:
        """Returns the names of the folders at this depth that hold items."""
        parts = (file.name.split("/") for file in self._under(prefix))
        return {each[depth] for each in parts if len(each) > depth + 1}

    def beside(self) -> Iterator["Tree"]:
        """Yields the other splits next to the root, if it is a split and they may add classes to it."""
        parent, name = storage.parent(self.root), storage.base_name(self.root)
        if not splits.named_by(name) or not (own := {*classes_of([(self, "")])}):
            return
        with contextlib.suppress(core.StorageError):  # The user may have no access to the parent.
            for other in filter(partial(splits.are_siblings, name), self._folders_in(parent)):
                if (tops := self._folders_in(path := storage.join(parent, other))) - own:
                    tree = Tree(path, self._suffixes, self._listing)
                    # One with no class in common is other data, or a test/unknown/ without labels.
                    if (own | self.subfolders("", 0)) & {*tops, *classes_of([(tree, "")])}:
                        yield tree

    def _take_masks(self, masks: list[File], share: float) -> None:
        """Takes these items for masks, if more than this share of the others pair up with one."""
        found, taken = {_pair(file): file for file in reversed(masks)}, {*masks}
        rest = [file for file in self.items if file not in taken] if masks else []
        pairs = {file: found[key] for file in rest if (key := _pair(file)) in found}
        if len(pairs) > share * len(rest):
            self.masks, self.items, self._one_of_each = pairs, rest, _one_of_each_folder(rest)

    def _under(self, prefix: str) -> list[File]:
        return [file for file in self._one_of_each if file.stored.startswith(prefix)]

    def _folders_in(self, folder: str) -> set[str]:
        return {name for name, size in self._listing.sizes(folder).items() if size is None}


def classes_of(parts: Iterable[tuple[Tree, str]], annotated: bool = False) -> list[str]:
    """Returns the sorted classes of several splits, each of which is a prefix in a tree."""
    parts = [*parts]
    tops = [tree.subfolders(prefix, prefix.count("/")) for tree, prefix in parts]
    # A split's only subfolder is a class, and no wrapper, if it is one of several in another split.
    known = {name for names in tops if len(names) > 1 for name in names}
    found = (tree.subfolders(at, tree.depth(at, known, annotated)) for tree, at in parts)
    classes = sorted({name for names in found for name in names})
    if len(classes) == 2 and all(
        any(_is_for(kind, x) for x in classes) for kind in (_DATA, _MASKS)
    ):
        raise core.DataError(
            f"In {parts[0][0].root}, the files in {' and '.join(classes)} do not pair up. Give each mask "
            "the name of its image. If these folders are classes, pass class_names=."
        )
    return classes


def _one_of_each_folder(files: list[File]) -> list[File]:
    """These show the layout, at far less cost than millions of files."""
    return [*{file.stored.rpartition("/")[0]: file for file in files}.values()]


def _is_for(kind: re.Pattern[str], folder: str) -> bool:
    words = [word for word in splits.words(folder) if word not in (*splits.NAMES, *_FILLERS)]
    return bool(words) and all(map(kind.fullmatch, words))


def _pair(file: File) -> tuple[str, ...]:
    """Returns what images/train/1.jpg has in common with its mask, such as train_masks/1_mask.png."""
    folder, stem = os.path.split(os.path.splitext(file.name)[0])
    words = [word for word in splits.words(folder, digits=True) if not _EITHER.fullmatch(word)]
    return *words, _AFFIX.sub("", stem)
