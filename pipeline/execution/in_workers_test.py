"""`in_workers`, which runs any function in a Loader's kind of worker."""

import os

import pytest

from feedline.pipeline import in_workers


@pytest.mark.parametrize("workers", [0, 2])
def test_results_come_in_order_and_an_error_at_its_turn(workers):
    results = in_workers(lambda n: (60 // n, os.getpid()), [*range(1, 300), 0, 1], workers)
    values, processes = zip(*(next(results) for _ in range(299)), strict=True)
    assert values == tuple(60 // n for n in range(1, 300))
    assert (os.getpid() in processes) == (not workers)
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_closing_ends_the_workers():
    results = in_workers(lambda _: os.getpid(), range(10_000), 1)
    worker = next(results)
    results.close()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
