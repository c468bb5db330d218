"""Infers the type of each CSV column from all of its cells, and converts the cells to it."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from feedline import core
from feedline.formats._arrow import arrow
from feedline.storage import spreadsheets

# Each test is a pattern for a whole cell, as `spreadsheets.normalize_cell` gives it.
_TESTS = {
    "truth": "true|false",
    "code": r"[+-]?(0\d.*|\d{20,})|\+\d{7,}",
    ".": f"{spreadsheets.NUMBERS['.'].pattern}|[+-]?nan",
    ",": f"{spreadsheets.NUMBERS[','].pattern}|[+-]?nan",
}
_NO_VALUE = sorted(spreadsheets.MISSING - {"nan", "-nan"})

# A column with this many numbers for each cell that is not one is probably numeric, with typing errors.
_NUMBERS_PER_TYPO = 20


class Cell(NamedTuple):
    """A cell and its location, for an error message."""

    path: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.text!r:.60} in line {self.line} of {self.path}"


@dataclasses.dataclass
class CellCounts:
    """Counts the cells of a column by kind, and keeps the first cell of each kind.

    The kinds are:

    - "truth": true or false.
    - "number", and "word" for any other cell that has a value.
    - "code": a number that must stay text, such as 007.
    - "." and ",": a number that is valid only with that decimal mark.
    - "unclear": a number that is valid with either mark, such as 1,234.
    - "inexact": an integer that a float may round.
    - "fraction." and "fraction,": a number that is not an integer with that decimal mark.
    """

    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    first: dict[str, Cell] = dataclasses.field(default_factory=dict)

    def add(self, cells: Any, path: str, lines: Sequence[int], separator: str) -> None:
        """Counts some cells."""
        counted = cells.value_counts()
        distinct, counts = counted.field("values"), counted.field("counts").to_numpy()
        texts = _spelled(distinct)
        missing = arrow(".compute").is_in(texts, arrow().array(_NO_VALUE))
        there = ~missing.to_numpy(zero_copy_only=False)
        truth, code, point, comma = (_matches(texts, pattern) for pattern in _TESTS.values())
        # "1d6" is not a Fortran exponent here. In comma-separated files, IP addresses and lists such
        # as "101 102" are not numbers with thousands separators.
        unlikely = r".*\d[dD].*" + (r"|.*\d \d.*|[\d.]*\.\d*\.[\d.]*" if separator == "," else "")
        number = (point | comma) & ~_matches(distinct, unlikely)
        point, comma = point & number, comma & number
        kinds = {"truth": truth, "word": there & ~number, "number": number}
        if number.any():
            # A point is a decimal point, except in semicolon files, where it may mark thousands.
            marked = _matches(texts, ".*[.,].*" if separator == ";" else ".*,.*")
            kinds |= {
                "code": code & number,
                ".": point & ~comma,
                ",": comma & ~point,
                "unclear": point & comma & marked,
            }
            kinds["inexact"] = number & _matches(texts, r"[+-]?(\d{17,}|9\d{15})")
            for mark, other in (".,", ",."):
                kinds[f"fraction{mark}"] = number & ~_matches(texts, rf"[+-]?[\d{other}' ]+")
        for kind, mask in kinds.items():
            self.counts[kind] += int(counts[mask].sum())
            if kind not in self.first and mask.any():
                row = cells.index(text := distinct[int(mask.argmax())]).as_py()
                self.first[kind] = Cell(path, lines[row], text.as_py())


@dataclasses.dataclass(frozen=True)
class TextColumns:
    """The type of each column, and the decimal mark."""

    types: dict[str, Any]
    mark: str

    @classmethod
    def of(
        cls, tallies: Mapping[str, CellCounts], dtypes: Mapping[str, Any], mark: str | None
    ) -> "TextColumns":
        """Chooses the types, or raises if a cell is ambiguous. `dtypes` and `mark` are the user's options."""
        numeric = {
            name: tally
            for name, tally in tallies.items()
            if (_is_numeric(dtypes[name]) if name in dtypes else _holds_numbers(name, tally))
        }
        mark = mark or _decimal_mark(numeric)
        types = {}
        for name, tally in tallies.items():
            if name in numeric:
                types[name] = (
                    arrow().float64() if tally.counts[f"fraction{mark}"] else arrow().int64()
                )
            elif tally.counts["truth"] == tally.counts["word"] > 0 and not tally.counts["number"]:
                types[name] = arrow().bool_()
            else:
                types[name] = arrow().string()
            given = dtypes.get(name)
            if given is None and types[name] == arrow().float64() and tally.counts["inexact"]:
                raise core.DataError(
                    f"The column {name!r} has fractions, and a float may round {tally.first['inexact']}. "
                    f"Pass dtypes={{{name!r}: 'float64'}} to accept that, or 'string' to read it as text."
                )
            if given is not None and not (
                arrow().types.is_integer(given) and types[name] == arrow().float64()
            ):  # "1.0" is cast afterwards.
                types[name] = given
        return cls(types, mark)

    def converted(self, name: str, cells: Any, path: str, lines: Sequence[int]) -> Any:
        """Returns cells as their column's type, with nulls for those that have no value."""
        compute, kind = arrow(".compute"), self.types[name]
        if not _is_numeric(kind) and kind != arrow().bool_():
            return compute.if_else(compute.equal(cells, ""), None, cells)
        texts = _spelled(cells)
        texts = compute.if_else(compute.is_in(texts, arrow().array(_NO_VALUE)), None, texts)
        pattern, what = "true|false|0|1", "true or false"
        if kind != arrow().bool_():
            pattern, what = _TESTS[self.mark], f"a number with {self.mark!r} as its decimal mark"
        if not (fits := _matches(texts.fill_null("0"), pattern)).all():
            cell = Cell(path, lines[row := int(fits.argmin())], cells[row].as_py())
            raise core.DataError(f"In the column {name!r}, {cell} is not {what}. {_as_text(name)}")
        if kind != arrow().bool_():
            texts = compute.replace_substring_regex(texts, rf"^\+|[^-+\w{self.mark}]", "")
            texts = compute.replace_substring(texts, ",", ".")
        try:
            return texts.cast(arrow().float64() if arrow().types.is_floating(kind) else kind)
        except arrow().ArrowInvalid as error:
            raise core.DataError(
                f"{path}: the column {name!r} does not fit {kind}: {error}. {_as_text(name)}"
            ) from None


def _as_text(name: str) -> str:
    return f"Correct the cell, or pass dtypes={{{name!r}: 'string'}} to read the column as text."


def _is_numeric(kind: Any) -> bool:
    return bool(arrow().types.is_integer(kind) or arrow().types.is_floating(kind))


def _holds_numbers(name: str, tally: CellCounts) -> bool:
    numbers, words = tally.counts["number"], tally.counts["word"]
    if tally.counts["code"] or not numbers:
        return False
    if words and numbers >= max(2, _NUMBERS_PER_TYPO * (words - 1)):
        raise core.DataError(
            f"The column {name!r} is ambiguous: {numbers:,} of its cells are numbers, but not "
            f"{tally.first['word']}. {_as_text(name)}"
        )
    return not words


def _decimal_mark(tallies: Mapping[str, CellCounts]) -> str:
    first = {
        kind: f"{tally.first[kind]} (column {name!r})"
        for kind, (name, tally) in itertools.product(
            [".", ",", "unclear"], reversed([*tallies.items()])
        )
        if kind in tally.first
    }
    advice = "Pass decimal='.' or decimal=',' to say which mark is the decimal one."
    if "." in first and "," in first:
        raise core.DataError(
            f"The numbers are ambiguous: {first['.']} has a decimal point, and {first[',']} has a "
            "decimal comma. Correct one of them, or pass dtypes= to read its column as text."
        )
    if [*first] == ["unclear"]:
        raise core.DataError(
            f"It is ambiguous whether {first['unclear']} has decimals or thousands. {advice}"
        )
    return "," if "," in first else "."


def _spelled(cells: Any) -> Any:
    """Does what `spreadsheets.normalize_cell` does, to a whole column."""
    compute = arrow(".compute")
    if not compute.all(compute.string_is_ascii(cells), min_count=0).as_py():
        for code, plain in spreadsheets.SPELLINGS.items():
            cells = compute.replace_substring(cells, chr(code), plain)
    return compute.ascii_lower(compute.ascii_ltrim(compute.ascii_trim_whitespace(cells), "'"))


def _matches(texts: Any, pattern: str) -> core.Array:
    matches = arrow(".compute").match_substring_regex(texts, f"^(?:{pattern})$")
    found: core.Array = matches.to_numpy(zero_copy_only=False)
    return found
