"""The base of all adapters: one way in, and one way out to each framework."""

import abc
import importlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from feedline import core, pipeline
from feedline.adapters import _nests, _padding, _passes
from feedline.adapters._class_weight import ClassWeights, LabelEncoding
from feedline.adapters._roles import Keys, Roles
from feedline.adapters.outputs import _to_jax, _to_keras, _to_ray, _to_tensorflow
from feedline.core import batches, nest

_MOST_BYTES_SAMPLED = 64 << 20


class DataAdapter(abc.ABC):
    """Batches for any framework. `adapt` makes one; a subclass of your own implements `batches`.

    Args:
        class_weight: Maps classes to weights. Batches become `(x, y, sample_weight)`.
        label_encoding: "integer" or "one_hot", where the labels' shape leaves it open.
        inputs: The key, or the keys, of a dict batch that are `x`. By default, all the others.
        targets: Those that are `y`. By default "y", "label", "labels", "target" or "targets".
        weights: Those that are the sample weights. By default "sample_weight". With any of these
            three, batches become `(x, y)` or `(x, y, sample_weight)`, as they always do for Keras.
        ragged: The paths of leaves, such as "tokens" or "0/tokens", that are `Ragged` even in a batch
            whose rows have one length.
        pad: Makes every leaf dense. True pads ragged rows to the batch's longest, and a number to
            that length.
        copy: If false, a batch may share memory with the data, and must not be edited.
        strings: If false, leaves that hold strings are left out, as `jax.jit` needs.

    Attributes:
        loader: The Loader that makes the batches, if the data has random access.
    """

    loader: pipeline.Loader | None = None

    # Whether `batches` gives batches that nothing else refers to.
    _fresh = False
    _roles = Roles()
    _pad: bool | int = False
    _ragged: tuple[str, ...] = ()
    _copy = _strings = True

    def __init__(
        self,
        *,
        class_weight: Mapping[Any, float] | None = None,
        label_encoding: LabelEncoding = None,
        inputs: Keys = None,
        targets: Keys = None,
        weights: Keys = None,
        ragged: str | Collection[str] = (),
        pad: bool | int = False,
        copy: bool = True,
        strings: bool = True,
    ) -> None:
        by_class = None if class_weight is None else ClassWeights(class_weight, label_encoding)
        self._roles = Roles(inputs, targets, weights, by_class)
        self._pad = pad if isinstance(pad, bool) else core.as_integer("pad", pad, 1)
        self._ragged = (ragged,) if isinstance(ragged, str) else tuple(ragged)
        self._copy, self._strings = copy, strings

    @abc.abstractmethod
    def batches(self) -> Iterator[Any]:
        """Returns a new pass over the batches, in the types of any framework."""

    @property
    def num_batches(self) -> int | None:
        """The batches in a whole pass. None if that is unknown, or if it never ends."""
        return None

    @property
    def batch_size(self) -> int | None:
        """The rows in a full batch, if known."""
        return None

    @property
    def has_partial_batch(self) -> bool | None:
        """Whether an epoch ends with a shorter batch, if known."""
        return None

    @property
    def partial_batch_size(self) -> int | None:
        """The rows in that batch. None if there is none, or if it is unknown."""
        return None

    @property
    def builtin_prefetch(self) -> bool | None:
        """Whether batches are made ahead of their use, if known."""
        return None

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Returns the Loader's state after the batches delivered, or after `step` batches."""
        return self._resumable().state_dict(step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass, in any framework, go on from a state."""
        self._resumable().load_state_dict(state)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass, as `Loader.set_epoch` does. A stream passes the call on if it can."""
        if self.loader is not None:
            self.loader.set_epoch(epoch)

    def get_numpy_iterator(self) -> _passes.BatchIterator:
        """Returns a pass of NumPy arrays and `core.Ragged`. Sparse leaves become dense."""
        return _passes.BatchIterator(self._open(), self._converter(_densified))

    def get_jax_iterator(self, sharding: Any = None, *, prefetch: int = 2) -> _passes.BatchIterator:
        """Returns a pass of NumPy arrays, with sparse leaves as BCOO.

        Args:
            sharding: A `Sharding` or a device, or a nest of them. The leaves are then global
                `jax.Array`s, to which each process gives its rows. Strings stay on the host.
            prefetch: With `sharding`, how many batches are on their way to the devices.
        """
        if sharding is None:
            return _passes.BatchIterator(self._open(), self._converter(_to_jax.on_host))
        place = _to_jax.Placement(sharding, self.loader, self._pad)
        return _passes.AheadIterator(self._open(), lambda raw: place(self._prepared(raw)), prefetch)

    def get_tf_dataset(self, strategy: Any = None, *, static_shapes: bool = False) -> Any:
        """Returns a `tf.data.Dataset`, each iteration of which is a pass.

        Args:
            strategy: A `tf.distribute.Strategy`. Each batch is then split over its local replicas.
            static_shapes: Sizes that are not known to be fixed are None. With this, they are taken
                to be fixed if some of the first batches agree on them.
        """
        return _to_tensorflow.dataset(self, self._prepared, strategy, guess=static_shapes)

    def get_torch_dataloader(
        self,
        *,
        device: Any = None,
        pin_memory: bool = False,
        prefetch: int = 2,
        num_workers: int = 0,
    ) -> Any:
        """Returns a `DataLoader` of tensors, each iteration of which is a pass.

        Args:
            device: Where the tensors go. Strings stay on the host.
            pin_memory: Whether to pin the host's memory, on a thread, if there is an accelerator.
            prefetch: With `device` or `pin_memory`, how many batches are got ready ahead.
            num_workers: The Loader's `workers`: processes that make batches in place of its
                threads, for work that holds the GIL. A stream has only one reader, whatever this says.
        """
        core.require("torch", "get_torch_dataloader")
        module = importlib.import_module("feedline.adapters.outputs._to_torch")
        return module.data_loader(self, None, device, pin_memory, prefetch, num_workers)

    def get_keras_dataset(self, *, static_shapes: bool = True) -> Any:
        """Returns what `fit`, `evaluate` and `predict` take, on Keras's current backend.

        `static_shapes` is that of `get_tf_dataset`, and matters only on that backend. Keras needs
        it to build a model that has no `Input`.
        """
        return _to_keras.dataset(self, static_shapes)

    def get_keras_callback(self) -> Any:
        """Returns a callback for `fit`, which moves the Loader to where training resumes.

        It is needed with `BackupAndRestore`, and with `initial_epoch`.
        """
        core.require("keras", "get_keras_callback")
        module = importlib.import_module("feedline.adapters.outputs._keras_resume")
        return module.ResumeLoader(self._resumable())

    def get_ray_dataset(self) -> Any:
        """Returns the examples of one pass as a `ray.data.Dataset`, with a column for each leaf."""
        return _to_ray.dataset(self)

    # What follows is for the modules of this package that feed each framework.

    @property
    def _endless(self) -> bool:
        return False

    @property
    def _fixed_shapes(self) -> bool:
        """Whether a dense leaf is known to have one shape in all rows."""
        return False

    @property
    def _as_is(self) -> bool:
        """Whether no option changes a batch that holds only arrays."""
        return (
            not (self._pad or self._ragged)
            and self._strings
            and self._roles == Roles()
            and (self._fresh or not self._copy)
        )

    def _open(self) -> _passes.Pass:
        return _passes.StreamPass(iter(self.batches()))

    def _peek(self, count: int) -> Iterable[Any]:
        """Returns up to `count` raw batches, which a pass will still give."""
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
        return _nests.as_batch(raw)

    def _prepared(self, raw: Any, supervised: bool = False) -> core.Batch:
        """Returns a raw batch as a nest of feedline's leaves, with the options applied."""
        batch = raw if _nests.is_plain(raw) else self._leaves(raw)
        if not self._strings:
            batch = _nests.without_strings(batch)
        if self._ragged:
            batch = _padding.as_ragged(batch, self._ragged)
        if supervised or self._roles.named or self._roles.class_weights:
            batch = self._roles(batch)
        if self._copy and not self._fresh:
            batch = nest.map_leaves(_nests.copy_leaf, batch)
        return (
            _padding.padded(batch, None if self._pad is True else self._pad) if self._pad else batch
        )

    def _converter(self, convert: _passes.Convert) -> _passes.Convert:
        """Returns a function that prepares a raw batch, and converts it unless it is plain."""
        is_plain = _nests.is_plain

        def prepared(raw: Any) -> Any:
            batch = self._prepared(raw)
            return batch if is_plain(batch) else convert(batch)

        return (lambda raw: raw if is_plain(raw) else prepared(raw)) if self._as_is else prepared

    def _resumable(self) -> pipeline.Loader:
        if self.loader is None:
            raise _passes.not_resumable()
        return self.loader


def _densified(batch: core.Batch) -> core.Batch:
    return nest.map_leaves(lambda x: x.to_dense() if isinstance(x, core.Sparse) else x, batch)
