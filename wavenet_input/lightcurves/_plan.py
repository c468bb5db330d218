"""Decides which records there are, what their ids are, and which shard each goes to."""

import collections
import itertools
import warnings
from collections.abc import Iterable, Sequence

from feedline import core
from feedline.wavenet_input.lightcurves import _recipe
from feedline.wavenet_input.lightcurves._stages import SegmentOffset, Series, Stages
from feedline.wavenet_input.lightcurves._stars import Star

_STARS_PER_SHARD = 500
_ZTF_BANDS, _LEAST_OID = {"zg", "zr", "zi"}, 10**14


def splits_of(
    files: Iterable[Sequence[tuple[Star, str, SegmentOffset]]], stages: Stages, drawn: int
) -> dict[str, list[Series]]:
    """Returns the series of each split, or all under "", in the order in which they first appear.

    Each file gives the star, the band and the offset of its segments. The first series are `drawn`.
    """
    offsets: dict[tuple[Star, str], list[SegmentOffset]] = {}
    alone, shares = set(), stages.recipe.split
    for segments in files:
        for star, band, offset in segments:
            offsets.setdefault((star, band), []).append(offset)
        if len(keys := {(star, band) for star, band, _ in segments}) == 1:
            alone |= keys
    of_ztf = {
        s.number for s, band in offsets if band in _ZTF_BANDS and (s.number or 0) >= _LEAST_OID
    }
    if shares and stages.options.star_column is None and len(of_ztf) > 1:
        raise core.DataError(
            "ZTF gives a star another oid in each band and field, so one star could land in "
            "several splits. Add a column that names the star and pass --star_column, or pass "
            "--split none. If each star has only one oid here, pass --star_column oid."
        )
    ids = _ids([*dict.fromkeys(star for star, _ in offsets)])
    # Every record has the same labels, so that one schema reads them all.
    named = any(star.label or star.number not in (None, ids[star]) for star in ids)
    banded = any(band for _, band in offsets)
    splits: dict[str, list[Series]] = {name: [] for name in (_recipe.SPLITS if shares else [""])}
    for number, ((star, band), stored) in enumerate(offsets.items()):
        labels: dict[str, int | str] = {"kepler_id": ids[star]}
        if named:  # A file's name need not be valid text.
            labels["name"] = star.name.encode(errors="backslashreplace").decode()
        labels |= {"band": band} if banded else {}
        name = f"{star.name} in {band}" if band else star.name
        split = _recipe.split_of(star.identity, shares) if shares else ""
        splits[split].append(Series(name, labels, stored, (star, band) in alone, number < drawn))
    if shares:
        _warn_of_namesakes([star for star in ids if star.number is None and not star.label])
    return splits


def shards_of(prefix: str, series: list[Series], count: int | None) -> dict[str, list[Series]]:
    """Returns the series of each shard, by its path."""
    if not series:
        return {}
    count = count or -(-len(series) // _STARS_PER_SHARD)
    edges = itertools.pairwise(n * len(series) // count for n in range(count + 1))
    return {f"{prefix}-{n:05}-of-{count:05}": series[a:b] for n, (a, b) in enumerate(edges)}


def _ids(stars: list[Star]) -> dict[Star, int]:
    """Returns each star's number, or the next free one if it has none that fits `example_id`."""
    own = {star: star.number for star in stars if star.number is not None and star.number < 2**31}
    free = itertools.filterfalse({*own.values()}.__contains__, itertools.count(1))
    ids = {star: own[star] if star in own else next(free) for star in stars}
    if large := [star for star in stars if star.number is not None and star not in own]:
        warnings.warn(
            f"{large[0].name} does not fit the int32 of example_id, so it is stored as "
            f"{ids[large[0]]}{f', and likewise {len(large) - 1:,} more' if large[1:] else ''}. "
            "The feature 'name' has the whole number.",
            stacklevel=1,
        )
    return ids


def _warn_of_namesakes(stars: list[Star]) -> None:
    for name, count in collections.Counter(star.identity for star in stars).most_common(1):
        if count > 1:
            warnings.warn(
                f"{count:,} files are called {name!r} and do not name their star, so they all go to "
                "one split. Give each a name of its own.",
                stacklevel=1,
            )
