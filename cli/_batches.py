"""Opens the data that `feedline edgetpu` evaluates a model on."""

import argparse
import collections
import warnings
from collections.abc import Sequence
from typing import Any

from feedline import core, edgetpu_bench, formats, preprocessing
from feedline.cli import _input

# The first of these that the data has is the default.
_SPLITS = ("test", "testing", "validation", "val", "valid", "eval", "dev")

_FLAGS = {
    "--split SPLIT": "the split to use, such as 'test[:500]' (default: test, else validation, else the "
    "only one)",
    "--data_dir FOLDER": "where to look for a dataset that is given by name",
}

FLAGS = ("split", "data_dir", *_input.FLAGS)


def add_arguments(group: Any, *, required: bool) -> None:
    """Adds the flags that say what to read, besides those of `_input`."""
    add = group.add_argument
    add("--data", required=required, metavar="PATH", help=f"the data: {_input.PATHS}")
    group.set_defaults(names_in=_names_by_id)
    for usage, summary in _FLAGS.items():
        add(usage.split()[0], metavar=usage.split()[1], help=summary)


def _names_by_id(text: str) -> list[str]:
    """Reads a label file. An id with no name, or with a repeated one, gets a name that no folder has."""
    names = edgetpu_bench.parse_labels(text)
    counts, ids = collections.Counter(names.values()), range(max(names, default=-1) + 1)
    return [x if counts[x := names.get(n, "")] == 1 else f"{x} (class {n})" for n in ids]


def open_data(arguments: argparse.Namespace) -> core.IndexableSource:
    """Returns the split, with its images still encoded if the steps decode them."""
    given = (getattr(arguments, name, None) for name in ("preprocess", "candidate_preprocess"))
    steps = [preprocessing.preprocess(each) for each in given if each]
    if not arguments.data:
        raise core.ArgumentError("--data is empty. Give the path or the name of the data.")
    found = _input.find(arguments, [arguments.data])
    decoded = [key for each in steps for key in preprocessing.decoded_keys(each)]
    source = _input.source(found, arguments.split or _default_split(found), arguments, decoded)
    if isinstance(source, formats.ImageFolder) and not arguments.class_names:
        _check_order(source.class_names)
    if not len(source):
        raise core.DataError(f"{arguments.data} has no examples to evaluate.")
    return source


def _check_order(names: Sequence[str]) -> None:
    if all(map(str.isdecimal, names)) and (numbered := sorted(names, key=int)) != [*names]:
        warnings.warn(
            f"The classes' folders are sorted as text, as Keras does: {', '.join(names[:4])} and so on. "
            f"If their names are the model's class numbers, pass --class_names {','.join(numbered[:3])},...",
            stacklevel=1,
        )


def _default_split(found: formats.Format) -> str | None:
    """Training data is scored only if there is nothing else, or if it is asked for."""
    if len(found.splits) == 1:
        return None
    names = [name for name in found.splits if name]
    usual = [name for wanted in _SPLITS for name in names if name.lower() == wanted]
    if not usual:
        raise core.ArgumentError(
            f"Choose a split of {found.input} with --split: {', '.join(names)}."
        )
    warnings.warn(f"No --split is given, so {usual[0]!r} is evaluated.", stacklevel=1)
    return usual[0]
