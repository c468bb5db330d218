"""Runs code, or the `feedline` command, in a fresh interpreter."""

import concurrent.futures
import os
import subprocess
import sys
import textwrap

from feedline.tools.testing._network import free_addresses

_SECONDS = 600


def python(code: str, *arguments: object, **environment: str) -> str:
    """Returns what `code` prints. It must exit with 0."""
    return _run(["-c", textwrap.dedent(code), *arguments], 0, environment).stdout.strip()


def processes(code: str, count: int, *arguments: object, status: int = 0) -> list[str]:
    """Runs `code` that many times at once, and returns what each prints.

    Its first arguments are its index, and an address for each process, joined by commas.
    """
    addresses = ",".join(free_addresses(count))

    def run(index: int) -> str:
        words = ["-c", textwrap.dedent(code), index, addresses, *arguments]
        return _run(words, status, {"GLOO_SOCKET_IFNAME": "lo"}).stdout

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def command(
    *arguments: object, status: int = 0, **environment: str
) -> subprocess.CompletedProcess[str]:
    """Runs `feedline`, which must exit with `status` and never show a traceback."""
    done = _run(["-m", "feedline.cli", *arguments], status, environment)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _run(
    arguments: list[object], status: int, environment: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    words = [sys.executable, "-P", *map(str, arguments)]
    env = os.environ | {"PYTHONFAULTHANDLER": "1"} | environment
    done = subprocess.run(words, capture_output=True, text=True, timeout=_SECONDS, env=env)
    assert done.returncode == status, f"Exit {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done


def instruction_sets() -> list[str]:
    """Returns the values of $FEEDLINE_ISA that this processor takes."""
    code = "import pytest; print(pytest.raises(ValueError, __import__, 'feedline.images').value)"
    names = python(code, FEEDLINE_ISA="?").partition("offers ")[2].partition(".")[0].split(", ")
    assert len(names) > 1
    return names
