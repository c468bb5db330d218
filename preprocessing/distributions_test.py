"""What the random steps draw, against TensorFlow's ops."""

import math

import numpy as np
import pytest

from feedline.preprocessing import preprocess
from feedline.tools.workloads import tf_steps as t

tf = t.tf
ROWS = 6000


def boxes(steps, size):
    """Returns the (y, x, height, width) of each draw, from an image that holds its own coordinates."""
    y, x = np.indices(size)
    image = np.uint8(np.stack([y, x], axis=2))
    crops = preprocess(steps)({"image": np.broadcast_to(image, (ROWS, *image.shape))}, seed=0)[
        "image"
    ]
    return np.array([[*crop[0, 0].tolist(), *crop.shape[:2]] for crop in crops])


def drawn(function):
    tf.random.set_seed(0)
    return np.concatenate([*tf.data.Dataset.range(ROWS).map(lambda _: function()).batch(ROWS)])


def assert_same_distribution(ours, theirs):
    """A Kolmogorov-Smirnov test at the level 1e-5."""
    values = np.union1d(ours, theirs)
    below = [np.searchsorted(np.sort(each), values, "right") / ROWS for each in (ours, theirs)]
    assert np.abs(below[0] - below[1]).max() < 2.47 * math.sqrt(2 / ROWS)


def assert_alike(found, expected):
    """Compares boxes: each column, the area and the ratio."""

    def measures(b):
        return [*b.T, b[:, 2] * b[:, 3], b[:, 3] / b[:, 2]]

    for ours, theirs in zip(measures(found), measures(expected), strict=True):
        assert_same_distribution(ours, theirs)


@pytest.mark.parametrize("size", [(75, 100), (100, 30), (8, 9), (2, 200)])
@pytest.mark.parametrize("area", [(5, 100), (60, 90)])
def test_inception_crop(size, area):
    expected = drawn(lambda: t.inception_box((*size, 3), np.divide(area, 100).tolist()))
    assert_alike(boxes(f"inception_crop(None, {area[0]}, {area[1]})", size), expected)


@pytest.mark.parametrize(("scale", "ratio"), [((0.8, 1.0), (0.9, 1.1)), ((0.1, 0.9), (0.3, 4.0))])
def test_random_zoom(scale, ratio):
    rng = np.random.default_rng(0)
    area, stretch = rng.uniform(*scale, ROWS), np.exp(rng.uniform(*np.log(ratio), ROWS))
    sides = np.sqrt(np.c_[area / stretch, area * stretch]).clip(max=1)
    corners = np.float32(np.moveaxis(np.indices((2, 2)), 0, 2))
    batch = {"image": np.broadcast_to(corners, (ROWS, 2, 2, 2))}
    found = preprocess(f"random_zoom({scale}, {ratio})")(batch, seed=0)["image"]
    first, last = found[:, 0, 0], found[:, 1, 1]
    assert_alike(np.c_[first, last - first], np.c_[rng.uniform(0, 1 - sides), sides])


def test_colour_steps_draw_uniformly_and_independently():
    steps = {
        "brightness": ((0.2,), 0),
        "contrast": ((0.5, 1.5), 0),
        "saturation": ((0.5, 1.5), 2),
        "hue": ((0.05,), 1),
    }
    image = np.float32([[[0.7, 0.5, 0.3], [0.3, 0.4, 0.5]]])
    text = "|".join(
        f"random_{k}({', '.join(map(str, a))}, key={k!r})" for k, (a, _) in steps.items()
    )
    batch = dict.fromkeys(steps, np.broadcast_to(image, (ROWS, *image.shape)))
    found = preprocess(text)(batch, seed=0)
    ours = [found[name][:, 0, 0, channel] for name, (_, channel) in steps.items()]
    theirs = [
        drawn(
            lambda n=name, a=bounds, c=channel: getattr(tf.image, f"random_{n}")(image, *a)[0, 0, c]
        )
        for name, (bounds, channel) in steps.items()
    ]
    for pair in zip(ours, theirs, strict=True):
        assert_same_distribution(*pair)
    assert np.abs(np.corrcoef(ours) - np.eye(4)).max() < 0.06


def test_random_crop():
    coordinates = np.moveaxis(np.indices((9, 12)), 0, 2)
    corners = drawn(lambda: tf.image.random_crop(coordinates, (5, 4, 2))[0, 0])
    found = boxes("random_crop((5, 4))", (9, 12))
    assert_alike(found, np.c_[corners, found[:, 2:]])
    assert len(np.unique(found, axis=0)) == 5 * 9


def test_flips_are_fair_and_independent_of_each_other():
    image = np.broadcast_to(np.uint8([[[0], [1]]]), (ROWS, 1, 2, 1))
    found = preprocess("flip_lr(key='a')|flip_lr(key='b')")({"a": image, "b": image}, seed=0)
    expected = drawn(lambda: tf.image.random_flip_left_right(image[0])[0, 0, 0]).mean()
    a, b = (found[key][:, 0, 0, 0] for key in "ab")
    np.testing.assert_allclose([a.mean(), b.mean(), (a == b).mean()], expected, atol=0.04)


@pytest.mark.parametrize("size", [(75, 100), (200, 9)])
def test_random_resized_crop_follows_the_rule_that_torchvision_documents(size):
    rng, (height, width) = np.random.default_rng(0), size

    def box():
        for _ in range(10):
            area, ratio = rng.uniform(0.08, 1) * height * width, (4 / 3) ** rng.uniform(-1, 1)
            h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < h <= height and 0 < w <= width:
                return rng.integers(height - h + 1), rng.integers(width - w + 1), h, w
        return (height - round(width / 0.75)) // 2, 0, round(width / 0.75), width

    image = np.uint8(np.moveaxis(np.indices(size), 0, 2))
    steps = preprocess(f"random_resized_crop({size}, method='nearest')")
    crops = steps({"image": np.broadcast_to(image, (ROWS, *image.shape))}, seed=0)["image"]
    first, last = crops[:, 0, 0].astype(int), crops[:, -1, -1].astype(int)
    assert_alike(np.c_[first, last - first + 1], np.array([box() for _ in range(ROWS)]))


@pytest.mark.parametrize("n", ["single", 2, [1, 3]])
def test_choice(n):
    def theirs():
        count = (
            {"single": 1}.get(str(n), n)
            if not isinstance(n, list)
            else tf.random.uniform([], 1, 4, tf.int32)
        )
        return tf.reduce_sum(2 ** tf.random.shuffle(tf.range(4))[:count])

    items = np.tile(2 ** np.arange(4), (ROWS, 1))
    found = preprocess(f"choice({n!r}, ['a', 'b'])")({"a": items, "b": -items}, seed=0)
    assert all(
        np.all(a == -b) and np.all(np.diff(np.ravel(a)) > 0)
        for a, b in zip(*found.values(), strict=True)
    )
    counts = [
        np.bincount(each, minlength=16)
        for each in ([np.sum(row) for row in found["a"]], drawn(theirs))
    ]
    assert (np.abs(counts[0] - counts[1]) <= 4 * np.sqrt(counts[0] + counts[1])).all()
