"""Datasets of image files with the detail of photographs, cut from the two that scikit-learn ships.

The photographs are by danielbuechele and vultilion on Flickr, under CC BY 2.0.
"""

import dataclasses
import functools
import io
import pathlib
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.tfds_source import features as f
from feedline.tools.workloads import harness
from feedline.tools.workloads.datasets import Workload

_pillow, _samples = map(harness.Module, ["PIL.Image", "sklearn.datasets"])


class _Kind(NamedTuple):
    percent: float
    width: int
    sampling: str
    quality: int
    grain: float  # How much noise brings the files to their real size.


# What 1,000 of ImageNet's training files are like. They have 110 kB and 0.2 megapixels on average.
_KINDS = (
    _Kind(70, 500, "4:4:4", 96, 2.2),
    _Kind(4, 280, "4:4:4", 91, 2),
    _Kind(2.2, 820, "4:4:4", 94, 1.5),
    _Kind(10.3, 500, "4:2:0", 85, 4),
    _Kind(5.9, 270, "4:2:0", 85, 3),
    _Kind(3.5, 800, "4:2:0", 80, 5),
    _Kind(1.2, 640, "4:2:2", 90, 3),
    _Kind(2.3, 500, "grey", 96, 3),
    _Kind(0.6, 1900, "4:2:0", 88, 7),
)


@functools.cache
def _photographs() -> list[Any]:
    return [*map(_pillow.fromarray, _samples.load_sample_images().images)]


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


def film(seed: int, length: int, size: tuple[int, int]) -> list[core.Array]:
    """Returns frames of this width and height, from a camera that pans."""
    width, height = size
    scene = np.asarray(_view(np.random.default_rng(seed), (width + length, height), 0.7))
    return [scene[:, left : left + width].copy() for left in range(length)]


def _jpeg(rng: "np.random.Generator", _: int) -> dict[str, Any]:
    """Returns a file like one of ImageNet's. Like 98% of those, it has Huffman tables of its own."""
    kind = _KINDS[rng.choice(len(_KINDS), p=[each.percent / 100 for each in _KINDS])]
    size = (kind.width, kind.width * int(rng.choice([375, 333])) // 500)
    pixels = np.asarray(_view(rng, size, 0.7), np.float32)
    pixels += rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, 2 * kind.grain)
    pixels = pixels.swapaxes(0, 1) if rng.random() < 0.25 else pixels
    image = _pillow.fromarray(pixels.clip(0, 255).astype(np.uint8))
    if kind.sampling == "grey":
        image, kind = image.convert("L"), kind._replace(sampling="4:4:4")
    options = {"quality": kind.quality, "subsampling": kind.sampling, "optimize": True}
    return {"image": _saved(image, "JPEG", **options)}


JPEGS = Workload("like_imagenet", "JPEGs like ImageNet's", 2048, 32, {"image": f.Image()}, _jpeg)


def from_folder(folder: str) -> Workload:
    """Returns `JPEGS` with files drawn evenly from those under a folder. Too few are repeated."""
    paths = sorted(pathlib.Path(folder).rglob("*.[jJ][pP]*[gG]"))
    if not paths:
        raise core.NotFoundError(f"There is no .jpg or .jpeg file under {folder}.")
    chosen = [paths[n * len(paths) // JPEGS.size] for n in range(JPEGS.size)]
    chosen = [chosen[n] for n in np.random.default_rng(0).permutation(len(chosen))]
    digest = core.digest([(path.name, path.stat().st_size) for path in chosen])
    return dataclasses.replace(
        JPEGS,
        name=f"folder_{digest[:12]}",
        title=f"JPEGs of {pathlib.Path(folder).resolve().name}",
        make=lambda _, n: {"image": chosen[n].read_bytes()},
    )


PNGS = Workload(
    "pngs",
    "32x32 PNGs",
    32_768,
    256,
    {"image": f.Image()},
    lambda rng, _: {"image": _saved(_view(rng, (32, 32), 0.2), "PNG")},
)
