"""A program that was written against a release still finds its names, arguments and flags."""

import json
from pathlib import Path

from feedline.tools.released import interface

RELEASE = Path(__file__).with_name("4c0d5a9")


def breaks(old, new):
    """Returns the parameters through which a call that worked would now fail, or differ."""
    found = []
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            kept = any(each[1] == kind for each in new)
        else:
            candidates = new if kind == "KEYWORD_ONLY" else new[place : place + 1]
            kept = any(
                each[:2] in ([name, kind], [name, "POSITIONAL_OR_KEYWORD"])
                and default in (None, each[2])
                for each in candidates
            )
        found += [name] * (not kept)
    added = [each for each in new if each[0] not in {name for name, _, _ in old}]
    return found + [name for name, kind, default in added if not (default or "VAR_" in kind)]


def test_the_check_sees_each_kind_of_break():
    a, b = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]
    assert breaks([a, b], [a, b, ["c", "KEYWORD_ONLY", "None"]]) == []
    assert breaks([a, b], [b, a]) == ["a", "b"]
    assert breaks([a, b], [a, [*b[:2], "2"]]) == breaks([a, b], [a]) == ["b"]
    assert breaks([b], [b, a]) == ["a"]


def test_names_and_signatures():
    today = interface.names()
    for name, old in json.loads((RELEASE / "names.json").read_text()).items():
        assert name in today
        assert set(old.get("bases", [])) <= set(today[name].get("bases", [])), name
        if "parameters" in old:
            assert not breaks(old["parameters"], today[name].get("parameters", [])), name


def test_flags():
    released, today = json.loads((RELEASE / "flags.json").read_text()), interface.flags()
    for name, old in released.items():
        new = today[name]
        assert (new["count"], new["default"]) == (old["count"], old["default"]), name
        assert old["required"] or not new["required"], name
        assert not new["choices"] or set(old["choices"]) <= set(new["choices"]), name
    commands = {name.rpartition(" ")[0] for name in released}
    for name in today.keys() - released.keys():
        assert not (today[name]["required"] and name.rpartition(" ")[0] in commands), name
