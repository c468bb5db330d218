"""Stand-ins for a Coral board: compiled models, libedgetpu, pycoral and a sysfs tree."""

import importlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feedline.tools.workloads import models

flexbuffers: Any = importlib.import_module("flatbuffers.flexbuffers")

_PYCORAL = """
import tflite_runtime.interpreter as lite

def list_edge_tpus():
    return [{"type": "usb", "path": "/sys/bus/usb/devices/2-1"}]

def make_interpreter(path, device=None, delegate=None):
    delegate = delegate or lite.load_delegate("libedgetpu.so.1", {"device": device} if device else {})
    return lite.Interpreter(model_path=path, experimental_delegates=[delegate])
"""


def fake_library(folder: Path) -> Path:
    """Puts the stand-in into a folder as libedgetpu.so.1. Outside Bazel the host's compiler builds it."""
    path, built = folder / "libedgetpu.so.1", Path(__file__).with_name("fake_libedgetpu.so")
    if built.exists():
        path.write_bytes(built.read_bytes())
    else:
        subprocess.run(["cc", "-shared", "-fPIC", "-o", path, built.with_suffix(".c")], check=True)
    return path


def fake_pycoral(folder: Path) -> Path:
    """Writes the two functions of pycoral that are used, over the real tflite-runtime."""
    return write_tree(
        folder,
        {
            "pycoral/__init__.py": "",
            "pycoral/utils/__init__.py": "",
            "pycoral/utils/edgetpu.py": _PYCORAL,
        },
    )


def write_tree(root: Path, files: Mapping[str, object]) -> Path:
    """Writes text files under `root`."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def compiled_model(
    path: Path, *, cached: int = 64, streamed: int = 0, version: int = 13, cpu_op: bool = False
) -> Path:
    """Writes a model in the Edge TPU compiler's form, whose programs hold nothing but sizes."""
    programs = [
        _table({6: bytes(size), 13: ("Int16", kind), 14: ("Uint64", 0xABC)})
        for kind, size in ((1, cached), (2, streamed))
    ]
    package = _table({0: ("Int32", version), 1: _table({0: programs})})
    graph = models.Graph()
    x = graph.tensor("uint8", [1, 8], 0.5, name="x")
    y = graph.op(
        "edgetpu-custom-op",
        [x],
        graph.tensor("uint8", [1, 8], 0.5),
        bytes(flexbuffers.Dumps({"1": 0, "4": package})),
    )
    if cpu_op:
        y = graph.op("DEQUANTIZE", [y], graph.tensor("float32", [1, 8]))
    return graph.save(path, [x], [y])


def _table(fields: Mapping[int, Any]) -> bytes:
    """Returns a FlatBuffer. A field is bytes, a list of those, or a scalar's type with its value."""
    builder = models.flatbuffers.Builder()
    slots = {}
    for number, value in fields.items():
        if isinstance(value, list):
            items = [builder.CreateString(item) for item in value]
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            slots[number] = ("UOffsetTRelative", builder.EndVector())
        else:
            slots[number] = (
                ("UOffsetTRelative", builder.CreateByteVector(value))
                if isinstance(value, bytes)
                else value
            )
    builder.StartObject(max(fields) + 1)
    for number, (kind, value) in slots.items():
        getattr(builder, f"Prepend{kind}Slot")(number, value, 0)
    builder.Finish(builder.EndObject())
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


def board_python(folder: Path, *, pycoral: bool = False) -> Path:
    """Returns a `python3` that is Python 3.7 with tflite-runtime 2.11, as a board has. Bazel only."""
    runfiles = Path(os.environ["TEST_SRCDIR"])
    packages = [runfiles / f"board_{name}/site-packages" for name in ("numpy", "tflite_runtime")]
    packages += [fake_pycoral(folder)] if pycoral else []
    path = ":".join(map(str, packages))
    script = f"""#!/bin/sh
env >"{folder}/environment"
PYTHONPATH="{path}:$PYTHONPATH" exec "{runfiles}/python37/prefix/bin/python3.7" -B "$@"
"""
    python = write_tree(folder, {"python3": script}) / "python3"
    python.chmod(0o755)
    return python
