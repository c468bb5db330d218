"""What people preprocess images with today, each tuned as its best user would. All give float32 batches."""

import functools
import importlib
import io
import math
import pkgutil
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from feedline import core

Recipe: TypeAlias = Literal["train", "randaug", "eval", "small"]


def tf_data(
    recipe: Recipe, paths: list[str], rows: int, *, late_range: bool, ordered: bool = False
) -> Any:
    """Returns an epoch of tf.data. With `late_range`, the range of values is mapped on whole batches."""
    t = importlib.import_module("feedline.tools.workloads.tf_steps")
    tf, auto = t.tf, t.tf.data.AUTOTUNE
    schema = {
        "image": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
    }

    def one(payload: Any) -> Any:
        example = tf.io.parse_single_example(payload, schema)
        data = example["image"]
        if recipe == "small":
            image = tf.pad(tf.io.decode_png(data, 3), [(4, 4), (4, 4), (0, 0)])
            image = tf.image.random_crop(image, (32, 32, 3))
        elif recipe == "eval":
            image = t.central_crop(
                t.resize_side(tf.io.decode_jpeg(data, 3), tf.reduce_min, 256), 224, 224
            )
        else:
            box = t.inception_box(tf.io.extract_jpeg_shape(data))
            # Bilinear results need no clipping.
            image = tf.cast(
                tf.image.resize(tf.io.decode_and_crop_jpeg(data, box, 3), (224, 224)), tf.uint8
            )
        if recipe != "eval":
            image = tf.image.random_flip_left_right(image)
        if recipe == "randaug":
            image = t.randaug(image, 2, 10)
        return {**example, "image": image if late_range else t.value_range(image)}

    payloads = tf.data.TFRecordDataset(paths, buffer_size=256 << 10)
    examples = (payloads if ordered else payloads.shuffle(256)).map(
        one, auto, deterministic=ordered
    )
    dataset = examples.batch(rows)
    if late_range:
        dataset = dataset.map(
            lambda b: {**b, "image": t.value_range(b["image"])}, auto, deterministic=ordered
        )
    return dataset.prefetch(auto)


def _box(width: int, height: int) -> tuple[int, int, int, int]:
    """Returns the left, top, right and bottom of a crop of about TensorFlow's distribution."""
    ratio = random.uniform(0.75, 1.33)
    tallest = min(height, width / ratio)
    h = int(random.uniform(min(math.sqrt(0.05 * width * height / ratio), tallest), tallest))
    w = int(h * ratio)
    left, top = random.randint(0, width - w), random.randint(0, height - h)
    return left, top, left + w, top + h


def _with_pillow(recipe: Recipe, data: bytes) -> core.Array:
    pillow = importlib.import_module("PIL.Image")
    image = pillow.open(io.BytesIO(data))
    width, height = image.size
    if recipe == "small":
        left, top = random.randint(-4, 4), random.randint(-4, 4)
        image = image.crop((left, top, left + 32, top + 32))  # It pads with zeros.
    elif recipe == "eval":
        side = min(width, height) * 224 / 256
        box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
        image = image.resize((224, 224), pillow.Resampling.BOX, box)
    else:
        image = image.resize((224, 224), pillow.Resampling.BILINEAR, _box(width, height))
    if recipe != "eval" and random.random() < 0.5:
        image = image.transpose(pillow.Transpose.FLIP_LEFT_RIGHT)
    for _ in range(2 * (recipe == "randaug")):
        image = random.choice(_pillow_augmentations())(image)
    return np.asarray(image)


@functools.cache
def _pillow_augmentations() -> list[Callable[[Any], Any]]:
    pillow, ops, enhance = (
        importlib.import_module(f"PIL.{n}") for n in ("Image", "ImageOps", "ImageEnhance")
    )
    grey, added = (128, 128, 128), [min(255, v + 110) if v < 128 else v for v in range(256)] * 3

    def warp(*affine: float) -> Callable[[Any], Any]:
        return lambda x: x.transform(x.size, pillow.Transform.AFFINE, affine, fillcolor=grey)

    def enhanced(name: str) -> Callable[[Any], Any]:
        return lambda x: getattr(enhance, name)(x).enhance(1.9)

    return [
        *(ops.autocontrast, ops.equalize, ops.invert, ops.solarize, lambda x: ops.posterize(x, 4)),
        *map(enhanced, ["Color", "Contrast", "Brightness", "Sharpness"]),
        *(
            warp(1, 0.3, 0, 0, 1, 0),
            warp(1, 0, 0, 0.3, 1, 0),
            warp(1, 0, 100, 0, 1, 0),
            warp(1, 0, 0, 0, 1, 100),
        ),
        lambda x: x.rotate(30, fillcolor=grey),
        lambda x: x.point(added),
        lambda x: x.paste(grey, (72, 72, 152, 152)) or x,
    ]


def _ranged(pixels: core.Array) -> dict[str, Any]:
    values = np.multiply(pixels, np.float32(2 / 255), dtype=np.float32)
    values -= 1
    return {"image": values}


class _Files:
    def __init__(self, recipe: Recipe, files: list[bytes]) -> None:
        self._recipe, self._files = recipe, files

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> core.Array:
        return _with_pillow(self._recipe, self._files[index])


def data_loader(recipe: Recipe, files: list[bytes], rows: int) -> Callable[[], Iterable[Any]]:
    """PyTorch's workers with Pillow, on files in memory. They send uint8, which is a quarter of the bytes."""
    torch = importlib.import_module("torch")
    loader = torch.utils.data.DataLoader(
        _Files(recipe, files),
        rows,
        shuffle=True,
        num_workers=core.usable_cpus(),
        persistent_workers=True,
        collate_fn=lambda images: torch.from_numpy(np.stack(images)),
    )
    return lambda: (_ranged(batch.numpy()) for batch in loader)


@functools.cache
def _spdl_io() -> Any:
    """It is a distribution of its own, which Bazel keeps in another folder than its parent package."""
    parent = importlib.import_module("spdl")
    parent.__path__ = pkgutil.extend_path(parent.__path__, "spdl")
    return importlib.import_module("spdl.io")


def _with_ffmpeg(recipe: Recipe, data: bytes) -> Any:
    media = _spdl_io()
    packets = media.demux_image(data)
    if recipe == "small":
        steps = f"pad=40:40:4:4,crop=32:32:{random.randint(0, 8)}:{random.randint(0, 8)}"
    elif recipe == "eval":
        steps = "crop='min(iw,ih)*7/8':'min(iw,ih)*7/8',scale=224:224:flags=area"
    else:
        left, top, right, bottom = _box(packets.width, packets.height)
        steps = f"crop={right - left}:{bottom - top}:{left}:{top},scale=224:224:flags=bilinear"
    flip = ",hflip" * (recipe != "eval" and random.random() < 0.5)
    return media.decode_packets(packets, filter_desc=f"{steps}{flip},format=pix_fmts=rgb24")


def has_ffmpeg(file: bytes) -> bool:
    """Whether SPDL finds FFmpeg's libraries, which its own decoder needs."""
    try:
        _with_ffmpeg("eval", file)
    except (ImportError, OSError, RuntimeError):
        return False
    return True


def spdl(recipe: Recipe, files: list[bytes], rows: int, *, ffmpeg: bool) -> Iterator[Any]:
    """Yields an epoch of SPDL's pipeline on files in memory, with a whole batch for each task."""
    media, cores = _spdl_io(), core.usable_cpus()

    def batch(indices: list[int]) -> dict[str, Any]:
        if ffmpeg:
            frames = [_with_ffmpeg(recipe, files[index]) for index in indices]
            return _ranged(media.to_numpy(media.convert_frames(frames)))
        return _ranged(np.stack([_with_pillow(recipe, files[index]) for index in indices]))

    order = np.random.default_rng().permutation(len(files)).tolist()
    builder = importlib.import_module("spdl.pipeline").PipelineBuilder()
    builder.add_source([order[start : start + rows] for start in range(0, len(order), rows)])
    pipeline = builder.pipe(batch, concurrency=cores).add_sink(2).build(num_threads=cores)
    with pipeline.auto_stop():
        yield from pipeline
