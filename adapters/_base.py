"""The part of an adapter that knows no framework: its passes, its position and its options."""

import abc
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from feedline import core, pipeline
from feedline.adapters import _passes
from feedline.adapters._roles import Roles
from feedline.adapters._worker_record import WorkerRecord
from feedline.core import batches, nest, padding
from feedline.formats import _conversion

_MOST_BYTES_SAMPLED = 64 << 20


class AdapterBase(abc.ABC):
    """What the modules in `outputs` read. `DataAdapter` adds a method that calls each of them."""

    loader: pipeline.Loader | None = None

    batch_size: int | None = None
    """The number of rows in a full batch on this process, or None if it is unknown."""

    builtin_prefetch: bool | None = None
    """Whether the data prepares batches ahead of their use, or None if that is unknown."""

    # Whether `batches` gives batches that nothing else refers to.
    _fresh = False
    # Whether the data could overwrite a batch with a later one.
    _refills = True
    # Whether each dense leaf is known to have the same shape in all rows.
    _fixed_shapes = False
    _roles = Roles()
    _pad: bool | int = False
    _ragged: tuple[str, ...] = ()
    _copy = _strings = True
    _divided: bool | None = None
    # For each of its PyTorch datasets, how far the workers of another DataLoader have read.
    _worker_records: tuple[WorkerRecord, ...] = ()

    @abc.abstractmethod
    def batches(self) -> Iterator[Any]:
        """Returns a new iterator over the batches, before any option is applied.

        A subclass implements this. A batch may hold the arrays or tensors of any framework.
        """

    @property
    def num_batches(self) -> int | None:
        """The number of batches in a whole pass, or None if it is unknown or the data never ends."""
        return None

    @property
    def has_partial_batch(self) -> bool | None:
        """Whether an epoch ends with a short batch, or None if that is unknown."""
        return None if (rest := self._rest()) is None else rest > 0

    @property
    def partial_batch_size(self) -> int | None:
        """The number of rows in an epoch's short last batch, or None if there is none or it is unknown."""
        return self._rest() or None

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Returns the position in the data, as a small dict that can be saved as JSON.

        Args:
            step: The number of batches that training has used. The default is the number that this
                adapter has delivered. Give it if Keras or your own code reads ahead.

        Raises:
            ArgumentTypeError: The data is a stream, which cannot be resumed.
            ArgumentError: The workers of another DataLoader read the batches, and `step` is None.
        """
        loader = self._resumable()
        if step is None and any(each.has_read(loader.step) for each in self._worker_records):
            raise core.ArgumentError(
                "The workers of another DataLoader have read from copies of the Loader, so the "
                "position is not known here. Pass step=, the number of batches that training has "
                "used. Or save the state of a StatefulDataLoader, or iterate over "
                "get_torch_dataloader(num_workers=...) itself."
            )
        return loader.state_dict(step)

    def load_state_dict(self, state: Mapping[str, Any], *, remix: bool = False) -> None:
        """Makes the next iteration continue from a saved position, in any framework.

        Args:
            state: A result of `state_dict`.
            remix: As for `Loader.load_state_dict`.
        """
        self._resumable().load_state_dict(state, remix=remix)
        for record in self._worker_records:
            record.clear()

    def set_epoch(self, epoch: int) -> None:
        """Chooses which pass the next iteration gives, as `Loader.set_epoch` does.

        If the data is a stream, this calls `set_epoch` on the stream, its dataset and its samplers,
        where they have that method.

        Args:
            epoch: The number of the pass, from 0.
        """
        if self.loader is not None:
            self.loader.set_epoch(epoch)

    # The members below are for this package's output modules.

    @property
    def _endless(self) -> bool:
        return False

    def _rest(self) -> int | None:
        """Returns the number of rows after an epoch's last full batch, or None if it is unknown."""
        return None

    @property
    def _as_is(self) -> bool:
        """Whether the options leave a batch of plain arrays unchanged."""
        reshapes = self._pad or self._ragged or not self._strings or self._roles != Roles()
        return not reshapes and (self._fresh or not self._copy)

    def _keep_batches(self) -> None:
        """Makes a batch outlast the next one's reading, since frameworks read ahead and copy late."""
        self._copy = self._copy or self._refills

    def _open(self) -> _passes.Pass:
        return _passes.StreamPass(iter(self.batches()))

    def _peek(self, count: int) -> Iterable[Any]:
        """Returns up to `count` raw batches without consuming them: the next pass still includes them."""
        return itertools.islice(self.batches(), count)

    def _sample(self, count: int, prepare: _passes.Convert) -> list[core.Batch]:
        found: list[core.Batch] = []
        size = 0
        for raw in self._peek(count):
            found.append(prepare(raw))
            size += batches.size_in_bytes(found[-1])
            if size > _MOST_BYTES_SAMPLED:
                break
        return found

    def _leaves(self, raw: Any) -> core.Batch:
        return _conversion.as_batch(raw)

    def _plain(self, raw: Any) -> core.Batch:
        return raw if batches.is_plain(raw) else self._leaves(raw)

    def _prepared(self, raw: Any, supervised: bool = False) -> core.Batch:
        """Returns a raw batch as a nest of feedline's leaves, with the options applied."""
        batch = self._plain(raw)
        if not self._strings:
            batch = batches.without_strings(batch)
        if self._ragged:
            batch = padding.as_ragged(batch, self._ragged)
        if supervised or self._roles.named or self._roles.class_weights:
            batch = self._roles(batch)
        if self._copy and not self._fresh:
            batch = nest.map_leaves(batches.copy_leaf, batch)
        if self._pad:
            batch = padding.padded(batch, None if self._pad is True else self._pad)
        return batch

    def _converter(self, convert: _passes.Convert) -> _passes.Convert:
        """Returns a function that prepares a raw batch, and converts its sparse leaves."""
        is_plain = batches.is_plain

        def prepared(raw: Any) -> Any:
            batch = self._prepared(raw)
            if is_plain(batch):
                return batch
            return nest.map_leaves(lambda x: convert(x) if isinstance(x, core.Sparse) else x, batch)

        return (lambda raw: raw if is_plain(raw) else prepared(raw)) if self._as_is else prepared

    def _resumable(self) -> pipeline.Loader:
        if self.loader is None:
            raise _passes.not_resumable()
        return self.loader
