"""`feedline lightcurves`: prepares light curves for `wavenet_input`."""

import argparse
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from feedline import wavenet_input
from feedline.cli._commands import Group
from feedline.cli._status import Status
from feedline.cli._text import counted, printable

_MOST_CHOICES_LISTED = 10


def add_commands(groups: Any) -> None:
    """Adds the group to the command line."""
    group = Group(groups, "lightcurves", "prepare light curves for training")
    summary = (
        "convert FITS, CSV, IPAC and ECSV light curves to TFRecords, one for each star and band"
    )
    command = group.add("convert", _convert, summary)
    add = command.add_argument
    add("files", nargs="+", metavar="FILE", help="a file, a glob, or a folder to search")
    add(
        "--output",
        required=True,
        metavar="PREFIX",
        help="the start of the output files' names, which are PREFIX-00000-of-00001 and so on",
    )
    add(
        "--num_shards",
        type=int,
        metavar="N",
        help="the number of files for each split (default: one for every 500 stars)",
    )
    plot = "plot the first eight light curves to FILE (PREFIX.png if no FILE is given)"
    add("--plot", nargs="?", const="", metavar="FILE", help=plot)
    add(
        "--skip_bad",
        action="store_true",
        help="skip and list files that cannot be used, instead of stopping",
    )
    add(
        "--workers",
        type=int,
        metavar="N",
        help="the number of worker processes (default: one for each core, if the job is large)",
    )
    _add_reading(command.add_argument_group("reading the files").add_argument)
    _add_recipe(command.add_argument_group("preparing the flux").add_argument)


def _add_reading(add: Callable[..., object]) -> None:
    add("--time_column", metavar="NAME", help="the column of times: its name, or its number from 1")
    add(
        "--flux_column",
        metavar="NAME",
        help="the column of fluxes or magnitudes: its name or number (default in FITS files: PDCSAP_FLUX)",
    )
    add(
        "--star_column",
        metavar="NAME",
        help="the column that identifies the star, in a file with several, or none",
    )
    add(
        "--band_column",
        metavar="NAME",
        help="the column that identifies the band, in a file with several, or none",
    )
    add("--band", metavar="NAME", help="keep only this band")
    add(
        "--magnitudes",
        action=argparse.BooleanOptionalAction,
        help="whether the flux column holds magnitudes (default: as its header says)",
    )
    add(
        "--time_unit",
        metavar="UNIT",
        help="the unit of the times, such as s, min, h or d (default: from the header, or else d)",
    )
    decimal = "the decimal mark, '.' or ',', for CSV files in which it is ambiguous"
    add("--decimal", choices=[".", ","], metavar="MARK", help=decimal)
    add(
        "--quality_bitmask",
        type=bits,
        default=-1,
        metavar="BITS",
        help="the quality flags that mask a row: a number, all, or lightkurve's none, default, hard or "
        "hardest (default: all, or none with the recipe astrowavenet)",
    )


def _add_recipe(add: Callable[..., object]) -> None:
    switch = argparse.BooleanOptionalAction
    add(
        "--recipe",
        choices=["plain", "astrowavenet"],
        default="plain",
        help="a preset that other flags override. plain, the default, only normalises the flux by its "
        "median. astrowavenet also sets --quality_bitmask=none --clip_above=5 --clip_lowest=20 "
        "--divide_by_sigma --by_cadence_no --float32 --split=80,10,10",
    )
    add(
        "--clip_above",
        type=float,
        metavar="SIGMAS",
        help="clip the flux at this many sigma above the median; 0 turns it off",
    )
    add(
        "--clip_below",
        type=float,
        metavar="SIGMAS",
        help="clip the flux at this many sigma below the median; 0 turns it off",
    )
    add("--clip_lowest", type=int, metavar="N", help="raise the N lowest values to the next lowest")
    add(
        "--divide_by_sigma",
        action=switch,
        help="divide the flux by sigma, which is 1.4826 times its median absolute deviation",
    )
    add("--by_cadence_no", action=switch, help="fill gaps by cadence number, and store cadence_no")
    add("--float32", action=switch, help="compute the flux in float32, as AstroWaveNet does")
    add(
        "--split",
        type=shares,
        metavar="80,10,10",
        help="split the stars into train, val and test in these proportions, or give none for no split",
    )
    add("--invert", action=switch, help="mirror each quarter's flux about its median")
    scramble = "reorder Kepler's quarters into one of the mission's scrambled orders"
    add("--scramble", type=str.upper, choices=["SCR1", "SCR2", "SCR3"], help=scramble)
    add(
        "--cadence",
        type=float,
        metavar="MINUTES",
        help="average the rows into steps of this length",
    )
    gap = "fill a gap in time with at most N masked steps (default: 5000)"
    add("--max_gap", type=int, default=5000, metavar="N", help=gap)


def bits(text: str) -> int | str:
    """Reads a name, or a number in any base. argparse names this function when it cannot."""
    if text.isalpha():
        return text.lower()
    return "all" if int(text, 0) == -1 else int(text, 0)


def shares(text: str) -> tuple[float, ...]:
    """Reads "80,10,10", "80/10/10" or "none"."""
    return () if text == "none" else tuple(map(float, text.replace("/", ",").split(",")))


def _given(arguments: argparse.Namespace, options: Any) -> dict[str, Any]:
    """Returns the flags that were given for the attributes of a class of options."""
    values = {each.name: getattr(arguments, each.name) for each in dataclasses.fields(options)}
    return {name: value for name, value in values.items() if value is not None}


def _convert(arguments: argparse.Namespace) -> Status:
    options = wavenet_input.ReadOptions(**_given(arguments, wavenet_input.ReadOptions))
    changes = _given(arguments, wavenet_input.Recipe)
    del changes["quality_bitmask"]  # It is passed in the ReadOptions.
    plot = f"{arguments.output}.png" if arguments.plot == "" else arguments.plot
    logging.getLogger("matplotlib").setLevel(logging.WARNING)
    done = wavenet_input.convert_light_curves(
        arguments.files,
        arguments.output,
        options,
        num_shards=arguments.num_shards,
        max_gap=arguments.max_gap,
        plot=plot,
        recipe=wavenet_input.Recipe.named(arguments.recipe, **changes),
        skip_bad=arguments.skip_bad,
        workers=arguments.workers,
    )
    for line in [*_summary(done), *done.paths, *filter(None, [plot])]:
        print(printable(line))
    return Status.FINE


def _summary(done: wavenet_input.Conversion) -> Iterator[str]:
    yield (
        f"Converted {counted(done.stars, 'light curve' if done.bands else 'star')} from "
        f"{counted(done.files, 'file')}: {counted(done.steps, 'step')}, "
        f"{done.masked / done.steps:.1%} of them masked."
    )
    for columns, files in [*done.columns.items()][:_MOST_CHOICES_LISTED]:
        yield f"Columns of {counted(files, 'file')}: {columns}."
    if others := sum([*done.columns.values()][_MOST_CHOICES_LISTED:]):
        yield f"Other columns were read in {counted(others, 'more file')}."
    yield f"Read {counted(done.rows, 'row')}, and dropped {_listed(done.dropped) or 'none'}."
    yield f"Masked steps: {_listed(done.masked_by) or 'none'}."
    for title, sizes in (("Bands", done.bands), ("Splits", done.split_sizes)):
        if sizes:
            yield f"{title}: {', '.join(f'{size:,} in {name}' for name, size in sizes.items())}."
    if done.skipped:
        yield f"Skipped {counted(len(done.skipped), 'file')}, entirely or in part:"
        for path, cause in done.skipped.items():
            yield f"  {cause}" if path in cause else f"  {path}: {cause}"


def _listed(reasons: Mapping[str, int]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in reasons.items())
