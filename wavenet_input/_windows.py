"""Cuts a window out of each sequence, and pads the windows of a batch to one width."""

import functools
from typing import Any

import numpy as np

from feedline import core
from feedline.pipeline import BatchInfo, Wrapper, check_buckets
from feedline.wavenet_input._config import Config
from feedline.wavenet_input._readers import EXAMPLE_ID, WEIGHTS, Inputs, RecordReader

_ROWS_PER_MEASUREMENT = 256
_NEEDS = {"tile_overlap": "tile_windows", "skip_empty_windows": "random_window"}


class WindowSource(Wrapper):
    """A Source with a row for each window that a builder's config asks for.

    Attributes:
        widths: The widths that a batch may be padded to, in rising order. If none is wide enough, the
            batch is as wide as its longest window.
    """

    rowwise = False  # A batch is as wide as its longest window.

    def __init__(self, reader: RecordReader, config: Config, training: bool, fixed: bool) -> None:
        super().__init__(reader.source)
        if self.parts[0].own_order is not None:
            raise core.ArgumentError(
                "create_source() cannot return a Mixture, because the batches would lose its weights. "
                "Build a Loader with use_tpu=True for each source, and mix their `source` attributes."
            )
        longest = self._max_length = config.integer("max_length") or None
        needs = {"TPU": fixed} | {key: config[key] for key in ("random_window", "tile_windows")}
        if not longest and (what := next(filter(needs.get, needs), None)):
            raise core.ArgumentError(f"config.max_length is required when using {what}.")
        for key, needed in _NEEDS.items():
            if config[key] and not config[needed]:
                raise core.ArgumentError(f"config.{key} needs config.{needed}.")
        self.widths = () if config.length_buckets is None else check_buckets(config.length_buckets)
        if longest and (self.widths or fixed):
            self.widths = (*(width for width in self.widths if width < longest), longest)
        self._reader, self._longest = reader, longest or np.iinfo(np.int64).max
        self._random = training and bool(config.random_window)
        self._skip_empty = training and config.skip_empty_windows
        self._full = False  # Whether the last batch had `max_length` steps.
        self._first_tiles: core.Array | None = None
        overlap = config.integer("tile_overlap", 0, self._longest - 1)
        self._overlap = overlap if config.tile_windows and not training else None
        if self._overlap is not None:
            self._stride = self._longest - overlap
            beyond = self._record_lengths(np.arange(len(reader.source))) - self._longest
            self._first_tiles = core.splits_of(1 + -(-beyond.clip(0) // self._stride))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the records, and which steps of them are read."""
        cut = (self._max_length, self._random, self._overlap)
        kind = "windows with weight" if self._skip_empty else "windows"
        return self.fingerprint_of(lambda records: (kind, records[0], *cut))

    @functools.cached_property
    def shard_sizes(self) -> Any:
        """The windows in each file."""
        sizes = self.parts[0].shard_sizes
        if sizes is None or self._first_tiles is None:
            return sizes
        return tuple(np.diff(self._first_tiles[core.splits_of(sizes)]).tolist())

    def locate(self, indices: core.Array) -> core.Array:
        """Returns the record of each window."""
        return self._locate(indices)[0]

    def __len__(self) -> int:
        return len(self._reader.source) if self._first_tiles is None else int(self._first_tiles[-1])

    def lengths(self, indices: core.Indices) -> core.Array:
        """Returns the lengths of these windows. A record's length is read once, and then cached."""
        records, starts = self._locate(indices)
        lengths: core.Array = np.minimum(self._record_lengths(records) - starts, self._longest)
        return lengths

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Returns these windows. Random starts need a step's seeds, so only `read_step` uses them."""
        return self._read(indices, None)

    def read_step(self, info: BatchInfo) -> dict[str, Any]:
        """Returns a process's rows of a step, as wide as those of every other process."""
        return self._read(info.indices, info)

    def __repr__(self) -> str:
        return f"WindowSource({self._reader.source!r}, max_length={self._max_length})"

    def _read(self, indices: core.Indices, info: BatchInfo | None) -> dict[str, Any]:
        # A step's indices are in range already.
        records, starts = self._tiles(info.indices) if info else self._locate(indices)
        random = bool(info and self._random)
        seeds = info.seeds if info and random else starts
        # If the last batch had the full width, assume that this one does, and pad while reading.
        found = None
        if self._full and (layout := self._reader.native):
            found = layout.windows(self._reader.source, records, seeds, random, self._longest)
        if found:
            batch, lengths = found
        else:
            sequences = self._reader(records)
            lengths = sequences.lengths
        if random:
            starts = seeds % (np.maximum(lengths - self._longest, 0) + 1)
        counts = lengths - starts if random or self._first_tiles is not None else lengths
        width = self._width(min(int(counts[counts.argmax()]), self._longest) if len(counts) else 0)
        # The other processes' rows matter only while the batch could still be wider.
        if info and width < self._longest:
            elsewhere = min(info.longest_elsewhere(self.lengths, self._longest), self._longest)
            width = max(width, self._width(elsewhere))
        self._full = width == self._longest
        if not found:
            batch = sequences.padded(starts, width)
        elif width < self._longest:
            batch = {k: v[:, :width].copy() if v.ndim > 1 else v for k, v in batch.items()}
        if random and self._skip_empty and len(records):
            for row in np.flatnonzero(~batch[WEIGHTS].any((1, 2)) & (lengths > width)).tolist():
                self._draw_again(batch, row, records[row], seeds[row])
        if self._overlap and len(records):
            batch[WEIGHTS][starts > 0, : self._overlap] = 0
        return batch

    def _draw_again(self, batch: Inputs, row: int, record: int, seed: int) -> None:
        """Replaces a window by one of those that have weight, which all stay equally likely."""
        sequence, width = self._reader(np.array([record])), self._longest
        whole = sequence.padded(np.zeros(1, np.int64), int(sequence.lengths[0]))
        weighted = core.splits_of(whole[WEIGHTS][0].any(1))
        usable = weighted[width:] > weighted[:-width]
        if (starts := np.flatnonzero(usable)).size:
            start = starts[seed // len(usable) % len(starts)]  # The first draw used the remainder.
            for name in whole.keys() - {EXAMPLE_ID}:
                batch[name][row] = whole[name][0, start : start + width]

    def _width(self, longest: int) -> int:
        return next((each for each in self.widths if each >= longest), longest)

    def _locate(self, indices: core.Indices) -> tuple[core.Array, core.Array]:
        return self._tiles(core.as_indices(indices, len(self)))

    def _tiles(self, checked: core.Array) -> tuple[core.Array, core.Array]:
        """Returns each window's record and its first step."""
        if self._first_tiles is None:
            return checked, np.zeros(len(checked), np.int64)
        records = np.searchsorted(self._first_tiles, checked, side="right") - 1
        return records, (checked - self._first_tiles[records]) * self._stride

    @functools.cached_property
    def _known(self) -> core.Array:
        """Each record's length plus one, or 0 until it is measured."""
        return np.zeros(len(self._reader.source), np.int64)

    def _record_lengths(self, records: core.Array) -> core.Array:
        unknown = np.unique(records[self._known[records] == 0])
        for start in range(0, len(unknown), _ROWS_PER_MEASUREMENT):
            some = unknown[start : start + _ROWS_PER_MEASUREMENT]
            for rows, found in core.bisect_damage(self._reader, some):
                # A damaged record counts as empty, and raises when it is read.
                self._known[rows] = 1 if isinstance(found, Exception) else found.lengths + 1
        lengths: core.Array = self._known[records] - 1
        return lengths
