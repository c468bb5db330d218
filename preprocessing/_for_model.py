"""Builds the steps that a checkpoint expects, from timm's or Hugging Face's configuration."""

import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from feedline import core, storage
from feedline.preprocessing._preprocess import Preprocess, preprocess

Config: TypeAlias = dict[str, Any]

_FILTERS = ["nearest", "lanczos3", "bilinear", "bicubic", "area"]  # By Pillow's numbers.
_TIMM_FILTERS = ["nearest", "lanczos", "bilinear", "bicubic", "box"]
_TIMM: Config = {"input_size": (3, 224, 224), "interpolation": "bicubic", "crop_pct": 0.875}
_TIMM |= {"crop_mode": "center", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_TIMM_IGNORED = """url file state_dict hf_hub_id hf_hub_filename source architecture tag custom_load
    test_input_size min_input_size fixed_input_size test_crop_pct num_classes num_features labels
    label_offset label_names label_descriptions pool_size test_pool_size first_conv classifier license
    description origin_url paper_name paper_ids notes"""

# The defaults of the classes in transformers 5, where they differ from `_USUAL`.
_USUAL: Config = {"size": (224, 224), "default_to_square": True, "do_center_crop": False}
_USUAL |= {"resample": 3, "image_mean": 0.5, "image_std": 0.5}
_USUAL |= {"do_rescale": True, "do_normalize": True}
_OPENAI: Config = {"image_mean": (0.48145466, 0.4578275, 0.40821073)}
_OPENAI |= {"image_std": (0.26862954, 0.26130258, 0.27577711)}
_CROP = {"do_center_crop": True, "crop_size": 224}
_CLIP = {"size": {"shortest_edge": 224}, "default_to_square": False, **_CROP, **_OPENAI}
_PROCESSORS: dict[str, Config] = {
    "Beit": {"crop_size": 224},
    "Bit": _CLIP,
    "Blip": {"size": (384, 384), **_OPENAI},
    "CLIP": _CLIP,
    "ConvNext": {"size": {"shortest_edge": 384}, "default_to_square": False, "crop_pct": 0.875},
    "DeiT": {"size": (256, 256), **_CROP},
    "Siglip": {"default_to_square": False},
    "ViT": {"resample": 2},
}
_MODEL_TYPES = {name.lower(): name for name in _PROCESSORS} | {"resnet": "ConvNext", "swin": "ViT"}
_FIXED: Config = {"do_resize": True, "do_pad": False, "rescale_factor": 1 / 255}
_FIXED |= {"data_format": "channels_first"}
_IGNORED = """image_processor_type feature_extractor_type processor_class _valid_processor_keys
    crop_size do_convert_rgb do_reduce_labels reduce_labels"""


def for_model(config: Mapping[str, Any] | storage.Path, train: bool = False) -> Preprocess:
    """Returns the steps that turn the files under "image" into a checkpoint's exact inputs.

    The inputs are float32, with the channels first. They equal those of timm's `create_transform`, or
    of transformers' Pillow backend, for an image that Pillow 13 has converted to RGB. The last two steps
    normalise and transpose, and `str` of the result is a string for `preprocess`.

    Args:
        config: timm's `pretrained_cfg` or `config.json`, or Hugging Face's `preprocessor_config.json`
            for Beit, Bit, Blip, CLIP, ConvNext, DeiT, Siglip or ViT. A dict, a file or its folder.
        train: Whether to take a random resized crop and a random flip, in place of the usual view.

    Raises:
        FeedlineError: A processor or a setting is unknown, or cannot be reproduced.
    """
    config = dict(config) if isinstance(config, Mapping) else _read(storage.as_path(config))
    is_timm = "pretrained_cfg" in config or "input_size" in config
    size, method, view, scaling = (_timm if is_timm else _hugging_face)(config)
    view = f"random_resized_crop({size}, method={method!r})|flip_lr" if train else view
    return preprocess(f"decode|{view}|{scaling}|channels_first", like="torchvision")


def _read(path: str) -> Config:
    """Reads a configuration, and adds the model's type, which an old file needs to imply its class."""
    if storage.kind(path) == "folder":
        names = ["preprocessor_config.json", "processor_config.json", "config.json"]
        files = [storage.join(path, name) for name in names]
        nested = storage.kind(files[1]) and _json(files[1]).get("image_processor")
        path = files[1] if nested else files[0] if storage.kind(files[0]) else files[2]
    config = dict((whole := _json(path)).get("image_processor", whole))
    model = storage.join(storage.parent(path), "config.json")
    if not _class_of(config) and "architecture" not in config and storage.kind(model):
        kind = _json(model).get("model_type")
        config["image_processor_type"] = _MODEL_TYPES.get(str(kind), kind)
    return config


def _json(path: str) -> Config:
    content = storage.read_bytes(path, 1 << 26)
    try:
        return {**json.loads(content)}
    except (ValueError, TypeError, RecursionError) as error:
        raise core.DataError(f"{path} does not hold a JSON object: {error}.") from None


def _class_of(config: Config) -> str:
    name = config.get("image_processor_type") or config.get("feature_extractor_type") or ""
    return re.sub("(ImageProcessor(Fast|Pil)?|FeatureExtractor)$", "", str(name))


def _filled(config: Config, defaults: Config, ignored: str) -> Config:
    """Returns the configuration with its defaults, and refuses any other setting that has a value."""
    given = [key for key in config if config[key] is not None and key not in ignored.split()]
    core.check_keywords(given, [*defaults], "for_model cannot reproduce the setting")
    return defaults | config


def _timm(config: Config) -> tuple[Any, str, str, str]:
    """Returns the input's size, the filter, the steps that make the usual view, and the scaling step."""
    built = config.get("model_args") or {}
    given = {key: value for key, value in config.get("pretrained_cfg", config).items() if value}
    config = _filled(given, _TIMM, _TIMM_IGNORED)
    if not isinstance(shape := config["input_size"], list | tuple) or shape[0] != 3:
        raise core.ArgumentError(f"input_size must be (3, height, width), not {shape!r}.")
    core.check_choice("crop_mode", mode := config["crop_mode"], ["center", "squash", "border"])
    core.check_choice("interpolation", config["interpolation"], _TIMM_FILTERS)
    method = _FILTERS[_TIMM_FILTERS.index(config["interpolation"])]
    size, mean = _sides("input_size", shape[1:]), _numbers(config, "mean")
    if built.get("in_chans", 3) != 3 or _sides("img_size", built.get("img_size") or size) != size:
        raise core.ArgumentError(f"The model_args {built} contradict the input_size {shape}.")
    scaled = tuple(int(x / core.as_number("crop_pct", config["crop_pct"], 0.01)) for x in size)
    view = f"resize({scaled}, {method!r})|central_crop({size})"
    if mode == "center":
        if scaled[0] != scaled[1]:
            raise core.ArgumentError(f"crop_mode 'center' needs a square input_size, not {shape}.")
        view = f"resize_small({scaled[0]}, {method!r})|central_crop({size})"
    elif mode == "border":  # The crop pads with 0, so the colour is subtracted and added again.
        fill = [round(255 * x) for x in mean]
        view = f"resize_to_fit({scaled}, {method!r})|vgg_value_range({fill}, 1)"
        view += f"|central_crop({size})|vgg_value_range({[-x for x in fill]}, 255)"
    return size, method, view, f"normalize({mean}, {_numbers(config, 'std')})"


def _hugging_face(config: Config) -> tuple[Any, str, str, str]:
    """Returns the same as `_timm`. Its crops are like TensorFlow's, which round the offset down."""
    if (name := _class_of(config)) not in _PROCESSORS:
        raise core.ArgumentError(
            f"image_processor_type must be that of {', '.join(_PROCESSORS)}, not {name or None!r}. If "
            "the configuration names none, add it, or pass the folder that also has config.json."
        )
    config = _filled(config, _USUAL | _PROCESSORS[name] | _FIXED, _IGNORED)
    for key, value in _FIXED.items():
        core.check_choice(key, config[key] or False, [value])
    method = _FILTERS[core.as_integer("resample", config["resample"], 0, len(_FILTERS) - 1)]
    by_shorter = isinstance(size := config["size"], int) and not config["default_to_square"]
    if isinstance(size, Mapping) and [*size] == ["shortest_edge"]:
        by_shorter, size = True, size["shortest_edge"]
    size = _sides("size", size)
    view = f"resize({size}, {method!r})"
    if name == "ConvNext" and not by_shorter:
        raise core.ArgumentError(f"ConvNext's size must be a shortest_edge, not {size}.")
    if name == "ConvNext" and size[0] < 384:
        side = int(size[0] / core.as_number("crop_pct", config["crop_pct"], 0.01, 1))
        view = f"resize_small({side}, {method!r})|central_crop({size}, like='tensorflow')"
    elif name != "ConvNext" and by_shorter:
        view = f"resize_small({size[0]}, {method!r})"
    if config["do_center_crop"]:
        if (crop := _sides("crop_size", config.get("crop_size")))[0] > size[0] or crop[1] > size[1]:
            raise core.ArgumentError(f"crop_size must lie within the size {size}, but is {crop}.")
        size, view = crop, f"{view}|central_crop({crop}, like='tensorflow')"
    step = "normalize" if config["do_rescale"] else "vgg_value_range"
    config |= {} if config["do_normalize"] else {"image_mean": 0, "image_std": 1}
    mean, std = _numbers(config, "image_mean"), _numbers(config, "image_std")
    return size, method, view, f"{step}({mean}, {std})"


def _sides(name: str, size: Any) -> tuple[int, ...]:
    if isinstance(size, Mapping) and {*size} == {"height", "width"}:
        size = size["height"], size["width"]
    sides = size if isinstance(size, list | tuple) and len(size) == 2 else (size, size)
    return tuple(core.as_integer(f"A side of {name}", side, 1) for side in sides)


def _numbers(config: Config, key: str) -> list[float]:
    values = config[key] if isinstance(config[key], list | tuple) else [config[key]] * 3
    return [core.as_number(key, value) for value in values]
