"""Workers stay within their bounds, report errors in turn, and never outlive their use."""

import concurrent.futures
import itertools
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader, Map
from feedline.tools.testing import Numbers, ids_of, python


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "feedline-loader"]


class Failing(Numbers):
    def read(self, indices):
        if 777 in indices:
            raise KeyError("row 777")
        return super().read(indices)


@pytest.mark.parametrize("threads", [0, 1, 4])
def test_an_error_surfaces_at_the_batch_that_caused_it(threads):
    seen = []
    loader = Loader(Failing(2000), 10, threads=threads)
    with pytest.raises(KeyError, match="row 777"):
        seen.extend(loader)
    assert ids_of(seen) == list(range(770))
    assert (loader.step, workers()) == (77, [])


@pytest.mark.parametrize("threads", [0, 2])
def test_threads_that_share_an_iterator_get_each_batch_once(threads):
    loader = Loader(Map(Numbers(3000), lambda batch: time.sleep(0) or batch), 3, threads=threads)
    iterator = iter(loader)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(lambda _: ids_of(itertools.islice(iterator, 2000)), range(4)))
    assert sorted(itertools.chain(*shares)) == list(range(3000))
    assert loader.step == 1000


def test_workers_run_side_by_side():
    meeting = threading.Barrier(3, timeout=60)

    def meet(batch):
        meeting.wait()
        return batch

    assert ids_of(Loader(Map(Numbers(6), meet), 1, threads=3)) == list(range(6))


@pytest.mark.parametrize("prefetch", [1, 3, 40])
def test_prefetch_is_bounded(prefetch):
    made = []
    loader = Loader(
        Numbers(10**6), 1, threads=2, prefetch=prefetch, transform=lambda b, _: made.append(1) or b
    )
    with iter(loader) as iterator:
        for taken in range(1, 200):
            next(iterator)
            time.sleep(0.001)
            assert len(made) <= taken + prefetch


@pytest.mark.parametrize(
    ("row_bytes", "options", "most"),
    [
        (50_000_000, {"prefetch_bytes": 1 << 30}, 10),
        (1000, {"prefetch_bytes": 8000}, 4),
        (1000, {"prefetch_bytes": 1}, 1),
    ],
)
@pytest.mark.parametrize("leaf", ["array", "bytes", "ragged"])
def test_prefetch_is_bounded_in_bytes(row_bytes, options, most, leaf):
    values, made = np.zeros(row_bytes, np.uint8), []
    row = {
        "array": lambda: values[None],
        "bytes": lambda: core.object_array([bytes(row_bytes)]),
        "ragged": lambda: core.Ragged(values, [0, row_bytes]),
    }[leaf]()
    source = Map(Numbers(1000), lambda _: made.append(1) or {"large": (row,)})
    with iter(Loader(source, 1, threads=16, **options)) as iterator:
        for taken in range(1, 30):
            next(iterator)
            time.sleep(0.002)
            assert len(made) <= taken + most


@pytest.mark.parametrize("way", ["threads=3", "workers=2"])
@pytest.mark.parametrize("where", ["waiting", "working"])
def test_ctrl_c_ends_the_program_while_a_transform_hangs(way, where):
    code = f"""if True:
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        from feedline.pipeline import Loader
        from feedline.pipeline.execution import _prefetch
        from feedline.tools.testing import Numbers
        assert 2 * _prefetch._PATIENCE_SECONDS < 2
        _prefetch._PATIENCE_AT_EXIT_SECONDS = 3600  # So the test needs no stopwatch.
        def hang(batch, info):
            if info.step:
                print("hanging", flush=True)
                time.sleep(3600)
            return batch
        for _ in Loader(Numbers(100), 1, transform=hang, {way}):
            time.sleep(3600 * {where == "working"})
    """
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", "-c", code], **options) as program:
        assert program.stdout.readline().startswith("hanging")
        time.sleep(0.1)
        program.send_signal(signal.SIGINT)
        try:
            assert "KeyboardInterrupt" in program.communicate(timeout=60)[1]
        finally:
            program.kill()


def test_leaving_a_loop_early_ends_the_threads():
    for _ in Loader(Numbers(10**6), 4, threads=3):
        assert len(workers()) == 3
        break
    assert not workers()


def test_ctrl_c_interrupts_a_wait_for_a_worker():
    code = """
        import os, signal, threading, time
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers
        def slow(batch, info):
            if info.step == 3:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.3)
            return batch
        try:
            for _ in Loader(Numbers(100), 1, transform=slow, epochs=None):
                pass
        except KeyboardInterrupt:
            for thread in threading.enumerate()[1:]:
                thread.join(30)
            print(threading.active_count())
    """
    assert python(code) == "1"


def test_both_sides_of_a_fork_go_on():
    code = """
        import os
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers, ids_of
        iterator = iter(Loader(Numbers(5000), 5, threads=2))
        next(iterator)
        child = os.fork()
        assert ids_of(iterator) == list(range(5, 5000))
        if child:
            print(os.waitpid(child, 0)[1])
    """
    assert python(code) == "0"


def test_the_interpreter_exits_with_workers_in_native_code():
    code = """
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers
        iterator = iter(Loader(Numbers(10**9), 500_000, shuffle=True, threads=4))
        print(len(next(iterator)["id"]))
    """
    assert python(code) == "500000"


def test_closing_frees_a_thread_that_waits_for_a_hung_transform():
    started, finish = threading.Event(), threading.Event()
    iterator = iter(
        Loader(Numbers(9), 1, transform=lambda b, _: (started.set(), finish.wait(), b)[2])
    )
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(next, iterator)
        started.wait()
        iterator.close()
        assert "closed this iterator" in str(waiting.exception(60))
    finish.set()
    assert ids_of(iterator) == list(range(9))
