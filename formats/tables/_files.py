"""Finds the files of a table among those of a folder, with their formats and their partitions."""

import collections
import contextlib
import json
import os
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline import core, storage
from feedline.formats._arrow import arrow

KINDS = {
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".feather", ".ipc"),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "text": (".txt",),
}

METADATA = ("dataset_info.json", "dataset_dict.json", "state.json", "dataset-metadata.json")

_SUFFIX = re.compile(r"(\.[a-z]+)(\.(gz|gzip|bz2|xz|zstd?))?$")
# Hugging Face keeps the results of `map` beside a dataset's own files, and Excel keeps a lock.
_NO_DATA = re.compile(
    r"[._]|~\$|cache-.*\.arrow$|(readme|licen[cs]e)(\.txt)?$|.*\.md$", re.IGNORECASE
)
_JSON_ROWS = re.compile(rb"\s*(\[\s*\{|\{.*\}\s*\n\s*\{)")
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
_NULL = "__HIVE_DEFAULT_PARTITION__"
_LITERAL = re.compile(rf"-?(0|[1-9][0-9]{{0,17}})(\.[0-9]+)?|true|false|{_NULL}")
_BELOW_TABLE = re.compile(r"(/[^/=]+=[^/]*)*/[^/]*$")
_LARGEST_LOG = 1 << 31


class Entry(NamedTuple):
    """A file of a table.

    Attributes:
        path: Its absolute path or its URL.
        kind: Its format, one of `KINDS`.
        partition: The value of each column that its folders' names, or Delta's log, give it.
        evolves: Whether it is normal for it to lack some of the other files' columns.
    """

    path: str
    kind: str
    partition: dict[str, Any]
    evolves: bool


def kind_of(name: str) -> str | None:
    """Returns the format that a file's suffix gives."""
    found = _SUFFIX.search(name.lower())
    return next((kind for kind in KINDS if found and found[1] in KINDS[kind]), None)


def is_data(name: str) -> bool:
    """Whether a file with this name, in a folder, may hold rows."""
    return not _NO_DATA.match(name)


def tables_among(files: list[str], kind: str | None) -> list[str]:
    """Returns those of a folder's files that are tables, or are of the format `kind`.

    JSON files count if they hold rows, and text files if there is nothing else.
    """
    kinds = {file: kind_of(name) for file in files if is_data(name := storage.base_name(file))}
    if kind:
        return [file for file in kinds if kinds[file] == kind] or [*kinds]
    # A shard with one row looks like metadata, so files that differ only by a number count together.
    shards = collections.defaultdict(list)
    for file in (file for file in kinds if kinds[file] == "json"):
        shards[re.sub(r"[\da-f-]*\d[\da-f-]*", "", storage.base_name(file))].append(file)
    rows = {file for each in shards.values() if any(map(_holds_rows, each[:8])) for file in each}
    found = [file for file in kinds if file in rows or kinds[file] not in ("json", "text", None)]
    return [*kinds] if not found and {*kinds.values()} in ({"json"}, {"text"}) else found


def _holds_rows(path: str) -> bool:
    with contextlib.suppress(core.DataError), storage.opened(path) as (file, _):
        for _, data in storage.text_blocks(path, file, "latin-1"):
            return bool(_JSON_ROWS.match(data.removeprefix("\xef\xbb\xbf".encode())))
    return False


def entries(path: str, is_folder: bool, files: list[str], kind: str | None) -> Iterator[Entry]:
    """Yields the current ones among the files that one of the user's paths stands for."""
    path, files = storage.absolute(path), [*map(storage.absolute, files)]
    names = [*map(storage.without_query, files)]
    if is_folder:
        _check_no_copies(names)
    inside = [os.path.join(storage.without_query(path), "")] if is_folder else names
    top = re.sub("[^/]*$", "", os.path.commonprefix(inside))  # noqa: RUF071
    parquet = [n for n, name in enumerate(names) if kind_of(name) == "parquet" and files != [path]]
    tables = {table: n for n in parquet for table in (top, _BELOW_TABLE.sub("/", names[n]))}
    logs = {}
    for table, n in tables.items():
        folder = files[n]
        for _ in names[n].removeprefix(table).split("/"):
            folder = storage.parent(folder)
        if storage.kind(storage.join(folder, "_delta_log")):
            logs[table] = _delta_files(folder)
    if is_folder and (lost := {name for log in logs.values() for name in log} - {*names}):
        raise core.DataError(f"The log of a Delta table lists {min(lost)}, which is missing.")
    partitions = _typed([dict(_PARTITION.findall(name.removeprefix(top))) for name in names])
    for file, name, partition in zip(files, names, partitions, strict=True):
        if (own := kind or kind_of(name)) is None:
            raise core.ArgumentError(
                f"Cannot tell the format of {file} from its suffix. Pass format= with one of "
                f"{', '.join(KINDS)}. Save a spreadsheet as CSV."
            )
        if (log := next((logs[table] for table in logs if name.startswith(table)), None)) is None:
            yield Entry(file, own, partition, evolves="json" in own)
        elif name in log:
            yield Entry(file, own, log[name], evolves=True)


def _check_no_copies(names: list[str]) -> None:
    """Refuses files such as a.csv and a.parquet, or a.csv.gz, whose rows would come twice."""
    stems: dict[str, str] = {}
    for name in filter(kind_of, names):
        if (first := stems.setdefault(_SUFFIX.sub("", name), name)) != name:
            raise core.DataError(
                f"{first} and {name} seem to be the same table, saved in two ways. Give a glob or "
                "a list of the files to read."
            )


def _typed(partitions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Decodes the values in folders' names. A column's are text, unless all are numbers or bools."""
    texts = {k for each in partitions for k, v in each.items() if not _LITERAL.fullmatch(v)}

    def decoded(key: str, value: str) -> Any:
        if value == _NULL:
            return None
        return urllib.parse.unquote(value) if key in texts else json.loads(value)

    return [{key: decoded(key, value) for key, value in each.items()} for each in partitions]


def _delta_files(folder: str) -> dict[str, dict[str, Any]]:
    """Returns the files that a Delta table's log still lists, each with its partition."""
    delta = core.require("deltalake", "Reading Delta tables")
    with contextlib.ExitStack() as stack:
        local, log = folder, storage.join(folder, "_delta_log")
        if storage.is_url(folder):  # deltalake knows neither fsspec's drivers nor their options.
            local = stack.enter_context(storage.scratch_folder(None))
            for name in (name for name, inner in storage.list_folder(log).items() if not inner):
                with storage.written(os.path.join(local, "_delta_log", name)) as copy:
                    copy.write(storage.read_bytes(storage.join(log, name), _LARGEST_LOG))
        try:
            table = delta.DeltaTable(local)
            mapped = table.metadata().configuration.get("delta.columnMapping.mode") in (
                "id",
                "name",
            )
            masked = "deletionVectors" in (table.protocol().reader_features or ())
            if mapped or (masked and arrow().table(table.deletion_vectors()).num_rows):
                raise core.DataError(
                    f"The Delta table {folder} uses {'column mapping' if mapped else 'deletion vectors'}, "
                    "so its files are not its rows. Read it with deltalake or Spark, and save it as Parquet."
                )
            added = arrow().table(table.get_add_actions(flatten=False))
        except (delta.exceptions.DeltaError, arrow().ArrowException, OSError) as error:
            raise core.DataError(
                f"Cannot read the log of the Delta table {folder}: {error}"
            ) from error
    rows = added.select([name for name in ("path", "partition") if name in added.column_names])
    inside = os.path.join(storage.without_query(folder), "")
    return {
        inside + urllib.parse.unquote(x["path"]): x.get("partition") or {} for x in rows.to_pylist()
    }
