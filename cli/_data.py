"""`feedline data`: inspects, verifies and indexes TFDS datasets and plain TFRecord files."""

import argparse
import contextlib
import json
import warnings
from collections.abc import Iterable
from typing import Any

from feedline import core, preprocessing, records, storage, tfds_source
from feedline.cli import _convert, _describe
from feedline.cli._commands import Group
from feedline.cli._status import Status
from feedline.cli._text import brief, counted, print_json, printable
from feedline.core import batches, nest
from feedline.tfds_source import DatasetInfo


def add_commands(groups: Any) -> None:
    """Adds the group to the command line."""
    group = Group(groups, "data", "create, inspect and check TFDS datasets and TFRecord files")

    def add(run: Any, name: str, summary: str) -> Any:
        command = group.add(name, run, summary)
        command.add_argument(
            "paths",
            nargs="+",
            metavar="PATH",
            help="a dataset (its name, folder or URL), or TFRecord files (a file, a folder, a "
            "glob, or a sharded name such as train@100)",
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
        "show a dataset's splits and features, or the record counts and schema of TFRecord files",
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
        "check every checksum and record count, and exit with 1 if anything is damaged",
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
    summary = "convert images, tables, TFRecord files or a Hugging Face dataset to a TFDS dataset"
    convert = group.add("convert", _convert.run, summary)
    _convert.add_arguments(convert)
    _add_shared_flags(convert)


def _add_shared_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print the result as JSON")
    add_storage_options(command)


def add_storage_options(command: Any) -> None:
    """Adds the flag for URLs."""
    command.add_argument(
        "--storage_options",
        metavar="JSON",
        type=_json_object,
        help="""fsspec's options for URLs, such as '{"anon": true}' for a public bucket""",
    )


def _json_object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(text), dict):
            return found
    # The text may hold a secret, so it is not repeated.
    raise argparse.ArgumentTypeError("""it must be a JSON object, such as '{"anon": true}'""")


def _targets(arguments: argparse.Namespace) -> tuple[list[DatasetInfo], list[str]]:
    return targets(arguments.paths, arguments.data_dir, arguments.storage_options)


def targets(
    paths: list[str], data_dir: str | None, options: storage.Options
) -> tuple[list[DatasetInfo], list[str]]:
    """Returns the datasets that the paths name, and the TFRecord files that belong to no dataset."""
    datasets, files = [], []
    for path in (storage.as_path(each, options) for each in paths):
        if data_dir:
            datasets.append(tfds_source.dataset_info(path, storage.as_path(data_dir, options)))
        elif folders := tfds_source.find_datasets(path):
            datasets += [tfds_source.dataset_info("from_data_dir", folder) for folder in folders]
        else:
            try:
                files += _shards(path)
            except core.NotFoundError as error:
                try:
                    datasets.append(tfds_source.dataset_info(path, storage_options=options))
                except (core.NotFoundError, core.ArgumentError):
                    raise error from None
    return datasets, files


def features_among(names: Iterable[str], info: DatasetInfo) -> list[str]:
    """Returns the names that belong to a dataset, and so can be passed as its `skip_decode`."""
    return [name for name in names if name.partition("/")[0] in info.features]


def _shards(path: str) -> list[str]:
    """Expands a pattern to files. For a folder that has no shards, it searches the subfolders."""
    try:
        return records.expand(path)
    except core.NotFoundError:
        inner = storage.list_folder(path) if storage.kind(path) == "folder" else {}
        folders = [name for name, is_folder in inner.items() if is_folder and name[0] != "."]
        if not folders:
            raise
        return [file for name in folders for file in _shards(storage.join(path, name))]


def _inspect(arguments: argparse.Namespace) -> Status:
    datasets, files = _targets(arguments)
    entries = [_describe.dataset(info) for info in datasets]
    if files:
        with core.progress("Reading", storage.total_size(files), "bytes") as progress:
            entries.append(_describe.shards(records.summarize(files, progress)))
    if arguments.json:
        print_json(entries)
    else:
        print(printable("\n\n".join(map(_describe.as_text, entries))))
    return Status.FINE


def _head(arguments: argparse.Namespace) -> Status:
    count = core.as_integer("--count", arguments.count, 0)
    datasets, files = _targets(arguments)
    if len(datasets) + bool(files) > 1:
        listed = ", ".join([info.data_dir for info in datasets] + files[:1])
        raise core.ArgumentError(f"head shows one dataset at a time. Choose one of: {listed}.")
    if files and (arguments.split or arguments.features):
        raise core.ArgumentError(
            f"--split and --features apply only to datasets, but {files[0]} is a single file. Give "
            "the dataset's folder, or leave those flags out."
        )
    steps = None if arguments.preprocess is None else preprocessing.preprocess(arguments.preprocess)
    stored = steps.decoded_keys if steps else []
    examples = (
        records.head(files, count) if files else _first(datasets[0], count, arguments, stored)
    )
    if steps and examples:
        examples = batches.unstack(steps(batches.stack(examples), seed=0), len(examples))
    if arguments.contact_sheet:
        features = datasets[0].features if datasets else None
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
    info: DatasetInfo, count: int, arguments: argparse.Namespace, stored: list[str]
) -> list[Any]:
    """Returns examples, with all but the features in `stored` decoded."""
    names = sorted(info.splits, key=lambda name: name != "train")
    present = (name for name in names if all(map(storage.kind, info.splits[name].filepaths[:1])))
    split = arguments.split or next(present, names[0] if names else "train")
    wanted = arguments.features and [name.strip() for name in arguments.features.split(",")]

    def read(skip_decode: Iterable[str]) -> list[Any]:
        source = tfds_source.DataSource(
            "from_data_dir", split, info.data_dir, skip_decode, features=wanted
        )
        return source.__getitems__(range(min(count, len(source))))

    try:
        return read(features_among(stored, info))
    except core.MissingDependencyError as error:
        examples = read("*")
        warnings.warn(f"Features are shown without decoding. {error}", stacklevel=1)
        return examples


def _index(arguments: argparse.Namespace) -> Status:
    datasets, files = _targets(arguments)
    output = arguments.output and storage.as_path(arguments.output, arguments.storage_options)
    cut, frames = arguments.allow_cut, not arguments.no_frames
    results = [
        tfds_source.write_index(info, arguments.split, output, allow_cut=cut, frames=frames)
        for info in datasets
    ]
    if files:
        results.append(records.write_index(files, output, allow_cut=cut))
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
    datasets, files = _targets(arguments)
    shards = [path for info in datasets for path in info.splits[arguments.split].filepaths]
    with core.progress("Verifying", storage.total_size(shards + files), "bytes") as progress:
        reports = [
            report
            for info in datasets
            for report in tfds_source.verify_shards(info, arguments.split, progress)
        ]
        loose = [records.verify(path, progress) for path in files]
    reports += loose
    problems = [problem for report in reports for problem in report.problems]
    total = sum(report.records for report in reports)
    if arguments.json:
        listed = [_describe.file_report(report) for report in reports]
        print_json({"ok": not problems, "records": total, "files": listed})
    else:
        for problem in problems:
            print(printable(str(problem)))
        verdict = counted(len(problems), "problem") if problems else "OK"
        print(f"{verdict}: {counted(total, 'intact record')} in {counted(len(reports), 'file')}.")
    # A loose file that is of another kind, or cannot be opened, was not checked at all.
    unchecked = [
        p for each in loose for p in each.problems if not isinstance(p, core.DamagedRecordError)
    ]
    if len(unchecked) < len(problems):
        return Status.FAILED
    return Status.UNUSABLE if unchecked else Status.FINE
