"""The number of threads follows what helps, and workers have threads of their own."""

import itertools
import os
import sys
import threading
import time
import types

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader, materialize
from feedline.pipeline.execution import _shared_memory, _sizing, _workers
from feedline.tools.testing import Numbers, assert_same

HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()


@pytest.mark.parametrize("busy", [False, True])
def test_the_probe_tells_a_taken_gil_from_a_free_one(busy):
    probe = _sizing.GilProbe()
    task = core.ThreadPool(1).submit(probe.run)
    while probe.samples < 20:
        busy or time.sleep(0.05)
    probe.stop()
    task.result()
    assert (probe.taken > 10) == (busy and HAS_GIL)


@pytest.mark.parametrize(
    ("gil", "waited", "worked", "expected"),
    [
        (0.2, 0.5, 16, [24, 36, 54, 64]),
        (0.2, 0.01, 16, [16] * 4),
        (0.7, 0.9, 16, [16] * 4),
        (1, 0.9, 2, [4] * 4),
        (1, 0.1, 0.5, [16] * 4),
    ],
)
def test_threads_are_added_only_while_they_help(monkeypatch, gil, waited, worked, expected):
    clock, probe = types.SimpleNamespace(now=0), _sizing.GilProbe()
    monkeypatch.setattr(_sizing, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    tuner, found = _sizing.ThreadTuner(16, 64, probe), []
    for clock.now in range(1, 5):
        probe.samples, probe.taken = 100 * clock.now, 100 * clock.now * gil
        tuner.add(waited, worked)
        found.append(tuner.threads)
    assert found == expected


def test_a_loader_goes_beyond_its_first_threads_on_a_large_host(monkeypatch):
    monkeypatch.setattr(core, "usable_cpus", lambda: 20)
    seen = set()

    def slow(batch):
        seen.add(threading.get_ident())
        return time.sleep(0.05) or batch

    loader = Loader(Numbers(10**6), 1, transform=slow)
    assert loader.threads == 16
    assert any(len(seen) == 20 for _ in itertools.islice(loader, 20_000))
    assert loader.threads == 20
    assert Loader(Numbers(9), 1, threads=3).threads == 3


@pytest.mark.parametrize(
    ("cpus", "free", "ranks", "expected"),
    [(2, 64, 1, 1), (64, 512, 1, 16), (64, 2, 1, 0.5), (16, 64, 8, 2), (2, 0, 1, 1)],
)
def test_the_memory_ahead_suits_the_host(monkeypatch, cpus, free, ranks, expected):
    monkeypatch.setattr(core, "usable_cpus", lambda: cpus)
    monkeypatch.setattr(core, "free_memory", lambda: free << 30)
    monkeypatch.setattr(core, "ranks_on_host", lambda: ranks)
    assert _sizing.bytes_ahead() == expected * 2**30


def where(batch):
    time.sleep(0.005)
    return {"where": np.array([[os.getpid(), threading.get_native_id()]])}


@pytest.mark.parametrize(("threads", "expected"), [(None, 1), (0, 1), (3, 3)])
def test_a_users_code_gets_threads_in_a_worker_only_if_asked(monkeypatch, threads, expected):
    monkeypatch.setattr(core, "usable_cpus", lambda: 4)
    loader = Loader(Numbers(60), 1, transform=lambda b: where(b), workers=1, threads=threads)
    for _ in range(2):
        found = np.concatenate([batch["where"] for batch in loader])
        assert [len({*column}) for column in found.T] == [1, expected]
    assert found[0, 0] != os.getpid()
    loader.batch_at(0)


@pytest.mark.parametrize(("workers", "expected"), [(1, 4), (2, 4), (3, 3)])
def test_feedlines_own_code_gets_all_the_processors(monkeypatch, workers, expected):
    monkeypatch.setattr(core, "usable_cpus", lambda: 4)
    source = materialize(Numbers(1000))
    loader = Loader(source, 7, shuffle=True, workers=workers)
    assert_same([*loader], [*Loader(source, 7, shuffle=True)])
    assert loader._history.totals.threads == expected


def test_a_worker_starts_more_threads_only_once_they_help(monkeypatch):
    monkeypatch.setattr(core, "usable_cpus", lambda: 30)
    source = materialize(Numbers(1000))
    loader = Loader(source, 7, epochs=None, workers=1)
    with iter(loader) as batches:
        next(batches)
        assert loader._history.totals.threads == 16
        monkeypatch.setattr(_sizing, "_GIL_HAS_ROOM", 2)
        monkeypatch.setattr(_sizing, "SMALL_SHARE", 0)
        while loader._history.totals.threads < 30:
            next(batches)
        step = loader.step
        later = [*itertools.islice(batches, 5000)]
    assert_same(later[::99], [loader.batch_at(step + n) for n in range(0, 5000, 99)])


def test_only_as_many_threads_hold_a_reply_as_may_work_at_once():
    loader = Loader(Numbers(60), 1, transform=lambda b: where(b), workers=1, threads=8, prefetch=2)
    assert len({batch["where"][0, 1] for batch in loader}) <= 3  # One may be the first ready.


def test_the_threads_of_a_worker_share_no_draws_with_another_pass():
    generator = np.random.default_rng(0)

    def drawn(batch, info):
        draw = generator.random(1) if info.step % 9 else np.zeros(1)
        time.sleep(0.02)
        return draw

    loader = Loader(Numbers(9), 1, transform=drawn, workers=1, threads=4)
    draws = np.concatenate([batch for _ in range(3) for batch in loader])
    assert len({*draws}) == 1 + 3 * 8


def test_the_threads_of_a_worker_end_with_the_pass():
    loader = Loader(Numbers(40), 1, workers=1, threads=4)
    list(loader)
    (worker,) = loader._history.idle
    while len(os.listdir(f"/proc/{worker._process.pid}/task")) > 1:
        time.sleep(0.01)
    assert len(list(loader)) == 40
    assert loader._history.idle == [worker]


def test_the_death_of_a_worker_reaches_each_of_its_threads():
    def dies(batch, info):
        return os._exit(3) if info.step == 20 else batch

    with pytest.raises(core.WorkerError, match="exited with status 3"):
        list(Loader(Numbers(400), 1, transform=dies, workers=1, threads=4))


class Announced(Numbers):
    """Each row says whether it was announced before it was read."""

    def __init__(self, size):
        super().__init__(size)
        self.known = set()

    def prefetch_rows(self, indices):
        self.known.update(indices.tolist())
        return 64

    def read(self, indices):
        return {"known": np.array([index in self.known for index in indices.tolist()])}


def test_one_worker_looks_ahead_as_threads_do():
    loader = Loader(Announced(400), 4, shuffle=True, workers=1, threads=2)
    assert np.concatenate([batch["known"] for batch in loader]).all()


def test_a_worker_has_one_blas_thread_and_no_accelerator(monkeypatch):
    names = ["CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"]
    for name in names:
        monkeypatch.setenv(name, "2")

    def settings(batch):
        np.ones((300, 300)) @ np.ones((300, 300))
        threads = len(os.listdir("/proc/self/task")) if _workers._worker_main.running else 1
        return {"found": np.array([[os.getpid(), threads, *map(os.getenv, names)]], object)}

    (batch,) = Loader(Numbers(1), 1, transform=settings, workers=1)
    assert batch["found"][0, 1:].tolist() == [1, "", "cpu", "1", "1"]


@pytest.mark.parametrize("count", [0, 1, 600, 1500])
@pytest.mark.parametrize("most", [1 << 30, 5000])
def test_any_number_of_arrays_come_back_even_in_short_reads(monkeypatch, tmp_path, count, most):
    def preadv(descriptor, buffers, offset, real=os.preadv):
        return min(real(descriptor, buffers, offset), most)

    monkeypatch.setattr(os, "preadv", preadv)
    arrays = [np.full(4096 + n % 70, n, np.int64).astype(np.uint8) for n in range(count)]
    with open(tmp_path / "file", "w+b") as file:
        _shared_memory.write(file.fileno(), (b"x", *arrays))
        assert_same(_shared_memory.read(file.fileno())[1:], tuple(arrays))
