"""Reads delimited text as observers write it, with comments, remarks and repeated headers."""

import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

from feedline import core, formats, storage
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves.formats import _header
from feedline.wavenet_input.lightcurves.formats._cells import Cells, arrow
from feedline.wavenet_input.lightcurves.formats._table import Table

# What a spreadsheet shows in place of a value, such as #N/A, #REF! or ####, starts no comment.
_COMMENT = r"""[ \t]*"?(?:#(?!N/A|[A-Z/0]+[!?]|#+"?[,;|\t]"?\d)|%|//|!|\\)"""
_NO_DATA = rf'{_COMMENT}|[ \t,;|"]+(?![^\n])'
_REMARK = r'(?<=\d)[ \t]+# [^"\n]*(?![^\n])'

# A line, which goes on past a line break in a quoted cell.
_LINE = re.compile(rb'#.*|(?:(?<![^\n,;\t|])"(?:[^"]|"")*+"(?![^\n,;\t|])|.[^"\n]*+)++')
_LINES_SEARCHED, _ROWS_SAMPLED = 150, 10
_LARGEST_BLOCK = 1 << 24
_NO_ROWS = (
    "has no line with two numbers, a time in days and a flux, separated by a comma, a semicolon, a "
    "tab, a bar or spaces."
)


@dataclasses.dataclass(frozen=True)
class _Dialect(storage.Dialect):
    """A dialect whose rows need `least` cells: without one, the next would be taken for the flux."""

    least: int = 0

    def tidy(self, data: bytes) -> bytes:
        """Also drops remarks such as " # cloud" after a whole row, and quotes that close no cell."""
        data = data.replace("\ufeff".encode(), b"") if b"\xef" in data else data  # Of joined files.
        separator = re.escape(self.separator)
        edge = f"[^\n{separator}]"
        simple = f'(?:[^"]*+(?<!{edge})"[^"\n]*+"(?!{edge}))*+[^"]*+'
        if b'"' not in data or re.fullmatch(simple.encode(), data):
            comment = self.comment.encode()
            if self.aligned or re.match(comment, data) or re.search(b"\n(?:%b)" % comment, data):
                data = super().tidy(data)  # It copies the block three times.
        else:  # A line that looks like a comment may be part of a cell.
            data = storage.Dialect(self.path, " ", aligned=self.aligned).tidy(data)
            pad = "" if self.aligned else " *"
            cell = f'(?<!{edge}){pad}(?:("(?:[^"]|"")*+"){pad}(?!{edge})|"+)'
            data = re.sub(f"(?<![^\n])(?:{self.comment}).*|{cell}".encode(), rb"\1", data)
        if b"#" in data:
            row = f"(?m)^((?:[^{separator}\n]*{separator}){{{self.least - 1}}}.*?){_REMARK}"
            data = re.sub(row.encode(), rb"\1", data)
        return data

    def rows(self, block: storage.Lines, *_: object) -> Iterator[storage.Row]:
        """Yields the rows of a block, each with a cell for each name."""
        width = len(self.names)
        for line, cells in self.cut(block):
            text, where = self.separator.join(cells), f"{self.path}, line {line}"
            if len(cells) < self.least or any(map(str.strip, cells[width:])):
                remedy = "Fix or remove the line, or start it with # if it is a comment."
                if self.separator == "," and len(cells) > width:
                    remedy += " If it has decimal commas, save it with semicolons."
                found = f"{len(cells)} cells, and the table has {width} columns: {text!r:.80}"
                raise core.DataError(f"{where} has {found}. {remedy}")
            if "\n" in text and sum(map(self._is_whole_row, text.split("\n"))) > 1:
                raise core.DataError(
                    f"{where} opens a quote that would include the rows below it. Close or remove it."
                )
            yield storage.Row(line, (cells + [""] * width)[:width])

    def _is_whole_row(self, text: str) -> bool:
        cells = text.split(self.separator)
        return len(cells) >= self.least and _header.has_two_numbers(cells)


def read_csv(
    path: str, first: storage.Lines, rest: Iterator[storage.Lines], options: ReadOptions
) -> Iterator[Table]:
    """Yields the rows of data. Blank lines, comments and repeats of the header are skipped."""
    arrow()  # For its error, which speaks of light curves.
    dialect, units, remarks = _dialect(path, first.data, options)
    start, separator, mark = dialect.start, dialect.separator, options.decimal
    for line, data in itertools.chain([(start, first.data.split(b"\n", start - 1)[-1])], rest):
        # A block must not end inside a quoted cell.
        while b'"' in data and data.count(b'"') % 2 and len(data) < _LARGEST_BLOCK:
            if not (more := next(rest, None)):
                break
            data += more.data
        block = storage.Lines(line, dialect.tidy(data))
        if not re.search(rb"\S", block.data):
            continue
        arrays = formats.read_cells(dialect, block)
        if b'"' in block.data and len(arrays[0]) < block.data.strip().count(b"\n") + 1:
            [*dialect.rows(block)]  # A cell may have line breaks, so check that it hides no rows.
        column = functools.cache(functools.partial(_column, arrays))
        rows = functools.partial(dialect.rows, block)
        table = Table(path, [*dialect.names], units, column, {}, remarks, rows, separator, mark)
        yield table
        mark = table.mark


def _column(arrays: list[Any], number: int) -> Cells:
    return Cells(arrow(".compute").utf8_trim_whitespace(arrays[number]))


def _dialect(path: str, head: bytes, options: ReadOptions) -> tuple[_Dialect, list[str], str]:
    """Returns the dialect, the columns' units, and the text above the rows."""
    found, usual = _cutting(path, head)

    def lines() -> Iterator[_header.Line]:
        number, at = 1, 0
        for line in _LINE.finditer(head):
            number, at = number + head.count(b"\n", at, line.start()), line.start()
            comment = re.match(_COMMENT, text := line[0].decode())
            text = text[comment.end() :] if comment else re.sub(_REMARK, "", text)
            row = next(found.cut(storage.Lines(number, found.tidy(text.encode()))), None)
            if row and any(row.cells):
                yield _header.Line(number, row.cells, bool(comment))

    names, units, data = _header.split(path, lines(), found.aligned, usual, options)
    if not data:
        raise core.DataError(f"{path} {_NO_ROWS}")
    start, filled = data[0].number, max(row.width for row in data)
    # Columns with no name and no value are kept, since pyarrow needs rows of the full width.
    width = len(names) if 0 < len(names) < filled else usual
    names += [""] * (width - len(names))
    above = b"".join(itertools.islice(io.BytesIO(head), start - 1)).decode()
    headings = (line for line in above.split("\n") if not re.match(_NO_DATA, line or "#"))
    repeats = "".join(rf"|{re.escape(line)}(?![^\n])" for line in dict.fromkeys(headings))
    dialect = _Dialect(
        path,
        found.separator,
        comment=rf"(?!\d)(?:{_NO_DATA}){repeats}",
        aligned=found.aligned,
        names=tuple(names),
        start=start,
        least=min(filled, usual),
    )
    return dialect, (units + [""] * len(names))[: len(names)], above


def _cutting(path: str, head: bytes) -> tuple[storage.Dialect, int]:
    """Returns the dialect and the usual width of some rows that are well below any title."""
    lines = (line[0] for line in _LINE.finditer(head))
    rows = itertools.filterfalse(re.compile(_NO_DATA.encode()).match, lines)
    sample = b"\n".join([*itertools.islice(rows, _LINES_SEARCHED)][-_ROWS_SAMPLED:])
    sample = re.sub(_REMARK.encode(), b"", sample)
    if not re.search(rb"\d", sample):
        raise core.DataError(f"{path} {_NO_ROWS}")
    present = [each for each in "\t;|, " if each.encode() in sample]
    if present == [",", " "] and re.search(rb"(?m)^ *\d+,\d+ +-?\d+,\d+( |$)", sample):
        present = [" "]  # The commas are decimal marks.
    # Trying each separator takes longer than reading a small file. One must give two numbers.
    only = present[0] if len(present) == 1 else None
    options = storage.CsvOptions(only, aligned=True, is_header=_header.has_two_numbers)
    found = dataclasses.replace(storage.find_dialect(path, sample, options), padded=True)
    widths = [len(row.cells) for row in found.cut(storage.Lines(1, found.tidy(sample)))]
    return found, max(reversed(widths), key=widths.count)
