"""`feedline data convert`: makes a TFDS dataset of images, tables, TFRecords or a Hugging Face dataset."""

import argparse
import json
import re
import sys
from typing import Any

from feedline import core, tfds_source
from feedline.cli import _describe
from feedline.cli._status import Status
from feedline.cli._text import counted, print_json, printable

# Options that only some kinds of input take. Each is passed on only if the user gave it.
_OPTIONS = (
    *("class_names", "columns", "fill", "dtypes", "separator"),
    *("decimal", "header", "encoding", "quoted"),
)

# The library's messages name Python arguments, which the command shows as its own flags.
_AS_FLAGS = {
    "skip_bad=True": "--skip_bad",
    "overwrite=True": "--overwrite",
    "quoted=False": "--no_quoted",
    "class_names=[]": "--class_names ''",
}


def add_arguments(command: argparse.ArgumentParser) -> None:
    """Adds the arguments that only this command has."""
    add = command.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="the data to convert: a folder, a file, a glob or a URL",
    )
    add("--name", required=True, help="the name of the new dataset: name[/config][:version]")
    add(
        "--data_dir",
        help="the folder to write the dataset under (default: $TFDS_DATA_DIR or ~/tensorflow_datasets)",
    )
    add(
        "--splits",
        type=_shares,
        help="divide the training data at random into these splits, as in train=80,test=20",
    )
    add("--seed", type=int, default=0, help="the seed for shuffling and for --splits (default: 0)")
    add("--no_shuffle", action="store_true", help="keep the examples in the order of the input")
    add(
        "--skip_bad",
        action="store_true",
        help="skip and list unreadable files and examples instead of failing",
    )
    add("--overwrite", action="store_true", help="replace the dataset if this version exists")
    add(
        "--num_shards",
        type=int,
        help="the number of files for each split (default: one for every 256 MiB)",
    )
    add(
        "--kind",
        choices=["images", "tables", "records", "huggingface"],
        help="the kind of input (default: detected from the file names)",
    )
    add(
        "--class_names",
        type=_names,
        metavar="A,B",
        help="for images, the classes in the order of their labels, or '' for no labels (default: the "
        "subfolders' names, sorted)",
    )
    add = command.add_argument_group("options for tables").add_argument
    add(
        "--columns",
        type=_names,
        metavar="A,B",
        help="the columns to keep (default: all); also for Hugging Face datasets",
    )
    add(
        "--fill",
        action="append",
        metavar="[COLUMN=]VALUE",
        help="the value that replaces missing ones, in all columns or in one; may be repeated; "
        "also for Hugging Face datasets",
    )
    add(
        "--dtypes",
        type=_pairs,
        metavar="COLUMN=DTYPE,...",
        help="override the types of columns, as in zip=string,x=float32",
    )
    add(
        "--separator",
        type=_character,
        help="the character between CSV cells, such as ';' or '\\t' (default: detected)",
    )
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark in CSV: '.' or ',' (default: detected)",
    )
    add(
        "--header",
        type=_header,
        metavar="LINE|A,B",
        help="the line number of the CSV header, or the column names if there is no header (default: "
        "detected)",
    )
    add(
        "--encoding",
        help="the text encoding, such as shift_jis (default: UTF-8, UTF-16 or Windows-1252)",
    )
    add(
        "--no_quoted",
        dest="quoted",
        action="store_const",
        const=False,
        help="treat double quotes in CSV as ordinary characters",
    )


def run(arguments: argparse.Namespace) -> Status:
    """Converts, and prints what was written."""
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    if "fill" in options:
        options["fill"] = _fill(options["fill"])
    try:
        done = tfds_source.convert_dataset(
            arguments.inputs,
            arguments.name,
            arguments.data_dir,
            kind=arguments.kind,
            splits=arguments.splits,
            shuffle=not arguments.no_shuffle,
            seed=arguments.seed,
            skip_bad=arguments.skip_bad,
            num_shards=arguments.num_shards,
            overwrite=arguments.overwrite,
            storage_options=arguments.storage_options,
            **options,
        )
    except core.FeedlineError as error:
        error.args = (printable(_with_flags(str(error))),)
        raise
    for problem in done.skipped:
        print(printable(f"feedline: skipped {problem}"), file=sys.stderr)
    described = _describe.dataset(done.info)
    if arguments.json:
        print_json(described | {"skipped": done.skipped})
        return Status.FINE
    print(printable(_describe.as_text(described)))
    total = counted(done.info.splits.total_num_examples, "example")
    skipped = f", and skipped {len(done.skipped):,}" if done.skipped else ""
    print(printable(f"\nWrote {total} to {done.info.data_dir}{skipped}."))
    return Status.FINE


def _with_flags(message: str) -> str:
    for argument, flag in _AS_FLAGS.items():
        message = message.replace(argument, flag)
    message = re.sub(r"(?<= )(fill|dtypes)=\{'([^']*)': ([^{}]*)\}", r"--\1 \2=\3", message)
    message = re.sub(
        r"(?<= )(kind|separator|decimal|encoding|header)=(?=['\"\d])", r"--\1 ", message
    )
    return re.sub(rf"(?<= )({'|'.join(_OPTIONS)})=(?=[ ,.]|$)", r"--\1", message)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _pairs(text: str) -> dict[str, str]:
    pairs = [item.rpartition("=") for item in _names(text)]
    found = {name.strip(): value.strip() for name, _, value in pairs}
    if "" in found or len(found) < len(pairs):
        raise argparse.ArgumentTypeError(
            f"expected NAME=VALUE,... with each name once, not {text!r}"
        )
    return found


def _shares(text: str) -> dict[str, float]:
    try:
        return {name: float(share.removesuffix("%")) for name, share in _pairs(text).items()}
    except (ValueError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(
            f"expected shares such as train=80,test=20, not {text!r}"
        ) from None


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
