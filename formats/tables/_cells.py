"""Cuts a block of CSV text into columns of strings, with pyarrow."""

import contextlib
import re
from typing import Any

from feedline import storage
from feedline.formats._arrow import arrow


def read_cells(
    dialect: storage.Dialect,
    block: storage.Lines,
    skip: storage.Skip = storage.refuse,
    note: storage.Skip = repr,
) -> list[Any]:
    """Returns what `dialect.rows` yields as an Arrow array for each column. An empty cell is null.

    It is thread-safe, and releases the GIL unless the block has irregular rows.
    """
    csv, names = arrow(".csv"), [*map(str, range(len(dialect.names)))]
    blank = len(names) == 1 and re.search(r"(?m)^[^\S\n]+$", block.data.decode())
    if not (dialect.padded or blank or block.data.startswith("\ufeff".encode())):
        with contextlib.suppress(arrow().ArrowInvalid):
            table = csv.read_csv(
                arrow().py_buffer(block.data),
                csv.ReadOptions(
                    use_threads=False, block_size=len(block.data) + 1, column_names=names
                ),
                csv.ParseOptions(
                    delimiter=dialect.separator,
                    quote_char=dialect.quote or False,
                    newlines_in_values=True,
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, arrow().string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table]
            if all(columns[n].index(dialect.names[n]).as_py() < 0 for n in dialect.numeric[-1:]):
                return columns
    rows = [row.cells for row in dialect.rows(block, skip, note)]
    return [arrow().array([row[n] or None for row in rows], "string") for n in range(len(names))]
