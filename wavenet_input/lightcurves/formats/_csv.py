"""Reads a text file of any size, however a person or a spreadsheet saved it, a block at a time."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

import numpy as np

from feedline import core
from feedline.wavenet_input import _native
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves.formats import _layout
from feedline.wavenet_input.lightcurves.formats._cells import Cells
from feedline.wavenet_input.lightcurves.formats._table import Table

_CHARACTERS_PER_BLOCK = 1 << 19
_LONGEST_LINE = 1 << 24
_MOST_LINES_IN_A_CELL = 1000

# As in cells.h.
_ROW = np.dtype(
    [(name, np.int64) for name in ("start", "end", "line", "first_cell", "cells", "doubtful")]
)
_NO_DATA = re.compile(rf'{_layout.COMMENT.pattern}|[\s,;|"]*$')


def read_csv(path: str, first: str, rest: Iterable[str], options: ReadOptions) -> Iterator[Table]:
    """Yields the rows of data. Blank lines, comments and repeats of the header are skipped."""
    layout = _layout.find(path, first, options)
    names, units, line, least, mark = layout.names, layout.units, layout.start, 0, options.decimal
    for block in itertools.chain([first.split("\n", line - 1)[-1]], rest):
        text = block.replace("\ufeff", "").encode()  # Files that were joined have several marks.
        flat, spans = _native.cut(text, layout.separator.encode(), layout.width)
        rows, cells = flat.view(_ROW), Cells(text, spans.reshape(-1, 2))
        rows["line"] += line
        line += text.count(b"\n")
        rows = _data_among(path, text, rows, layout)
        if not len(rows):
            continue
        if not least:
            least = _usual_width(rows, cells)
            names = names + [""] * (least - len(names))
            units = (units + [""] * len(names))[: len(names)]
        _check_widths(path, rows, cells, least, len(names))
        column = functools.cache(functools.partial(_column, rows, cells))
        table = Table(path, names, units, column, {}, rows["line"], layout.separator, mark)
        yield table
        mark = table.mark
    if not least:
        raise core.DataError(f"{path} has no rows of data.")


def blocks_of(path: str, text: TextIO) -> Iterator[str]:
    """Yields the text in the pieces that `read_csv` takes."""
    while block := text.read(_CHARACTERS_PER_BLOCK):
        ends: list[str] = []
        quotes = block.count('"')
        # A block extends to the end of its line, and of a quoted cell that holds line breaks.
        while not ends or (quotes % 2 and ends[-1] and len(ends) < _MOST_LINES_IN_A_CELL):
            ends.append(text.readline(_LONGEST_LINE))
            quotes += ends[-1].count('"')
            if len(ends[-1]) == _LONGEST_LINE:
                raise core.DataError(
                    f"{path} has a line of more than {_LONGEST_LINE:,} characters."
                )
        yield block + "".join(ends)


def _data_among(path: str, text: bytes, rows: core.Array, layout: _layout.Layout) -> core.Array:
    """Drops the rows that are blank, comments or repeated headers. Only suspect rows are decoded."""
    firsts, sizes = np.frombuffer(text, np.uint8)[rows["start"]], rows["end"] - rows["start"]
    alike = np.zeros(len(rows), bool)
    for first, size in {(line[0], len(line)) for line in map(str.encode, layout.above)}:
        alike |= (sizes == size) & (firsts == first)
    dropped = []
    for place in np.flatnonzero(alike | (rows["doubtful"] > 0)).tolist():
        line = _text_of(text, rows[place])
        if line in layout.above or _NO_DATA.match(line):
            dropped.append(place)
        elif sum(_layout.is_row(each, layout) for each in line.split("\n")) > 1:
            raise core.DataError(
                f"{path}, line {rows['line'][place]} opens a quote that would include the rows below it. "
                "Close or remove it."
            )
    return np.delete(rows, dropped) if dropped else rows


def _text_of(text: bytes, row: Any) -> str:
    return text[row["start"] : row["end"]].decode()


def _column(rows: core.Array, cells: Cells, column: int) -> Cells:
    """Returns a column, with an empty cell for each row that is too short."""
    spans = cells.spans.take(rows["first_cell"] + column, axis=0, mode="clip")
    spans[rows["cells"] <= column] = 0
    return Cells(cells.text, spans)


def _usual_width(rows: core.Array, cells: Cells) -> int:
    """Returns the number of cells in most rows, apart from columns at the end that are empty."""
    usual = int(np.bincount(rows["cells"]).argmax())
    while usual > 1 and not np.diff(_column(rows, cells, usual - 1).spans).any():
        usual -= 1
    return usual


def _check_widths(path: str, rows: core.Array, cells: Cells, least: int, most: int) -> None:
    """Requires at least `least` cells in each row, and that those beyond `most` are empty."""
    wrong = rows["cells"] < least
    if (rows["cells"] > most).any():
        filled = core.splits_of(cells.spans[:, 1] > cells.spans[:, 0])
        ends = rows["first_cell"] + rows["cells"]
        wrong |= filled[ends] > filled[np.minimum(rows["first_cell"] + most, ends)]
    if wrong.any():
        row = rows[wrong.argmax()]
        raise core.DataError(
            f"{path}, line {row['line']} has {row['cells']} cells, and most lines have {least}: "
            f"{_text_of(cells.text, row)!r:.80}. Fix or remove the line, or start it with # if it "
            "is a comment."
        )
