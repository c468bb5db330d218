"""Moves a Loader to where Keras resumes. It is imported on first use, since it needs Keras."""

import contextlib
import importlib
import json
from typing import Any

from feedline import pipeline
from feedline.adapters.outputs import _keras_calls
from feedline.core import callers

keras: Any = importlib.import_module("keras")

# It is not public, but it alone reaches every folder that BackupAndRestore does.
_files: Any = importlib.import_module("keras.src.utils.file_utils")


class ResumeLoader(keras.callbacks.Callback):  # type: ignore[misc]
    """Gives a resumed `fit` the batches that an uninterrupted one would get next.

    It stores no position, so it cannot disagree with the checkpoint. It computes the step from the
    number of the first epoch or, for a backup from within an epoch, from the optimizer's step
    count. Beside a backup, it notes which data the run reads, and that count at the Loader's step 0.
    """

    def __init__(self, loader: pipeline.Loader) -> None:
        super().__init__()
        self._loader = loader
        self._before_restore = 0
        self._done: int | None = None  # The steps before this epoch's first batch.
        self._steps = 0

    def set_model(self, model: Any) -> None:
        """Notes the optimizer's step count. Keras calls this before any callback restores the model."""
        super().set_model(model)
        self._before_restore = self._iterations()

    def on_train_begin(self, logs: Any = None) -> None:
        """Checks that an epoch's first step can be computed from its number."""
        self._done = None
        self._steps = _keras_calls.steps_of_epoch(self._loader, self.params["steps"], self.model)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        """Moves the Loader before the first epoch of a resumed run."""
        first, steps = epoch * self._steps, self._steps
        if self._done is not None:
            self._done += steps - (self._done % steps if self._loader.epochs else 0)
            return
        # The optimizer's count may include steps from before this run.
        now, (note, resumed) = self._iterations(), _note_beside_backup()
        origin = self._before_restore
        if note and resumed and _files.exists(note):
            with _files.File(note, "r") as file:
                saved = json.loads(file.read())
            self._loader._resume_with_trainer(saved)  # It raises if the data has changed.
            origin = saved["origin"]
        self._done = next((n for n in (now - origin, now) if first <= n <= first + steps), first)
        if note and (not resumed or self._loader._remixed_from):
            with _files.File(note, "w") as file:
                file.write(json.dumps({**self._loader.state_dict(0), "origin": now - self._done}))
        if self._done:
            self._loader.seek(self._done)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        """Ends training after as many steps as an unbroken run takes.

        After a backup from within an epoch, Keras would run all of that epoch again.
        """
        done = (self._done or 0) + min(batch + 1, self._steps)
        if done >= self.params["epochs"] * self._steps:
            self.model.stop_training = True

    def _iterations(self) -> int:
        # With gradient accumulation, `optimizer.iterations` is not a count of batches.
        counters = [each for each in self.model.optimizer.variables if each.name == "iteration"]
        return int(keras.ops.convert_to_numpy(counters[-1]))


def _note_beside_backup() -> tuple[str | None, bool]:
    """Returns a path in the folder of this fit's `BackupAndRestore`, and whether that holds a backup."""
    for other in getattr(callers.nearest("CallbackList", "keras.callbacks"), "callbacks", ()):
        if isinstance(other, keras.callbacks.BackupAndRestore):
            with contextlib.suppress(FileExistsError):
                _files.makedirs(other.backup_dir)
            resumed = _files.exists(_files.join(other.backup_dir, "training_metadata.json"))
            return _files.join(other.backup_dir, "feedline.json"), resumed
    return None, False
