"""Packed tokens beside Grain's packers, and materialized images beside tf.data's cache."""

import dataclasses
import functools
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline import core, measure
from feedline.pipeline import Loader, Packed, materialize
from feedline.tools.workloads import datasets, harness, peers
from feedline.tools.workloads.peers import grain, tf

LENGTH = 2048
ROWS = 32
_GRAIN_BINS = 128  # With fewer, its rows are less than 98% full.
_GRAIN_BATCHES = 120
_DOCUMENTS = 100_000
_MANY_DOCUMENTS = 10_000_000


class _Documents(core.IndexableSource):
    """Tokens of two bytes, in documents whose lengths are log-normal, as those of web pages are."""

    recipe = ()

    def __init__(self, count: int, median: int) -> None:
        self._count, self._median = count, median
        self.fingerprint = f"{count} documents of about {median} tokens"

    def __len__(self) -> int:
        return self._count

    def read(self, indices: core.Indices) -> core.Batch:
        rng = np.random.default_rng(int(indices[0]))
        sizes = 1 + (self._median * rng.lognormal(0, 1.05, len(indices))).astype(int)
        tokens = rng.integers(1, 32_000, sizes.sum(), np.uint16)
        return {"tokens": core.Ragged.from_row_lengths(tokens, sizes)}


def stored(count: int, median: int, data_dir: str) -> Any:
    """Returns a materialized source of documents with about `median` tokens."""
    return materialize(_Documents(count, median), path=os.path.join(data_dir, "tokens"), version=1)


def _histogram(batches: Iterable[Any]) -> Any:
    """Returns how often each token occurs, without the padding."""
    return sum(np.bincount(batch["tokens"].ravel(), minlength=32_000)[1:] for batch in batches)


def consume(epoch: Iterable[Any], items: int) -> int:
    """Takes every batch and returns `items`. Counting them here would add to the time."""
    for _ in epoch:
        pass
    return items


def _tokens(name: str, epoch: Callable[[], Iterable[Any]]) -> measure.Contender:
    counts = _histogram(epoch())
    total = int(counts.sum())
    return measure.Contender(name, lambda: consume(epoch(), total), lambda: counts)


def _turn_of_grain(batches: Iterator[Any]) -> int:
    taken = itertools.islice(batches, _GRAIN_BATCHES)
    return sum(int(np.count_nonzero(batch["tokens"])) for batch in taken)


def _grain_packers(documents: Any, padding: dict[str, float]) -> Iterator[measure.Contender]:
    """Yields each packer's set-ups, and notes its padding. It gets the documents in memory, cut to fit."""
    rows = documents.read(range(len(documents)))["tokens"]
    pieces = [{"tokens": row[n : n + LENGTH]} for row in rows for n in range(0, len(row), LENGTH)]
    shuffled = grain.MapDataset.source(pieces).shuffle(0)
    bins = {"num_packing_bins": _GRAIN_BINS}
    for name, packer, options in [
        ("Grain, first fit", grain.experimental.FirstFitPackIterDataset, bins),
        ("Grain, best fit", grain.experimental.BestFitPackIterDataset, bins),
        ("Grain, concatenate and split", grain.experimental.ConcatThenSplitIterDataset, {}),
    ]:
        pack = functools.partial(packer, length_struct={"tokens": LENGTH}, **options)
        epoch, endless = (
            pack(peers.grain_sequential(each)).batch(ROWS) for each in (shuffled, shuffled.repeat())
        )
        batches = [{"tokens": batch["tokens"]} for batch in epoch]
        counts = _histogram(batches)
        padding[name] = 1 - int(counts.sum()) / sum(batch["tokens"].size for batch in batches)
        alone, in_workers = peers.grain_contenders(name, endless, _turn_of_grain, target=10)
        yield from (dataclasses.replace(alone, output=counts.copy), in_workers)


def packed_rows() -> Packed:
    """Returns generated documents, in rows of 2,048 tokens."""
    return Packed(stored(datasets.scaled(_DOCUMENTS), 270, harness.DATA_DIR.value), LENGTH)


def packing() -> harness.Results:
    """Compares shuffled epochs of packed rows."""
    packed = packed_rows()
    documents: Any = packed.source

    def planned_anew() -> Loader:
        harness.empty_cache()
        return Loader(Packed(documents, LENGTH), ROWS, shuffle=True)

    padding = {"feedline": 1 - packed.fill}
    contenders = [
        _tokens("feedline", lambda: Loader(packed, ROWS, shuffle=True)),
        _tokens("feedline, with the planning", planned_anew),
        *(_grain_packers(documents, padding) if grain else ()),
    ]
    title = f"{len(documents):,} documents in rows of {LENGTH:,}"
    yield harness.compare(title, contenders, "tokens")
    for name, share in padding.items():
        yield measure.Figure(
            f"Padding: {name}", 100 * share, "%", 1 if name == "feedline" else None
        )


def _decode_digit(example: Any) -> Any:
    return {**example, "image": tf.ensure_shape(tf.io.decode_png(example["image"]), (28, 28, 1))}


def cached_images() -> harness.Results:
    """Compares the later epochs of small PNGs, which are decoded once."""
    info, rows = datasets.DIGITS.prepare(), datasets.DIGITS.batch_size
    source = datasets.source(info, skip_decode=())
    count = functools.partial(consume, items=len(source))

    def contender(name: str, epoch: Any, target: float | None = None) -> measure.Contender:
        output = functools.partial(peers.by_label, epoch, "image")
        return peers.consumer(name, lambda: epoch, count, output, target)

    def ours(**where: Any) -> Loader:
        kept = materialize(source, lambda b: {k: b[k] for k in ("image", "label")}, **where)
        return Loader(kept, rows, shuffle=True)

    contenders = [
        contender("feedline, in memory", ours()),
        contender(
            "feedline, in a folder", ours(path=f"{harness.DATA_DIR.value}/decoded", version=1)
        ),
    ]
    if tf:
        auto, size = tf.data.AUTOTUNE, len(source)
        decoded = peers.encoded_images(datasets.shards(info), shuffle=False).map(
            _decode_digit, auto
        )
        shuffled, in_order = decoded.cache().shuffle(size).batch(rows), decoded.cache().batch(rows)
        contenders += [
            contender("tf.data, cache and shuffle", shuffled.prefetch(auto), 4),
            contender("tf.data, cache with no shuffle", in_order.prefetch(auto), 4),
            contender("tf.data, caching whole batches", decoded.batch(rows).cache().shuffle(size)),
        ]
    yield harness.compare(f"{datasets.DIGITS.description}, later epochs", contenders)


def many_documents() -> harness.Results:
    """Makes and plans ten million short documents, in fresh processes."""
    count = datasets.scaled(_MANY_DOCUMENTS)
    runs: list[tuple[str, float]] = []
    code = f"from {__name__} import plan; plan({count}, {harness.DATA_DIR.value!r})"
    for _ in range(harness.ROUNDS.value):
        harness.empty_cache()
        runs += harness.memory_peaks(code)
    seconds, peaks = zip(*runs, strict=True)
    yield measure.Figure(
        f"Planning {count:,} documents", statistics.median(map(float, seconds)), "s"
    )
    yield measure.Figure("  anonymous memory, at its highest", max(peaks), "MB", limit=200)


def plan(count: int, data_dir: str) -> None:
    """Plans the rows, reads a batch of them, and prints the seconds that the planning took."""
    documents = stored(count, 50, data_dir)
    started = time.perf_counter()
    packed = Packed(documents, LENGTH)
    seconds = time.perf_counter() - started
    next(iter(Loader(packed, ROWS, shuffle=True)))
    print(seconds)
