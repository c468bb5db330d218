"""Fuzzes the project's own parsers with libFuzzer, under AddressSanitizer and UBSan."""

import argparse
import importlib
import importlib.util
import multiprocessing
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

_LIMITS = [
    "-timeout=30",
    "-detect_leaks=0",
    "-max_len=8192",
    "-rss_limit_mb=3000",
    "-malloc_limit_mb=2100",
    "-print_final_stats=1",
]


def _fuzz_all(names: list[str], flags: list[str]) -> int:
    """Runs in a process that has the sanitizers' runtime preloaded, and forks for each target.

    Instrumenting the imports takes longer than most targets' short runs, so it is done only once.
    """
    atheris = importlib.import_module("atheris")
    with atheris.instrument_imports(include=["feedline"]):
        targets = importlib.import_module("feedline.tools.fuzz.targets")
    if unknown := [name for name in names if name not in targets.TARGETS]:
        sys.exit(f"There is no target {unknown[0]!r}. Available: {', '.join(targets.TARGETS)}.")
    native = Path(
        importlib.import_module("feedline.records._examples_native").__file__ or ""
    ).read_bytes()
    assert all(name in native for name in (b"__asan_report_load", b"__ubsan_handle")), (
        "The build has no sanitizers."
    )
    failed = []
    for name in names or targets.TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            arguments = (atheris, targets.TARGETS[name], name, folder, flags)
            child = multiprocessing.get_context("fork").Process(target=_fuzz, args=arguments)
            child.start()
            child.join()
            failed += [name] * bool(child.exitcode)
    print(f"Failed: {', '.join(failed)}" if failed else "No target failed.")
    return int(bool(failed))


def _fuzz(atheris: Any, kind: Any, name: str, folder: str, flags: list[str]) -> None:
    os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/cache"
    warnings.simplefilter("ignore")
    target, corpus = kind(Path(folder)), Path(folder, "corpus")
    corpus.mkdir()
    for number, seed in enumerate(target.seeds()):
        (corpus / str(number)).write_bytes(seed)
    flags = flags or [f"-runs={target.short_run}", "-seed=1"]
    replays = not all(each.startswith("-") for each in flags)
    own = [] if replays else [f"-artifact_prefix={name}-", str(corpus)]
    atheris.Setup([name, *_LIMITS, *flags, *own], target.check)
    atheris.Fuzz()


def main() -> int:
    """Fuzzes each target in a process of its own. An input that fails is saved in the current folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "targets", nargs="*", metavar="TARGET", help="keys of TARGETS in targets/ (default: all)"
    )
    parser.add_argument(
        "--seconds", type=int, help="how long to fuzz each target (default: a short seeded run)"
    )
    parser.add_argument("--replay", metavar="FILE", help="run one saved input")
    arguments = parser.parse_args()
    os.chdir(
        os.environ.get("BUILD_WORKING_DIRECTORY")
        or os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR", ".")
    )
    flags = [f"-max_total_time={arguments.seconds}"] if arguments.seconds else []
    spec = importlib.util.find_spec("atheris")
    runtime = Path((spec and spec.origin) or "").parents[1] / "asan_with_fuzzer.so"
    environment = os.environ | {
        "LD_PRELOAD": str(runtime),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python does not free everything at exit.
        "PYTHONMALLOC": "malloc",  # Python's own allocator hides overruns of small objects.
        "FEEDLINE_CACHE_LIMIT": "20MB",
    }
    names = " ".join(arguments.targets)
    own = [arguments.replay] if arguments.replay else flags
    return subprocess.call([sys.executable, __file__, "--child", names, *own], env=environment)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        sys.exit(_fuzz_all(sys.argv[2].split(), sys.argv[3:]))
    sys.exit(main())
