"""Packed tokens beside Grain's packers, and materialized images beside tf.data's cache."""

import contextlib
import dataclasses
import functools
import importlib
import json
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline import core, measure
from feedline.pipeline import Loader, Packed, materialize
from feedline.tools.workloads import datasets, grain_peers, harness, peers

_LENGTH = 2048
_ROWS = 32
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


def _stored(count: int, median: int, data_dir: str) -> Any:
    return materialize(_Documents(count, median), path=os.path.join(data_dir, "tokens"), version=1)


def _histogram(batches: Iterable[Any]) -> Any:
    """Returns how often each token occurs, without the padding."""
    return sum(np.bincount(batch["tokens"].ravel(), minlength=32_000)[1:] for batch in batches)


def _consume(epoch: Iterable[Any], items: int) -> int:
    """Takes every batch and returns `items`. Counting them here would add to the time."""
    for _ in epoch:
        pass
    return items


def _tokens(name: str, epoch: Callable[[], Iterable[Any]]) -> measure.Contender:
    counts = _histogram(epoch())
    total = int(counts.sum())
    return measure.Contender(name, lambda: _consume(epoch(), total), lambda: counts)


def _grain_packers(
    stack: contextlib.ExitStack, documents: Any
) -> Iterator[tuple[list[measure.Contender], measure.Figure]]:
    """Yields each packer's set-ups and its padding. Grain gets the documents in memory, cut to fit."""
    grain = importlib.import_module("grain")
    rows = documents.read(range(len(documents)))["tokens"]
    pieces = [{"tokens": row[n : n + _LENGTH]} for row in rows for n in range(0, len(row), _LENGTH)]
    shuffled = grain.MapDataset.source(pieces).shuffle(0)
    bins = {"num_packing_bins": _GRAIN_BINS}
    for name, packer, options in [
        ("Grain, first fit", grain.experimental.FirstFitPackIterDataset, bins),
        ("Grain, best fit", grain.experimental.BestFitPackIterDataset, bins),
        ("Grain, concatenate and split", grain.experimental.ConcatThenSplitIterDataset, {}),
    ]:
        epoch, endless = (
            packer(
                grain_peers.sequential(each), length_struct={"tokens": _LENGTH}, **options
            ).batch(_ROWS)
            for each in (shuffled, shuffled.repeat())
        )
        batches = [{"tokens": batch["tokens"]} for batch in epoch]
        counts = _histogram(batches)
        padding = 100 - 100 * counts.sum() / sum(batch["tokens"].size for batch in batches)
        alone, in_workers = grain_peers.contenders(
            stack,
            name,
            endless,
            _GRAIN_BATCHES,
            lambda batch: int(np.count_nonzero(batch["tokens"])),
            target=10,
        )
        setups = [dataclasses.replace(alone, output=counts.copy), in_workers]
        yield setups, measure.Figure(f"Padding: {name}", float(padding), "%")


def packing() -> harness.Results:
    """Compares shuffled epochs of packed rows."""
    documents = _stored(datasets.scaled(_DOCUMENTS), 270, harness.DATA_DIR.value)
    fit, split = (Packed(documents, _LENGTH, mode=mode) for mode in ("fit", "split"))

    def planned_anew() -> Loader:
        harness.empty_cache()
        return Loader(Packed(documents, _LENGTH), _ROWS, shuffle=True)

    contenders = [
        _tokens("feedline", lambda: Loader(fit, _ROWS, shuffle=True)),
        _tokens("feedline, threads=0", lambda: Loader(fit, _ROWS, shuffle=True, threads=0)),
        _tokens('feedline, "split"', lambda: Loader(split, _ROWS, shuffle=True)),
        _tokens("feedline, with the planning", planned_anew),
    ]
    padding = [measure.Figure("Padding: feedline", 100 * (1 - fit.fill), "%", limit=1)]
    title = f"{len(documents):,} documents in rows of {_LENGTH:,}"
    with contextlib.ExitStack() as stack:
        for theirs, figure in (
            _grain_packers(stack, documents) if harness.installed("grain") else ()
        ):
            contenders += theirs
            padding.append(figure)
        yield harness.compare(title, contenders, "tokens")
    yield from padding


def cached_images() -> harness.Results:
    """Compares the later epochs of small PNGs, which are decoded once."""
    workload = datasets.DIGITS
    info, rows = workload.prepare(), workload.batch_size
    source = datasets.source(info, skip_decode=())

    def numbers(batch: core.Batch) -> core.Batch:
        return {name: batch[name] for name in ("image", "label")}

    def contender(
        name: str, epoch: Iterable[Any], target: float | None = None
    ) -> measure.Contender:
        count = functools.partial(_consume, items=len(source))
        output = functools.partial(peers.by_label, epoch, "image")
        return peers.consumer(name, lambda: epoch, count, output, target)

    folder = os.path.join(harness.DATA_DIR.value, "decoded")
    on_disk = materialize(source, numbers, path=folder, version=1)
    contenders = [
        contender("feedline, in memory", Loader(materialize(source, numbers), rows, shuffle=True)),
        contender("feedline, in a folder", Loader(on_disk, rows, shuffle=True)),
        contender("feedline, decoding each time", Loader(source, rows, shuffle=True)),
    ]
    if harness.installed("tensorflow"):
        tf = importlib.import_module("tensorflow")

        def decode(example: Any) -> Any:
            return {
                **example,
                "image": tf.ensure_shape(tf.io.decode_png(example["image"]), (28, 28, 1)),
            }

        auto = tf.data.AUTOTUNE
        decoded = peers.encoded_images(info.splits["train"].filepaths, shuffle=False).map(
            decode, auto
        )
        variants = {
            "tf.data, cache and shuffle": decoded.cache().shuffle(len(source)).batch(rows),
            "tf.data, cache with no shuffle": decoded.cache().batch(rows),
        }
        contenders += [contender(name, each.prefetch(auto), 4) for name, each in variants.items()]
        fixed = decoded.batch(rows).cache().shuffle(len(source))
        contenders.append(contender("tf.data, the same cached batches in each epoch", fixed))
    yield harness.compare(f"{len(source):,} of {workload.title}, later epochs", contenders)


def many_documents() -> harness.Results:
    """Makes, plans and opens ten million short documents, and a tenth of that, in fresh processes."""

    def run(count: int) -> Any:
        call = f"first_batch({count}, {harness.DATA_DIR.value!r}, started)"
        code = f"import time; started = time.time(); from {__name__} import first_batch; {call}"
        ((printed, peak),) = harness.memory_peaks(code)
        return json.loads(printed) | {"memory": peak}

    def first_run(count: int) -> Any:
        harness.empty_cache()
        return run(count)

    many, rounds = datasets.scaled(_MANY_DOCUMENTS), range(harness.ROUNDS.value)
    runs = [(first_run(many // 10), first_run(many), run(many)) for _ in rounds]
    planning = statistics.median(first["planning"] for _, first, _ in runs)
    ratio = statistics.median(first["planning"] / tenth["planning"] for tenth, first, _ in runs)
    memory = max(each["memory"] for three in runs for each in three)
    start = statistics.median(second["start"] for _, _, second in runs)
    yield measure.Figure(f"{many:,} documents: planning", planning, "sec")
    yield measure.Figure("  against a tenth of them", ratio, "x", limit=11)
    yield measure.Figure("  anonymous memory, at its highest", memory, "MB", limit=200)
    yield measure.Figure("  a second run's first batch, with the imports", start, "sec", limit=1)


def first_batch(count: int, data_dir: str, started: float) -> None:
    """Prints the time that this process needs for its first batch of packed rows."""
    documents = _stored(count, 50, data_dir)
    opened = time.time()
    packed = Packed(documents, _LENGTH)
    planning = time.time() - opened
    next(iter(Loader(packed, _ROWS, shuffle=True)))
    print(json.dumps({"planning": planning, "start": time.time() - started}))
