"""Finds the blocks of code in a page, for the checks that run them."""

import dataclasses
import re
from pathlib import Path

_BLOCK = re.compile(
    r"^(?P<skip><!-- not run: .*? -->\n)?"
    r'```(?P<language>\w*)(?: title="(?P<file_name>[^"\n]+)")?\n'
    r"(?P<text>(?s:.*?))^```$",
    re.MULTILINE,
)


@dataclasses.dataclass(frozen=True)
class Block:
    """One fenced block.

    Attributes:
        language: the word after the fence.
        text: what is between the fences.
        line: the number of lines before the text.
        file_name: the block's `title`, which means that the reader saves it under that name.
        runs: false if the line before the block is `<!-- not run: REASON -->`.
    """

    language: str
    text: str
    line: int
    file_name: str | None
    runs: bool


def blocks(page: Path) -> list[Block]:
    """Returns the page's blocks, in order."""
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            found["language"],
            found["text"],
            text.count("\n", 0, found.start("text")),
            found["file_name"],
            not found["skip"],
        )
        for found in _BLOCK.finditer(text)
    ]
