"""`feedline edgetpu predict`, and the gate for detectors and segmenters."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from feedline.tools.testing import command, coral

NAMES = ["red", "green", "blue"]
QUICK = ["--seconds=0.01", "--warmup=0", "--tolerance=99%", "--processes=3", "--enable_assertion"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Pictures of 64x32, each with a square of 16, as a COCO folder, with masks, and with no labels."""
    folder, objects = tmp_path_factory.mktemp("data"), []
    for name in ("coco", "masked/images", "masked/masks"):
        (folder / name).mkdir(parents=True)
    for number in range(24):
        pixels, x, y = np.zeros((32, 64, 3), np.uint8), number % 4 * 16, number // 12 * 16
        pixels[y : y + 16, x : x + 16, number % 3] = 250 - number
        Image.fromarray(pixels).save(folder / f"coco/{number}.png")
        Image.fromarray(pixels).save(folder / f"masked/images/{number}.png")
        Image.fromarray(pixels.argmax(2).astype(np.uint8)).save(
            folder / f"masked/masks/{number}.png"
        )
        objects.append(
            {"image_id": number, "category_id": 5 * (number % 3), "bbox": [x, y, 16, 16]}
        )
    shutil.copytree(folder / "coco", folder / "bare")
    document = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": 64, "height": 32} for n in range(24)
        ],
        "annotations": objects,
        "categories": [{"id": 5 * n, "name": name} for n, name in enumerate(NAMES)],
    }
    (folder / "coco/annotations.json").write_text(json.dumps(document))
    coral.write_tree(
        folder, {"labels.txt": "\n".join(NAMES), "reversed.txt": "2 red\n1 green\n0 blue"}
    )
    # Roboflow lists first a class that no object has.
    shutil.copytree(folder / "coco", folder / "roboflow")
    document["categories"].insert(0, {"id": -1, "name": "colours"})
    (folder / "roboflow/annotations.json").write_text(json.dumps(document))
    shutil.copytree(folder / "bare", folder / "classes/green", ignore=lambda _, x: {*x} - {"1.png"})
    coral.write_tree(
        folder,
        {"capitals.txt": "Blue\nGreen\nRed", "two.txt": "blue\nred", "ids.txt": "2 b\n1 green"},
    )
    coral.write_tree(folder, {"background.txt": "???\nred\ngreen\nblue", "empty.txt": ""})
    coral.detector(folder / "detector", np.eye(3))
    coral.detector(folder / "large_detector", np.eye(3), 32, "signature")
    coral.detector(folder / "damaged_detector", np.eye(3)[::-1])
    coral.segmenter(folder / "segmenter")
    coral.segmenter(folder / "large_segmenter", 32)
    coral.segmenter(folder / "damaged_segmenter", channel="ARG_MIN")
    coral.linear_model(folder / "classifier", np.tile(np.eye(3), 256) / 16 / 250, (1, 16, 16, 3))
    return folder


@pytest.fixture(autouse=True)
def _inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def edgetpu(*words, status=0):
    return command("edgetpu", *words, "--preprocess=decode|letterbox(16)", status=status)


@pytest.mark.parametrize(
    ("model", "place", "expected", "drawn"),
    [
        ("classifier", 0, {"score": pytest.approx(0.996), "box": None}, None),
        ("detector", 0, {"box": pytest.approx([0, 16, 16, 32], abs=1e-4)}, (15, 31, [0, 255, 0])),
        ("segmenter", 1, {"score": 0.125}, None),
    ],
)
def test_predict(tmp_path, model, place, expected, drawn):
    words = ["predict", model, "bare/1.png", "coco/1.png", "--labels=labels.txt"]
    first, second = json.loads(edgetpu(*words, "--json=-", "--output", tmp_path).stdout)
    found = first["predictions"][place]
    assert found == found | {"id": 1, "name": "green"} | expected
    assert [first["drawn"], second["drawn"]] == [f"{tmp_path}/1.png", f"{tmp_path}/1_2.png"]
    pixels, original = (np.array(Image.open(first[key])) for key in ("drawn", "file"))
    assert (pixels.shape, (pixels != original).any()) == (original.shape, True)
    assert not drawn or pixels[drawn[:2]].tolist() == drawn[2]
    assert "green   1" in edgetpu(*words).stdout


@pytest.mark.parametrize(
    ("words", "metric", "value"),
    [
        ("detector --data coco", "map", 1),
        ("damaged_detector --data coco --task detection", "map50", 1 / 3),
        ("damaged_detector --data coco --labels reversed.txt", "map", 1),
        ("damaged_detector --data coco --labels capitals.txt", "map", 1),
        ("detector --data roboflow --labels labels.txt", "map", 1),
        ("detector --data roboflow --label_offset -1", "map", 1),
        ("segmenter --data masked", "miou", 1),
        ("classifier --data classes --class_names ids.txt", "top1", 1),
    ],
)
def test_evaluate(words, metric, value):
    found = json.loads(edgetpu("evaluate", *words.split(), "--json=-").stdout)
    assert (found[metric]["value"], found["rmse"], found["warnings"]) == (
        pytest.approx(value),
        None,
        [],
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            "detector --data roboflow",
            "label -1. If they are numbered so, pass --label_offset -1",
        ),
        ("segmenter --data masked --label_offset 1", "pass --label_offset 0"),
        ("detector --data coco --labels two.txt", "the class 'green'"),
        ("detector --data coco --labels background.txt", "Check the ids in --labels"),
        ("detector --data coco --labels empty.txt", "empty.txt has no names"),
    ],
)
def test_classes_that_are_numbered_differently_are_not_scored(words, message):
    assert message in edgetpu("evaluate", *words.split(), status=2).stderr


@pytest.mark.parametrize(
    ("model", "data", "metric", "status"),
    [
        ("detector", "coco", "mAP difference", 1),
        ("segmenter", "masked", "Mean IoU difference", 1),
        ("detector", "bare", "Agreement", 4),
        ("segmenter", "bare", "Agreement", 4),
    ],
)
def test_damage_fails_the_gate_and_another_size_does_not(tmp_path, model, data, metric, status):
    def judged(candidate, *more):
        words = ["edgetpu", "compare", model, candidate, "--data", data, *QUICK[:-1], *more]
        done = command(*words, "--preprocess=letterbox(16)", "--max_seconds=0", "--json=-")
        return json.loads(done.stdout)["models"][0]["accuracy"]

    same = judged(f"large_{model}", "--candidate_preprocess=letterbox(32, where='before')")
    assert (same["verdict"], same["difference"]) == ("unchanged", {"value": 0, "low": 0, "high": 0})
    words = ["compare", model, f"damaged_{model}", "--data", data, "--html", tmp_path / "page.html"]
    assert metric in edgetpu(*words, *QUICK, "--max_seconds=0", status=status).stdout
    assert "data:image/jpeg" in (tmp_path / "page.html").read_text()
