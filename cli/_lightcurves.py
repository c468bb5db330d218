"""`feedline lightcurves`: prepares light curves for `wavenet_input`."""

import argparse
import logging
from typing import Any

from feedline import wavenet_input
from feedline.cli._commands import Group
from feedline.cli._progress import count_progress
from feedline.cli._status import Status
from feedline.cli._text import counted, printable


def add_commands(groups: Any) -> None:
    """Adds the group to the command line."""
    group = Group(groups, "lightcurves", "prepare light curves for training")
    summary = "convert Kepler, K2 and TESS FITS files and CSV files to a record for each star"
    add = group.add("convert", _convert, summary).add_argument
    add("files", nargs="+", metavar="FILE", help="a file, a glob, or a folder to search")
    add("--output", required=True, metavar="PREFIX", help="the shards are PREFIX-00000-of-00001...")
    add("--num_shards", type=int, help="default: one for every 500 stars")
    add(
        "--plot",
        nargs="?",
        const="",
        metavar="FILE",
        help="draw the first stars (default: PREFIX.png)",
    )
    add("--time_column", metavar="NAME", help="its name, or in a CSV file its number from 1")
    add("--flux_column", metavar="NAME", help="likewise (default in FITS files: PDCSAP_FLUX)")
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="'.' or ',', where a CSV file leaves it open",
    )
    add(
        "--quality_bitmask",
        type=bits,
        default=-1,
        metavar="BITS",
        help="the flags that mask a cadence (default: all)",
    )
    add(
        "--max_gap", type=int, default=5000, help="the most masked steps in one gap (default: 5000)"
    )


def bits(text: str) -> int:
    """Reads a number in any base. argparse names this function when it cannot."""
    return int(text, 0)


def _convert(arguments: argparse.Namespace) -> Status:
    options = wavenet_input.ReadOptions(
        arguments.time_column, arguments.flux_column, arguments.decimal, arguments.quality_bitmask
    )
    plot = f"{arguments.output}.png" if arguments.plot == "" else arguments.plot
    logging.getLogger("matplotlib").setLevel(logging.WARNING)
    with count_progress("Converting", "star") as progress:
        done = wavenet_input.convert_light_curves(
            arguments.files,
            arguments.output,
            options,
            num_shards=arguments.num_shards,
            max_gap=arguments.max_gap,
            plot=plot,
            progress=progress,
        )
    print(
        f"Converted {counted(done.stars, 'star')} from {counted(done.files, 'file')}: "
        f"{counted(done.steps, 'step')}, {done.masked / done.steps:.1%} of them masked."
    )
    for path in [*done.paths, *filter(None, [plot])]:
        print(printable(path))
    return Status.FINE
