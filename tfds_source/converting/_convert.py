"""Converts images, tables, TFRecord files or a Hugging Face dataset to a TFDS dataset."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from feedline import core, formats, storage
from feedline.tfds_source import _input_formats
from feedline.tfds_source import features as f
from feedline.tfds_source.converting import _dividing, _hugging_face, _opening
from feedline.tfds_source.converting._opening import Faults, Opened, Rows
from feedline.tfds_source.metadata._info import INFO_FILE, DatasetInfo
from feedline.tfds_source.writing import _examples, _write


@dataclasses.dataclass(frozen=True)
class Conversion:
    """The result of `convert_dataset`.

    Attributes:
        info: The new dataset's metadata.
        kind: The name of the input's format, such as "images".
        skipped: A message for each file or example that `skip_bad` left out, with the reason.
    """

    info: DatasetInfo
    kind: str
    skipped: list[str]


def convert_dataset(
    inputs: object,
    name: str,
    data_dir: storage.Path | None = None,
    *,
    kind: _input_formats.FormatName | type[formats.Format] | None = None,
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
        inputs: A file, folder, glob or URL, a list of them, or any other data that `feedline.load`
            takes, except a TFDS dataset.
        name: The new dataset's `name[/config][:version]`. The default version is 1.0.0.
        data_dir: A local folder. The default is `$TFDS_DATA_DIR`, or else `~/tensorflow_datasets`.
        kind: The input's format, as the `format` of `feedline.load`.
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
    if isinstance(inputs, Iterator | Set):  # Such as the result of Path.glob.
        inputs = [*inputs]
    given = formats.Input(inputs, storage_options=storage_options)
    found = formats.find(given, _input_formats.FORMATS, kind, argument="kind")
    if found.name == "tfds" and given.folders and not given.has(INFO_FILE):
        # An earlier result may lie within the input.
        found = formats.find(given, _input_formats.FORMATS[1:], kind, argument="kind")
    faults = Faults(skip_bad)
    opened = _open(found, faults, options)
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
    return Conversion(info, found.name, faults.skipped)


def _open(found: formats.Format, faults: Faults, options: dict[str, Any]) -> Opened:
    if isinstance(found, _input_formats.PreparedDatasets):
        raise core.ArgumentError(
            f"{found.input} is a TFDS dataset already. Read it with feedline.load."
        )
    if None in found.splits and len(found.splits) > 1:
        raise core.ArgumentError(
            f"{found.splits[None][0]} belongs to no split, since its name has none of the words "
            f"{', '.join(formats.splits.NAMES)}. Rename it, or give only the others as the input."
        )
    splits = {split or "train": part for split, part in found.splits.items()}
    if isinstance(found, formats.HuggingFace):
        core.check_keywords(options, ["columns", "fill"], "An input of huggingface does not take")
        return _hugging_face.open_splits(str(found.input), splits, **options)
    if isinstance(found, _input_formats.RecordFormat):
        core.check_keywords(options, [], "An input of records does not take")
    found.check_options(options)
    _warn_of_unused(found, splits)
    if isinstance(found, formats.Images):
        return _opening.open_images(found, splits, options.get("class_names"))
    if isinstance(found, formats.Tables):
        return _opening.open_tables(splits, faults, options)
    if isinstance(found, _input_formats.RecordFormat):
        return _opening.open_records(splits, faults)
    return _opening.open_sources(
        {split: found.open(part, **options) for split, part in splits.items()}
    )


def _warn_of_unused(found: formats.Format, splits: Mapping[str, Any]) -> None:
    """Warns of a file or a folder that is named like a split, and of which nothing is converted."""
    for root in found.input.folders if found.claimed else ():
        listed = [(f, storage.join(root, f.stored)) for f in found.input.listing.files_under(root)]
        tops = [(file.stored.partition("/")[0], path in found.claimed) for file, path in listed]
        for top in sorted({top for top, _ in tops} - {top for top, used in tops if used}):
            if formats.splits.named_by(top) not in (None, *splits):
                warnings.warn(
                    f"{storage.join(root, top)} is named like a split, but is left out, because no "
                    f"{found.name} were recognized in it. To convert it, add it to the inputs.",
                    stacklevel=4,
                )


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
    pieces = core.bisect_damage(rows.read, indices)
    return [
        each for _, found in pieces for each in ([found] if isinstance(found, Exception) else found)
    ]
