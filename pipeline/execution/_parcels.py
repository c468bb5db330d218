"""Passes Python objects between processes through a file in shared memory.

The file holds the number of parts, the size of each, and then the parts: the pickle, and the memory
of each large array in it.
"""

import io
import mmap
import os
import pickle
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np

# JAX takes a host array without a copy only when it is aligned like this.
_ALIGNMENT = 64
_SMALLEST_PART = 4096


def write(descriptor: int, value: Any, *, by_name: bool = False) -> None:
    """Writes `value` over what the file held.

    Args:
        descriptor: The file.
        value: Anything that cloudpickle takes, closures included.
        by_name: Whether an array that maps a file is sent as the file's name, and not copied.
    """
    stream, arrays = io.BytesIO(), []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        if (memory := buffer.raw()).nbytes < _SMALLEST_PART:
            return True
        arrays.append(memory)
        return False

    (_MapPickler if by_name else cloudpickle.Pickler)(stream, 5, keep_inline).dump(value)
    parts = [stream.getbuffer(), *arrays]
    sizes = [part.nbytes for part in parts]
    with open(descriptor, "wb", closefd=False) as file:
        file.seek(0)
        file.write(np.array([len(sizes), *sizes], np.int64).data)
        for start, part in zip(_starts(sizes), parts, strict=True):
            file.seek(start)
            file.write(part)


def read(descriptor: int) -> Any:
    """Returns the value, in memory of its own, so that the file can be used again."""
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


class _MapPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends a view of an `np.memmap` by name, since it may be larger than memory."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and value.size:
            whole = value
            while isinstance(whole.base, np.ndarray):
                whole = whole.base
            # Changes to a map in the mode "c" are not in its file.
            if isinstance(whole, np.memmap) and whole.mode != "c" and _exists(whole.filename):
                offset = whole.offset + value.ctypes.data - whole.ctypes.data
                return _mapped, (whole.filename, value.shape, value.dtype, offset, value.strides)
        return super().reducer_override(value)


def _exists(path: Any) -> bool:
    return path is not None and os.path.exists(path)


def _mapped(path: str, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
