"""Opens the splits of any format, so that each leaf has one type in all of them."""

import bisect
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core, formats, pipeline, records, storage
from feedline.core import specs
from feedline.tfds_source._input_formats import PreparedDatasets, RecordFormat

_RECORDS_PER_SURVEY = 256


@dataclasses.dataclass(frozen=True)
class Split:
    """The input of one split.

    Attributes:
        source: Its source, which other splits may share.
        groups: Its rows there, as consecutive ranges. Each is shared out evenly if the split is divided.
        place: Names where a row comes from.
    """

    source: core.IndexableSource
    groups: Sequence[range]
    place: Callable[[int], str]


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


def open_splits(found: formats.Format, faults: Faults, options: dict[str, Any]) -> dict[str, Split]:
    """Returns each split, under a name that TFDS takes."""
    if None in found.splits and len(found.splits) > 1:
        raise core.ArgumentError(
            f"{found.splits[None][0]} belongs to no split, since its name has none of the words "
            f"{', '.join(formats.splits.NAMES)}. Rename it, or give only the others as the input."
        )
    parts = {re.sub(r"[^\w-]", "_", name or "train"): part for name, part in found.splits.items()}
    if len(parts) < len(found.splits):
        raise core.DataError(
            f"Some of the splits {[*found.splits]} would get the same name in TFDS. Rename them."
        )
    if isinstance(found, RecordFormat):
        core.check_keywords(options, [], "An input of records does not take")
        return _as_one(parts, functools.partial(_records, allow_cut=faults.skip), faults)
    found.check_options(options)
    defaults: dict[str, Any] = {"string_objects": False, "skip_bad": faults.skip}
    if isinstance(found, PreparedDatasets):
        defaults["skip_decode"] = [leaf.name for leaf in found.info.leaves if leaf.is_file]
    options = {name: value for name, value in defaults.items() if name in found.options} | options
    if isinstance(found, formats.Tables):
        return _as_one(parts, functools.partial(found.open, **options), faults)
    splits = {name: _alone(found.open(part, **options), name) for name, part in parts.items()}
    for (name, one), (other, two) in itertools.pairwise(splits.items()):
        try:
            specs.common([core.spec_of(one.source), core.spec_of(two.source)])
        except core.ArgumentError as error:
            advice = "annotations=False" if "annotations" in found.options else "columns="
            raise core.DataError(
                f"The splits {name!r} and {other!r} cannot be one dataset. {error} Convert them apart, "
                f"or leave out what differs with {advice}."
            ) from None
    return splits


def _alone(source: Any, split: str) -> Split:
    if not isinstance(source, formats.ImageFolder):
        return Split(core.as_source(source), [range(len(source))], f"row {{}} of {split!r}".format)
    bounds = [0, *(np.flatnonzero(np.diff(source.labels)) + 1).tolist(), len(source)]
    labelled = source if source.spec["label"].fill != -1 else pipeline.Map(source, _without_label)
    return Split(labelled, [range(*pair) for pair in itertools.pairwise(bounds)], source.path)


def _without_label(batch: dict[str, Any]) -> dict[str, Any]:
    return {key: leaf for key, leaf in batch.items() if key != "label"}


def _as_one(
    splits: Mapping[str, list[str]], open_all: Callable[[list[str]], Any], faults: Faults
) -> dict[str, Split]:
    """Opens the files of all splits as one source, for a format that finds its types in the data."""
    files = [file for own in splits.values() for file in own]
    try:
        source = open_all(files)
    except core.DataError:
        # If no file or every file fails alone, they disagree with each other or the options are wrong.
        errors = {file: error for file in files if files[1:] and (error := _error(open_all, file))}
        if len(errors) in (0, len(files)):
            raise
        for file, error in errors.items():
            faults.report(error, file)
        for split, own in splits.items():
            if errors.keys() >= {*own}:
                raise core.DataError(f"No file of {split!r} is usable. {errors[own[0]]}") from None
        splits = {split: [x for x in own if x not in errors] for split, own in splits.items()}
        source = open_all([file for file in files if file not in errors])
    if isinstance(source, records.RecordSource):
        unit, sizes, whole = "record", source.shard_sizes, _parsed(source, faults)
    else:
        unit, sizes, whole = "row", source.file_sizes, source
        faults.skipped += source.skipped
        if more := source.skipped_count - len(source.skipped):
            faults.skipped.append(f"{more:,} more bad lines.")
    starts = [0, *itertools.accumulate(sizes)]

    def place(row: int) -> str:
        file = bisect.bisect_right(starts, row) - 1
        return f"{source.paths[file]}: {unit} {row - starts[file]}"

    read = {*map(storage.absolute, source.paths)}  # A Delta table's old files are not.
    counts = (sum(storage.absolute(file) in read for file in own) for own in splits.values())
    first_files = itertools.accumulate(counts, initial=0)
    spans = zip(splits, itertools.pairwise(starts[file] for file in first_files), strict=True)
    return {split: Split(whole, [range(*span)], place) for split, span in spans}


def _error(open_all: Callable[[list[str]], Any], file: str) -> core.DataError | None:
    try:
        open_all([file])
    except core.DataError as error:
        return error
    return None


def _records(files: list[str], allow_cut: bool) -> records.RecordSource:
    try:
        source = records.RecordSource(files, allow_cut=allow_cut)
        len(source)  # A file that holds no records is found out here.
    except core.DamagedRecordError as error:
        problem = error.problem.replace("allow_cut=", "skip_bad=")
        raise type(error)(error.path, error.record, error.offset, problem) from None
    return source


def _parsed(source: records.RecordSource, faults: Faults) -> core.IndexableSource:
    """Parses records with the schema that fits them all, and not just a sample."""
    for loss in source.losses:
        faults.report(loss)
    survey, size = records.SchemaSurvey(), len(source)
    with core.progress("Inferring the schema", size, "records") as advance:
        for start in range(0, size, _RECORDS_PER_SURVEY):
            indices = np.arange(start, min(start + _RECORDS_PER_SURVEY, size))
            survey.add_readable(source.payloads, indices)
            advance(len(indices))
    if size and not survey.rows:
        survey.add(source.payloads([0]))  # Nothing parses, so this raises.
    schema = survey.schema(drop_mixed=True)
    for feature in survey.left_out():
        faults.report(core.DataError(f"{feature.reason} A dataset's feature has only one type."))
    return _Parsed(source, records.ExampleParser(schema, string_objects=False))


@dataclasses.dataclass
class _Parsed(core.IndexableSource):
    """Parses records that are open already, where an ExampleSource would open them again."""

    records: records.RecordSource
    parser: Any

    def __len__(self) -> int:
        return len(self.records)

    def read(self, indices: core.Indices) -> core.Batch:
        return self.parser.parse(self.records.payloads(indices))

    @property
    def spec(self) -> Any:
        return specs.of_batch(self.read([]))
