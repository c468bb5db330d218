"""Keeps a Loader's rows right under Accelerate, and under Hugging Face's Trainer, which uses it.

Accelerate throws a DataLoader away, and shares out its dataset's batches over the processes. A
Loader has done that already. The only way to opt out is the private flag `_is_accelerate_prepared`.
Accelerate does not pass itself to the DataLoader or the dataset, so it is found among the callers.
"""

from __future__ import annotations

import importlib
import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from feedline import core, pipeline

if TYPE_CHECKING:
    from feedline.adapters._adapter import DataAdapter

_LOADERS = "accelerate.data_loader"


def _caller(module: str, name: str) -> Any:
    """Returns the nearest object of this class, one of whose methods is running on this thread."""
    kind = getattr(sys.modules.get(module), name, None)
    if kind is None:
        return None
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((owner for owner in owners if isinstance(owner, kind)), None)


def preparing(loader: pipeline.Loader) -> Any:
    """Returns the Accelerator that is preparing this Loader, unless it has yet to be shared out."""
    accelerator = _caller("accelerate.accelerator", "Accelerator")
    if accelerator is None or loader.process.count == 1 < accelerator.num_processes:
        return None
    return accelerator


def with_end_announced(batches: Iterator[Any], loader: pipeline.Loader) -> Iterator[Any]:
    """Yields a pass in step with a DataLoader of Accelerate's own, which has as many rows.

    That tells Accelerate which batch is the last, so that it applies the gradients accumulated so
    far, and how many of its rows are padding, which `gather_for_metrics` then leaves out.
    """
    torch, position, size = sys.modules["torch"], iter(loader), loader.global_batch_size
    steps = (position.stop or 0) - position.step
    before_last = (len(loader) // (loader.epochs or 1) - 1) * size
    rows = (steps - 1) * size + min(len(loader.source) - before_last, size)
    twin = torch.utils.data.DataLoader(
        range(rows), size, collate_fn=len, generator=torch.Generator()
    )
    prepare = importlib.import_module(_LOADERS).prepare_data_loader
    for _ in prepare(twin, num_processes=1, process_index=0):
        yield next(batches)


def check_wrapper(loader: pipeline.Loader) -> None:
    """Raises if one of Accelerate's DataLoaders is about to read this Loader, and would lose rows."""
    wrapper = _caller(_LOADERS, "DataLoaderStateMixin")
    if wrapper is None:
        return
    kinds, count = sys.modules[_LOADERS], sys.modules["accelerate"].PartialState().num_processes
    dispatches = isinstance(wrapper, kinds.DataLoaderDispatcher) and count > 1
    shards = isinstance(wrapper.dataset, kinds.IterableDatasetShard)
    if loader.process.count > 1 and (dispatches or shards):
        raise core.ArgumentError(
            f"These batches are the share of {loader.process} already, and Accelerate would share "
            "them out again, which loses rows. Give accelerator.prepare the DataLoader from "
            "get_torch_dataloader() itself, and not its dataset. Under Hugging Face's Trainer, "
            "return that from get_train_dataloader()."
        )
    if dispatches and wrapper.use_stateful_dataloader:
        raise core.ArgumentError(
            "Accelerate reads these batches for all processes, and its saved state would skip some. "
            "Make the Loader after the Accelerator, with process=Process.current()."
        )


def batches_to_skip(dataset: Any, adapter: DataAdapter) -> int:
    """Returns how many batches `skip_first_batches` will drop, if it is about to read `dataset`.

    Its DataLoader has no `set_epoch`, so this also chooses the epoch that a Trainer is resuming.
    """
    wrapper = _caller(_LOADERS, "SkipDataLoader")
    if wrapper is None or wrapper.dataset is not dataset or wrapper.batch_size is not None:
        return 0
    if (trainer := _caller("transformers.trainer", "Trainer")) is not None:
        adapter.set_epoch(int(trainer.state.epoch))
    return int(wrapper.skip_batches)
