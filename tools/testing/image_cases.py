"""Every deterministic image step, with TensorFlow's result, for testing on any instruction set."""

import itertools
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from feedline.tools.testing import assert_same
from feedline.tools.testing.pictures import JPEGS, jpeg, saved
from feedline.tools.workloads import tf_steps as t

tf = t.tf

RUN = """
import pickle, sys
import numpy as np
from feedline.preprocessing import preprocess
files, strings = pickle.load(open(sys.argv[1], "rb"))
batch = {"image": np.array(files, object)}
found = [[[*preprocess(s, fuse=fuse)(batch, seed=0)["image"]] for fuse in (True, False)] for s in strings]
pickle.dump(found, open(sys.argv[2], "wb"))
"""
"""A program that takes the file of `Cases.write`, and the file for its results."""

# These have no fixed result in TensorFlow, but must be the same on every processor.
RANDOM = [
    "decode_jpeg_and_inception_crop((20, 27))|flip_lr|randaug(12, 10)|value_range",
    "decode|randaug(9, 7)|flip_lr|inception_crop(16, method='area')|flip_lr|random_crop(9)",
    "decode|random_resized_crop(18)|flip_lr|normalize|channels_first",
    "decode|flip_lr|pad_to_shape((120, 120, 3), 9, 'both')|flip_lr|random_crop(30)",
    "decode|to_float|random_zoom|random_brightness(0.2)|random_hue(0.5)|random_saturation(0, 2)",
    "decode|random_zoom((0.01, 0.5))|random_contrast(0.5, 2)|flip_lr|random_hue(0.1)|random_crop(5)",
]


def _padded(x: Any, share: float) -> Any:
    lacking = [111 - x.shape[0], 0, 1]
    return tf.pad(x, [(int(n * share), n - int(n * share)) for n in lacking], constant_values=7)


def _results(x: Any) -> dict[str, Any]:
    """Returns TensorFlow's result on a decoded image, for each string of steps that follows `decode`."""
    found = {}
    methods = ["bilinear", "area", "nearest", "bicubic", "lanczos3"]
    for how in itertools.product(methods, [False, True]):
        options = ", ".join(map(repr, how))
        found[f"resize((13, 50), {options})"] = t.resize(x, (13, 50), *how)
        crop = t.central_crop(t.resize_side(x, tf.reduce_min, 40, *how), 21, 33)
        found[f"resize_small(40, {options})|central_crop((21, 33))|value_range"] = t.value_range(
            crop
        )
        floats = t.resize_side(t.value_range(x, 0, 1), tf.reduce_max, 37, *how)
        found[f"value_range(0, 1)|resize_long(37, {options})"] = floats
    for size in [(13, 50), (90, 7)]:
        found[f"resize({size}, 'lanczos3', True, rounded=True)"] = t.rounded_resize(x, size)
    found["resize(40, rounded=True)"] = t.rounded_resize(x, (40, 40), "bilinear", False)
    found["central_zoom(0.9)"] = t.to_uint8(t.central_zoom(t.to_float(x), 0.9))
    steps = "to_float|central_zoom(0.3)|random_contrast(1.3, 1.3)|random_saturation(0.7, 0.7)"
    zoomed = t.central_zoom(t.to_float(x), 0.3)
    found[steps] = t.adjust(t.adjust(zoomed, "contrast", 1.3), "saturation", 0.7)
    found["central_crop(5)"] = t.central_crop(x, 5, 5)
    found["central_crop"] = t.central_crop(x, *[min(x.shape[:2])] * 2)
    ranged = t.value_range(x, 0.1, 0.7, (9, 20, 31.5), 200)
    found["value_range(0.1, 0.7, (9, 20, 31.5), 200, True)"] = tf.clip_by_value(ranged, 0.1, 0.7)
    for name, pair in {
        "vgg": [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)],
        "clip": [(0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)],
    }.items():
        mean, std = (255 * np.array(pair)).astype(np.float32)
        found[f"{name}_value_range"] = (tf.cast(x, tf.float32) - mean) / std
    normal = (tf.cast(x, tf.float32) / 255 - 0.4) / (0.2, 0.3, 0.25)
    found["normalize(0.4, (0.2, 0.3, 0.25))|channels_first"] = tf.transpose(normal, (2, 0, 1))
    for where, share in {"before": 1, "after": 0, "both": 0.5}.items():
        pad = f"pad_to_shape((111, None, 4), 7, {where!r})"
        found[pad] = _padded(x, share)
        crop = t.central_crop(_padded(t.value_range(x), share), 40, 5)
        found[f"value_range|{pad}|central_crop((40, 5))"] = crop
    return found


class Cases:
    """Files of seeded sizes, strings of steps, and TensorFlow's result of each on each."""

    def __init__(self) -> None:
        sizes = iter(np.random.default_rng(0).integers(5, 110, (20, 2)).tolist())
        self.files = [jpeg(kind, tuple(next(sizes))) for kind in JPEGS]
        self.files += [saved(mode, "PNG", tuple(next(sizes))) for mode in ("RGB", "L", "RGBA", "P")]
        results = [_results(tf.io.decode_image(file, 3)) for file in self.files]
        self.expected = {
            f"decode|{text}": [x[text].numpy() for x in results] for text in results[0]
        }
        self.strings = [*self.expected, *RANDOM]

    def write(self, path: Path) -> Path:
        """Writes the input of `RUN`."""
        path.write_bytes(pickle.dumps((self.files, self.strings)))
        return path

    def check(self, path: Path) -> list[Any]:
        """Requires `RUN`'s output to equal TensorFlow's, fused or not. Returns the results of `RANDOM`."""
        found = dict(zip(self.strings, pickle.loads(path.read_bytes()), strict=True))
        for text, (fused, unfused) in found.items():
            assert_same(fused, unfused, text)
            assert_same(fused, self.expected.get(text, fused), text)
        return [found[text][0] for text in RANDOM]
