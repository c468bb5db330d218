"""Accuracy, with real workers and the real LiteRT."""

import itertools
import json
import re

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from feedline import core, edgetpu_bench
from feedline.tools.testing import coral
from feedline.tools.workloads import models

QUICK = edgetpu_bench.Settings(processes=3, seconds=0.01, warmup=0, tolerance=0.99)
RNG = np.random.default_rng(0)
WEIGHTS = RNG.uniform(-1, 1, (8, 12))
X = RNG.uniform(-1, 1, (203, 12)).astype(np.float32)
Y = (X @ WEIGHTS.T + RNG.normal(0, 0.7, (203, 8))).argmax(1)


def batched(*arrays, size=50):
    return (tuple(each[at : at + size] for each in arrays) for at in range(0, len(arrays[0]), size))


def litert(path, rows, kernels=OpResolverType.AUTO):
    """Returns the real outputs, one inference at a time."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    (given,), (taken,) = interpreter.get_input_details(), interpreter.get_output_details()
    outputs = []
    for row in rows:
        scale, zero = given["quantization"]
        if scale:
            limits = np.iinfo(given["dtype"])
            row = np.clip(np.round(row / scale + zero), limits.min, limits.max)
        interpreter.set_tensor(given["index"], row.astype(given["dtype"]).reshape(given["shape"]))
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(taken["index"]).ravel())
    scale, zero = taken["quantization"]
    return (np.array(outputs, float) - zero) * (scale or 1)


@pytest.fixture
def model(tmp_path):
    return coral.linear_model(tmp_path / "m.tflite", WEIGHTS)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_it_agrees_with_litert(tmp_path, dtype):
    path = coral.linear_model(tmp_path / "m.tflite", WEIGHTS, dtype=dtype)
    ranked = np.argsort(-litert(path, X), kind="stable")
    found = json.loads(edgetpu_bench.as_json(edgetpu_bench.evaluate(path, batched(X, Y))))
    assert (found["examples"], found["predictions"]) == (203, ranked[:, 0].tolist())
    assert (found["rmse"], found["warnings"]) == (None, [])
    for name, count in (("top1", 1), ("top5", 5)):
        assert found[name]["value"] == (ranked[:, :count] == Y[:, None]).any(1).mean()
        assert 0.5 < found[name]["low"] < found[name]["value"] <= found[name]["high"] <= 1


PADDED = np.arange(210) % 203
FORMS = {
    "usual keys": ({"image": X, "label": Y, "other": X}, {}),
    "the input's name": ({"x": X, "labels": Y[:, None], "image": -X}, {}),
    "the only key": ({"pixels": X, "kind": Y, "_id": Y}, {"label_key": "kind"}),
    "nested": ({"a": {"b": X, "c": -X}, "label": Y}, {"input_keys": "x=a/b"}),
    "a list, with a dict": ([{"x": X}, Y], {}),
    "one-hot": ((X, np.eye(8, dtype="f")[Y]), {}),
    "whole floats": ((X, Y * 1.0), {"task": "classification"}),
    "an offset": ((X, Y + 1), {"label_offset": -1, "classes": 9}),
    "more axes of one": ((X[:, :, None], Y), {}),
    "an array for each example": ((core.object_array([*X]), Y), {}),
    "padding": ({"x": X[PADDED], "label": Y[PADDED], "_mask": np.arange(210) < 203}, {}),
    "no weight": ((X[PADDED], Y[PADDED], (np.arange(210) < 203) * 2.0), {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_batch(model, form):
    batch, options = FORMS[form]
    found = edgetpu_bench.evaluate(model, [batch], **options)
    assert (found.examples, found.top1.value) == (203, ((X @ WEIGHTS.T).argmax(1) == Y).mean())


@pytest.mark.parametrize("shape", [(-1, 12), (4, 12), (1, 1, 12)])
def test_every_form_of_input(tmp_path, shape):
    path = coral.linear_model(tmp_path / "m.tflite", WEIGHTS, shape)
    found = edgetpu_bench.evaluate(path, batched(X, Y, size=7))
    assert found.predictions == tuple((X @ WEIGHTS.T).argmax(1))


def test_a_dynamic_input_follows_each_batch(tmp_path):
    path = coral.cast_model(tmp_path / "m.tflite", shape=(1, -1))
    data = [(np.zeros((2, size)), np.full((2, size), float(size))) for size in (1, 3, 1)]
    assert edgetpu_bench.evaluate(path, data).mae.value == pytest.approx(11 / 5)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_pixels_are_the_levels_of_a_normalised_input(tmp_path, dtype, model):
    path = coral.linear_model(tmp_path / "q.tflite", WEIGHTS, dtype=dtype)
    pixels = (X * 127 + 128).astype(np.uint8)
    found = edgetpu_bench.evaluate(path, [(pixels, Y)])
    assert found.predictions == tuple(litert(path, pixels / 128 - 1).argmax(1))
    assert (
        "Check that the preprocessing"
        in edgetpu_bench.evaluate(path, [(pixels * 1.0, Y)]).warnings[0]
    )
    with pytest.raises(core.DataError, match="Convert the data to floats"):
        edgetpu_bench.compare(model, path, QUICK, data=[(pixels, Y)])


def test_bytes_that_may_be_no_pixels_are_refused(tmp_path):
    path = coral.linear_model(tmp_path / "q.tflite", WEIGHTS, dtype="int8")
    mask = (X > 0).astype(np.uint8)
    with pytest.raises(core.DataError, match="Give real values, as floats"):
        edgetpu_bench.evaluate(path, [(mask, Y)])
    assert not edgetpu_bench.evaluate(path, [(mask, Y), (mask * 255, Y), (mask, Y)]).warnings


@pytest.mark.parametrize("labels", [Y, X[:, :8]], ids=["classes", "values"])
def test_nan_in_an_output_gives_a_warning(model, labels):
    holed = np.where(np.arange(203)[:, None] < 2, np.nan, X)
    assert "NaN for 2 of" in edgetpu_bench.evaluate(model, [(holed, labels)]).warnings[0]


def test_a_recurrent_model_starts_afresh_on_each_example(tmp_path):
    graph = models.Graph()
    x, state, y = (graph.tensor("float32", [1, 1]) for _ in range(3))
    graph._graph.tensors[state].isVariable = True
    one, zero = (
        graph.tensor("float32", [1, 1], values=[1]),
        graph.tensor("float32", [1], values=[0]),
    )
    graph.op("RNN", [x, one, one, zero, state], y, models.schema.RNNOptionsT())
    path, values = graph.save(tmp_path / "m.tflite", [x], [y]), np.array([1.0, 2, 3])
    assert edgetpu_bench.evaluate(path, batched(values, values, size=2)).predictions == (1, 2, 3)


def test_bytes_are_real_values_for_an_input_with_a_wide_range(tmp_path):
    path, values = coral.cast_model(tmp_path / "m", "uint8", scale=0.5), np.uint8([[0, 1, 16, 99]])
    assert edgetpu_bench.evaluate(path, [(values, values)], task="regression").mae.value == 0


def test_a_regression_model_with_weights(tmp_path):
    path = coral.linear_model(tmp_path / "m.tflite", WEIGHTS, dtype="int8")
    targets, weights = X @ WEIGHTS.T, np.random.default_rng(0).integers(0, 3, (203, 8))
    errors = litert(path, X) - targets
    found = edgetpu_bench.evaluate(path, batched(X, np.where(weights, targets, np.nan), weights))
    assert found.mae.value == pytest.approx(np.average(abs(errors), weights=weights))
    assert found.rmse.value == pytest.approx(np.average(errors**2, weights=weights) ** 0.5)
    assert (found.top1, found.rmse.low < found.rmse.value < found.rmse.high) == (None, True)
    assert "RMSE" in edgetpu_bench.as_text(found)


def test_reference_kernels(tmp_path):
    path = models.convolutions(tmp_path / "m.tflite", 3, 8, 8)
    images = np.random.default_rng(0).uniform(-2, 2, (20, 8, 8, 8))
    data = [(images, litert(path, images, OpResolverType.BUILTIN_REF).reshape(images.shape))]
    exact, usual = (edgetpu_bench.evaluate(path, data, reference_kernels=x) for x in (True, False))
    assert (exact.setup["kernels"], exact.mae.value, usual.mae.value > 0) == ("reference", 0, True)


def test_several_inputs_and_outputs(tmp_path):
    graph = models.Graph()
    a, b, less, more = (graph.tensor("float32", [1, 1], name=n) for n in ("a", "b", "less", "more"))
    outputs = [graph.op("SUB", [a, b], less), graph.op("ADD", [a, b], more)]
    path = graph.save(tmp_path / "m.tflite", [a, b], outputs)
    batch = {"b": np.ones(2), "c": np.array([5, 7]), "label": np.zeros(2)}
    with pytest.raises(core.ArgumentError, match="2 outputs.*--output_name: less, more"):
        edgetpu_bench.evaluate(path, [batch])
    with pytest.raises(core.ArgumentError, match="--input_key a=KEY. The data has: b, c"):
        edgetpu_bench.evaluate(path, [batch], output_name="less")
    for name, expected in {"less": (4, 6), "more": (6, 8)}.items():
        found = edgetpu_bench.evaluate(path, [batch], output_name=name, input_keys=["a=c"])
        assert found.predictions == expected


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "no examples"),
        ({"x": X}, {}, "must be batches"),
        ([{"x": X[0], "label": Y[0]}], {}, "not single examples"),
        ([{"x": X, "lable": Y}], {}, "no 'label'.*--label_key.*Did you mean 'lable'"),
        ([(X[:, :6], Y)], {}, r"shape \[6\].*takes \[1, 12\]"),
        ([(X, Y), (X.reshape(-1, 3, 4), Y)], {}, r"shape \[3, 4\]"),
        ([(X[:5], Y)], {}, "5 rows in a batch with 203 labels"),
        ([(core.object_array([b"\xff\xd8"]), [1])], {}, "start --preprocess with decode"),
        (
            [(core.object_array([X[0], X[:2]]), [1, 1])],
            {},
            "different shapes in different examples",
        ),
        ([(core.object_array([None]), [1])], {}, "must hold numbers or strings"),
        ([(X, X[:, :8])], {"label_offset": 1}, "--label_offset is for classes"),
        ([(X, Y % 2)], {"classes": 2}, "the data has 2.*--class_names"),
        ([(X, Y.astype(str))], {}, "labels must be numbers"),
        ([(X, Y), (X, Y * 0 - 1)], {"label_offset": 0}, "Example 203 has the label -1"),
        ([(X, Y * np.nan)], {}, "Example 0 has the label nan"),
        ([(X, Y, -Y)], {}, "weight is negative"),
        ([(X, Y, X)], {}, "does not fit labels"),
        ([(X, Y + 1)], {}, "8 classes, but example .* has the label 8"),
        ([(X, Y)], {"label_offset": -1}, "the label 0, and the label offset is -1"),
        ([(X, Y % 7)], {"classes": 7}, "8 classes, but the data has 7.*--label_offset 1"),
        ([(X, np.eye(9)[Y])], {}, "8 classes, but the data has 9"),
        ([(X, Y * 1.0)], {}, "--task classification"),
        ([(X, Y / 2)], {"task": "classification"}, "--task regression"),
    ],
)
def test_what_does_not_fit_is_an_error(model, data, options, message):
    with pytest.raises(core.FeedlineError, match=message):
        edgetpu_bench.evaluate(model, data, **options)


def test_a_failing_device_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_FAULT", "cable")
    model, library = coral.compiled_model(tmp_path / "m.tflite"), coral.fake_library(tmp_path)
    endless = itertools.repeat((np.zeros((9, 8)), np.ones(9, int)))
    with pytest.raises(core.DeviceError, match="SIGABRT"):
        edgetpu_bench.evaluate(model, endless, library=library)
    failed = edgetpu_bench.compare(model, model, QUICK, data=endless, library=library)
    assert (failed.failed, failed.measured.models[0].fault) == (True, "runtime")


@pytest.mark.parametrize("labels", [Y, X @ WEIGHTS.T + 0.1], ids=["classes", "values"])
def test_damaged_weights_fail_the_gate_and_a_model_passes_against_itself(tmp_path, model, labels):
    def judged(candidate):
        ids = np.array([f"<b>{number}".encode() for number in range(203)], object)
        data = iter([{"x": X, "label": labels, "file_name": ids}])
        return edgetpu_bench.compare(model, candidate, QUICK, data=data, max_seconds=0)

    same = judged(model).models[0]
    assert (same.failed, same.accuracy.verdict) == (False, "unchanged")
    assert (same.accuracy.difference.value, same.accuracy.agreement, same.accuracy.changed) == (
        0,
        1,
        (),
    )
    broken = coral.linear_model(tmp_path / "nan.tflite", WEIGHTS * np.nan)
    assert json.loads(edgetpu_bench.as_json(judged(broken)))["verdict"] == "regression"
    damaged = WEIGHTS * (np.arange(12) % 3 > 0)
    found = judged(coral.linear_model(tmp_path / "damaged.tflite", damaged))
    assert (found.verdict, found.failed) == ("regression", True)
    assert re.search("(top-1|RMSE) went from", found.models[0].reason)
    change = found.models[0].accuracy
    first = change.changed[0]
    assert first.id == f"<b>{first.index}" in edgetpu_bench.as_text(found)
    if labels is Y:
        old, new = ((X @ each.T).argmax(1) for each in (WEIGHTS, damaged))
        assert {each.index for each in change.changed} == {*np.flatnonzero(old != new)}
        assert first.label == first.baseline != first.candidate == new[first.index]
        assert change.agreement == pytest.approx((old == new).mean())
        assert change.difference.value == pytest.approx((new == Y).mean() - (old == Y).mean())
    else:
        worst = np.sqrt(((X @ damaged.T - labels) ** 2).mean(1))
        assert (first.index, first.candidate) == (worst.argmax(), pytest.approx(worst.max()))
    edgetpu_bench.write_html(found, tmp_path / "page.html")
    assert f"&lt;b&gt;{first.index}<" in (tmp_path / "page.html").read_text()


def test_a_loss_that_may_be_chance_leaves_the_gate_undecided(tmp_path):
    old, new = (coral.linear_model(tmp_path / f"{n}.tflite", np.diag([1.0, n])) for n in (1, 3))
    data = [(np.array([[2.0, 1], [0, 1], [1, 0]]), np.array([0, 1, 0]))]
    found = edgetpu_bench.compare(old, new, QUICK, data=data, processes=1, max_seconds=0)
    assert (found.verdict, "use more examples" in found.models[0].reason) == ("inconclusive", True)


def test_calibration_data():
    def taken(batch, **options):
        dataset = edgetpu_bench.representative_dataset(
            itertools.repeat(batch), examples=5, **options
        )
        assert len([*dataset()]) == 5  # A converter may read it more than once.
        return [*dataset()]

    pixels, tokens = np.uint8([[1], [2], [0]]), np.int32([[7], [8], [0]])
    batch = {"image": pixels, "tokens": tokens, "label": tokens, "_mask": np.array([1, 1, 0], bool)}
    assert [(x.tolist(), x.dtype) for (x,) in taken(batch)] == [
        ([[n]], "f") for n in (1, 2, 1, 2, 1)
    ]
    assert [x.dtype for x in taken(batch, input_keys=["tokens", "image"])[0]] == ["int32", "f"]
    assert taken(batch, input_keys="ids=tokens")[1] == {"ids": [[8]]}
    assert taken(({"a": pixels, "b": tokens}, tokens))[0] == {"a": [[1]], "b": [[7]]}
    assert taken(((pixels, tokens), tokens))[0] == [[[1]], [[7]]]
    assert taken((pixels, tokens))[0] == taken(pixels)[0] == [[[1]]]
    with pytest.raises(core.DataError, match="holds strings"):
        taken({"image": core.object_array([b"file"])})
    with pytest.raises(core.DataError, match="no examples"):
        edgetpu_bench.representative_dataset([])
