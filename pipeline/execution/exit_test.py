"""A program exits with its own status, whatever its threads are doing."""

import signal
import subprocess
import sys

import pytest

from feedline.tools.testing import python

# It lets the other threads ask for the GIL, and then for some time, once shutdown has begun.
START = """
        import signal, sys, threading, time
        import numpy as np
        from feedline.pipeline import Loader, materialize
        from feedline.tools.testing import Numbers
        class Slow:
            def __del__(self, sleep=time.sleep): sleep(0.3)
        sys.slow, inside = Slow(), threading.Event()
"""


def test_shutdown_begins_while_a_thread_waits_for_the_gil_in_a_kernel():
    code = """
        import atexit
        loader = Loader(Numbers(10**9), 200_000, shuffle=True)
        order, positions = loader._steps.order, np.arange(200_000)
        def work():
            while True:
                inside.set()
                order.indices(positions)
        threading.Thread(target=work, daemon=True).start()
        inside.wait()
        sys.setswitchinterval(0.25)
        atexit.register(sum, range(3_000_000))  # It keeps the GIL while the kernel ends.
    """
    python(START + code)


@pytest.mark.parametrize(
    ("use", "status"),
    [
        ("batches = iter(Loader(Numbers(9), 1, transform=busy)); next(batches); inside.wait()", 0),
        ("interrupt.start(); materialize(Numbers(999), busy, threads=2)", -signal.SIGINT),
    ],
)
def test_a_transform_is_inside_a_torch_op(use, status):
    code = f"""
        import os, torch
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt = threading.Thread(target=lambda: inside.wait() and os.kill(os.getpid(), 2))
        def busy(batch, info=None):
            matrix = torch.ones(200, 200)
            while threading.current_thread().daemon and batch["id"].any():
                inside.set()
                matrix @ matrix
            return batch
        {use}
    """
    words = [sys.executable, "-P", "-c", f"if True:{START}{code}"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr


@pytest.mark.parametrize(
    "use",
    ["list(Loader(Numbers(9), 1, transform=hang))", "materialize(Numbers(999), hang, threads=2)"],
)
def test_ctrl_c_that_reaches_another_thread_ends_the_wait(use):
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        once = threading.Lock()
        def hang(batch, info=None):
            if threading.current_thread().daemon and batch["id"].any():
                time.sleep(0.2)
                if once.acquire(blocking=False):
                    signal.pthread_kill(threading.get_ident(), signal.SIGINT)
                time.sleep(3600)
            return batch
        try:
            {use}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python(START + code) == "interrupted"


def test_libraries_are_not_destroyed_under_a_running_transform():
    code = """
        import ctypes
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc.abort, None, None)  # As a library's destructor would end.
        libc.puts(b"flushed")
        def hang(batch, info):
            if info.step:
                inside.set()
                time.sleep(3600)
            return batch
        batches = iter(Loader(Numbers(9), 1, transform=hang))
        next(batches)
        inside.wait()
    """
    assert python(START + code) == "flushed"
