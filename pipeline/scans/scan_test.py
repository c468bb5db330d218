"""When a scan's result is reused, and what a kill, a race or a damaged cache does to it."""

import argparse
import functools
import os
import re
import signal
import threading
import time
import types
from pathlib import Path

import numpy as np
import pytest
from absl import flags

from feedline import core
from feedline.pipeline import (
    Filter,
    Loader,
    Map,
    Materialized,
    Mixture,
    Packed,
    Subset,
    Wrapper,
    materialize,
    scan,
    statistics,
)
from feedline.pipeline.scans import _parts
from feedline.tools.testing import Numbers, assert_same, ids_of, processes, python
from feedline.tools.testing.documents import Documents

pytestmark = pytest.mark.usefixtures("cache_dir")

SIZES = [3, 9, 0, 25] * 50

# The rows that are read to check a result, of 200 rows and of PROGRAM's 1,024.
SAMPLED, SAMPLED_IN_PROGRAM = 24, 120

SCANS = {
    "materialize": lambda source, **given: materialize(source, dict, **given).read(range(200)),
    "Filter": lambda source, **given: len(Filter(source, lambda b: b["id"] % 3 == 0, **given)),
    "statistics": lambda source, **given: statistics(source, "tokens", **given)["tokens"].mean,
    "Packed": lambda source, **given: len(Packed(source, 16)),
    "buckets": lambda source, **given: len(Loader(source, 8, length_buckets=[5])),
}


def rows_read(scan, wrap=lambda source: source, **given):
    source = Documents(SIZES)
    SCANS[scan](wrap(source), **given)
    return source.rows_read


@pytest.mark.parametrize("scan", SCANS)
def test_a_second_run_reads_only_a_sample(scan):
    assert rows_read(scan, version="1") >= 200
    assert rows_read(scan, version="1") < SAMPLED + 10  # Packed tries its first row.


class Shifted(Wrapper):
    def finish(self, batch, rows):
        return batch | {"id": batch["id"] + 1}


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize(
    "wrap", [lambda s: Subset(Map(s, dict), slice(None)), Shifted], ids=["Map", "Wrapper"]
)
def test_with_no_version_nothing_that_a_users_function_gave_is_reused(scan, wrap, cache_dir):
    assert min(rows_read(scan, wrap), rows_read(scan, wrap)) >= 200
    assert not [*cache_dir.glob("scans/.scratch*")]
    rows_read(scan, lambda source: Map(source, dict, version=1), version="1")
    assert rows_read(scan, lambda source: Map(source, dict, version=1), version="1") < SAMPLED + 10


@pytest.mark.parametrize("scan", ["materialize", "Filter"])
def test_the_callers_own_function_needs_its_version(scan):
    found = [rows_read(scan, version=v) for v in (None, None, "1", "2", 1, "1")]
    assert found == [200, 200, *[200 + SAMPLED] * 3, SAMPLED]


def above(least):
    return lambda batch: batch["id"] > least


def above_argument(batch, least=0):
    return batch["id"] > least


class Above:
    def __init__(self, least):
        self.least, self.lock = least, threading.Lock()

    def __call__(self, batch):
        return self.passes(batch)

    def passes(self, batch):
        return batch["id"] > self.least


class Indirect(Above):
    def __call__(self, batch):
        return Above.passes(self, batch)


def with_global(least):
    return eval(
        "lambda batch: helper(batch)", {"helper": eval("lambda b: b['id'] > N", {"N": least})}
    )


def within(container):
    return lambda batch: ~np.isin(batch["id"], [*container])


def with_options(least):
    options = argparse.Namespace(least=least, started=time.time_ns())
    return lambda batch: np.array([number > options.least for number in batch["id"]])


def module(name, **members):
    vars(made := types.ModuleType(name)).update(members)
    return made


def with_flag(least, spelling):
    values = flags.FlagValues()
    flags.DEFINE_integer("least", least, "", flag_values=values)
    values.mark_as_parsed()
    library = module("library", __file__=flags.__file__, FLAGS=values)
    return eval(f"lambda batch: batch['id'] > {spelling}", {"flags": library, "FLAGS": values})


def calling(function, *given):
    return lambda batch: np.array([bool(function(n, *given)) for n in batch["id"]])


def with_pattern(least):
    matches = re.compile(f".{{{least + 1}}}").match
    return lambda batch: np.array([bool(matches("x" * n)) for n in batch["id"]])


FUNCTIONS = {
    "flag": lambda least: with_flag(least, "flags.FLAGS.least"),
    "flag by name": lambda least: with_flag(least, "FLAGS['least'].value"),
    "pattern": with_pattern,
    "own ufunc": lambda least: calling(np.frompyfunc(lambda n: n > least, 1, 1)),
    "read-only dict": lambda least: within(types.MappingProxyType(dict.fromkeys(range(least + 1)))),
    "module passed on": lambda least: calling(
        lambda n, config: n > config.least, module("config", __file__="/config.py", least=least)
    ),
    "code": lambda least: eval(f"lambda batch: batch['id'] > {least}"),
    "closure": above,
    "default": lambda least: lambda batch, least=least: batch["id"] > least,
    "partial": lambda least: functools.partial(above_argument, least=least),
    "object": Above,
    "object passed on": Indirect,
    "method": lambda least: Above(least).passes,
    "global": with_global,
    "set": lambda least: within({*range(least + 1)}),
    "array": lambda least: within(np.arange(least + 1)),
    "attribute": with_options,
}


@pytest.mark.parametrize("kind", FUNCTIONS)
@pytest.mark.parametrize("through", ["Filter", "Map"])
def test_two_functions_with_one_version_share_no_entry_and_equal_ones_do(kind, through):
    def run(least):
        source, fn = Documents(SIZES), FUNCTIONS[kind](least)
        if through == "Filter":
            return len(Filter(source, fn, version="1")), source.rows_read
        return int(
            materialize(Map(source, fn, version="1")).read(range(200)).sum()
        ), source.rows_read

    assert [run(9), run(19), run(9)] == [(190, 200 + SAMPLED), (180, 200 + SAMPLED), (190, SAMPLED)]


def test_ufuncs_are_told_apart():
    ids = materialize(Numbers(5), lambda batch: batch["id"])
    assert [materialize(ids, fn, version=1)[4] for fn in (np.sqrt, np.square)] == [2, 16]


def test_a_function_that_counts_its_calls_is_still_the_same():
    calls = []

    def counted(batch):
        calls.append(len(batch["id"]))
        return batch

    for _ in range(3):
        materialize(Documents(SIZES), counted, version="1")
    assert sum(calls) == 200 + 3 * 2 * SAMPLED  # A function with state is sampled twice.


def test_a_users_source_is_told_apart_by_what_it_reads_and_needs_a_fingerprint(tmp_path):
    class Scaled:
        def __init__(self, scale):
            self.scale = scale

        def __len__(self):
            return 3

        def read(self, indices):
            return self.scale * np.asarray(indices)

    with pytest.warns(UserWarning, match="has no fingerprint"):
        made = [materialize(Scaled(n), path=tmp_path, version=1) for n in (1, 2, 1)]
    assert ([each[2] for each in made], len(os.listdir(tmp_path))) == ([2, 4, 2], 2)
    Scaled.fingerprint = "the same"
    assert [statistics(Scaled(n), "")[""].max for n in (1, 2)] == [2, 4]


def test_a_path_holds_each_result_apart_and_loses_nothing(tmp_path):
    (tmp_path / "id.npy").write_text("mine")
    first = materialize(Documents([1]), path=tmp_path, version="1")
    others = [
        materialize(Documents([1], first=5), path=tmp_path, version="1"),
        materialize(Documents([1]), lambda b: {"id": b["id"] + 7}, path=tmp_path, version="2"),
    ]
    with pytest.warns(UserWarning, match="same version, but the data, the function"):
        others += [
            materialize(Documents([1]), lambda b: {"id": b["id"] + 9}, path=tmp_path, version="2")
        ]
    assert [Materialized(each.path)[0]["id"] for each in (first, *others)] == [0, 5, 7, 9]
    assert (tmp_path / "id.npy").read_text() == "mine"
    with pytest.raises(core.ArgumentError, match="holds several results"):
        Materialized(tmp_path)


OUTSIDE = os.environ  # Under this name it is not in a key, so a failed scan can resume.

PROGRAM = """
    import os, signal, sys, time
    from feedline.pipeline import Filter, Map, Packed, materialize, statistics
    from feedline.pipeline.columns import _folder
    from feedline.pipeline.scans import _parts
    from feedline.tools.testing.documents import Documents
    *_, scan, folder = sys.argv
    KEPT = {"a", "b", "c", "d"}  # Its order differs from run to run.
    OUTSIDE = os.environ

    def logged(batch):
        if int(OUTSIDE.get("DIE_AT", -1)) in batch["id"] and "a" in KEPT:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(float(OUTSIDE.get("PAUSE", 0)))
        with open(f"{folder}/log", "a") as log:
            log.write(f"{os.getpid()}\\n" * len(batch["id"]))
        return batch

    if "DIE_IN_JOIN" in os.environ:
        _parts._BYTES_PER_CHECKPOINT, append = 20_000, _folder.Writer.append
        def dying(self, rows, arrays):
            append(self, rows, arrays)
            if self._manifest.rows > 700:
                os.kill(os.getpid(), signal.SIGKILL)
        _folder.Writer.append = dying

    source = Map(Documents([3, 9, 0, 25] * 256, [64] * 16), logged, version=1)
    if scan == "materialize":
        print(materialize(source, path=f"{folder}/made", version=1, threads=1).fingerprint)
    elif scan == "Filter":
        print(Filter(source, lambda b: b["id"] % 3 == 0, version=1, threads=1).fingerprint)
    elif scan == "Packed":
        print(Packed(source, 1, threads=1).fingerprint)
    else:
        print(statistics(source, ["id", "tokens"], threads=1))
"""


def logged(folder):
    lines = (folder / "log").read_text().split()
    (folder / "log").unlink()
    return lines


@pytest.mark.parametrize("scan", ["materialize", "Filter", "Packed", "statistics"])
def test_a_killed_scan_goes_on_where_it_was(tmp_path, monkeypatch, scan):
    expected = python(PROGRAM, scan, tmp_path, FEEDLINE_CACHE_DIR=str(tmp_path / "other cache"))
    (folder := tmp_path / "killed").mkdir()
    with monkeypatch.context() as dying:
        dying.setenv("DIE_AT", "700")
        processes(PROGRAM, 1, scan, folder, status=-signal.SIGKILL)
    assert 640 <= len(logged(folder)) - SAMPLED_IN_PROGRAM <= 700
    assert python(PROGRAM, scan, folder) == expected
    assert len(logged(folder)) == 1024 - 640 + SAMPLED_IN_PROGRAM + (scan == "Packed")


def test_a_kill_while_the_parts_are_joined_loses_nothing(tmp_path, monkeypatch):
    with monkeypatch.context() as dying:
        dying.setenv("DIE_IN_JOIN", "1")
        processes(PROGRAM, 1, "materialize", tmp_path, status=-signal.SIGKILL)
    assert 0 < len([*tmp_path.glob("made/*/.parts-*/[0-9]*")]) < 16
    with pytest.raises(FileNotFoundError, match="no finished result"):
        Materialized(tmp_path / "made")
    max(tmp_path.glob("made/*/.parts-*/15")).write_bytes(b"cut by a power failure")
    logged(tmp_path)
    assert (
        python(PROGRAM, "materialize", tmp_path)
        == materialize(Documents(SIZES[:4] * 256)).fingerprint
    )
    assert (len(logged(tmp_path)), [*tmp_path.glob("made/*/.parts*")]) == (
        64 + SAMPLED_IN_PROGRAM,
        [],
    )


@pytest.mark.parametrize("scan", ["materialize", "Filter"])
def test_processes_that_start_at_once_share_the_work(tmp_path, monkeypatch, scan):
    monkeypatch.setenv("PAUSE", "0.15")
    assert len(set(processes(PROGRAM, 3, scan, tmp_path))) == 1
    makers = logged(tmp_path)
    assert (
        len(makers),
        sum(makers.count(each) > SAMPLED_IN_PROGRAM for each in {*makers}) > 1,
    ) == (1024 + 3 * SAMPLED_IN_PROGRAM, True)


def test_threads_that_start_at_once_agree(tmp_path):
    found = []
    core.in_threads(
        lambda _: found.append(materialize(Documents(SIZES), path=tmp_path, version=1)), range(6), 6
    )
    assert (len(found), len({each.fingerprint for each in found})) == (6, 1)


def test_workers_give_the_same_result():
    def tagged(batch):
        return batch | {"process": 0 * batch["id"] + os.getpid()}

    made = materialize(Documents(SIZES), tagged, workers=2).read(range(200))
    assert os.getpid() not in made.pop("process")
    assert_same(made, Documents(SIZES).read(range(200)))
    with pytest.raises(ZeroDivisionError):
        materialize(Documents(SIZES), lambda _: 1 / 0, workers=1)


def test_an_error_names_its_rows_and_keeps_the_finished_parts(monkeypatch):
    def failing(batch):
        return batch["id"] > (1 / 0 if "FAIL" in OUTSIDE and 150 in batch["id"] else 0)

    with monkeypatch.context() as broken:
        broken.setenv("FAIL", "1")
        with pytest.raises(ZeroDivisionError, match="scanning the rows 150 to 157"):
            Filter(Documents(SIZES), failing, version=1, threads=0)
    assert (len(Filter(source := Documents(SIZES), failing, version=1)), source.rows_read) == (
        199,
        50 + SAMPLED,
    )


def test_damaged_rows_are_skipped_on_request_and_come_back_once_mended(monkeypatch):
    def checked(batch):
        if "DAMAGED" in OUTSIDE and np.isin(batch["id"], [0, 77, 78]).any():
            raise core.DamagedDataError("It is cut.")
        return batch

    source, intact = Map(Documents(SIZES), checked, version=1), [*range(1, 77), *range(79, 200)]
    monkeypatch.setenv("DAMAGED", "1")
    with pytest.raises(core.DamagedDataError, match="skip_damaged=True"):
        materialize(source)
    for run in (materialize, functools.partial(Filter, predicate=above(-1), version=1)):
        with pytest.warns(UserWarning, match="3 damaged rows"):
            assert ids_of(Loader(run(source, skip_damaged=True), 50)) == intact
    assert sorted(ids_of(Loader(source, 8, length_buckets=[5], skip_damaged=True))) == intact
    monkeypatch.delenv("DAMAGED")
    assert len(materialize(source, skip_damaged=True)) == 200


def test_batches_of_large_rows_stay_small_and_a_result_in_memory_has_a_limit():
    sizes = []

    def large(batch):
        sizes.append(len(batch["id"]))
        return np.zeros((len(batch["id"]), 1 << 20), np.uint8)

    with pytest.raises(core.OutOfMemoryError, match="memory_limit of 50,000,000 bytes. Pass path="):
        materialize(Numbers(100_000), large, memory_limit=50_000_000, threads=1)
    assert (max(sizes), sum(sizes) < SAMPLED + 100) == (15, True)


@pytest.mark.parametrize("trouble", ["damaged", "read-only"])
@pytest.mark.parametrize("scan", SCANS)
def test_a_bad_cache_gives_the_right_result(cache_dir, monkeypatch, scan, trouble):
    expected = SCANS[scan](Documents(SIZES), version=1)
    for path in cache_dir.glob("scans/*/*.npy"):
        path.write_bytes(path.read_bytes()[:-1] + b"\x55")
    if trouble == "read-only":
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(Path(__file__, "under a file")))
    assert_same(SCANS[scan](Documents(SIZES), version=1), expected)


def test_old_results_leave_the_cache(cache_dir, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "50kB")
    made = [materialize(Documents(SIZES, first=n)) for n in range(8)]
    assert 0 < sum(path.stat().st_size for path in cache_dir.glob("scans/*/*")) <= 50_000
    assert made[0][0]["id"] == 0


def test_a_part_that_rots_before_the_join_is_made_again(monkeypatch):
    join, rotten = _parts.Parts.join, []

    def rotting(self, *given, **options):
        if not rotten:
            rotten.append(path := Path(self._path(2)))
            path.write_bytes(path.read_bytes()[:-5] + b"rot!\n")
        join(self, *given, **options)

    monkeypatch.setattr(_parts.Parts, "join", rotting)
    assert_same(materialize(Documents(SIZES)).read(range(200)), Documents(SIZES).read(range(200)))


def test_a_long_scan_shows_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(core._progress, "_IN_LOG", (0, 0))
    Filter(Numbers(300), above(3))
    assert "Filtering: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda s: materialize(s, path="somewhere"), "needs a version"),
        (lambda s: materialize(s, path="gs://bucket/folder", version=1), "folder on a disk"),
        (lambda s: materialize(s, version=1.5), "version must be"),
        (lambda s: materialize(s, 3), "must be a function"),
        (lambda s: materialize(s, engine="spark"), "engine must be one of"),
        (lambda s: materialize(s, thread=2), "Did you mean 'threads'"),
        (lambda s: materialize(Mixture({"a": s})), "lose its weights"),
        (lambda s: Filter(Mixture({"a": s}), above(1)), "lose its weights"),
        (lambda s: Filter(s, lambda b: b["id"]), "a bool for each .* not int64"),
        (lambda s: Filter(s, lambda b: True), r"not bool of shape \(\)"),
        (lambda s: Loader(Numbers(4), 2, length_buckets=[3]), "a Ragged leaf or sound files"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(core.FeedlineError, match=message):
        make(Documents(SIZES))


@pytest.mark.parametrize("later", [lambda ids: ids / 2, lambda ids: ids[:, None]])
def test_a_direct_scan_refuses_a_batch_that_is_unlike_the_first(later):
    def changing(_, ids):
        return later(ids) if ids[0] else ids

    with pytest.raises(core.ArgumentError, match="must (have the same|be like the first)"):
        scan(Numbers(99), changing, action="Changing", direct=True)


def test_a_direct_scan_counts_the_rows_that_it_skips():
    def checked(_, ids):
        if 7 in ids:
            raise core.DamagedDataError("It is cut.")
        return ids

    made = scan(Numbers(99), checked, action="Checking", direct=True, skip_damaged=True)
    assert (len(made), made[7], made.manifest.notes["damaged"]) == (98, 8, [[7, 7]])
