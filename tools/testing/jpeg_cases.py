"""Seeded JPEG files, sound and damaged, on which feedline's decoder must give libjpeg's bits."""

import importlib
import io
import pickle
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline import core, images
from feedline.images import operations

RUN = """
import pathlib, pickle, sys, zlib
from feedline import images
def digest(chain, file, box):
    try:
        return zlib.crc32(images.run(chain, [file], given=box))
    except images.ImageError:
        return None
cases, result = map(pathlib.Path, sys.argv[1:])
result.write_bytes(pickle.dumps([digest(*case) for case in pickle.loads(cases.read_bytes())]))
"""
"""A program that takes the file of `Cases.write`, and the file for its results."""

_METHODS: list[operations.Method] = ["bilinear", "area", "nearest", "bicubic", "lanczos3"]


class Case(NamedTuple):
    """A file, and how to decode it. `then` is the rest of the chain."""

    file: bytes
    box: tuple[int, ...]
    channels: int
    precise: bool
    cropped: bool
    then: tuple[operations.Operation, ...] = ()

    @classmethod
    def draw(cls, file: bytes, size: tuple[int, ...], rng: np.random.Generator) -> "Case":
        """Returns a case for a file of this height and width."""
        y, x = rng.integers(size) * (rng.random(2) < 0.8)
        left = np.subtract(size, (y, x))
        sides = np.where(rng.random(2) < 0.8, rng.integers(left) + 1, left)
        sizes = rng.integers(1, rng.choice([5, 40]), 2).tolist()
        resize = operations.resize(sizes, _METHODS[rng.integers(5)], bool(rng.integers(2)))
        grey, precise, cropped, resized = (rng.random(4) < (0.25, 0.5, 0.5, 0.3)).tolist()
        box = tuple(map(int, (y, x, *sides)))
        return cls(file, box, 1 if grey else 3, precise, cropped, (resize,) * resized)

    def chain(self, decoder: Any) -> list[operations.Operation]:
        """Returns the operations, with the "own" decoder or with "libjpeg"."""
        first = operations.decode(
            self.channels, self.precise, cropped=self.cropped, decoder=decoder
        )
        return [first, operations.given_crop(), *self.then]

    def pixels(self, decoder: Any) -> core.Array | None:
        """Returns the result, or None if the decoder refuses the file."""
        try:
            return images.run(self.chain(decoder), [self.file], given=np.array(self.box))
        except images.ImageError:
            return None


def sound_file(rng: np.random.Generator, size: tuple[int, ...]) -> bytes:
    """Returns a picture with flat, smooth and noisy parts, in any form that the decoder must take."""
    pillow = importlib.import_module("PIL.Image")
    coarse = rng.integers(0, 256, (*rng.integers(1, 9, 2), 3), np.uint8)
    pixels = np.array(pillow.fromarray(coarse).resize(size[::-1], int(rng.choice([0, 2]))), int)
    noisy = pixels[rng.integers(size[0]) :, rng.integers(size[1]) :]
    noisy += rng.integers(-1, 2, noisy.shape) * rng.choice([0, 3, 20, 255])
    image, file = pillow.fromarray(pixels.clip(0, 255).astype(np.uint8)), io.BytesIO()
    # Pillow sizes its buffer for optimized codes by the pixels, and noise can outgrow that.
    importlib.import_module("PIL.ImageFile").MAXBLOCK = 1 << 24  # type: ignore[attr-defined]
    image.convert("L" if rng.random() < 0.15 else "RGB").save(
        file,
        "JPEG",
        quality=int(rng.choice([1, 30, 75, 90, 96, 100])),
        subsampling=int(rng.integers(3)),
        optimize=bool(rng.integers(2)),
        restart_marker_blocks=int(rng.choice([0, 0, 0, 0, 1, 3, 50, 700])),
    )
    return file.getvalue()


def damaged(file: bytes, rng: np.random.Generator) -> bytes:
    """Returns a copy with other bytes, fewer, or more, or with quantisers that overflow a transform."""
    copy, kind = bytearray(file), rng.integers(5)
    scan = file.index(b"\xff\xda")
    at = int(rng.integers(scan if rng.random() < 0.8 else 3, len(file)))
    if kind == 0:
        at = file.index(b"\xff\xdb") + 5
        copy[at : at + 64] = rng.bytes(64)
    elif kind == 1:
        del copy[at : at + rng.choice([1, 9, 500])]
    elif kind == 2:
        copy[at:at] = rng.integers(0, 255, rng.choice([1, 9, 500]), np.uint8).tobytes()
    else:
        copy[at] ^= 1 << int(rng.integers(8))
    return bytes(copy)


class Cases:
    """Cases of sound files and of their damaged copies, with libjpeg's results."""

    def __init__(self, files: int, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.sound: list[Case] = []
        self.damaged: list[Case] = []
        for number in range(files):
            # Large ones fill the scanner's lanes, and the largest take it several calls.
            size = tuple(rng.integers(1, rng.choice([20, 70, 70, 400]), 2).tolist())
            size = (900, 1700) if number % 100 == 7 else size
            file = sound_file(rng, size)
            self.sound += [Case.draw(file, size, rng) for _ in range(4)]
            self.damaged += [Case.draw(damaged(file, rng), size, rng) for _ in range(4)]
        self._all = self.sound + self.damaged
        results = (case.pixels("libjpeg") for case in self._all)
        self._expected = [None if each is None else zlib.crc32(each.data) for each in results]

    def write(self, path: Path) -> Path:
        """Writes the input of `RUN`."""
        path.write_bytes(
            pickle.dumps([(case.chain("own"), case.file, np.array(case.box)) for case in self._all])
        )
        return path

    def check(self, path: Path) -> None:
        """Requires `RUN` to give libjpeg's bits or to refuse, and to refuse only with a reason."""
        found = pickle.loads(path.read_bytes())
        for number, (case, digest) in enumerate(zip(self._all, found, strict=True)):
            may_refuse = number >= len(self.sound) or case.box[1] % 16 + case.box[3] <= 4
            assert digest == self._expected[number] or (digest is None and may_refuse), number
        assert found[len(self.sound) :].count(None) < 0.6 * len(self.damaged)
