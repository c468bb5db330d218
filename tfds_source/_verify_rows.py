"""Checks data of a format that has no checksums, by reading it."""

import numpy as np

from feedline import core, formats, images, records
from feedline.core import nest

_ROWS_PER_READ = 256


def verify_rows(source: core.Source, name: str) -> records.FileReport:
    """Reads every row, decodes each encoded image, and returns a report under this name."""
    leaves = nest.flatten(core.spec_of(source))
    encoded = [
        path
        for path, leaf in leaves
        if leaf and leaf.meaning == "image" and leaf.dtype == object and not leaf.shape
    ]

    def check(rows: core.Array) -> None:
        batch = dict(nest.flatten(source.read(rows)))
        for path in encoded:
            for file in batch[path]:
                images.decode(file)

    problems: list[core.FeedlineError] = []
    with core.progress("Verifying", len(source), "rows") as advance:
        for start in range(0, len(source), _ROWS_PER_READ):
            some = np.arange(start, min(start + _ROWS_PER_READ, len(source)))
            for (row, *_), error in core.bisect_damage(check, some):
                if error is not None:
                    place = (
                        source.path(row)
                        if isinstance(source, formats.ImageFolder)
                        else f"{name}: row {row}"
                    )
                    problems.append(core.DamagedDataError(f"{place}: {error}"))
            advance(len(some))
    return records.FileReport(name, len(source) - len(problems), tuple(problems))
