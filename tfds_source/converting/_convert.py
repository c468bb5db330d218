"""Converts data of any format to a TFDS dataset."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from feedline import core, formats, pipeline, storage
from feedline.tfds_source import _input_formats
from feedline.tfds_source.converting import _dividing, _opening
from feedline.tfds_source.metadata._info import INFO_FILE, DatasetInfo
from feedline.tfds_source.writing import _examples, _inference, _write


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
    engine: pipeline.Engine = "local",
    storage_options: storage.Options = None,
    **options: Any,
) -> Conversion:
    """Converts data of any format to a TFDS dataset, with the features that its `spec` describes.

    Folders and files with names such as `train` and `val` become splits. If there are none, all the
    examples go into `train`. If the conversion fails, nothing is written.

    Args:
        inputs: A file, folder, glob or URL, a list of them, or any other data that `feedline.load`
            takes.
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
        engine: "local" to use this machine's processors, or "ray" to read and encode the examples on
            a Ray cluster. The files are the same.
        storage_options: Options for the fsspec driver of a URL, such as credentials.
        **options: The options of the input's format, as for `feedline.load`. TFRecord files take none.
    """
    # These come first, since opening the input can take minutes.
    _write.destination(name, data_dir, overwrite)
    seed = _write.checked_seed(shuffle, seed)
    core.check_choice("engine", engine, ["local", "ray"])
    shares = None if splits is None else _dividing.as_shares(splits)
    if isinstance(inputs, Iterator | Set):  # Such as the result of Path.glob.
        inputs = [*inputs]
    given = formats.Input(inputs, storage_options=storage_options)
    found = formats.find(given, _input_formats.FORMATS, kind, argument="kind")
    if not kind and found.name == "tfds" and given.folders and not given.has(INFO_FILE):
        # An earlier result may lie within the input, beside the data that is meant.
        results = tuple(info.data_dir for info in _input_formats.PreparedDatasets(given).datasets)
        others = _input_formats.FORMATS[1:]
        claimed = (file for each in others for file in each(given).claimed)
        if not all(storage.absolute(file).startswith(results) for file in claimed):
            found = formats.find(given, others, argument="kind")
    faults = _opening.Faults(skip_bad)
    opened = _opening.open_splits(found, faults, options)
    _warn_of_unused(found, opened)
    features = _inference.of_sources([*{id(x.source): x.source for x in opened.values()}.values()])
    about: dict[str, Any] = {}
    if isinstance(found, _input_formats.PreparedDatasets):
        about = {"description": found.info.description, "citation": found.info.citation}
    keys = found.info.supervised_keys if about else ("image", "label")  # type: ignore[attr-defined]
    if keys and all(isinstance(key, str) and key in features for key in keys):
        about["supervised_keys"] = keys

    def rows(split: _opening.Split, runs: Iterable[Any], size: int) -> _examples.Rows:
        def on_bad(row: int, error: Exception) -> None:
            faults.report(error, split.place(row))

        return _examples.Rows(split.source, runs, size, on_bad, skip_bad, engine)

    info = _write.write_dataset(
        name,
        {split: rows(*each) for split, each in _divided(opened, shares, seed).items()},
        features,
        data_dir,
        num_shards=num_shards,
        overwrite=overwrite,
        shuffle=shuffle,
        seed=seed,
        **about,
    )
    return Conversion(info, found.name, faults.skipped)


def _warn_of_unused(found: formats.Format, splits: Mapping[str, Any]) -> None:
    """Warns of a file or a folder that is named like a split, and of which nothing is converted."""
    used = {*found.claimed, *found.sidecars}
    for root in found.input.folders if found.claimed else ():
        listed = [(f, storage.join(root, f.stored)) for f in found.input.listing.files_under(root)]
        tops = [(file.stored.partition("/")[0], path in used) for file, path in listed]
        for top in sorted({top for top, _ in tops} - {top for top, is_used in tops if is_used}):
            if formats.splits.named_by(top) not in (None, *splits):
                warnings.warn(
                    f"{storage.join(root, top)} is named like a split, but is left out, because no "
                    f"{found.name} were recognized in it. To convert it, add it to the inputs.",
                    stacklevel=3,
                )


def _divided(
    inputs: Mapping[str, _opening.Split], shares: Mapping[str, float] | None, seed: int
) -> dict[str, tuple[_opening.Split, Iterable[Any], int]]:
    """Returns the input, rows and size of each split, with the training split shared out if asked."""
    whole = {split: (x, x.groups, sum(map(len, x.groups))) for split, x in inputs.items()}
    if shares is None:
        return {**whole}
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
        parts[split] = rows, _dividing.rows_of(rows.groups, weights, part, seed), size
    return {**parts, **whole}
