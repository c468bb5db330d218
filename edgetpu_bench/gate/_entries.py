"""Works out what a run measures, from the models given and from its baseline."""

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any

from feedline import core
from feedline.edgetpu_bench._results import ModelResult, Run
from feedline.edgetpu_bench._settings import Settings
from feedline.edgetpu_bench.gate._reference import Reference


@dataclasses.dataclass(frozen=True)
class Entry:
    """One thing to measure: a model, or several models that run in turn.

    Attributes:
        image: The input image that a CSV baseline names for it.
        before: Its result in a JSON baseline.
    """

    name: str
    paths: tuple[str, ...]
    image: str | None = None
    before: ModelResult | None = None

    def settings(self, given: Settings) -> Settings:
        """Returns the settings, with the baseline's for each that was left at its default."""
        setup = self.before.setup if self.before else {}
        kept: dict[str, Any] = {}
        if given.threads == 1 and setup.get("threads", "").isdecimal():
            kept["threads"] = int(setup["threads"])
        if given.clock is None and setup.get("clock", "default") != "default":
            kept["clock"] = setup["clock"]
        if not (given.inputs or given.input_shapes) and len(self.paths) == 1 and "dynamic" in setup:
            kept["input_shapes"] = re.findall(r"\[.*?\]", setup.get("inputs", ""))
        if self.image and not given.inputs and os.path.exists(self.image):
            kept["inputs"] = [self.image]
        return dataclasses.replace(given, **kept)


def of_files(paths: Sequence[str], folder: str | None) -> list[Entry]:
    """Returns an entry for each file, named by its base name, or by its path if two share a name."""
    given = list(dict.fromkeys(paths))
    names = [os.path.basename(path) for path in given]
    entries = []
    for name, path in zip(names, given, strict=True):
        file = _first_there(os.path.join(folder or "", path), path)
        entries.append(Entry(name if name and names.count(name) == 1 else path, (file,)))
    return entries


def of_baseline(baseline: Run | Reference, folder: str | None, beside: str) -> list[Entry]:
    """Returns a baseline's entries, with files from `folder`, or else `beside` or the recorded path."""

    def found(name: str, recorded: str | None = None) -> str:
        path = os.path.join(folder or beside, name)
        return path if folder else _first_there(path, recorded or name)

    entries = []
    if isinstance(baseline, Reference):
        for row in baseline.rows:
            image = found(row.detail) if row.detail and baseline.detail != "DATA_SET" else None
            entries.append(Entry(row.name, tuple(map(found, row.models)), image))
        return entries
    # Several devices at once are measured with their model, when the settings ask for them.
    for model in (each for each in baseline.models if each.speedup is None):
        relative = len(model.paths) == 1 and not os.path.isabs(model.name)
        names = [model.name] if relative else map(os.path.basename, model.paths)
        entries.append(Entry(model.name, tuple(map(found, names, model.paths)), before=model))
    return entries


def within(listed: Sequence[Entry], given: Sequence[Entry], origin: str) -> list[Entry]:
    """Returns the baseline's entries for the given models. A model that it lacks is an error."""
    files = {entry.name: entry.paths[0] for entry in given}

    def names(entry: Entry) -> list[str]:
        return [entry.name] if entry.name in files else [*map(os.path.basename, entry.paths)]

    chosen = [entry for entry in listed if all(name in files for name in names(entry))]
    if missing := sorted(files.keys() - {name for entry in chosen for name in names(entry)}):
        known = {name for entry in listed for name in names(entry)}
        hint = core.did_you_mean(missing[0], known)
        raise core.UnknownNameError(f"{origin} has no time for {missing[0]}. {hint}")
    return [dataclasses.replace(e, paths=tuple(files[name] for name in names(e))) for e in chosen]


def in_turn(entries: Sequence[Entry]) -> list[Entry]:
    """Returns the entries, and one more entry that runs all their models in turn."""
    alone = [entry for entry in entries if len(entry.paths) == 1]
    if len(alone) < 2:
        raise core.ArgumentError("in_turn needs two models or more.")
    turn = Entry(",".join(entry.name for entry in alone), tuple(entry.paths[0] for entry in alone))
    return [*entries, *[turn] * all(entry.name != turn.name for entry in entries)]


def _first_there(*paths: str) -> str:
    return next((path for path in paths if os.path.exists(path)), paths[0])
