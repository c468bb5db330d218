"""Finds splits from the names of files and folders, and chooses among them."""

import collections
import functools
import operator
import os
import re
from collections.abc import Collection, Iterable, Mapping

from feedline import core, storage

NAMES = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")

_SPELLINGS = {"validate": "validation", "evaluation": "eval"} | {
    name + ending: name for name in NAMES for ending in ("set", "data")
}

# A folder such as label=test/ gives the value of a column.
_PARTITION = re.compile(r"(?<![^/])(?!(split|set|subset)=)[^/=]+=[^/]*/", re.I)

# On the Hugging Face Hub, all that precedes the numbers is the name of the split.
_HUB_SHARD = re.compile(r".*/(\w+)-\d{5}-of-\d{5}[^/]*\.parquet")


def named_by(name: str) -> str | None:
    """Returns the split that a word of this name gives, such as "train" for `seg_train`, or None."""
    return _first(words(name))


def is_name(name: str) -> bool:
    """Whether this name is a split's and nothing more, as `Train` and `testset` are."""
    return _usual_form(name.lower()) in NAMES


def are_siblings(name: str, other: str) -> bool:
    """Whether two names differ only in their split, as seg_train and seg_test do."""
    rests = [[word for word in words(each) if word not in NAMES] for each in (name, other)]
    return named_by(other) not in (None, named_by(name)) and rests[0] == rests[1]


def of_files(files: list[str]) -> dict[str | None, list[str]]:
    """Returns the files of each split, which a word in the name of a file or of its folder gives."""
    paths = [storage.absolute(file) for file in files]
    # Not commonpath, which would change a URL. The cut goes back to the last whole folder.
    shared = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071
    counts = [collections.Counter(words(_PARTITION.sub("", path[shared:]))) for path in paths]
    # Ignore words that occur in every name, such as "test" in blood_test_train.csv.
    common = functools.reduce(operator.and_, counts)
    named = {file: _first(own - common) for file, own in zip(files, counts, strict=True)}
    on_hub = {file: match[1] for file in files if (match := _HUB_SHARD.match(f"/{file}"))}
    # The words would merge validation_matched and validation_mismatched, and miss `unsupervised`.
    if len(on_hub) == len(files) and any(map(named_by, on_hub.values())):
        distinct = {*named.values()} - {None}
        named = on_hub if len({*on_hub.values()}) > len(distinct) else named
    found = grouped(named)
    return found if len(found) > 1 else {None: files}


def grouped(splits: Mapping[str, str | None]) -> dict[str | None, list[str]]:
    """Returns the paths of each split, in the usual order of splits, given the split of each path."""
    names = dict.fromkeys([*NAMES, *filter(None, splits.values()), None])
    found = {name: [path for path in splits if splits[path] == name] for name in names}
    return {name: paths for name, paths in found.items() if paths}


def choose(
    splits: Collection[str | None], split: str | None, where: str, within: Collection[str] = ()
) -> str | None:
    """Returns the one of `splits` that the user means by `split`.

    `where` is the data's path. If that is a folder, `within` has the names of the data's files in it.
    """
    names = [name for name in splits if name is not None]
    if not isinstance(split, str | None):
        raise core.ArgumentTypeError(f"split must be a name such as 'train', not {split!r}.")
    if split is None and len(splits) > 1:
        others = ", and files whose names give no split" * (None in splits)
        raise core.ArgumentError(
            f"{where} has several splits: {', '.join(names)}{others}. Name one, or 'all'."
        )
    if split is None or split in names:
        return split or next(iter(splits))
    if _usual_form(split) in names:
        return _usual_form(split)
    if "[" in split:
        raise core.ArgumentError(
            f"Only a TFDS dataset takes a split such as {split!r}. Slice the Dataset instead, as in "
            "data[:100], or make splits with `feedline data convert --splits`."
        )
    if names:
        raise core.UnknownNameError(
            f"{where} has no split {split!r}. {core.did_you_mean(split, names)}"
        )
    # Data without splits is all for training, unless its own name says otherwise, as `pets/test` does.
    own = storage.base_name(storage.absolute(where).rstrip("/"))
    inner = [name for name in NAMES if within and all(name in words(each) for each in within)]
    usual = named_by(own) or _first(inner) or "train"
    if _usual_form(split.lower()) not in (usual, own.lower(), *words(own), *inner):
        raise core.ArgumentError(
            f"{where} has no splits, so it has no {split!r}. Leave the split out to read all of it, "
            "or make splits with `feedline data convert --splits`."
        )
    return None


def words(name: str, *, digits: bool = False) -> list[str]:
    """Returns the words of a name in lower case, with splits in their usual form, and perhaps its numbers."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return [*map(_usual_form, re.findall(r"[^\W\d_]+" + r"|\d+" * digits, text))]


def _usual_form(word: str) -> str:
    return _SPELLINGS.get(word, word)


def _first(words: Iterable[str]) -> str | None:
    return next((word for word in words if word in NAMES), None)
