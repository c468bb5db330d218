"""Datasets of image files with the detail of photographs, cut from the two that scikit-learn ships.

The photographs are by danielbuechele and vultilion on Flickr, under CC BY 2.0.
"""

import functools
import importlib
import io
from typing import Any

import numpy as np

from feedline.tfds_source import features as f
from feedline.tools.workloads.datasets import Workload

_BYTES_PER_JPEG = 60_000


@functools.cache
def _photographs() -> list[Any]:
    pillow = importlib.import_module("PIL.Image")
    return [
        *map(
            pillow.fromarray,
            importlib.import_module("sklearn.datasets").load_sample_images().images,
        )
    ]


def _view(rng: "np.random.Generator", size: tuple[int, int], least_share: float) -> Any:
    photo = _photographs()[rng.integers(2)]
    scale = rng.uniform(least_share, 1) * min(photo.width / size[0], photo.height / size[1])
    width, height = size[0] * scale, size[1] * scale
    left, top = rng.random(2) * (photo.width - width, photo.height - height)
    return photo.resize(size, box=(left, top, left + width, top + height))


def _saved(image: Any, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def square_jpeg(rng: "np.random.Generator", side: int) -> bytes:
    """Returns a file of the quality that TFDS writes."""
    return _saved(_view(rng, (side, side), 0.5), "JPEG", quality=95)


def _jpeg(rng: "np.random.Generator", _: int) -> dict[str, Any]:
    view = _view(rng, (int(rng.integers(480, 521)), int(rng.integers(360, 391))), 0.85)
    files = (
        _saved(view, "JPEG", quality=quality, subsampling="4:2:0")
        for quality in (86, 89, 92, 96, 97)
    )
    return {"image": min(files, key=lambda file: abs(len(file) - _BYTES_PER_JPEG))}


JPEGS = Workload("jpegs", "JPEGs of about 500x375 and 60 kB", 2048, 32, {"image": f.Image()}, _jpeg)
PNGS = Workload(
    "pngs",
    "32x32 PNGs",
    32_768,
    256,
    {"image": f.Image()},
    lambda rng, _: {"image": _saved(_view(rng, (32, 32), 0.2), "PNG")},
)
