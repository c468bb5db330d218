"""Works out which star a header, a cell or a file's name stands for."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline import core, storage

# The catalogue that each prefix of a name stands for.
_CATALOGUES = {
    "kplr": "KIC",
    "kic": "KIC",
    "kid": "KIC",
    "ktwo": "EPIC",
    "epic": "EPIC",
    "tic": "TIC",
}
_NAMED = re.compile(rf"(?<![a-z])({'|'.join(_CATALOGUES)})[ _-]*([0-9]{{1,30}})", re.I | re.A)
_TESS_FILE = re.compile(r"tess\d+-s\d+-([0-9]{16})-", re.IGNORECASE)


class Star(NamedTuple):
    """A star's identity. Segments with equal values belong to the same star.

    Attributes:
        catalogue: "KIC", "EPIC", "TIC" or "".
        number: Its number in that catalogue, if it has one.
        label: The name that its file gives a star with no number, if any.
        path: That file. Stars with no number are not joined across files, because a label such as
            "T1" can mean a different star in each.
    """

    catalogue: str = ""
    number: int | None = None
    label: str = ""
    path: str = ""

    @property
    def name(self) -> str:
        """Such as "KIC 11442793" or "RR LYR", or else its file's."""
        if self.number is None:
            return self.label or storage.base_name(self.path)
        return f"{self.catalogue} {self.number}".strip()

    @property
    def identity(self) -> str:
        """A string that is the same for this star in every conversion. It decides the split."""
        if self.number is None:
            return self.label or os.path.splitext(self.name.removesuffix(".gz"))[0]
        return str(self.number)


def of_file(path: str, facts: Mapping[str, Any]) -> Star:
    """Returns the star whose number is in a file's header or name, or else an unnamed one for the file."""
    if isinstance(number := facts.get("TICID", facts.get("TIC_ID")), int):
        return Star("TIC", number)
    if isinstance(number := facts.get("KEPLERID"), int):
        # K2's files keep their EPIC number under Kepler's keyword.
        return Star("EPIC" if number > 200_000_000 else "KIC", number)
    texts = [str(facts.get("OBJECT", "")), str(facts.get("STAR_ID", "")), storage.base_name(path)]
    return next(filter(None, map(_in_name, texts)), Star(path=path))


def of_cell(path: str, cell: str, catalogue: str) -> Star:
    """Returns the star that a cell of a column of stars stands for."""
    if number := re.fullmatch(r"([0-9]{1,30})([.,]0*)?", cell):
        return Star(catalogue, int(number[1]))
    if re.fullmatch(r"\d[.,]\d+[eE]\+\d+", cell):
        exact = float(cell.replace(",", "."))
        if exact >= min(10 ** (cell.lower().index("e") - 1), 2**53) or not exact.is_integer():
            raise core.DataError(
                f"{path}: the star {cell} has been rounded, as spreadsheets do to long numbers, so "
                "it could be any of several stars. Save that column with all its digits."
            )
        return Star(catalogue, int(exact))
    return _in_name(cell) or Star(label=cell, path=path)


def _in_name(text: str) -> Star | None:
    if named := _NAMED.search(text):
        return Star(_CATALOGUES[named[1].lower()], int(named[2]))
    return Star("TIC", int(tess[1])) if (tess := _TESS_FILE.search(text)) else None
