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

# Those that only some kinds of input take, and that are passed on only if they were given.
_OPTIONS = (
    *("class_names", "columns", "fill", "dtypes", "separator"),
    *("decimal", "header", "encoding", "quoted"),
)

# The library's messages name its arguments, and here each has a flag.
_AS_FLAGS = {
    "skip_bad=True": "--skip_bad",
    "overwrite=True": "--overwrite",
    "quoted=False": "--no_quoted",
    "class_names=[]": "--class_names ''",
}


def add_arguments(command: argparse.ArgumentParser) -> None:
    """Adds the arguments of this command alone."""
    add = command.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a folder, a file, a glob or a URL")
    add("--name", required=True, help="of the new dataset: name[/config][:version]")
    add("--data_dir", help="where to write it (default: $TFDS_DATA_DIR or ~/tensorflow_datasets)")
    add("--splits", type=_shares, help="divide the training data, as in train=80,test=20")
    add("--seed", type=int, default=0, help="decides the shuffle and the division (default: 0)")
    add("--no_shuffle", action="store_true", help="keep the order of the input")
    add("--skip_bad", action="store_true", help="leave out bad files and examples, and list them")
    add("--overwrite", action="store_true", help="replace the dataset if this version exists")
    add("--num_shards", type=int, help="of each split (default: one for every 256 MiB)")
    add(
        "--kind",
        choices=["images", "tables", "records", "huggingface"],
        help="what the input is (default: the files' names decide)",
    )
    add("--class_names", type=_names, metavar="A,B", help="of images, in order; '' for no labels")
    add = command.add_argument_group("tables").add_argument
    add("--columns", type=_names, metavar="A,B", help="those to keep (default: all)")
    add(
        "--fill",
        action="append",
        metavar="[COLUMN=]VALUE",
        help="what stands in for a missing value; may be repeated",
    )
    add("--dtypes", type=_pairs, metavar="COLUMN=DTYPE,...", help="such as zip=string,x=float32")
    add("--separator", type=_character, help=r"between cells, such as ';' or '\t'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    add("--header", type=_header, metavar="LINE|A,B", help="its line, or names if there is none")
    add("--encoding", help="of the text, such as shift_jis")
    add(
        "--no_quoted",
        dest="quoted",
        action="store_const",
        const=False,
        help="take double quotes for ordinary characters",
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
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE,... with each name once")
    return found


def _shares(text: str) -> dict[str, float]:
    try:
        return {name: float(share.removesuffix("%")) for name, share in _pairs(text).items()}
    except (ValueError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(f"{text!r} is not like train=80,test=20") from None


def _character(text: str) -> str:
    return "\t" if text == r"\t" else text


def _header(text: str) -> int | list[str]:
    return int(text) if text.isdecimal() else _names(text)


def _fill(items: list[str]) -> Any:
    """Returns one value for all columns, or a dict by column."""
    if len(items) == 1 and "=" not in items[0]:
        return _value(items[0])
    if not all("=" in item for item in items):
        raise core.ArgumentError("--fill is one VALUE for all columns, or COLUMN=VALUE for each.")
    return {name: _value(value) for name, _, value in (item.partition("=") for item in items)}


def _value(text: str) -> Any:
    """Reads a number, a bool, a list or a quoted string as JSON does. Anything else is text."""
    try:
        return json.loads("NaN" if text == "nan" else text)
    except ValueError:
        return text
