"""Image preprocessing in tf.data, DataLoader, SPDL, TurboLoader and DALI. All give float32 batches."""

import contextlib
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
from feedline.tools.workloads import harness, peers
from feedline.tools.workloads.peers import tf, torch

Recipe: TypeAlias = Literal["train", "randaug", "eval", "small"]
Epochs: TypeAlias = Callable[[], Iterable[Any]]

t = harness.Module("feedline.tools.workloads.tf_steps")
pillow, turbo, nvidia = map(harness.Module, ["PIL.Image", "turboloader", "nvidia.dali"])
spdl, spdl_pipeline, spdl_io = map(harness.Module, ["spdl", "spdl.pipeline", "spdl.io"])


def write_files(files: list[bytes], folder: str) -> None:
    """Writes files that are named by their numbers."""
    for number, content in enumerate(files):
        pathlib.Path(folder, str(number)).write_bytes(content)


def tf_data(
    recipe: Recipe, paths: list[str], rows: int, *, on_batches: bool, ordered: bool = False
) -> Any:
    """Returns an epoch of tf.data. With `on_batches`, every step that can works on whole batches."""
    auto = tf.data.AUTOTUNE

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
            resized = tf.image.resize(tf.io.decode_and_crop_jpeg(data, box, 3), (224, 224))
            image = tf.cast(resized, tf.uint8)  # Bilinear results need no clipping.
        image = tf.image.random_flip_left_right(image)
        return t.randaug(image, 2, 10) if recipe == "randaug" else image

    def one(example: Any) -> Any:
        image = decoded(example["image"])
        return {**example, "image": image if on_batches else t.value_range(image)}

    def whole(batch: Any) -> Any:
        images = _shifted_and_flipped(batch["image"]) if recipe == "small" else batch["image"]
        return {**batch, "image": t.value_range(images)}

    examples = peers.encoded_images(paths, shuffle=not ordered)
    dataset = examples.map(one, auto, deterministic=ordered).batch(rows)
    if on_batches:
        dataset = dataset.map(whole, auto, deterministic=ordered)
    return dataset.prefetch(auto)


def _shifted_and_flipped(images: Any) -> Any:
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
    image = pillow.open(io.BytesIO(data))
    image = image if image.mode == "RGB" else image.convert("RGB")
    width, height = image.size
    if recipe == "eval":
        side = min(width, height) * 224 / 256
        box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
        return np.asarray(image.resize((224, 224), pillow.Resampling.BOX, box))
    image = image.resize((224, 224), pillow.Resampling.BILINEAR, _box(width, height))
    if random.random() < 0.5:
        image = image.transpose(pillow.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(image)


def _with_ffmpeg(recipe: Recipe, data: bytes) -> Any:
    packets = spdl_io.demux_image(data)
    if recipe == "eval":
        steps = "crop='min(iw,ih)*7/8':'min(iw,ih)*7/8',scale=224:224:flags=area"
    else:
        left, top, right, bottom = _box(packets.width, packets.height)
        steps = f"crop={right - left}:{bottom - top}:{left}:{top},scale=224:224:flags=bilinear"
        steps += ",hflip" * (random.random() < 0.5)
    return spdl_io.decode_packets(packets, filter_desc=f"{steps},format=pix_fmts=rgb24")


def _ranged(pixels: core.Array) -> dict[str, Any]:
    values = np.multiply(pixels, np.float32(2 / 255), dtype=np.float32)
    values -= 1
    return {"image": values}


def from_files(
    recipe: Recipe, read: Callable[[int], bytes], count: int, rows: int
) -> dict[str, Epochs]:
    """Returns DataLoader's and SPDL's set-ups for "train" or "eval". `read` gives a file's content."""

    def by_pillow(indices: list[int]) -> core.Array:
        return np.stack([_with_pillow(recipe, read(index)) for index in indices])

    def by_ffmpeg(indices: list[int]) -> Any:
        frames = [_with_ffmpeg(recipe, read(index)) for index in indices]
        return spdl_io.to_numpy(spdl_io.convert_frames(frames))

    found = {"DataLoader with Pillow": data_loader(by_pillow, count, rows)} if torch else {}
    if spdl:
        found["SPDL with Pillow"] = functools.partial(_spdl_epoch, by_pillow, count, rows)
        # `spdl.io` is a separate distribution, which Bazel keeps outside its parent package's folder.
        parent = importlib.import_module("spdl")
        parent.__path__ = pkgutil.extend_path(parent.__path__, "spdl")
        with contextlib.suppress(ImportError, OSError, RuntimeError):  # FFmpeg may be missing.
            by_ffmpeg([0])
            found["SPDL with FFmpeg"] = functools.partial(_spdl_epoch, by_ffmpeg, count, rows)
    return found


def data_loader(pixels: Callable[[list[int]], core.Array], count: int, rows: int) -> Epochs:
    """Returns epochs from persistent workers. They send uint8, a quarter of float32's bytes."""
    loader = torch.utils.data.DataLoader(
        range(count),
        rows,
        shuffle=True,
        num_workers=core.usable_cpus(),
        persistent_workers=True,
        collate_fn=lambda indices: torch.from_numpy(pixels(indices)),
    )
    return lambda: (_ranged(batch.numpy()) for batch in loader)


def _spdl_epoch(pixels: Callable[[list[int]], core.Array], count: int, rows: int) -> Iterator[Any]:
    """Makes a whole batch in each task."""
    order, cores = np.random.default_rng().permutation(count).tolist(), core.usable_cpus()
    builder = spdl_pipeline.PipelineBuilder()
    builder.add_source([order[start : start + rows] for start in range(0, count, rows)])
    builder.pipe(lambda indices: _ranged(pixels(indices)), concurrency=cores)
    pipeline = builder.add_sink(2).build(num_threads=cores)
    with pipeline.auto_stop():
        yield from pipeline


def write_tar(files: list[bytes], folder: str) -> None:
    """Makes the archive that `turboloader` reads, in an existing folder."""
    with tarfile.open(os.path.join(folder, "images.tar"), "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, content in enumerate(files):
            member = tarfile.TarInfo(f"{number}.jpg")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def turboloader(recipe: Recipe, folder: str, rows: int) -> Epochs:
    """Returns epochs of its fused path. That has no central crop, so "eval" resizes the whole image."""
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


def dali(recipe: Recipe, folder: str, rows: int) -> Epochs:
    """Returns epochs of DALI's pipeline without a GPU, on the folder of `write_files`."""
    fn, names = nvidia.fn, os.listdir(folder)

    def graph() -> Any:
        files, _ = fn.readers.file(file_root=folder, files=names, shuffle_after_epoch=True)
        if recipe == "eval":
            images = fn.resize(fn.decoders.image(files), resize_shorter=256, antialias=False)
        else:
            images = fn.decoders.image_random_crop(files, random_area=[0.05, 1], num_attempts=100)
            images = fn.resize(images, size=[224, 224], antialias=False)
        flips = fn.random.coin_flip(probability=0 if recipe == "eval" else 0.5)
        return fn.crop_mirror_normalize(
            images, crop=[224, 224], mirror=flips, mean=127.5, std=127.5
        )

    options = {"batch_size": rows, "num_threads": core.usable_cpus(), "device_id": None}
    pipeline = nvidia.pipeline_def(graph, **options)()
    return lambda: (
        {"image": np.asarray(pipeline.run()[0].as_tensor())} for _ in range(len(names) // rows)
    )
