"""A folder of JPEGs of ImageNet's size, and the usual preprocessing for evaluating on it."""

import importlib
import io
from pathlib import Path

import numpy as np

from feedline import adapters, core, pipeline, preprocessing
from feedline.tools.workloads import harness

_DISTINCT = 16


def _jpeg(rng: "np.random.Generator") -> bytes:
    """Returns blurred noise of 500x375, which takes about 60 kB as a photograph does."""
    noise = rng.integers(0, 256, (75, 100, 3), np.uint8)
    file = io.BytesIO()
    importlib.import_module("PIL.Image").fromarray(noise).resize((500, 375)).save(file, "JPEG")
    return file.getvalue()


def _write(count: int, folder: str) -> None:
    rng = np.random.default_rng(0)
    files = [_jpeg(rng) for _ in range(_DISTINCT)]
    for number in range(count):
        path = Path(folder, str(number % 10), f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files[number % _DISTINCT])


def loader(count: int, side: int) -> pipeline.Loader:
    """Returns batches of floats, from a Loader that leaves one core to the model."""
    folder = harness.kept_folder(f"labelled_{count}", _write, count)
    steps = f"decode|resize_small({side * 8 // 7})|central_crop({side})|value_range(-1, 1)"
    return pipeline.Loader(
        adapters.ImageFolder(folder),
        32,
        transform=preprocessing.preprocess(steps),
        threads=max(core.usable_cpus() - 1, 1),
    )
