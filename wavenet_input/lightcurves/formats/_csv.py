"""Reads a text file of any size, however a person or a spreadsheet saved it, a block at a time."""

import collections
import csv
import functools
import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from feedline import core
from feedline.storage import spreadsheets
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves.formats import _layout
from feedline.wavenet_input.lightcurves.formats._table import Table

_CHARACTERS_PER_BLOCK = 1 << 19
_LONGEST_LINE = 1 << 24
_MOST_LINES_IN_A_CELL = 1000

_NO_DATA = re.compile(rf'{_layout.COMMENT.pattern}|[\s,;|"]*$')


def read_csv(path: str, first: str, rest: Iterable[str], options: ReadOptions) -> Iterator[Table]:
    """Yields the rows of data. Blank lines, comments and repeats of the header are passed over."""
    numbers, lines = spreadsheets.split_lines(first)
    separator, start, names, units = _layout.find(path, numbers, lines, options)
    # Files that were joined repeat their header, perhaps after a byte order mark.
    headers = {mark + line for line in lines[:start] for mark in ("", "\ufeff")}
    least, mark = 0, options.decimal
    later = _numbered(rest, 1 + first.count("\n"))
    blocks = itertools.chain([(numbers[start:], lines[start:])], later)
    for numbers, lines in blocks:
        if not headers.isdisjoint(lines) or any(map(_NO_DATA.match, lines)):
            kept = [line not in headers and not _NO_DATA.match(line) for line in lines]
            numbers, lines = (
                [*itertools.compress(numbers, kept)],
                [*itertools.compress(lines, kept)],
            )
        if not lines:
            continue
        rows = _rows(lines, separator)
        if not least:
            least = _usual_width(rows)
            names = names + [""] * (least - len(names))
            units = (units + [""] * len(names))[: len(names)]
        _even(path, numbers, lines, rows, range(least, len(names) + 1))
        column = functools.cache(functools.partial(_column, rows))
        table = Table(path, names, units, column, lines=numbers, separator=separator, mark=mark)
        yield table
        mark = table.mark


def blocks_of(path: str, text: TextIO) -> Iterator[str]:
    """Yields the text in the pieces that `read_csv` takes."""
    while block := text.read(_CHARACTERS_PER_BLOCK):
        ends: list[str] = []
        quotes = block.count('"')
        # A block goes on to the end of its line, and of a quoted cell that holds line breaks.
        while not ends or (quotes % 2 and ends[-1] and len(ends) < _MOST_LINES_IN_A_CELL):
            ends.append(text.readline(_LONGEST_LINE))
            quotes += ends[-1].count('"')
            if len(ends[-1]) == _LONGEST_LINE:
                raise core.DataError(
                    f"{path} has a line of more than {_LONGEST_LINE:,} characters."
                )
        yield block + "".join(ends)


def _numbered(blocks: Iterable[str], first: int) -> Iterator[tuple[Sequence[int], list[str]]]:
    for block in blocks:
        yield spreadsheets.split_lines(block, first)
        first += block.count("\n")


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    """Cuts lines into cells, with no Python code for each line unless some are unusual."""
    text = "".join(lines)
    if '"' not in text:
        cut = operator.methodcaller("split", None if separator == " " else separator)
        rows = [*map(cut, lines)]
    else:
        try:
            rows = [*csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        except csv.Error:
            rows = []
        if len(rows) != len(lines) or separator == " ":  # A quote was left open.
            return [_layout.cells_of(line, separator) for line in lines]
    if "# " in text:
        bare = [
            _layout.cells_of(line, separator) if "# " in line else cells
            for line, cells in zip(lines, rows, strict=True)
        ]
        # A remark after the last cell is dropped, but not the cells after a "#" within a note.
        usual = _usual_width(bare)
        rows = [a if len(a) >= usual else b for a, b in zip(bare, rows, strict=True)]
    return rows


def _column(rows: list[list[str]], column: int) -> list[str]:
    return [*map(operator.itemgetter(column), rows)]


def _usual_width(rows: list[list[str]]) -> int:
    """Returns the number of cells in most rows, apart from columns at the end that are empty."""
    ((usual, _),) = collections.Counter(map(len, rows)).most_common(1)
    full = [cells for cells in rows if len(cells) >= usual]
    while usual > 1 and not "".join(_column(full, usual - 1)).strip():
        usual -= 1
    return usual


def _even(
    path: str,
    numbers: Sequence[int],
    lines: list[str],
    rows: list[list[str]],
    allowed: range,
) -> None:
    """Gives each row a cell for each column. Only empty ones may be added, or be left over."""
    least, most = allowed[0], allowed[-1]
    if set(map(len, rows)) == {most}:
        return
    for number, line, cells in zip(numbers, lines, rows, strict=True):
        if len(cells) < least or "".join(cells[most:]).strip():
            raise core.DataError(
                f"{path}, line {number} has {len(cells)} cells, and most lines have {least}: "
                f"{line!r:.80}. Mend or remove it, or start it with # if it is a remark."
            )
        cells += [""] * (most - len(cells))
