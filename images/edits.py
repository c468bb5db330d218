"""The operations of PyTorch's recipes, which are random choices among Pillow's edits of an image."""

import enum
import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from feedline import core
from feedline.images.operations import METHODS, Kind, Operation, as_range

WarpMethod: TypeAlias = Literal["nearest", "bilinear", "bicubic"]
Filling: TypeAlias = Literal["const", "rand", "pixel"]

_LARGEST_SIGMA = _LARGEST_FACTOR = 1000


class Edit(enum.IntEnum):
    """The edits, numbered as in kernels/edits.h, and what the amount of each is."""

    NOTHING, AUTO_CONTRAST, EQUALIZE = range(3)
    POSTERIZE = 3  # The bits to keep.
    SOLARIZE = 4  # The least value to invert.
    SOLARIZE_ADD = 5  # What is added to values below 128.
    BRIGHTNESS, COLOR, CONTRAST, SHARPNESS = range(6, 10)  # A factor.
    HUE = 10  # A fraction of the colour circle.
    BLUR = 11  # The standard deviation, in pixels.
    ROTATE = 12  # Degrees.
    SHEAR_X, SHEAR_Y = 13, 14  # Pixels for each pixel.
    TRANSLATE_X, TRANSLATE_Y = 15, 16  # A fraction of the side.
    SHIFT_X, SHIFT_Y = 17, 18  # Pixels.


_ENHANCERS = (Edit.COLOR, Edit.CONTRAST, Edit.BRIGHTNESS, Edit.SHARPNESS)
_TRUNCATED, _ROUNDED = 1, 2


class _Choice(NamedTuple):
    """An edit by `base + slope * level`. The last term may be rounded, and get a random sign."""

    edit: Edit
    base: float = 0
    slope: float = 0
    either_way: bool = False
    rounding: int = 0
    least: float = -math.inf
    greatest: float = math.inf


class _Policy(NamedTuple):
    """How edits and their levels are drawn, as in kernels/edits.cc. By default each is applied once."""

    draws: int = -1
    chance: float = 1
    mean: float = 1
    deviation: float = math.inf
    levels: int = 0
    highest: float = 1


def _edits(
    choices: Sequence[_Choice], policy: _Policy, method: WarpMethod = "nearest", fill: Any = 0
) -> Operation:
    core.check_choice("method", method, [*get_args(WarpMethod)])
    colour = [fill] * 3 if np.ndim(fill) == 0 else fill
    if len(colour) != 3:
        raise core.ArgumentError(f"fill must be one number, or red, green and blue, not {fill!r}.")
    warping = (METHODS.index(method), *(core.as_integer("fill", each, 0, 255) for each in colour))
    draws = len(choices) > 1 or bool(choices[0].slope)
    still = all(choice.edit < Edit.ROTATE for choice in choices)
    numbers = (*policy, *warping, *sum(choices, ()))
    return Operation(Kind.EDITS, numbers, draws=draws, only_colours=still)


def _between(edit: Edit, low: float, high: float) -> _Choice:
    return _Choice(edit, low, high - low)


def grey() -> Operation:
    """Gives all three channels the grey level."""
    return _edits([_Choice(Edit.COLOR)], _Policy())


def solarize(threshold: float) -> Operation:
    """Inverts the values from `threshold` on."""
    return _edits(
        [_Choice(Edit.SOLARIZE, core.as_number("threshold", threshold, 0, 256))], _Policy()
    )


def blur(sigma: float | Sequence[float]) -> Operation:
    """Blurs by this much, or by an amount that is drawn from this range."""
    bounds: Any = (sigma, sigma) if np.asarray(sigma, object).ndim == 0 else sigma
    return _edits([_between(Edit.BLUR, *as_range("sigma", bounds, 0, _LARGEST_SIGMA))], _Policy())


def jitter(**amounts: float | Sequence[float]) -> Operation:
    """Changes the brightness, contrast, saturation and hue, in a random order."""
    choices = []
    for name, amount in amounts.items():
        middle, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, _LARGEST_FACTOR)
        bounds: Any = amount
        if np.asarray(amount, object).ndim == 0:
            reach = core.as_number(name, amount, 0, most - middle)
            bounds = max(middle - reach, least), middle + reach
        if (bounds := as_range(name, bounds, least, most)) != (middle, middle):
            choices.append(_between(Edit[name.replace("saturation", "color").upper()], *bounds))
    return _edits(choices or [_Choice(Edit.NOTHING)], _Policy())


def timm_randaugment(config: str, method: WarpMethod, fill: Any) -> Operation:
    """Applies the RandAugment that a string such as "rand-m9-mstd0.5-inc1" describes."""
    given = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
    kind, *sections = config.split("-") if isinstance(config, str) else [config]
    for section in sections if kind == "rand" else [""]:
        found = re.fullmatch(r"(m|n|mmax|inc)(\d{1,3})|(p|mstd)(\d{1,9}(?:\.\d*)?)", section)
        if not found:
            raise core.ArgumentError(
                f"Cannot read {section or kind!r} in {config!r}. It must be 'rand', followed by any "
                f"of {', '.join(given)}, each with a number, as in 'rand-m9-mstd0.5-inc1'."
            )
        given[found[1] or found[3]] = float(found[2] or found[4])
    rising = bool(given["inc"])
    factor = (1, 0.9, True, 0, 0.1) if rising else (0.1, 1.8)
    choices = [
        _Choice(Edit.AUTO_CONTRAST),
        _Choice(Edit.EQUALIZE),
        _Choice(Edit.SOLARIZE),
        _Choice(Edit.ROTATE, 0, 30, True),
        _Choice(Edit.POSTERIZE, 4 * rising, -4 if rising else 4, False, _TRUNCATED),
        _Choice(Edit.SOLARIZE, 256 * rising, -256 if rising else 256, False, _TRUNCATED),
        _Choice(Edit.SOLARIZE_ADD, 0, 110, False, _TRUNCATED, greatest=128),
        *(_Choice(edit, *factor) for edit in _ENHANCERS),
        *(_Choice(edit, 0, 0.3, True) for edit in (Edit.SHEAR_X, Edit.SHEAR_Y)),
        *(_Choice(edit, 0, 0.45, True) for edit in (Edit.TRANSLATE_X, Edit.TRANSLATE_Y)),
    ]
    deviation = given["mstd"] / 10 if given["mstd"] <= 100 else math.inf
    highest = (given["mmax"] or 10) / 10
    policy = _Policy(int(given["n"]), given["p"], given["m"] / 10, deviation, highest=highest)
    return _edits(choices, policy, method, fill)


def trivial_augment(method: WarpMethod, fill: Any) -> Operation:
    """Applies torchvision's TrivialAugmentWide."""
    choices = [
        _Choice(Edit.NOTHING),
        *(_Choice(edit, 0, 0.99, True) for edit in (Edit.SHEAR_X, Edit.SHEAR_Y)),
        *(_Choice(edit, 0, 32, True, _TRUNCATED) for edit in (Edit.SHIFT_X, Edit.SHIFT_Y)),
        _Choice(Edit.ROTATE, 0, 135, True),
        *(_Choice(edit, 1, 0.99, True) for edit in _ENHANCERS),
        _Choice(Edit.POSTERIZE, 8, -6, False, _ROUNDED),
        _Choice(Edit.SOLARIZE, 255, -255),
        _Choice(Edit.AUTO_CONTRAST),
        _Choice(Edit.EQUALIZE),
    ]
    return _edits(choices, _Policy(draws=1, levels=31), method, fill)


def erase(share: Sequence[float], ratio: Sequence[float], mode: Filling, most: int) -> Operation:
    """Erases from 1 to `most` boxes, given the ranges of their total area and of height over width."""
    core.check_choice("mode", mode, fillings := [*get_args(Filling)])
    ranges = (*as_range("scale", share, 0, 1), *as_range("ratio", ratio, 1e-3, 1e3))
    numbers = (*ranges, fillings.index(mode), core.as_integer("max_count", most, 1, 1000))
    return Operation(Kind.ERASE, numbers, draws=True)
