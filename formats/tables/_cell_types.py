"""Infers the type of each CSV column from all of its cells, and converts the cells to it."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.formats._arrow import arrow, offsets_of
from feedline.storage import spreadsheets

# Patterns for a whole cell, as `spreadsheets.normalize_cell` gives it.
_NUMBERS = {mark: f"{each.pattern}|[+-]?nan" for mark, each in spreadsheets.NUMBERS.items()}
_CODE = r"[+-]?(0\d.*|\d{20,})|\+\d{7,}"
_NO_VALUE = sorted(spreadsheets.MISSING - {"nan", "-nan"})

_CELLS_SAMPLED = 20


class Cell(NamedTuple):
    """A cell for an error message, and a function that finds its line."""

    text: str
    place: Callable[[], str]

    def __str__(self) -> str:
        return f"{self.text!r:.60} in {self.place()}"


def kinds_of(cells: Any, separator: str, every: bool) -> dict[str, int]:
    """Returns the row of a cell of each kind. Unless `every` kind is wanted, a word ends the search.

    The kinds are:

    - "gap": no value. "mark": one that is written out, such as NA.
    - "truth": true or false. "number". "word": any other value.
    - "code": a number that must stay text, such as 007.
    - "." and ",": a number that is valid only with that decimal mark.
    - "unclear": a number that is valid with either mark, such as 1,234.
    - "inexact": an integer that a float may round.
    - "fraction." and "fraction,": a number that is not an integer with that decimal mark.
    """
    gaps = {"gap": 0} if cells.null_count else {}
    if plain := _plain_kinds(cells):
        return gaps | plain
    for row, cell in enumerate([] if every else cells[:_CELLS_SAMPLED].to_pylist()):
        text = spreadsheets.normalize_cell((cell or "").strip()).lstrip("'")
        if not (
            spreadsheets.is_number(text) or text in (*spreadsheets.MISSING, "true", "false", "+nan")
        ):
            return {"word": row}
    if arrow(".compute").all(arrow(".compute").utf8_is_space(cells), min_count=0).as_py():
        return {"gap": 0}
    texts = _values(cells)
    if texts.null_count > cells.null_count:
        gaps = {"gap": 0, "mark": 0}
        if plain := _plain_kinds(texts):
            return gaps | plain
    distinct = texts.drop_null().unique()
    matches = functools.partial(_matches, distinct)
    # "1d6" is not a Fortran exponent here. In comma-separated files, IP addresses and lists such
    # as "101 102" are not numbers with thousands separators.
    likely = ~matches(r".*\dd.*" + (r"|.*\d \d.*|[\d.]*\.\d*\.[\d.]*" if separator == "," else ""))
    point, comma, truth = (
        matches(_NUMBERS["."]) & likely,
        matches(_NUMBERS[","]) & likely,
        matches("true|false"),
    )
    number = point | comma
    masks = {
        "truth": truth,
        "word": ~(number | truth),
        "number": number,
        "code": number & matches(_CODE),
        ".": point & ~comma,
        ",": comma & ~point,
        # A point is a decimal point, except in semicolon files, where it may mark thousands.
        "unclear": point & comma & matches(".*[.,].*" if separator == ";" else ".*,.*"),
        "inexact": number & matches(r"[+-]?(\d{17,}|9\d{15})"),
        "fraction.": number & ~matches(r"[+-]?[\d,' ]+"),
        "fraction,": number & ~matches(r"[+-]?[\d.' ]+"),
    }
    found = {kind: distinct[int(mask.argmax())] for kind, mask in masks.items() if mask.any()}
    return gaps | {kind: texts.index(text).as_py() for kind, text in found.items()}


def _plain_kinds(cells: Any) -> dict[str, int] | None:
    """Returns the kinds of numbers as programs write them, with no regular expression, or else None."""
    offsets, data = offsets_of(cells), np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    if not offsets[-1] or data[offsets[0]] > ord("9"):
        return None
    text = data[offsets[0] : offsets[-1]]
    are_digits = ord("0") <= text.min() and text.max() <= ord("9")
    others = b"" if are_digits else text.tobytes().translate(None, b"0123456789")
    sizes, starts = np.diff(offsets), offsets[:-1]
    if b"-" in others:
        signs = (data.take(starts, mode="clip") == ord("-")) & (sizes > 1)
        sizes, starts = sizes - signs, starts + signs
    firsts = data.take(starts, mode="clip")
    zeros = starts[(firsts == ord("0")) & (sizes > 1)]
    if others.translate(None, b"-+.eE") or (data[zeros + 1] != ord(".")).any():
        return None
    if not others or (b"-" in others and len(others) == signs.sum()):
        return {"number": 0} if sizes.max() < 16 else None
    with contextlib.suppress(arrow().ArrowInvalid):
        largest = arrow(".compute").max(arrow(".compute").abs(cells.cast("float64"))).as_py()
        for row, cell in enumerate(cells[:_CELLS_SAMPLED].to_pylist()):
            is_evidence = "." in (cell or "") and not spreadsheets.NUMBERS[","].fullmatch(cell)
            if is_evidence and largest < 9e15 and not (firsts == ord("+")).any():
                return {"number": row, ".": row, "fraction.": row}
    return None


def types_of(
    evidence: Mapping[str, Mapping[str, Cell]], dtypes: Mapping[str, Any], mark: str | None
) -> tuple[dict[str, Any], str]:
    """Returns the type to parse each column as, and the decimal mark. The user gave `dtypes` and `mark`."""
    pa = arrow()
    numeric = {
        name: kinds
        for name, kinds in evidence.items()
        if (
            _is_numeric(dtypes[name])
            if name in dtypes
            else "number" in kinds and not kinds.keys() & {"word", "truth", "code"}
        )
    }
    mark, types = mark or _decimal_mark(numeric), {}
    for name, kinds in evidence.items():
        given = dtypes.get(name)
        if name not in numeric:
            is_bool = kinds.keys() - {"mark"} == {"truth"}
            types[name] = given or (pa.bool_() if is_bool else pa.string())
        elif f"fraction{mark}" not in kinds:
            types[name] = given or pa.int64()
        elif given or "inexact" not in kinds:
            types[name] = (
                pa.float64()
            )  # Even for an integer dtype, to which "1.0" is cast afterwards.
        else:
            raise core.DataError(
                f"The column {name!r} has fractions, and a float may round {kinds['inexact']}. "
                f"Pass dtypes={{{name!r}: 'float64'}} to accept that, or 'string' to read it as text."
            )
    return types, mark


def converted(cells: Any, name: str, kind: Any, mark: str, place: Callable[[int], str]) -> Any:
    """Returns cells as a type of `types_of`. `place(row)` finds a cell's line, for an error."""
    compute, is_bool = arrow(".compute"), kind == arrow().bool_()
    if not (is_bool or _is_numeric(kind)):
        return cells
    kind = arrow().float64() if arrow().types.is_floating(kind) else kind
    # A cast that fails is slow, so the first cells try it.
    with contextlib.suppress(arrow().ArrowInvalid):
        if mark == "." and cells[:1000].cast(kind) is not None:
            return cells.cast(kind)
    texts = _values(cells)
    with contextlib.suppress(arrow().ArrowInvalid):
        if mark == "." and texts[:1000].cast(kind) is not None:
            return texts.cast(kind)
    advice = f"Correct the cell, or pass dtypes={{{name!r}: 'string'}} to read the column as text."
    if not (
        fits := _matches(texts.fill_null("0"), "true|false|0|1" if is_bool else _NUMBERS[mark])
    ).all():
        cell = Cell(cells[row := int(fits.argmin())].as_py(), functools.partial(place, row))
        what = "true or false" if is_bool else f"a number with {mark!r} as its decimal mark"
        raise core.DataError(f"In the column {name!r}, {cell} is not {what}. {advice}")
    texts = compute.replace_substring_regex(texts, rf"^\+|[^-+\w{mark}]", "")
    try:
        return compute.replace_substring(texts, ",", ".").cast(kind)
    except arrow().ArrowInvalid as error:
        raise arrow().ArrowInvalid(f"it does not fit {kind}: {error}. {advice}") from None


def _is_numeric(kind: Any) -> bool:
    return bool(arrow().types.is_integer(kind) or arrow().types.is_floating(kind))


def _decimal_mark(evidence: Mapping[str, Mapping[str, Cell]]) -> str:
    first = {kind: cell for kinds in reversed([*evidence.values()]) for kind, cell in kinds.items()}
    if "." in first and "," in first:
        raise core.DataError(
            f"The numbers are ambiguous: {first['.']} has a decimal point, and {first[',']} has a "
            "decimal comma. Correct one of them, or pass dtypes= to read its column as text."
        )
    if first.keys() & {".", ",", "unclear"} == {"unclear"}:
        raise core.DataError(
            f"It is ambiguous whether {first['unclear']} has decimals or thousands. Pass "
            "decimal='.' or decimal=',' to say which mark is the decimal one."
        )
    return "," if "," in first else "."


def _values(cells: Any) -> Any:
    """Does what `spreadsheets.normalize_cell` does to a whole column, with nulls for cells such as NA."""
    compute = arrow(".compute")
    if not compute.all(compute.string_is_ascii(cells), min_count=0).as_py():
        for code, plain in spreadsheets.SPELLINGS.items():
            cells = compute.replace_substring(cells, chr(code), plain)
    texts = compute.ascii_lower(compute.ascii_ltrim(compute.ascii_trim_whitespace(cells), "'"))
    missing = compute.is_in(texts, arrow().array(_NO_VALUE)).to_numpy(zero_copy_only=False)
    return texts.take(arrow().array(np.arange(len(texts)), mask=missing))


def _matches(texts: Any, pattern: str) -> core.Array:
    matches = arrow(".compute").match_substring_regex(texts, f"^(?:{pattern})$")
    found: core.Array = matches.to_numpy(zero_copy_only=False)
    return found
