"""`loader.stats()` counts what was handed out, and its advice follows from the totals."""

import itertools
import time

import pytest

from feedline.pipeline import Loader, Map
from feedline.pipeline.execution._stats import LoaderTotals
from feedline.tools.testing import Numbers


@pytest.mark.parametrize("way", [{"threads": 0}, {"threads": 2}, {"workers": 1}])
def test_the_totals(way):
    source = Map(Numbers(10), lambda batch: time.sleep(0.01) or batch)
    loader = Loader(source, 4, transform=lambda b, _: time.sleep(0.02) or b, remainder="pad", **way)
    assert "No batch" in str(loader.stats())
    list(loader), list(loader)
    stats = loader.stats()
    assert (stats.batches, stats.rows, stats.bytes) == (6, 20, 6 * 4 * (8 + 1))
    assert stats.read_seconds >= 0.06
    assert stats.transform_seconds >= 0.12
    assert 0 < stats.wait_seconds <= stats.seconds
    assert stats.bytes_per_second / stats.rows_per_second == pytest.approx(216 / 20)
    assert all(word in str(stats) for word in ("rows/s", "MB/s", "Waited", stats.advice))


def test_what_was_made_ahead_is_not_counted():
    loader = Loader(Numbers(10**6), 4)
    list(itertools.islice(loader, 50))
    assert (loader.stats().rows, loader.stats().bytes) == (200, 1600)


BUSY_LOOP = {"wait_seconds": 0, "gil_share": 1}


@pytest.mark.parametrize(
    ("totals", "advice"),
    [
        ({"wait_seconds": 0.1}, "keeps up"),
        ({"threads": 0}, "With threads=0"),
        ({"short_of_memory": True}, "Increase prefetch_bytes"),
        ({"read_seconds": 80, "transform_seconds": 0, "cpu_seconds": 2}, "Reading mostly waits"),
        ({"cpu_seconds": 10, "gil_share": 1}, "transform seems to hold the GIL. Try workers=8"),
        ({"cpu_seconds": 10}, "transform seems to hold a lock that the threads share"),
        (BUSY_LOOP | {"loop_cpu_seconds": 8, "cpu_seconds": 3}, "Try workers=1, threads=8"),
        (BUSY_LOOP | {"loop_cpu_seconds": 8, "cpu_seconds": 0.1}, "keeps up"),
        (BUSY_LOOP | {"loop_cpu_seconds": 9.8, "cpu_seconds": 3}, "keeps up"),
        (BUSY_LOOP | {"loop_cpu_seconds": 8, "gil_share": 0.3}, "keeps up"),
        (
            {"workers": 2, "threads": 2, "transform_seconds": 20, "cpu_seconds": 20},
            "Use more workers",
        ),
        ({}, "Reduce its work"),
    ],
)
def test_the_advice(monkeypatch, totals, advice):
    monkeypatch.setattr("feedline.core.usable_cpus", lambda: 8)
    busy = {
        "batches": 1,
        "seconds": 10,
        "wait_seconds": 9,
        "transform_seconds": 80,
        "cpu_seconds": 78,
    }
    assert advice in LoaderTotals(**busy | {"threads": 8} | totals).stats().advice
