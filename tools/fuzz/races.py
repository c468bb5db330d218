"""Runs the native code of Loaders on many threads at once, under ThreadSanitizer."""

import concurrent.futures
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from feedline import core


def _work(folder: Path) -> None:
    # These can only be imported with the sanitizer's runtime preloaded.
    from feedline import hashing, images, preprocessing, records, tfds_source
    from feedline.pipeline import Filter, Loader, Map, Packed, WindowShuffle, materialize
    from feedline.storage import _native
    from feedline.tools.testing.record_files import write_light_curves
    from feedline.wavenet_input import KeplerLightCurves

    assert b"__tsan_read" in Path(_native.__file__).read_bytes(), "The build has no sanitizer."
    for shard, suffix in enumerate(["", "", ".gz"]):
        write_light_curves(folder / f"curves-{shard}{suffix}", range(50, 450), 400 * shard)
    examples = [{"text": f"word {n}", "values": np.arange(9.0)} for n in range(3000)]
    tfds_source.write_dataset("words", {"train": examples}, data_dir=folder, num_shards=5)
    words = tfds_source.DataSource("words", "train", folder)
    curves = records.ExampleSource(folder / "curves-*")
    pixels = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    files = core.object_array([images.encode_image(pixels, kind) for kind in ("jpeg", "png")] * 8)
    steps = preprocessing.preprocess("decode|inception_crop(160)|randaug|value_range")
    kept = Filter(materialize(words, threads=4), lambda batch: batch["_id"] != 0, threads=4)
    loaders = [
        Loader(Packed(kept, 20, key="values"), 4, shuffle=True, threads=4),
        Loader(Map(words, lambda _: {"image": files}), 16, transform=steps, threads=4),
        Loader(words, 16, shuffle=True, epochs=3, threads=4),
        Loader(
            Map(words, lambda batch: hashing.to_hash_bucket_fast(batch["text"], 99)), 64, threads=4
        ),
        Loader(curves, 8, shuffle=WindowShuffle(2), threads=4),
        KeplerLightCurves(
            folder / "curves-*", "train", {"max_length": 128, "random_window": True}
        ).build(8),
    ]
    # Kernels are chosen at first use, under a lock of the C++ runtime that the sanitizer cannot see.
    for loader in loaders:
        loader.batch_at(0)
    with concurrent.futures.ThreadPoolExecutor(len(loaders) + 2) as pool:
        hashed = [
            pool.submit(hashing.fingerprint64, np.arange(400_000).astype("S")) for _ in range(2)
        ]
        counts = list(
            pool.map(lambda loader: sum(1 for _ in itertools.islice(loader, 150)), loaders)
        )
    assert counts == [150, 150, 150, 47, 150, 150], counts
    assert (hashed[0].result() == hashed[1].result()).all()

    # A file that shrinks sends each worker through the handler of SIGBUS.
    reading = iter(Loader(curves, 8, shuffle=True, epochs=None, threads=4))
    next(reading)
    os.truncate(folder / "curves-0", 100)
    with contextlib.suppress(core.FileChangedError):
        list(reading)


def main() -> int:
    """Starts this file again with the sanitizer's runtime."""
    runtime = Path(os.environ["PYTHONPATH"].partition(":")[0], "libsanitizer/prefix/lib/libtsan.so")
    with tempfile.TemporaryDirectory() as folder:
        environment = {
            "LD_PRELOAD": str(runtime),
            "TSAN_OPTIONS": "halt_on_error=1",
            "OPENBLAS_NUM_THREADS": "1",
            "FEEDLINE_CACHE_DIR": f"{folder}/cache",
        }
        return subprocess.call([sys.executable, __file__, folder], env=os.environ | environment)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(main())
    _work(Path(sys.argv[1]))
