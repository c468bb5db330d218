"""`feedline lightcurves`: prepares light curves for `wavenet_input`."""

import argparse
from collections.abc import Iterator, Mapping
from typing import Any

from feedline import core
from feedline.cli._commands import Group, Status
from feedline.cli._flags import add_flags, given
from feedline.cli._input import with_flags
from feedline.cli._text import counted, show
from feedline.wavenet_input import Conversion, ReadOptions, Recipe, convert_light_curves

_MOST_CHOICES_LISTED = 10

_CONVERTING = {
    "--output PREFIX": "the start of the output files' names, which are PREFIX-00000-of-00001 and so on",
    "--num_shards N": "the number of files for each split (default: one for every 500 stars)",
    "--plot FILE": "plot the first eight light curves to FILE (PREFIX.png if no FILE is given)",
    "--skip_bad": "skip and list files that cannot be used, instead of stopping",
    "--workers N": "the number of worker processes (default: up to one for each core, as the job needs)",
    "--max_gap N": "fill a gap in time with at most N masked steps",
}
_READING = {
    "--time_column NAME": "the column of times: its name, or its number from 1",
    "--flux_column NAME": "the column of fluxes or magnitudes: its name or number (default in FITS "
    "files: as in lightkurve)",
    "--star_column NAME": "the column that identifies the star, in a file with several, or none",
    "--band_column NAME": "the column that identifies the band, in a file with several, or none",
    "--band NAME": "keep only this band",
    "--[no-]magnitudes": "whether the flux column holds magnitudes (default: as its header says)",
    "--time_unit UNIT": "the unit of the times, such as s, min, h or d (default: from the header, or "
    "else d)",
    "--decimal MARK": "the decimal mark, '.' or ',', for CSV files in which it is ambiguous",
    "--encoding NAME": "the encoding of text files, such as cp1252 or utf-16 (default: UTF-8)",
    "--quality_bitmask BITS": "the quality flags that mask a row: a number, all, or lightkurve's "
    "none, default, hard or hardest (default: all, or none with the recipe astrowavenet)",
}
_PRESETS = (
    "a preset that other flags override. plain, the default, only normalises the flux by its median. "
    "astrowavenet also sets --quality_bitmask=none --clip_above=5 --clip_lowest=20 --divide_by_sigma "
    "--by_cadence_no --float32 --split=80,10,10"
)
_PREPARING = {
    "--clip_above SIGMAS": "clip the flux at this many sigma above the median; 0 turns it off",
    "--clip_below SIGMAS": "clip the flux at this many sigma below the median; 0 turns it off",
    "--clip_lowest N": "raise the N lowest values to the next lowest",
    "--[no-]divide_by_sigma": "divide the flux by sigma, which is 1.4826 times its median absolute "
    "deviation",
    "--[no-]by_cadence_no": "fill gaps by cadence number, and store cadence_no",
    "--[no-]float32": "compute the flux in float32, as AstroWaveNet does",
    "--split 80,10,10": "split the stars into train, val and test in these proportions, or give none "
    "for no split",
    "--[no-]invert": "mirror each quarter's flux about its median",
    "--scramble": "reorder Kepler's quarters into one of the mission's scrambled orders",
    "--cadence MINUTES": "average the rows into steps of this length",
}


def add_commands(groups: Any) -> None:
    """Adds the group to the command line."""
    group = Group(groups, "lightcurves", "prepare light curves for training")
    summary = (
        "convert FITS, CSV, IPAC and ECSV light curves to TFRecords, one for each star and band"
    )
    parser = group.add("convert", _convert, summary)
    files = "a file, a glob, or a folder to search"
    parser.add_argument("files", nargs="+", metavar="FILE", help=files)
    special: dict[str, Any] = {
        "output": {"required": True},
        "plot": {"nargs": "?", "const": ""},
        "decimal": {"choices": [".", ","]},
        "quality_bitmask": {"type": bits},
        "split": {"type": shares},
        "scramble": {"type": str.upper, "choices": ["SCR1", "SCR2", "SCR3"]},
    }
    add_flags(parser, convert_light_curves, _CONVERTING, **special)
    add_flags(parser.add_argument_group("reading the files"), ReadOptions, _READING, **special)
    flux = parser.add_argument_group("preparing the flux")
    flux.add_argument("--recipe", choices=["plain", "astrowavenet"], default="plain", help=_PRESETS)
    add_flags(flux, Recipe, _PREPARING, show_defaults=False, **special)  # They are the preset's.


def bits(text: str) -> int | str:
    """Reads a name, or a number in any base. argparse names this function when it cannot."""
    if text.isalpha():
        return text.lower()
    return "all" if int(text, 0) == -1 else int(text, 0)


def shares(text: str) -> tuple[float, ...]:
    """Reads "80,10,10", "80/10/10" or "none"."""
    return () if text == "none" else tuple(map(float, text.replace("/", ",").split(",")))


def _convert(arguments: argparse.Namespace) -> Status:
    options = given(arguments, convert_light_curves)
    options["recipe"] = Recipe.named(arguments.recipe, **given(arguments, Recipe))
    if options.get("plot") == "":
        options["plot"] = f"{arguments.output}.png"
    try:
        done = convert_light_curves(options=ReadOptions(**given(arguments, ReadOptions)), **options)
    except core.DataError as error:
        raise core.DataError(with_flags(str(error))) from error
    show([*_summary(done), *done.paths, *filter(None, [options.get("plot")])])
    return Status.FINE


def _summary(done: Conversion) -> Iterator[str]:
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
            yield with_flags(f"  {cause}" if path in cause else f"  {path}: {cause}")


def _listed(reasons: Mapping[str, int]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in reasons.items())
