"""What the sample and the key of a reusable scan do to a function that is not pure."""

import numpy as np
import pytest

from feedline import core
from feedline.pipeline import Filter, materialize
from feedline.tools.testing import Numbers


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path))
    numbers = Numbers(5000)
    numbers.fingerprint = "numbers"
    return numbers


def test_a_function_that_remembers_rows_is_refused_and_not_given_some_twice(source):
    seen = set()

    def is_new(batch):
        return np.array([i not in seen and not seen.add(i) for i in batch["id"].tolist()])

    with pytest.raises(core.ArgumentError, match="keeps state from call to call"):
        Filter(source, is_new, version=1, threads=0)
    seen.clear()
    assert len(Filter(source, is_new, threads=0)) == 5000


def test_the_sample_does_not_move_the_global_generators(source):
    def drawn(**options):
        np.random.seed(0)
        rows = materialize(source, lambda b: np.random.rand(len(b["id"])), threads=0, **options)
        return rows.read([0, 4999]).tolist()

    assert drawn(version=1) == drawn()
