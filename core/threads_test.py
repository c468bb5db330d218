"""The thread pool, and the bisection of damaged rows."""

import os
import pickle
import threading

import numpy as np
import pytest

from feedline import core


def test_a_task_gives_its_value_or_its_error():
    pool = pickle.loads(pickle.dumps(core.ThreadPool(3)))
    tasks = [pool.submit(divmod, 7, n) for n in range(200)]
    assert [task.result() for task in tasks[1:]] == [divmod(7, n) for n in range(1, 200)]
    with pytest.raises(ZeroDivisionError):
        tasks[0].result()


@pytest.mark.parametrize("keep_idle", [False, True])
def test_threads_end_when_idle_or_else_with_the_pool(keep_idle):
    pool = core.ThreadPool(1, keep_idle=keep_idle)
    thread = pool.submit(threading.current_thread).result()
    if keep_idle:
        assert pool.submit(threading.current_thread).result() is thread
        del pool
    thread.join(60)
    assert not thread.is_alive()


def test_closing_drops_the_calls_that_have_not_begun():
    pool, begun, go = core.ThreadPool(1), threading.Event(), threading.Event()
    first, second = pool.submit(lambda: begun.set() or go.wait()), pool.submit(int)
    begun.wait()
    pool.close()
    assert not first.wait(0.01)
    go.set()
    assert first.result()
    with pytest.raises(core.WorkerError, match="closed"):
        second.result()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    pool, go = core.ThreadPool(1, keep_idle=True), threading.Event()
    pending = pool.submit(go.wait)
    if not (child := os.fork()):
        status = 1
        try:
            with pytest.raises(core.WorkerError):
                pending.result()
            status = pool.submit(int).result()
        finally:
            os._exit(status)
    go.set()
    assert (os.waitpid(child, 0)[1], pending.result()) == (0, True)


def test_bisection_gives_each_row_once_and_in_order():
    def read(rows):
        if {2, 6} & {*rows}:
            raise core.DamagedDataError("bad")
        return rows.sum()

    found = [(rows.tolist(), str(value)) for rows, value in core.bisect_damage(read, np.arange(7))]
    assert found == [([0, 1], "1"), ([2], "bad"), ([3], "3"), ([4, 5], "9"), ([6], "bad")]
