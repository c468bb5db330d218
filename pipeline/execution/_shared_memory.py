"""Passes Python objects between processes through a file in shared memory.

The file holds the number of parts, the size of each, and then the parts: the pickle, and the memory
of each large array in it.
"""

import io
import mmap
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# JAX takes a host array without a copy only when it is aligned like this.
_ALIGNMENT = 64
_SMALLEST_PART = 4096
_MOST_BUFFERS = 1024  # In one system call.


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
    """Returns a copy of the value, so that the file can be reused.

    It makes few system calls, since after each a thread must wait for the GIL.
    """
    sizes = _sizes(start := os.pread(descriptor, _SMALLEST_PART, 0))
    if len(sizes) < _count(start):
        sizes = _sizes(os.pread(descriptor, 8 * (1 + _count(start)), 0))
    blocks = [np.empty(size + 2 * _ALIGNMENT, np.uint8) for size in sizes]
    parts = [block[-block.ctypes.data % _ALIGNMENT :].data for block in blocks]
    left = [part[: size + -size % _ALIGNMENT] for part, size in zip(parts, sizes, strict=True)]
    offset = next(_starts(sizes))
    while left and (count := os.preadv(descriptor, left[:_MOST_BUFFERS], offset)):
        offset += count
        while left and count >= len(left[0]):
            count -= len(left.pop(0))
        left[:1] = [each[count:] for each in left[:1]]
        if len(left) == 1 and len(left[0]) <= -sizes[-1] % _ALIGNMENT:
            break  # The file ends without the last part's padding.
    parts = [part[:size] for part, size in zip(parts, sizes, strict=True)]
    return pickle.loads(parts[0], buffers=parts[1:])


def attach(descriptor: int) -> Any:
    """Returns the value, whose arrays share the file's memory with every process that attaches it."""
    mapped = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
    sizes, memory = _sizes(mapped), memoryview(mapped)
    parts = [
        memory[start : start + size] for start, size in zip(_starts(sizes), sizes, strict=True)
    ]
    return pickle.loads(parts[0], buffers=parts[1:])


def _count(start: Any) -> int:
    return int(np.frombuffer(start, np.int64, 1)[0])


def _sizes(start: Any) -> list[int]:
    """Returns those sizes of the parts that the start of a file holds."""
    sizes: list[int] = np.frombuffer(start[8 : 8 * (1 + _count(start))], np.int64).tolist()
    return sizes


def _starts(sizes: list[int]) -> Iterator[int]:
    end = 8 * (1 + len(sizes))
    for size in sizes:
        yield (start := end + -end % _ALIGNMENT)
        end = start + size
