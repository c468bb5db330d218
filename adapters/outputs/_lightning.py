"""Keeps a Loader at the same position as Lightning's Trainer.

The epoch numbers that Lightning gives to a sampler are not reliable enough. Lightning loads a
DataLoader's state on some resumes only, it counts an epoch that `max_steps` cut short as finished,
and Fabric numbers the `iter()` calls from 0 in every run. So a Loader ignores the epoch numbers,
and follows the Trainer's count of batches.
"""

import itertools
import math
from typing import Any

from feedline import core, pipeline
from feedline.adapters import _passes
from feedline.core import callers

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def owns(module: str) -> bool:
    """Whether this is the name of a module of Lightning or Fabric."""
    return module.partition(".")[0] in ("lightning", "lightning_fabric", "pytorch_lightning")


def training() -> Any:
    """Returns the Trainer that is asking for its training batches, and not merely running the user's code."""
    trainer = callers.nearest("Trainer", *_PACKAGES)
    return trainer if trainer and trainer.training and reading() is not None else None


def reading() -> Any:
    """Returns the `CombinedLoader` through which a Trainer is asking for batches, if one is."""
    return callers.nearest("CombinedLoader", *(f"{package}.utilities" for package in _PACKAGES))


def guarded(convert: _passes.Convert) -> _passes.Convert:
    """Returns `convert`, made to raise if a Trainer loads a checkpoint after it has started to read."""
    if (trainer := training()) is None:
        return convert
    progress, numbers = trainer.fit_loop.epoch_loop.batch_progress, itertools.count()
    early = False

    def checked(raw: Any) -> Any:
        nonlocal early
        number, trained = next(numbers), progress.total.processed
        early = early if number else not trained
        if early and trained > number:
            raise core.ArgumentError(
                "Lightning started to read before it had loaded the checkpoint, so training would "
                "repeat the first batches. estimated_stepping_batches does that to data without a "
                "length. Set the Trainer's limit_train_batches to an integer."
            )
        return convert(raw)

    return checked


def follow_trainer(loader: pipeline.Loader) -> None:
    """Moves a Loader to the Trainer's position, if a Trainer is about to read it for training."""
    if (trainer := training()) is None or not loader:
        return
    progress = trainer.fit_loop.epoch_loop.batch_progress
    trained, in_epoch = progress.total.processed, progress.current.processed
    if not trained:
        return
    if trainer.overfit_batches:  # Every epoch is to have the same batches.
        loader.seek(in_epoch)
    elif loader.epochs is None:
        # The end of an epoch is the middle of these batches, but Lightning loads no state there.
        unloaded = trainer.fit_loop._combined_loader_states_to_load
        stateful = [each for each in reading().flattened if hasattr(each, "load_state_dict")]
        for each, state in zip(stateful, unloaded, strict=False):
            own = getattr(getattr(each, "dataset", None), "loader", None) is loader
            if own and not trainer.reload_dataloaders_every_n_epochs:
                loader._resume_with_trainer(state)
        # With no limit_train_batches, a saved state includes one batch that was read ahead.
        loader.seek(trained if loader.step <= trained + 1 else loader.step)
    elif loader.step < trained:  # The Loader is new, and Lightning loaded no state into it.
        count = trainer.num_training_batches  # Beside a longer loader, it makes several passes.
        passes = math.ceil(count / len(loader)) if math.isfinite(count) else 1
        loader.seek(trainer.current_epoch * passes * len(loader) + in_epoch)
    elif not in_epoch:
        loader.seek(math.ceil(loader.step / len(loader)) * len(loader))
