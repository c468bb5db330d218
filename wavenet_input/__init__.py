"""From light curves to padded, weighted sequence batches, by AstroWaveNet's rules."""

from feedline.wavenet_input._builders import DatasetBuilder, KeplerLightCurves, TFRecordDataset
from feedline.wavenet_input._synthetic import SyntheticTransits
from feedline.wavenet_input.lightcurves._convert import Conversion, convert_light_curves
from feedline.wavenet_input.lightcurves._options import ReadOptions
from feedline.wavenet_input.lightcurves._recipe import Recipe

__all__ = [
    "Conversion",
    "DatasetBuilder",
    "KeplerLightCurves",
    "ReadOptions",
    "Recipe",
    "SyntheticTransits",
    "TFRecordDataset",
    "convert_light_curves",
]
