"""The program that every benchmark is, and its measurement of memory."""

import json
import pickle
import subprocess

import pytest

from feedline.tools.testing import python
from feedline.tools.workloads import harness

BENCHMARK = """
    import os
    from feedline import measure
    from feedline.tools.workloads import harness

    def part(name):
        assert os.environ["FEEDLINE_CACHE_DIR"] != "mine"
        yield measure.Figure(name, harness.ROUNDS.value, "rounds")

    harness.run({name: lambda name=name: part(name) for name in "abc"}, rounds=7, on_request=["c"])
"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], [("a", 7), ("b", 7)]),
        (["--part=c,a", "--part=b", "--rounds=2"], [(n, 2) for n in "cab"]),
    ],
)
def test_the_chosen_parts_run_away_from_the_users_cache(flags, expected):
    report = json.loads(python(BENCHMARK, "--json", *flags, FEEDLINE_CACHE_DIR="mine"))
    assert [(each["title"], each["value"]) for each in report["results"]] == expected


def test_an_unknown_part_is_refused():
    with pytest.raises(AssertionError, match="(?s)Exit 2.*'d' is no flag, and no value of --part"):
        python(BENCHMARK, "--part=d")


def test_a_peer_is_imported_on_first_use_and_is_false_if_it_is_missing():
    assert not harness.Module("no_such_package.inner")
    assert harness.Module("json")
    assert pickle.loads(pickle.dumps(harness.Module("json"))).loads("[1]") == [1]


def test_memory_includes_that_of_children(tmp_path):
    # The child holds its memory until the line that it prints has been measured.
    child = "import os, sys, time; held = b'x' * 10**8; os.write(1, b'held\\nstill\\n')\n"
    child += "while not os.path.exists(sys.argv[1]): time.sleep(0.01)"
    code = "import subprocess, sys; subprocess.run([sys.executable, '-c', *sys.argv[1:]])"
    peaks = harness.memory_peaks(code, child, tmp_path / "measured")
    _, (line, peak) = next(peaks), next(peaks)
    (tmp_path / "measured").touch()
    assert (line, 100 < peak < 200, [*peaks]) == ("still\n", True, [])


def test_a_program_that_fails_gives_no_figure():
    with pytest.raises(subprocess.CalledProcessError):
        harness.peak_memory("raise SystemExit(3)")
