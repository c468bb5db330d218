"""A worker that computes other values than its parent is an error. One that may differ is not."""

import functools
import os
import random
import string
import threading
import time

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Loader, materialize
from feedline.tools.testing import Numbers, ids_of, python


def letters(batch, _=None):
    return {"token": np.array([string.digits.find("bcde"[n]) + 1 for n in batch["id"]])}


def test_a_librarys_setting_is_found_beside_a_random_leaf_and_in_a_later_pass(monkeypatch):
    loader = Loader(
        Numbers(4), 4, transform=lambda b, _: letters(b) | {"noise": np.random.rand(4)}, workers=1
    )
    assert len(list(loader)) == 1
    monkeypatch.setattr(string, "digits", "bcde")
    batches = iter(loader)
    for _ in range(2):
        with pytest.raises(core.WorkerError, match=r"'token'.*0, 0, 0, 0.*1, 2, 3, 4.*workers=0"):
            next(batches)


def test_a_scan_stores_nothing_that_is_wrong(monkeypatch, tmp_path):
    monkeypatch.setattr(string, "digits", "bcde")
    source = Numbers(4)
    source.fingerprint = "four"
    with pytest.raises(core.WorkerError, match="workers=0"):
        materialize(source, letters, path=tmp_path / "tokens", version=1, workers=1)
    stored = materialize(source, letters, path=tmp_path / "tokens", version=1)
    assert stored.read(np.arange(4))["token"].tolist() == [1, 2, 3, 4]


def test_state_that_pickling_drops_is_found():
    class Scale:
        factor = 1.0

        def __getstate__(self):
            return {}

        def __call__(self, batch, _):
            return core.Ragged(self.factor * batch["id"], [0, 1, 2])

    scale = Scale()
    scale.factor = 1.001
    with pytest.raises(core.WorkerError, match="other values"):
        next(iter(Loader(Numbers(2), 2, transform=scale, workers=1)))


def test_a_value_that_depends_on_the_hash_of_a_string():
    code = """
        import os, numpy as np, pytest
        from feedline.pipeline import Loader
        from feedline.tools.testing import Numbers
        del os.environ["PYTHONHASHSEED"]
        loader = Loader(Numbers(1), 1, transform=lambda *_: np.array([hash("word")]), workers=1)
        print(pytest.raises(RuntimeError, list, loader).value)
    """
    assert "PYTHONHASHSEED" in python(code, PYTHONHASHSEED="1")


def test_what_is_random_or_depends_on_the_process_is_no_error():
    parent = os.getpid()

    def transform(batch, _):
        coins = {f"coin {number}": np.array([random.random() < 0.5]) for number in range(40)}
        return coins | {
            "id": batch["id"],
            "pid": np.array([os.getpid()]),
            "time": np.array([time.monotonic_ns()]),
            "rounded": np.array([1 + 1e-7 * (os.getpid() == parent)]),
            "objects": core.object_array([(np.array([np.nan]), object(), "text")]),
        }

    before = random.getstate()
    assert ids_of(Loader(Numbers(3), 1, transform=transform, workers=1)) == [0, 1, 2]
    assert random.getstate() == before


def test_code_that_runs_only_in_a_worker_is_no_error():
    parent = os.getpid()

    def transform(batch, _):
        assert os.getpid() != parent
        return batch

    assert ids_of(Loader(Numbers(3), 1, transform=transform, workers=1)) == [0, 1, 2]


def test_what_a_source_opens_on_first_use_does_not_stop_the_next_pass():
    class Lazy:
        def __init__(self):
            self.file, self.files = None, {}

        def __len__(self):
            return 2

        def read(self, indices):
            self.file = self.file or threading.Lock()
            self.files.setdefault("a", threading.Lock())
            if not hasattr(self, "database"):
                self.database = threading.Lock()
            return {"id": indices}

    loader = Loader(Lazy(), 1, workers=1)
    assert ids_of([*loader, *loader]) == [0, 1, 0, 1]


class LastShard:
    def __init__(self):
        self.number, self.rows, self.files = -1, None, [None, None]

    def __len__(self):
        return 4

    def read(self, indices):
        if self.number != indices[0] // 2:
            self.number = indices[0] // 2
            self.rows, self.files[self.number] = np.arange(2) + 2 * self.number, threading.Lock()
        return {"id": self.rows[indices % 2]}


def test_a_source_that_keeps_state_is_not_touched():
    source = LastShard()
    loader = Loader(source, 2, workers=1)
    assert ids_of([*loader, *loader]) == [0, 1, 2, 3] * 2
    assert vars(source) == vars(LastShard())


@pytest.mark.parametrize("cached", [False, True])
def test_a_function_that_keeps_state_is_not_called_here(cached):
    calls, table = [], functools.cache(lambda: 0)

    def transform(batch):
        return {"id": batch["id"] + (table() if cached else len(calls.append(0) or calls) - 1)}

    loader = Loader(Numbers(2), 2, transform=transform, workers=1)
    assert ids_of([*loader, *loader]) == [0, 1] * 2
    assert (calls, table.cache_info().currsize) == ([], 0)
