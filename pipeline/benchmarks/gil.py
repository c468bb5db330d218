"""How much of each job holds the GIL, and what that costs a training loop that needs it."""

import functools
import hashlib
import pathlib
import signal
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import adapters, measure, records
from feedline.pipeline import Loader, _native
from feedline.pipeline.benchmarks import scans
from feedline.tools.workloads import datasets, harness, peers, photos, tabular
from feedline.tools.workloads.peers import grain, torch

_CPU_SECONDS = 8  # At 250 samples a second, the standard error is 0.3 points at 2%, and 0.8 at 15%.
_SECONDS_PER_TURN = 0.5
_TRAINING = "decode_jpeg_and_inception_crop(224)|flip_lr|value_range(-1, 1)"

_endless = functools.partial(Loader, shuffle=True, epochs=None)


def _take(batches: Iterator[Any], cpu_seconds: float) -> None:
    end = time.process_time() + cpu_seconds * min(harness.SCALE.value, 1)
    while time.process_time() < end:
        peers.count_batches(batches, 50)


def _share(batches: Iterator[Any]) -> float:
    """Returns the percentage of the CPU time that holds the GIL, while batches are taken.

    The kernel interrupts a running thread at each tick of CPU time, so other load adds no samples.
    """
    _take(batches, _CPU_SECONDS / 10)  # Runs grow, and memory is first touched.
    _native.gil_samples()
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    _take(batches, _CPU_SECONDS)
    signal.setitimer(signal.ITIMER_PROF, 0)
    free, held = _native.gil_samples()
    return 100 * held / (free + held)


def _known_job() -> Iterator[object]:
    """Hashlib releases the GIL. After each call, this holds it for a quarter of that call's CPU time."""
    data = bytes(1 << 20)
    while True:
        started = time.thread_time()
        yield hashlib.sha256(data)
        end = started + 1.25 * (time.thread_time() - started)
        while time.thread_time() < end:
            pass


def _write_images(source: Any, folder: str) -> None:
    for row, example in enumerate(source):
        pathlib.Path(folder, f"{row}.jpg").write_bytes(example["image"])


def _examples(workload: datasets.Workload, **options: Any) -> records.ExampleSource:
    return records.ExampleSource(datasets.shards(workload.prepare()), **options)


def _hashed_rows() -> Loader:
    return _endless(_examples(tabular.CLICKS), 4096, transform=tabular.click_space())


def _jobs() -> Iterator[tuple[str, Loader, float | None]]:
    """Yields each job with its limit. One whose batches hold an object for each string has none."""
    jpegs = datasets.source(photos.JPEGS.prepare())
    folder = harness.kept_folder(f"jpegs_{len(jpegs)}", _write_images, jpegs)
    for name, source in [("TFDS", jpegs), ("a folder", adapters.ImageFolder(folder))]:
        for rows in (32, 128):
            yield (
                f"JPEGs from {name}, batches of {rows}",
                _endless(source, rows, transform=_TRAINING),
                2,
            )
    table: Any = functools.partial(adapters.TableSource, tabular.parquet(datasets.scaled(500_000)))
    small = functools.partial(_examples, datasets.SMALL)
    for name, opened in [("Table rows", table), ("Small records", small)]:
        yield name, _endless(opened(string_objects=False), 256), 15
        yield "  with a bytes object in each row", _endless(opened(), 256), None
    yield "  from TFDS, with two", _endless(datasets.source(datasets.SMALL.prepare()), 256), None
    yield "Criteo-like rows, hashed", _hashed_rows(), 10
    for rows in (8, 64):
        yield f"Packed tokens, batches of {rows}", _endless(scans.packed_rows(), rows), 15


def _step(additions: int) -> None:
    total = 0
    for number in range(additions):
        total += number


def _made(source: Any, transform: Any, indices: Any) -> Any:
    batch = source.read(indices)
    return transform(batch) if transform else batch


def _slowdowns(job: str, loader: Loader, seconds: float) -> harness.Results:
    """The peers run feedline's source and transform in a worker, so they differ only in the delivery."""
    started = time.thread_time()
    _step(10**6)
    additions = int(10**6 * seconds / (time.thread_time() - started))
    steps = int(_SECONDS_PER_TURN / seconds)

    def contender(name: str, batches: Any) -> measure.Contender:
        def run() -> int:
            for _ in zip(range(steps), batches, strict=False):
                _step(additions)
            return steps

        return measure.Contender(name, run, close=getattr(batches, "close", None))

    work = functools.partial(_made, loader.source, loader.transform)
    order = np.random.default_rng(0).integers(len(loader.source), size=(steps, loader.batch_size))
    fed = {"nothing": range(steps), "feedline": iter(loader)}
    if torch:
        endless = (indices for _ in range(harness.ROUNDS.value + 1) for indices in order)
        fed["DataLoader, 1 worker"] = iter(peers.data_loader(work, endless, 1))
    if grain:
        batches = peers.grain_sequential(grain.MapDataset.source(order).map(work).repeat())
        fed["Grain, 1 worker"] = iter(peers.grain_in_workers(batches, 1))
    _, *timings = harness.compare("", [contender(*each) for each in fed.items()]).timings
    for each in timings:
        title = f"Time of steps of {1000 * seconds:.0f} ms, fed {job} by {each.name}"
        yield measure.Figure(title, each.ratio, "x", 1.05 if each.name == "feedline" else None)


def results() -> harness.Results:
    """Measures each job's share of CPU time that holds the GIL, and the slowdown of a loop in Python."""
    yield measure.Figure("A check: a job that holds the GIL for 20%", _share(_known_job()), "%")
    for name, loader, limit in _jobs():
        with iter(loader) as batches:
            share = _share(batches)
        yield measure.Figure(name, share, "% with the GIL", limit)
    yield from _slowdowns("hashed rows", _hashed_rows(), 0.01)
    yield from _slowdowns("packed tokens", _endless(scans.packed_rows(), 32), 0.002)
