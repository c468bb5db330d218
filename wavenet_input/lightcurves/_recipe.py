"""How a star's flux is prepared for training, and which split the star goes to."""

import bisect
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from feedline import core
from feedline.wavenet_input.lightcurves import _quality

SPLITS = ("train", "val", "test")

# Kepler's three orders of quarters for scrambled data. Quarters 0 and 17 stay where they are.
_YEARS = [range(first, first + 4) for first in (1, 5, 9, 13)]
SCRAMBLES = {
    "SCR1": [0, *itertools.chain(*_YEARS[::-1]), 17],
    "SCR2": [0, *itertools.chain(_YEARS[0], *_YEARS[:0:-1]), 17],
    "SCR3": [0, *range(16, 0, -1), 17],
}

# The standard deviation of normal noise, over its median absolute deviation.
_SIGMA_PER_MAD = 1.4826


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How the flux is prepared for training, and how the stars are split.

    Each quarter's flux is always divided by its median, and 1 is subtracted. The recipe says what
    else is done. Sigma is 1.4826 times the median absolute value of a star's normalised flux.
    `Recipe.named` gives the presets.

    Attributes:
        quality_bitmask: The quality flags that mask a row. `ReadOptions.quality_bitmask` overrides
            it, unless that is -1.
        clip_above: Clips the flux at this many sigma above 0. The value 0 turns it off.
        clip_below: Clips the flux at this many sigma below 0. The value 0 turns it off.
        clip_lowest: After clipping, raises this many of the lowest values to the next lowest value.
        divide_by_sigma: Whether the flux is finally divided by sigma.
        by_cadence_no: Whether to store a time step for each cadence number, from the first usable
            one to the last, and the feature `cadence_no`. Masked time steps then have the time 0.
        float32: Whether the flux is computed in float32, as in AstroWaveNet, instead of float64.
        invert: Whether each quarter's flux is mirrored about its median.
        scramble: `"SCR1"`, `"SCR2"` or `"SCR3"` puts the flux of Kepler's quarters into that order.
        cadence: If not 0, the rows are averaged into time steps of this many minutes.
        split: The proportions of the stars for train, val and test, such as `(80, 10, 10)`. By
            default the stars are not split.
    """

    quality_bitmask: int | str = "all"
    clip_above: float = 0
    clip_below: float = 0
    clip_lowest: int = 0
    divide_by_sigma: bool = False
    by_cadence_no: bool = False
    float32: bool = False
    invert: bool = False
    scramble: str | None = None
    cadence: float = 0
    split: Sequence[float] = ()

    def __post_init__(self) -> None:
        _quality.check(self.quality_bitmask)
        for name in ("clip_above", "clip_below", "cadence"):
            core.as_number(name, getattr(self, name), 0)
        core.as_integer("clip_lowest", self.clip_lowest, 0)
        core.check_choice("scramble", self.scramble, [*SCRAMBLES, None])
        split = self.split
        if not isinstance(split, tuple | list) or (split and not (len(split) == 3 and any(split))):
            raise core.ArgumentError(
                f"split must be the proportions of train, val and test, such as 80,10,10, not {split!r}."
            )
        for share in split:
            core.as_number("A proportion in split", share, 0)

    @classmethod
    def named(cls, name: str, **changes: object) -> "Recipe":
        """Returns a preset recipe, as in `Recipe.named("astrowavenet", invert=True)`.

        Args:
            name: `"plain"` or `"astrowavenet"`.
            **changes: Attributes to override.
        """
        core.check_choice("recipe", name, [*RECIPES])
        core.check_keywords(changes, [*vars(cls())], "A recipe has no option")
        return dataclasses.replace(RECIPES[name], **changes)  # type: ignore[arg-type]


RECIPES = {
    "plain": Recipe(),
    "astrowavenet": Recipe(
        "none",
        clip_above=5,
        clip_lowest=20,
        divide_by_sigma=True,
        by_cadence_no=True,
        float32=True,
        split=(80, 10, 10),
    ),
}


def scaled(name: str, flux: core.Array, recipe: Recipe) -> core.Array:
    """Clips and scales the usable flux of a whole star, which is centred on 0."""
    if recipe.clip_above or recipe.clip_below or recipe.divide_by_sigma:
        sigma = _SIGMA_PER_MAD * np.median(np.abs(flux))
        if not sigma:
            raise core.DataError(
                f"Half or more of the fluxes of {name} equal their median, so its sigma is 0. Leave "
                "it out, or turn off clipping and dividing by sigma."
            )
    if recipe.clip_above:
        flux = np.minimum(flux, float(recipe.clip_above) * sigma)
    if recipe.clip_below:
        flux = np.maximum(flux, -float(recipe.clip_below) * sigma)
    if lowest := recipe.clip_lowest:
        if len(flux) <= lowest:
            raise core.DataError(
                f"{name} has {len(flux)} usable fluxes, too few to raise the lowest {lowest}. Leave "
                "it out, or pass a smaller --clip_lowest."
            )
        flux = np.maximum(flux, np.partition(flux, lowest)[lowest])
    return flux / sigma if recipe.divide_by_sigma else flux


def split_of(identity: str, shares: Sequence[float]) -> str:
    """Returns the split of a star. It depends on no other star, and is the same in every release."""
    draw = int(core.digest("split", identity)[:12], 16) / 16**12
    return SPLITS[bisect.bisect([*itertools.accumulate(shares[:2])], draw * sum(shares))]
