"""The DataLoader of an adapter's batches. It is imported on first use, since it needs PyTorch."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterator
from typing import Any

from feedline.adapters import _passes
from feedline.adapters._base import AdapterBase
from feedline.adapters.outputs import _accelerate, _lightning, _torch_datasets, _transformers

torch: Any = importlib.import_module("torch")


def data_loader(adapter: AdapterBase, *options: Any) -> BatchLoader:
    """Returns the DataLoader. The arguments are those of `Batches`."""
    dataset = _torch_datasets.kind_for(adapter)(adapter, *options)
    kind = BatchLoader if adapter.loader is None else ResumableLoader
    # A library that rebuilds the DataLoader obeys this flag, and cannot pin what is on a device.
    pin = dataset.pin and dataset.device is None
    return kind(dataset, batch_size=None, collate_fn=_passes.unchanged, pin_memory=pin)


class BatchLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """A DataLoader whose dataset yields whole batches, so that there is nothing to collate."""

    _under_accelerate = False

    def __init__(self, dataset: Any, *arguments: Any, **options: Any) -> None:
        super().__init__(dataset, *arguments, **options)
        if isinstance(dataset, _torch_datasets.Batches):
            self.sampler.set_epoch = functools.partial(_set_samplers_epoch, dataset)

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self.dataset, _torch_datasets.Batches):
            rebuilt: Iterator[Any] = super().__iter__()  # A library gave it another dataset.
            return rebuilt
        # Lazily, because Lightning makes the iterator before it knows where it resumes.
        batches, loader = self.dataset.open(lazily=True), self.dataset.adapter.loader
        trainer = _transformers.reading()
        evaluated = loader and trainer and trainer.callback_handler.eval_dataloader is self
        if self._under_accelerate or evaluated:
            return _accelerate.with_end_announced(batches, loader)
        return batches

    def set_epoch(self, epoch: int) -> None:
        """Chooses the pass, as `Loader.set_epoch` does. So does `sampler.set_epoch`."""
        self.dataset.check_divided()
        self.dataset.set_epoch(epoch)

    @property
    def batch_size(self) -> int | None:
        """None, since the items are batches already. But DeepSpeed's "auto" is told their size."""
        caller = sys._getframe(1).f_code.co_qualname
        if not (self._under_accelerate and caller.startswith("Accelerator._prepare_deepspeed")):
            return self._batch_size
        return _accelerate.batch_size(self.dataset.adapter)

    @batch_size.setter
    def batch_size(self, size: int | None) -> None:
        self._batch_size = size

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Read by `Accelerator.prepare`. If it is true, Accelerate uses this object without wrapping it."""
        if (accelerator := _accelerate.preparing(self.dataset.adapter)) is not None:
            self._under_accelerate, resumable = True, isinstance(self, ResumableLoader)
            self.use_stateful_dataloader = accelerator.use_stateful_dataloader and resumable
            # The caller is `prepare_data_loader`, and has `prepare`'s choice for this DataLoader.
            placed = sys._getframe(1).f_locals.get("device_placement")
            placed = accelerator.device_placement if placed is None else placed
            if accelerator.device.type == "xla" or (placed and accelerator.device.type != "cpu"):
                self.dataset.device, self.pin_memory = accelerator.device, False
        return self._under_accelerate

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, prepared: bool) -> None:
        self._under_accelerate = prepared


class ResumableLoader(BatchLoader):
    """The DataLoader of a Loader. A stream's has no `state_dict`, so that no trainer tries to save it."""

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Returns the Loader's state after the batches delivered, or after `step` batches."""
        state: dict[str, Any] = self.dataset.adapter.state_dict(step)
        return state

    def load_state_dict(self, state: dict[str, Any], *, remix: bool = False) -> None:
        """Makes the next iteration continue from a saved state."""
        self.dataset.adapter.load_state_dict(state, remix=remix)


def _set_samplers_epoch(dataset: _torch_datasets.Batches, epoch: int) -> None:
    dataset.check_divided()
    caller = sys._getframe(1).f_globals.get("__name__", "")
    if dataset.adapter.loader is None or not _lightning.owns(caller):
        dataset.set_epoch(epoch)
