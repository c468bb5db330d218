"""Stand-ins for a Coral board: compiled models, libedgetpu, a USB bus, pycoral and a sysfs tree."""

import importlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.tools.workloads import models

flexbuffers: Any = importlib.import_module("flatbuffers.flexbuffers")

# The repositories that hold each tflite-runtime, and a NumPy for it.
_RUNTIMES = {
    "2.9.1": ("board_tflite_runtime", "board_numpy"),
    "2.11.0": ("py37_tflite_runtime", "board_numpy"),
    "2.14.0": ("py311_tflite_runtime", "py311_numpy"),
}


def fake_library(folder: Path, build: str = "own-max") -> Path:
    """Writes the stand-in into a folder as libedgetpu.so.1. fake_libedgetpu.c lists the builds."""
    path = _built("fake_libedgetpu", folder / "libedgetpu.so.1")
    path.write_bytes(path.read_bytes().replace(b"=own-max", f"={build}".encode()))
    return path


def simulated_bus(folder: Path) -> Path:
    """Puts a libusb with simulated accelerators into a folder, which is for LD_LIBRARY_PATH."""
    return _built("simulated_libusb", folder / "libusb-1.0.so.0").parent


def _built(name: str, path: Path) -> Path:
    """Copies the library that Bazel built to `path`. Outside Bazel, it is compiled with the host's `cc`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    built = Path(__file__).with_name(f"{name}.so")
    if built.exists():
        path.write_bytes(built.read_bytes())
    else:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", path, built.with_suffix(".c")], check=True)
    return path


def write_tree(root: Path, files: Mapping[str, object]) -> Path:
    """Writes text files under `root`."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def compiled_model(
    path: Path, *, cached: int = 64, streamed: int = 0, version: int = 13, cpu_op: bool = False
) -> Path:
    """Writes a model in the Edge TPU compiler's form, whose instructions are all zeros.

    Google's libedgetpu runs it on the simulated bus. The fields' numbers are those of its schema.
    """

    def transfer(kind: int, name: bytes, size: int) -> dict[int, Any]:
        what = {0: {0: ("Int16", kind), 2: name}, 2: ("Int32", size)}
        return {0: ("Uint8", 1), 1: what, 2: ("Int16", kind == 0)}

    def layer(name: bytes, kind: int) -> dict[int, Any]:
        sizes = {number: ("Int32", size) for number, size in enumerate([8, 1, 1, 8], 1)}
        return {0: name, **sizes, 5: {}, 7: ("Uint8", kind), 8: {}}

    def program(kind: int, size: int, *transfers: Any, layers: Any = None) -> bytes:
        instructions, interrupt = ({0: ("Uint8", number), 1: {}} for number in (2, 3))
        hints = {0: [instructions, *transfers, interrupt], 1: ("Bool", True)}
        fields = {3: ("Int32", 1), 5: [{0: bytes(16), 1: []}], 6: bytes(size), 7: hints}
        return _flat(fields | (layers or {}) | {13: ("Int16", kind), 14: ("Uint64", 0xABC)})

    layers = {8: [layer(b"x", 2)], 9: [layer(b"y", 1)]}
    programs = [
        program(1, cached, transfer(2, b"", cached)),
        program(2, streamed, transfer(1, b"x", 8), transfer(0, b"y", 8), layers=layers),
    ]
    package = _flat({0: ("Int32", version), 1: _flat({0: programs})}, b"DWN1")
    graph = models.Graph()
    x = graph.tensor("uint8", [1, 8], 0.5, name="x")
    y = graph.op(
        "edgetpu-custom-op",
        [x],
        graph.tensor("uint8", [1, 8], 0.5),
        _options(package),
    )
    if cpu_op:
        y = graph.op("DEQUANTIZE", [y], graph.tensor("float32", [1, 8]))
    return graph.save(path, [x], [y])


def _options(package: bytes) -> bytes:
    """Returns the op's FlexBuffer. The package must be stored as a string, although it is binary."""
    text = "?" * len(package)
    return bytes(flexbuffers.Dumps({"1": 0, "4": text})).replace(text.encode(), package)


def _flat(fields: Mapping[int, Any], identifier: bytes | None = None) -> bytes:
    """Returns a FlatBuffer. A field is a table, bytes, a list of those, or a scalar's type and value."""
    builder = models.flatbuffers.Builder()

    def add(value: Any) -> Any:
        if isinstance(value, bytes):
            return builder.CreateString(value)
        if isinstance(value, list):
            items = [*map(add, value)]
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()
        slots = {
            number: field if isinstance(field, tuple) else ("UOffsetTRelative", add(field))
            for number, field in value.items()
        }
        builder.StartObject(max(slots, default=0) + 1)
        for number, (kind, field) in slots.items():
            getattr(builder, f"Prepend{kind}Slot")(number, field, 0)
        return builder.EndObject()

    builder.Finish(add(fields), identifier)
    return bytes(builder.Output())


def cast_model(
    path: Path, dtype: str = "float32", shape: tuple[int, ...] = (1, 4), scale: float = 0
) -> Path:
    """Writes a model whose output is its input "x", as float32."""
    graph = models.Graph()
    x = graph.tensor(dtype, shape, scale, name="x")
    return graph.save(
        path,
        [x],
        [graph.op("DEQUANTIZE" if scale else "CAST", [x], graph.tensor("float32", shape))],
    )


def linear_model(
    path: Path, weights: Any, shape: Sequence[int] = (), dtype: str = "float32"
) -> Path:
    """Writes a model whose output is `weights @ x`, where its input "x" has this shape.

    If `dtype` is a quantised one, the input and the weights lie between -1 and 1.
    """
    graph, (outputs, inputs) = models.Graph(), weights.shape
    shape, real = shape or (1, inputs), dtype == "float32"
    step, middle = (0, 0) if real else (1 / 128, 128 * (dtype == "uint8"))
    stored = weights if real else (weights / step).round().clip(-127, 127) + middle
    x = graph.tensor(dtype, shape, step, name="serving_default_x:0", zero_point=middle)
    matrix = graph.tensor(dtype, weights.shape, step, stored, zero_point=middle)
    bias = graph.tensor(dtype if real else "int32", [outputs], step**2, [0] * outputs)
    y = graph.tensor(dtype, [shape[0], outputs], 4 * step, name="y", zero_point=middle)
    options = models.schema.FullyConnectedOptionsT()
    return graph.save(path, [x], [graph.op("FULLY_CONNECTED", [x, matrix, bias], y, options)])


def detector(path: Path, weights: Any, side: int = 16, layout: str = "tf1") -> Path:
    """Writes a detector with the real op. Each cell of a 4x4 grid is a box, scored by `weights @ colour`.

    The `layout` of its outputs is "tf1", "tf2" or "signature".
    """
    graph, schema, cell = models.Graph(), models.schema, side // 4
    x = graph.tensor("float32", [1, side, side, 3], name="image")
    kernel = np.tile(np.reshape(weights, (3, 1, 1, 3)), (1, cell, cell, 1)) / (255 * cell**2)
    given = [x, *(graph.tensor("float32", v.shape, values=v) for v in (kernel, np.zeros(3)))]
    cells = graph.tensor("float32", [1, 4, 4, 3])
    graph.op("CONV_2D", given, cells, schema.Conv2DOptionsT(0, cell, cell))
    shape = graph.tensor("int32", [3], values=[1, 16, 3])
    logits = graph.op("RESHAPE", [cells, shape], graph.tensor("float32", [1, 16, 3]))
    places = [[(row + 0.5) / 4, (column + 0.5) / 4, 0.25, 0.25] for row, column in np.ndindex(4, 4)]
    anchors = graph.tensor("float32", [16, 4], values=places)
    offsets = graph.tensor("float32", [1, 16, 4], values=np.zeros(64))
    options = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3}
    numbers = {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5} | {
        f"{n}_scale": 1.0 for n in "yxhw"
    }
    boxes, classes, scores, count = found = [graph.tensor("float32", []) for _ in range(4)]
    settings = bytes(flexbuffers.Dumps(options | numbers))
    graph.op("TFLite_Detection_PostProcess", [offsets, logits, anchors], found, settings)
    if layout == "signature":
        names = {f"output_{n}": each for n, each in enumerate([count, scores, classes, boxes])}
        return graph.save(path, [x], [boxes, scores, classes, count], **names)
    return graph.save(path, [x], found if layout == "tf1" else [scores, boxes, count, classes])


def segmenter(path: Path, side: int = 16, channel: str = "ARG_MAX") -> Path:
    """Writes a model that gives each pixel the number of its brightest channel, or "ARG_MIN"."""
    graph = models.Graph()
    x, axis = graph.tensor("uint8", [1, side, side, 3], 1), graph.tensor("int32", [], values=3)
    options = getattr(models.schema, f"Arg{channel[4:].title()}OptionsT")(
        models.schema.TensorType.INT64
    )
    ids = graph.op(channel, [x, axis], graph.tensor("int64", [1, side, side]), options)
    return graph.save(path, [x], [ids])


def board_python(folder: Path, runtime: str = "2.9.1", *, pycoral: bool = False) -> Path:
    """Returns a `python3` that has this tflite-runtime. It works only under Bazel.

    It is Python 3.7, as on a board, for the runtimes that support that version.
    """
    runfiles = Path(os.environ["TEST_SRCDIR"])
    packages = [runfiles / name / "site-packages" for name in _RUNTIMES[runtime]]
    if pycoral:  # feedline uses only the tflite-runtime that pycoral installs, so it can be empty.
        modules = ("__init__", "utils/__init__", "utils/edgetpu")
        packages.append(write_tree(folder, {f"pycoral/{name}.py": "" for name in modules}))
    path = ":".join(map(str, packages))
    program = sys.executable if runtime == "2.14.0" else runfiles / "python37/prefix/bin/python3.7"
    script = f"""#!/bin/sh
env >"{folder}/environment"
PYTHONPATH="{path}:$PYTHONPATH" exec "{program}" -B "$@"
"""
    python = write_tree(folder, {"python3": script}) / "python3"
    python.chmod(0o755)
    return python
