"""A Loader stays resumable behind each framework, however far that reads ahead."""

import importlib
import itertools
import os
import threading

import jax
import numpy as np
import pytest
import torch

from feedline.adapters import adapt
from feedline.pipeline import Loader
from feedline.tools.testing import Numbers

OUTPUTS = {
    "numpy": lambda adapter: adapter.get_numpy_iterator(),
    "jax": lambda adapter: adapter.get_jax_iterator(jax.devices()[0], prefetch=50),
    "tensorflow": lambda adapter: iter(adapter.get_tf_dataset()),
    "torch": lambda adapter: iter(adapter.get_torch_dataloader(device="cpu", prefetch=4)),
    "torch workers": lambda adapter: iter(adapter.get_torch_dataloader(num_workers=2)),
}


def loader(**options):
    return Loader(Numbers(20), 3, shuffle=True, **options)


def ids(batches):
    return [np.asarray(batch["id"]).tolist() for batch in batches]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("steps", [0, 2, 6, 7])
def test_the_state_counts_what_was_delivered(output, steps):
    expected = ids(loader().batch_at(step) for step in range(21))
    first, second = loader(), adapt(loader())
    iterator = OUTPUTS[output](adapt(first))
    seen = ids(itertools.islice(iterator, steps))
    assert first.state_dict() == first.state_dict(steps)
    assert output == "tensorflow" or iterator.state_dict() == first.state_dict()
    second.load_state_dict(first.state_dict())
    seen += ids(OUTPUTS[output](second)) + ids(OUTPUTS[output](second))
    assert seen == expected[: 21 if steps == 7 else 14]


def test_a_state_may_be_loaded_after_the_dataset_is_made():
    adapter = adapt(loader())
    for made in (adapter.get_tf_dataset().prefetch(5), adapter.get_torch_dataloader()):
        adapter.load_state_dict(adapter.state_dict(step=4))
        assert ids(made) == ids(loader())[4:]


@pytest.mark.parametrize("output", ["numpy", "jax", "torch"])
def test_an_error_comes_at_its_own_step_and_can_be_retried(output):
    failures = [3]

    def flaky(batch, info):
        if info.step in failures:
            raise OSError("not now")
        return batch

    iterator = OUTPUTS[output](adapt(loader(transform=flaky)))
    seen = ids(itertools.islice(iterator, 3))
    with pytest.raises(OSError, match="not now"):
        next(iterator)
    assert iterator.state_dict()["step"] == 3
    failures.clear()
    assert seen + ids(iterator) == ids(loader())


def test_what_was_read_ahead_of_a_generator_is_not_lost():
    adapter = adapt({"id": np.array([n])} for n in range(9))
    seen = [ids(itertools.islice(OUTPUTS["jax"](adapter), count)) for count in (1, 4, 4, 4)]
    assert [np.ravel(each).tolist() for each in seen] == [[0], [0, 1, 2, 3], [4, 5, 6, 7], [8]]


def test_a_stream_has_no_state():
    with pytest.raises(TypeError, match="read as a stream"):
        adapt([np.ones(2)]).get_numpy_iterator().state_dict()


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.rand(()), np.random.rand(), os.getpid()


def test_pytorchs_seed_decides_what_a_dataset_draws_in_the_workers():
    adapter = adapt(Noisy(), batch_size=2)
    batches = adapter.get_torch_dataloader(num_workers=2)

    def draws(seed):
        torch.manual_seed(seed)
        adapter.loader.seek(0)
        found = list(batches)
        assert all(os.getpid() not in pids for _, _, pids in found)
        return [value for *columns, _ in found for column in columns for value in column.tolist()]

    assert draws(1) == draws(1) != draws(2)
    assert len(set(draws(3))) == 16


def test_workers_see_what_the_program_has_set_in_its_own_modules(tmp_path, monkeypatch):
    (tmp_path / "vocabulary.py").write_text("WORDS = {}\ndef token(n): return WORDS.get(n, 0)")
    monkeypatch.syspath_prepend(tmp_path)
    vocabulary = importlib.import_module("vocabulary")
    vocabulary.WORDS.update({number: number + 1 for number in range(5000)})

    def tokens(batch, _):
        return np.array([vocabulary.token(number) for number in batch["id"].tolist()])

    adapter = adapt(Loader(Numbers(4), 4, transform=tokens))
    assert [batch.tolist() for batch in adapter.get_torch_dataloader(num_workers=1)] == [
        [1, 2, 3, 4]
    ]


def test_data_that_cannot_be_pickled_is_read_without_workers():
    lock = threading.Lock()
    adapter = adapt(loader(transform=lambda batch, _: lock and batch))
    with pytest.warns(UserWarning, match="num_workers is ignored"):
        assert ids(adapter.get_torch_dataloader(num_workers=2)) == ids(loader())


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"num_workers": 1}])
def test_memory_is_pinned_on_another_thread(options, monkeypatch):
    """Pinning needs an accelerator, so a stand-in records where it is called."""
    threads, empty = [], torch.empty

    def pinned(*arguments, pin_memory=False, **options):
        if not pin_memory:
            return empty(*arguments, **options)
        threads.append(threading.current_thread())
        if len(threads) == 3:
            raise MemoryError
        return empty(*arguments, **options)

    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch, "empty", pinned)
    iterator = iter(adapt(loader()).get_torch_dataloader(pin_memory=True, prefetch=1, **options))
    seen = ids(itertools.islice(iterator, 2))
    with pytest.raises(MemoryError):
        next(iterator)
    assert seen + ids(iterator) == ids(loader())
    assert threading.current_thread() not in threads
