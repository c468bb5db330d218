"""Workers stay within their bounds, report errors in turn, and never outlive their use."""

import threading
import time

import pytest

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


def test_a_stop_iteration_in_a_transform_does_not_end_the_epoch_silently():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Loader(Numbers(9), 3, transform=lambda batch, _: next(iter(()))))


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
