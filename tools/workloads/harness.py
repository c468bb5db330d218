"""What every benchmark program shares: its flags, its folders, and its measurements of time and memory."""

import contextlib
import glob
import importlib.util
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from absl import app, flags, logging

import feedline.hashing  # noqa: F401 - so that reports name the instruction set in use
from feedline import measure

Results: TypeAlias = Iterator[measure.Comparison | measure.Figure]

ROUNDS = flags.DEFINE_integer("rounds", 5, "How many times each contender is timed.", 1)
DATA_DIR = flags.DEFINE_string(
    "data_dir", None, "A folder in which generated datasets are kept, and reused by later runs."
)
SCALE = flags.DEFINE_float("scale", 1, "Multiplies the size of the data, for a quick run.")
_JSON = flags.DEFINE_bool("json", False, "Print JSON with every round, in place of tables.")
_SAVE = flags.DEFINE_string("save", None, "Also write the results to SAVE.json and SAVE.txt.")

_SECONDS_BETWEEN_SAMPLES = 0.005


def run(
    parts: Mapping[str, Callable[[], Results]],
    *,
    rounds: int = 5,
    on_request: Sequence[str] = (),
    flag: str = "part",
) -> None:
    """Runs a benchmark as a program, with a cache folder of its own, and exits.

    Args:
        parts: What it can measure, by name.
        rounds: The default of `--rounds`.
        on_request: The parts that run only if they are named.
        flag: The flag that names the parts to run.
    """
    usual = [name for name in parts if name not in on_request]
    chosen = flags.DEFINE_multi_string(flag, usual, f"What to measure: any of {','.join(parts)}.")
    flags.set_default(ROUNDS, rounds)

    def main(argv: list[str]) -> None:
        names = ",".join(chosen.value).split(",")
        if unknown := [*argv[1:], *(name for name in names if name not in parts)]:
            raise app.UsageError(f"{unknown[0]!r} is no flag, and no value of --{flag}.", 2)
        # `bazel run` starts a program in its runfiles, but paths in flags are meant from the shell's folder.
        os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
        logging.set_verbosity(logging.WARNING)
        results = []
        with tempfile.TemporaryDirectory() as folder:
            os.environ["FEEDLINE_CACHE_DIR"] = os.path.join(folder, "cache")
            flags.FLAGS.data_dir = os.path.abspath(DATA_DIR.value or folder)
            for result in (result for name in names for result in parts[name]()):
                print(f"Measured: {result.title.strip()}", file=sys.stderr)
                results.append(result)
        report = measure.Report(results)
        print(report.as_json() if _JSON.value else report.as_text())
        if _SAVE.value:
            Path(_SAVE.value).parent.mkdir(parents=True, exist_ok=True)
            Path(f"{_SAVE.value}.txt").write_text(report.as_text() + "\n", "utf-8")
            Path(f"{_SAVE.value}.json").write_text(report.as_json() + "\n", "utf-8")

    app.run(main)


def installed(*modules: str) -> bool:
    """Whether all of these can be imported. A benchmark leaves out the peers that cannot."""
    try:
        return all(importlib.util.find_spec(module) for module in modules)
    except ModuleNotFoundError:  # The package of a submodule is missing.
        return False


class Module:
    """A peer's module, which is imported on first use. It is false if it is not installed."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __bool__(self) -> bool:
        return installed(self._name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Pickle and doctest ask for such names.
            raise AttributeError(name)
        setattr(self, name, value := getattr(importlib.import_module(self._name), name))
        return value


def empty_cache() -> None:
    """Deletes the cache folder that `run` gave feedline."""
    shutil.rmtree(os.environ["FEEDLINE_CACHE_DIR"], ignore_errors=True)


def kept_folder(name: str, write: Callable[..., object], *arguments: Any) -> str:
    """Returns a folder in `--data_dir`. If it is not there yet, `write(*arguments, folder)` fills it."""
    folder = os.path.join(DATA_DIR.value, name)
    if not os.path.exists(folder):
        print(f"Writing {name}", file=sys.stderr)
        shutil.rmtree(partial := f"{folder}.partial", ignore_errors=True)
        os.makedirs(partial)
        write(*arguments, partial)
        os.rename(partial, folder)
    return folder


def compare(
    title: str, contenders: Sequence[measure.Contender], unit: str = "examples", rounds: int = 0
) -> measure.Comparison:
    """Returns `measure.compare`'s result, by default over `--rounds` rounds."""
    return measure.compare(title, contenders, unit=unit, rounds=rounds or ROUNDS.value)


def timings(*runs: Callable[[], int], rounds: int = 0, **options: Any) -> Sequence[measure.Timing]:
    """Times functions in turns, for a single figure. The options are those of a `measure.Contender`."""
    return compare("", [measure.Contender("", run, **options) for run in runs], "", rounds).timings


def memory_peaks(code: str, *arguments: object) -> Iterator[tuple[str, float]]:
    """Runs `code` in a fresh interpreter, and yields each line that it prints with a peak in MB.

    That is the most anonymous memory that it and its children held since the line before.
    """
    command, peak = [sys.executable, "-uc", code, *map(str, arguments)], 0
    with subprocess.Popen(command, 0, stdout=subprocess.PIPE) as process:
        assert process.stdout
        while True:
            peak = max(peak, _anonymous_bytes(str(process.pid)))
            if select.select([process.stdout], [], [], _SECONDS_BETWEEN_SAMPLES)[0]:
                if not (line := process.stdout.readline()):
                    break
                yield line.decode(), peak / 1e6
                peak = 0
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def peak_memory(code: str, *arguments: object) -> float:
    """Returns the highest of the `memory_peaks` of `code`, which need not print anything."""
    return max(peak for _, peak in memory_peaks(f"{code}\nprint()", *arguments))


def _anonymous_bytes(process: str) -> int:
    total = 0
    with contextlib.suppress(OSError):  # A process or a thread may end at any moment.
        for size in re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text()):
            total += 1024 * int(size)
        for path in glob.glob(f"/proc/{process}/task/*/children"):
            total += sum(map(_anonymous_bytes, Path(path).read_text().split()))
    return total
