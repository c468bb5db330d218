"""Describes datasets and shards for `feedline data`, as JSON values and as text."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

from feedline import core, formats, records
from feedline.cli._text import brief, counted, size_text
from feedline.core import nest
from feedline.tfds_source import DatasetInfo
from feedline.tfds_source import features as f

_MOST_LABELS = 20
_MOST_FILES = 10


def dataset(info: DatasetInfo) -> dict[str, Any]:
    """Describes a dataset."""
    splits = {
        name: {"examples": split.num_examples, "shards": split.num_shards, "bytes": split.num_bytes}
        for name, split in info.splits.items()
    }
    try:
        leaves = info.leaves
    except core.NotFoundError as error:  # The splits are worth showing all the same.
        warnings.warn(str(error), stacklevel=1)
        leaves = []
    return {
        "kind": "tfds",
        "name": info.full_name,
        "path": info.data_dir,
        "file_format": info.file_format,
        "splits": splits,
        "features": dict(map(_feature, leaves)),
        "supervised_keys": info.supervised_keys,
    }


def _feature(leaf: Any) -> tuple[str, dict[str, Any]]:
    feature = leaf.feature
    entry = {"type": leaf.custom_class or type(feature).__name__}
    if not isinstance(feature, f.Custom):
        entry |= {"dtype": f.dtype_name(feature.dtype), "shape": [*leaf.lengths, *feature.shape]}
    if labels := leaf.labels:
        entry |= {
            "num_classes": labels.num_classes,
            "names": labels.names if labels.named else None,
        }
    return leaf.name, entry


def shards(summary: records.Summary) -> dict[str, Any]:
    """Describes TFRecord files that are not part of a dataset."""
    return {
        "kind": "records",
        "records": sum(file.records for file in summary.files),
        "files": [dataclasses.asdict(file) for file in summary.files],
        "features": {name: repr(spec) for name, spec in (summary.schema or {}).items()},
        "schema_problem": summary.schema_problem,
    }


def other(found: formats.Format, options: dict[str, Any]) -> dict[str, Any]:
    """Describes data of any other format."""
    sources = {name or "": found.open(part, **options) for name, part in found.splits.items()}
    leaves = nest.flatten(core.spec_of(next(iter(sources.values()))))
    return {
        "kind": found.name,
        "path": str(found.input),
        "splits": {name: {"examples": len(source)} for name, source in sources.items()},
        "features": {name: str(leaf) for name, leaf in leaves},
    }


def file_report(report: records.FileReport) -> dict[str, Any]:
    """Describes what `verify` found in a file."""
    problems: list[dict[str, Any]] = []
    for problem in report.problems:
        problems.append({"message": str(problem)})
        if isinstance(problem, core.DamagedRecordError):
            problems[-1] |= {"record": problem.record, "offset": problem.offset}
    return {"path": report.path, "records": report.records, "problems": problems}


def example_lines(examples: list[Any]) -> Iterator[str]:
    """Yields a heading for each example, and a line for each of its leaves."""
    for number, example in enumerate(examples):
        yield f"Example {number}"
        for name, value in sorted(nest.flatten(example), key=lambda item: item[0]):
            yield f"  {name or 'payload'}: {brief(value)}"


def as_text(entry: dict[str, Any]) -> str:
    """Returns the result of `dataset`, `shards` or `other` for a person to read."""
    lines = {"tfds": _dataset_lines, "records": _shard_lines}.get(entry["kind"], _other_lines)
    return "\n".join(lines(entry))


def _other_lines(entry: dict[str, Any]) -> Iterator[str]:
    yield f"{entry['path']} ({entry['kind']})"
    yield "Splits"
    sizes = {name or "(none)": split["examples"] for name, split in entry["splits"].items()}
    yield from _aligned({name: counted(size, "example") for name, size in sizes.items()})
    yield "Features"
    yield from _aligned(entry["features"])


def _aligned(rows: dict[str, str]) -> Iterator[str]:
    width = min(max(map(len, rows), default=0), 48)
    return (f"  {name:{width}}  {text}" for name, text in rows.items())


def _dataset_lines(entry: dict[str, Any]) -> Iterator[str]:
    yield f"{entry['name']} ({entry['file_format']}) in {entry['path']}"
    yield "Splits"
    yield from _aligned({name: _split_text(**split) for name, split in entry["splits"].items()})
    yield "Features"
    features = sorted(entry["features"].items())
    yield from _aligned({name: _feature_text(feature) for name, feature in features})
    if entry["supervised_keys"]:
        yield f"Supervised keys: {entry['supervised_keys']}"


def _split_text(examples: int, shards: int, bytes: int) -> str:
    size = f", {size_text(bytes)}" if bytes else ""
    return f"{counted(examples, 'example')} in {counted(shards, 'shard')}{size}"


def _feature_text(feature: dict[str, Any]) -> str:
    text = str(feature["type"])
    if "dtype" in feature:
        sizes = ", ".join("?" if size is None else str(size) for size in feature["shape"])
        text += f", {feature['dtype']}" + (f"[{sizes}]" if sizes else "")
    if "num_classes" in feature:
        text += f", {feature['num_classes']:,} classes"
    if names := feature.get("names"):
        text += f": {', '.join(names[:_MOST_LABELS])}" + ", ..." * (len(names) > _MOST_LABELS)
    return text


def _shard_lines(entry: dict[str, Any]) -> Iterator[str]:
    files = entry["files"]
    yield f"{counted(entry['records'], 'record')} in {counted(len(files), 'file')}"
    for file in files[:_MOST_FILES]:
        facts = [
            counted(file["records"], "record"),
            size_text(file["payload_bytes"]),
            file["compression"],
        ]
        yield f"  {file['path']}: {', '.join(filter(None, facts))}"
    if len(files) > _MOST_FILES:
        yield f"  and {len(files) - _MOST_FILES:,} more"
    yield (
        f"No schema fits all the records: {entry['schema_problem']}"
        if entry["schema_problem"]
        else "Features"
    )
    yield from _aligned(entry["features"])
