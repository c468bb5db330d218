"""Works out what kind of data some paths hold, and which of it belongs to which split."""

import collections
import contextlib
import dataclasses
import functools
import operator
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeAlias, get_args

from feedline import adapters, core, records, storage
from feedline.formats import folders

Kind: TypeAlias = Literal["images", "tables", "records", "huggingface"]

_SPLIT_NAMES = (
    *("train", "training", "val", "valid", "validation"),
    *("dev", "eval", "test", "testing"),
)
_RECORD_FILE = re.compile(r".*(\.(tf)?rec(ords?)?(-\d+-of-\d+)?|-\d+-of-\d+)(\.(gz|zlib|z))?", re.I)


@dataclasses.dataclass(frozen=True)
class Found:
    """The data to convert.

    Attributes:
        kind: What it is.
        splits: The paths of each split: files, or one folder of images or of a Hugging Face dataset.
    """

    kind: Kind
    splits: dict[str, list[str]]


def find(paths: list[str], kind: Kind | None) -> Found:
    """Returns what these files, folders and globs hold. If `kind` is None, their names decide."""
    core.check_choice("kind", kind, [*get_args(Kind), None])
    if not paths:
        raise core.ArgumentError("There is no input to convert.")
    inside = {path: folders.files_under(path) for path in paths if storage.kind(path) == "folder"}
    names = {file.name for files in inside.values() for file in files}
    saved = {"dataset_info.json", "state.json"} <= names or "dataset_dict.json" in names
    if kind == "huggingface" or (kind is None and saved):
        if len(paths) > 1:
            raise core.ArgumentError("A Hugging Face dataset must be given as one folder.")
        return Found("huggingface", {"train": paths})
    for state in (name for name in names if name.endswith("/state.json") and kind is None):
        if state.replace("state.json", "dataset_info.json") in names:
            raise core.ArgumentError(
                f"{paths[0]} holds a Hugging Face dataset in {os.path.dirname(state)}. Give that folder, "
                "or save the splits together as one DatasetDict."
            )
    if kind is None and {"dataset_info.json", "features.json"} <= names:
        raise core.ArgumentError(f"{paths[0]} is a TFDS dataset already. Read it with DataSource.")
    named = [
        file
        for path in paths
        if path not in inside
        for file in storage.expand(path, lambda name: bool(_kind_of(name)), "data")
    ]
    within = [storage.join(path, file.stored) for path in inside for file in inside[path]]
    kind = kind or _commonest_kind(named + within)
    if kind == "images":
        if named:
            raise core.ArgumentError(
                f"To convert images, give their folder, not a file such as {named[0]}."
            )
        return _checked(Found(kind, _image_folders(inside)), inside)
    if kind == "tables":
        files = [*named, *filter(adapters.TableSource.reads, within)]
    else:
        files = [file for path in paths if path not in inside for file in records.expand(path)]
        files += _record_files(within)
    if not files:
        raise core.NotFoundError(
            f"{', '.join(paths)} holds no {kind}. The input can be images, tables "
            f"({', '.join(adapters.TableSource.SUFFIXES)}), TFRecord files, or a dataset that "
            "Hugging Face's save_to_disk wrote."
        )
    return _checked(
        Found(kind, _files_by_split([*dict.fromkeys(map(storage.absolute, files))])), inside
    )


def _checked(found: Found, inside: Mapping[str, list[folders.File]]) -> Found:
    """Warns of a file or a folder that is named like a split, and of which nothing is converted."""
    used = [
        storage.absolute(path).rstrip("/") + "/"
        for paths in found.splits.values()
        for path in paths
    ]
    for root, files in inside.items():
        for top in dict.fromkeys(file.stored.partition("/")[0] for file in files):
            split, path = _first_split(_words(top)), storage.absolute(storage.join(root, top)) + "/"
            covered = any(each.startswith(path) or path.startswith(each) for each in used)
            if split and split not in found.splits and not covered:
                warnings.warn(
                    f"{path[:-1]} is named like a split, but is left out, because no {found.kind} "
                    "were recognized in it. To convert it, add it to the inputs.",
                    stacklevel=4,
                )
    return found


def _kind_of(path: str) -> Kind | None:
    tests: dict[Kind, Callable[[str], object]] = {
        "images": adapters.ImageFolder.reads,
        "tables": adapters.TableSource.reads,
        "records": _RECORD_FILE.fullmatch,
    }
    return next((kind for kind, test in tests.items() if test(storage.base_name(path))), None)


def _commonest_kind(files: list[str]) -> Kind:
    """Returns the kind of most files. A TFRecord file may have any name, so that is the last resort."""
    kinds = [_kind_of(file) for file in files]
    counts = collections.Counter(kind for kind in kinds if kind).most_common()
    for other, count in counts[1:]:
        warnings.warn(
            f"The {counts[0][0]} are converted, and the {other} are left out: {count:,}, such as "
            f"{files[kinds.index(other)]}. To convert those instead, pass kind={other!r}.",
            stacklevel=4,
        )
    if counts:
        return counts[0][0]
    return (
        "tables" if all(file.lower().endswith((".json", ".txt")) for file in files) else "records"
    )


def _record_files(files: list[str]) -> list[str]:
    """Returns the shards of each folder that has any, by the rule that every reader of records follows."""
    likely = [file for file in files if _kind_of(file) == "records"] or files
    found = []
    for folder in dict.fromkeys(map(storage.parent, likely)):
        with contextlib.suppress(core.NotFoundError):
            found += records.expand([folder])
    return found


def _image_folders(inside: Mapping[str, list[folders.File]]) -> dict[str, list[str]]:
    """Returns the folder of each split."""
    if len(inside) > 1:
        parts = {path: os.path.basename(storage.absolute(path).rstrip("/")) for path in inside}
    else:
        ((root, files),) = inside.items()
        tops = {
            file.stored.partition("/")[0] for file in files if adapters.ImageFolder.reads(file.name)
        }
        parts = {storage.join(root, top): top for top in sorted(tops)}
        if len(tops) == 1 and "/" in (
            next(f for f in files if adapters.ImageFolder.reads(f.name)).stored
        ):
            # An archive often wraps its splits in one more folder.
            (wrapper,) = parts
            with contextlib.suppress(core.ArgumentError):
                if len(splits := _image_folders({wrapper: folders.files_under(wrapper)})) > 1:
                    return splits
        # One such name among others is a class, as "train" is among vehicles.
        count = sum(top.lower() in _SPLIT_NAMES for top in tops)
        # Names such as seg_train count only if most are like that, since test_tube is a class too.
        named = {_first_split(_words(top)) for top in tops} - {None}
        if (not count or count == 1 < len(tops)) and len(named) <= max(1, len(tops) / 2):
            return {"train": [root]}
    splits = _grouped({path: _first_split(_words(name)) for path, name in parts.items()})
    for split, paths in splits.items():
        if len(paths) > 1:
            raise core.ArgumentError(f"{paths[0]} and {paths[1]} are both the split {split!r}.")
    return splits


def _files_by_split(files: list[str]) -> dict[str, list[str]]:
    """Returns the files of each split, which a word in the name of a file or of its folder gives."""
    # Not commonpath, which would change a URL. The cut goes back to the last whole folder.
    shared = os.path.commonprefix(files).rfind("/") + 1  # noqa: RUF071
    words = {file: collections.Counter(_words(file[shared:])) for file in files}
    # Ignore words that occur in every name, such as "test" in blood_test_train.csv.
    common = functools.reduce(operator.and_, words.values())
    splits = {file: _first_split(own - common) for file, own in words.items()}
    if len(set(splits.values())) == 1:
        return {"train": files}
    return _grouped(splits)


def _words(name: str) -> list[str]:
    return re.split(r"[\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _first_split(words: Iterable[str]) -> str | None:
    return next((word for word in words if word in _SPLIT_NAMES), None)


def _grouped(splits: Mapping[str, str | None]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for path, split in splits.items():
        if split is None:
            raise core.ArgumentError(
                f"{path} belongs to no split, since its name has none of the words "
                f"{', '.join(_SPLIT_NAMES)}. Rename it, or give only the others as the input."
            )
        grouped.setdefault(split, []).append(path)
    return dict(sorted(grouped.items(), key=lambda item: _SPLIT_NAMES.index(item[0])))
