"""Makes a Loader work under Accelerate, and under Hugging Face's Trainer, which uses Accelerate.

`Accelerator.prepare` replaces a DataLoader with its own, which divides the batches among the
processes. A Loader or a stream may be divided already, so rows would be lost. The only way to opt out is the
private flag `_is_accelerate_prepared`.
"""

import importlib
import sys
from collections.abc import Iterator
from typing import Any, Literal

from feedline import core, pipeline
from feedline.adapters._base import AdapterBase
from feedline.adapters.outputs import _transformers
from feedline.core import callers

_LOADERS = "accelerate.data_loader"


def preparing(adapter: AdapterBase) -> Any:
    """Returns the Accelerator that is preparing these batches, or None if it must divide them itself."""
    if (accelerator := callers.nearest("Accelerator", "accelerate")) is None:
        return None
    if adapter.loader is None:
        return accelerator if adapter._divided else None
    whole = adapter.loader.process.count == 1 < pipeline.Process.current().count
    return None if whole else accelerator


def batch_size(adapter: AdapterBase) -> int | None:
    """Returns the `batch_size` from which the Accelerator that is calling finds each process's."""
    accelerator, size = callers.nearest("Accelerator", "accelerate"), adapter.batch_size
    return size and size * (accelerator.num_processes if accelerator.split_batches else 1)


def with_end_announced(batches: Iterator[Any], loader: pipeline.Loader | None) -> Iterator[Any]:
    """Yields the batches while stepping through an Accelerate DataLoader with the same number of rows.

    That tells Accelerate which batch is the last, so that it applies the accumulated gradients. It
    also tells it how many rows of that batch are padding, which `gather_for_metrics` leaves out.
    """
    torch, prepare = sys.modules["torch"], importlib.import_module(_LOADERS).prepare_data_loader
    data = torch.utils.data

    def twin(dataset: Any, size: int | None, collate: Any) -> Any:
        plain = data.DataLoader(dataset, size, collate_fn=collate, generator=torch.Generator())
        return prepare(plain, num_processes=1, process_index=0)

    if loader is None:  # Accelerate finds the end of a stream by reading one batch ahead.
        stream = type("Stream", (data.IterableDataset,), {"__iter__": lambda _: batches})
        yield from twin(stream(), None, lambda batch: batch)
        return
    if loader.epochs is None or not loader:
        yield from batches
        return
    position, size = iter(loader), loader.batch_size * loader.process.count
    steps = (position.stop or 0) - position.step
    span, count = loader._steps.schedule.global_span, loader.process.count
    rows = range((steps - 1) * size + len(span(len(loader) - 1)))
    announced: Iterator[Any] = (next(batches) for _ in twin(rows, size, len))
    if (loader.padding or loader.max_tokens) and count > 1 and (trainer := _transformers.reading()):
        evaluates = loader.max_tokens and not trainer.model.training
        if evaluates and any(len(span(step)) % count for step in range(len(loader) - 1)):
            raise core.ArgumentError(
                "The Trainer would evaluate the rows that make the processes' shares equal. Give "
                f"this Loader rows_multiple={count} and one epoch."
            )
        announced = _transformers.scored_by_process(trainer, announced)
    yield from announced


def divides() -> Literal["dispatch", "shard"] | None:
    """Returns how the Accelerate DataLoader that is reading divides the batches among processes, if it does.

    Either the first process dispatches them to all, or each reads them all and keeps its shard.
    """
    wrapper = callers.nearest("DataLoaderStateMixin", _LOADERS)
    if wrapper is None or sys.modules["accelerate"].PartialState().num_processes == 1:
        return None
    kinds = sys.modules[_LOADERS]
    if isinstance(wrapper, kinds.DataLoaderDispatcher):
        return "dispatch"
    return "shard" if isinstance(wrapper.dataset, kinds.IterableDatasetShard) else None


def check_wrapper(loader: pipeline.Loader) -> None:
    """Raises if one of Accelerate's DataLoaders is about to read this Loader, and would lose rows."""
    wrapper = callers.nearest("DataLoaderStateMixin", _LOADERS)
    if wrapper is None:
        return
    divided, harm = divides(), None
    loader._divided_later = divided is not None
    if loader.process.count > 1 and divided:
        harm = f"are already the share of {loader.process}, and Accelerate would divide them"
    elif (wrapper.batch_size or 1) > 1 and _transformers.reading() is not None:
        harm = "are batches already, and the Trainer would batch them"
    if harm:
        raise core.ArgumentError(
            f"This dataset's items {harm} again. Give accelerator.prepare the DataLoader from "
            "get_torch_dataloader() itself, and not its dataset. Under Hugging Face's Trainer, "
            "return that from get_train_dataloader()."
        )
    if divided == "dispatch" and wrapper.use_stateful_dataloader:
        raise core.ArgumentError(
            "Accelerate reads these batches in one process for all the others, so a resumed run "
            "would skip some. Make the Loader after the Accelerator, with "
            "process=Process.current()."
        )


def batches_to_skip(dataset: Any) -> int:
    """Returns how many batches `skip_first_batches` will drop, if it is about to read `dataset`."""
    wrapper = callers.nearest("SkipDataLoader", _LOADERS)
    if wrapper is None or wrapper.dataset is not dataset or wrapper.batch_size is not None:
        return 0
    return int(wrapper.skip_batches)
