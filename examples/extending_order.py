"""A new order in one file: blocks of neighbouring rows, shuffled anew in each epoch."""

import dataclasses

import numpy as np

from feedline import adapters, core, pipeline


@dataclasses.dataclass
class BlockShuffle(pipeline.Order):
    """Shuffles whole blocks of `rows` rows. The rows after the last whole block stay at the end."""

    rows: int

    def indices(self, positions: core.Array) -> core.Array:
        """Returns the row that fills each position."""
        epochs, indices = np.divmod(positions, self.size)
        if blocks := self.size // self.rows:
            block, offset = np.divmod(indices, self.rows)
            moved = self.shuffled(epochs * blocks + block, blocks) * self.rows + offset
            indices = np.where(block < blocks, moved, indices)
        return indices


if __name__ == "__main__":
    source = adapters.ArraySource(np.arange(10))
    for batch in pipeline.Loader(source, 10, shuffle=BlockShuffle(3), epochs=2):
        print(batch)
