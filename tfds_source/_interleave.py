"""The order in which TFDS reads a split: 16 examples at a time from each of 16 files in turn."""

import itertools
from collections.abc import Sequence

import numpy as np

from feedline import core, pipeline

_CYCLE = 16
_BLOCK = 16
_FILES_AHEAD = 4


class Interleaved(pipeline.Wrapper):
    """A source in TFDS's order, given the number of examples that it takes from each file.

    Between the ends of files the order is regular, so it is kept as a few phases for each file and
    not as an index for each example. In a phase, some files take turns with whole blocks.
    """

    shard_sizes = None  # The files are interleaved, so no range of rows is a single shard.

    def __init__(self, source: core.Source, sizes: Sequence[int]) -> None:
        super().__init__(source)
        self._file_starts = core.splits_of(sizes)
        phases = _phases(sizes)
        self._starts = core.splits_of([length for length, _ in phases])[:-1]
        self._widths = np.array([len(firsts) for _, firsts in phases], np.int64)
        self._offsets = core.splits_of(self._widths)[:-1]
        self._firsts = np.array([first for _, firsts in phases for first in firsts], np.int64)

    def prefetch(self, indices: core.Indices) -> None:
        """Passes on the hint, and adds the files whose turn comes after those of `indices`."""
        last = self.locate(core.as_indices(indices, len(self))).max(initial=0)
        started = np.searchsorted(self._file_starts, last, "right")
        files = self._file_starts[max(0, started - _CYCLE) : started + _FILES_AHEAD]
        if hint := self.parts[0].prefetch:
            hint(files[files < len(self)])

    def locate(self, indices: core.Array) -> core.Array:
        """Returns the source's index of the example at each of these places in TFDS's order."""
        phase = np.searchsorted(self._starts, indices, side="right") - 1
        block, within = np.divmod(indices - self._starts[phase], _BLOCK)
        turn, slot = np.divmod(block, self._widths[phase])
        in_source: core.Array = self._firsts[self._offsets[phase] + slot] + turn * _BLOCK + within
        return in_source


def _phases(sizes: Sequence[int]) -> list[tuple[int, list[int]]]:
    """Returns each phase's number of examples, and the first example of each of its files."""
    waiting = [range(*span) for span in itertools.pairwise(core.splits_of(sizes).tolist())][::-1]
    slots: list[range | None] = [None] * _CYCLE
    phases = []
    while waiting or any(slot is not None for slot in slots):
        active = [slot for slot in slots if slot is not None]
        if len(active) == _CYCLE or not waiting:
            steady = min(map(len, active)) // _BLOCK * _BLOCK
            if steady:
                phases.append((steady * len(active), [slot.start for slot in active]))
                slots = [None if slot is None else slot[steady:] for slot in slots]
        for number, slot in enumerate(slots):
            # A slot is refilled at the visit after the one that found its file at an end.
            rest = waiting.pop() if slot is None and waiting else slot
            if rest:
                phases.append((min(len(rest), _BLOCK), [rest.start]))
            slots[number] = rest[_BLOCK:] if rest and len(rest) >= _BLOCK else None
    return phases
