"""What the sample and the key of a reusable scan do to a function that is not pure."""

import os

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


def test_processes_with_other_global_seeds_keep_the_same_rows(source):
    def kept(seed):
        np.random.seed(seed)
        rows = Filter(source, lambda b: np.random.rand(len(b["id"])) < 0.5, version=1, threads=0)
        return rows.fingerprint

    assert kept(0) == kept(1)


KEY = "BAD"


@pytest.mark.parametrize(
    "predicate",
    [
        lambda batch: batch["id"] != int(os.environ["BAD"]),
        lambda batch: batch["id"] != int(os.getenv(KEY)),
    ],
)
def test_a_variable_of_the_environment_that_touches_one_row(source, monkeypatch, predicate):
    for bad in (777, 778):
        monkeypatch.setenv("BAD", str(bad))
        assert Filter(source, predicate, version=1).read([777])["id"] == 777 + 778 - bad


def test_ranks_share_a_result_though_the_function_reads_the_rank(source, monkeypatch, tmp_path):
    def on_device(batch):
        assert os.environ["LOCAL_RANK"]
        return batch

    for rank in "01":
        monkeypatch.setenv("LOCAL_RANK", rank)
        materialize(source, on_device, version=1, path=tmp_path / "kept")
    assert len(os.listdir(tmp_path / "kept")) == 1
