"""Turns light curves and other series into padded, weighted batches, as AstroWaveNet does.

`convert_light_curves` writes FITS, CSV, IPAC and ECSV files as TFRecords, and `KeplerLightCurves`
builds a `Loader` over them. Subclass `TFRecordDataset` for records with other features.
`SyntheticTransits` generates light curves, for trying a model without data.
"""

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
