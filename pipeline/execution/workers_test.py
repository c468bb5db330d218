"""Worker processes give what threads give, report their death, and never outlive their parent."""

import gc
import itertools
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader, Map, Mixture, Process, WindowShuffle, per_example
from feedline.tools.testing import Numbers, assert_same, ids_of, python


def every_leaf(example, rng):
    number = int(example["id"])
    return {
        "id": number,
        "large": rng.random((40, 40)),
        "text": "x" * number,
        "pair": (np.arange(number % 3), np.ones((number % 2 + 1, number % 3 + 1))),
    }


def pid(batch, _):
    return {"pid": np.full(len(batch["id"]), os.getpid())}


def pids(loader):
    return {int(batch["pid"][0]) for batch in loader}


def ended(process, seconds=30):
    for _ in range(100 * seconds):
        try:
            if Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (
            Numbers(203),
            {"shuffle": True, "epochs": 2, "remainder": "pad", "process": Process(1, 2)},
        ),
        (Numbers([50, 70, 80]), {"shuffle": WindowShuffle(2)}),
        (Mixture({"a": Numbers(9), "b": Numbers(5, 100)}), {"epochs": None}),
    ],
)
def test_the_batches_and_states_are_those_of_threads(source, options):
    def run(**way):
        loader = Loader(source, 4, transform=per_example(every_leaf), **options, **way)
        loader.seek(3)
        return [
            (batch, str(loader.state_dict()))
            for _ in range(2)
            for batch in itertools.islice(loader, 60)
        ]

    assert_same(run(workers=2), run(threads=2))


def test_batches_belong_to_the_caller_and_hold_no_descriptor():
    before = len(os.listdir("/proc/self/fd"))
    kept = list(Loader(Numbers(600_000), 2000, workers=1))
    assert len(os.listdir("/proc/self/fd")) <= before + 3
    assert ids_of(kept) == list(range(600_000))
    assert all(b["id"].flags.writeable and not b["id"].ctypes.data % 64 for b in kept)


def test_workers_serve_the_next_pass_with_the_closure_as_it_is_then():
    factor = [1]
    loader = Loader(
        Numbers(8), 1, transform=lambda b, i: pid(b, i) | {"id": b["id"] * factor[0]}, workers=1
    )
    first = list(loader)
    factor[0] = 3
    second = list(loader)
    assert ids_of(second) == [3 * number for number in ids_of(first)]
    assert pids(first) == pids(second) != {os.getpid()}


def test_workers_end_when_a_pass_is_left_or_the_loader_is_dropped():
    for batch in Loader(Numbers(10**6), 1, transform=pid, workers=1):
        worker = batch["pid"][0]
        break
    assert ended(worker)
    loader = Loader(Numbers(4), 1, transform=pid, workers=2)
    used = pids(loader)
    assert not pickle.loads(pickle.dumps(loader)).stats().batches
    del loader
    gc.collect()
    assert all(map(ended, used))


@pytest.mark.parametrize(
    ("death", "message"),
    [
        (lambda: os._exit(7), "exited with status 7"),
        (lambda: os.kill(os.getpid(), 9), "signal 9.*memory"),
    ],
)
def test_a_worker_that_dies_is_an_error_and_the_step_can_be_tried_again(tmp_path, death, message):
    def fragile(batch, info):
        time.sleep(0.05)  # So that each step is sent on its own.
        if info.step == 3 and not (tmp_path / "mended").exists():
            death()
        return batch

    iterator, seen = iter(Loader(Numbers(8), 1, transform=fragile, workers=1)), []
    with pytest.raises(core.WorkerError, match=f"{message}.*step 3"):
        seen.extend(iterator)
    (tmp_path / "mended").touch()
    assert ids_of([*seen, *iterator]) == list(range(8))


def test_no_worker_outlives_a_killed_parent():
    code = """if True:
        import os, time
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers
        def stuck(batch, info):
            if info.step:
                os.write(1, b"%d\\n" % os.getpid())
                sum(range(10**15))  # It holds the GIL, and never looks at signals.
            return batch
        iterator = iter(Loader(Numbers(9), 1, transform=stuck, workers=2, prefetch=4))
        next(iterator)
        if not os.fork():
            os.read(0, 1)  # A forked child lives on.
            os._exit(0)
        os.write(1, b"forked\\n")
        time.sleep(3600)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-c", code], **pipes) as parent:
        lines = [parent.stdout.readline().strip() for _ in range(3)]
        parent.send_signal(signal.SIGKILL)
        assert [ended(int(line)) for line in lines if line.isdigit()] == [True, True]


def test_a_script_needs_no_main_guard_and_its_own_classes_come_back(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        """if True:
        import collections
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers
        Pair = collections.namedtuple("Pair", "x y")
        class Mine(Exception):
            def __init__(self, step, what):
                super().__init__(f"{what} at {step}")
        def transform(batch, info):
            if info.step:
                raise Mine(info.step, "trouble")
            return Pair(batch["id"], batch["id"])
        try:
            for batch in Loader(Numbers(4), 2, transform=transform, workers=1):
                print(type(batch) is Pair)
        except Mine as error:
            print(error, "in transform" in error.__notes__[-1])
        """
    )
    printed = python("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", script)
    assert printed.splitlines() == ["True", "trouble at 1 True"]


def test_a_module_that_iterates_on_import_does_not_start_workers_for_ever(tmp_path):
    (tmp_path / "eager.py").write_text(
        "from feedline.pipeline import Loader\n"
        "from feedline.tools.testing import Numbers\n"
        "def same(batch, info): return batch\n"
        "def start(): list(Loader(Numbers(4), 2, transform=same, workers=1))\n"
        "if not __import__('sys').argv[1:]: start()  # Only in the worker.\n"
    )
    code = """
        import sys, pytest
        sys.path.append(sys.argv[1])
        import eager
        print(pytest.raises(ValueError, eager.start).value)
    """
    assert "cannot have workers of its own" in python(code, tmp_path)


def test_what_cannot_be_pickled_is_named():
    lock = threading.Lock()
    with pytest.raises(core.UnpicklableError, match="lock.*workers=0"):
        next(iter(Loader(Numbers(4), 2, transform=lambda batch, _: lock and batch, workers=1)))

    def refuse(batch, _):
        raise ValueError(threading.Lock())

    with pytest.raises(core.WorkerError, match="ValueError.*cannot be pickled"):
        next(iter(Loader(Numbers(4), 2, transform=refuse, workers=1)))


def test_a_mapped_array_is_not_copied(tmp_path):
    huge = np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.int64, (2**30, 16))  # Sparse.
    huge[[-1, -3], 5] = 7, 8
    view = np.asarray(huge)[::-2, 5]
    source = Map(Numbers(3), lambda batch: view[batch["id"]])
    assert next(iter(Loader(source, 3, workers=1))).tolist() == [7, 8, 0]


def test_a_mapped_file_that_was_replaced_gives_its_old_rows(tmp_path):
    for name, value in (("a.npy", 1), ("b.npy", 2)):
        np.save(tmp_path / name, np.full(4, value))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    os.replace(tmp_path / "b.npy", tmp_path / "a.npy")
    source = Map(Numbers(4), lambda batch: np.array(mapped[batch["id"]]))
    assert next(iter(Loader(source, 4, workers=1))).tolist() == [1] * 4


def test_workers_see_the_programs_settings_and_leave_its_classes_alone(tmp_path):
    (tmp_path / "config.py").write_text("SCALE = 1\ndef scaled(x): return SCALE * x\n")
    code = """
        import socket, sys
        from absl import flags
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers
        sys.path.append(sys.argv[1])
        import config
        socket.setdefaulttimeout(60)
        OFFSET = flags.DEFINE_integer("offset", 0, "")
        flags.FLAGS(["train", "--offset=7"])
        config.SCALE, count = 10, 0
        class Rows(tuple):
            def seen(self):
                return count
        def transform(batch, _):
            return Rows([config.scaled(batch["id"]) + OFFSET.value + flags.FLAGS.offset])
        (batch,) = Loader(Numbers(2), 2, transform=transform, workers=1)
        count = 5
        print(batch[0].tolist(), batch.seen())
    """
    assert python(code, tmp_path) == "[14, 24] 5"


def test_a_worker_finds_modules_that_a_library_makes_up(tmp_path):
    (tmp_path / "maker.py").write_text(
        textwrap.dedent("""
            import importlib.machinery, sys

            class Finder:
                def find_spec(self, name, *_):
                    if name in ("made", "made.inner"):
                        return importlib.machinery.ModuleSpec(name, self, is_package=True)

                def create_module(self, spec):
                    pass

                def exec_module(self, module):
                    module.FACTOR = 2

            sys.meta_path.append(Finder())
            import made.inner
            from made import FACTOR

            def doubled(batch, info):
                return batch["id"] * FACTOR
        """)
    )
    code = """
        import sys
        sys.path.append(sys.argv[1])
        import maker
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers
        print([batch.tolist() for batch in Loader(Numbers(3), 3, transform=maker.doubled, workers=1)])
    """
    assert python(code, tmp_path) == "[[0, 2, 4]]"
