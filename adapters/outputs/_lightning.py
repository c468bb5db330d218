"""Keeps a Loader at the same position as Lightning's Trainer.

The epoch numbers that Lightning gives to a sampler are not reliable enough. Lightning loads a
DataLoader's state on some resumes only, it counts an epoch that `max_steps` cut short as finished,
and Fabric numbers the `iter()` calls from 0 in every run. So a Loader ignores the epoch numbers,
and follows the Trainer's count of batches.
"""

import math

from feedline import pipeline
from feedline.adapters.outputs import _callers

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def owns(module: str) -> bool:
    """Whether this is the name of a module of Lightning or Fabric."""
    return module.partition(".")[0] in ("lightning", "lightning_fabric", "pytorch_lightning")


def is_reading() -> bool:
    """Whether a Trainer is asking for its batches, and not merely running the user's code."""
    modules = (f"{package}.utilities" for package in _PACKAGES)
    return _callers.nearest("CombinedLoader", *modules) is not None


def follow_trainer(loader: pipeline.Loader) -> None:
    """Moves a Loader to the Trainer's position, if a Trainer is about to read it for training."""
    trainer = _callers.nearest("Trainer", *_PACKAGES)
    if trainer is None or not (trainer.training and is_reading() and loader):
        return
    progress = trainer.fit_loop.epoch_loop.batch_progress
    trained, in_epoch = progress.total.processed, progress.current.processed
    if not trained:
        return
    if loader.epochs is None:
        # With no limit_train_batches, a saved state includes one batch that was read ahead.
        loader.seek(trained if loader.step <= trained + 1 else loader.step)
    elif loader.step < trained:  # The Loader is new, and Lightning loaded no state into it.
        count = trainer.num_training_batches  # Beside a longer loader, it makes several passes.
        passes = math.ceil(count / len(loader)) if math.isfinite(count) else 1
        loader.seek(trainer.current_epoch * passes * len(loader) + in_epoch)
    elif not in_epoch:
        loader.seek(math.ceil(loader.step / len(loader)) * len(loader))
