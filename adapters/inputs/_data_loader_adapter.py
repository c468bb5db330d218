"""The adapter of PyTorch's DataLoader."""

import sys
from typing import Any

from feedline import core
from feedline.adapters.inputs._streams import StreamAdapter
from feedline.formats import _conversion


class DataLoaderAdapter(StreamAdapter):
    """The batches of a PyTorch `DataLoader`."""

    def __init__(self, loader: Any, **options: Any) -> None:
        super().__init__(loader, prefetches=loader.num_workers > 0, **options)
        data = sys.modules["torch"].utils.data
        self.batch_size, self._torch_loader = loader.batch_size, loader
        self._streams = isinstance(loader.dataset, data.IterableDataset)
        self._shared = loader.collate_fn is not data.default_collate or loader.batch_sampler is None
        self._fixed_shapes = type(loader.dataset) is data.TensorDataset and not self._shared
        for sampler in (loader.sampler, getattr(loader.batch_sampler, "sampler", None)):
            if isinstance(sampler, data.DistributedSampler) and self._divided is None:
                self._divided = sampler.num_replicas > 1

    def _size(self) -> int | None:
        # Each worker batches its own stream, so the total may differ from len().
        return None if self._streams and self._torch_loader.num_workers else super()._size()

    def _rest(self) -> int | None:
        loader = self._torch_loader
        if loader.drop_last:
            return 0
        if self.batch_size is None or self._size() is None:
            return None
        return len(loader.dataset if self._streams else loader.sampler) % self.batch_size

    def _leaves(self, raw: Any) -> core.Batch:
        if self._torch_loader.batch_sampler is None:  # It turns an element's tuple into a list.
            return _conversion.as_batch(tuple(raw) if isinstance(raw, list) else raw)
        return _conversion.as_batch(raw, collated=True)
