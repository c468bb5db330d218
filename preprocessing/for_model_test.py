"""`for_model`, against timm's `create_transform` and transformers' Pillow processors."""

import dataclasses
import io
import json
import pickle
import random

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from feedline import core
from feedline.preprocessing import for_model, preprocess
from feedline.tools.testing import assert_same, pictures
from feedline.tools.workloads.real_torchvision import timm_data, torch

# isort: split
# These import torchvision, which must come from real_torchvision first.
import timm
import transformers

SIZES = np.random.default_rng(0).integers(20, 300, (2 * len(pictures.JPEGS), 2)).tolist()
FILES = [
    pictures.jpeg(kind, (*size,)) for kind, size in zip([*pictures.JPEGS] * 2, SIZES, strict=True)
]
FILES += [pictures.saved(mode, "PNG") for mode in ("RGBA", "P", "L")]
PHOTOS = [Image.open(io.BytesIO(file)).convert("RGB") for file in FILES]
CLASSES = ["Beit", "Bit", "Blip", "CLIP", "ConvNext", "DeiT", "Siglip", "ViT"]
VIT = {"image_processor_type": "ViTImageProcessor"}
TIMM = {"input_size": (3, 32, 32)}


def assert_gives(steps, reference):
    for file, photo in zip(FILES, PHOTOS, strict=True):
        found = steps({"image": core.object_array([file])})["image"][0]
        assert_same(found, np.asarray(reference(photo), np.float32))


def of_timm(config, **options):
    return timm_data.create_transform(**timm_data.resolve_data_config({}, config), **options)


def of_transformers(processor):
    assert processor.backend == "pil"
    return lambda photo: processor(photo)["pixel_values"][0]


def processor_of(name, **config):
    return getattr(transformers, f"{name}ImageProcessorPil").from_dict(config)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize(
    "config",
    [
        {"input_size": [3, 224, 224], "crop_pct": 0.95},
        {"input_size": (3, 33, 33), "interpolation": "bilinear", "crop_pct": None},
        {**TIMM, "interpolation": "lanczos", "crop_pct": 1, "mean": (0.5,) * 3, "std": (0.5,) * 3},
        {**TIMM, "interpolation": "nearest", "crop_pct": 1.15},
        {**TIMM, "interpolation": "box", "mean": (0, 0, 0), "std": (1, 1, 1)},
    ],
)
def test_the_inputs_are_timms(config, crop_mode):
    config = config | {"crop_mode": crop_mode}
    assert_gives(for_model(config), of_timm(config))


@pytest.mark.parametrize("crop_mode", ["squash", "border"])
def test_timms_input_need_not_be_square(crop_mode):
    config = {"input_size": (3, 48, 31), "crop_mode": crop_mode}
    assert_gives(for_model(config), of_timm(config))


def test_every_configuration_that_timm_ships_is_taken():
    for name in timm.list_pretrained():
        assert for_model(dataclasses.asdict(timm.get_pretrained_cfg(name))).steps


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize(
    "config",
    [
        {},
        {"size": 43, "crop_size": 32, "do_center_crop": True, "resample": 2},
        {"size": {"shortest_edge": 35}, "do_center_crop": False, "do_normalize": False},
        {"size": 40, "crop_size": {"height": 21, "width": 33}, "do_rescale": False, "resample": 1},
        {"size": 30, "do_center_crop": None, "do_normalize": None, "do_pad": None, "device": None},
        {"size": 227, "default_to_square": False, "image_mean": [0.1, 0.2, 0.3], "image_std": 2},
    ],
)
def test_the_inputs_are_those_of_transformers(name, config):
    processor = processor_of(name, **config)
    steps = for_model(config | {"image_processor_type": f"{name}ImageProcessor"})
    assert_gives(steps, of_transformers(processor))
    assert str(for_model(json.loads(processor.to_json_string()))) == str(steps)


@pytest.mark.parametrize("model_type", [*map(str.lower, CLASSES), "resnet", "swin"])
def test_an_old_file_takes_its_class_from_the_model(model_type, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (file := tmp_path / "preprocessor_config.json").write_text('{"size": 40, "crop_size": 33}')
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    assert_gives(for_model(tmp_path), of_transformers(processor))
    assert str(for_model(str(file))) == str(for_model(tmp_path))


def test_a_folder_gives_the_file_that_transformers_reads(tmp_path):
    old = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 40, "crop_pct": 0.9}
    for name, content in [
        ("preprocessor_config.json", old),
        ("processor_config.json", {"patch_size": 14}),
        ("processor_config.json", {"image_processor": VIT | {"size": 24}}),
    ]:
        (tmp_path / name).write_text(json.dumps(content))
        processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
        assert_gives(for_model(tmp_path), of_transformers(processor))


def test_a_folder_that_timm_saved(tmp_path):
    model = timm.create_model("test_resnet")
    timm.models.save_for_hf(model, tmp_path)
    for config in (tmp_path, tmp_path / "config.json", model.pretrained_cfg):
        assert_gives(for_model(config), of_timm(model.pretrained_cfg))


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(
    "config",
    [TIMM, TIMM | {"crop_mode": "border"}, {"image_processor_type": "BitImageProcessorFast"}],
)
def test_the_printed_steps_and_a_copy_give_the_same(config, train):
    steps, batch = for_model(config, train), {"image": core.object_array(FILES)}
    for copy in (preprocess(str(steps)), pickle.loads(pickle.dumps(steps))):
        assert_same(copy(batch, seed=1), steps(batch, seed=1))


def test_training_is_timms_crop_and_flip():
    random.seed(0), torch.manual_seed(0)
    theirs = of_timm(TIMM, is_training=True, color_jitter=None)
    expected = np.stack([theirs(PHOTOS[0]) for _ in range(500)])
    found = for_model(TIMM, train=True)({"image": core.object_array(FILES[:1] * 500)}, seed=0)[
        "image"
    ]
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    for y, x in [(1, 1), (16, 16), (30, 5), (5, 30)]:
        assert stats.ks_2samp(found[:, 0, y, x], expected[:, 0, y, x], method="asymp").pvalue > 1e-4


@pytest.mark.parametrize("name", CLASSES)
def test_training_has_the_processors_size_and_scale(name):
    file = io.BytesIO()
    (plain := Image.new("RGB", (50, 40), (10, 120, 250))).save(file, "PNG")
    steps = for_model({"image_processor_type": f"{name}ImageProcessor"}, train=True)
    found = steps({"image": core.object_array([file.getvalue()])}, seed=0)["image"][0]
    assert_same(found, of_transformers(processor_of(name))(plain))


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"size": 224}, "image_processor_type"),
        ({"image_processor_type": "DetrImageProcessor"}, "Detr"),
        (VIT | {"do_flip_channel_order": True}, "do_flip_channel_order"),
        (VIT | {"auto_map": {"AutoImageProcessor": "own.Class"}}, "auto_map"),
        (VIT | {"crop_pct": 0.9}, "crop_pct"),
        (VIT | {"do_pad": True}, "do_pad"),
        (VIT | {"do_resize": False}, "do_resize"),
        (VIT | {"rescale_factor": 1 / 127.5}, "rescale_factor"),
        (VIT | {"resample": 5}, "resample"),
        (VIT | {"size": {"shortest_edge": 800, "longest_edge": 1333}}, "longest_edge"),
        (VIT | {"do_center_crop": True}, "crop_size"),
        (VIT | {"do_center_crop": True, "crop_size": 225}, "crop_size"),
        (VIT | {"image_mean": "0)|flip_lr("}, "image_mean"),
        ({"image_processor_type": "ConvNextImageProcessor", "size": [8, 8]}, "shortest_edge"),
        (TIMM | {"crop_border_pixels": 4}, "crop_border_pixels"),
        (TIMM | {"crop_mode": "rrc"}, "crop_mode"),
        (TIMM | {"interpolation": "random"}, "interpolation"),
        ({"input_size": (1, 32, 32)}, "input_size"),
        ({"input_size": 32}, "input_size"),
        ({"input_size": (3, 32, 48)}, "square input_size"),
        ({"pretrained_cfg": TIMM, "model_args": {"img_size": 64}}, "img_size"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(config, named):
    with pytest.raises(core.FeedlineError, match=named):
        for_model(config)


@pytest.mark.parametrize("content", [None, b"", b"[1]", b"\xff{"])
def test_a_missing_or_damaged_file_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(core.FeedlineError, match=r"config\.json"):
        for_model(tmp_path)
