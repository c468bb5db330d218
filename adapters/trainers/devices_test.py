"""The copy to an accelerator. Stand-ins record the calls, since the tests have only a CPU."""

import functools
import sys
import threading
import types

import accelerate
import numpy as np
import pytest
import torch

from feedline.adapters import adapt
from feedline.adapters.outputs import _torch_devices
from feedline.pipeline import Loader
from feedline.tools.testing import Numbers, assert_same, ids_of


def batches(**options):
    return adapt(Loader(Numbers(12), 4)).get_torch_dataloader(**options)


@pytest.fixture
def cuda(monkeypatch):
    """Records the streams, and for each copy its device, its thread's device and stream, and the pinning."""
    found = types.SimpleNamespace(streams=[], copies=[], pinned=set())
    local, empty = threading.local(), torch.empty

    class Stream:
        def __init__(self, gpu):
            self.device = torch.device("cuda", gpu)
            found.streams.append(self)

        record_event = wait_event = lambda *_: None

    def allocated(*arguments, pin_memory=False, **options):
        tensor = empty(*arguments, **options)
        found.pinned |= {tensor.data_ptr()} if pin_memory else set()
        return tensor

    def to(tensor, device, **_):
        pinned = tensor.data_ptr() in found.pinned
        found.copies.append((str(device), str(local.device), local.stream, pinned))
        return tensor

    patch = functools.partial(monkeypatch.setattr, torch.cuda)
    patch("Stream", Stream)
    patch("current_device", lambda: 1)
    patch("current_stream", lambda device: types.SimpleNamespace(wait_event=id))
    patch("set_device", functools.partial(setattr, local, "device"))
    patch("set_stream", functools.partial(setattr, local, "stream"))
    monkeypatch.setattr(torch, "empty", allocated)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    _torch_devices._copy_stream.cache_clear()
    yield found
    _torch_devices._copy_stream.cache_clear()


@pytest.mark.parametrize(("asked", "used"), [("cuda:3", "cuda:3"), ("cuda", "cuda:1")])
def test_all_passes_copy_from_pinned_memory_in_one_stream_of_that_gpu(cuda, asked, used):
    for _ in range(3):
        assert ids_of(batches(device=asked)) == [*range(12)]
    (stream,) = cuda.streams
    assert cuda.copies == [(used, used, stream, True)] * 9


def test_small_leaves_of_one_dtype_share_a_copy(cuda):
    leaves = {f"x{n}": np.arange(8.0 * n).reshape(8, n) for n in (0, 1, 3, 9000)}
    leaves |= {"a": np.arange(8), "b": -np.arange(8), "text": np.array([*"abcdefgh"], object)}
    (found,) = adapt(leaves, batch_size=8).get_torch_dataloader(device="cuda")
    assert_same({key: np.asarray(x) for key, x in found.items()}, leaves)
    assert len(cuda.copies) == 4
    assert found["a"].untyped_storage().nbytes() == 64


@pytest.fixture
def accelerator(monkeypatch):
    def on(device, **options):
        made = accelerate.Accelerator(cpu=True, **options)
        monkeypatch.setattr(accelerate.Accelerator, "device", torch.device(device))
        return made

    return on


@pytest.mark.parametrize(
    ("in_general", "for_it", "copies"),
    [(True, None, 3), (True, [False], 0), (False, None, 0), (False, [True], 3)],
)
def test_accelerates_device_placement_is_obeyed(cuda, accelerator, in_general, for_it, copies):
    made = accelerator("cuda:2", device_placement=in_general)
    assert ids_of(made.prepare(batches(), device_placement=for_it)) == [*range(12)]
    assert cuda.copies == [("cuda:2", "cuda:2", *cuda.streams, True)] * copies


def test_each_batch_ends_an_xla_graph(accelerator, monkeypatch):
    events = []
    stand_in = types.SimpleNamespace(sync=lambda: events.append("sync"))
    prepared = accelerator("xla", device_placement=False).prepare(batches())
    monkeypatch.setitem(sys.modules, "torch_xla", stand_in)
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, **__: device.type)
    events.extend(batch["id"] for batch in prepared)
    assert events == ["sync", "xla"] * 3


@pytest.mark.parametrize("split", [False, True])
def test_deepspeeds_automatic_batch_size_is_each_processs(accelerator, monkeypatch, split):
    class Plugin:
        deepspeed_config = {}
        is_train_batch_min = True
        is_auto = fill_match = get_value = lambda *_, **__: 1

    class Stop(Exception):  # noqa: N818
        pass

    def stop(*_, **__):
        raise Stop(sys._getframe(1).f_locals["batch_size_per_device"])

    Plugin.fill_match = stop
    made = accelerator("cpu", dataloader_config=accelerate.DataLoaderConfiguration(split))
    monkeypatch.setitem(sys.modules, "deepspeed", types.SimpleNamespace(initialize=None))
    monkeypatch.setattr(accelerate.Accelerator, "deepspeed_plugin", Plugin())
    monkeypatch.setattr(accelerate.Accelerator, "num_processes", 2)
    with pytest.raises(Stop, match=r"^4$"):
        made._prepare_deepspeed(data := batches())
    assert data.batch_size is None


@pytest.mark.usefixtures("cuda")
def test_a_reused_array_is_not_overwritten_while_its_copy_is_in_flight():
    reused = np.zeros(4, np.int64)
    loader = Loader(
        Numbers(400), 4, threads=0, transform=lambda b: {"id": np.positive(b["id"], out=reused)}
    )
    assert ids_of(adapt(loader).get_torch_dataloader(device="cuda")) == [*range(400)]
