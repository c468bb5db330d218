"""`feedline data`: inspects, verifies, indexes and converts data of any format."""

import argparse
import functools
import warnings
from typing import Any

from feedline import core, formats, pipeline, preprocessing, records, storage, tfds_source
from feedline.cli import _describe, _input
from feedline.cli._commands import Group, Status
from feedline.cli._flags import add_flags, given
from feedline.cli._text import counted, show, tell
from feedline.core import batches, nest
from feedline.formats import folders

_DATA_DIR = "(default: $TFDS_DATA_DIR or ~/tensorflow_datasets)"
_ENGINE = {"--engine local|ray": "where the data is read: on this machine, or on a Ray cluster"}
_HEAD = {
    "--split SPLIT": "the split to read (default: train or, if its files are missing, the first split "
    "that has files)",
    "--features A,B": "show only these features of a dataset: names or globs, separated by commas",
    "--preprocess STEPS": "first apply these preprocessing steps, such as 'decode|resize(224)'",
    "--contact_sheet FILE": "save the examples' images as a grid in this PNG file",
}
_INDEX = {
    "--split SPLIT": "the split to index",
    "--output FOLDER": "the folder or URL to write the index to (default: the data's folder)",
    "--allow_cut": "if a file is truncated, index its complete records instead of failing",
    "--no_frames": "for a dataset of episodes, skip the frame index, which requires reading all the data",
    **_ENGINE,
}
_CONVERT = {
    "--name NAME": "the name of the new dataset: name[/config][:version]",
    "--data_dir FOLDER": f"where to write the dataset {_DATA_DIR}",
    "--splits NAME=SHARE,...": "divide the training data at random, as in train=80,test=20",
    "--seed N": "the seed for shuffling and for --splits",
    "--overwrite": "replace the dataset if this version exists",
    "--num_shards N": "the number of files for each split (default: one for every 256 MiB)",
    **_ENGINE,
}


def add_commands(groups: Any) -> None:
    """Adds the group to the command line."""
    group = Group(groups, "data", "inspect, check and convert data")

    def add(name: str, run: Any, flags: dict[str, str], summary: str) -> Any:
        command = group.add(
            name, lambda arguments: run(arguments, **given(arguments, run)), summary
        )
        command.add_argument("paths", nargs="+", metavar="PATH", help=_input.PATHS)
        if run is not _convert:
            command.add_argument("--data_dir", help=f"where datasets are found by name {_DATA_DIR}")
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        target = tfds_source.convert_dataset if run is _convert else run
        special: Any = {"engine": {"choices": ["local", "ray"]}, "splits": {"type": _shares}}
        add_flags(command, target, flags, name={"required": True}, **special)
        _input.add_arguments(command)
        return command

    add("inspect", _inspect, {}, "show the splits, their sizes and the features")
    add("head", _head, _HEAD, "show the first examples").add_argument(
        "-n", "--count", type=int, default=5, help="the number of examples to show (default: 5)"
    )
    summary = "read everything, check any checksums, and exit with 1 if anything is damaged"
    add("verify", _verify, {"--split SPLIT": "the split to check"}, summary)
    summary = "write feedline.index, so that readers need not scan the files before they start"
    add("index", _index, _INDEX, summary)
    add("convert", _convert, _CONVERT, "convert data of any format to a TFDS dataset").add_argument(
        "--no_shuffle", action="store_true", help="keep the examples in the order of the input"
    )


def _targets(arguments: argparse.Namespace) -> tuple[list[tfds_source.DatasetInfo], Any]:
    """Returns the TFDS datasets among the paths, and the format of the others, or None."""
    listing, datasets, rest = folders.Listing(), [], []
    for path in arguments.paths:
        one = formats.Input(path, arguments.data_dir, arguments.storage_options, listing)
        own = (
            tfds_source.PreparedDatasets(one).datasets if arguments.format in (None, "tfds") else []
        )
        datasets += own
        rest += [] if own else [path]
    return datasets, _input.find(arguments, rest, listing) if rest else None


def _inspect(arguments: argparse.Namespace) -> Status:
    datasets, other = _targets(arguments)
    entries = [_describe.dataset(info) for info in datasets]
    if isinstance(other, tfds_source.RecordFormat):
        with core.progress("Reading", storage.total_size(other.files), "bytes") as progress:
            entries.append(_describe.shards(records.summarize(other.files, progress)))
    elif other:
        entries.append(_describe.other(other, _input.options(arguments)))
    show(["\n\n".join(map(_describe.as_text, entries))], entries, arguments.json)
    return Status.FINE


def _head(
    arguments: argparse.Namespace,
    count: int,
    split: str | None = None,
    features: str | None = None,
    preprocess: str | None = None,
    contact_sheet: str | None = None,
) -> Status:
    count = core.as_integer("--count", count, 0)
    found = _input.find(arguments, arguments.paths)
    steps = None if preprocess is None else preprocessing.preprocess(preprocess)
    split, source, examples = split or _first_split(found), None, None
    if isinstance(found, tfds_source.RecordFormat) and not features:
        examples = records.head(found.chosen(split)[0], count)  # This needs no index.
    # Only a source has the spec, which says that the Object Detection API's boxes and masks are such.
    if examples is None or ((steps or contact_sheet) and any(map(_has_labels, examples))):
        encoded = preprocessing.decoded_keys(steps) if steps else []
        try:
            source = _input.source(found, split, arguments, encoded)
            examples = _first(source, count)
        except core.MissingDependencyError as error:
            source = _input.source(found, split, arguments, ["*"])
            examples = _first(source, count)
            warnings.warn(f"Features are shown without decoding. {error}", stacklevel=1)
    if steps and (count := len(examples)):
        if source is None:
            batch = steps(batches.stack(examples), seed=0)
        else:  # A Loader gives the steps the source's spec.
            alone = pipeline.Process(0, 1)
            batch = pipeline.Loader(source, count, transform=steps, process=alone).batch_at(0)
        examples = batches.unstack(batch, count)
    if contact_sheet:
        described = found.info.features if isinstance(found, tfds_source.PreparedDatasets) else None
        spec = dict(nest.flatten(core.spec_of(source))) if source else {}
        orient = any(x.orient for x in spec.values())
        for step in steps.steps if steps else ():
            if step.ends_following and step.origin:  # It may give boxes another format.
                keys = step.origin.keywords
                for key in nest.leaves(keys.get("key") or keys.get("outkey", "boxes")):
                    spec.pop(key, None)
        sheet = tfds_source.contact_sheet(
            examples, described, processed=bool(steps), orient=orient, spec=spec
        )
        with storage.written(storage.local_path(contact_sheet)) as file:
            file.write(sheet)
    show(_describe.example_lines(examples), examples, arguments.json)
    return Status.FINE


def _has_labels(example: Any) -> bool:
    starts = ("image/object/", "image/segmentation/")
    return any(path.startswith(starts) for path, _ in nest.flatten(example))


def _first(source: core.IndexableSource, count: int) -> list[Any]:
    if (fitting := core.rows_at_once(source, count := min(count, len(source)))) < count:
        warnings.warn(f"The examples are large, so only {fitting} are shown.", stacklevel=1)
    return source.__getitems__(range(fitting))


def _first_split(found: formats.Format) -> str | None:
    """Returns train, or else the first split, of those whose files have been copied."""
    names = sorted(found.splits, key=lambda name: name != "train")
    if isinstance(found, tfds_source.PreparedDatasets):
        firsts = {name: found.info.splits[name].filepaths[:1] for name in found.info.splits}
        names.sort(key=lambda name: not all(map(storage.kind, firsts[str(name)])))
    return next(iter(names), None)


def _index(
    arguments: argparse.Namespace,
    split: str = "all",
    output: str | None = None,
    allow_cut: bool = False,
    no_frames: bool = False,
    engine: pipeline.Engine = "local",
) -> Status:
    datasets, other = _targets(arguments)
    output = output and storage.as_path(output, arguments.storage_options)
    write = functools.partial(tfds_source.write_index, frames=not no_frames, engine=engine)
    results = [write(info, split, output, allow_cut=allow_cut) for info in datasets]
    if hasattr(other, "write_index"):
        on_ray = (
            functools.partial(pipeline.map_in_order, engine=engine) if engine == "ray" else None
        )
        index = functools.partial(other.write_index, allow_cut=allow_cut, map_files=on_ray)
        results += [index(files, output) for files in other.chosen(split)]
    elif other:
        warnings.warn(f"{other.input} needs no index, so none is written for it.", stacklevel=1)
    written: dict[str, dict[str, int]] = {}
    for result in results:
        for location, counts in result.items():
            written.setdefault(location, {}).update(counts)
    lines = (
        f"Wrote {path}: {counted(sum(each.values()), 'record')} in {counted(len(each), 'shard')}."
        for path, each in written.items()
    )
    show(
        lines, [{"index": path, "records": each} for path, each in written.items()], arguments.json
    )
    return Status.FINE


def _verify(arguments: argparse.Namespace, split: str = "all") -> Status:
    datasets, other = _targets(arguments)
    files: list[str] = []
    if isinstance(other, tfds_source.RecordFormat):
        files, other = other.chosen(split)[0], None
    shards = [path for info in datasets for path in info.splits[split].filepaths]
    with core.progress("Verifying", storage.total_size(shards + files), "bytes") as progress:
        reports = [x for info in datasets for x in tfds_source.verify_shards(info, split, progress)]
        loose = [records.verify(path, progress) for path in files]
    reports += loose
    if other:
        sources = (other.open(part, **_input.options(arguments)) for part in other.chosen(split))
        reports += [tfds_source.verify_rows(source, str(other.input)) for source in sources]
    problems = [problem for report in reports for problem in report.problems]
    total = sum(report.records for report in reports)
    verdict = counted(len(problems), "problem") if problems else "OK"
    where = "" if other else f" in {counted(len(reports), 'file')}"
    lines = [*map(str, problems), f"{verdict}: {counted(total, 'intact record')}{where}."]
    listed = [_describe.file_report(report) for report in reports]
    show(lines, {"ok": not problems, "records": total, "files": listed}, arguments.json)
    # A loose file that is of another kind, or cannot be opened, was not checked at all.
    unchecked = [
        p for each in loose for p in each.problems if not isinstance(p, core.DamagedRecordError)
    ]
    if len(unchecked) < len(problems):
        return Status.FAILED
    return Status.UNUSABLE if unchecked else Status.FINE


def _convert(arguments: argparse.Namespace) -> Status:
    options = given(arguments, tfds_source.convert_dataset) | _input.options(arguments)
    options |= {"kind": arguments.format, "skip_bad": bool(arguments.skip_bad)}
    done = tfds_source.convert_dataset(arguments.paths, shuffle=not arguments.no_shuffle, **options)
    for problem in done.skipped:
        tell(f"feedline: skipped {problem}")
    described = _describe.dataset(done.info)
    total = counted(done.info.splits.total_num_examples, "example")
    skipped = f", and skipped {len(done.skipped):,}" if done.skipped else ""
    lines = [_describe.as_text(described), "", f"Wrote {total} to {done.info.data_dir}{skipped}."]
    show(lines, described | {"skipped": done.skipped}, arguments.json)
    return Status.FINE


def _shares(text: str) -> dict[str, float]:
    try:
        return {name: float(share.removesuffix("%")) for name, share in _input.pairs(text).items()}
    except (ValueError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(
            f"expected shares such as train=80,test=20, not {text!r}"
        ) from None
