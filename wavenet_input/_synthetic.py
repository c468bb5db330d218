"""Endless light curves with transits, for trying a model out."""

import math
from typing import Any

import numpy as np

from feedline import core, pipeline
from feedline.wavenet_input._builders import DatasetBuilder
from feedline.wavenet_input._config import Config

# Each range, in the order in which a curve draws from them, and the rule for its values.
_RANGES = {
    "period_range": ("above 0", lambda value: value > 0),
    "amplitude_range": ("above 0", lambda value: value > 0),
    "threshold_ratio_range": ("from 0 to below 1", lambda value: 0 <= value < 1),
    "phase_range": ("finite", math.isfinite),
    "noise_sd_range": ("at least 0", lambda value: value >= 0),
}


class SyntheticTransits(DatasetBuilder):
    """Builds endless batches of synthetic light curves with transits.

    A curve is the part of a sine wave that is below a threshold, plus noise. Time steps are masked
    at random. The batches have the same keys as those of `KeplerLightCurves`.

    Args:
        config_overrides: A dict or an `ml_collections.ConfigDict` that overrides some keys of
            `default_config()`.
    """

    @staticmethod
    def default_config() -> dict[str, Any]:
        """Returns every setting with its default. Each curve draws its values uniformly from the ranges."""
        return {
            "period_range": (0.5, 4),
            "amplitude_range": (1, 1),
            "threshold_ratio_range": (0, 0.99),
            "phase_range": (0, 1),
            "noise_sd_range": (0.1, 0.1),
            "mask_probability": 0.1,
            "light_curve_time_range": (0, 100),
            "light_curve_num_points": 1000,
        }

    def build(
        self,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        seed: int = 0,
        process: pipeline.Process | None = None,
    ) -> pipeline.Loader:
        """Returns an endless `Loader`. The arguments are those of `DatasetBuilder.build`."""
        source = _Curves(self.config, core.as_integer("seed", seed, 0, 2**64 - 1))
        return pipeline.Loader(
            source,
            batch_size,
            global_batch_size=global_batch_size,
            seed=seed,
            epochs=None,
            process=process,
        )


class _Curves(core.IndexableSource):
    """A source in which curve `i` depends only on the seed and `i`."""

    def __init__(self, config: Config, seed: int) -> None:
        self._ranges = np.array([_range(config, key, *rule) for key, rule in _RANGES.items()])
        span = _range(config, "light_curve_time_range", "finite", math.isfinite)
        points = core.as_integer("config.light_curve_num_points", config.light_curve_num_points, 1)
        self._time = np.linspace(*span, points)
        self._masked = core.as_number("config.mask_probability", config.mask_probability, 0, 1)
        self._seed = seed
        self.fingerprint = core.digest(
            "transits", self._ranges.tolist(), span, points, self._masked
        )

    def __len__(self) -> int:
        return 2**31 - 1  # So that an example's id fits int32.

    def read(self, indices: core.Indices) -> dict[str, Any]:
        ids = core.as_indices(indices, len(self))
        flux, mask = np.empty((2, len(ids), len(self._time), 1), np.float32)
        for row, index in enumerate(ids.tolist()):
            rng = np.random.Generator(np.random.PCG64([index, self._seed]))
            period, amplitude, threshold, phase, noise = rng.uniform(*self._ranges.T)
            wave = np.sin(2 * np.pi * (self._time / period - phase))
            dips = amplitude * np.minimum(wave + threshold, 0)
            kept = rng.random(len(wave)) >= self._masked
            flux[row, :, 0] = np.where(kept, rng.normal(dips, noise), 0)
            mask[row, :, 0] = kept
        return {
            "autoregressive_input": flux,
            "conditioning_stack": mask,
            "weights": mask.copy(),
            "time": np.tile(self._time.astype(np.float32)[:, None], (len(ids), 1, 1)),
            "example_id": ids.astype(np.int32),
        }


def _range(config: Config, key: str, rule: str, allowed: Any) -> tuple[float, float]:
    try:
        low, high = map(float, config[key])
    except (TypeError, ValueError):
        low = high = math.nan
    if not (low <= high < math.inf and allowed(low) and allowed(high)):
        raise core.ArgumentError(
            f"config.{key} must be (low, high), both {rule}, not {config[key]!r}."
        )
    return low, high
