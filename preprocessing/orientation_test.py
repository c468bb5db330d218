"""Tests which images the decoding steps turn upright."""

import io

import numpy as np
import pytest
from PIL import Image

from feedline import core, pipeline
from feedline.preprocessing import preprocess

STORED, UPRIGHT = (8, 16, 3), (16, 8, 3)


class Photos:
    fingerprint = "photos"

    def __init__(self, orient, orientation=6):
        exif, file = Image.Exif(), io.BytesIO()
        exif[274] = orientation
        Image.fromarray(np.zeros(STORED, np.uint8)).save(file, "JPEG", exif=exif)
        self.data = file.getvalue()
        self.spec = {"jpg": core.Spec(object, meaning="image", orient=orient)}

    def __len__(self):
        return 4

    def read(self, indices):
        return {"jpg": core.object_array([self.data] * len(indices))}


def shape(source, transform="decode(inkey='jpg')", **options):
    loader = pipeline.Loader(source, 2, transform=transform, **options)
    return next(iter(loader))["image"].shape[1:]


@pytest.mark.parametrize(
    "transform",
    [
        "decode(inkey='jpg')",
        "decode(inkey='jpg')|flip_lr",
        "copy(inkey='jpg', outkey='image')|decode",
        [lambda batch: {"image": batch["jpg"]}, "decode"],
        "decode_jpeg_and_inception_crop(area_min=100, ratio_min=0.5, ratio_max=2, inkey='jpg')",
    ],
)
def test_the_spec_decides(transform):
    assert shape(Photos(True), transform) == UPRIGHT
    assert shape(Photos(False), transform) == STORED


def test_the_option_overrides_the_spec():
    assert shape(Photos(True), "decode(inkey='jpg', orient=False)") == STORED
    assert shape(Photos(False), "decode(inkey='jpg', orient=True)") == UPRIGHT


def test_without_a_source_the_pixels_are_tensorflows():
    assert preprocess("decode(key='jpg')")(Photos(True).read([0]))["jpg"].shape[1:] == STORED


def test_wrappers_keep_the_choice(tmp_path):
    photos = Photos(True)
    assert shape(pipeline.Concat([photos, pipeline.Subset(photos, [1])])) == UPRIGHT
    assert shape(pipeline.Map(photos, lambda batch: {"image": batch["jpg"]}), "decode") == UPRIGHT
    assert shape(pipeline.Map(photos, "decode(inkey='jpg')"), None) == UPRIGHT
    for _ in ("written", "reused"):
        stored = pipeline.materialize(photos, lambda b: b, path=tmp_path / "m", version="1")
        assert shape(stored) == UPRIGHT


def test_sources_that_disagree_need_the_option_once_it_matters():
    assert shape(pipeline.Concat([Photos(True, 1), Photos(False, 1)])) == STORED
    both = pipeline.Concat([Photos(True), Photos(False)])
    for options in ({}, {"skip_damaged": True}):
        with pytest.raises(core.ArgumentError, match="orient=True"):
            shape(both, **options)
    assert shape(both, "decode(inkey='jpg', orient=True)") == UPRIGHT
