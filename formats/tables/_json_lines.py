"""Reads files that have a JSON object on each line.

pyarrow's parser is fast, but it refuses NaN, rounds huge integers, and gives no line numbers in its
errors. A block that it refuses or may have rounded is parsed again with Python's `json`.
"""

import bisect
import json
import re
from collections.abc import Iterator
from typing import Any

from feedline import core
from feedline.formats._arrow import arrow
from feedline.formats.tables._formats import BYTES_PER_BLOCK, Block, TableFile, unified

_HUGE_INTEGER = re.compile(r"[:\[,]\s*-?\d{16,}\s*[,\]}]")


class JsonLines(TableFile):
    """A JSON Lines file."""

    def survey(self) -> Any:
        """Reads the whole file, since any line may add a key or need a wider type."""
        schema = arrow().schema([])
        for numbers, lines in self._lines():
            if numbers == [1] and self.local.endswith(".json"):
                raise core.DataError(
                    f"{self.path} is one JSON document, and not JSON Lines. In pandas, save it with "
                    "to_json(orient='records', lines=True)."
                )
            table = _parsed(lines)
            if table is None or (
                "double" in str(table.schema.types) and any(map(_HUGE_INTEGER.search, lines))
            ):
                table = self._parsed_by_python(numbers, lines)
            own = self._chosen(_with_dates_as_text(table.schema))
            schema = unified([schema, own], f"{self.path}, from line {numbers[0]},")
        return schema

    def blocks(self, schema: Any) -> Iterator[Block]:
        """Parses only the wanted keys."""
        own = arrow().schema(field for field in schema if field.name in self.names)
        for numbers, lines in self._lines():
            table = _parsed(lines, explicit_schema=own, unexpected_field_behavior="ignore")
            if table is None:
                table = arrow().Table.from_pylist([*map(self._object, numbers, lines)], own)
            yield Block(table, numbers)

    def _lines(self) -> Iterator[tuple[list[int], list[str]]]:
        """Yields blocks of the lines that are not blank, and their numbers."""
        with self._text() as text:
            done = 0
            while block := text.readlines(BYTES_PER_BLOCK):
                if numbers := [n for n, line in enumerate(block, done + 1) if not line.isspace()]:
                    yield numbers, [block[n - done - 1] for n in numbers]
                done += len(block)

    def _parsed_by_python(self, numbers: list[int], lines: list[str]) -> Any:
        rows = [*map(self._object, numbers, lines)]
        keys = dict.fromkeys(key for row in rows for key in row)
        self.names += [key for key in keys if key not in self.names]
        columns = {key: [row.get(key) for row in rows] for key in filter(self._wants, keys)}
        return arrow().table(
            {key: self._column(key, values, numbers) for key, values in columns.items()}
        )

    def _column(self, key: str, values: list[Any], numbers: list[int]) -> Any:
        if (column := _array(values)) is not None:
            return column
        row = bisect.bisect(
            range(len(values)), False, key=lambda n: _array(values[: n + 1]) is None
        )
        raise core.DataError(
            f"{self.path}, line {numbers[row]}: {key!r} is {values[row]!r:.60}, which does not fit "
            "in one array with that key's other values. A key needs the same type on every line, "
            "and integers must fit in int64. Correct the value, or leave the column out with "
            "columns=."
        )

    def _object(self, number: int, line: str) -> dict[str, Any]:
        try:
            if not isinstance(row := json.loads(line, object_pairs_hook=_with_distinct_keys), dict):
                raise ValueError(f"it is a {type(row).__name__}")
        except (ValueError, RecursionError) as error:
            raise core.DataError(
                f"{self.path}, line {number} is not a JSON object ({getattr(error, 'msg', error)}): "
                f"{line.strip()!r:.60}. JSON Lines has one whole object on each line, and no list "
                "around them."
            ) from None
        return row


def _parsed(lines: list[str], **options: Any) -> Any:
    """Returns a table with a row for each line, or None."""
    module, data = arrow(".json"), "".join(lines).encode()
    whole = module.ReadOptions(use_threads=False, block_size=len(data) + 1)
    if not all(line.lstrip().startswith("{") for line in lines):
        return None
    try:
        table = module.read_json(arrow().py_buffer(data), whole, module.ParseOptions(**options))
    except arrow().ArrowException:
        return None
    return table if len(table) == len(lines) else None


def _array(values: list[Any]) -> Any:
    if {bool, float} <= set(map(type, values)):
        return None  # pyarrow would take true for 1.0.
    try:
        return arrow().array(values)
    except (arrow().ArrowException, OverflowError, UnicodeError):
        return None


def _with_distinct_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(items)) < len(items):
        raise ValueError("a key occurs twice")
    return found


def _with_dates_as_text(schema: Any) -> Any:
    """Undoes pyarrow's guess that strings such as "2024-01-31" are times."""

    def field_of(field: Any) -> Any:
        kind, types = field.type, arrow().types
        if types.is_struct(kind):
            return field.with_type(arrow().struct(map(field_of, kind)))
        if types.is_list(kind):
            return field.with_type(arrow().list_(field_of(kind.value_field)))
        return field.with_type(arrow().string()) if types.is_timestamp(kind) else field

    return arrow().schema(map(field_of, schema))
