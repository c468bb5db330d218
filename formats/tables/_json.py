"""Reads JSON Lines, and JSON documents that hold a list of objects.

pyarrow's parser is fast, but it refuses mixed types, rounds huge integers, and gives no line numbers in
its errors. A block that it refuses or may have rounded is parsed again with Python's `json`.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.formats import _arrow
from feedline.formats._arrow import arrow
from feedline.formats.tables._readers import Options, Survey, Text

_CHARACTERS_PER_BLOCK = 4 << 20
_SPACE = re.compile(r"[ \t\r\n]*")
# A list, or an object that is alone in its file or is not on one line.
_DOCUMENT = re.compile(rb"\s*+(\[|\{(?!.*\n\s*\{))")
# A list of tools or of their calls. Columns would lose the keys' order, and turn 2 into 2.0.
_TOOLS = re.compile(r"^list<(?=.*\bname: string).*\b(arguments|parameters): struct<")


class Json(Text):
    """A JSON file. A hint of "text" or "json" under a column's name has it read as that."""

    def _blocks(self, whole_lines: bool = True) -> Iterator[storage.Lines]:
        with contextlib.closing(super()._blocks(whole_lines=False)) as text:  # type: ignore[type-var]
            head = next(text, storage.Lines(1, b"")).data
            start, field = _DOCUMENT.match(head), self._options.field
            if field is None and not (start and self._is_document(head, start[1])):
                self._unit = "line"
                yield from super()._blocks()
                return
            self._unit, lines, first, size = "item", [], 1, 0
            rest = (block.data for block in text)
            for item in Document(self.path, itertools.chain([head], rest)).items(field):
                lines.append(item.replace("\n", " "))
                if (size := size + len(item)) > _CHARACTERS_PER_BLOCK:
                    yield storage.Lines(first, "\n".join(lines).encode())
                    lines, first, size = [], first + len(lines), 0
            yield storage.Lines(first, "\n".join(lines).encode())

    def _is_document(self, head: bytes, bracket: bytes) -> bool:
        """Tells a document from JSON Lines with one row, as Spark writes under the suffix .json."""
        if bracket == b"[" or self.entry.kind != "json":
            return bracket == b"["
        if b"\n" in head.strip() or len(head) >= _CHARACTERS_PER_BLOCK:
            return True
        is_shard = re.search(r"\d\d", storage.base_name(self.path)) and head.endswith(b"\n")
        return not is_shard and bool(re.search(rb":\s*[{\[]", head))

    def _parse(self, block: storage.Lines) -> tuple[dict[str, Any], Survey]:
        table = None if any(isinstance(key, str) for key in self._hints) else _parsed(block.data)
        if table is None:
            columns, found = self._parsed_by_python(block)
        else:
            found = self._survey_of(table.schema)
            columns, found.counts[()] = {n: _arrow.plain(table[n]) for n in found.types}, len(table)
        for name, column in columns.items():
            found.count(name, column)
            if arrow().types.is_nested(column.type):
                found.evidence[name] = {"nested": None}
        return columns, found

    def _parsed_by_python(self, block: storage.Lines) -> tuple[dict[str, Any], Survey]:
        found, rows, columns = Survey(), [], {}
        for number, line in enumerate(block.data.decode().split("\n"), block.first):
            try:
                if line.strip():
                    rows.append(_object(line.lstrip("\ufeff")))
            except (ValueError, RecursionError) as error:
                problem = (
                    f"is not a JSON object ({getattr(error, 'msg', error)}): {line.strip()!r:.60}"
                )
                self._skip(found, core.DataError(f"{self.path}, {self._unit} {number} {problem}."))
        found.names, found.counts[()] = {key: None for row in rows for key in row}, len(rows)
        for name in filter(self._options.wants, found.names):
            values = [row.get(name) for row in rows]
            if form := self._hints.get(name):
                values = [_as_text(value, form) for value in values]
            found.types[name] = None
            if any(isinstance(value, list | dict) for value in values):
                found.evidence[name] = {"nested": None}
            with contextlib.suppress(arrow().ArrowException, OverflowError, UnicodeError):
                column = arrow().array(values, "string" if form else None)
                # pyarrow would take true for 1.0.
                if "double" not in str(column.type) or not _hides_bools(values, column):
                    columns[name], found.types[name] = column, column.type
        return columns, found


def without_one_type(files: list[Json], options: Options) -> dict[str, str]:
    """Returns the columns of some surveyed files that are kept as "text" or as "json"."""
    whole = Survey()
    for file in files:
        whole.add(file.found)

    def is_uneven(name: str, kind: Any) -> bool:
        """Whether the objects in a list differ in their keys, as a chat's messages do."""
        paths = (path for path, _ in _arrow.walk(arrow().nulls(0, kind), (name,)))
        fields = (path for path in paths if None in path and path[-1] is not None)
        return any(whole.has_gaps(x) and not options.fill.covers(_arrow.name_of(x)) for x in fields)

    mixed = (
        name
        for name, kind in whole.types.items()
        if kind is None or is_uneven(name, kind) or _TOOLS.search(str(kind))
    )
    return {name: "json" if name in whole.evidence else "text" for name in mixed}


def _parsed(data: bytes) -> Any:
    """Returns a table with a row for each line that is not empty, or None."""
    text = np.frombuffer(data, np.uint8)
    firsts = np.append(text[:1], text[np.flatnonzero(text[:-1] == ord("\n")) + 1])
    if (rows := np.count_nonzero(firsts == ord("{"))) != np.count_nonzero(firsts != ord("\n")):
        return None
    module, types = arrow(".json"), arrow().types
    whole = module.ReadOptions(use_threads=False, block_size=len(data) + 1)
    with contextlib.suppress(arrow().ArrowException):
        table = module.read_json(arrow().py_buffer(data), whole)
        if "timestamp" in str(table.schema.types):  # pyarrow takes "2024-01-31" for a time.
            dates = arrow().struct(table.schema)
            texts = _arrow.with_leaves(
                dates, (), lambda x, _: arrow().string() if types.is_timestamp(x) else x
            )
            options = module.ParseOptions(explicit_schema=arrow().schema(texts))
            table = module.read_json(arrow().py_buffer(data), whole, options)
        table.validate(full=b"\\" in data)  # An escape may be half a surrogate pair.
        for column in table.columns:
            for _, values in _arrow.walk(_arrow.plain(column), ()):
                if types.is_floating(values.type) and (abs(values.to_numpy(False)) >= 2**53).any():
                    return None
        return table if len(table) == rows else None
    return None


def _object(line: str) -> dict[str, Any]:
    if not isinstance(row := json.loads(line, object_pairs_hook=_with_distinct_keys), dict):
        raise ValueError(f"it is a {type(row).__name__}")
    return row


def _with_distinct_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(items)) < len(items):
        raise ValueError("a key occurs twice")
    return found


def _hides_bools(values: Any, column: Any) -> bool:
    def count(value: Any) -> int:
        items = [*value.values()] if isinstance(value, dict) else value
        return sum(map(count, items)) if isinstance(items, list) else isinstance(value, bool)

    kept = (x for _, x in _arrow.walk(column, ()) if x.type == arrow().bool_())
    return count(values) > sum(len(each) - each.null_count for each in kept)


def _as_text(value: Any, form: str) -> bytes | None:
    if form == "json" or not isinstance(value, str | None):
        value = json.dumps(value, ensure_ascii=False)
    return (
        None if value is None else value.encode(errors="backslashreplace")
    )  # Half a surrogate pair.


class Document:
    """Reads a JSON document of any size, one value at a time."""

    def __init__(self, path: str, blocks: Iterator[bytes]) -> None:
        self._path, self._blocks = path, blocks
        self._text, self._at, self._line = "", 0, 1
        self._decode = json.JSONDecoder().raw_decode

    def items(self, field: str | None) -> Iterator[str]:
        """Yields the text of each item of the list that the document is, or has under `field`."""
        if self._next() == "[":
            yield from (self._value() for _ in self._members("[]"))
        else:
            lists = []
            for _ in self._members("{}"):
                if not isinstance(key := json.loads(self._value()), str):
                    raise self._error("a key must be a string")
                self._expect(":")
                lists += [key] * (is_list := self._next() == "[")
                for item in (self._value() for _ in (self._members("[]") if is_list else [None])):
                    if key == field and is_list:
                        yield item
            if field not in lists:
                raise core.DataError(
                    f"{self._path} is one JSON document, and not a list of rows. Pass field= with "
                    f"the key of its rows: it has lists under {lists!r:.200}. In pandas, save it with "
                    "to_json(orient='records')."
                )
        if self._next():
            raise self._error("more follows the end of the document")

    def _members(self, brackets: str) -> Iterator[None]:
        self._expect(brackets[0])
        if self._next() == brackets[1]:
            self._at += 1
            return
        yield
        while self._expect("," + brackets[1]) == ",":
            yield

    def _expect(self, marks: str) -> str:
        if not (mark := self._next()) or mark not in marks:
            raise self._error(f"expected {' or '.join(marks)}")
        self._at += 1
        return mark

    def _next(self) -> str:
        """Skips white space, and returns the next character, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def _value(self) -> str:
        while self._next():
            try:
                end = self._decode(self._text, self._at)[1]
            except (ValueError, RecursionError) as error:
                if not self._read_on():
                    raise self._error(getattr(error, "msg", error)) from None
                continue
            if len(self._text) - end > 2 or not self._read_on():  # A number may go on.
                start, self._at = self._at, end
                return self._text[start:end]
        raise self._error("it is cut short")

    def _read_on(self) -> bool:
        if (block := next(self._blocks, None)) is None:
            return False
        self._line += self._text.count("\n", 0, self._at)
        storage.check_length(self._path, self._line, len(self._text) - self._at)
        self._text, self._at = self._text[self._at :] + block.decode(), 0
        return True

    def _error(self, problem: object) -> core.DataError:
        line = self._line + self._text.count("\n", 0, self._at)
        return core.DataError(f"{self._path}, line {line} is not valid JSON: {problem}.")
