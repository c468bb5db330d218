"""Builds .tflite models directly, with no converter: `models.py FILE` writes the benchmark's."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

schema: Any = importlib.import_module("ai_edge_litert.schema_py_generated")
flatbuffers: Any = importlib.import_module("flatbuffers")

_T = TypeVar("_T", int, list[int])


class Graph:
    """A model in the making. Tensors go by their indices."""

    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(3, [], [self._graph], buffers=[schema.BufferT()])

    def tensor(
        self,
        dtype: str,
        shape: Sequence[int],
        scale: float = 0,
        values: Any = None,
        name: str = "",
        zero_point: int = 0,
    ) -> int:
        """Adds a tensor. A size of -1 is dynamic, and a scale makes it quantised."""
        tensor = schema.TensorT(
            [abs(size) for size in shape], getattr(schema.TensorType, dtype.upper())
        )
        tensor.name, tensor.shapeSignature = name or f"t{len(self._graph.tensors)}", list(shape)
        if scale:
            tensor.quantization = schema.QuantizationParametersT(
                scale=[scale], zeroPoint=[zero_point]
            )
        if values is not None:
            tensor.buffer = len(self._model.buffers)
            self._model.buffers.append(
                schema.BufferT(np.asarray(values, dtype).ravel().view(np.uint8))
            )
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def op(self, name: str, inputs: list[int], output: _T, options: Any = None) -> _T:
        """Adds an op, and returns its output or outputs. A custom op's options are bytes."""
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        op = schema.OperatorT(len(self._model.operatorCodes), inputs, np.ravel(output).tolist())
        custom = number == schema.BuiltinOperator.CUSTOM
        self._model.operatorCodes.append(
            schema.OperatorCodeT(min(number, 127), name if custom else None, 1, number)
        )
        if custom:
            op.customOptions = np.frombuffer(options or b"", np.uint8)
        elif options:
            op.builtinOptions, op.builtinOptionsType = (
                options,
                getattr(schema.BuiltinOptions, type(options).__name__[:-1]),
            )
        self._graph.operators.append(op)
        return output

    def save(self, path: Path, inputs: list[int], outputs: list[int], **signature: int) -> Path:
        """Writes the model. Its signature, if any, gives names to outputs."""
        if named := [schema.TensorMapT(*each) for each in signature.items()]:
            self._model.signatureDefs = [schema.SignatureDefT([], named, "serving_default")]
        self._graph.inputs, self._graph.outputs = inputs, outputs
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def _convolution(
    graph: Graph, x: int, rng: "np.random.Generator", depth: int, shape: list[int], stride: int = 1
) -> int:
    """Adds a 3x3 int8 convolution of `depth` channels, whose result has this shape."""
    size, scale = [shape[-1], 3, 3, depth], 0.02 / (9 * depth) ** 0.5
    weights = graph.tensor("int8", size, scale, rng.integers(-90, 91, size))
    bias = graph.tensor("int32", shape[-1:], 0.02 * scale, np.zeros(shape[-1]))
    options = schema.Conv2DOptionsT(0, stride, stride)
    return graph.op("CONV_2D", [x, weights, bias], graph.tensor("int8", shape, 0.02), options)


def convolutions(path: Path, layers: int = 10, side: int = 62, channels: int = 32) -> Path:
    """Writes a stack of equal int8 convolutions, so that its work is in proportion to `layers`."""
    graph, rng, shape = Graph(), np.random.default_rng(0), [1, side, side, channels]
    first = x = graph.tensor("int8", shape, 0.02, name="image")
    for _ in range(layers):
        x = _convolution(graph, x, rng, channels, shape)
    return graph.save(path, [first], [x])


def classifier(path: Path, side: int = 224, classes: int = 1000, layers: int = 2) -> Path:
    """Writes an int8 classifier with random weights. It halves an image's side down to 1."""
    graph, rng, depth = Graph(), np.random.default_rng(0), 3
    first = x = graph.tensor("int8", [1, side, side, depth], 0.02, name="image")
    while side > 1:
        side = -(-side // 2)
        shape = [1, side, side, 32 if side > 1 else classes]
        x, depth = _convolution(graph, x, rng, depth, shape, stride=2), shape[-1]
        for _ in range(layers if side > 1 else 0):
            x = _convolution(graph, x, rng, depth, shape)
    return graph.save(path, [first], [x])


if __name__ == "__main__":
    convolutions(Path(sys.argv[1]))
