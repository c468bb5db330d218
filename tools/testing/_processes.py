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
    done = _run(["-c", textwrap.dedent(code), *arguments], environment)
    assert done.returncode == 0, f"Exit status {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()


def processes(code: str, count: int, *arguments: object, status: int = 0) -> list[str]:
    """Runs `code` that many times at once, and returns what each prints.

    Its first arguments are its index, and an address for each process, joined by commas.
    """
    addresses = ",".join(free_addresses(count))

    def run(index: int) -> str:
        done = _run(
            ["-c", textwrap.dedent(code), index, addresses, *arguments],
            {"GLOO_SOCKET_IFNAME": "lo"},
        )
        assert done.returncode == status, f"Exit status {done.returncode}:\n{done.stderr}"
        return done.stdout

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def command(
    *arguments: object, status: int = 0, **environment: str
) -> subprocess.CompletedProcess[str]:
    """Runs `feedline`, which must exit with `status` and never show a traceback."""
    done = _run(["-m", "feedline.cli", *arguments], environment)
    assert done.returncode == status, (
        f"Exit status {done.returncode}:\n{done.stdout}\n{done.stderr}"
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _run(arguments: list[object], environment: dict[str, str]) -> subprocess.CompletedProcess[str]:
    words = [sys.executable, "-P", *map(str, arguments)]
    env = os.environ | environment
    return subprocess.run(words, capture_output=True, text=True, timeout=_SECONDS, env=env)
