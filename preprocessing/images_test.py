"""The image steps against TensorFlow's ops: fused and unfused, on each instruction set."""

import numpy as np
import pytest

from feedline import images
from feedline.preprocessing import preprocess
from feedline.tools.testing import assert_same, image_cases, python
from feedline.tools.testing.pictures import JPEGS, jpeg, picture
from feedline.tools.workloads import tf_steps as t

tf = t.tf


def test_every_instruction_set_gives_tensorflows_bits(tmp_path):
    refusal = python(
        "import pytest; print(pytest.raises(ValueError, __import__, 'feedline.images').value)",
        FEEDLINE_ISA="?",
    )
    names = refusal.partition("offers ")[2].partition(".")[0].split(", ")
    assert len(names) > 1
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
