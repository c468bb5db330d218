"""The pixels and the draws of PyTorch's recipes, against Pillow, torchvision and timm."""

import collections
import io
import pickle
import random
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps
from scipy import stats

from feedline import core, images
from feedline.preprocessing import preprocess
from feedline.tools.testing import assert_same, pictures
from feedline.tools.workloads.real_torchvision import timm_data, torch, transforms

F = transforms.functional
FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos3": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
    "area": Image.Resampling.BOX,
}
SIDES = st.integers(1, 150)
PICTURE = pictures.picture(37, 70, 3) // 2 + np.uint8([20, 60, 100])
ROWS = 3000


def ours(steps, image, rows=1, like="torchvision"):
    return preprocess(steps, like=like)({"image": core.object_array([image] * rows)}, seed=0)[
        "image"
    ]


def theirs(transform, rows=ROWS):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    return np.array([np.asarray(transform(Image.fromarray(PICTURE))) for _ in range(rows)])


def assert_alike(found, expected):
    """Compares the distributions of some pixels, and of each channel's mean, deviation and roughness."""

    def measures(x):
        x = np.float32(x)
        rough = np.abs(np.diff(x, axis=2)).mean((1, 2))
        return np.hstack(
            [x[:, 1, 1], x[:, 20, 40], x[:, -2, -9], x.mean((1, 2)), x.std((1, 2)), rough]
        ).T

    for one, other in zip(measures(found), measures(expected), strict=True):
        assert stats.ks_2samp(one, other, method="asymp").pvalue > 1e-5


@settings(max_examples=300)
@given(SIDES, SIDES, SIDES, SIDES, st.sampled_from([*FILTERS]), st.sampled_from([1, 3]))
def test_a_resize_is_pillows(height, width, new_height, new_width, method, channels):
    image = pictures.picture(height, width, channels)
    expected = Image.fromarray(image.squeeze(2) if channels == 1 else image)
    expected = np.atleast_3d(expected.resize((new_width, new_height), FILTERS[method]))
    resize = f"resize(({new_height}, {new_width}), {method!r})"
    assert_same(ours(resize, image)[0], expected)
    for flipped in ours(f"{resize}|flip_lr", image, 4):
        assert np.array_equal(flipped, expected) or np.array_equal(flipped, expected[:, ::-1])


@settings(max_examples=150)
@given(SIDES, SIDES, st.integers(8, 60), st.integers(1, 70), st.sampled_from([*pictures.JPEGS]))
def test_an_evaluation_is_torchvisions(height, width, side, crop, kind):
    file = pictures.jpeg(kind, (height + 7, width + 7))
    expected = transforms.Compose(
        [
            transforms.Resize(side),
            transforms.CenterCrop(crop),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )(Image.open(io.BytesIO(file)).convert("RGB"))
    steps = f"decode|resize_small({side})|central_crop({crop})|normalize|channels_first"
    assert_same(ours(steps, file)[0], expected.numpy())


def test_black_ink_is_rounded_as_in_pillow():
    Image.fromarray(pictures.picture(30, 40, 4), "CMYK").save(file := io.BytesIO(), "JPEG")
    assert_same(ours("decode", file.getvalue())[0], np.asarray(Image.open(file).convert("RGB")))


def test_a_fitted_side_is_rounded_as_in_timm():
    expected = timm_data.transforms.ResizeKeepRatio(392, longest=1)(Image.new("RGB", (320, 100)))
    assert (
        ours("resize_to_fit(392)", np.zeros((100, 320, 3), np.uint8)).shape[2:0:-1] == expected.size
    )


def test_a_cropped_decoding_is_a_part_of_pillows_whole_image():
    file = pictures.jpeg(next(iter(pictures.JPEGS)), (90, 120))
    whole = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
    found = ours("decode_jpeg_and_inception_crop(20)", file, 30)
    assert_same(found, ours("inception_crop(20)", whole, 30))


def test_like_is_kept_by_a_copy_and_within_other_steps():
    steps = preprocess(
        "views(1, maybe(1, resize(9)))|resize(5, like='tensorflow', inkey='x', outkey='y')",
        like="torchvision",
    )
    batch = {"image": PICTURE[None], "x": PICTURE[None]}
    for copy in (
        steps,
        pickle.loads(pickle.dumps(steps)),
        preprocess("|".join(map(repr, steps.steps))),
    ):
        found = preprocess(copy)(batch, seed=0)
        assert_same(found["image"][0], ours("resize(9)", PICTURE))
        assert_same(found["y"], ours("resize(5)", PICTURE, like=None))


@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_other_dtypes_are_resized_with_the_same_filter(dtype):
    plane = Image.fromarray(np.float32(PICTURE[..., 0])).resize((20, 11), FILTERS["bicubic"])
    found = ours("resize((11, 20), 'bicubic')", PICTURE.astype(dtype))[0]
    assert found.dtype == dtype
    np.testing.assert_allclose(found[..., 0], plane, atol=1e-3 if dtype == np.float32 else 0.501)


@given(SIDES, SIDES, st.floats(0, 2.5, width=32), st.floats(0, 12, width=32))
def test_each_edit_is_pillows(height, width, factor, sigma):
    image = Image.fromarray(pixels := pictures.picture(height, width, 3))
    for steps, expected in {
        f"color_jitter(brightness=({factor}, {factor}))": F.adjust_brightness(image, factor),
        f"color_jitter(contrast=({factor}, {factor}))": F.adjust_contrast(image, factor),
        f"color_jitter(saturation=({factor}, {factor}))": F.adjust_saturation(image, factor),
        f"gaussian_blur({sigma})": image.filter(ImageFilter.GaussianBlur(sigma)),
        f"solarize({factor * 100})": ImageOps.solarize(image, factor * 100),
        "grayscale": F.rgb_to_grayscale(image, 3),
    }.items():
        assert_same(ours(steps, pixels)[0], np.asarray(expected))


@pytest.mark.parametrize("shift", [0.001, -0.3])
def test_the_hue_of_every_colour_is_pillows(shift):
    colours = np.arange(2**24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3].copy()
    expected = np.asarray(F.adjust_hue(Image.fromarray(colours), shift))
    assert np.array_equal(ours(f"color_jitter(hue=({shift}, {shift}))", colours)[0], expected)


@pytest.mark.parametrize("method", ["bicubic", "bilinear", "nearest"])
@pytest.mark.parametrize(
    "config", ["rand-m9-n1-inc1", "rand-m3-n1-p1-inc0", "rand-m17-mmax15-n1-inc1"]
)
def test_one_layer_of_randaugment_has_timms_results_and_frequencies(config, method):
    options = {"img_mean": (124, 116, 104), "interpolation": FILTERS[method]}
    expected = theirs(timm_data.rand_augment_transform(config, options), 1000)
    found = ours(f"timm_randaug({config!r}, {method!r})", PICTURE, 1000)
    counts = [collections.Counter(map(np.ndarray.tobytes, each)) for each in (found, expected)]
    assert counts[0].keys() == counts[1].keys()
    assert (
        stats.chi2_contingency([[each[key] for key in counts[0]] for each in counts]).pvalue > 1e-5
    )


@pytest.mark.parametrize(
    "config", ["rand-m9-mstd0.5-inc1", "rand-m6-n3-mstd101", "rand-m5-mstd4-p0.9"]
)
def test_randaugment_has_timms_distribution(config):
    options = {"img_mean": (124, 116, 104), "interpolation": FILTERS["bicubic"]}
    expected = theirs(timm_data.rand_augment_transform(config, options))
    assert_alike(ours(f"timm_randaug({config!r})", PICTURE, ROWS), expected)


def test_trivial_augment_has_torchvisions_results_and_distribution():
    trivial, image = transforms.TrivialAugmentWide(), Image.fromarray(PICTURE)
    possible = {
        transforms.autoaugment._apply_op(
            image, name, sign * size, trivial.interpolation, None
        ).tobytes()
        for name, (sizes, signed) in trivial._augmentation_space(31).items()
        for size in sizes.reshape(-1).tolist()
        for sign in (1, -1)[: 1 + signed]
    }
    found = ours("trivial_augment", PICTURE, 4 * ROWS)
    # torchvision's strengths are float32, which changes a few results: a shift of 16 becomes 15.
    assert len({*map(np.ndarray.tobytes, found)} ^ possible) <= 18 < len(possible) / 30
    assert_alike(found, theirs(trivial))


def test_dinos_colours_have_their_distribution():
    expected = theirs(
        transforms.Compose(
            [
                transforms.RandomVerticalFlip(),
                transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                transforms.RandomGrayscale(0.2),
                lambda x: x.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2))),
                transforms.RandomSolarize(128, 0.2),
            ]
        )
    )
    steps = (
        "flip_ud|maybe(0.8, color_jitter(0.4, 0.4, 0.2, 0.1))|maybe(0.2, grayscale())|gaussian_blur"
    )
    assert_alike(ours(f"{steps}|maybe(0.2, solarize())", PICTURE, ROWS), expected)


@pytest.mark.parametrize(("mode", "count"), [("pixel", 1), ("rand", 3), ("const", 1)])
def test_erasing_has_timms_distribution(mode, count):
    erase = timm_data.random_erasing.RandomErasing(0.7, mode=mode, max_count=count, device="cpu")
    expected = theirs(lambda image: erase(F.to_tensor(image)).permute(1, 2, 0))
    steps = f"normalize(0, 1)|random_erasing(0.7, {mode!r}, max_count={count})"
    assert_alike(ours(steps, PICTURE, ROWS), expected)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("timm_randaug('augmix-m3')", "Cannot read 'augmix'"),
        ("timm_randaug('rand-m9-t3a')", "Cannot read 't3a'"),
        ("trivial_augment(fill=(1, 2))", "red, green and blue"),
        ("color_jitter(hue=0.6)", "hue must be from 0 to 0.5"),
        ("resize(3, like='pillow')", "torchvision"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(steps, message):
    with pytest.raises(core.ArgumentError, match=message):
        preprocess(steps)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("normalize|grayscale", "before value_range or normalize"),
        ("random_erasing(1)", "after normalize"),
    ],
)
def test_an_image_of_the_wrong_dtype_is_refused(steps, message):
    with pytest.raises(images.ImageError, match=message):
        ours(steps, PICTURE)


def test_what_a_seed_draws_never_changes():
    """Resumed runs rely on it."""
    steps = (
        "follow('boxes')|ssd_crop|scale_jitter(40)|flip_ud|views(2, timm_randaug(), trivial_augment(), "
        "maybe(0.5, color_jitter(0.4, 0.4, 0.2, 0.1), gaussian_blur()), "
        "random_erasing(0.5, 'const'), outkey='v')"
    )
    batch = {"image": np.stack([PICTURE] * 32), "boxes": np.float32([[[0.2, 0.3, 0.6, 0.7]]] * 32)}
    assert zlib.crc32(np.stack(preprocess(steps)(batch, seed=0)["v"])) == 997711354
