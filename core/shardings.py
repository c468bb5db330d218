"""Works out which rows of a batch each process holds under a JAX sharding, without importing JAX."""

import collections
import itertools
from typing import Any, NamedTuple

from feedline.core._errors import ArgumentError, ArgumentTypeError


class RowShares(NamedTuple):
    """The blocks of rows that each process holds.

    A sharding splits a batch into equal blocks of rows. A share is the set of blocks that a process
    holds, and several processes may have the same share.

    Attributes:
        shares: The blocks of each share, ordered by their first block. If processes overlap only in
            part, or hold unequal numbers of blocks, there is a single share with all the blocks.
        own: This process's share, as an index into `shares`.
        held: The blocks that this process's devices hold.
    """

    shares: list[tuple[int, ...]]
    own: int
    held: tuple[int, ...]

    @property
    def blocks(self) -> list[int]:
        """All the blocks, one share after another."""
        return list(itertools.chain(*self.shares))


def row_shares(sharding: Any) -> RowShares:
    """Returns how the first axis of an array with this sharding is divided among the processes."""
    if not hasattr(sharding, "devices_indices_map"):
        raise ArgumentTypeError(
            "The sharding must be a jax.sharding.Sharding, such as NamedSharding(mesh, "
            f"PartitionSpec('data')), not {sharding!r}."
        )
    if not sharding.addressable_devices:
        raise ArgumentError(f"This process has none of the devices of {sharding}.")
    size = len(sharding.device_set)  # Every way to split an axis divides this.
    shape = (size,) * max(len(getattr(sharding, "spec", ())), 1)
    by_process = collections.defaultdict(set)
    for device, (rows, *_) in sharding.devices_indices_map(shape).items():
        start, stop, _ = rows.indices(size)
        by_process[device.process_index].add(start // (stop - start))
    held = tuple(sorted(by_process[next(iter(sharding.addressable_devices)).process_index]))
    shares = sorted({tuple(sorted(blocks)) for blocks in by_process.values()})
    every = set().union(*shares)
    if any(len(share) * len(shares) != len(every) for share in shares):
        return RowShares([tuple(sorted(every))], 0, held)
    return RowShares(shares, shares.index(held), held)
