"""`Model`, delegates, and the scores of detectors and segmenters, with real workers."""

import concurrent.futures
import io
import os

import numpy as np
import pytest
from hypothesis import given, strategies
from PIL import Image

from feedline import core, edgetpu_bench, images
from feedline.edgetpu_bench import Model
from feedline.edgetpu_bench.model._decoding import parse_labels
from feedline.tools.testing import coral
from feedline.tools.workloads import models

QUICK = edgetpu_bench.Settings(processes=2, seconds=0.01, warmup=0, tolerance=0.99)

# Green in the second cell of the first row, and dim blue in the last of the second.
SCENE = np.zeros((32, 64, 3), np.uint8)
SCENE[:16, 16:32, 1], SCENE[16:, 48:, 2] = 255, 153
PNG = images.encode_image(SCENE, "png")


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_a_batch_gives_real_outputs_by_name(tmp_path, dtype):
    rng = np.random.default_rng(0)
    weights = rng.uniform(-1, 1, (5, 4))
    with Model(coral.linear_model(tmp_path / "m", weights, (2, 4), dtype)) as model:
        batches = [rng.uniform(-1, 1, (count, 4)) for count in (1, 3000, 3)]
        found = [model(batches[0]), model({"x": batches[1]}), model(batches[2].tolist())]
        for batch, outputs in zip(batches, found, strict=True):
            assert ([*outputs], outputs["y"].dtype) == (["y"], np.float32)
            np.testing.assert_allclose(outputs["y"], batch @ weights.T, atol=0.05)
        with pytest.raises(core.DataError, match=r"shape \[3\]"):
            model(np.zeros((1, 3)))
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            answers = [*pool.map(lambda x: model(x[None])["y"][0], batches[1][:50])]
        np.testing.assert_allclose(answers, found[1]["y"][:50], atol=1e-6)
        if dtype != "float32":
            with pytest.warns(UserWarning, match="were clipped"):
                model(batches[1] * 255)
    with pytest.raises(core.ArgumentError, match="closed"):
        model(batches[0])


def test_state_is_kept_until_reset(tmp_path):
    graph = models.Graph()
    x, state, y = (graph.tensor("float32", [1, 1], name=name) for name in "xsy")
    graph._graph.tensors[state].isVariable = True
    one, zero = graph.tensor("float32", [1, 1], 0, [1]), graph.tensor("float32", [1], 0, [0])
    graph.op("RNN", [x, one, one, zero, state], y, models.schema.RNNOptionsT())
    with Model(graph.save(tmp_path / "m", [x], [y])) as model:
        sums = [model(np.ones((count, 1)))["y"].ravel().tolist() for count in (2, 1)]
        model.reset()
        assert [*sums, model(np.ones((2, 1)))["y"].ravel().tolist()] == [[1, 2], [3], [1, 2]]


def test_classify_takes_the_steps_of_training_and_each_form_of_image(tmp_path):
    weights = np.array([[0, 0, 1.0], [0, 1, 0], [0, 1, 0], [1, 0, 0]])
    path = coral.linear_model(tmp_path / "m", weights, (1, 1, 1, 3))
    (tmp_path / "a.png").write_bytes(PNG)
    (tmp_path / "labels").write_text("\ufeff0  blue\r\n1: grün 2\n\n7 none\n")
    steps = (
        "decode|resize(1, 'area')|value_range(0, 1)|onehot(4, key='label')|keep('image', 'label')"
    )
    with Model(path, preprocess=steps, labels=tmp_path / "labels") as model:
        for image in (PNG, tmp_path / "a.png", SCENE, Image.fromarray(SCENE)):
            found = model.classify(image, top_k=3)
            assert [(x.id, x.name) for x in found] == [(1, "grün 2"), (2, None), (0, "blue")]
            assert [x.score for x in found] == pytest.approx([0.125, 0.125, 0.075], abs=0.004)
        assert len(model.classify(PNG, threshold=0.1)) == 2
        assert model([PNG] * 2)["y"].shape == model({"image": SCENE[None].repeat(2, 0)})["y"].shape
        for call, image, message in [
            (model.classify, tmp_path / "labels", "labels: .*no format"),
            (model.classify, tmp_path / "none", "none"),
            (model.classify, SCENE[None], "call the model itself"),
            (model.detect, PNG, "postprocess="),
            (model.segment, PNG, "neither a class for each pixel"),
        ]:
            with pytest.raises(core.FeedlineError, match=message):
                call(image)


NAMES = strategies.from_regex(r"[a-z][a-z0-9 :]*z", fullmatch=True)


@given(strategies.dictionaries(strategies.integers(0, 999), NAMES))
def test_label_files(names):
    assert parse_labels("".join(f"{n}{': '[n % 2]}{x}\n" for n, x in names.items())) == names
    assert parse_labels("\n".join(names.values())) == dict(enumerate(names.values()))


@pytest.mark.parametrize(
    ("layout", "steps"),
    [
        ("tf1", "decode|letterbox(16)"),
        ("tf2", "letterbox(16, where='before')|flip_lr|keep('image')"),
        ("signature", "decode|pad_to_shape((64, 64, 3))|resize(16)|convert_boxes('yxyx', 'xyxy')"),
    ],
)
def test_boxes_come_back_in_the_images_pixels(tmp_path, layout, steps):
    turned, exif = io.BytesIO(), Image.Exif()
    exif[0x112] = 6
    Image.fromarray(np.rot90(SCENE)).save(turned, "png", exif=exif)
    path = coral.detector(tmp_path / "m", np.eye(3), layout=layout)
    with Model(path, steps, ["red", "green", "blue"]) as model:
        for image in (PNG, SCENE, turned.getvalue()):
            found = model.detect(image, threshold=-np.inf)
            assert [(x.name, round(x.score, 2)) for x in found] == [("green", 1), ("blue", 0.6)]
            boxes = [x.box for x in found]
            np.testing.assert_allclose(boxes, [[0, 16, 16, 32], [16, 48, 32, 64]], atol=1e-4)
        assert (len(model.detect(PNG, 0.7)), model.detect(SCENE * 0)) == (1, [])


@pytest.mark.parametrize("steps", ["letterbox(16, where='before')", "letterbox(16)|flip_lr"])
def test_boxes_that_no_spec_marks_are_scored_where_they_are(tmp_path, steps):
    boxes = np.float32([[[0, 0.25, 0.5, 0.5], [0.5, 0.75, 1, 1], [0, 0, 0, 0]]])
    data = [{"image": SCENE[None], "boxes": boxes, "labels": np.array([[1, 2, -1]])}]
    path = coral.detector(tmp_path / "m", np.eye(3))
    assert edgetpu_bench.evaluate(path, data, preprocess=steps).map.value == 1


def test_what_is_cropped_away_is_not_scored(tmp_path):
    image = np.zeros((1, 16, 32, 3), np.uint8)
    image[:, :4, 4:12, 1] = image[:, :4, 28:, 2] = 255
    boxes = np.float32([[[0, 4, 4, 12], [0, 28, 4, 32]]]) / [16, 32, 16, 32]
    data = [{"image": image, "boxes": boxes, "labels": np.array([[1, 2]]), "mask": image.argmax(3)}]
    paths = coral.detector(tmp_path / "d", np.eye(3)), coral.segmenter(tmp_path / "s")
    found = [edgetpu_bench.evaluate(path, data, preprocess="central_crop(16)") for path in paths]
    assert (found[0].map.value, found[1].miou.value) == (1, 1)
    # A candidate must not pass by looking at less than the baseline does.
    steps = {"preprocess": "resize(16)", "candidate_preprocess": "central_crop(16)"}
    image[:], boxes[0] = 0, [[0, 0.25, 0.25, 0.375], [0, 0.75, 0.25, 1]]
    image[:, :4, 8:12, 1] = image[:, :4, 24:, 2] = 255
    data[0]["mask"] = image.argmax(3)
    found = [edgetpu_bench.compare(x, x, QUICK, data=data, max_seconds=0, **steps) for x in paths]
    objects, pixels = (each.models[0].accuracy.candidate for each in found)
    assert objects.map.value == 0.5
    assert pixels.miou.value == pytest.approx((240 / 464 + 1 + 0) / 3)


def test_the_object_detection_apis_steps_and_numbering(tmp_path):
    path = coral.detector(tmp_path / "m", np.eye(3))
    steps = "decode(inkey='image/encoded', outkey='pixels')|letterbox(16, key='pixels')"
    with Model(path, steps) as model:
        assert [each.id for each in model.detect(PNG)] == [1, 2]
    edges = {"ymin": [0, 0.5], "xmin": [0.25, 0.75], "ymax": [0.5, 1], "xmax": [0.5, 1]}
    batch = {f"image/object/bbox/{name}": np.float32([x]) for name, x in edges.items()}
    batch |= {
        "image/encoded": core.object_array([PNG]),
        "image/object/class/label": np.array([[2, 3]]),
    }
    with pytest.raises(core.DataError, match="--label_offset -1"):
        edgetpu_bench.evaluate(path, [batch] * 3, preprocess=steps)
    with pytest.raises(core.DataError, match="class 2, and the data has only 3 classes"):
        edgetpu_bench.evaluate(path, [batch], preprocess=steps, label_offset=-1, classes=3)
    assert edgetpu_bench.evaluate(path, [batch], preprocess=steps, label_offset=-1).map.value == 1


def test_a_mask_comes_back_in_the_images_pixels(tmp_path):
    path, expected = coral.segmenter(tmp_path / "m"), SCENE.argmax(2)
    for steps in ("resize(16)", "letterbox(16, where='both')"):
        with Model(path, steps) as model:
            np.testing.assert_array_equal(model.segment(PNG), expected)
    expected[:, :16] = expected[:, 48:] = 255
    scores = coral.cast_model(tmp_path / "scores", "uint8", (1, 16, 16, 3))
    with Model(scores, "resize_small(16)|central_crop(16)") as model:
        np.testing.assert_array_equal(model.segment(SCENE), expected)


def test_a_function_decodes_other_outputs(tmp_path):
    def decode(outputs):
        (rows,) = outputs.values()
        return rows[:, :4], rows[:, 4], rows[:, 5]

    path = coral.cast_model(tmp_path / "m", shape=(1, 2, 6))
    rows = np.float32([[[0, 0, 0.5, 0.5, 1, 0.5], [0.5, 0.5, 1, 1, 1, 0.9]]] * 2)
    boxes, labels = core.Ragged(rows[0, :1, :4], [0, 1, 1]), core.Ragged([1], [0, 1, 1])
    data = [{"x": rows, "boxes": boxes, "labels": labels}]
    assert edgetpu_bench.evaluate(path, data, postprocess=decode).map.value == pytest.approx(1 / 3)
    with pytest.raises(core.DataError, match="data has boxes.*postprocess="):
        edgetpu_bench.evaluate(path, data)
    with Model(path, postprocess=decode) as model:
        assert model.detect(rows[0], 0.6)[0].box == (1, 3, 2, 6)


def test_a_task_that_cannot_be_scored_is_an_error(tmp_path):
    data = [{"image": SCENE[None, :16, :16], "label": np.ones(1)}]
    with pytest.raises(core.DataError, match="segmentation, and the data has no masks"):
        edgetpu_bench.evaluate(coral.segmenter(tmp_path / "m"), data)
    with pytest.raises(core.DataError, match='detection, and the data has no "boxes"'):
        edgetpu_bench.evaluate(coral.detector(tmp_path / "d", np.eye(3)), data)
    masks = [(SCENE[None, :16, 16:32], np.ones((1, 16, 16), np.float32))]
    found = edgetpu_bench.evaluate(tmp_path / "m", masks)
    assert (found.miou.value, found.rmse) == (1, None)


def test_models_on_one_device_share_a_worker_and_its_failure(tmp_path, monkeypatch):
    path, library = coral.compiled_model(tmp_path / "m.tflite"), coral.fake_library(tmp_path)
    monkeypatch.setenv("FAKE_LOG", str(tmp_path / "log"))
    monkeypatch.setenv("FAKE_FAULT", "cable")
    with Model(path, library=library) as first, Model(path, library=library) as second:
        first.close()
        assert [x.shape for x in second(np.zeros((2, 8))).values()] == [(2, 8)]
        assert (tmp_path / "log").read_text().count("opened") == 1
        for _ in range(2):
            with pytest.raises(core.DeviceError, match="SIGABRT"):
                second(np.zeros((999, 8)))
        assert not os.path.exists(second._files[0].path)
    monkeypatch.setenv("FAKE_FAULT", "hang")
    with (
        Model(path, library=library, timeout=3) as model,
        pytest.raises(core.DeviceError, match="hung"),
    ):
        model(np.zeros((1, 8)))


def test_a_delegate_is_recorded_and_compared_with_the_cpu(tmp_path):
    path, library = (
        coral.linear_model(tmp_path / "m.tflite", np.eye(4)),
        coral.fake_library(tmp_path),
    )
    taking = {"delegate": library, "delegate_options": {"take": "all"}}
    data = [np.tile(np.eye(4), (10, 1))]
    found = edgetpu_bench.compare(path, path, QUICK, data=data, max_seconds=0, **taking)
    old, new = found.measured.models
    assert (old.placement, new.placement, "delegate" in old.setup) == ("cpu", "delegate", False)
    assert (new.setup["delegate_options"], len(new.setup["delegate_sha256"])) == ("take=all", 64)
    assert (found.models[0].accuracy.verdict, found.models[0].accuracy.agreement) == (
        "regression",
        0.25,
    )
    runs = [edgetpu_bench.run(path, QUICK, processes=1, **each) for each in ({}, taking)]
    assert "another delegate" in edgetpu_bench.compare(*runs).models[0].reason


def test_a_library_that_does_nothing_is_named(tmp_path):
    path, library = coral.cast_model(tmp_path / "m.tflite"), coral.fake_library(tmp_path)
    with pytest.raises(core.DeviceError, match="libedgetpu.so.1 took no node"):
        Model(path, delegate=library)
    with pytest.raises(core.DeviceError, match="/no/such.so cannot be loaded"):
        Model(path, delegate="/no/such.so")
    with pytest.warns(UserWarning, match="/no/such.so, which does not exist, was not used"):
        Model(path, library="/no/such.so").close()
