"""What a PyTorch dataset shares with its copies in the workers of another DataLoader."""

import mmap
import sys

from feedline import core

_MOST_WORKERS, _COLUMNS = 1024, 4


class WorkerRecord:
    """A row of numbers for each worker, in shared memory, since a worker cannot move the real Loader.

    A row holds that Loader's step, the end of the last pass that the worker finished, how many batches
    it has made since, and how many loops it has left unfinished since. The last three count for as long
    as the Loader stays at that step.
    """

    def __init__(self) -> None:
        # A tensor, because PyTorch keeps that shared when it pickles it for a worker.
        torch, memory = sys.modules["torch"], mmap.mmap(-1, 8 * _COLUMNS * (1 + _MOST_WORKERS))
        self._shared = torch.frombuffer(memory, dtype=torch.int64).view(-1, _COLUMNS)

    @property
    def rows(self) -> core.Array:
        """The workers' rows."""
        rows: core.Array = self._shared.numpy()[1:]
        return rows

    @property
    def epoch(self) -> int | None:
        """The number that `set_epoch` was last given."""
        return int(self._shared[0, 1]) if self._shared[0, 0] else None

    def set_epoch(self, epoch: int) -> None:
        """Starts that pass afresh."""
        self.clear()
        self._shared[0, 0], self._shared[0, 1] = 1, epoch

    def clear(self) -> None:
        """Forgets what the workers have read."""
        self._shared[1:].zero_()

    def has_read(self, step: int) -> bool:
        """Whether a worker has made a batch since the Loader came to this step."""
        return bool(self.rows[self.rows[:, 0] == step, 1:3].any())
