"""Steps for images, labels, text and sound, and Keras's preprocessing layers, without TensorFlow.

`preprocess` joins preprocessing steps into a transform for a `Loader`. Each lower-case function here,
such as `resize`, returns one step, and can also be written in a string:
`preprocess("decode|resize(224)")`. The steps have big_vision's names and arguments, and give the same
values as TensorFlow. Their shapes and axes refer to one example, without the batch axis.

A step whose signature ends in `**keys` takes these keyword arguments, which say where it reads and
writes:

| Keyword | Meaning |
|---|---|
| `key` | The key to read and to overwrite. It takes precedence over the next two. |
| `inkey` | The key to read. |
| `outkey` | The key to write. |
| `present` | For image steps: the key of bools that say which images exist. An absent one gives zeros. |
| `like` | For image steps: whose pixels to give, as in `preprocess`. |

The first four may be lists of keys. A key such as `"observation/image"` refers to a value in a nested dict.
Image steps read and write `"image"` by default, and sound steps `"audio"`. An image size is one number
for a square, or `(height, width)`.

The layers (`StringLookup`, `IntegerLookup`, `TextVectorization`, `Discretization` and `Normalization`)
and `FeatureSpace` take Keras's arguments and give Keras's results, as NumPy arrays.
"""

from feedline.preprocessing._for_model import for_model
from feedline.preprocessing._preprocess import Preprocess, preprocess
from feedline.preprocessing._preprocess import decoded_keys as decoded_keys
from feedline.preprocessing._step import Step, register
from feedline.preprocessing.layers._discretization import Discretization
from feedline.preprocessing.layers._feature_space import FeatureSpace
from feedline.preprocessing.layers._lookup import IntegerLookup, StringLookup
from feedline.preprocessing.layers._saving import load_layer
from feedline.preprocessing.layers._scaling import Normalization
from feedline.preprocessing.layers._text import TextVectorization
from feedline.preprocessing.steps._choices import choice, choice_no_replacement
from feedline.preprocessing.steps._clips import sample_clip
from feedline.preprocessing.steps._combining import maybe, views
from feedline.preprocessing.steps._detection import (
    convert_boxes,
    follow,
    letterbox,
    pad_if_smaller,
    scale_jitter,
    ssd_crop,
)
from feedline.preprocessing.steps._files import read_file
from feedline.preprocessing.steps._images import (
    central_crop,
    channels_first,
    clip_value_range,
    decode,
    decode_jpeg_and_inception_crop,
    flip_lr,
    flip_ud,
    inception_crop,
    normalize,
    randaug,
    random_crop,
    random_resized_crop,
    resize,
    resize_long,
    resize_small,
    resize_to_fit,
    value_range,
    vgg_value_range,
)
from feedline.preprocessing.steps._labels import lookup, onehot
from feedline.preprocessing.steps._language import causal_lm, encode_chat, encode_text
from feedline.preprocessing.steps._lists import getidx, masked_concat, tolen
from feedline.preprocessing.steps._mixing import is_present, widen
from feedline.preprocessing.steps._mixup import mixup
from feedline.preprocessing.steps._normalization import scale_to_bounds, standardize
from feedline.preprocessing.steps._recipes import (
    color_jitter,
    gaussian_blur,
    grayscale,
    random_erasing,
    solarize,
    timm_randaug,
    trivial_augment,
)
from feedline.preprocessing.steps._retouching import (
    central_zoom,
    random_brightness,
    random_contrast,
    random_hue,
    random_saturation,
    random_zoom,
    to_float,
    to_uint8,
)
from feedline.preprocessing.steps._sound import (
    crop_or_pad,
    decode_audio,
    log_mel,
    mfcc,
    resample,
    spec_augment,
    spectrogram,
)
from feedline.preprocessing.steps._structure import (
    concat,
    copy,
    drop,
    flatten,
    keep,
    pad_to_shape,
    reshape,
    setdefault,
    squeeze_last_dim,
)
from feedline.preprocessing.steps._text import (
    coco_captions,
    lower,
    strfmt,
    strjoin,
    strong_hash,
    tok,
    tokenize,
)
from feedline.preprocessing.steps._uvim import (
    crop_box,
    det_fliplr,
    inception_box,
    randu,
    rgb_to_grayscale_to_rgb,
)

__all__ = [
    "Discretization",
    "FeatureSpace",
    "IntegerLookup",
    "Normalization",
    "Preprocess",
    "Step",
    "StringLookup",
    "TextVectorization",
    "causal_lm",
    "central_crop",
    "central_zoom",
    "channels_first",
    "choice",
    "choice_no_replacement",
    "clip_value_range",
    "coco_captions",
    "color_jitter",
    "concat",
    "convert_boxes",
    "copy",
    "crop_box",
    "crop_or_pad",
    "decode",
    "decode_audio",
    "decode_jpeg_and_inception_crop",
    "det_fliplr",
    "drop",
    "encode_chat",
    "encode_text",
    "flatten",
    "flip_lr",
    "flip_ud",
    "follow",
    "for_model",
    "gaussian_blur",
    "getidx",
    "grayscale",
    "inception_box",
    "inception_crop",
    "is_present",
    "keep",
    "letterbox",
    "load_layer",
    "log_mel",
    "lookup",
    "lower",
    "masked_concat",
    "maybe",
    "mfcc",
    "mixup",
    "normalize",
    "onehot",
    "pad_if_smaller",
    "pad_to_shape",
    "preprocess",
    "randaug",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_erasing",
    "random_hue",
    "random_resized_crop",
    "random_saturation",
    "random_zoom",
    "randu",
    "read_file",
    "register",
    "resample",
    "reshape",
    "resize",
    "resize_long",
    "resize_small",
    "resize_to_fit",
    "rgb_to_grayscale_to_rgb",
    "sample_clip",
    "scale_jitter",
    "scale_to_bounds",
    "setdefault",
    "solarize",
    "spec_augment",
    "spectrogram",
    "squeeze_last_dim",
    "ssd_crop",
    "standardize",
    "strfmt",
    "strjoin",
    "strong_hash",
    "timm_randaug",
    "to_float",
    "to_uint8",
    "tok",
    "tokenize",
    "tolen",
    "trivial_augment",
    "value_range",
    "vgg_value_range",
    "views",
    "widen",
]
