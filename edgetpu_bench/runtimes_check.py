"""The other runtimes: TensorFlow Lite, and tflite-runtime 2.9.1 on a real Python 3.7. Bazel only."""

import numpy as np
import pytest
import tensorflow as tf

from feedline import edgetpu_bench
from feedline.tools.testing import coral

QUICK = edgetpu_bench.Settings(processes=1, seconds=0.01, warmup=0)


@pytest.fixture
def both(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(coral.fake_library(tmp_path).parent))
    return [
        coral.cast_model(tmp_path / "cpu.tflite", "int8", (1, -1), 0.5),
        coral.compiled_model(tmp_path / "tpu.tflite", cpu_op=True),
    ]


def setups(models, **options):
    found = edgetpu_bench.run(models, QUICK, input_shapes="1,8", **options).models
    assert [model.error for model in found] == [None, None]
    return [model.setup for model in found]


def test_tensorflow(both):
    assert [each["tensorflow"] for each in setups(both, runtime="tensorflow")] == ["2.22.0"] * 2


def test_a_boards_own_python(both, tmp_path):
    python = coral.board_python(tmp_path / "board")
    for setup in setups(both, python=python, threads=2, clock="max"):
        assert (setup["python"][:4], setup["runtime"], setup["tflite_runtime"]) == (
            "3.7.",
            "tflite-runtime",
            "2.9.1",
        )
    assert {each.name: each.status for each in edgetpu_bench.doctor(python=python)}[
        "pairing"
    ] == "ok"


@pytest.mark.parametrize("runtime", ["tensorflow", "tflite-runtime"])
def test_predictions_are_the_same_on_each_runtime(tmp_path, runtime):
    rng = np.random.default_rng(0)
    model = coral.linear_model(tmp_path / "m.tflite", rng.uniform(-1, 1, (7, 12)), dtype="int8")
    data = [(rng.uniform(-1, 1, (50, 12)), rng.integers(0, 7, 50))]
    python = coral.board_python(tmp_path) if runtime == "tflite-runtime" else None
    found = edgetpu_bench.evaluate(
        model, data, runtime=runtime, python=python, reference_kernels=True
    )
    assert found.setup["runtime"] == runtime
    assert (
        found.predictions == edgetpu_bench.evaluate(model, data, reference_kernels=True).predictions
    )


@pytest.mark.parametrize("runtime", ["tensorflow", "tflite-runtime"])
def test_objects_and_masks_are_the_same_on_each_runtime(tmp_path, runtime):
    image = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)
    detector = coral.detector(tmp_path / "detector", np.eye(3), layout="signature")
    segmenter = coral.segmenter(tmp_path / "segmenter")

    def answers(**options):
        with edgetpu_bench.Model(detector, "letterbox(16)", **options) as model:
            objects = [(x.id, x.score, *x.box) for x in model.detect(image)]
        with edgetpu_bench.Model(segmenter, "letterbox(16)", **options) as model:
            return np.r_[np.ravel(objects), len(objects), model.segment(image).ravel()]

    python = coral.board_python(tmp_path) if runtime == "tflite-runtime" else None
    expected = answers()
    assert len(expected) > 1 + 30 * 50
    np.testing.assert_allclose(answers(runtime=runtime, python=python), expected, atol=1e-4)


def test_a_boards_runtime_tells_what_a_delegate_took(both, tmp_path):
    options = {"python": coral.board_python(tmp_path / "board"), "delegate": "libedgetpu.so.1"}
    plain, compiled = edgetpu_bench.run(both, QUICK, **options).models
    assert ("took no node" in plain.error, compiled.error) == (True, None)


def test_no_example_sees_the_variables_of_the_one_before(tmp_path):
    module = tf.Module()
    module.total = tf.Variable([[10.0]])
    add = tf.function(lambda x: module.total.assign_add(x), autograph=False)
    graph = add.get_concrete_function(tf.TensorSpec((1, 1)))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([graph], module)
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    found = edgetpu_bench.evaluate(tmp_path / "m.tflite", [(np.ones((2, 1)), np.ones(2))] * 2)
    assert found.predictions == (11, 11, 11, 11)
    with edgetpu_bench.Model(tmp_path / "m.tflite") as model:
        (kept,) = model(np.ones((2, 1))).values()
        model.reset()
        (again,) = model(np.ones((2, 1))).values()
    assert kept.tolist() == again.tolist() == [[11], [12]]


def test_tflite_runtime_with_numpy_2_gives_the_remedy(both, tmp_path):
    python = coral.board_python(tmp_path / "board", "2.14.0")
    python.write_text(python.read_text().replace("py311_numpy", "pypi_numpy"))
    (model,) = edgetpu_bench.run(both[0], QUICK, python=python).models
    assert "pip install 'numpy<2'" in model.error


@pytest.mark.parametrize("options", [{}, {"clock": "low"}, {"runtime": "pycoral"}])
def test_pycoral_is_preferred_for_the_edge_tpu(both, tmp_path, options):
    python = coral.board_python(tmp_path / "board", pycoral=True)
    found = [each["runtime"] for each in setups(both, python=python, **options)]
    assert found == [options.get("runtime", "tflite-runtime"), "pycoral"]
