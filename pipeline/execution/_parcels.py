"""Passes Python objects between processes through a file in shared memory.

The file holds the number of parts, the size of each, and then the parts: the pickle, and the memory
of each large array in it.
"""

import io
import mmap
import os
import pickle
import pkgutil
import weakref
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np
from absl import flags

# JAX takes a host array without a copy only when it is aligned like this.
_ALIGNMENT = 64
_SMALLEST_PART = 4096
_MAPS = "/proc/self/maps"


def write(descriptor: int, value: Any, *, job: bool = False) -> None:
    """Writes `value` over what the file held.

    Args:
        descriptor: The file.
        value: Anything that cloudpickle takes, closures included.
        job: True for a parent's job for its workers, and false for a worker's reply.
    """
    stream, arrays = io.BytesIO(), []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        if (memory := buffer.raw()).nbytes < _SMALLEST_PART:
            return True
        arrays.append(memory)
        return False

    (_JobPickler if job else _ReplyPickler)(stream, 5, keep_inline).dump(value)
    parts = [stream.getbuffer(), *arrays]
    sizes = [part.nbytes for part in parts]
    with open(descriptor, "wb", closefd=False) as file:
        file.seek(0)
        file.write(np.array([len(sizes), *sizes], np.int64).data)
        for start, part in zip(_starts(sizes), parts, strict=True):
            file.seek(start)
            file.write(part)


def read(descriptor: int) -> Any:
    """Returns a copy of the value, so that the file can be reused."""
    with open(descriptor, "rb", closefd=False) as file:
        sizes, parts = _sizes(file), []
        for start, size in zip(_starts(sizes), sizes, strict=True):
            block = np.empty(size + _ALIGNMENT, np.uint8)
            parts.append(block[-block.ctypes.data % _ALIGNMENT :][:size].data)
            file.seek(start)
            file.readinto(parts[-1])
    return pickle.loads(parts[0], buffers=parts[1:])


def attach(descriptor: int) -> Any:
    """Returns the value, whose arrays share the file's memory with every process that attaches it."""
    mapped = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
    sizes, memory = _sizes(mapped), memoryview(mapped)
    parts = [
        memory[start : start + size] for start, size in zip(_starts(sizes), sizes, strict=True)
    ]
    return pickle.loads(parts[0], buffers=parts[1:])


def _sizes(file: Any) -> list[int]:
    file.seek(0)
    (count,) = np.frombuffer(file.read(8), np.int64).tolist()
    sizes: list[int] = np.frombuffer(file.read(8 * count), np.int64).tolist()
    return sizes


def _starts(sizes: list[int]) -> Iterator[int]:
    end = 8 * (1 + len(sizes))
    for size in sizes:
        yield (start := end + -end % _ALIGNMENT)
        end = start + size


# A class that cannot be imported, such as the main script's, is sent to a worker as a copy. If that copy
# were sent back, it would overwrite the methods of the original, so replies refer to it by its id.
_CLASSES_SENT: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_CLASSES_RECEIVED: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class _JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def dump(self, value: Any) -> None:
        self._classes: dict[int, type] = {}
        super().dump(_Call(_received, value, self._classes))  # Pickling `value` fills the dict.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and (
            value.__module__ == "__main__" or "<" in value.__qualname__
        ):
            self._classes[id(value)] = _CLASSES_SENT[id(value)] = value
        elif value is flags.FLAGS:
            return pkgutil.resolve_name, ("absl.flags:FLAGS",)
        elif type(value) in (np.ndarray, np.memmap) and value.size:
            # A view of a mapped file is sent as the file's name, since it may be larger than memory.
            whole = value
            while isinstance(whole.base, np.ndarray):
                whole = whole.base
            if isinstance(whole, np.memmap) and _equals_its_file(whole):
                offset = whole.offset + value.ctypes.data - whole.ctypes.data
                return _mapped, (whole.filename, value.shape, value.dtype, offset, value.strides)
        return super().reducer_override(value)


class _ReplyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _CLASSES_RECEIVED:
            return _sent_class, (_CLASSES_RECEIVED[value],)
        return super().reducer_override(value)


class _Call:
    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _received(value: Any, classes: dict[int, type]) -> Any:
    _CLASSES_RECEIVED.update({kind: number for number, kind in classes.items()})
    return value


def _sent_class(number: int) -> type:
    return _CLASSES_SENT[number]


def _equals_its_file(array: Any) -> bool:
    """False if the map is private, or if the file has been renamed, replaced or deleted."""
    if array.mode == "c" or array.filename is None or not os.path.exists(_MAPS):
        return False
    with open(_MAPS, "rb") as maps:
        for line in maps:
            start, end = (int(address, 16) for address in line.partition(b" ")[0].split(b"-"))
            if start <= array.ctypes.data < end:
                return line.endswith(os.fsencode(f" {os.path.realpath(array.filename)}\n"))
    return False


def _mapped(path: str, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
