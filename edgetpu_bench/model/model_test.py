"""The inspector, against LiteRT's own view of a model."""

import json

import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st

from feedline import core, edgetpu_bench
from feedline.edgetpu_bench.model import _model, _names
from feedline.tools.testing import command, coral
from feedline.tools.workloads import models


def test_the_names_are_litert_s():
    for names, kind in (
        (_names.OPS, models.schema.BuiltinOperator),
        (_names.DTYPES, models.schema.TensorType),
    ):
        assert {name.upper(): number for number, name in names.items()} == {
            k: v for k, v in vars(kind).items() if k[0] != "_"
        }


def test_tensors_are_as_litert_sees_them(tmp_path):
    paths = [
        models.convolutions(tmp_path / "a", 3, 4, 2),
        coral.cast_model(tmp_path / "b", "int16", (-1, 3)),
    ]
    for path in paths:
        info, interpreter = edgetpu_bench.inspect(path), Interpreter(str(path))
        for tensor, detail in zip(
            info.inputs + info.outputs,
            interpreter.get_input_details() + interpreter.get_output_details(),
            strict=True,
        ):
            assert (tensor.name, tensor.dtype) == (detail["name"], detail["dtype"].__name__)
            assert (tensor.shape, tensor.signature) == (
                tuple(detail["shape"]),
                tuple(detail["shape_signature"]),
            )
            assert tensor.scales == tuple(detail["quantization_parameters"]["scales"])
    assert edgetpu_bench.inspect(paths[0]).cpu_ops == {"CONV_2D": 3}


def test_a_compiled_model(tmp_path):
    path = coral.compiled_model(tmp_path / "m.tflite", cached=70_000, streamed=300, cpu_op=True)
    info = edgetpu_bench.inspect(path)
    assert (info.placement, info.cpu_ops, info.custom_ops) == ("edgetpu+cpu", {"DEQUANTIZE": 1}, ())
    assert info.segments == (edgetpu_bench.Segment(13, 70_000, 300, "0000000000000abc"),)
    assert (
        "70,000 bytes cached on the chip, 300 streamed"
        in command("edgetpu", "inspect", path).stdout
    )
    done = command("edgetpu", "inspect", path, tmp_path, "--json", status=2)
    assert json.loads(done.stdout)[0]["segments"][0]["streamed_bytes"] == 300


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.example", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"PK\3\4", "begins with"),
    ],
)
def test_foreign_files(content, message):
    with pytest.raises(core.DataError, match=f"m.tflite is not a .tflite model.*{message}"):
        _model.parse("m.tflite", content)


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return coral.compiled_model(tmp_path_factory.mktemp("model") / "m", cpu_op=True).read_bytes()


def test_every_cut_is_noticed(content):
    for size in range(len(content) - 4):  # The last few bytes are padding.
        with pytest.raises(core.DataError):
            _model.parse("m", content[:size])


@given(st.data())
def test_damage_gives_an_error_or_a_description(content, data):
    damaged = bytearray(content)
    for place, value in data.draw(
        st.lists(st.tuples(st.integers(0, len(content) - 1), st.integers(0, 255)), max_size=4)
    ):
        damaged[place] = value
    try:
        found = json.loads(edgetpu_bench.as_json(_model.parse("m", bytes(damaged))))["size"]
    except core.DataError:
        found = len(content)
    assert found == len(content)
