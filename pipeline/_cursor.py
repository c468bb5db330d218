"""A Loader's position, and how a trainer's epoch numbers move it."""

import dataclasses


@dataclasses.dataclass
class Cursor:
    """A Loader's position. A seek makes a new one, which older iterators cannot move.

    Attributes:
        start: Where the next `iter()` starts.
        step: The step after the last one that was handed out.
        sought: The step that was sought or loaded, if that is how this cursor came about.
        epoch: The number that `set_epoch` was last given.
        lead: How many passes the Loader is ahead of those numbers.
    """

    start: int = 0
    step: int = 0
    sought: int | None = None
    epoch: int | None = None
    lead: int = 0

    def at_epoch(self, epoch: int, length: int | None) -> "Cursor":
        """Returns the cursor for a trainer's epoch, where a pass has `length` steps or never ends."""
        previous, self.epoch = self.epoch, epoch
        if not length:
            goes_on = previous not in (None, epoch)
            return Cursor(self.step, self.step, epoch=epoch) if goes_on else self
        if self.start == self.sought and (previous is None or self.step == self.start):
            # Some trainers count from 0 again after a resume, which must not undo it.
            self.lead = max(0, self.start // length - epoch)
        if self.start // length == epoch + self.lead:
            return self
        first = (epoch + self.lead) * length
        return Cursor(first, first, epoch=epoch, lead=self.lead)
