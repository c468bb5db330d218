"""The two jobs of a conversion: reading a file, and making a star's record.

A star's files may come in any order, so its segments are stored on disk between the two jobs.
"""

import contextlib
import dataclasses
import os
import pickle
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from feedline import core, records
from feedline.wavenet_input.lightcurves import _light_curve, _normalise, _read
from feedline.wavenet_input.lightcurves._light_curve import LightCurve
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves._recipe import Recipe
from feedline.wavenet_input.lightcurves._segment import RowCounts, Rows, Segment
from feedline.wavenet_input.lightcurves._stars import Star
from feedline.wavenet_input.lightcurves.formats import _open

# The process that stored a segment, and where in that process's file it starts.
SegmentOffset = tuple[int, int]

_ALL_MASKED = "each is missing, flagged or only a limit."


class Series(NamedTuple):
    """What becomes one record.

    Attributes:
        name: Its star and band, for messages.
        labels: The features that say which it is.
        offsets: Where its segments are stored.
        alone: Whether some file holds this series and no other.
        drawn: Whether it is wanted for the plot.
    """

    name: str
    labels: dict[str, int | str]
    offsets: list[SegmentOffset]
    alone: bool
    drawn: bool


@dataclasses.dataclass(frozen=True)
class Stages:
    """The settings of a conversion, and the folder in which its segments are stored."""

    folder: str
    options: ReadOptions
    recipe: Recipe
    max_gap: int
    skip_bad: bool

    def read(self, path: str) -> tuple[list[tuple[Star, str, SegmentOffset]], RowCounts]:
        """Stores the segments of a file, and returns the star, the band and the offset of each."""
        counts, spill = RowCounts(), os.path.join(self.folder, str(os.getpid()))

        def store(segment: Segment) -> SegmentOffset:
            start = file.tell()
            # join makes a plain str, so that a URL's credentials are not pickled to disk.
            pickle.dump(segment._replace(path="".join(path)), file, protocol=5)
            return os.getpid(), start

        with core.storage_errors("write", os.path.dirname(self.folder)), open(spill, "ab") as file:
            try:
                tables = _open.tables_in(path, self.options)
                return _read.read(tables, self.options, store, counts), counts
            except (core.DataError, core.ArgumentError, core.StorageError) as error:
                if not self.skip_bad:
                    raise
                return [], RowCounts(skipped={path: str(error)})

    def record(self, series: Series) -> tuple[tuple[bytes | None, LightCurve | None], RowCounts]:
        """Returns the record unless it is left out, and the curve if it is to be drawn."""
        counts, parts, empty, by_kind = RowCounts(), [], [], {}
        for segment in self._load(series.offsets):
            with self._attempt(counts, [segment.path], len(segment.rows.time)) as own:
                if found := _normalise.normalised(segment, self.recipe, own):
                    parts.append(segment._replace(rows=found[0]))
                    by_kind[found[1]] = segment.path
                else:
                    empty.append(segment.path)
        for path in empty:
            problem = f"{path} has no good cadence of {series.name}: {_ALL_MASKED}"
            if parts or not series.alone:
                warnings.warn(f"{problem} It is left out.", stacklevel=1)
                continue
            with self._attempt(counts, [path], 0):
                remedy = "Leave it out, or pass --quality_bitmask or --flux_column."
                raise core.DataError(f"{problem} {remedy}")
        curve, rows = None, sum(len(part.rows.time) for part in parts)
        with self._attempt(counts, [part.path for part in parts], rows) as own:
            if len(by_kind) > 1:
                raise core.DataError(
                    f"The flux of {series.name} is near or below 0 in {by_kind[False]}, so it cannot be "
                    f"divided by its median, as it is in {by_kind[True]}. The parts would differ in "
                    "scale. Leave out either kind, or choose another --flux_column."
                )
            if parts:
                curve = _light_curve.join(series.name, parts, self.recipe, self.max_gap, own)
        record = records.encode_example(curve.as_example() | series.labels) if curve else None
        return (record, curve if series.drawn else None), counts

    @contextlib.contextmanager
    def _attempt(self, counts: RowCounts, paths: list[str], rows: int) -> Iterator[RowCounts]:
        """Gives a block counts of its own. If it fails, `skip_bad` counts its rows as skipped instead."""
        try:
            yield (own := RowCounts())
        except core.DataError as error:
            if not self.skip_bad:
                raise
            own = RowCounts(skipped=dict.fromkeys(paths, str(error)))
            own.dropped["of skipped files"] = rows
        counts.add(own)

    def _load(self, offsets: list[SegmentOffset]) -> list[Segment]:
        """Returns the segments, with the pieces of each put together again."""
        pieces: dict[tuple[str, str], list[Segment]] = {}
        for process, start in offsets:
            path = os.path.join(self.folder, str(process))
            with core.storage_errors("read", path), open(path, "rb") as file:
                file.seek(start)
                piece: Segment = pickle.load(file)
            pieces.setdefault((piece.path, piece.part), []).append(piece)
        return [
            found[0]._replace(rows=Rows.joined([piece.rows for piece in found]))
            for found in pieces.values()
        ]
