"""The operations that `images.run` chains, with their arguments checked.

`preprocessing` builds its steps from these, and documents what each does.
"""

import enum
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from feedline import core
from feedline.core import batches

Size: TypeAlias = int | Sequence[int]
"""One number for a square, or (height, width)."""

Method: TypeAlias = Literal["bilinear", "area", "nearest", "bicubic", "lanczos3"]

Like: TypeAlias = Literal["tensorflow", "torchvision"]

METHODS = [*get_args(Method)]

MOVE = [
    "xx",
    "xy",
    "x0",
    "yx",
    "yy",
    "y0",
    "from_height",
    "from_width",
    "height",
    "width",
    "least_seen",
    "operation",
]
"""The numbers that say how an operation moved an image, as `Move` in kernels/stages.h has them."""

_SIDES = ["both", "shorter", "longer", "fitting"]
_AS_PILLOW = 2  # A third value for the flags `precise` and `antialias`.
_DECODERS = ["fastest", "own", "libjpeg"]
_ORIENTS = [False, True, None]
_COLOURS = ["brightness", "contrast", "saturation", "hue"]
_LARGEST_FACTOR = 1e6
_LONGEST_SIDE = 2**22
_SHARE_BEFORE = {"after": 0, "both": 0.5, "before": 1}


class Kind(enum.IntEnum):
    """The kinds of operation, numbered as in kernels/stages.h."""

    DECODE = 0
    GIVEN_CROP = 1
    CENTRAL_CROP = 2
    RANDOM_CROP = 3
    INCEPTION_CROP = 4
    TORCHVISION_CROP = 5
    RESIZE = 6
    FLIP = 7
    PAD = 8
    SCALE = 9
    RANDAUGMENT = 10
    CONVERT = 11
    CENTRAL_ZOOM = 12
    RANDOM_ZOOM = 13
    COLOUR = 14
    SSD_CROP = 15
    EDITS = 16
    ERASE = 17
    FOLLOW = 18
    CHANNELS_FIRST = 19


_STILL = (Kind.DECODE, Kind.SCALE, Kind.CONVERT, Kind.COLOUR, Kind.ERASE, Kind.CHANNELS_FIRST)
_RETOUCHING = (Kind.CONVERT, Kind.CENTRAL_ZOOM, Kind.RANDOM_ZOOM, Kind.COLOUR)


class Operation(NamedTuple):
    """One operation in a chain.

    Attributes:
        kind: What it does.
        numbers: Its arguments, in the order of the function that made it.
        stream: A random operation draws from the image's seed combined with this number.
        chance: The probability that it applies to an image.
        coin: The stream that decides that. Operations with the same one apply together.
        draws: Whether it is random, apart from its `chance`.
        only_colours: Whether it moves no pixel, though others of its kind do.
        dtype: What it decodes to.
        given: For `preprocessing`, the key of the numbers that it takes for each image.
        report: For `preprocessing`, the key under which to write how much it scaled each image.
    """

    kind: Kind
    numbers: tuple[float, ...] = ()
    stream: int = 0
    chance: float = 1
    coin: int = 0
    draws: bool = False
    only_colours: bool = False
    dtype: str = "uint8"
    given: str | None = None
    report: str | None = None

    @property
    def is_random(self) -> bool:
        """Whether it draws from the seed."""
        return self.draws or self.chance < 1

    @property
    def moves(self) -> bool:
        """Whether it may change where things lie in the image."""
        return self.kind not in _STILL and not self.only_colours

    @property
    def orient(self) -> bool | None:
        """Whether it turns files upright."""
        return self.kind == Kind.DECODE and _ORIENTS[int(self.numbers[5])]

    @property
    def computes(self) -> bool:
        """Whether it computes new values, as opposed to only moving pixels."""
        if self.kind == Kind.RESIZE:
            return self.numbers[3] != METHODS.index("nearest")
        return self.kind in (Kind.SCALE, Kind.RANDAUGMENT, Kind.EDITS) or self.retouches

    @property
    def retouches(self) -> bool:
        """Whether it works on floats from 0 to 1, and so converts uint8 to that range."""
        return self.kind in _RETOUCHING


def _flag(name: str, value: Any) -> bool:
    core.check_choice(name, value, [False, True])
    return bool(value)


def _size(size: Size) -> tuple[int, ...]:
    sides: Any = (size, size) if np.asarray(size, object).ndim == 0 else size
    if len(sides) != 2:
        raise core.ArgumentError(f"A size must be one number or (height, width), not {size!r}.")
    return tuple(core.as_integer("A size", side, 1, _LONGEST_SIDE) for side in sides)


def as_range(name: str, bounds: Sequence[float], least: float, most: float) -> tuple[float, float]:
    """Returns an argument that must be two numbers in order, from `least` to `most`."""
    if np.asarray(bounds, object).shape != (2,):
        raise core.ArgumentError(f"{name} must be a pair (least, greatest), not {bounds!r}.")
    low = core.as_number(f"The least {name}", bounds[0], least, most)
    return low, core.as_number(f"The greatest {name}", bounds[1], low, most)


def decode(
    channels: int | None = 3,
    precise: bool = False,
    shrink_to: int | None = None,
    *,
    cropped: bool = False,
    orient: bool | None = False,
    dtype: Any = "uint8",
    decoder: Literal["fastest", "own", "libjpeg"] = "fastest",
) -> Operation:
    """Decodes a file. With `cropped`, a crop must follow, and gives the pixels of DecodeAndCropJpeg.

    If `orient` is None, the `spec` that is given to `images.run` decides.
    `decoder` lets tests compare the two JPEG decoders. With "own", a file that needs libjpeg is an error.
    """
    core.check_choice("channels", channels, [1, 2, 3, 4, None, 0])
    side = 0 if shrink_to is None else core.as_integer("shrink_to", shrink_to, 1, _LONGEST_SIDE)
    options = (_flag("precise", precise), cropped, side, _DECODERS.index(decoder))
    core.check_choice("dtype", name := core.as_dtype(dtype).name, ["uint8", "uint16", "float32"])
    numbers = (1 if name == "float32" else channels or 0, *options)
    return oriented(Operation(Kind.DECODE, numbers, dtype=name), orient)


def orient_of(decoding: Operation) -> bool | None:
    """Returns the `orient` of a decoding operation."""
    return _ORIENTS[int(decoding.numbers[5])]


def oriented(decoding: Operation, orient: bool | None) -> Operation:
    """Returns a decoding operation with another `orient`."""
    core.check_choice("orient", orient, _ORIENTS)
    return decoding._replace(numbers=(*decoding.numbers[:5], _ORIENTS.index(orient)))


def given_crop(*, in_fractions: bool = False) -> Operation:
    """Crops to the `(y, x, height, width)` that is given for each image."""
    return Operation(Kind.GIVEN_CROP, (in_fractions,))


def central_crop(size: Size | None) -> Operation:
    """Crops to the middle. None is the largest square."""
    return Operation(Kind.CENTRAL_CROP, (*((0, 0) if size is None else _size(size)), False))


def random_crop(size: Size) -> Operation:
    """Crops to a box of this size, anywhere."""
    return Operation(Kind.RANDOM_CROP, _size(size), draws=True)


def inception_crop(percent: Sequence[float], ratio: Sequence[float]) -> Operation:
    """Crops to a box of TensorFlow's distribution, given the ranges of its area and its ratio."""
    low, high = as_range("area, in percent,", percent, 0, 100)
    return Operation(
        Kind.INCEPTION_CROP,
        (low / 100, high / 100, *as_range("ratio", ratio, 1e-3, 1e3)),
        draws=True,
    )


def torchvision_crop(share: Sequence[float], ratio: Sequence[float]) -> Operation:
    """Crops to a box of torchvision's distribution. The area is given as a fraction of the image."""
    ranges = (*as_range("scale", share, 0, 1e3), *as_range("ratio", ratio, 1e-3, 1e3))
    return Operation(Kind.TORCHVISION_CROP, ranges, draws=True)


def resize(
    size: Size, method: Method, antialias: bool, *, to_float: bool = False, rounded: bool = False
) -> Operation:
    """Resizes. The result has the image's dtype, unless `to_float` asks for float32.

    Integers are truncated, or with `rounded` are rounded half to even.
    """
    core.check_choice("method", method, METHODS)
    options = (
        METHODS.index(method),
        _flag("antialias", antialias),
        to_float,
        _flag("rounded", rounded),
    )
    return Operation(Kind.RESIZE, (0, *_size(size), *options))


def resize_side(
    side: Literal["shorter", "longer"], length: int, method: Method, antialias: bool
) -> Operation:
    """Resizes so that one side has this length, and keeps the ratio."""
    square = resize(core.as_integer(f"The {side} side", length, 1), method, antialias)
    return Operation(Kind.RESIZE, (_SIDES.index(side), *square.numbers[1:]))


def fit(size: Size, scale: Sequence[float], method: Method, antialias: bool) -> Operation:
    """Resizes to fit within a multiple of `size` that is drawn from `scale`, and keeps the ratio."""
    low, high = as_range("scale", scale, 1e-3, 1e3)
    numbers = (_SIDES.index("fitting"), *resize(size, method, antialias).numbers[1:], low, high)
    return Operation(Kind.RESIZE, numbers, draws=low < high)


def flip(*, rows: bool = False, as_given: bool = False) -> Operation:
    """Reverses the columns or the rows of half of the images, or of those that are given more than 0.5."""
    return Operation(Kind.FLIP, (rows, as_given), draws=not as_given)


def pad(
    shape: Sequence[int | None], where: str, value: float, *, at_least: bool = False
) -> Operation:
    """Pads to (height, width, channels). None leaves an axis alone, as `at_least` does a longer one."""
    core.check_choice("where", where, [*_SHARE_BEFORE])
    sizes = [
        0 if size is None else core.as_integer("A size", size, 1, _LONGEST_SIDE) for size in shape
    ]
    return Operation(Kind.PAD, (*sizes, _SHARE_BEFORE[where], at_least, float(value)))


def pad_if_smaller(size: Size, where: str, value: float) -> Operation:
    """Pads the sides that are shorter than these."""
    return pad((*_size(size), None), where, core.as_number("pad_value", value), at_least=True)


def scale(
    offset: Any,
    divisor: Any,
    to: tuple[float, float] | None = None,
    *,
    clip: bool = False,
    unit: float = 1,
) -> Operation:
    """Gives `(x - offset) / divisor` in float32. Both may be given for each channel.

    Args:
        offset: What is subtracted.
        divisor: What the rest is divided by.
        to: The range that 0 to 1 is then mapped to.
        clip: Whether to keep the result within that range.
        unit: What a uint8 image is divided by first.
    """
    if len({np.size(offset), np.size(divisor)} - {1}) > 1:
        raise core.ArgumentError(
            f"The offset {offset} and the divisor {divisor} have different numbers of channels."
        )
    pairs = np.stack(np.broadcast_arrays(np.float32(offset), np.float32(divisor)), axis=-1)
    if pairs.ndim > 2 or not pairs.size or not np.isfinite(pairs).all() or not pairs[..., 1].all():
        raise core.ArgumentError(
            f"Cannot subtract {offset} and divide by {divisor}. Each must be a finite number, or one for "
            "each channel, and the divisor cannot be 0."
        )
    # Adding -0.0 changes no value, not even the sign of a zero.
    low, high = (
        (-0.0, 1) if to is None else (core.as_number("vmin", to[0]), core.as_number("vmax", to[1]))
    )
    mapping = (unit, high - low, low, low, high, _flag("clip_values", clip))
    return Operation(Kind.SCALE, (*mapping, *pairs.ravel().tolist()))


def randaugment(layers: int, magnitude: float) -> Operation:
    """Applies RandAugment."""
    count = core.as_integer("num_layers", layers, 0, 100)
    return Operation(
        Kind.RANDAUGMENT, (count, core.as_number("magnitude", magnitude, 0, 1000)), draws=True
    )


def convert(*, to_float: bool) -> Operation:
    """Converts between uint8 and float32 from 0 to 1."""
    return Operation(Kind.CONVERT, (to_float,))


def central_zoom(share: float) -> Operation:
    """Stretches the middle, which has this share of the area, over the whole image."""
    return Operation(Kind.CENTRAL_ZOOM, (core.as_number("scale", share, 1e-6, 1),))


def random_zoom(share: Sequence[float], ratio: Sequence[float]) -> Operation:
    """Stretches a random box over the whole image, given the ranges of its area and its ratio."""
    ranges = (*as_range("scale", share, 0, 1e3), *as_range("ratio", ratio, 1e-3, 1e3))
    return Operation(Kind.RANDOM_ZOOM, ranges, draws=True)


def colour(
    what: Literal["brightness", "contrast", "saturation", "hue"], *bounds: float
) -> Operation:
    """Changes colours by a random amount.

    `bounds` is the greatest shift of the brightness or the hue, or the least and the greatest factor
    of the contrast or the saturation.
    """
    if what in ("brightness", "hue"):
        high = core.as_number("max_delta", bounds[0], 0, 0.5 if what == "hue" else _LARGEST_FACTOR)
        low = -high
    else:
        low = core.as_number("lower", bounds[0], 0, _LARGEST_FACTOR)
        high = core.as_number("upper", bounds[1], low, _LARGEST_FACTOR)
    return Operation(Kind.COLOUR, (_COLOURS.index(what), low, high), draws=True)


def channels_first() -> Operation:
    """Transposes to (channels, height, width). It must be the last operation."""
    return Operation(Kind.CHANNELS_FIRST)


def follow(fill: float, dtype: Any) -> Operation:
    """Repeats the moves that are given for each mask, with the nearest values, or else `fill`."""
    return Operation(Kind.FOLLOW, tuple(batches.full([1], fill, np.dtype(dtype)).tobytes()))


def for_mask(operation: Operation) -> Operation:
    """Returns an operation that does not interpolate in place of a resize. Others that do are refused."""
    kind, numbers = operation.kind, operation.numbers
    if kind == Kind.RESIZE:
        return operation._replace(numbers=(*numbers[:3], METHODS.index("nearest"), *numbers[4:]))
    if operation.moves and operation.computes:
        raise core.ArgumentError(
            "This step would mix a mask's classes. Leave the mask out of its keys, so that it follows "
            "the image."
        )
    return operation


def like_torchvision(operation: Operation) -> list[Operation]:
    """Returns what gives torchvision's pixels and geometry in place of TensorFlow's."""
    kind, numbers = operation.kind, operation.numbers
    if kind == Kind.DECODE:  # A crop is a part of the whole image.
        numbers = (numbers[0], _AS_PILLOW, False, *numbers[3:])
    elif kind == Kind.RESIZE:
        numbers = (*numbers[:4], _AS_PILLOW, numbers[5], True, *numbers[7:])
    elif kind == Kind.CENTRAL_CROP:
        padding = [pad_if_smaller([*map(int, numbers[:2])], "both", 0)] if numbers[0] else []
        return [*padding, operation._replace(numbers=(*numbers[:2], True))]
    return [operation._replace(numbers=numbers)]
