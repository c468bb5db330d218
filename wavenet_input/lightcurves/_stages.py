"""The two jobs of a conversion: reading a file, and making a star's record.

A star's files may come in any order, so its segments are stored on disk between the two jobs.
"""

import dataclasses
import os
import pickle
import warnings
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

    def record(self, series: Series) -> tuple[bytes | None, int, LightCurve | None, RowCounts]:
        """Returns the record unless it is left out, its steps, and the curve if it is to be drawn."""
        counts, parts, empty, by_kind = RowCounts(), [], [], {}
        for segment in self._load(series.offsets):
            own = RowCounts()
            try:
                found = _normalise.normalised(segment, self.recipe, own)
            except core.DataError as error:
                own = self._skipped([segment], error)
            else:
                if found is None:
                    empty.append(segment)
                else:
                    parts.append((segment, found[0]))
                    by_kind[found[1]] = segment.path
            counts.add(own)
        for segment in empty:
            problem = (
                f"{segment.path} has no good cadence of {series.name}: each is missing, flagged or "
                "only a limit."
            )
            if parts or not series.alone:
                warnings.warn(f"{problem} It is left out.", stacklevel=1)
            else:
                remedy = "Leave it out, or pass --quality_bitmask or --flux_column."
                counts.skipped |= self._skipped(
                    [segment], core.DataError(f"{problem} {remedy}")
                ).skipped
        if not parts:
            return None, 0, None, counts
        own = RowCounts()
        try:
            if len(by_kind) > 1:
                raise core.DataError(
                    f"The flux of {series.name} is near or below 0 in {by_kind[False]}, so it cannot be "
                    f"divided by its median, as it is in {by_kind[True]}. The parts would differ in "
                    "scale. Leave out either kind, or choose another --flux_column."
                )
            curve = _light_curve.join(series.name, parts, self.recipe, self.max_gap, own)
        except core.DataError as error:
            counts.add(
                self._skipped([segment._replace(rows=rows) for segment, rows in parts], error)
            )
            return None, 0, None, counts
        counts.add(own)
        record = records.encode_example(curve.as_example() | series.labels)
        return record, len(curve.mask), curve if series.drawn else None, counts

    def _skipped(self, segments: list[Segment], error: core.DataError) -> RowCounts:
        if not self.skip_bad:
            raise error
        counts = RowCounts(skipped={segment.path: str(error) for segment in segments})
        counts.dropped["of skipped files"] = sum(len(segment.rows.time) for segment in segments)
        return counts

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
