"""Image preprocessing in tf.data, DataLoader, SPDL, TurboLoader and DALI. All give float32 batches."""

import functools
import importlib
import io
import math
import os
import pathlib
import pkgutil
import random
import tarfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from feedline import core
from feedline.tools.workloads import peers

Recipe: TypeAlias = Literal["train", "randaug", "eval", "small"]


class FilesOnDisk:
    """The contents of a folder's files, which are named by their numbers and read when asked for."""

    def __init__(self, folder: str) -> None:
        self._folder, self._count = folder, len(os.listdir(folder))

    @staticmethod
    def write(files: list[bytes], folder: str) -> None:
        """Makes the files in an existing folder."""
        for number, content in enumerate(files):
            pathlib.Path(folder, str(number)).write_bytes(content)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> bytes:
        return pathlib.Path(self._folder, str(index)).read_bytes()


Files: TypeAlias = list[bytes] | FilesOnDisk


def tf_data(
    recipe: Recipe, paths: list[str], rows: int, *, on_batches: bool, ordered: bool = False
) -> Any:
    """Returns an epoch of tf.data. With `on_batches`, every step that can works on whole batches."""
    t = importlib.import_module("feedline.tools.workloads.tf_steps")
    tf, auto = t.tf, t.tf.data.AUTOTUNE

    def decoded(data: Any) -> Any:
        if recipe == "small":
            image = tf.ensure_shape(tf.io.decode_png(data, 3), (32, 32, 3))
            if on_batches:
                return image
            image = tf.image.random_crop(tf.pad(image, [(4, 4), (4, 4), (0, 0)]), (32, 32, 3))
        elif recipe == "eval":
            image = t.resize_side(tf.io.decode_jpeg(data, 3), tf.reduce_min, 256)
            return t.central_crop(image, 224, 224)
        else:
            box = t.inception_box(tf.io.extract_jpeg_shape(data))
            # Bilinear results need no clipping.
            image = tf.cast(
                tf.image.resize(tf.io.decode_and_crop_jpeg(data, box, 3), (224, 224)), tf.uint8
            )
        image = tf.image.random_flip_left_right(image)
        return t.randaug(image, 2, 10) if recipe == "randaug" else image

    def one(example: Any) -> Any:
        image = decoded(example["image"])
        return {**example, "image": image if on_batches else t.value_range(image)}

    def whole(batch: Any) -> Any:
        images = _shifted_and_flipped(tf, batch["image"]) if recipe == "small" else batch["image"]
        return {**batch, "image": t.value_range(images)}

    examples = peers.encoded_images(paths, shuffle=not ordered)
    dataset = examples.map(one, auto, deterministic=ordered).batch(rows)
    if on_batches:
        dataset = dataset.map(whole, auto, deterministic=ordered)
    return dataset.prefetch(auto)


def _shifted_and_flipped(tf: Any, images: Any) -> Any:
    """Pads a batch of 32x32 images, and gives each its own random crop and flip."""
    count = tf.shape(images)[0]
    rows, columns = tf.unstack(tf.random.uniform([2, count, 1], 0, 9, tf.int32) + tf.range(32))
    columns = tf.where(tf.random.uniform([count, 1]) < 0.5, columns[:, ::-1], columns)
    padded = tf.pad(images, [(0, 0), (4, 4), (4, 4), (0, 0)])
    return tf.gather(tf.gather(padded, rows, axis=1, batch_dims=1), columns, axis=2, batch_dims=1)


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
    image = image if image.mode == "RGB" else image.convert("RGB")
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


class _Images:
    def __init__(self, recipe: Recipe, files: Files) -> None:
        self._recipe, self._files = recipe, files

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> core.Array:
        return _with_pillow(self._recipe, self._files[index])


def data_loader(recipe: Recipe, files: Files, rows: int) -> Callable[[], Iterable[Any]]:
    """Returns epochs from persistent workers with Pillow. They send uint8, a quarter of float32's bytes."""
    torch = importlib.import_module("torch")
    loader = torch.utils.data.DataLoader(
        _Images(recipe, files),
        rows,
        shuffle=True,
        num_workers=core.usable_cpus(),
        persistent_workers=True,
        collate_fn=lambda images: torch.from_numpy(np.stack(images)),
    )
    return lambda: (_ranged(batch.numpy()) for batch in loader)


@functools.cache
def _spdl_io() -> Any:
    """Imports `spdl.io`, a separate distribution that Bazel keeps outside its parent package's folder."""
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


def spdl(recipe: Recipe, files: Files, rows: int, *, ffmpeg: bool) -> Iterator[Any]:
    """Yields an epoch of SPDL's pipeline, with a whole batch for each task."""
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


def write_tar(files: list[bytes], folder: str) -> None:
    """Makes the archive that `turboloader` reads, in an existing folder."""
    with tarfile.open(os.path.join(folder, "images.tar"), "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, content in enumerate(files):
            member = tarfile.TarInfo(f"{number}.jpg")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def turboloader(recipe: Recipe, folder: str, rows: int) -> Callable[[], Iterable[Any]]:
    """Returns epochs of its fused path. That has no central crop, so "eval" resizes the whole image."""
    turbo = importlib.import_module("turboloader")
    loader = turbo.DataLoader(
        os.path.join(folder, "images.tar"),
        rows,
        shuffle=True,
        image_size=224,
        output_format="pytorch",
        transform=turbo.ImageNetNormalize(),
        train_aug=recipe == "train",
    )
    return lambda: ({"image": images} for images, _ in loader)


def dali(recipe: Recipe, folder: str, rows: int) -> Callable[[], Iterable[Any]]:
    """Returns epochs of DALI's pipeline without a GPU, on the folder of a `FilesOnDisk`."""
    nvidia = importlib.import_module("nvidia.dali")
    augment = importlib.import_module("nvidia.dali.auto_aug.rand_augment").rand_augment
    fn, names = nvidia.fn, os.listdir(folder)

    def graph() -> Any:
        files, _ = fn.readers.file(file_root=folder, files=names, shuffle_after_epoch=True)
        if recipe == "eval":
            images = fn.resize(fn.decoders.image(files), resize_shorter=256, antialias=False)
        else:
            images = fn.decoders.image_random_crop(files, random_area=[0.05, 1], num_attempts=100)
            images = fn.resize(images, size=[224, 224], antialias=False)
        if recipe == "randaug":
            images = augment(images, 2, 10, shape=[224, 224])
        flips = fn.random.coin_flip(probability=0 if recipe == "eval" else 0.5)
        return fn.crop_mirror_normalize(
            images, crop=[224, 224], mirror=flips, mean=127.5, std=127.5
        )

    options = {"batch_size": rows, "num_threads": core.usable_cpus(), "device_id": None}
    pipeline = nvidia.pipeline_def(graph, enable_conditionals=recipe == "randaug", **options)()
    return lambda: (
        {"image": np.asarray(pipeline.run()[0].as_tensor())} for _ in range(len(names) // rows)
    )
