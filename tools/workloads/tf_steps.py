"""The image steps in TensorFlow's own ops, as an oracle and as a peer. Each takes one image."""

import importlib
import math
from collections.abc import Callable
from typing import Any

tf: Any = importlib.import_module("tensorflow")


def resize(image: Any, size: Any, method: str = "bilinear", antialias: bool = False) -> Any:
    """Resizes, and goes back to the image's dtype."""
    size = (size, size) if isinstance(size, int) else size
    resized = tf.image.resize(image, size, method, antialias=antialias)
    return tf.cast(tf.clip_by_value(resized, image.dtype.min, image.dtype.max), image.dtype)


def resize_side(
    image: Any, pick: Any, length: int, method: str = "area", antialias: bool = False
) -> Any:
    """Resizes the side that `pick`, such as `tf.reduce_min`, chooses."""
    sides = tf.cast(tf.shape(image)[:2], tf.float32)
    return resize(
        image, tf.cast(tf.round(sides * (length / pick(sides))), tf.int32), method, antialias
    )


def central_crop(image: Any, height: Any, width: Any) -> Any:
    """Crops to the middle."""
    top, left = (tf.shape(image)[0] - height) // 2, (tf.shape(image)[1] - width) // 2
    return tf.slice(image, [top, left, 0], [height, width, -1])


def inception_box(shape: Any, area: Any = (0.05, 1)) -> Any:
    """Returns a random (y, x, height, width)."""
    start, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([0, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=(0.75, 1.33),
        area_range=area,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([start[:2], size[:2]], 0)


def value_range(
    image: Any, low: float = -1, high: float = 1, start: Any = 0, end: Any = 255
) -> Any:
    """Maps the range from `start` to `end` to that from `low` to `high`."""
    start, end = tf.constant(start, tf.float32), tf.constant(end, tf.float32)
    return low + (tf.cast(image, tf.float32) - start) / (end - start) * (high - low)


def rounded_resize(image: Any, size: Any, method: str = "lanczos3", antialias: bool = True) -> Any:
    """Resizes, and rounds to uint8."""
    return _to_bytes(tf.round(tf.image.resize(image, size, method, antialias=antialias)))


def to_float(image: Any) -> Any:
    """Gives floats from 0 to 1."""
    return tf.image.convert_image_dtype(image, tf.float32)


def to_uint8(image: Any) -> Any:
    """Gives uint8, from floats from 0 to 1."""
    return tf.image.convert_image_dtype(image, tf.uint8, saturate=True)


def zoom(image: Any, window: Any) -> Any:
    """Stretches (top, left, bottom, right), which are shares of the sides, over an image of floats."""
    zoomed = tf.image.crop_and_resize(image[None], [window], [0], tf.shape(image)[:2])[0]
    return tf.clip_by_value(zoomed, 0, 1)


def central_zoom(image: Any, area: float) -> Any:
    """Zooms to the middle."""
    side = tf.sqrt(tf.constant(area, tf.float32))
    margin = (1 - side) / 2
    return zoom(image, tf.stack([margin, margin, margin + side, margin + side]))


def adjust(image: Any, what: str, amount: Any) -> Any:
    """Changes the "brightness", "contrast", "saturation" or "hue" of an image of floats."""
    return tf.clip_by_value(getattr(tf.image, f"adjust_{what}")(image, amount), 0, 1)


def _to_bytes(values: Any) -> Any:
    return tf.cast(tf.clip_by_value(values, 0, 255), tf.uint8)


def _blend(base: Any, image: Any, factor: float) -> Any:
    base = tf.cast(base, tf.float32)
    return _to_bytes(base + factor * (tf.cast(image, tf.float32) - base))


def _auto_contrast(image: Any) -> Any:
    low, high = (tf.cast(f(image, [0, 1]), tf.float32) for f in (tf.reduce_min, tf.reduce_max))
    gain = tf.where(high > low, 255 / (high - low), 1)
    return _to_bytes(tf.cast(image, tf.float32) * gain + tf.where(high > low, -low * gain, 0))


def _equalize(image: Any) -> Any:
    places = tf.cast(image, tf.int32) + [0, 256, 512]  # noqa: RUF005 - a sum of tensors
    counts = tf.reshape(tf.math.bincount(places, minlength=768, maxlength=768), [3, 256])
    below = tf.cumsum(counts, 1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, below, 0), 1, keepdims=True) // 255
    table = tf.where(step > 0, (below + step // 2) // tf.maximum(step, 1), tf.range(256))
    return tf.gather(tf.reshape(_to_bytes(table), [-1]), places)


def _sharpness(image: Any, factor: float) -> Any:
    weights = tf.constant([[1.0, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
    kernel = tf.tile(weights[:, :, None, None], [1, 1, 3, 1])
    blurred = tf.nn.depthwise_conv2d(tf.cast(image, tf.float32)[None], kernel, [1] * 4, "VALID")[0]
    inner = _blend(_to_bytes(blurred), image[1:-1, 1:-1], factor)
    return tf.concat(
        [image[:1], tf.concat([image[1:-1, :1], inner, image[1:-1, -1:]], 1), image[-1:]], 0
    )


def _warp(image: Any, affine: list[Any]) -> Any:
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=tf.cast(tf.stack([[*affine, 0.0, 0.0]]), tf.float32),
        output_shape=image.shape[:2],
        fill_value=128.0,
        interpolation="NEAREST",
    )[0]


def _rotate(image: Any, degrees: Any) -> Any:
    angle = degrees * (math.pi / 180)
    cos, sin, bottom, right = tf.cos(angle), tf.sin(angle), image.shape[0] - 1, image.shape[1] - 1
    x, y = (right - (cos * right - sin * bottom)) / 2, (bottom - (sin * right + cos * bottom)) / 2
    return _warp(image, [cos, -sin, x, sin, cos, y])


def cutout(image: Any, reach: int, y: Any, x: Any) -> Any:
    """Makes a square around (y, x) grey."""
    rows, columns = tf.range(image.shape[0]) - y, tf.range(3 * image.shape[1]) // 3 - x
    inside = ((rows >= -reach) & (rows < reach))[:, None] & (columns >= -reach) & (columns < reach)
    return tf.where(tf.reshape(inside, image.shape), tf.constant(128, tf.uint8), image)


def augmentations(image: Any, magnitude: float, sign: Any) -> dict[str, Callable[[], Any]]:
    """Returns RandAugment's operations on an image of a static shape. `sign` is a tensor of 1.0 or -1.0."""
    level, (height, width, _) = magnitude / 10, image.shape
    factor, shear, shift = level * 1.8 + 0.1, sign * (level * 0.3), sign * (level * 100)
    dropped, threshold = (tf.cast(n, tf.uint8) for n in (8 - int(level * 4), int(level * 256)))
    added = min(255, int(level * 110))

    def centre(size: int) -> Any:
        return tf.random.uniform([], 0, size, tf.int32)

    return {
        "AutoContrast": lambda: _auto_contrast(image),
        "Equalize": lambda: _equalize(image),
        "Invert": lambda: 255 - image,
        "Posterize": lambda: tf.bitwise.left_shift(tf.bitwise.right_shift(image, dropped), dropped),
        "Solarize": lambda: tf.where(image < threshold, image, 255 - image),
        "SolarizeAdd": lambda: tf.where(image < 128, tf.minimum(image, 255 - added) + added, image),
        "Color": lambda: _blend(tf.image.rgb_to_grayscale(image), image, factor),
        "Contrast": lambda: _blend(min(255, height * width // 256), image, factor),
        "Brightness": lambda: _blend(0, image, factor),
        "Sharpness": lambda: _sharpness(image, factor),
        "Rotate": lambda: _rotate(image, sign * (level * 30)),
        "ShearX": lambda: _warp(image, [1.0, shear, 0.0, 0.0, 1.0, 0.0]),
        "ShearY": lambda: _warp(image, [1.0, 0.0, 0.0, shear, 1.0, 0.0]),
        "TranslateX": lambda: _warp(image, [1.0, 0.0, shift, 0.0, 1.0, 0.0]),
        "TranslateY": lambda: _warp(image, [1.0, 0.0, 0.0, 0.0, 1.0, shift]),
        "Cutout": lambda: cutout(image, int(level * 40), centre(height), centre(width)),
    }


def randaug(image: Any, layers: int, magnitude: float) -> Any:
    """Applies RandAugment, with one branch for each layer."""
    for _ in range(layers):
        sign = tf.where(tf.random.uniform([]) < 0.5, -1.0, 1.0)
        branches = [*augmentations(image, magnitude, sign).values()]
        chosen = tf.switch_case(tf.random.uniform([], 0, len(branches), tf.int32), branches)
        image = tf.ensure_shape(chosen, image.shape)
    return image
