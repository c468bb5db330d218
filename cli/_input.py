"""The flags that say how to open data, which every command that reads data shares."""

import argparse
import contextlib
import json
import os
import re
from typing import Any

from feedline import core, formats, storage, tfds_source
from feedline.formats import folders

PATHS = "the name of a TFDS dataset, or a folder, file, glob or URL of any format"

_LARGEST_NAMES_FILE = 256 << 20


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def pairs(text: str) -> dict[str, str]:
    """Parses `NAME=VALUE,...`."""
    items = [item.rpartition("=") for item in _names(text)]
    found = {name.strip(): value.strip() for name, _, value in items}
    if "" in found or len(found) < len(items):
        raise argparse.ArgumentTypeError(
            f"expected NAME=VALUE,... with each name once, not {text!r}"
        )
    return found


# A flag for each option of a format, with its help. Each is passed on only if the user gave it.
_OPTIONS = {
    "--class_names A,B|FILE": "for folders, the classes in the order of their labels, a file with one "
    "on each line, or '' for no labels (default: the subfolders' names, sorted)",
    "--annotations FILE": "for folders, the COCO file or the table of metadata to use, or '' for none "
    "(default: those in the folder)",
    "--columns A,B": "the columns to keep (default: all)",
    "--fill [COLUMN=]VALUE": "the value that replaces missing ones, in all columns or in one; may be "
    "repeated",
    "--dtypes COLUMN=DTYPE,...": "override the types of columns, as in zip=string,x=float32",
    "--encoding NAME": "the encoding of text files, such as cp1252 or utf-16 (default: UTF-8)",
    "--separator CHARACTER": "the character between CSV cells, such as ';' or '\\t' (default: detected)",
    "--decimal MARK": "the decimal mark in CSV: '.' or ',' (default: detected)",
    "--header LINE|A,B": "the line number of the CSV header, or the column names if there is no header "
    "(default: detected)",
    "--quote CHARACTER": "the character that encloses CSV cells (default: the double quote)",
    "--no_quoted": "treat quotes in CSV as ordinary characters",
    "--field KEY": "the key under which a JSON document holds its rows",
    "--skip_bad": "leave out the bad lines of a table, and with convert any bad file or example",
}
_PARSING: dict[str, dict[str, Any]] = {
    "columns": {"type": _names},
    "fill": {"action": "append"},
    "dtypes": {"type": pairs},
    "separator": {"type": lambda text: "\t" if text == r"\t" else text},
    "header": {"type": lambda text: int(text) if text.isdecimal() else _names(text)},
}
_NAMES = [usage.split()[0].removeprefix("--").removeprefix("no_") for usage in _OPTIONS]

FLAGS = ("format", "storage_options", *_NAMES)


def add_arguments(command: argparse.ArgumentParser) -> None:
    """Adds the flags."""
    add = command.add_argument_group("options for the input").add_argument
    choices = [x for each in tfds_source.FORMATS for x in (each.name, *each.kinds) if x != "memory"]
    add("--format", "--kind", choices=choices, help="the format of the input (default: detected)")
    summary = """fsspec's options for URLs, such as '{"anon": true}' for a public bucket"""
    add("--storage_options", metavar="JSON", type=_json_object, help=summary)
    for name, (usage, summary) in zip(_NAMES, _OPTIONS.items(), strict=True):
        flag, _, value = usage.partition(" ")
        switch = {"action": "store_const", "const": flag == f"--{name}"}
        parsing: Any = {"metavar": value, **_PARSING.get(name, {})} if value else switch
        add(flag, dest=name, help=summary, **parsing)


def find(
    arguments: argparse.Namespace, paths: list[str], listing: folders.Listing | None = None
) -> formats.Format:
    """Returns the format that takes these paths. Files beside TFRecord shards count as metadata."""
    given = formats.Input(paths, arguments.data_dir, arguments.storage_options, listing)
    found = formats.find(given, tfds_source.FORMATS, arguments.format, prefer="records")
    found.check_options(options(arguments))
    return found


def options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the options for the format's source that the user gave."""
    given = {name: value for name in _NAMES if (value := getattr(arguments, name)) is not None}
    if "fill" in given:
        given["fill"] = _fill(given["fill"])
    if "class_names" in given:
        text = given["class_names"]
        if os.path.isfile(text) or "/" in text or text.endswith(".txt"):
            path = storage.as_path(text, arguments.storage_options)
            content = storage.read_bytes(path, _LARGEST_NAMES_FILE)
            lines = storage.decode_text(path, content, given.get("encoding"), "encoding=")
            given["class_names"] = getattr(arguments, "names_in", _lines)(lines)
        else:
            given["class_names"] = _names(text)
    return given


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def source(
    found: formats.Format, split: str | None, arguments: argparse.Namespace, encoded: list[str]
) -> core.IndexableSource:
    """Opens a split. A TFDS dataset decodes its features, except for those in `encoded`."""
    given = options(arguments)
    if isinstance(found, tfds_source.PreparedDatasets):
        known = [*found.info.features, "*"]
        given["skip_decode"] = [name for name in encoded if name.partition("/")[0] in known]
    if getattr(arguments, "features", None):
        given["features"] = _names(arguments.features)
    return core.as_source(found.source(split, **given))


def with_flags(message: str) -> str:
    """Returns a message of the library, with flags in place of the Python arguments that it names."""
    argument = rf"(?<= )({'|'.join([*_NAMES, 'format', 'kind', 'overwrite'])})="
    message = message.replace("annotations=False", "annotations=''")
    for value, flag in {
        "True": r"--\1",
        "False": r"--no_\1",
        r"\[\]": r"--\1 ''",
        r"\{'([^']*)': ([^{}]*)\}": r"--\1 \2=\3",
        r"(?=['\"\d])": r"--\1 ",
        "(?=[ ,.]|$)": r"--\1",
    }.items():
        message = re.sub(argument + value, flag, message)
    return message


def _json_object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(text), dict):
            return found
    # The text may hold a secret, so it is not repeated.
    raise argparse.ArgumentTypeError("""it must be a JSON object, such as '{"anon": true}'""")


def _fill(items: list[str]) -> Any:
    """Returns one value for all columns, or a dict by column."""
    if len(items) == 1 and "=" not in items[0]:
        return _value(items[0])
    if not all("=" in item for item in items):
        raise core.ArgumentError(
            "--fill takes either one VALUE for all columns, or COLUMN=VALUE each time, not "
            f"{items}."
        )
    return {name: _value(value) for name, _, value in (item.partition("=") for item in items)}


def _value(text: str) -> Any:
    """Reads a number, a bool, a list or a quoted string as JSON does. Anything else is text."""
    try:
        return json.loads("NaN" if text == "nan" else text)
    except ValueError:
        return text
