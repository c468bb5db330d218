"""Opens the data that `feedline edgetpu` evaluates a model on."""

import argparse
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from feedline import core, edgetpu_bench, formats, pipeline, preprocessing
from feedline.cli import _input
from feedline.core import nest

# The first of these that the data has is the default.
_SPLITS = ("test", "testing", "validation", "val", "valid", "eval", "dev")

_FLAGS = {
    "--split SPLIT": "the split to use, such as 'test[:500]' (default: test, else validation, else the "
    "only one)",
    "--preprocess STEPS": "preprocessing steps, such as 'decode|resize(224)|value_range(-1, 1)'",
    "--data_dir FOLDER": "where to look for a dataset that is given by name",
}

FLAGS = ("split", "preprocess", "data_dir", *_input.FLAGS)


def add_arguments(group: Any, *, required: bool) -> None:
    """Adds the flags that say what to read, besides those of `_input`."""
    add = group.add_argument
    add("--data", required=required, metavar="PATH", help=f"the labelled data: {_input.PATHS}")
    for usage, summary in _FLAGS.items():
        add(usage.split()[0], metavar=usage.split()[1], help=summary)
    summary = "the number of examples to read at a time (default: 32)"
    add("--batch_size", type=int, default=32, metavar="N", help=summary)


def open_data(arguments: argparse.Namespace, threads: int) -> tuple[Iterator[Any], int | None]:
    """Returns the batches, which show a progress bar as they are read, and the number of classes.

    `threads` is the number of threads that the model uses. The remaining cores read the data.
    """
    steps = preprocessing.preprocess(*filter(None, [arguments.preprocess]))
    if not arguments.data:
        raise core.ArgumentError("--data is empty. Give the path or the name of the data.")
    found = _input.find(arguments, [arguments.data])
    decoded = preprocessing.decoded_keys(steps)
    source = _input.source(found, arguments.split or _default_split(found), arguments, decoded)
    if isinstance(source, formats.ImageFolder) and not arguments.class_names:
        _check_order(source.class_names)
    leaves = dict(nest.flatten(core.spec_of(source)))
    image = leaves.get("image")
    if image and image.meaning == "image" and image.dtype == object and "image" not in decoded:
        steps = preprocessing.preprocess("decode", *steps.steps)
    label = leaves.get(
        getattr(arguments, "label_key", None) or ("label" if "label" in leaves else "labels")
    )

    def transform(batch: Any, info: pipeline.BatchInfo) -> Any:
        # Reports name examples by these keys, so keep them even after keep("image", "label").
        ids = {key: batch[key] for key in edgetpu_bench.ID_KEYS if key in batch}
        try:
            return ids | steps(batch, info)
        except core.DamagedDataError as error:
            index = re.search(r"\(index (\d+)\)", str(error))
            if index and isinstance(source, formats.ImageFolder):
                raise core.DataError(f"{source.path(int(index[1]))}: {error}") from error
            raise

    def batches() -> Iterator[Any]:
        readers = max(core.usable_cpus() - threads, 1)
        loader = pipeline.Loader(source, arguments.batch_size, transform=transform, threads=readers)
        with core.progress("Evaluating", len(source), "examples") as advance:
            for batch in loader:
                yield batch
                advance(len(next(nest.flatten(batch))[1]))

    if not len(source):
        raise core.DataError(f"{arguments.data} has no examples to evaluate.")
    return batches(), (len(label.class_names) if label else 0) or None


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
