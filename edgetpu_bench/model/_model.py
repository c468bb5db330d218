"""What a .tflite file holds, read with no runtime and no device."""

import collections
import dataclasses
import hashlib
import os
from typing import Literal, TypeVar

from feedline import core
from feedline.edgetpu_bench._settings import Path
from feedline.edgetpu_bench.model import _flat, _names
from feedline.edgetpu_bench.model._flat import Table

EDGETPU_OP = "edgetpu-custom-op"

Placement = Literal["cpu", "edgetpu", "edgetpu+cpu"]

_T = TypeVar("_T")

_STAND_ALONE, _PARAMETER_CACHING, _EXECUTION_ONLY = range(3)


@dataclasses.dataclass(frozen=True)
class Tensor:
    """An input or an output of a model.

    Attributes:
        name: Its name in the model.
        dtype: The name of its type, such as `"int8"`.
        shape: Its stored shape, which has 1 for each dynamic dimension.
        signature: Its shape with -1 for each dynamic dimension.
        scales: Its quantisation scales, or none if it is not quantised. A real value is `scale *
            (stored - zero_point)`.
        zero_points: The zero point that goes with each scale.
        key: Its name in the model's signature, if the model has one.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    key: str | None = None


@dataclasses.dataclass(frozen=True)
class Segment:
    """A part of a model that is compiled for the Edge TPU.

    Attributes:
        min_runtime_version: The lowest `RuntimeVersion` of libedgetpu that can run it.
        cached_bytes: The size of the parameters that stay in the chip's memory.
        streamed_bytes: The size of the parameters that the host sends again for each inference.
        caching_token: Models that were compiled together have the same token, and can keep their
            parameters in the chip's memory at the same time.
    """

    min_runtime_version: int
    cached_bytes: int
    streamed_bytes: int
    caching_token: str | None


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """A description of a `.tflite` file, as `inspect` returns it.

    Attributes:
        path: The file.
        size: Its size in bytes.
        sha256: Its hash.
        placement: Where its ops run: `"cpu"`, `"edgetpu"` or `"edgetpu+cpu"`.
        inputs: Its input tensors.
        outputs: Its output tensors.
        cpu_ops: The number of ops of each kind that run on the CPU.
        custom_ops: The CPU ops that are not built into TensorFlow Lite.
        dtypes: The number of tensors of each dtype, in the whole model.
        segments: One entry for each Edge TPU op.
    """

    path: str
    size: int
    sha256: str
    placement: Placement
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    cpu_ops: dict[str, int]
    custom_ops: tuple[str, ...]
    dtypes: dict[str, int]
    segments: tuple[Segment, ...]


def inspect(model: Path) -> ModelInfo:
    """Describes a `.tflite` file. It needs no runtime and no device.

    Args:
        model: The file.

    Returns:
        Its tensors, its ops, and where they run.

    Raises:
        DataError: If the file is truncated, damaged, or not a `.tflite` model.
    """
    path = os.fspath(model)
    with core.storage_errors("read the model", path), open(path, "rb") as file:
        head = file.read(8)
        return parse(path, head + (file.read() if head[4:] == b"TFL3" else file.read(100)))


def parse(path: str, content: bytes) -> ModelInfo:
    """Returns what the content of a .tflite file holds."""
    if content[4:8] != b"TFL3":
        raise core.DataError(f"{path} is not a .tflite model: {_what_else(content)}")
    try:
        return _read(path, memoryview(content))
    except _flat.MalformedError as error:
        raise core.DataError(
            f"{path} is truncated or damaged: {error}. Copy or export it again."
        ) from None


def _what_else(content: bytes) -> str:
    if not content:
        return "it is empty. Copy or export it again."
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull`."
    if content.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "it is a web page. Download the raw file."
    return f"it begins with {content[:12]!r}. Convert the model with the LiteRT converter."


def _read(path: str, data: memoryview) -> ModelInfo:
    """Here and below, a field goes by its number in the FlatBuffers schema of its table."""
    root = Table.root(data)
    for buffer in root.tables(4):
        buffer.blob(0)  # Raises if the weights are cut off.
        if buffer.scalar(1, "Q") + buffer.scalar(2, "Q") > len(data):
            raise _flat.MalformedError("some weights are beyond the end of the file")
    codes = [_op_name(code) for code in root.tables(1)]
    graphs = root.tables(2)
    ops = [(_item(codes, op.scalar(0, "I")), op) for graph in graphs for op in graph.tables(3)]
    tensors = [[_tensor(tensor) for tensor in graph.tables(0)] for graph in graphs]
    inputs, outputs = (_item(graphs, 0).numbers(field, "<i4") for field in (1, 2))
    for signature in [each for each in root.tables(7) if not each.scalar(4, "I")][:1]:
        for entry in signature.tables(0) + signature.tables(1):
            if (index := entry.scalar(1, "I")) < len(tensors[0]):
                tensors[0][index] = dataclasses.replace(tensors[0][index], key=entry.text(0))
    dtypes = collections.Counter(each.dtype for graph in tensors for each in graph)
    cpu_ops = collections.Counter(name for (name, _), _ in ops if name != EDGETPU_OP)
    segments = tuple(_segment(op) for (name, _), op in ops if name == EDGETPU_OP)
    return ModelInfo(
        path=path,
        size=len(data),
        sha256=hashlib.sha256(data).hexdigest(),
        placement="cpu" if not segments else "edgetpu+cpu" if cpu_ops else "edgetpu",
        inputs=tuple(_item(tensors[0], n) for n in inputs),
        outputs=tuple(_item(tensors[0], n) for n in outputs),
        cpu_ops=dict(cpu_ops.most_common()),
        custom_ops=tuple(sorted({name for (name, custom), _ in ops if custom} - {EDGETPU_OP})),
        dtypes=dict(dtypes.most_common()),
        segments=segments,
    )


def _item(items: list[_T], index: int) -> _T:
    if not 0 <= index < len(items):
        raise _flat.MalformedError(f"it refers to entry {index} of a list of {len(items)}")
    return items[index]


def _op_name(code: Table) -> tuple[str, bool]:
    """Returns the name, and whether the op is a custom one."""
    number = max(code.scalar(0, "b"), code.scalar(3, "i"))  # Field 0 holds only codes up to 127.
    name = _names.OPS.get(number, f"OP_{number}")
    return (code.text(1), True) if name == "CUSTOM" else (name, False)


def _tensor(table: Table) -> Tensor:
    shape, quantization = tuple(table.numbers(0, "<i4")), table.table(4)
    signature, dtype = tuple(table.numbers(7, "<i4")), table.scalar(1, "b")
    return Tensor(
        name=table.text(3),
        dtype=_names.DTYPES.get(dtype, f"type {dtype}"),
        shape=shape,
        signature=signature if len(signature) == len(shape) else shape,
        scales=tuple(quantization.numbers(2, "<f4")) if quantization else (),
        zero_points=tuple(quantization.numbers(3, "<i8")) if quantization else (),
    )


def _segment(op: Table) -> Segment:
    stored = _flat.flex_bytes(op.blob(5), b"4")
    if stored is None:
        raise _flat.MalformedError("an Edge TPU op holds no program")
    package = op.nested(stored)
    programs = [package.nested(each) for each in package.nested(package.blob(1)).blobs(0)]
    sizes = collections.Counter[int]()
    for program in programs:
        sizes[program.scalar(13, "h")] += len(program.blob(6))
    caching = [program for program in programs if program.scalar(13, "h") == _PARAMETER_CACHING]
    cached = sizes.pop(_PARAMETER_CACHING, 0)
    streamed = sizes[_EXECUTION_ONLY if caching else _STAND_ALONE]
    token = f"{caching[0].scalar(14, 'Q'):016x}" if caching else None
    return Segment(package.scalar(0, "i"), cached, streamed, token)
