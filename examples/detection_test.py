"""The detector learns from records of the Object Detection API."""

import re
from pathlib import Path

import numpy as np

from feedline import images, records
from feedline.tools.testing import python


def scene(rng):
    """One or two rectangles on noise. The class is the colour."""
    size = rng.integers(60, 100, 2)
    pixels = rng.integers(0, 120, (*size, 3), np.uint8)
    labels = rng.permutation([1, 2, 3])[: rng.integers(1, 3)]
    starts = rng.uniform(0, 0.55, (len(labels), 2))
    boxes = np.hstack([starts, starts + rng.uniform(0.25, 0.45, starts.shape)]).astype(np.float32)
    for label, box in zip(labels, boxes, strict=True):
        top, left, bottom, right = np.rint(box * np.tile(size, 2)).astype(int)
        pixels[top:bottom, left:right, label - 1] = 255
    edges = zip(("ymin", "xmin", "ymax", "xmax"), boxes.T, strict=True)
    return {f"image/object/bbox/{edge}": values for edge, values in edges} | {
        "image/encoded": images.encode_image(pixels, "jpeg"),
        "image/format": b"jpeg",
        "image/height": size[0],
        "image/width": size[1],
        "image/object/class/label": labels,
        "image/object/class/text": [b"class %d" % label for label in labels],
    }


def test_it_learns(tmp_path):
    rng = np.random.default_rng(0)
    with records.Writer(path := tmp_path / "train.record") as writer:
        for _ in range(400):
            writer.write(records.encode_example(scene(rng)))
    code = "import runpy, sys; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    script = Path(__file__).with_name("detection.py")
    printed = python(code, "--steps=150", path, 3, script, OMP_NUM_THREADS="1")
    assert float(re.search(r"right in ([\d.]+)%", printed)[1]) > 80
