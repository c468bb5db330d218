"""The flags that say how to open data, which every command that reads data shares."""

import argparse
import contextlib
import json
import re
from typing import Any

from feedline import core, formats, tfds_source
from feedline.cli._flags import add_flags
from feedline.formats import folders

_TABLE_FLAGS = {
    "--columns A,B": "the columns to keep (default: all); also for Hugging Face datasets",
    "--fill [COLUMN=]VALUE": "the value that replaces missing ones, in all columns or in one; may be "
    "repeated; also to convert Hugging Face datasets",
    "--dtypes COLUMN=DTYPE,...": "override the types of columns, as in zip=string,x=float32",
    "--separator CHARACTER": "the character between CSV cells, such as ';' or '\\t' (default: detected)",
    "--decimal MARK": "the decimal mark in CSV: '.' or ',' (default: detected)",
    "--header LINE|A,B": "the line number of the CSV header, or the column names if there is no header "
    "(default: detected)",
    "--encoding NAME": "the text encoding, such as shift_jis (default: UTF-8, UTF-16 or Windows-1252)",
}

# Options that only some formats take. Each is passed on only if the user gave it.
_OPTIONS = ("class_names", "quoted", *(usage.split()[0][2:] for usage in _TABLE_FLAGS))

# The library's messages name Python arguments, which the command shows as its own flags.
_AS_FLAGS = {
    "skip_bad=True": "--skip_bad",
    "overwrite=True": "--overwrite",
    "quoted=False": "--no_quoted",
    "class_names=[]": "--class_names ''",
}


PATHS = "the name of a TFDS dataset, or a folder, file, glob or URL of any format"

FLAGS = ("format", "storage_options", *_OPTIONS)


def add_arguments(command: argparse.ArgumentParser) -> None:
    """Adds the flags."""
    add = command.add_argument_group("options for the input").add_argument
    add(
        "--format",
        "--kind",
        choices=[each.name for each in tfds_source.FORMATS if each.name != "memory"],
        help="the format of the input (default: detected)",
    )
    add(
        "--storage_options",
        metavar="JSON",
        type=_json_object,
        help="""fsspec's options for URLs, such as '{"anon": true}' for a public bucket""",
    )
    add(
        "--class_names",
        type=_names,
        metavar="A,B",
        help="for images, the classes in the order of their labels, or '' for no labels (default: the "
        "subfolders' names, sorted)",
    )
    group = command.add_argument_group("options for tables")
    add_flags(
        group,
        formats.TableSource,
        _TABLE_FLAGS,
        columns={"type": _names},
        fill={"action": "append"},
        dtypes={"type": pairs},
        separator={"type": _character},
        header={"type": _header},
    )
    summary = "treat double quotes in CSV as ordinary characters"
    group.add_argument(
        "--no_quoted", dest="quoted", action="store_const", const=False, help=summary
    )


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
    given = {
        name: value for name in _OPTIONS if (value := getattr(arguments, name, None)) is not None
    }
    return given | ({"fill": _fill(given["fill"])} if "fill" in given else {})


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
    for argument, flag in _AS_FLAGS.items():
        message = message.replace(argument, flag)
    message = re.sub(r"(?<= )(fill|dtypes)=\{'([^']*)': ([^{}]*)\}", r"--\1 \2=\3", message)
    message = re.sub(
        r"(?<= )(kind|format|separator|decimal|encoding|header)=(?=['\"\d])", r"--\1 ", message
    )
    return re.sub(rf"(?<= )({'|'.join(_OPTIONS)})=(?=[ ,.]|$)", r"--\1", message)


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


def _json_object(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(text), dict):
            return found
    # The text may hold a secret, so it is not repeated.
    raise argparse.ArgumentTypeError("""it must be a JSON object, such as '{"anon": true}'""")


def _character(text: str) -> str:
    return "\t" if text == r"\t" else text


def _header(text: str) -> int | list[str]:
    return int(text) if text.isdecimal() else _names(text)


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
