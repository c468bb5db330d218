"""The image steps against TensorFlow's ops: fused and unfused, on each instruction set."""

import math

import numpy as np
import pytest

from feedline import images
from feedline.pipeline import BatchInfo, _native
from feedline.preprocessing import preprocess
from feedline.tools.testing import assert_same, image_cases, instruction_sets, python
from feedline.tools.testing.pictures import JPEGS, jpeg, picture
from feedline.tools.workloads import tf_steps as t

tf = t.tf


def test_every_instruction_set_gives_tensorflows_bits(tmp_path):
    names = instruction_sets()
    cases, random = image_cases.Cases(), []
    for name in names:
        python(image_cases.RUN, cases.write(tmp_path / "cases"), tmp_path / name, FEEDLINE_ISA=name)
        random.append(cases.check(tmp_path / name))
    assert_same(random, random[:1] * len(names))


@pytest.mark.parametrize("kind", JPEGS)
def test_the_training_recipe_is_tensorflows_on_the_box_that_it_drew(kind):
    size, rows = (120, 160), 20
    batch = {"image": np.array([jpeg(kind, size)] * rows, object)}
    found = preprocess("decode_jpeg_and_inception_crop(48)|flip_lr|value_range")(batch, seed=1)[
        "image"
    ]
    places = np.stack([np.moveaxis(np.indices(size), 0, 2)] * rows)
    boxes = preprocess("inception_crop|flip_lr")({"image": places}, seed=1)["image"]
    for image, box in zip(found, boxes, strict=True):
        y, x = box.min(axis=(0, 1))
        expected = t.resize(
            tf.io.decode_and_crop_jpeg(batch["image"][0], (y, x, *box.shape[:2]), 3), 48
        )
        assert_same(image, t.value_range(expected).numpy()[:, :: 1 if box[0, 0, 1] == x else -1])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint16, np.float64])
def test_other_dtypes(dtype):
    mask = (picture(20, 31, 2).astype(dtype) * 97)[None]
    steps = "resize((40, 9), 'nearest')|central_crop(9)|resize(13, 'bicubic')|pad_to_shape((14, 15, 2), 300)"
    expected = t.resize(
        t.central_crop(t.resize(tf.constant(mask[0]), (40, 9), "nearest"), 9, 9), 13, "bicubic"
    )
    expected = tf.pad(expected, [(0, 1), (0, 2), (0, 0)], constant_values=300)
    assert_same(preprocess(steps)({"image": mask})["image"][0], expected.numpy())
    found = preprocess("value_range|channels_first")({"image": mask})["image"][0]
    assert_same(found, np.moveaxis(t.value_range(mask[0]).numpy(), 2, 0))


@pytest.mark.parametrize("magnitude", [0, 5, 10, 15, 20])
@pytest.mark.parametrize("size", [(224, 224), (97, 130)])
def test_randaug_draws_each_of_tensorflows_operations_equally_often(magnitude, size):
    image = images.decode(jpeg("4:4:4", size)) // 2 + np.uint8([9, 40, 70])
    image[image == 128] = 129
    shares = {}
    for sign in (1.0, -1.0):
        for name, operation in t.augmentations(
            tf.constant(image), magnitude, tf.constant(sign)
        ).items():
            if name != "Cutout" or not magnitude:
                key = operation().numpy().tobytes()
                shares[key] = shares.get(key, 0) + 1 / 32
    rows = 1600
    batch = {"image": np.broadcast_to(image, (rows, *image.shape))}
    counts, centres, reach = dict.fromkeys(shares, 0), [], int(magnitude * 4)
    for found in preprocess(f"randaug(1, {magnitude})")(batch, seed=0)["image"]:
        if found.tobytes() in counts:
            counts[found.tobytes()] += 1
            continue
        grey = np.argwhere((found == 128).all(axis=2))
        first, last = grey.min(axis=0), grey.max(axis=0)
        # Where the square covers a whole side, any centre near the middle gives the same.
        whole = (first == 0) & (last + 1 == size)
        centres.append(
            np.where(
                whole, np.array(size) // 2, np.where(first > 0, first + reach, last + 1 - reach)
            )
        )
        assert_same(found, t.cutout(tf.constant(image), reach, *centres[-1].tolist()).numpy())
    for count, share in [
        *zip(counts.values(), shares.values(), strict=True),
        (len(centres), bool(magnitude) / 16),
    ]:
        assert abs(count - rows * share) <= 4 * (rows * share) ** 0.5
    if centres:
        np.testing.assert_allclose(np.mean(centres, axis=0) / size, 0.5, atol=0.12)


def between(seed, stream, draw, low, high):
    """Returns that draw of a random operation, as core/random.h makes it."""
    bits = _native.derive_key(_native.derive_key(seed, stream), draw)
    return low + (bits >> 11) * 2**-53 * (high - low)


def window(seed, stream, scale, ratio):
    area = between(seed, stream, 0, *scale)
    stretch = math.exp(between(seed, stream, 1, *map(math.log, ratio)))
    height, width = min(math.sqrt(area / stretch), 1), min(math.sqrt(area * stretch), 1)
    top, left = between(seed, stream, 2, 0, 1 - height), between(seed, stream, 3, 0, 1 - width)
    return np.float32([top, left, top + height, left + width])


def with_seeds(steps, batch):
    rows = np.arange(len(batch))
    info = BatchInfo(0, rows, rows, 0, lambda _: rows)
    return zip(preprocess(steps)({"image": batch}, info)["image"], info.seeds.tolist(), strict=True)


COLOURS = {
    "random_brightness(0.3)": ("brightness", -0.3, 0.3),
    "random_contrast(0.5, 1.6)": ("contrast", 0.5, 1.6),
    "random_saturation(0.2, 1.8)": ("saturation", 0.2, 1.8),
    "random_hue(0.5)": ("hue", -0.5, 0.5),
}


def retouched(image, step, seed, stream):
    if step not in COLOURS:
        return t.zoom(image, window(seed, stream, (0.3, 1), (0.7, 1.4)))
    what, low, high = COLOURS[step]
    return t.adjust(image, what, between(seed, stream, 0, low, high))


@pytest.mark.parametrize("size", [(256, 256), (37, 61), (33, 31), (1, 19), (9, 1), (1, 1)])
def test_zooms_and_colours_are_tensorflows_for_the_same_draws(size):
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 256, (*size, 3), np.uint8)
    # Few levels give many greys, and ties between channels.
    batch = np.stack([noise, noise // 64 * 85, picture(*size, 3)] * 2)
    steps = ["random_zoom((0.3, 1), (0.7, 1.4))", *COLOURS]
    for chain in [steps, *([step] for step in steps), rng.permutation(steps * 2).tolist()]:
        text = "|".join(chain)
        results = [
            with_seeds(s, batch) for s in (f"to_float|{text}", f"to_float|{text}|to_uint8", text)
        ]
        for image, (floats, seed), (bytes_, _), (direct, _) in zip(batch, *results, strict=True):
            expected, quantized = t.to_float(image), image
            for stream, step in enumerate(chain):
                expected = retouched(expected, step, seed, stream)
                quantized = t.to_uint8(retouched(t.to_float(quantized), step, seed, stream))
            assert_same(floats, expected.numpy(), text)
            assert_same(bytes_, t.to_uint8(expected).numpy(), text)
            assert_same(direct, quantized.numpy(), text)


@pytest.mark.parametrize("step", ["random_zoom((0.3, 1), (0.7, 1.4))", *COLOURS])
def test_floats_outside_the_unit_range_and_other_numbers_of_channels(step):
    for channels in [3] if "hue" in step or "saturation" in step else [1, 3, 4]:
        batch = (
            np.random.default_rng(0).uniform(-0.5, 1.5, (3, 20, 27, channels)).astype(np.float32)
        )
        for image, (found, seed) in zip(batch, with_seeds(step, batch), strict=True):
            assert_same(found, retouched(tf.constant(image), step, seed, 0).numpy())


def test_hues_a_hair_from_red():
    image = np.float32([[[0.9, 0.2, 0.2 + gap] for gap in np.linspace(-2e-7, 2e-7, 41)]])
    for step in COLOURS:
        for found, seed in with_seeds(step, image[None]):
            assert_same(found, retouched(tf.constant(image), step, seed, 0).numpy(), step)


def test_a_zoom_that_rounding_pushes_off_the_image_gives_tensorflows_black_edge():
    batch, scale = np.ones((300, 12, 23, 1), np.float32), (0.9999995, 1)
    black = 0
    for found, seed in with_seeds(f"random_zoom({scale}, (1, 1))", batch):
        assert_same(found, t.zoom(batch[0], window(seed, 0, scale, (1, 1))).numpy())
        black += not found.all()
    assert black


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.float32, np.float64])
def test_conversions(dtype):
    image = (
        (np.arange(-30, 300) * (1 if dtype == np.uint8 else 0.004 if dtype(0.5) else 97))
        .astype(np.float64 if dtype(0.5) else np.int64)
        .astype(dtype)
        .reshape(10, 11, 3)
    )
    for steps, expected in (
        ("to_float", t.to_float(image)),
        ("to_float|to_uint8", t.to_uint8(t.to_float(image))),
    ):
        assert_same(preprocess(steps)({"image": image[None]})["image"][0], expected.numpy())


@pytest.mark.parametrize("before", [(256, 256), (480, 640), (256, 300), (100, 131)])
def test_octos_resize(before):
    # Black beside white gives the greatest overshoot.
    noise = np.random.default_rng(0).integers(0, 256, (*before, 3), np.uint8)
    batch = np.stack([noise, noise // 128 * 255, picture(*before, 3)])
    found = preprocess("resize(256, 'lanczos3', antialias=True, rounded=True)")({"image": batch})
    assert_same(found["image"], t.rounded_resize(batch, (256, 256)).numpy())


def test_rounding_takes_halves_to_even():
    for dtype in (np.uint8, np.int32):
        image = np.array([0, 1, 1, 2, 2, 3], dtype).reshape(1, 1, 6, 1)
        found = preprocess("resize((1, 3), rounded=True)")({"image": image})["image"]
        assert_same(found.ravel(), np.array([0, 2, 2], dtype))
