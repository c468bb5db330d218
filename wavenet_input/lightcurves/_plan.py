"""Decides which records there are, what their ids are, and which shard each goes to."""

import collections
import itertools
import warnings
from collections.abc import Sequence

from feedline import core
from feedline.wavenet_input.lightcurves import _recipe
from feedline.wavenet_input.lightcurves._stages import SegmentOffset, Series
from feedline.wavenet_input.lightcurves._stars import Star

_STARS_PER_SHARD = 500
_ZTF_BANDS, _LEAST_ZTF_ID = {"zg", "zr", "zi"}, 10**14


class Plan:
    """The series that the files hold, in the order in which they first appear."""

    def __init__(self) -> None:
        self._offsets: dict[tuple[Star, str], list[SegmentOffset]] = {}
        self._alone: set[tuple[Star, str]] = set()

    def add(self, segments: Sequence[tuple[Star, str, SegmentOffset]]) -> None:
        """Takes the star, the band and the offset of each segment of one file."""
        for star, band, offset in segments:
            self._offsets.setdefault((star, band), []).append(offset)
        if len(keys := {(star, band) for star, band, _ in segments}) == 1:
            self._alone |= keys

    def refuse_ztf_ids(self) -> None:
        """Raises if the stars go by ZTF's ids, by which one star could land in several splits."""
        numbers = {star.number or 0 for star, band in self._offsets if band in _ZTF_BANDS}
        if sum(number >= _LEAST_ZTF_ID for number in numbers) > 1:
            raise core.DataError(
                "ZTF gives a star another oid in each band and field, so one star could land in "
                "several splits. Add a column that names the star and pass --star_column, or pass "
                "--split none. If each star has only one oid here, pass --star_column oid."
            )

    def splits(self, shares: Sequence[float], drawn: int) -> dict[str, list[Series]]:
        """Returns the series of each split, or all under "". The first few are to be drawn."""
        ids = _ids([*dict.fromkeys(star for star, _ in self._offsets)])
        # Every record has the same labels, so that one schema reads them all.
        named = any(star.label or star.number not in (None, ids[star]) for star in ids)
        banded = any(band for _, band in self._offsets)
        splits: dict[str, list[Series]] = {
            name: [] for name in (_recipe.SPLITS if shares else [""])
        }
        for number, ((star, band), offsets) in enumerate(self._offsets.items()):
            labels: dict[str, int | str] = {"kepler_id": ids[star]}
            labels |= {"name": _storable(star.name)} if named else {}
            labels |= {"band": band} if banded else {}
            name, alone = (
                f"{star.name} in {band}" if band else star.name,
                (star, band) in self._alone,
            )
            split = _recipe.split_of(star.identity, shares) if shares else ""
            splits[split].append(Series(name, labels, offsets, alone, number < drawn))
        if shares:
            _warn_of_namesakes([star for star in ids if star.number is None and not star.label])
        return splits


def shards_of(prefix: str, series: list[Series], count: int | None) -> dict[str, list[Series]]:
    """Returns the series of each shard, by its path."""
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


def _storable(name: str) -> str:
    """A file's name need not be valid text."""
    return name.encode(errors="backslashreplace").decode()


def _warn_of_namesakes(stars: list[Star]) -> None:
    for name, count in collections.Counter(star.identity for star in stars).most_common(1):
        if count > 1:
            warnings.warn(
                f"{count:,} files are called {name!r} and do not name their star, so they all go to "
                "one split. Give each a name of its own.",
                stacklevel=1,
            )
