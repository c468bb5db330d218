"""`feedline data`: inspects, verifies and indexes data of any format."""

import argparse
import warnings
from typing import Any, NamedTuple

from feedline import core, formats, preprocessing, records, storage, tfds_source
from feedline.cli import _convert, _describe, _input
from feedline.cli._commands import Group
from feedline.cli._status import Status
from feedline.cli._text import brief, counted, print_json, printable
from feedline.core import batches, nest
from feedline.formats import folders
from feedline.tfds_source import DatasetInfo


def add_commands(groups: Any) -> None:
    """Adds the group to the command line."""
    group = Group(groups, "data", "inspect, check and convert data")

    def add(run: Any, name: str, summary: str) -> Any:
        command = group.add(name, run, summary)
        command.add_argument(
            "paths",
            nargs="+",
            metavar="PATH",
            help=_input.PATHS,
        )
        command.add_argument(
            "--data_dir",
            help="the folder that holds datasets given by name (default: $TFDS_DATA_DIR or "
            "~/tensorflow_datasets)",
        )
        _add_shared_flags(command)
        return command

    add(
        _inspect,
        "inspect",
        "show the splits, their sizes and the features",
    )
    head = add(_head, "head", "show the first examples")
    head.add_argument(
        "-n", "--count", type=int, default=5, help="the number of examples to show (default: 5)"
    )
    head.add_argument(
        "--split",
        help="the dataset's split to read (default: train or, if its files are missing, the first "
        "split that has files)",
    )
    head.add_argument(
        "--features",
        help="show only these features of a dataset: names or globs, separated by commas",
    )
    head.add_argument(
        "--preprocess",
        metavar="STEPS",
        help="first apply these preprocessing steps, such as 'decode|resize(224)'",
    )
    head.add_argument(
        "--contact_sheet",
        metavar="FILE",
        help="save the examples' images as a grid in this PNG file",
    )
    verify = add(
        _verify,
        "verify",
        "read everything, check any checksums, and exit with 1 if anything is damaged",
    )
    verify.add_argument("--split", default="all", help="the split to check (default: all)")
    index = add(
        _index,
        "index",
        "write feedline.index, so that readers need not scan the files before they start",
    )
    index.add_argument("--split", default="all", help="the split to index (default: all)")
    index.add_argument(
        "--output",
        metavar="FOLDER",
        help="the folder or URL to write the index to (default: the data's folder)",
    )
    index.add_argument(
        "--allow_cut",
        action="store_true",
        help="if a file is truncated, index its complete records instead of failing",
    )
    index.add_argument(
        "--no_frames",
        action="store_true",
        help="for a dataset of episodes, skip the frame index, which requires reading all the data",
    )
    summary = "convert data of any other format to a TFDS dataset"
    convert = group.add("convert", _convert.run, summary)
    _convert.add_arguments(convert)
    _add_shared_flags(convert)


def _add_shared_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print the result as JSON")
    _input.add_arguments(command)


class _Targets(NamedTuple):
    """What the paths hold: TFDS datasets, and either plain TFRecord files or data of another format."""

    datasets: list[DatasetInfo]
    files: list[str]
    other: formats.Format | None


def _targets(arguments: argparse.Namespace) -> _Targets:
    listing, datasets, rest = folders.Listing(), [], []
    for path in arguments.paths:
        given = formats.Input(path, arguments.data_dir, arguments.storage_options, listing)
        own = (
            tfds_source.PreparedDatasets(given).datasets
            if arguments.format in (None, "tfds")
            else []
        )
        datasets += own
        rest += [] if own else [path]
    found = _input.find(arguments, rest, listing) if rest else None
    if isinstance(found, tfds_source.RecordFormat):
        chosen = found.chosen(getattr(arguments, "split", "all"))
        return _Targets(datasets, chosen[0], None)
    return _Targets(datasets, [], found)


def _inspect(arguments: argparse.Namespace) -> Status:
    datasets, files, other = _targets(arguments)
    entries = [_describe.dataset(info) for info in datasets]
    if files:
        with core.progress("Reading", storage.total_size(files), "bytes") as progress:
            entries.append(_describe.shards(records.summarize(files, progress)))
    if other:
        entries.append(_describe.other(other, _input.options(arguments)))
    if arguments.json:
        print_json(entries)
    else:
        print(printable("\n\n".join(map(_describe.as_text, entries))))
    return Status.FINE


def _head(arguments: argparse.Namespace) -> Status:
    count = core.as_integer("--count", arguments.count, 0)
    found = _input.find(arguments, arguments.paths)
    steps = None if arguments.preprocess is None else preprocessing.preprocess(arguments.preprocess)
    examples = _first(found, count, arguments, preprocessing.decoded_keys(steps) if steps else [])
    if steps and examples:
        examples = batches.unstack(steps(batches.stack(examples), seed=0), len(examples))
    if arguments.contact_sheet:
        features = found.info.features if isinstance(found, tfds_source.PreparedDatasets) else None
        sheet = tfds_source.contact_sheet(examples, features, processed=bool(steps))
        with storage.written(storage.local_path(arguments.contact_sheet)) as file:
            file.write(sheet)
    if arguments.json:
        print_json(examples)
        return Status.FINE
    for number, example in enumerate(examples):
        print(f"Example {number}")
        for name, value in sorted(nest.flatten(example), key=lambda item: item[0]):
            print(printable(f"  {name or 'payload'}: {brief(value)}"))
    return Status.FINE


def _first(
    found: formats.Format, count: int, arguments: argparse.Namespace, encoded: list[str]
) -> list[Any]:
    """Returns examples, with all but the features in `encoded` decoded."""
    names = sorted(found.splits, key=lambda name: name != "train")
    if isinstance(found, tfds_source.PreparedDatasets):
        firsts = {name: found.info.splits[name].filepaths[:1] for name in found.info.splits}
        names.sort(key=lambda name: not all(map(storage.kind, firsts[str(name)])))
    split = arguments.split or next(iter(names), None)
    if isinstance(found, tfds_source.RecordFormat) and not arguments.features:
        return records.head(found.chosen(split)[0], count)  # This needs no index.

    def read(skipped: list[str]) -> list[Any]:
        source = _input.source(found, split, arguments, skipped)
        return source.__getitems__(range(min(count, len(source))))

    try:
        return read(encoded)
    except core.MissingDependencyError as error:
        examples = read(["*"])
        warnings.warn(f"Features are shown without decoding. {error}", stacklevel=1)
        return examples


def _index(arguments: argparse.Namespace) -> Status:
    datasets, files, other = _targets(arguments)
    output = arguments.output and storage.as_path(arguments.output, arguments.storage_options)
    cut, frames = arguments.allow_cut, not arguments.no_frames
    results = [
        tfds_source.write_index(info, arguments.split, output, allow_cut=cut, frames=frames)
        for info in datasets
    ]
    if files:
        results.append(records.write_index(files, output, allow_cut=cut))
    if other:
        warnings.warn(f"{other.input} needs no index, so none is written for it.", stacklevel=1)
    written: dict[str, dict[str, int]] = {}
    for result in results:
        for location, counts in result.items():
            written.setdefault(location, {}).update(counts)
    if arguments.json:
        print_json([{"index": location, "records": counts} for location, counts in written.items()])
    else:
        for location, counts in written.items():
            what = f"{counted(sum(counts.values()), 'record')} in {counted(len(counts), 'shard')}"
            print(printable(f"Wrote {location}: {what}."))
    return Status.FINE


def _verify(arguments: argparse.Namespace) -> Status:
    datasets, files, other = _targets(arguments)
    shards = [path for info in datasets for path in info.splits[arguments.split].filepaths]
    with core.progress("Verifying", storage.total_size(shards + files), "bytes") as progress:
        reports = [
            report
            for info in datasets
            for report in tfds_source.verify_shards(info, arguments.split, progress)
        ]
        loose = [records.verify(path, progress) for path in files]
    reports += loose
    if other:
        parts = other.chosen(arguments.split)
        sources = (other.open(part, **_input.options(arguments)) for part in parts)
        reports += [tfds_source.verify_rows(source, str(other.input)) for source in sources]
    problems = [problem for report in reports for problem in report.problems]
    total = sum(report.records for report in reports)
    if arguments.json:
        listed = [_describe.file_report(report) for report in reports]
        print_json({"ok": not problems, "records": total, "files": listed})
    else:
        for problem in problems:
            print(printable(str(problem)))
        verdict = counted(len(problems), "problem") if problems else "OK"
        where = "" if other else f" in {counted(len(reports), 'file')}"
        print(f"{verdict}: {counted(total, 'intact record')}{where}.")
    # A loose file that is of another kind, or cannot be opened, was not checked at all.
    unchecked = [
        p for each in loose for p in each.problems if not isinstance(p, core.DamagedRecordError)
    ]
    if len(unchecked) < len(problems):
        return Status.FAILED
    return Status.UNUSABLE if unchecked else Status.FINE
