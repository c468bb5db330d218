"""mAP against pycocotools, and mean IoU against Keras."""

import keras
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from feedline.edgetpu_bench._evaluate import _joined
from feedline.edgetpu_bench.gate import _accuracy, _overlap
from feedline.edgetpu_bench.model._decoding import Objects, objects

SIZE = np.array([30, 70, 30, 70])


def scene(rng, most):
    """Returns detections and labels on a coarse grid, where many overlaps and scores are equal."""

    def boxes(count):
        starts = rng.integers(0, 6, (count, 2))
        return np.hstack([starts, starts + rng.integers(1, 7, (count, 2))]) * 2

    truths, count = boxes(rng.integers(0, 8)), rng.integers(0, most)
    near = np.vstack([truths, truths + rng.integers(0, 2, truths.shape), boxes(count)])
    labels = rng.integers(0, 3, len(truths))
    classes = np.r_[labels, labels, rng.choice([0, 0, 0, 1, 3], count)]
    found = (near, classes, rng.integers(0, 9, len(near)) / 8)
    return found, (truths, labels, rng.random(len(truths)) < 0.25)


def precision(scenes):
    def in_fractions(boxes, *rest):
        return (boxes / SIZE).astype(np.float32).astype(float), *rest

    parts = [
        _overlap.of_objects(objects(in_fractions(*found), ""), Objects(*in_fractions(*truth)))
        for found, truth in scenes
    ]
    return (scores := _joined(parts)) | _overlap.mean_precision(scores)


def of_pycocotools(scenes):
    def rows(side, last):
        for image, each in enumerate(scenes):
            for (y, x, bottom, right), kind, value in zip(*each[side], strict=True):
                box = [x, y, right - x, bottom - y]
                known = {"bbox": box, "area": box[2] * box[3], last: value}
                yield {"image_id": image, "category_id": int(kind), **known}

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(len(scenes))],
        "categories": [{"id": n} for n in range(4)],
        "annotations": [{"id": n, **row} for n, row in enumerate(rows(1, "iscrowd"), 1)],
    }
    truth.createIndex()
    judge = COCOeval(truth, truth.loadRes([*rows(0, "score")]), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    return judge.stats[:2].tolist()


@pytest.mark.parametrize("seed", range(20))
def test_map_is_pycocotools(seed):
    rng = np.random.default_rng(seed)
    scenes = [scene(rng, 12 if seed % 5 else 300) for _ in range(12)]
    found = precision(scenes)
    assert [found["map"][0], found["map50"][0]] == pytest.approx(of_pycocotools(scenes), abs=1e-12)


def test_a_resample_is_the_map_of_the_repeated_images():
    rng = np.random.default_rng(0)
    scenes = [scene(rng, 12) for _ in range(12)]
    # Copies of an image lie side by side, so their scores must tie with nothing else.
    scenes = [((*found[:2], rng.random(len(found[0]))), truth) for found, truth in scenes]
    for value, weights in [*zip(precision(scenes)["map"], _overlap._weights(12), strict=True)][:4]:
        repeated = [scenes[n] for n in np.repeat(range(12), weights)]
        assert value == pytest.approx(of_pycocotools(repeated)[0], abs=1e-12)


def masks(rng, count):
    truth = rng.choice([0, 1, 2, 5, 255], (count, 6, 7), p=[0.5, 0.2, 0.1, 0.1, 0.1])
    wrong = rng.random(truth.shape) < rng.random((count, 1, 1))
    return np.where(wrong | (truth == 255), rng.choice([0, 1, 2, 7], truth.shape), truth), truth


def mean_iou(found, truth):
    scores = _joined([*map(_overlap.of_pixels, found, truth)])
    return _accuracy.figures(scores | _overlap.mean_iou(scores))["miou"]


@pytest.mark.parametrize("seed", range(10))
def test_mean_iou_is_keras(seed):
    found, truth = masks(np.random.default_rng(seed), 1 + seed)
    metric = keras.metrics.MeanIoU(9, ignore_class=255)
    metric.update_state(truth, found)
    assert mean_iou(found, truth).value == pytest.approx(float(metric.result()), abs=1e-6)


def test_the_interval_holds_the_truth_about_19_times_in_20():
    rng = np.random.default_rng(0)
    truth = mean_iou(*masks(rng, 10_000)).value
    found = [mean_iou(*masks(rng, 60)) for _ in range(200)]
    assert np.mean([x.low <= truth <= x.high for x in found]) == pytest.approx(0.95, abs=0.04)
