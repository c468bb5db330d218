"""Data that is not in the page cache, or does not fit in the cache or in memory."""

import contextlib
import ctypes
import itertools
import mmap
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from feedline import core, records, storage
from feedline.pipeline import Loader, WindowShuffle
from feedline.storage import _native
from feedline.storage.indexed import _files
from feedline.tools.testing import ids_of, python
from feedline.tools.testing.record_files import write_examples, write_records

DATA_BYTES = 48_000_000


@pytest.fixture
def disk(tmp_path):
    """A folder whose files can leave the page cache, as those on tmpfs cannot."""
    for parent in (tmp_path, "/var/tmp"):
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            probe = write_records(Path(folder, "probe"), [bytes(99_999)])
            evict(folder)
            if not resident(folder):
                probe.unlink()
                yield Path(folder)
                return
    pytest.fail("These tests need a temporary folder on a disk.")


def evict(folder):
    for path in Path(folder).iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def resident(folder):
    """Returns how many bytes of a folder's files are in the page cache."""
    total = 0
    for path in Path(folder).iterdir():
        view = np.memmap(path, mode="r")
        pages = np.zeros(-(-len(view) // mmap.PAGESIZE), np.uint8)
        arguments = map(ctypes.c_void_p, (view.ctypes.data, len(view), pages.ctypes.data))
        assert ctypes.CDLL(None).mincore(*arguments) == 0
        total += int((pages & 1).sum()) * mmap.PAGESIZE
    return total


def cold_data(folder, size, *, index=True):
    for shard in range(4):
        write_records(folder / f"s{shard}", [bytes(size)] * (DATA_BYTES // 4 // (size + 16)))
    if index:
        records.write_index(folder, schemas=False)
    evict(folder)
    return records.RecordSource(folder)


def eventually(condition):
    return any(condition() or time.sleep(0.01) for _ in range(3000))


@pytest.mark.parametrize(("size", "most"), [(126, 16_000), (10_000, 25_000), (100_000, 250_000)])
def test_the_first_shuffled_batches_read_little_more_than_their_rows(disk, size, most):
    batches = list(itertools.islice(Loader(cold_data(disk, size), 4, shuffle=True, threads=0), 10))
    assert 40 * size < resident(disk) <= 40 * max(most, 3 * mmap.PAGESIZE)
    assert batches[9].tolist() == [bytes(size)] * 4


def test_a_scan_of_large_records_reads_only_their_headers(disk):
    assert len(cold_data(disk, 400_000, index=False)) == 116
    assert resident(disk) < 116 * mmap.PAGESIZE + DATA_BYTES / 20


@pytest.mark.parametrize("size", [10_000, 100_000], ids=["mapped", "not mapped"])
def test_rows_arrive_ahead_of_need_and_hints_end_once_all_is_in_memory(disk, size):
    source = cold_data(disk, size)
    source.read([0])
    before = resident(disk)
    assert source.prefetch_rows(range(50, 100, 5)) > 10
    assert eventually(lambda: resident(disk) >= before + 10 * size)
    assert resident(disk) < before + 10 * (size + 3 * mmap.PAGESIZE)
    for _ in range(40):
        source.read([50])
    assert source.prefetch_rows([55]) == 0


@pytest.mark.parametrize("fits", [True, False])
def test_data_is_warmed_once_misses_have_cost_enough_if_it_fits(disk, monkeypatch, fits):
    monkeypatch.setattr(core, "free_memory", lambda: 2**50 if fits else DATA_BYTES // 2)
    source = cold_data(disk, 10_000)
    for _ in itertools.islice(Loader(source, 32, shuffle=True, threads=0), 40):
        pass
    assert (
        eventually(lambda: resident(disk) > 0.99 * DATA_BYTES)
        if fits
        else resident(disk) < DATA_BYTES / 2
    )


def test_a_long_job_warms_its_data_after_a_few_percent(disk, monkeypatch):
    monkeypatch.setattr(core, "free_memory", lambda: 2**50)
    monkeypatch.setattr(_files, "_SHORT_JOB_BYTES", 500_000)
    monkeypatch.setattr(_files, "_COST_OF_SECOND", 0)
    source = cold_data(disk, 100_000)
    for first in range(5):
        source.read(range(first, len(source), 120))
    assert eventually(lambda: resident(disk) > 0.99 * DATA_BYTES)


@pytest.mark.parametrize("maps", ["0", "1"])
@pytest.mark.parametrize("cache", ["writable", "read-only"])
def test_without_maps_there_is_no_signal_handler(tmp_path, maps, cache):
    for name in ("a", "b.gz"):
        write_examples(tmp_path / "data" / name, ({"id": i} for i in range(9000)))
    code = """
        import re, signal, sys
        from feedline import pipeline, records
        source = records.ExampleSource(sys.argv[1])
        loaders = [pipeline.Loader(source, 99, shuffle=shuffle) for shuffle in (True, False)]
        print(sum(batch["id"].sum() for loader in loaders for batch in loader))
        caught = int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16)
        print(caught >> signal.SIGBUS - 1 & 1, int("/data/a" in open("/proc/self/maps").read()))
    """
    folder = tmp_path / ("cache" if cache == "writable" else "data/a/under a file")
    settings = {"FEEDLINE_MMAP": maps, "FEEDLINE_CACHE_DIR": str(folder), "PYTHONFAULTHANDLER": ""}
    printed = python(code, tmp_path / "data", **settings)
    assert printed.split() == [str(4 * sum(range(9000))), maps, maps]


def disk_held(cache_dir):
    """Returns the bytes of the cache's files, with those that are deleted and still mapped."""
    total, maps = 0, Path("/proc/self/maps")
    # While the cache's own lock is held, no file grows or is evicted.
    with storage.locked(str(cache_dir / "records/usage")):
        for path in (cache_dir / "records").iterdir():
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_size
        for line in maps.read_text().splitlines():
            if str(cache_dir) in line and line.endswith("(deleted)"):
                start, stop = (int(address, 16) for address in line.split()[0].split("-"))
                with open("/proc/self/mem", "rb", 0) as memory, contextlib.suppress(OSError):
                    os.pread(memory.fileno(), 1, start)  # It fails if the file has been emptied.
                    if line in maps.read_text():  # Another file may have got the address.
                        total += stop - start
    return total


@pytest.fixture
def packed(tmp_path, cache_dir, monkeypatch):
    """Four times as much gzip data as the cache holds."""
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "2MB")
    for shard in range(64):
        rows = ({"id": 50 * shard + i, "padding": bytes(2500)} for i in range(50))
        write_examples(tmp_path / f"{shard:02}.gz", rows)
    return tmp_path


@pytest.mark.filterwarnings("error")
def test_windows_stay_within_the_cache_and_a_restart_unpacks_only_what_it_reads(packed, cache_dir):
    seen = []
    for batch in Loader(records.ExampleSource(packed), 25, shuffle=WindowShuffle(4)):
        seen += batch["id"].tolist()
        assert disk_held(cache_dir) <= 2_000_008
    assert sorted(seen) == list(range(3200))
    code = """
        import sys
        from feedline import pipeline, records
        opened = set()
        sys.addaudithook(lambda event, given: event == "open" and opened.add(str(given[0])))
        source = records.ExampleSource(sys.argv[1])
        pipeline.Loader(source, 25, shuffle=pipeline.WindowShuffle(4)).batch_at(50)
        print(sum(path.endswith(".gz") for path in opened))
    """
    assert 0 < int(python(code, packed)) <= 8


def test_a_job_that_thrashes_is_told_once_and_gets_its_rows(packed, cache_dir):
    loader = Loader(records.ExampleSource(packed, {"id": records.Fixed("int64")}), 32, shuffle=True)
    with pytest.warns(UserWarning, match="WindowShuffle.*FEEDLINE_CACHE_LIMIT") as caught:
        seen = ids_of(itertools.islice(loader, 4))
    assert (len(caught), len(set(seen))) == (1, 128)
    assert disk_held(cache_dir) <= 2_000_008


@pytest.mark.parametrize(
    "call", ["records.RecordSource(path).read([1, 0])", "list(records.iterate(path))"]
)
def test_a_record_that_is_too_large_for_memory_is_named(tmp_path, call):
    path, length = write_records(tmp_path / "f", [b"small"]), (2**31).to_bytes(8, "little")
    crc = _native.crc32c(length)
    with path.open("ab") as file:
        file.write(length + (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little"))
        file.truncate(21 + 2**31 + 16)
    code = f"""
        import re, resource, sys
        from feedline import core, records
        path, now = sys.argv[1], int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
        resource.setrlimit(resource.RLIMIT_AS, (1024 * now + 2**28,) * 2)
        try:
            {call}
        except core.OutOfMemoryError as error:
            print(error)
    """
    printed = python(code, path)
    assert "f: record 1 at offset 21" in printed
    assert "2,147,483,6" in printed


def test_a_long_scan_shows_a_bar_and_a_short_one_does_not(tmp_path, capsys, monkeypatch):
    assert len(records.RecordSource(write_records(tmp_path / "a", [b"x"]))) == 1
    assert not capsys.readouterr().err
    monkeypatch.setattr(core._progress, "_IN_LOG", (0, 0))
    assert len(records.RecordSource(write_records(tmp_path / "b", [b"x"]))) == 1
    assert "Indexing: 100%" in capsys.readouterr().err
