"""Pins PyTorch batches and copies them to a device, ahead of their use."""

import collections
import functools
import importlib
from typing import Any

import numpy as np

from feedline import core
from feedline.adapters import _passes
from feedline.core import nest

torch: Any = importlib.import_module("torch")

# PyTorch copies up to this many values without its pool of threads.
_SMALL_LEAF = 32768


def delivered(
    opener: Any, convert: _passes.Convert, device: Any, pin: bool, prefetch: int, lazily: bool
) -> _passes.BatchIterator:
    """Returns an iterator that converts each batch, pins it if asked to, and puts it on `device`."""
    kind = device and device.type
    pin = kind == "cuda" or (pin and torch.accelerator.is_available())
    if device is None and not pin:
        return _passes.BatchIterator(opener, convert, lazily)
    ahead = functools.partial(_passes.AheadIterator, opener, ahead=prefetch, lazily=lazily)
    if not pin:
        finish = _after_xla_step if kind == "xla" else _passes.unchanged
        return ahead(lambda raw: _moved(convert(raw), device), finish=finish)
    # Pinning copies every byte, so each batch in flight gets a thread.
    mover = _CudaMover(device) if kind == "cuda" else _PinningMover(device)
    pool = core.ThreadPool(max(1, prefetch), "feedline-pin", keep_idle=True)
    return ahead(
        lambda raw: pool.submit(mover.start, convert(raw)),
        finish=lambda started: mover.finish(started.result()),
    )


class _PinningMover:
    """Pins batches on other threads, and then sends them to a device if there is one."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def start(self, batch: Any) -> Any:
        if self._gpu is not None:
            torch.cuda.set_device(self._gpu)  # A new thread would use GPU 0.
        return nest.map_present(_pinned, batch)

    def finish(self, batch: Any) -> Any:
        return batch if self._device is None else _moved(batch, self._device)


class _CudaMover:
    """Copies batches to a GPU in a stream of its own, beside the model's. It touches no other GPU."""

    def __init__(self, device: Any) -> None:
        self._stream = _copy_stream(
            torch.cuda.current_device() if device.index is None else device.index
        )
        self._device = self._stream.device

    def start(self, batch: Any) -> tuple[Any, Any]:
        torch.cuda.set_device(self._device)
        torch.cuda.set_stream(self._stream)  # For this thread, which does nothing else.
        moved, small = {}, collections.defaultdict(list)
        for leaf in filter(_is_dense, nest.leaves(batch)):
            if leaf.is_cpu and 0 < leaf.numel() <= _SMALL_LEAF:
                small[leaf.dtype].append(leaf)
            else:
                moved[id(leaf)] = _pinned(leaf).to(self._device, non_blocking=True)
        for leaves in small.values():
            moved.update(zip(map(id, leaves), self._together(leaves), strict=True))
        return nest.map_present(lambda x: moved.get(id(x), x), batch), self._stream.record_event()

    def _together(self, leaves: list[Any]) -> list[Any]:
        """Sends leaves in one copy, since each call of PyTorch takes the GIL from the training loop."""
        sizes = [leaf.numel() for leaf in leaves]
        joined = torch.empty(sum(sizes), dtype=leaves[0].dtype, device="cpu", pin_memory=True)
        torch.cat([x if x.ndim == 1 else x.flatten() for x in leaves], out=joined)
        parts = torch.split_with_sizes_copy(joined.to(self._device, non_blocking=True), sizes)
        return [
            x if old.ndim == 1 else x.view(old.shape) for x, old in zip(parts, leaves, strict=True)
        ]

    def finish(self, started: tuple[Any, Any]) -> Any:
        batch, copied = started
        current = torch.cuda.current_stream(self._device)
        current.wait_event(copied)

        def handed_over(leaf: Any) -> Any:
            if not _is_dense(leaf):
                return _moved(leaf, self._device)
            leaf.record_stream(current)  # Or its memory could be reused while the model reads it.
            return leaf

        return nest.map_present(handed_over, batch)


@functools.cache
def _copy_stream(gpu: int) -> Any:
    """PyTorch reuses freed memory only in the stream that allocated it, so all passes share one."""
    return torch.cuda.Stream(gpu)


def _pinned(leaf: Any) -> Any:
    """Copies with NumPy, since `pin_memory()` would occupy all of PyTorch's threads."""
    if not _is_dense(leaf) or not leaf.is_cpu or not leaf.numel():
        return leaf
    pinned = torch.empty(leaf.shape, dtype=leaf.dtype, device="cpu", pin_memory=True)
    try:
        np.copyto(pinned.numpy(), leaf.numpy())
    except (TypeError, RuntimeError):  # Such as bfloat16, which NumPy lacks.
        pinned.copy_(leaf)
    return pinned


def _moved(batch: Any, device: Any) -> Any:
    return nest.map_present(
        lambda x: x.to(device, non_blocking=True) if torch.is_tensor(x) else x, batch
    )


def _after_xla_step(batch: Any) -> Any:
    """Ends the graph that the last batch was traced into, as PyTorch/XLA's own `MpDeviceLoader` does."""
    importlib.import_module("torch_xla").sync()
    return batch


def _is_dense(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
