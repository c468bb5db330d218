"""Pins PyTorch batches and copies them to a device, ahead of their use."""

import functools
import importlib
from typing import Any

from feedline import core
from feedline.adapters import _passes
from feedline.core import nest

torch: Any = importlib.import_module("torch")


def delivered(
    opener: Any, convert: _passes.Convert, device: Any, pin: bool, prefetch: int, lazily: bool
) -> _passes.BatchIterator:
    """Returns an iterator that converts each batch, pins it if asked to, and puts it on `device`."""
    pin = pin and torch.accelerator.is_available()
    if device is None and not pin:
        return _passes.BatchIterator(opener, convert, lazily)
    mover = _Mover(device, pin)
    ahead = functools.partial(_passes.AheadIterator, opener, ahead=prefetch, lazily=lazily)
    if not pin:
        return ahead(lambda raw: mover.start(convert(raw)), finish=mover.finish)
    # Pinning copies every byte, so it gets a thread. A new thread uses GPU 0 by default.
    pool = core.ThreadPool(1, "feedline-pin", keep_idle=True)
    if torch.cuda.is_initialized():
        pool.submit(torch.cuda.set_device, torch.cuda.current_device()).result()
    return ahead(
        lambda raw: pool.submit(mover.start, convert(raw)),
        finish=lambda started: mover.finish(started.result()),
    )


class _Mover:
    """Copies batches to a device. On CUDA it uses a stream of its own, beside the model's."""

    def __init__(self, device: Any, pin: bool) -> None:
        self._device, self._pin = device, pin
        cuda = device is not None and device.type == "cuda"
        self._stream = torch.cuda.Stream(device) if cuda else None

    def start(self, batch: Any) -> tuple[Any, Any]:
        if self._stream is None:
            return nest.map_present(self._moved, batch), None
        with torch.cuda.stream(self._stream):
            moved = nest.map_present(lambda x: self._moved(x) if _is_dense(x) else x, batch)
        return moved, self._stream.record_event()

    def finish(self, started: tuple[Any, Any]) -> Any:
        batch, copied = started
        if copied is None:
            return batch
        current = torch.cuda.current_stream(self._device)
        current.wait_event(copied)

        def handed_over(leaf: Any) -> Any:
            if not _is_dense(leaf):
                return self._moved(leaf)
            leaf.record_stream(current)  # Or its memory could be reused while the model reads it.
            return leaf

        return nest.map_present(handed_over, batch)

    def _moved(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if self._pin and _is_dense(leaf):
            leaf = leaf.pin_memory()
        return leaf if self._device is None else leaf.to(self._device, non_blocking=True)


def _is_dense(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
