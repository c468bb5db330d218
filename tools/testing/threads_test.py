"""Many threads that share sources, tables and Loaders get what a single thread gets.

It passes with or without a GIL. `.ci/check_pythons` runs it on every Python that has a wheel, and on the
free-threaded one it is what justifies the extensions' declaration that they need no GIL.
"""

import concurrent.futures
import itertools
import sys
import sysconfig
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from feedline import core, hashing, preprocessing, records, tfds_source
from feedline.pipeline import Filter, Loader, Map, Packed, WindowShuffle, materialize
from feedline.pipeline._native import size_of
from feedline.tools.testing import Numbers, assert_same, ids_of, python
from feedline.tools.testing.pictures import saved
from feedline.tools.testing.record_files import write_light_curves
from feedline.wavenet_input import KeplerLightCurves

FREE_THREADED = sysconfig.get_config_var("Py_GIL_DISABLED")
THREADS = 8
TEXTS = [f"wörd {n % 700} and word {n}" for n in range(3000)]


@pytest.fixture(autouse=True)
def _switch_threads_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(before)
    # An import that turned the GIL on would leave these tests with nothing to show.
    assert not FREE_THREADED or not sys._is_gil_enabled()


def at_once(work):
    """Returns `work(number)` of each thread. They all start at the same moment."""
    barrier = threading.Barrier(THREADS)

    def run(number):
        barrier.wait()
        return work(number)

    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def test_no_extension_turns_the_gil_on():
    root = Path(core.__file__).parents[1]
    modules = [f"feedline.{stub.parent.name}.{stub.stem}" for stub in root.glob("*/_*native.pyi")]
    assert len(modules) >= 9
    code = """
        import importlib, sys
        for name in sys.argv[1:]:
            importlib.import_module(name)
        print(getattr(sys, "_is_gil_enabled", lambda: True)())
    """
    assert python(code, *modules) == str(not FREE_THREADED)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for shard, suffix in enumerate(["", "", "", ".gz"]):
        write_light_curves(folder / f"curves-{shard}{suffix}", range(50, 150), 100 * shard)
    rows = [{"text": text, "values": np.arange(9.0) + n} for n, text in enumerate(TEXTS[:1000])]
    tfds_source.write_dataset("words", {"train": rows}, data_dir=folder, num_shards=9)
    return folder


def words(folder):
    return tfds_source.DataSource("words", "train", folder)


def packed(folder, threads):
    kept = Filter(words(folder), lambda batch: batch["_id"] % 3 != 0, threads=threads)
    return Loader(Packed(kept, 20, key="values"), 4, shuffle=True, threads=threads)


def pictures(folder, threads):
    files = core.object_array([saved("RGB", kind) for kind in ("JPEG", "PNG")] * 2)
    source = Map(Numbers(400), lambda batch: {"image": files[batch["id"] % 4]})
    steps = preprocessing.preprocess("decode|inception_crop(96)|randaug|value_range")
    return Loader(source, 4, transform=steps, threads=threads)


def tokens(folder, threads):
    layer = preprocessing.TextVectorization(500, ngrams=2, output_sequence_length=8)
    layer.adapt(TEXTS)
    return Loader(Map(words(folder), lambda batch: layer(batch["text"])), 16, threads=threads)


LOADERS = {
    "dataset": lambda folder, threads: Loader(words(folder), 16, shuffle=True, threads=threads),
    "examples": lambda folder, threads: Loader(
        records.ExampleSource(folder / "curves-*"), 8, shuffle=WindowShuffle(2), threads=threads
    ),
    "columns": lambda folder, threads: Loader(
        materialize(words(folder), threads=threads), 16, shuffle=True, threads=threads
    ),
    "curves": lambda folder, _: KeplerLightCurves(
        folder / "curves-*", "train", {"max_length": 64, "random_window": True}
    ).build(8),
    "packed": packed,
    "pictures": pictures,
    "tokens": tokens,
}


@pytest.mark.parametrize("name", LOADERS)
def test_threads_share_a_loader_from_its_first_batch(name, folder, cache_dir):
    shared = LOADERS[name](folder, THREADS)
    steps = [np.random.default_rng(number).permutation(40) for number in range(THREADS)]
    found = at_once(lambda number: [shared.batch_at(step) for step in steps[number]])
    alone = LOADERS[name](folder, 0)
    expected = [alone.batch_at(step) for step in range(40)]
    for order, batches in zip(steps, found, strict=True):
        assert_same(batches, [expected[step] for step in order])
    assert_same([*itertools.islice(shared, 40)], expected)


def test_threads_share_an_iterator_and_each_batch_goes_to_one():
    batches = iter(Loader(Numbers(20_000), 4, shuffle=True, threads=4))
    found = at_once(lambda _: ids_of(batches))
    assert sorted(itertools.chain(*found)) == [*range(20_000)]


def test_threads_read_while_others_open_and_close_the_files(folder):
    source = records.ExampleSource(folder / "curves-[012]")
    rows = np.random.default_rng(0).permutation(len(source))[:64]
    expected, shards = source.read(rows), source._files

    def work(number):
        for turn in range(100):
            if number % 2 and (shard := shards.open.get(turn % 3)):
                shards.close(turn % 3, shard)
            np.testing.assert_array_equal(source.read(rows)["kepler_id"], expected["kepler_id"])

    at_once(work)


@pytest.mark.parametrize(
    "values",
    [
        TEXTS,
        np.array(TEXTS, object),
        np.array(TEXTS, np.dtypes.StringDType()),
        np.array(TEXTS),
        pa.chunked_array([TEXTS[:1000], TEXTS[1000:]]),
    ],
    ids=["list", "objects", "StringDType", "unicode", "Arrow"],
)
def test_threads_share_values_and_a_table(values):
    lookup = preprocessing.StringLookup(vocabulary=TEXTS[::2], num_oov_indices=5)

    def work(_):
        return [(lookup(values), hashing.fingerprint64(values)) for _ in range(20)]

    for found in at_once(work):
        assert_same(found, [(lookup(TEXTS), hashing.fingerprint64(TEXTS))] * 20)


def test_a_list_may_change_while_it_is_hashed_or_measured():
    def fresh(size):  # New objects each time, so that the ones they replace are freed.
        return [f"item {n}" for n in range(size)]

    values, expected = fresh(2000), hashing.fingerprint64(fresh(4000))
    sizes = [size_of(fresh(size)) for size in (2000, 4000)]

    def work(number):
        for turn in range(150):
            if number % 2:
                values[:] = fresh(2000 + turn % 2 * 2000)
            else:
                found = hashing.fingerprint64(values)
                np.testing.assert_array_equal(found, expected[: len(found)])
                assert size_of(values) in sizes

    at_once(work)


def test_each_item_of_a_shared_queue_is_done_once():
    done = []
    core.in_threads(done.append, range(100_000), THREADS)
    assert sorted(done) == [*range(100_000)]
