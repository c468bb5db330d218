"""Each kind of write, on a disk that fills up and in a process that is killed in the middle of it."""

import os
import signal
import subprocess
import sys

import pytest

from feedline import edgetpu_bench, records
from feedline.tools.testing.record_files import write_examples

# A write past RLIMIT_FSIZE fails as on a full disk if SIGXFSZ is ignored, and otherwise kills the process.
START = """
import os, resource, signal, sys
import numpy as np
from feedline import core, edgetpu_bench, records, tfds_source, wavenet_input
failure, size = sys.argv[1], int(sys.argv[2])
rows = [{"id": n, "noise": np.random.default_rng(n).random(20, np.float32)} for n in range(size)]
trial = edgetpu_bench.Trial(1, 1, (1.5,) * size, (), 1, (), 1, 1)
machine = edgetpu_bench.Machine("x", None, "p", 1, False, None, None, None, ())
models = tuple(edgetpu_bench.ModelResult(f"m{n}", ("m",), trials=(trial,)) for n in range(size // 5))
run = edgetpu_bench.Run("2026-01-01T00:00:00", machine, models)
with open("star.csv", "w") as file:
    file.writelines(f"{n}.5,{100 + n % 7}\\n" for n in range(size))

def write_records():
    with records.Writer("out/records") as writer:
        for row in rows:
            writer.write_example(row)

if failure != "none":
    sys.dont_write_bytecode = True
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN if failure == "full" else signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    print(CALL)
except core.StorageError as error:
    print("Refused:", error)
"""

WRITES = {
    "records": "write_records()",
    "dataset": "tfds_source.write_dataset('set', {'train': rows}, data_dir='out', overwrite=True)",
    "light curves": "wavenet_input.convert_light_curves('star.csv', 'out/curves')",
    "json": "edgetpu_bench.write_json(run, 'out/run.json')",
    "csv": "edgetpu_bench.write_csv(run, 'out/run.csv')",
    "junit": "edgetpu_bench.write_junit(run, 'out/run.xml')",
    "html": "edgetpu_bench.write_html(run, 'out/run.html')",
}


def attempt(folder, call, failure, size=400):
    """Returns what the call prints. Like SIGKILL, an unhandled SIGXFSZ lets no code run afterwards."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", START.replace("CALL", call), failure, str(size)],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == (-signal.SIGXFSZ if failure == "kill" else 0), done.stderr
    return done.stdout


def visible(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".partial" not in str(path))
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("kind", WRITES)
def test_a_failed_write_keeps_the_old_and_can_be_repeated(tmp_path, kind):
    attempt(tmp_path, WRITES[kind], "none", size=10)
    before = visible(tmp_path / "out")
    assert before
    assert "Refused: Cannot write" in attempt(tmp_path, WRITES[kind], "full")
    assert (visible(tmp_path / "out"), list(tmp_path.rglob("*.partial"))) == (before, [])
    attempt(tmp_path, WRITES[kind], "kill")
    assert visible(tmp_path / "out") == before
    attempt(tmp_path, WRITES[kind], "none")
    assert visible(tmp_path / "out") != before


@pytest.mark.parametrize("name", ["plain", "packed.gz"])
def test_a_failed_write_to_the_cache_never_gives_a_wrong_batch(tmp_path, cache_dir, name):
    write_examples(tmp_path / name, ({"id": number} for number in range(3000)))
    os.utime(tmp_path / name, (0, 0))
    read = f"records.ExampleSource({name!r}).read([0, 1500, 2999])['id'].tolist()"
    printed = attempt(tmp_path, read, "full")
    assert printed == "[0, 1500, 2999]\n" or (
        name != "plain" and printed.startswith("Refused:") and name in printed
    )
    attempt(tmp_path, read, "kill")
    assert attempt(tmp_path, read, "none") == "[0, 1500, 2999]\n"


def test_a_device_with_no_space_is_named():
    with pytest.raises(OSError, match="Cannot write /dev/full: No space left"):
        edgetpu_bench.write_json([], "/dev/full")


def test_sigkill_between_records_leaves_nothing_that_a_pattern_finds(tmp_path):
    code = (
        "import os, sys; from feedline import records; w = records.Writer(sys.argv[1]); "
        "w.write(bytes(99999)); os.kill(os.getpid(), 9)"
    )
    assert (
        subprocess.run([sys.executable, "-P", "-c", code, tmp_path / "a"]).returncode
        == -signal.SIGKILL
    )
    for pattern in (tmp_path, tmp_path / "*"):
        with pytest.raises(FileNotFoundError):
            records.expand(pattern)


@pytest.mark.parametrize("kind", WRITES)
def test_a_write_is_flushed_before_it_gets_its_name(tmp_path, kind):
    watch = (
        "setattr(os, 'fsync', lambda file: print('flushed', os.fstat(file).st_ino)) or "
        "sys.addaudithook(lambda event, given: event == 'os.rename' and 'out' in str(given[1]) "
        "and '.probe' not in str(given[1]) and print('renamed', os.stat(given[0]).st_ino)) or "
    )
    events = attempt(tmp_path, watch + WRITES[kind], "none", size=10).splitlines()
    for path in (tmp_path / "out").rglob("*"):
        if path.is_file():
            inode = path.stat().st_ino
            assert events.index(f"flushed {inode}") < events.index(f"renamed {inode}")
