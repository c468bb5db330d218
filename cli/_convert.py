"""`feedline data convert`: makes a TFDS dataset of images, tables, TFRecords or a Hugging Face dataset."""

import argparse
import sys

from feedline import tfds_source
from feedline.cli import _describe, _input
from feedline.cli._status import Status
from feedline.cli._text import counted, print_json, printable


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


def run(arguments: argparse.Namespace) -> Status:
    """Converts, and prints what was written."""
    done = tfds_source.convert_dataset(
        arguments.inputs,
        arguments.name,
        arguments.data_dir,
        kind=arguments.format,
        splits=arguments.splits,
        shuffle=not arguments.no_shuffle,
        seed=arguments.seed,
        skip_bad=arguments.skip_bad,
        num_shards=arguments.num_shards,
        overwrite=arguments.overwrite,
        storage_options=arguments.storage_options,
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
