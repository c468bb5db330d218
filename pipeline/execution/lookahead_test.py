"""What a source is told of the rows that come next."""

import itertools
import threading
import time

import pytest

from feedline import core
from feedline.pipeline import Loader, Map, Mixture, Process, Subset
from feedline.pipeline.execution._local_maker import LocalMaker
from feedline.tools.testing import Numbers, ids_of


class Hinted(Numbers):
    def __init__(self, size, wanted):
        super().__init__(size)
        self.wanted, self.told, self.untold, self.leads = wanted, [], [], []
        self.rows_read = 0

    def prefetch_rows(self, indices):
        self.told += indices.tolist()
        return self.wanted

    def read(self, indices):
        self.untold += set(indices.tolist()) - set(self.told)
        self.rows_read += len(indices)
        self.leads.append((self.rows_read, len(self.told) - self.rows_read))
        return super().read(indices)


@pytest.mark.parametrize("threads", [0, 1, 4])
def test_a_source_is_told_exactly_its_rows_once_before_they_are_read(threads):
    source = Hinted(3000, 40)
    wrapped = Map(Subset(source, range(1, 2999)), dict)
    loader = Loader(
        wrapped, 4, shuffle=True, remainder="pad", process=Process(1, 3), threads=threads
    )
    loader.seek(20)
    found = ids_of(loader)
    assert (sorted(source.told), source.untold) == (sorted(found), [])


def test_threads_give_their_hints_side_by_side():
    source, both = Hinted(12, 1), threading.Barrier(2, timeout=60)

    def meeting(indices, hint=source.prefetch_rows):
        if 0 not in indices:
            met.append(both.wait())
        return hint(indices)

    source.prefetch_rows, met = meeting, []
    maker = LocalMaker(Loader(source, 4)._steps, 0, 3, ahead=True)
    maker.announce(range(1))
    later = core.ThreadPool(1).submit(maker.announce, range(1, 2))
    while not both.n_waiting:
        time.sleep(0.001)
    maker.announce(range(2, 3))
    later.result()
    assert (sorted(met), sorted(source.told)) == ([0, 1], [*range(12)])


def test_the_lead_grows_with_what_has_been_read_up_to_what_the_source_wants():
    source = Hinted(3000, 40)
    ids_of(Loader(source, 4, shuffle=True, threads=0))
    assert all(lead <= min(40, read / 8) for read, lead in source.leads)
    assert all(lead >= 28 for read, lead in source.leads if 400 < read < 2900)


def test_a_source_that_wants_no_hints_is_seldom_asked_but_may_change_its_mind(monkeypatch):
    source, now = Hinted(3000, 0), time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    iterator = iter(Loader(source, 4, threads=0))
    ids_of(itertools.islice(iterator, 100))
    assert source.told == [0, 1, 2, 3]
    source.wanted, now = 8, now + 1
    ids_of(iterator)
    assert source.told[4:] == list(range(400, 3000))


def test_a_mixture_passes_hints_on_and_a_failed_hint_is_no_error():
    source = Hinted(1000, 8)
    loader = Loader(Mixture({"a": source, "b": Numbers(9, 5000)}), 4, epochs=None, threads=0)
    source.untold.clear()  # The Mixture has read a few rows for their spec.
    ids_of(itertools.islice(loader, 100))
    assert (source.told[:200], source.untold) == (list(range(200)), [])
    source.prefetch_rows = lambda _: 1 / 0
    assert len(ids_of(Loader(source, 4))) == 1000


def test_a_batch_that_does_not_fit_in_memory_is_feedlines_error():
    loader = Loader(Numbers(4), 2, transform=lambda batch, _: {"id": batch["id"].repeat(2**58)})
    with pytest.raises(core.OutOfMemoryError, match="A batch of 2 rows does not fit in memory"):
        next(iter(loader))
