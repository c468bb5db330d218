"""Splits a batch into inputs, targets and sample weights."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.adapters._class_weight import ClassWeights
from feedline.core import nest
from feedline.pipeline import MASK

Keys: TypeAlias = str | Sequence[str] | None

_USUAL_TARGETS = ("y", "label", "labels", "target", "targets")
_USUAL_WEIGHTS = ("sample_weight", "sample_weights")
USUAL_KEYS = {*_USUAL_TARGETS, *_USUAL_WEIGHTS}
_BOOKKEEPING = (MASK, "_id", "tfds_id")


@dataclasses.dataclass(frozen=True)
class Roles:
    """Turns a batch into `(x,)`, `(x, y)` or `(x, y, sample_weight)`. `_mask` multiplies the weights."""

    inputs: Keys = None
    targets: Keys = None
    weights: Keys = None
    class_weights: ClassWeights | None = None

    @property
    def named(self) -> bool:
        """Whether the caller has named any key."""
        return (self.inputs, self.targets, self.weights) != (None, None, None)

    def __call__(self, batch: core.Batch) -> tuple[Any, ...]:
        x, y, weights, mask = self.parts(batch)
        if self.class_weights:
            weights = self.class_weights.of(y)
        if mask is not None:
            if weights is None:
                # Keras broadcasts weights only if their rank is within one of the loss's.
                per_step = isinstance(y, np.ndarray) and y.dtype.kind in "iu" and y.shape[-1] > 1
                axes = max(getattr(y, "ndim", 0) - 2 + per_step, 0)
                weights = mask.astype(np.float32).reshape(-1, *[1] * axes)
            else:
                weights = nest.map_present(lambda leaf: _masked(leaf, mask), weights)
        if weights is not None:
            return x, y, weights
        return (x,) if y is None else (x, y)

    def parts(self, batch: Any) -> tuple[Any, Any, Any, Any]:
        """Returns the inputs, targets, weights and mask of a batch, or of its nest of specs."""
        if isinstance(batch, dict):
            x, y, weights = self._of_dict(batch)
            mask = batch.get(MASK)
        else:
            x, y, weights = self._of_tuple(batch if isinstance(batch, tuple) else (batch,))
            mask = x.get(MASK) if isinstance(x, dict) else None
            if mask is not None:
                x = {key: value for key, value in x.items() if key != MASK}
        if self.class_weights:
            self.class_weights.check(y, weights)
        return x, y, weights, mask

    def _of_tuple(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.named:
            raise core.ArgumentError(
                "inputs=, targets= and weights= name the keys of a dict, but these batches are "
                "not dicts. Leave those arguments out."
            )
        if not 1 <= len(batch) <= 3:
            raise core.ArgumentError(
                f"A batch must be x, (x, y) or (x, y, sample_weight), not a tuple of {len(batch)}."
            )
        return (*batch, None, None)[:3]

    def _of_dict(self, batch: dict[str, Any]) -> tuple[Any, Any, Any]:
        given = _listed(self.inputs)
        targets = _chosen(self.targets, _USUAL_TARGETS, batch.keys() - given, "targets")
        weights = _chosen(self.weights, _USUAL_WEIGHTS, batch.keys() - given, "weights")
        inputs = self.inputs
        if inputs is None:
            taken = {*_BOOKKEEPING, *_listed(targets), *_listed(weights)}
            rest = [key for key in batch if key not in taken]
            if not rest:
                raise core.ArgumentError(
                    f"All of the keys {list(batch)} are targets, weights or ids, so the batch has "
                    "no input. Name the input with inputs=."
                )
            inputs = rest[0] if len(rest) == 1 else rest
        return _picked(batch, inputs), _picked(batch, targets), _picked(batch, weights)


def _listed(keys: Keys) -> list[str]:
    return [] if keys is None else list(keys) if isinstance(keys, list | tuple) else [keys]  # type: ignore[list-item]


def _chosen(keys: Keys, usual: Sequence[str], present: set[str], role: str) -> Keys:
    """Returns the keys that the caller named, or else whichever of the usual ones is present."""
    if keys is not None:
        return keys
    found = [name for name in usual if name in present]
    if len(found) > 1:
        raise core.ArgumentError(
            f"Each of the keys {found} could be the {role}. Say which with {role}=."
        )
    return found[0] if found else None


def _picked(batch: dict[str, Any], keys: Keys) -> Any:
    """Returns one key's value as it is, and several as a dict."""
    found = {}
    for key in _listed(keys):
        known = batch if key in batch else dict(nest.flatten(batch))
        if key not in known:
            raise core.UnknownNameError(
                f"The batch has no {key!r}. {core.did_you_mean(key, known)}"
            )
        found[key] = known[key]
    return (found or None) if keys is None or isinstance(keys, list | tuple) else found[keys]  # type: ignore[index]


def _masked(weights: Any, mask: core.Array) -> Any:
    if isinstance(weights, core.Ragged):
        values = _masked(weights.values, np.repeat(mask, weights.row_lengths()))
        return core.Ragged.unchecked(values, weights.row_splits)
    return weights * mask.reshape(-1, *[1] * (weights.ndim - 1))
