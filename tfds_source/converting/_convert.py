"""Converts images, tables, TFRecord files or a Hugging Face dataset to a TFDS dataset."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any

from feedline import adapters, core, storage
from feedline.tfds_source import features as f
from feedline.tfds_source.converting import _dividing, _finding, _hugging_face, _opening
from feedline.tfds_source.converting._opening import Faults, Opened, Rows
from feedline.tfds_source.metadata._info import DatasetInfo
from feedline.tfds_source.writing import _examples, _write


@dataclasses.dataclass(frozen=True)
class Conversion:
    """The result of `convert_dataset`.

    Attributes:
        info: The new dataset's metadata.
        kind: The kind of input: "images", "tables", "records" or "huggingface".
        skipped: A message for each file or example that `skip_bad` left out, with the reason.
    """

    info: DatasetInfo
    kind: _finding.Kind
    skipped: list[str]


def convert_dataset(
    inputs: storage.Path | Iterable[storage.Path],
    name: str,
    data_dir: storage.Path | None = None,
    *,
    kind: _finding.Kind | None = None,
    splits: Mapping[str, float] | None = None,
    shuffle: bool = True,
    seed: int = 0,
    skip_bad: bool = False,
    num_shards: int | None = None,
    overwrite: bool = False,
    storage_options: storage.Options = None,
    **options: Any,
) -> Conversion:
    """Converts images, tables, TFRecord files or a saved Hugging Face dataset to a TFDS dataset.

    Folders and files with names such as `train` and `val` become splits. If there are none, all the
    examples go into `train`. If the conversion fails, nothing is written.

    Args:
        inputs: A file, folder, glob or URL, or a list of them.
        name: The new dataset's `name[/config][:version]`. The default version is 1.0.0.
        data_dir: A local folder. The default is `$TFDS_DATA_DIR`, or else `~/tensorflow_datasets`.
        kind: "images", "tables", "records" or "huggingface". If None, it is detected from the file
            names.
        splits: Percentages or fractions, such as `{"train": 80, "test": 20}`, by which the training
            split is divided at random. For an image folder, each class is divided in these
            proportions.
        shuffle: Whether to shuffle each split.
        seed: The seed of the shuffle and of the division into splits.
        skip_bad: Whether to leave out a file or an example that cannot be converted, instead of
            raising an error.
        num_shards: The number of shards in each split. If None, a new shard starts every 256 MiB.
        overwrite: Whether to replace this version of the dataset if it exists.
        storage_options: Options for the fsspec driver of a URL, such as credentials or `{"anon":
            True}`.
        **options: For images, the `class_names` of `ImageFolder`. For tables, any option of
            `TableSource`. For a Hugging Face dataset, `columns` and `fill`.
    """
    # These come first, since opening the input can take minutes.
    _write.destination(name, data_dir, overwrite)
    seed = _write.checked_seed(shuffle, seed)
    shares = None if splits is None else _dividing.as_shares(splits)
    if isinstance(inputs, str | os.PathLike) or not isinstance(inputs, Iterable):
        inputs = [inputs]
    found = _finding.find([storage.as_path(path, storage_options) for path in inputs], kind)
    faults = Faults(skip_bad)
    opened = _open(found, faults, storage_options, options)
    features = opened.features
    assert isinstance(features, f.FeaturesDict)
    info = _write.write_dataset(
        name,
        _divided(opened.splits, shares, seed, faults),
        features,
        data_dir,
        num_shards=num_shards,
        supervised_keys=("image", "label") if {"image", "label"} <= {*features} else None,
        overwrite=overwrite,
        shuffle=shuffle,
        seed=seed,
    )
    return Conversion(info, found.kind, faults.skipped)


def _open(
    found: _finding.Found, faults: Faults, storage_options: storage.Options, options: dict[str, Any]
) -> Opened:
    known = {
        "images": ["class_names"],
        "tables": [*inspect.signature(adapters.TableSource).parameters][1:],
        "records": [],
        "huggingface": ["columns", "fill"],
    }
    core.check_keywords(options, known[found.kind], f"An input of {found.kind} does not take")
    match found.kind:
        case "images":
            return _opening.open_images(found.splits, options.get("class_names"))
        case "tables":
            return _opening.open_tables(found.splits, faults, options)
        case "records":
            return _opening.open_records(found.splits, faults)
    return _hugging_face.open_saved(found.splits["train"][0], storage_options, **options)


def _divided(
    inputs: Mapping[str, Rows], shares: Mapping[str, float] | None, seed: int, faults: Faults
) -> dict[str, _examples.Examples]:
    """Returns the examples of each split, with the training split shared out if that is asked for."""
    whole = {
        split: _examples_of(rows, rows.groups, sum(map(len, rows.groups)), faults)
        for split, rows in inputs.items()
    }
    if shares is None:
        return whole
    training = next((split for split in inputs if split in ("train", "training")), None)
    if training is None:
        raise core.ArgumentError(
            f"splits= divides the 'train' split, but the input has only {[*inputs]}."
        )
    rows, weights, parts = inputs[training], [*shares.values()], {}
    del whole[training]
    for part, split in enumerate(shares):
        if split in whole:
            raise core.ArgumentError(
                f"splits= would create the split {split!r} from {training!r}, but the input has a "
                f"split {split!r} of its own. Choose another name."
            )
        if not (size := _dividing.size_of(rows.groups, weights, part)):
            raise core.ArgumentError(
                f"{shares[split]:.1%} of {sum(map(len, rows.groups)):,} examples leaves none for "
                f"{split!r}. Give it a larger share."
            )
        runs = _dividing.rows_of(rows.groups, weights, part, seed)
        parts[split] = _examples_of(rows, runs, size, faults)
    return parts | whole


def _examples_of(rows: Rows, runs: Iterable[Any], size: int, faults: Faults) -> _examples.Examples:
    def on_bad(row: int, error: Exception) -> None:
        faults.report(error, rows.place(row))

    def readable() -> Any:
        for row, example in _examples.in_pieces(functools.partial(_read_or_errors, rows), runs):
            if isinstance(example, Exception):
                on_bad(row, example)
            else:
                yield row, example

    return _examples.Examples(readable(), size, on_bad)


def _read_or_errors(rows: Rows, indices: Any) -> list[Any]:
    """Returns examples, with an error in place of each that is damaged."""
    try:
        return rows.read(indices)
    except core.DamagedDataError as error:
        if len(indices) == 1:
            return [error]
    half = len(indices) // 2
    return _read_or_errors(rows, indices[:half]) + _read_or_errors(rows, indices[half:])
