"""Converts light curve files to the records that `KeplerLightCurves` reads."""

import contextlib
import dataclasses
import functools
import gzip
import io
import os
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence

from feedline import core, records, storage
from feedline.wavenet_input.lightcurves import _csv, _fits, _light_curve, _plot
from feedline.wavenet_input.lightcurves._light_curve import LightCurve
from feedline.wavenet_input.lightcurves._segment import ReadOptions, Segment

_SUFFIXES = tuple(
    f".{kind}{packed}" for kind in ("fits", "fit", "csv", "tsv") for packed in ("", ".gz")
)
_LARGEST_FILE = 1 << 30
_STARS_PER_SHARD = 500


@dataclasses.dataclass(frozen=True)
class Conversion:
    """What was written: the shards, and how many stars, steps and masked steps they hold."""

    paths: tuple[str, ...]
    files: int
    stars: int
    steps: int
    masked: int


def convert_light_curves(
    files: Sequence[storage.Path],
    output: storage.Path,
    options: ReadOptions | None = None,
    *,
    num_shards: int | None = None,
    max_gap: int = 5000,
    plot: storage.Path | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Conversion:
    """Writes one record for each star. If any file cannot be used, it writes nothing.

    Args:
        files: FITS and CSV files, gzipped or not; or globs, or folders to search for them.
        output: The shards are `<output>-00000-of-00001` and so on.
        options: How to read the files.
        num_shards: If None, one for every 500 stars.
        max_gap: The most masked steps that fill one gap. The default is about a Kepler quarter.
        plot: An image file in which to draw the first stars.
        progress: Is called with the number of stars that are done, and of all.
    """
    prefix = storage.local_path(output)
    if os.path.isdir(prefix) or os.fspath(output).endswith("/"):
        raise core.ArgumentError(
            f"{output} is a folder. Give the start of the shards' names, such as {prefix}/train."
        )
    max_gap = core.as_integer("max_gap", max_gap, 0)
    plot = plot and _plot.checked_path(plot)
    paths = _find(files)
    # Each file is read twice, so that only one star is in memory at a time.
    read = functools.lru_cache(maxsize=1)(
        functools.partial(_read, options=options or ReadOptions())
    )
    stars = _group(paths, read)
    count = (
        -(-len(stars) // _STARS_PER_SHARD)
        if num_shards is None
        else core.as_integer("num_shards", num_shards, 1)
    )
    shards = [f"{prefix}-{index:05}-of-{count:05}" for index in range(count)]
    drawn: list[LightCurve] = []
    steps = masked = 0
    with _all_or_none(shards) as partials:
        for shard, partial in enumerate(partials):
            with records.Writer(partial, compression=None) as writer:
                for number in range(shard * len(stars) // count, (shard + 1) * len(stars) // count):
                    name, kepler_id, parts = stars[number]
                    curve = _light_curve.join(
                        name, kepler_id, [read(path)[n] for path, n in parts], max_gap
                    )
                    writer.write_example(curve.as_example())
                    steps, masked = steps + len(curve.mask), masked + int((curve.mask == 0).sum())
                    drawn += [curve][: _plot.MOST_STARS - len(drawn)]
                    if progress:
                        progress(number + 1, len(stars))
    if stale := sorted(storage.glob(f"{prefix}-?????-of-?????").keys() - shards):
        warnings.warn(
            f"{stale[0]} is left from an earlier run. A pattern would match it too.", stacklevel=2
        )
    if plot:
        _plot.draw(drawn, os.fspath(plot))
    return Conversion(tuple(shards), len(paths), len(stars), steps, masked)


def _find(files: Sequence[storage.Path]) -> list[str]:
    paths = []
    for path in map(storage.spelled, [files] if isinstance(files, str | os.PathLike) else files):
        if storage.kind(path) != "folder":
            paths += [path] if storage.kind(path) else records.expand(path)
        elif found := list(_search(path)):
            paths += found
        else:
            raise core.NotFoundError(f"The folder {path} holds no FITS or CSV file.")
    if not paths:
        raise core.ArgumentError("No light curve file was given.")
    return list({storage.identity(path): path for path in paths}.values())


def _search(folder: str) -> Iterator[str]:
    for name, is_folder in storage.list_folder(folder).items():
        if name.startswith("."):
            continue
        if is_folder:
            yield from _search(os.path.join(folder, name))
        elif name.lower().endswith(_SUFFIXES):
            yield os.path.join(folder, name)


def _read(path: str, options: ReadOptions) -> list[Segment]:
    content = storage.read_bytes(path, _LARGEST_FILE)
    if content.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(io.BytesIO(content)) as file:
                content = file.read(_LARGEST_FILE + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise core.DataError(f"{path} is a damaged or cut gzip file ({error}).") from error
        if len(content) > _LARGEST_FILE:
            raise core.DataError(
                f"{path} unpacks to more than the limit of {_LARGEST_FILE:,} bytes."
            )
    if content.startswith(b"SIMPLE  ="):
        return [_fits.read_fits(path, content, options)]
    return _csv.read_csv(path, content, options)


def _group(
    paths: list[str], read: Callable[[str], list[Segment]]
) -> list[tuple[str, int, list[tuple[str, int]]]]:
    """Returns each star's name, its number, and its segments as a file and a place in that."""
    parts: dict[tuple[str, int] | str, list[tuple[str, int]]] = {}
    for path in paths:
        for place, segment in enumerate(read(path)):
            parts.setdefault(segment.star or path, []).append((path, place))
    taken = {star[1] for star in parts if isinstance(star, tuple)}
    free = (number for number in range(1, len(parts) + 1) if number not in taken)
    stars = []
    for star, found in parts.items():
        name, number = (
            (os.path.basename(star), next(free))
            if isinstance(star, str)
            else (f"{star[0]} {star[1]}".strip(), star[1])
        )
        if number >= 2**31:
            substitute = next(free)
            warnings.warn(
                f"{name} does not fit the int32 of example_id, so it is stored as {substitute}.",
                stacklevel=3,
            )
            number = substitute
        stars.append((name, number, found))
    return stars


@contextlib.contextmanager
def _all_or_none(paths: list[str]) -> Iterator[list[str]]:
    """Yields hidden names, which become `paths` if the block ends without an error."""
    partials = [storage.partial_name(path) for path in paths]
    try:
        yield partials
        for partial, path in zip(partials, paths, strict=True):
            with core.storage_errors("write", path):
                storage.publish(partial, path)
    finally:
        for partial in partials:
            with contextlib.suppress(OSError):
                os.unlink(partial)
