"""Converts light curve files to the records that `KeplerLightCurves` reads."""

import collections
import contextlib
import dataclasses
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence

from feedline import core, records, storage
from feedline.wavenet_input.lightcurves import _jobs, _plan, _plot
from feedline.wavenet_input.lightcurves._light_curve import LightCurve
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves._recipe import SPLITS, Recipe
from feedline.wavenet_input.lightcurves._segment import RowCounts
from feedline.wavenet_input.lightcurves._stages import Series, Stages
from feedline.wavenet_input.lightcurves.formats import _open

# Rough costs on one core, in seconds. They only decide how the work is divided among processes.
_PER_FILE, _PER_BYTE, _PER_URL = 1.5e-3, 7e-9, 0.1
_PER_STAR, _PER_ROW = 7e-4, 1.5e-7


@dataclasses.dataclass(frozen=True)
class Conversion:
    """A summary of what `convert_light_curves` read and wrote.

    Attributes:
        paths: The paths of all the shards that were written.
        files: The number of input files that were used.
        stars: The number of records. Each band of a star has its own record.
        steps: The total number of time steps in the records.
        masked: The number of those time steps that are masked.
        rows: The number of rows of data that were read.
        columns: For each choice of columns, the number of files that were read with it.
        dropped: For each reason, the number of rows that were not stored.
        masked_by: For each reason, the number of masked time steps.
        bands: The number of records in each named band.
        splits: The shards of `"train"`, `"val"` and `"test"`, if the recipe splits the stars.
        split_sizes: The number of records in each split.
        skipped: With `skip_bad`, the problem with each file that was left out, entirely or in part.
    """

    paths: tuple[str, ...]
    files: int
    stars: int
    steps: int
    masked: int
    rows: int = 0
    columns: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)
    dropped: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)
    masked_by: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)
    bands: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)
    splits: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict, hash=False)
    split_sizes: Mapping[str, int] = dataclasses.field(default_factory=dict, hash=False)
    skipped: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)


def convert_light_curves(
    files: Sequence[storage.Path],
    output: storage.Path,
    options: ReadOptions | None = None,
    *,
    num_shards: int | None = None,
    max_gap: int = 5000,
    plot: storage.Path | None = None,
    progress: Callable[[int, int], object] | None = None,
    recipe: Recipe | str = "plain",
    skip_bad: bool = False,
    workers: int | None = None,
) -> Conversion:
    """Converts light curve files to TFRecords, with one record for each star and band.

    Args:
        files: FITS, CSV, IPAC and ECSV files, which may be gzipped. Globs and folders are searched.
        output: The start of the shards' names. They are `<output>-00000-of-00001` and so on, or
            with splits `<output>-train-00000-of-00001`. Earlier shards with such names are removed.
        options: How to read the files. By default this is detected from each file.
        num_shards: The number of shards for each split. By default one for every 500 stars.
        max_gap: The most masked time steps that fill one gap in time. The default is about one
            Kepler quarter. It does not limit gaps that are filled by cadence number.
        plot: A `.png`, `.svg` or `.pdf` file in which to plot the first eight light curves.
        progress: A function that is called with the number of finished stars and the total.
        recipe: How the flux is prepared: a `Recipe`, `"plain"` or `"astrowavenet"`.
        skip_bad: Whether to skip files that cannot be used, and list them in the result.
        workers: The number of worker processes, or 0 for none. By default up to one for each processor,
            unless the job is small.

    Returns:
        The paths of the shards, and counts of what was read, dropped and masked.

    Raises:
        DataError: If a file cannot be used and `skip_bad` is false, or if no light curve is left.
            No shard is written in that case.
    """
    prefix = storage.local_path(output)
    if os.path.isdir(prefix) or os.fspath(output).endswith("/"):
        raise core.ArgumentError(
            f"{output} is a folder. Give the start of the shards' names, such as {prefix}/train."
        )
    max_gap = core.as_integer("max_gap", max_gap, 0)
    num_shards = None if num_shards is None else core.as_integer("num_shards", num_shards, 1)
    workers = None if workers is None else core.as_integer("workers", workers, 0)
    plot = plot and _plot.checked_path(plot)
    recipe = recipe if isinstance(recipe, Recipe) else Recipe.named(recipe)
    options = options or ReadOptions()
    if options.quality_bitmask == -1:
        options = dataclasses.replace(options, quality_bitmask=recipe.quality_bitmask)
    paths, counts, found = _find(files), RowCounts(), []
    with _scratch(prefix) as folder:
        stages = Stages(folder, options, recipe, max_gap, skip_bad)
        read = _jobs.in_order(stages.read, paths, sum(map(_cost, paths)), workers, counts)
        with contextlib.closing(read), core.progress("Reading", len(paths), "files") as advance:
            for segments in read:
                found.append(segments)
                advance(1)
        splits = _plan.splits_of(found, stages, _plot.MOST_STARS if plot else 0)
        shards = {
            name: _plan.shards_of(f"{prefix}-{name}" if name else prefix, series, num_shards)
            for name, series in splits.items()
        }
        written = _write(prefix, shards, stages, workers, counts, progress)
    if plot and (drawn := [(each.name, curve) for _, each, curve in written if curve]):
        _plot.draw(drawn, os.fspath(plot), in_sigma=recipe.divide_by_sigma)
    sizes = collections.Counter(split for split, _, _ in written)
    bands = collections.Counter(str(each.labels.get("band", "")) for _, each, _ in written)
    return Conversion(
        tuple(itertools.chain(*shards.values())),
        files=len(paths) - len(counts.skipped),
        stars=len(written),
        steps=counts.steps,
        masked=counts.masked.total(),
        rows=counts.rows,
        columns=dict(counts.columns.most_common()),
        dropped=dict(+counts.dropped),
        masked_by=dict(+counts.masked),
        bands={band: count for band, count in bands.items() if band},
        splits={name: tuple(paths) for name, paths in shards.items() if name},
        split_sizes={name: sizes[name] for name in shards if name},
        skipped=counts.skipped,
    )


def _cost(path: str) -> float:
    try:
        return _PER_FILE + _PER_BYTE * os.path.getsize(path)
    except OSError:
        return _PER_URL


def _write(
    prefix: str,
    shards: Mapping[str, Mapping[str, list[Series]]],
    stages: Stages,
    workers: int | None,
    counts: RowCounts,
    progress: Callable[[int, int], object] | None,
) -> list[tuple[str, Series, LightCurve | None]]:
    """Replaces any earlier shards. Returns each record's split, series and any curve to be drawn."""
    flat = [(name, *shard) for name, paths in shards.items() for shard in paths.items()]
    every = [each for _, _, series in flat for each in series]
    if not every:
        raise _nothing_left(stages, counts)
    cost, written, seen = _PER_STAR * len(every) + _PER_ROW * counts.rows, [], itertools.count(1)
    made = _jobs.in_order(stages.record, every, cost, workers, counts)
    with (
        contextlib.closing(made),
        storage.replacing([path for _, path, _ in flat], _shards_of(prefix)) as partials,
        core.progress("Converting", len(every), "stars") as advance,
    ):
        for (split, _, series), partial in zip(flat, partials, strict=True):
            with records.Writer(partial, compression=None) as writer:
                for each, (record, curve) in zip(series, made, strict=False):
                    if record is not None:
                        writer.write(record)
                        written.append((split, each, curve))
                    advance(1)
                    if progress:
                        progress(next(seen), len(every))
        if not written:
            raise _nothing_left(stages, counts)
    return written


def _shards_of(prefix: str) -> list[str]:
    folder, name = os.path.split(prefix)
    shard = re.compile(rf"{re.escape(name)}(-({'|'.join(SPLITS)}))?-\d{{5}}-of-\d{{5}}")
    return [
        os.path.join(folder, each) for each in storage.list_folder(folder) if shard.fullmatch(each)
    ]


def _nothing_left(stages: Stages, counts: RowCounts) -> core.DataError:
    cause = next(iter(counts.skipped.values()), "Each row is missing, flagged or only a limit.")
    if counts.rows and counts.dropped["of other bands"] == counts.rows:
        cause = f"No row is in the band {stages.options.band!r}. Without --band, all are converted."
    return core.DataError(f"No light curve is left to write. {cause}")


def _find(files: Sequence[storage.Path]) -> list[str]:
    paths = []
    for path in map(storage.as_path, [files] if isinstance(files, str | os.PathLike) else files):
        if storage.kind(path) != "folder":
            paths += [path] if storage.kind(path) else records.expand(path)
        elif found := _search(path):
            paths += found
        else:
            raise core.NotFoundError(f"The folder {path} holds no FITS, CSV, IPAC or ECSV file.")
    if not paths:
        raise core.ArgumentError("No light curve file was given.")
    return list({storage.identity(path): path for path in paths}.values())


def _search(folder: str) -> list[str]:
    from feedline.formats import folders  # Slow to import, and the workers do not need it.

    names = (file.stored for file in folders.Listing().files_under(folder))
    return [storage.join(folder, name) for name in names if name.lower().endswith(_open.SUFFIXES)]


def _scratch(prefix: str) -> "tempfile.TemporaryDirectory[str]":
    """Makes a hidden folder beside the output, because the system's temporary folder may be in RAM."""
    storage.require_abilities(parent := os.path.dirname(prefix))
    with core.storage_errors("write", parent):
        os.makedirs(parent, exist_ok=True)
        return tempfile.TemporaryDirectory(storage.PARTIAL_SUFFIX, ".", parent, True)
