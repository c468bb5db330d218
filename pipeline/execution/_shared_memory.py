"""Passes Python objects between processes through a file in shared memory.

The file holds the number of parts, the size of each, and then the parts: the pickle, and the memory
of each large array in it.
"""

import io
import mmap
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# JAX takes a host array without a copy only when it is aligned like this.
_ALIGNMENT = 64
_SMALLEST_PART = 4096


def write(descriptor: int, value: Any, pickler: Callable[..., Any] = pickle.Pickler) -> None:
    """Writes `value` over what the file held. `pickler` is a class like `pickle.Pickler`."""
    stream, arrays = io.BytesIO(), []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        if (memory := buffer.raw()).nbytes < _SMALLEST_PART:
            return True
        arrays.append(memory)
        return False

    pickler(stream, 5, buffer_callback=keep_inline).dump(value)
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
