"""PyTorch's recipes, against timm and torchvision on Pillow in a DataLoader.

The workers make whole batches of uint8, which the main process normalises, as timm's loader does.
"""

import functools
import io
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.adapters import ArraySource
from feedline.core import nest
from feedline.pipeline import Loader
from feedline.preprocessing import preprocess
from feedline.tools.workloads import datasets, harness, peers
from feedline.tools.workloads.peers import torch

_real = harness.Module("feedline.tools.workloads.real_torchvision")
_pillow, _v2, _tensors = map(
    harness.Module, ["PIL.Image", "torchvision.transforms.v2", "torchvision.tv_tensors"]
)

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLASSES = 1000


def _view(size: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> str:
    return (
        f"random_resized_crop({size}, {scale}, method='bicubic'), flip_lr(), "
        "maybe(0.8, color_jitter(0.4, 0.4, 0.2, 0.1)), maybe(0.2, grayscale()), "
        f"maybe({blur}, gaussian_blur()), maybe({solarize}, solarize()), normalize(), channels_first()"
    )


# The count, size, range of areas, and probabilities of blurring and solarizing of DINO's views.
_VIEWS: list[Any] = [(1, 224, (0.4, 1), 1), (1, 224, (0.4, 1), 0.1, 0.2), (8, 96, (0.05, 0.4), 0.5)]

# The steps of each recipe, and how many times as fast as the DataLoader they should be.
RECIPES = {
    "timm_eval": (
        "decode|resize_small(235, 'bicubic')|central_crop(224)|normalize|channels_first",
        6,
    ),
    "deit": (
        "decode|random_resized_crop(224, method='bicubic')|flip_lr|timm_randaug|normalize"
        f"|random_erasing|channels_first|mixup({_CLASSES}, 0.8, 1.0)",
        6,
    ),
    "dino": (
        "decode|"
        + "|".join(f"views({x[0]}, {_view(*x[1:])}, outkey='{n}')" for n, x in enumerate(_VIEWS))
        + "|drop('image')",
        5,
    ),
    "ssd": ("decode|follow('boxes')|ssd_crop|flip_lr|resize(300)|normalize|channels_first", 6),
}


def _dino_view(size: int, scale: Any, blur: float, solarize: float = 0) -> Any:
    t, blurring = _real.transforms, harness.Module("PIL.ImageFilter").GaussianBlur
    return t.Compose(
        [
            t.RandomResizedCrop(size, scale, interpolation=t.InterpolationMode.BICUBIC),
            t.RandomHorizontalFlip(),
            t.RandomApply([t.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            t.RandomGrayscale(0.2),
            t.RandomApply([lambda x: x.filter(blurring(random.uniform(0.1, 2)))], blur),
            t.RandomSolarize(128, solarize),
            t.PILToTensor(),
        ]
    )


def _theirs(recipe: str) -> tuple[Callable[[Any, Any], Any], Callable[[list[Any]], Any]]:
    """Returns what a worker does with an image and the rest of its row, and with a batch of those."""
    timm, collate = _real.timm_data, torch.utils.data.default_collate
    create = functools.partial(
        timm.create_transform, 224, interpolation="bicubic", use_prefetcher=True
    )
    if recipe == "timm_eval":
        transform = create(crop_pct=0.95)
        return lambda image, row: (transform(image), row["label"]), timm.loader.fast_collate
    if recipe == "deit":
        transform = create(is_training=True, auto_augment="rand-m9-mstd0.5-inc1")
        mix = timm.FastCollateMixup(0.8, 1.0, num_classes=_CLASSES)
        return lambda image, row: (transform(image), row["label"]), mix
    if recipe == "dino":
        views = [_dino_view(*rest) for count, *rest in _VIEWS for _ in range(count)]
        return lambda image, row: ([view(image) for view in views], row["label"]), collate
    steps = [_v2.RandomIoUCrop(), _v2.RandomHorizontalFlip(), _v2.Resize((300, 300))]
    transform = _v2.Compose([*steps, _v2.SanitizeBoundingBoxes(), _v2.PILToTensor()])

    def detection(image: Any, row: Any) -> Any:
        corners = row["boxes"][:, [1, 0, 3, 2]] * np.float32(image.size * 2)
        boxes = _tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.size[::-1])
        return transform(image, {"boxes": boxes, "labels": torch.tensor(row["labels"])})

    def with_lists(rows: list[Any]) -> Any:
        objects = [{key: x.numpy() for key, x in each.items()} for _, each in rows]
        return torch.stack([image for image, _ in rows]), objects

    return detection, with_lists


def _data_loader(recipe: str, source: Any, rows: int) -> Callable[[], Iterator[Any]]:
    one, collate = _theirs(recipe)

    def batch(indices: list[int]) -> Any:
        opened = (
            (_pillow.open(io.BytesIO(row["image"])), row)
            for row in map(source.__getitem__, indices)
        )
        return collate([one(x if x.mode == "RGB" else x.convert("RGB"), row) for x, row in opened])

    options = {"num_workers": core.usable_cpus(), "persistent_workers": True, "collate_fn": batch}
    loader = torch.utils.data.DataLoader(range(len(source)), rows, shuffle=True, **options)
    mean, std = (255 * torch.tensor(each).view(3, 1, 1) for each in (_MEAN, _STD))
    erase = _real.timm_data.random_erasing.RandomErasing(0.25, mode="pixel", device="cpu")

    def finished(pixels: Any) -> Any:
        values = pixels.float().sub_(mean).div_(std)
        return erase(values) if recipe == "deit" else values

    torch.set_num_threads(1)  # The workers have the cores.
    return lambda: (
        {
            "image": nest.map_leaves(finished, tuple(x) if recipe == "dino" else x),
            "label": np.zeros(len(y)),
        }
        for x, y in loader
    )


def results(recipe: str, workload: datasets.Workload) -> harness.Results:
    """Compares shuffled epochs of files that are in memory. Each image has about seven boxes, as in COCO."""
    size, rng = workload.size // (4 if recipe == "dino" else 1), np.random.default_rng(0)
    files = datasets.source(workload.prepare()).read(range(size))["image"]
    leaves = {"image": files, "label": rng.integers(_CLASSES, size=size)}
    if recipe == "ssd":
        counts = rng.geometric(1 / 7, size)
        boxes = np.sort(rng.random((counts.sum(), 2, 2), np.float32), axis=1).reshape(-1, 4)
        leaves["boxes"] = core.Ragged.from_row_lengths(boxes, counts)
        leaves["labels"] = core.Ragged.from_row_lengths(rng.integers(80, size=len(boxes)), counts)
    source, (steps, target) = ArraySource(leaves), RECIPES[recipe]
    transform = preprocess(steps, like="torchvision")
    ours = Loader(source, workload.batch_size, shuffle=True, transform=transform)
    theirs = _data_loader(recipe, source, workload.batch_size)
    contenders = [
        peers.consumer("feedline", ours.iterate, peers.count_rows),
        peers.consumer("DataLoader with Pillow", theirs, peers.count_rows, target=target),
    ]
    yield harness.compare(f"{recipe}: {workload.title}", contenders, "images")
