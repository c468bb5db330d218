"""A shuffle that puts several copies of each example in a batch."""

import dataclasses

import numpy as np

from feedline import core
from feedline.pipeline.orders._order import Int64s, Order


@dataclasses.dataclass(frozen=True)
class RepeatedAugmentation(Order):
    """Shuffles, and gives each example several times in close succession, as DeiT's sampler does.

    Each copy has its own seed, so random steps augment it differently. Copies are never neighbours, so
    `mixup` does not mix an image with itself. An epoch still has as many rows as the source, so it takes
    `repeats` epochs to see every example.

    Attributes:
        repeats: The number of copies. A global batch of B rows has about `B / repeats` examples.
    """

    repeats: int = 3

    def __post_init__(self) -> None:
        object.__setattr__(self, "repeats", core.as_integer("repeats", self.repeats, 1))

    def bind(self, source: core.IndexableSource, key: int) -> Order:
        """Returns the order for one source."""
        if 0 < len(source) <= 2 * self.repeats:
            raise core.ArgumentError(
                f"{self} needs more than {2 * self.repeats} examples to keep the copies apart, and "
                f"{source!r} has {len(source)}."
            )
        return super().bind(source, key)

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        # Three copies read a permutation at the places 0 -2 -4, 1 -1 -3, 2 0 -2, and so on. So each
        # copy has other neighbours.
        turns, copies = np.divmod(positions, self.repeats)
        starts, places = turns - turns % self.size, (turns - 2 * copies) % self.size
        # If a permutation begins with the example that came last, its first two change places.
        last = self.shuffled(np.maximum(starts - 2 * self.repeats + 1, 0), self.size)
        clashes = (starts > 0) & (self.shuffled(starts, self.size) == last)
        return self.shuffled(starts + (places ^ (clashes & (places < 2))), self.size)
