"""`feedline data convert`: makes a TFDS dataset of images, tables, TFRecords or a Hugging Face dataset."""

import argparse
import sys

from feedline import tfds_source
from feedline.cli import _describe, _input
from feedline.cli._flags import add_flags, given
from feedline.cli._status import Status
from feedline.cli._text import counted, print_json, printable

_FLAGS = {
    "--data_dir FOLDER": "where to write the dataset (default: $TFDS_DATA_DIR or ~/tensorflow_datasets)",
    "--splits NAME=SHARE,...": "divide the training data at random, as in train=80,test=20",
    "--seed N": "the seed for shuffling and for --splits",
    "--skip_bad": "skip and list unreadable files and examples instead of failing",
    "--overwrite": "replace the dataset if this version exists",
    "--num_shards N": "the number of files for each split (default: one for every 256 MiB)",
}


def add_arguments(command: argparse.ArgumentParser) -> None:
    """Adds the arguments that only this command has."""
    add = command.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a folder, file, glob or URL of any format")
    add("--name", required=True, help="the name of the new dataset: name[/config][:version]")
    add("--no_shuffle", action="store_true", help="keep the examples in the order of the input")
    add_flags(command, tfds_source.convert_dataset, _FLAGS, splits={"type": _shares})


def run(arguments: argparse.Namespace) -> Status:
    """Converts, and prints what was written."""
    done = tfds_source.convert_dataset(
        kind=arguments.format,
        shuffle=not arguments.no_shuffle,
        **given(arguments, tfds_source.convert_dataset),
        **_input.options(arguments),
    )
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


def _shares(text: str) -> dict[str, float]:
    try:
        return {name: float(share.removesuffix("%")) for name, share in _input.pairs(text).items()}
    except (ValueError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(
            f"expected shares such as train=80,test=20, not {text!r}"
        ) from None
