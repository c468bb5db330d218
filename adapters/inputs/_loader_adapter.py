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
        self.loader, self._fixed_shapes = loader, loader.rowwise
        self.batch_size = None if loader.max_tokens else loader.batch_size
        self.builtin_prefetch = loader.threads > 0 or loader.workers > 0

    def batches(self) -> pipeline.LoaderIterator:
        """Returns the Loader's current pass."""
        return iter(self.loader)

    @property
    def num_batches(self) -> int | None:
        """The steps in a whole pass, or None if it never ends."""
        return None if self._endless else len(self.loader)

    @property
    def _endless(self) -> bool:
        return self.loader.epochs is None

    def _rest(self) -> int | None:
        return self.batch_size and self.loader.last_batch_size % self.batch_size

    def _leaves(self, raw: Any) -> core.Batch:
        return super()._leaves(nest.map_leaves(_as_rows, raw))

    def _open(self) -> pipeline.LoaderIterator:
        return self.batches()

    def _peek(self, count: int) -> Iterable[Any]:
        if not self.loader:
            return [self.loader.source.read([])] if self._fixed_shapes else []
        # Sample the whole pass: in data that is sorted by length, the first batches look alike.
        epoch = len(self.loader.source) // self.loader.global_batch_size
        steps = self.num_batches or max(epoch, count)
        return map(self.loader.batch_at, _arrays.spread(steps, count))


def _as_rows(leaf: Any) -> Any:
    """Stacks a list of arrays. In a Loader's batch it has one for each row, and is no tuple of leaves."""
    is_arrays = isinstance(leaf, list) and bool(leaf) and getattr(leaf[0], "ndim", 0) > 0
    return _arrays.stacked(leaf) if is_arrays else leaf
