"""Shards, indexes, converted tables and the results of scans share one cache and one limit."""

import gc
import io
import signal
import subprocess
import sys

import numpy as np
import pytest

from feedline import adapters, pipeline, records
from feedline.tools.testing.documents import Documents
from feedline.tools.testing.record_files import write_records

LIMIT = 400_000


@pytest.fixture(autouse=True)
def _small_cache(monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", str(LIMIT))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def shards(folder, count):
    """Returns a source that has read `count` compressed shards of 40 kB."""
    paths = [write_records(folder / f"{i}.gz", [bytes([i]) * 40_000]) for i in range(count)]
    source = records.RecordSource(paths)
    for i in range(count):
        assert source[i] == bytes([i]) * 40_000
    return source


def table(path, rows):
    path.write_text("n\n" + "".join(f"{2**40 + i}\n" for i in range(rows)))
    return adapters.TableSource(path)


def test_all_kinds_together_keep_to_the_limit(tmp_path, cache_dir):
    for turn in range(3):
        for fill in (shards, lambda folder, _: table(folder / "t.csv", 8_000)):
            (folder := tmp_path / str(turn)).mkdir(exist_ok=True)
            fill(folder, 8)
            gc.collect()
            assert size_of(cache_dir) <= LIMIT
        pipeline.materialize(Documents([100] * 100, first=turn), version=1)
        assert size_of(cache_dir) <= LIMIT


def test_what_is_in_use_stays_even_past_the_limit(tmp_path, cache_dir):
    source = shards(tmp_path, 4)
    held = table(tmp_path / "t.csv", 40_000)
    assert size_of(cache_dir / "scans") > LIMIT
    assert len([*cache_dir.rglob("*.copy")]) == 4
    (tmp_path / "more").mkdir()
    shards(tmp_path / "more", 2)
    assert size_of(cache_dir / "scans") > LIMIT
    assert (held[9]["n"], source[3][0]) == (2**40 + 9, 3)
    del held
    gc.collect()
    table(tmp_path / "small.csv", 10)
    assert size_of(cache_dir) <= LIMIT


def test_a_running_scan_makes_room_as_it_grows_and_is_not_evicted(tmp_path, cache_dir):
    shards(tmp_path, 8)
    gc.collect()
    sizes = []

    def wide(batch):
        sizes.append(size_of(cache_dir))
        return np.zeros((len(batch["id"]), 1000), np.uint8)

    pipeline.materialize(Documents([1] * 300), wide, threads=0, batch_size=10)
    assert len(sizes) < 40
    assert max(sizes) <= LIMIT + io.DEFAULT_BUFFER_SIZE  # Eviction cannot see what is not flushed.


KILLED = """
import os, signal, sys
from feedline import adapters, pipeline, records
from feedline.pipeline.scans import _parts
from feedline.storage import _cache
from feedline.tools.testing.documents import Documents

def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)

folder = sys.argv[1]
_parts.Parts.join = _parts.Parts.write_all = die
"""


@pytest.mark.parametrize(
    "work",
    [
        "adapters.TableSource(f'{folder}/t.csv')",
        "pipeline.materialize(Documents([9] * 99), dict)",
        "_cache.Cache._account = die; len(records.RecordSource(f'{folder}/f.gz'))",
        "d = Documents([9]); d.fingerprint = None; pipeline.materialize(d, path=f'{folder}/kept', version=1)",
    ],
    ids=["conversion", "scan", "copy", "scan with a path"],
)
@pytest.mark.filterwarnings("ignore:.* has no fingerprint")
def test_what_a_killed_process_left_is_removed(tmp_path, cache_dir, work):
    def leftovers():
        return {
            p
            for root in (cache_dir, tmp_path)
            for n in (".scratch-*", "*.partial")
            for p in root.rglob(n)
        }

    (tmp_path / "t.csv").write_text("a,b\n1,x\n2,y\n")
    write_records(tmp_path / "f.gz", [b"one"])
    killed = subprocess.run([sys.executable, "-P", "-c", KILLED + work, tmp_path], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert leftovers()
    unknown = Documents([1])
    unknown.fingerprint = None
    pipeline.materialize(
        unknown, **{"path": tmp_path / "kept", "version": 1} if "path" in work else {}
    )
    assert not leftovers()
