"""Cuts CSV text of a known dialect into rows."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

from feedline import core
from feedline.storage._text import LONGEST_ROW, Lines, check_length, count_lines

Skip: TypeAlias = Callable[[core.DataError], object]
"""Takes the error of a bad line. If it returns, the line is left out."""


class QuoteError(core.DataError):
    """The quotes of a file do not enclose cells."""


class Row(NamedTuple):
    """The number of the line that a row starts in, from 1, and its cells."""

    line: int
    cells: list[str]


def refuse(error: core.DataError) -> None:
    """The `Skip` that skips nothing."""
    raise error


def _end_of(pattern: re.Pattern[bytes], data: bytes, start: int = 0) -> int:
    return found.end() if (found := pattern.match(data, start)) else start


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How one CSV file is written, as `find_dialect` finds it.

    Attributes:
        path: The file's name, for messages.
        separator: The character between cells.
        quote: The character that encloses cells, or "" if none does.
        comment: A regular expression for the start of the lines that are never rows, or "".
        aligned: Whether any run of spaces and tabs is one separator.
        padded: Whether the spaces around a cell are dropped.
        names: The cells of the header, with "" for a column that has no name.
        start: The number of the first line below the header.
        numeric: The columns whose name is a word and whose first value is a number.
        preamble: The lines of several cells above a header that was found, and not given.
    """

    path: str
    separator: str
    quote: str = '"'
    comment: str = ""
    aligned: bool = False
    padded: bool = False
    names: tuple[str, ...] = ()
    start: int = 1
    numeric: tuple[int, ...] = ()
    preamble: tuple[int, ...] = ()

    def blocks(self, text: Iterable[Lines], skip: Skip = refuse) -> Iterator[Lines]:
        """Yields a file's text below the header, in blocks of whole rows that can be parsed apart.

        Their quotes are checked. Rows of separators at the end of the file are left out.
        """
        whole_rows, open_row, blank_rows = self._patterns()
        rest, line, ended = b"", self.start, True
        # A last, empty block, in the line 0, settles a quote that is still open.
        for first, data in itertools.chain(text, [Lines(0, b"")]):
            if first < self.start:
                data = b"".join(data.split(b"\n", self.start - first)[self.start - first :])
            ended = data.endswith(b"\n") if first else ended
            data = rest + self.tidy(data if ended or not data else data + b"\n")
            end = (
                _end_of(whole_rows, data)
                if self.quote and self.quote.encode() in data
                else len(data)
            )
            while end < len(data) and not (first and open_row.match(data, end)):
                skip(self._bad_quote(line + data.count(b"\n", 0, end)))
                data = data[:end] + data[data.index(b"\n", end) :]
                end = _end_of(whole_rows, data, end)
            last = data.rfind(b"\n", 0, max(end - 1, 0)) + 1
            runs = blank_rows.finditer(data, 0, end) if blank_rows.match(data, last, end) else ()
            end = {run.end(): run.start() for run in runs}.get(end, end)
            data, rest = data[:end], data[end:]
            if data:
                yield Lines(line, data if ended or rest else data[:-1])
                line += count_lines(data)
            check_length(self.path, line, len(rest))

    def tidy(self, data: bytes) -> bytes:
        """Empties the lines of comments, and leaves one space between aligned cells."""
        if self.comment:
            data = re.sub(f"\n(?:{self.comment}).*".encode(), b"\n", b"\n" + data)[1:]
        if self.aligned:
            data = b"\n".join(b" ".join(line.split()) for line in data.split(b"\n"))
        return data

    def cut(self, lines: Lines) -> Iterator[Row]:
        """Yields the cells of every row but blank lines, however many they are."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_ROW))
        texts, done = lines.data.decode().split("\n"), 0
        reader = csv.reader(
            (f"{text}\n" for text in texts),
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded and self.separator != " ",
        )
        for cells in reader:
            if len(cells) > 1 or texts[done].strip():
                yield Row(lines.first + done, [*map(str.strip, cells)] if self.padded else cells)
            done = reader.line_num

    def rows(self, block: Lines, skip: Skip = refuse, note: Skip = repr) -> Iterator[Row]:
        """Yields the rows of one of `blocks`, each with a cell for each name.

        A row may omit its last cells. `note` is told of each comment and each repeat of the header,
        which are left out if they cannot be data.
        """
        width = len(self.names)
        unended = 0 if block.data.endswith(b"\n") else block.first + count_lines(block.data)
        for line, cells in self.cut(block):
            if self.numeric and (cells[0].lstrip("\ufeff"), *cells[1:]) == self.names:
                note(core.DataError(f"{self.path}, line {line} repeats the header."))
            elif len(cells) == width:
                yield Row(line, cells)
            elif cells[0].startswith("#") and (
                0 in self.numeric or not any(cells[1:]) or any(cells[width:])
            ):
                note(core.DataError(f"{self.path}, line {line} is a comment."))
            elif len(cells) == 1 and not cells[0].strip():
                continue
            elif len(cells) == 1 or any(map(str.strip, cells[width:])):
                skip(self._misfit(line, cells, "If the separator is wrong, pass separator=."))
            elif len(cells) < width and line + "".join(cells).count("\n") == unended:
                skip(self._misfit(line, cells, "The file seems to be cut in this row."))
            else:
                yield Row(line, cells[:width] + [""] * (width - len(cells)))

    def _patterns(self) -> list[re.Pattern[bytes]]:
        """Returns patterns for valid rows, for a row that ends inside quotes, and for empty rows."""
        # Text has no carriage returns, so one stands in where nothing quotes.
        mark, quote, pad = (
            re.escape(self.separator),
            re.escape(self.quote or "\r"),
            " *+" * self.padded,
        )
        opened = f"{pad}{quote}(?:[^{quote}]++|{quote}{quote})*+"
        # A quote within a cell is an ordinary character.
        cell = f"(?:{opened}{quote}|(?!{pad}{quote})[^{mark}\n]*+)"
        leading = f"(?:{cell}{mark})*+"
        empty = f"(?:[{mark} ]|{quote}{quote})*+" if len(self.names) > 1 else " *+"
        patterns = f"(?:{leading}{cell}\n)*+", f"{leading}{opened}\\Z", f"(?<![^\n])(?:{empty}\n)++"
        return [re.compile(pattern.encode()) for pattern in patterns]

    def _bad_quote(self, line: int) -> QuoteError:
        return QuoteError(
            f"{self.path}, line {line}: a quoted cell is not closed properly. Fix it, or pass "
            "quoted=False if quotes are ordinary characters in this file."
        )

    def _misfit(self, line: int, cells: list[str], hint: str) -> core.DataError:
        if self.separator == "," and len(cells) > len(self.names):
            hint += " If it has decimal commas, save it with semicolons."
            hint += " If every row starts with a name that the header lacks, pass decimal='.'."
        return core.DataError(
            f"{self.path}, line {line} has another number of cells ({len(cells)}) than the header "
            f"({len(self.names)}): {self.separator.join(cells)!r:.100}. Fix or remove it. {hint}"
        )
