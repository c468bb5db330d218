"""Reads which libraries and symbol versions an ELF file needs and defines."""

import dataclasses
import importlib
import os
from pathlib import Path
from typing import Any

elffile: Any = importlib.import_module("elftools.elf.elffile")

MACHINES = {"aarch64": "EM_AARCH64", "x86_64": "EM_X86_64"}


@dataclasses.dataclass(frozen=True)
class Elf:
    """A program or a shared library.

    Attributes:
        needed: Each library that it needs, with the symbol versions that it needs of it.
        search_path: The entries of its RPATH or RUNPATH. `$ORIGIN` is the file's own folder.
        versions: The symbol versions that it defines.
    """

    machine: str
    needed: dict[str, set[str]]
    search_path: list[str]
    versions: set[str]

    def folders(self, path: str) -> list[str]:
        """Returns the search path of this file when it lies at `path`."""
        origin = os.path.dirname(path)
        return [os.path.normpath(each.replace("$ORIGIN", origin)) for each in self.search_path]


def read(path: Path) -> Elf | None:
    """Returns the file's dynamic linking information, or None if it is not an ELF file."""
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        parsed = elffile.ELFFile(file)
        elf = Elf(parsed["e_machine"], {}, [], set())
        for section in parsed.iter_sections("SHT_DYNAMIC"):
            for tag in section.iter_tags():
                if hasattr(tag, "needed"):
                    elf.needed[tag.needed] = set()
                entries = getattr(tag, "rpath", "") or getattr(tag, "runpath", "")
                elf.search_path.extend(filter(None, entries.split(":")))
        for section in parsed.iter_sections("SHT_GNU_verneed"):
            for library, versions in section.iter_versions():
                elf.needed.setdefault(library.name, set()).update(each.name for each in versions)
        for section in parsed.iter_sections("SHT_GNU_verdef"):
            elf.versions.update(next(names).name for _, names in section.iter_versions())
        return elf
