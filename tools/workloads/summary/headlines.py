"""Runs the benchmarks of the README's jobs, prints their table, and draws their chart.

A benchmark whose results are already in the output folder is not run again.
"""

import os
import subprocess
import sys
from pathlib import Path

from absl import app, flags

from feedline import measure
from feedline.tools.workloads import harness
from feedline.tools.workloads.summary import chart, jobs

_OUTPUT = flags.DEFINE_string("output", None, "The folder for the results.", required=True)
_CHART = flags.DEFINE_string(
    "chart", "docs/speed.svg", "The chart's file, .svg or .png, relative to the repository's root."
)


def _report(component: str, part: str, folder: Path) -> measure.Report:
    name = f"{component}_{part.partition('=')[2]}"
    if not (path := folder / f"{name}.json").exists():
        command = [sys.executable, "-m", f"feedline.{component}.benchmark", part]
        command += [f"--save={folder / name}", f"--rounds={harness.ROUNDS.value}"]
        command += [f"--scale={harness.SCALE.value}", f"--data_dir={harness.DATA_DIR.value or ''}"]
        print(f"Running {name}", file=sys.stderr)
        if status := subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            raise SystemExit(f"The benchmark of {name} failed with status {status}.")
    return measure.Report.from_json(path.read_text("utf-8"))


def _main(argv: list[str]) -> None:
    target = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY", "."), _CHART.value)
    if argv[1:]:
        raise app.UsageError(f"This program takes only flags, not {argv[1:]}.", exitcode=2)
    if target.suffix not in (".svg", ".png"):
        raise app.UsageError(f"--chart must end in .svg or .png, but is {target}.", exitcode=2)
    folder = Path(os.environ.get("BUILD_WORKING_DIRECTORY", "."), _OUTPUT.value).absolute()
    reports = {job: _report(*how[:2], folder) for job, how in jobs.JOBS.items()}
    try:
        rows = [jobs.row_of(job, title, reports[job]) for job, (*_, title) in jobs.JOBS.items()]
        machine = jobs.machine(reports)
    except ValueError as error:
        raise SystemExit(f"{error} Delete the file from {folder} to measure it again.") from None
    print(f"{jobs.markdown(rows)}\n\nMeasured on {machine}.")
    target.write_bytes(chart.draw(rows, machine, target.suffix[1:]))


if __name__ == "__main__":
    app.run(_main)
