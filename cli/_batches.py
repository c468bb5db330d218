"""Opens the data that `feedline edgetpu` evaluates a model on."""

import argparse
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from feedline import (
    adapters,
    core,
    edgetpu_bench,
    pipeline,
    preprocessing,
    records,
    storage,
    tfds_source,
)
from feedline.cli import _data
from feedline.core import nest
from feedline.formats import folders

# The first of these that the data has is the default.
_SPLITS = ("test", "testing", "validation", "val", "valid", "eval", "dev", "train", "training")
_SHARD = re.compile(r"\.tfrec|-\d+-of-\d+")

FLAGS = ("split", "preprocess", "data_dir", "class_names", "storage_options")


def add_arguments(group: Any, *, required: bool) -> None:
    """Adds the flags that say what to read."""
    add = group.add_argument
    add(
        "--data",
        required=required,
        metavar="PATH",
        help="the labelled data: a TFDS dataset (its folder, URL or name), a folder of images with a "
        "subfolder for each class, TFRecord files, or a table",
    )
    add(
        "--split",
        help="the split to use, such as 'test[:500]' (default: test, else validation, else the only one)",
    )
    add(
        "--preprocess",
        metavar="STEPS",
        help="preprocessing steps, such as 'decode|resize(224)|value_range(-1, 1)'",
    )
    add("--data_dir", metavar="FOLDER", help="where to look for a dataset that is given by name")
    add(
        "--class_names",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="A,B",
        help="for a folder of images: the model's classes in order (default: the folders, sorted)",
    )
    _data.add_storage_options(group)
    add(
        "--batch_size",
        type=int,
        default=32,
        metavar="N",
        help="the number of examples to read at a time (default: 32)",
    )


def open_data(arguments: argparse.Namespace, threads: int) -> tuple[Iterator[Any], int | None]:
    """Returns the batches, which show a progress bar as they are read, and the number of classes.

    `threads` is the number of threads that the model uses. The remaining cores read the data.
    """
    steps = preprocessing.preprocess(*filter(None, [arguments.preprocess]))
    source, classes = _source(arguments, steps.decoded_keys)
    if isinstance(source, adapters.ImageFolder) and "image" not in steps.decoded_keys:
        steps = preprocessing.preprocess("decode", *steps.steps)

    def transform(batch: Any, info: pipeline.BatchInfo) -> Any:
        # Reports name examples by these keys, so keep them even after keep("image", "label").
        ids = {key: batch[key] for key in edgetpu_bench.ID_KEYS if key in batch}
        try:
            return ids | steps(batch, info)
        except core.DamagedDataError as error:
            index = re.search(r"\(index (\d+)\)", str(error))
            if index and isinstance(source, adapters.ImageFolder):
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
    return batches(), classes


def _source(arguments: argparse.Namespace, stored: list[str]) -> tuple[Any, int | None]:
    path, options = arguments.data, arguments.storage_options
    if not path:
        raise core.ArgumentError("--data is empty. Give the path or the name of the data.")
    located = storage.as_path(path, options)
    if not arguments.data_dir and _holds_images(located):
        images = _images(located, arguments.split, arguments.class_names)
        if not arguments.class_names:
            _check_order(images.class_names)
        return images, len(images.class_names) or None
    if arguments.class_names:
        raise core.ArgumentError(f"--class_names is for a folder of images, but {path} is not one.")
    if adapters.TableSource.reads(path):
        _has_no_splits(path, arguments.split)
        try:
            return adapters.TableSource(located), None
        except core.DataError as error:
            raise core.DataError(
                f"{error} To choose, fill or type columns, make a dataset with `feedline data convert`."
            ) from error
    datasets, files = _data.targets([path], arguments.data_dir, options)
    if files:
        return records.ExampleSource(_files_of_split(path, files, arguments.split)), None
    if len(datasets) > 1:
        listed = ", ".join(info.data_dir for info in datasets)
        raise core.ArgumentError(f"{path} holds several datasets. Choose one of: {listed}.")
    (info,) = datasets
    split = arguments.split or _default_split(path, [*info.splits])
    skipped = _data.features_among(stored, info)
    label: Any = info.features
    usual = "label" if "label" in info.features else "labels"
    for name in getattr(arguments, "label_key", usual).split("/"):
        label = (
            label[name]
            if isinstance(label, tfds_source.features.FeaturesDict) and name in label
            else None
        )
    source = tfds_source.DataSource("from_data_dir", split, info.data_dir, skipped)
    return source, getattr(label, "num_classes", None)


def _check_order(names: Sequence[str]) -> None:
    if all(map(str.isdecimal, names)) and (numbered := sorted(names, key=int)) != [*names]:
        warnings.warn(
            f"The classes' folders are sorted as text, as Keras does: {', '.join(names[:4])} and so on. "
            f"If their names are the model's class numbers, pass --class_names {','.join(numbered[:3])},...",
            stacklevel=1,
        )


def _files_of_split(path: str, files: list[str], split: str | None) -> list[str]:
    """Chooses among TFRecord files whose names or folders say that they belong to several splits."""
    by_split: dict[str, list[str]] = {}
    shared = set.intersection(*({*file.split("/")[:-1]} for file in files))
    for file in files:
        own = " ".join(part for part in file.split("/") if part not in shared)
        words = re.findall("[a-z]+", own.lower())
        by_split.setdefault(next((w for w in words[::-1] if w in _SPLITS), ""), []).append(file)
    names = [name for name in by_split if name]
    if split in names or (len(names) > 1 and not split):
        return by_split[split or _default_split(path, names)]
    if len(names) > 1 and split != "all":
        raise core.ArgumentError(
            f"The files of {path} are named for the splits {', '.join(names)}. --split takes one of "
            f"those or all, and not {split!r}."
        )
    _has_no_splits(path, split)
    return files


def _holds_images(path: str) -> bool:
    if storage.kind(path) != "folder" or tfds_source.find_datasets(path):
        return False
    names = [file.name for file in folders.files_under(path)]
    return any(map(adapters.ImageFolder.reads, names)) and not any(map(_SHARD.search, names))


def _images(path: str, split: str | None, class_names: list[str] | None) -> adapters.ImageFolder:
    """Opens a folder of classes, or one of its splits. A class has the same label in every split."""
    inner = _folders(path)
    splits = [name for name in inner if name.lower() in _SPLITS]
    # A single split name among other names is a class, such as "train" among vehicles.
    named = split in inner and _folders(storage.join(path, split))
    if not (named or len(splits) > 1 or (splits and splits == inner)):
        _has_no_splits(path, split)
        return adapters.ImageFolder(path, class_names=class_names)
    split = split or _default_split(path, splits)
    if split not in inner:
        raise core.UnknownNameError(
            f"{path} has no folder {split!r}. {core.did_you_mean(split, inner)}"
        )
    every = {name for each in {split, *splits} for name in _folders(storage.join(path, each))}
    return adapters.ImageFolder(storage.join(path, split), class_names=class_names or sorted(every))


def _folders(path: str) -> list[str]:
    listed = storage.list_folder(path).items()
    return [name for name, is_folder in listed if is_folder and not name.startswith((".", "__"))]


def _default_split(path: str, names: list[str]) -> str:
    usual = [name for wanted in _SPLITS for name in names if name.lower() == wanted]
    # Training data is scored only if there is nothing else, or if it is asked for.
    if len(names) != 1 and (not usual or usual[0].lower().startswith("train")):
        raise core.ArgumentError(f"Choose a split of {path} with --split: {', '.join(names)}.")
    if len(names) > 1:
        warnings.warn(f"No --split is given, so {usual[0]!r} is evaluated.", stacklevel=1)
    return (usual or names)[0]


def _has_no_splits(path: str, split: str | None) -> None:
    """Raises unless the data is all of that split, as `pets/test` is."""
    name = storage.base_name(storage.absolute(path).rstrip("/")).lower()
    if split and split.lower() not in ("all", name, *re.findall("[a-z]+", name)):
        raise core.ArgumentError(
            f"{path} has no splits, so --split {split} cannot be used. Leave it out to evaluate all of "
            "it, or first make a dataset with `feedline data convert --splits`."
        )
