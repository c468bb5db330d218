"""The dataset under torchdata's StatefulDataLoader, and under a DataLoader of the user's own."""

import itertools
import pickle

import numpy as np

# A worker would import it, and in Python 3.11 an import fails if a finalizer imports meanwhile.
import numpy.random
import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

from feedline.adapters import adapt
from feedline.pipeline import Loader, Map, Mixture
from feedline.tools.testing import Numbers, ids_of

WORKERS = {
    "none": {},
    "two": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}


def loader(seed=0):
    return Loader(Numbers(20), 3, shuffle=True, seed=seed)


def stateful(data, **options):
    return StatefulDataLoader(adapt(data).get_torch_dataloader().dataset, None, **options)


def ids(batches):
    return [np.asarray(batch["id"]).tolist() for batch in batches]


def steps(start, stop):
    return [ids_of([loader().batch_at(step)]) for step in range(start, stop)]


def saved(batches):
    return pickle.loads(pickle.dumps(batches.state_dict()))


@pytest.mark.parametrize("taken", [0, 3, 7, 8])
def test_a_state_from_the_second_epoch_needs_no_set_epoch(taken):
    first, second = stateful(loader()), stateful(loader())
    assert ids(first) + ids(itertools.islice(iter(first), taken)) == steps(0, 7 + min(taken, 7))
    second.load_state_dict(saved(first))
    # Once the loop has ended, torchdata goes on with the next epoch.
    rest = [] if taken > 7 else [steps(7 + taken, 14)]
    assert [ids(second) for _ in range(len(rest) + 1)] == [*rest, steps(14, 21)]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("taken", [1, 4, 7])
def test_a_loop_with_set_epoch_resumes_twice(taken, workers):
    first, second, third = (stateful(loader(), **WORKERS[workers]) for _ in range(3))
    seen = ids(first.dataset.set_epoch(0) or first)
    first.dataset.set_epoch(1)
    seen += ids(itertools.islice(first, taken))
    second.load_state_dict(saved(first))
    second.dataset.set_epoch(1)
    seen += ids(itertools.islice(iter(second), 1))
    third.load_state_dict(saved(second))
    for epoch in (2,) if taken == 7 else (1, 2):
        third.dataset.set_epoch(epoch)
        seen += ids(third)
    assert seen == steps(0, 21)


@pytest.mark.parametrize("workers", ["none", "two"])
def test_a_state_of_other_data_is_refused(workers):
    first, other = stateful(loader(), **WORKERS[workers]), stateful(loader(1), **WORKERS[workers])
    next(iter(first))
    other.load_state_dict(saved(first))
    with pytest.raises(ValueError, match="seed was"):
        next(iter(other))


def test_a_stream_is_replayed_by_torchdata():
    def stream():
        return stateful(lambda: ({"id": np.array([n])} for n in range(6)))

    first, second = stream(), stream()
    seen = ids(itertools.islice(first, 4))
    second.load_state_dict(saved(first))
    assert seen + ids(second) == [[n] for n in range(6)]


@pytest.mark.parametrize("workers", WORKERS)
def test_set_epoch_reaches_the_workers_of_a_plain_data_loader(workers):
    dataset = adapt(loader()).get_torch_dataloader().dataset
    batches = torch.utils.data.DataLoader(dataset, None, **WORKERS[workers])
    for epoch in (2, 0, 0, 1):
        dataset.set_epoch(epoch)
        assert ids(batches) == steps(7 * epoch, 7 * epoch + 7)
    dataset.adapter.loader.seek(16)
    assert ids(torch.utils.data.DataLoader(dataset, None, **WORKERS[workers])) == steps(16, 21)


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 1},
        WORKERS["two"],
        WORKERS["persistent"],
        {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
)
def test_the_workers_of_a_plain_data_loader_go_on_to_the_next_pass(options):
    dataset = adapt(loader()).get_torch_dataloader().dataset
    batches = torch.utils.data.DataLoader(dataset, None, **options)
    next(iter(batches))
    assert ids(batches) + ids(batches) + ids(batches) == steps(0, 21)
    dataset.set_epoch(1)
    assert ids(batches) + ids(batches) == steps(7, 21)


@pytest.mark.parametrize("workers", ["two", "persistent"])
@pytest.mark.parametrize("taken", [3, 7, 8])
def test_workers_resume_in_the_second_epoch_with_no_set_epoch(taken, workers):
    first, second = (stateful(loader(), **WORKERS[workers]) for _ in range(2))
    seen = ids(first) + ids(itertools.islice(iter(first), taken))
    second.load_state_dict(saved(first))
    assert seen + ids(second) + ids(second) == steps(0, 28 if taken > 7 else 21)


@pytest.mark.parametrize("options", [{"shuffle": True}, {"epochs": None}])
def test_workers_refuse_to_repeat_a_loop_that_stopped_early(options):
    dataset = adapt(Loader(Numbers(90), 3, **options)).get_torch_dataloader().dataset
    batches = torch.utils.data.DataLoader(dataset, None, num_workers=1)
    ids(itertools.islice(batches, 10))
    with pytest.raises(ValueError, match=r"dataset\.set_epoch"):
        next(iter(batches))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_peek_is_not_taken_for_a_loop_however_far_the_workers_read_ahead(context):
    dataset = adapt(loader()).get_torch_dataloader().dataset
    options = {"num_workers": 1, "prefetch_factor": 5, "persistent_workers": True}
    batches = torch.utils.data.DataLoader(dataset, None, multiprocessing_context=context, **options)
    next(iter(batches))
    assert ids(batches) == steps(0, 7)


def test_many_workers_do_not_hide_that_short_loops_repeat():
    dataset = adapt(Loader(Numbers(900), 3, shuffle=True)).get_torch_dataloader().dataset
    batches = torch.utils.data.DataLoader(dataset, None, num_workers=4)
    with pytest.raises(ValueError, match=r"dataset\.set_epoch"):
        [ids(itertools.islice(batches, 6)) for _ in range(3)]


@pytest.mark.parametrize("taken", [2, 7])
def test_the_adapter_gives_no_stale_state_under_the_workers_of_another_loader(taken):
    adapter = adapt(loader())
    start, dataset = adapter.state_dict(), adapter.get_torch_dataloader().dataset
    batches = torch.utils.data.DataLoader(dataset, None, num_workers=1)
    ids(itertools.islice(batches, taken))
    for owner in (adapter, dataset):
        with pytest.raises(ValueError, match="StatefulDataLoader"):
            owner.state_dict()
    assert adapter.state_dict(step=taken) == loader().state_dict(taken)
    adapter.load_state_dict(start)
    assert adapter.state_dict() == start
    assert ids(batches) == steps(0, 7)


@pytest.mark.parametrize("size", [None, 10])
def test_a_mixture_keeps_its_weights_or_is_refused(size):
    mixture = Mixture({"a": Numbers(10), "b": Numbers(90, 100)}, {"a": 9, "b": 1})
    for source in (mixture, Map(mixture, dict)):
        with pytest.raises(TypeError, match=r"adapt\(mixture"):
            next(iter(torch.utils.data.DataLoader(source, size)))
        batch = next(iter(adapt(source, batch_size=100).get_torch_dataloader()))
        assert (batch["id"] < 100).sum() == 90


@pytest.mark.parametrize("part", [None, "sampler", "dataset"])
def test_set_epoch_is_on_the_loader_its_sampler_and_its_dataset(part):
    batches = adapt(loader()).get_torch_dataloader()
    set_epoch = (getattr(batches, part) if part else batches).set_epoch
    for epoch in (2, 0, 0):
        set_epoch(epoch)
        assert ids(batches) == steps(7 * epoch, 7 * epoch + 7)
    batches.load_state_dict(batches.state_dict(step=9))
    set_epoch(1)
    assert ids(batches) == steps(9, 14)


def test_an_endless_loader_under_workers_is_refused_a_second_epoch():
    batches = stateful(Loader(Numbers(20), 3, epochs=None), num_workers=1)
    batches.dataset.set_epoch(1)
    with pytest.raises(ValueError, match="num_workers=...\\) itself"):
        next(iter(batches))
