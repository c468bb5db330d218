"""Short-time Fourier transforms and mel filters, as tf.signal and Whisper define them.

Nothing here calls BLAS, whose threads would compete with the Loader's: the filters are a sparse matrix.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches

_FRAMES_AT_ONCE = 240  # They stay in the processor's cache. A power of two would collide in it.


class Stft:
    """The magnitudes of `tf.signal.stft`, raised to `power`."""

    def __init__(self, length: int, step: int, fft_length: int | None, power: float) -> None:
        self._length = length = core.as_integer("frame_length", length, 2, 2**16)
        fft_length = 1 << (length - 1).bit_length() if fft_length is None else fft_length
        self.fft_length = core.as_integer("fft_length", fft_length, length, 2**16)
        self._step = core.as_integer("frame_step", step, 1, 2**20)
        self._power = core.as_number("power", power, 0)
        self._fft = core.require("scipy.fft", "A spectrogram")
        # TensorFlow's Hann window is periodic only if its length is even.
        angles = np.float32(2 * np.pi) * np.arange(length, dtype=np.float32) / (length - length % 2)
        self._window = np.zeros(self.fft_length, np.float32)
        self._window[:length] = 0.5 - 0.5 * np.cos(angles, dtype=np.float64)

    def __call__(self, leaf: Any, finish: Callable[[Any], Any] = np.asarray, bins: int = 0) -> Any:
        """Returns `[frames, bins]` for each row of an array or a Ragged of samples.

        `finish` takes a few spectra, as columns, and returns `bins` values for each.
        """
        rows, done, bins = batches.uniform_rows(leaf), 0, bins or self.fft_length // 2 + 1
        counts = self._count(rows.row_lengths())
        out = np.empty((counts.sum(), bins), np.float32)
        for block in self._blocks(rows, counts.tolist()):
            # The transform transposes at no cost, and the filters need a row for each bin.
            found = np.abs(self._fft.rfft(block.T, axis=0, workers=1))
            found = found if self._power == 1 else found**self._power
            own, done = out[done : done + len(block)], done + len(block)
            own[:] = finish(found).T[: len(own)]
        if rows is leaf:
            return core.Ragged.from_row_lengths(out, counts)
        return out.reshape(len(leaf), self._count(leaf.shape[1]), bins)

    def _blocks(self, rows: core.Ragged, counts: list[int]) -> Iterator[core.Array]:
        """Yields all rows' windowed frames in one array, which is reused. The last block has spare rows."""
        block, used = np.zeros((_FRAMES_AT_ONCE, self.fft_length), np.float32), 0
        for row, count in zip(map(np.ascontiguousarray, rows), counts, strict=True):
            frames = np.ndarray((count, self._length), "f4", row, strides=(4 * self._step, 4))
            while size := min(len(frames), len(block) - used):
                block[used : used + size, : self._length] = frames[:size]
                frames, used = frames[size:], (used + size) % len(block)
                if not used:
                    yield np.multiply(block, self._window, out=block)
        # Whole SIMD vectors, so that a frame's bits cannot depend on its place in the batch.
        yield block[: used + -used % 16] * self._window

    def _count(self, samples: Any) -> Any:
        return np.maximum((samples - self._length) // self._step + 1, 0)


@functools.lru_cache(32)
def mel_filters(bins: int, fft_length: int, rate: float, low: float, high: float) -> Any:
    """Returns the transpose of `tf.signal.linear_to_mel_weight_matrix`."""
    if high > rate / 2:
        raise core.ArgumentError(f"high={high:g} is more than half of the sample rate, {rate}.")
    mels = np.log1p(np.linspace(0, rate / 2, fft_length // 2 + 1) / 700)
    return _triangles(mels, np.linspace(np.log1p(low / 700), np.log1p(high / 700), bins + 2))


def _triangles(places: core.Array, edges: core.Array, heights: Any = 1) -> Any:
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    weights = np.minimum((places - low) / (peak - low), (high - places) / (high - peak)).clip(0)
    sparse = core.require("scipy.sparse", "A mel spectrogram")
    return sparse.csr_array((weights * heights).astype(np.float32))


class Whisper:
    """The features of Hugging Face's `WhisperFeatureExtractor`."""

    RATE, STEP, FRAMES = 16_000, 160, 3000

    def __init__(self, bins: int) -> None:
        # Slaney's filters have equal areas. His scale is linear up to 1 kHz, which is 15 mels.
        growth = np.log(6.4) / 27
        mels = np.linspace(0, 15 + np.log(8) / growth, bins + 2)
        edges = 1000 * np.where(mels < 15, mels / 15, np.exp(growth * (mels - 15)))
        heights = 2 / (edges[2:] - edges[:-2])[:, None]
        self._filters = _triangles(np.linspace(0, 8000, 201), edges, heights)
        self._stft = Stft(400, self.STEP, 400, 2)

    def __call__(self, leaf: core.Ragged) -> tuple[core.Array, core.Array]:
        """Returns the features, and which frames are not padding."""
        size = self.FRAMES * self.STEP
        out = np.empty((len(leaf), self._filters.shape[0], self.FRAMES), np.float32)
        for row, own in zip(leaf, out, strict=True):
            # Frames that would hold only padding are not transformed.
            samples = np.pad(np.pad(row[:size], (0, 800))[:size], 200, "reflect")
            energies = self._stft(samples[None], self._filters.dot, len(own))[0, : self.FRAMES].T
            logs = np.log10(np.maximum(energies, 1e-10))
            scaled = (np.maximum(logs, floor := max(logs.max() - 8, -10)) + 4) / 4
            own[:, : logs.shape[1]], own[:, logs.shape[1] :] = scaled, (floor + 4) / 4
        return out, (np.arange(0, size, self.STEP) < leaf.row_lengths()[:, None]).astype(np.int32)
