"""Opens images, tables and TFRecord files as the splits of one dataset."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline import core, formats, images, records
from feedline.tfds_source import features as f
from feedline.tfds_source.writing import _examples, _inference

_T = TypeVar("_T")

_RECORDS_PER_SURVEY = 256


@dataclasses.dataclass(frozen=True)
class Rows:
    """The input of one split.

    Attributes:
        groups: Its rows, as consecutive ranges. Each is shared out evenly if the split is divided.
        read: Returns the examples at some of these.
        place: Names where a row comes from.
    """

    groups: Sequence[range]
    read: Callable[[Any], list[Any]]
    place: Callable[[int], str]


@dataclasses.dataclass(frozen=True)
class Opened:
    """The input of a whole dataset."""

    features: f.Feature
    splits: dict[str, Rows]


class Faults:
    """Decides what becomes of a file or an example that cannot be converted.

    Attributes:
        skip: Whether it is left out. If not, it is an error.
        skipped: What was left out so far, and why.
    """

    def __init__(self, skip: bool) -> None:
        self.skip = skip
        self.skipped: list[str] = []

    def report(self, error: Exception, place: str | None = None) -> None:
        """Notes the fault, or raises it."""
        text = str(error) if place is None or place in str(error) else f"{place}: {error}"
        if not self.skip:
            advice = "Nothing was written. To leave out what is bad, pass skip_bad=True."
            raise core.DataError(f"{text}\n{advice}") from error
        self.skipped.append(text)


def open_sources(splits: Mapping[str, core.Source]) -> Opened:
    """Takes the sources of any format as they are."""
    sources = {split: core.as_source(source) for split, source in splits.items()}
    rows = {
        split: Rows(
            [range(len(source))],
            functools.partial(_examples.read_examples, source),
            f"row {{}} of {split!r}".format,
        )
        for split, source in sources.items()
    }
    return Opened(_inference.infer(_examples.by_split(sources).values()), rows)


def open_images(
    found: formats.Images, splits: Mapping[str, list[str]], class_names: Iterable[str] | None
) -> Opened:
    """Opens a folder for each split. They have the same classes."""
    if not isinstance(class_names, str | None):
        class_names = list(class_names)
    sources = {split: found.open(paths, class_names) for split, paths in splits.items()}
    names = next(iter(sources.values())).class_names
    label = {"label": f.ClassLabel(names=names)} if names else {}
    features = {"image": f.Image(), **label, "file_name": f.Text()}
    return Opened(
        f.FeaturesDict(features),
        {split: _image_rows(source, bool(names)) for split, source in sources.items()},
    )


def as_jpeg_or_png(file: bytes) -> bytes:
    """Returns an image in a format that TFDS reads. TensorFlow gives a GIF or a WebP another axis."""
    if images.is_image_file(file) and file.startswith((b"GIF", b"RIFF", b"BM")):
        with contextlib.suppress(images.ImageError):  # The writer reports it, with the file's name.
            return images.encode_image(images.decode(file), "png")
    return file


def _image_rows(source: formats.ImageFolder, labelled: bool) -> Rows:
    def read(indices: core.Indices) -> list[Any]:
        examples = source.__getitems__(indices)
        for example in examples:
            label, example["image"] = example.pop("label"), as_jpeg_or_png(example["image"])
            if labelled:
                example["label"] = source.class_names[label] if label >= 0 else label
        return examples

    bounds = [0, *(np.flatnonzero(np.diff(source.labels)) + 1).tolist(), len(source)]
    return Rows([range(*pair) for pair in itertools.pairwise(bounds)], read, source.path)


def open_tables(
    splits: Mapping[str, list[str]], faults: Faults, options: Mapping[str, Any]
) -> Opened:
    """Opens the tables of all splits together, so that a column has one type in all."""

    def open_all(files: list[str]) -> formats.TableSource:
        return formats.TableSource(files, **options)

    source, usable = _without_bad_files(splits, open_all, faults)
    return _consecutive(source, usable, source.paths, source.file_sizes, "row")


def open_records(splits: Mapping[str, list[str]], faults: Faults) -> Opened:
    """Opens TFRecord files with a schema that fits every record of all splits."""

    def counted(files: list[str]) -> records.RecordSource:
        try:
            source = records.RecordSource(files, allow_cut=faults.skip)
            len(source)  # A file that holds no records is found out here.
        except core.DamagedRecordError as error:
            problem = error.problem.replace("allow_cut=", "skip_bad=")
            raise type(error)(error.path, error.record, error.offset, problem) from None
        return source

    payloads, usable = _without_bad_files(splits, counted, faults)
    for loss in payloads.losses:
        faults.report(loss)
    survey, size = records.SchemaSurvey(), len(payloads)
    with core.progress("Inferring the schema", size, "records") as advance:
        for start in range(0, size, _RECORDS_PER_SURVEY):
            indices = np.arange(start, min(start + _RECORDS_PER_SURVEY, size))
            survey.add_readable(payloads.payloads, indices)
            advance(len(indices))
    if size and not survey.rows:
        survey.add(payloads.payloads([0]))  # Nothing parses, so this raises.
    schema = survey.schema(drop_mixed=True)
    for feature in survey.left_out():
        faults.report(core.DataError(f"{feature.reason} A dataset's feature has only one type."))
    source = _Parsed(payloads, records.ExampleParser(schema))
    return _consecutive(source, usable, payloads.paths, payloads.shard_sizes, "record")


class _Parsed(core.IndexableSource):
    """Parses records that are open already, where an ExampleSource would open them again."""

    def __init__(self, payloads: records.RecordSource, parser: records.ExampleParser) -> None:
        self._payloads, self._parser = payloads, parser

    def __len__(self) -> int:
        return len(self._payloads)

    def read(self, indices: core.Indices) -> core.Batch:
        return self._parser.parse(self._payloads.payloads(indices))


def _without_bad_files(
    splits: Mapping[str, list[str]], open_all: Callable[[list[str]], _T], faults: Faults
) -> tuple[_T, Mapping[str, list[str]]]:
    """Opens the files of all splits as one, and also returns those of each split that were usable.

    If that fails, each is tried alone to find the bad ones.
    """
    files = [file for each in splits.values() for file in each]
    try:
        return open_all(files), splits
    except core.DataError:
        if len(files) == 1:
            raise
        errors = {}
        for file in files:
            try:
                open_all([file])
            except core.DataError as error:
                errors[file] = error
        # If no file or every file fails alone, they disagree with each other or the options are
        # wrong.
        if len(errors) in (0, len(files)):
            raise
    for file, found in errors.items():
        faults.report(found, file)
    usable = {split: [file for file in own if file not in errors] for split, own in splits.items()}
    for split, own in usable.items():
        if not own:
            raise core.DataError(f"No file of {split!r} is usable. {errors[splits[split][0]]}")
    return open_all([file for file in files if file not in errors]), usable


def _consecutive(
    source: core.IndexableSource,
    splits: Mapping[str, list[str]],
    paths: Sequence[str],
    sizes: Sequence[int],
    unit: str,
) -> Opened:
    """Cuts a source of the files of all splits into those splits. `paths[i]` has `sizes[i]` rows."""
    starts = [0, *itertools.accumulate(sizes)]

    def place(row: int) -> str:
        file = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{paths[file]}: {unit} {row - starts[file]}"

    read = functools.partial(_examples.read_examples, source)
    first_files = itertools.accumulate(map(len, splits.values()), initial=0)
    spans = itertools.pairwise(starts[file] for file in first_files)
    rows = {
        split: Rows([range(*span)], read, place) for split, span in zip(splits, spans, strict=True)
    }
    return Opened(_inference.of_batch(source.read([])), rows)
