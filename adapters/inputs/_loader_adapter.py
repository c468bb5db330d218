"""The adapter of a Loader, which all data with random access goes through."""

from collections.abc import Iterable
from typing import Any

from feedline import core, pipeline
from feedline.adapters._adapter import DataAdapter
from feedline.core import nest
from feedline.formats import _arrays


class LoaderAdapter(DataAdapter):
    """Gives a Loader's batches. The Loader's position moves only when a batch is delivered."""

    loader: pipeline.Loader
    _fresh, _refills = True, False

    def __init__(self, loader: pipeline.Loader, **options: Any) -> None:
        super().__init__(**options)
        if self._divided is not None:
            raise core.ArgumentError("divided= is for streams. A Loader is divided by process=.")
        self.loader = loader

    def batches(self) -> pipeline.LoaderIterator:
        """Returns the Loader's current pass."""
        return iter(self.loader)

    @property
    def num_batches(self) -> int | None:
        """The steps in a whole pass, or None if it never ends."""
        return None if self._endless else len(self.loader)

    @property
    def batch_size(self) -> int:
        """The rows in this process's part of a full batch."""
        return self.loader.batch_size

    @property
    def has_partial_batch(self) -> bool:
        """Whether an epoch ends with a shorter batch."""
        return self.loader.last_batch_size < self.batch_size

    @property
    def partial_batch_size(self) -> int | None:
        """The rows in an epoch's short last batch, if there is one."""
        return self.loader.last_batch_size if self.has_partial_batch else None

    @property
    def builtin_prefetch(self) -> bool:
        """Whether the Loader has threads or workers."""
        return self.loader.threads > 0 or self.loader.workers > 0

    @property
    def _endless(self) -> bool:
        return self.loader.epochs is None

    @property
    def _fixed_shapes(self) -> bool:
        return self.loader.rowwise

    def _leaves(self, raw: Any) -> core.Batch:
        return super()._leaves(nest.map_leaves(_as_rows, raw))

    def _open(self) -> pipeline.LoaderIterator:
        return self.batches()

    def _peek(self, count: int) -> Iterable[Any]:
        if not self.loader:
            return [self.loader.source.read([])] if self._fixed_shapes else []
        # Sample the whole pass: in data that is sorted by length, the first batches look alike.
        steps = self.num_batches or max(
            len(self.loader.source) // self.loader.global_batch_size, count
        )
        return map(self.loader.batch_at, _arrays.spread(steps, count))


def _as_rows(leaf: Any) -> Any:
    """Stacks a list of arrays. In a Loader's batch it has one for each row, and is no tuple of leaves."""
    is_arrays = isinstance(leaf, list) and bool(leaf) and getattr(leaf[0], "ndim", 0) > 0
    return _arrays.stacked(leaf) if is_arrays else leaf
