"""Steps for sound. The samples under a key have their rates beside them, under `KEY_sample_rate`."""

from collections.abc import Callable
from typing import Any, Literal, Unpack

import numpy as np

from feedline import core
from feedline.core import batches, nest, sounds, specs
from feedline.pipeline import BatchInfo, draws
from feedline.preprocessing._rows import as_leaf
from feedline.preprocessing._spectra import Stft, Whisper, mel_filters
from feedline.preprocessing._step import Columns, Keys, Step, built_in, resolved

_RATE, _MASK = "_sample_rate", "_attention_mask"
_LOUDEST_FLOAT = 100  # TFDS does not scale the integers of a file that it stores as floats.


@built_in
def decode_audio(
    mono: bool = True,
    sample_rate: int | None = None,
    bits: int = 16,
    allow_cut: bool = False,
    **keys: Unpack[Keys],
) -> Step:
    """Gives float32 samples from -1 to 1, and each row's rate as `KEY_sample_rate` for the later steps.

    It takes WAV, FLAC, Ogg, MP3, AIFF or AU files, which give a `Ragged`, or arrays, as TFDS has them.

    Args:
        mono: Whether to average the channels. If not, a row's shape is `[length, channels]`.
        sample_rate: The rate that the sounds must have. Arrays need it, unless `KEY_sample_rate` or
            the source's `spec` has it.
        bits: The width of the samples in an array of integers. A value beyond it is an error.
        allow_cut: Whether to use what there is of a file that is cut short. By default it is damaged.
        **keys: `key`, `inkey` and `outkey`.
    """
    limit = 2 ** (core.as_integer("bits", bits, 8, 32) - 1)
    stated = 0 if sample_rate is None else core.as_integer("sample_rate", sample_rate, 1)

    def decoded(key: str, batch: Columns, info: BatchInfo) -> tuple[Any, ...]:
        leaf = as_leaf(key, batch[key])
        if leaf.ndim == 1 and all(isinstance(each, bytes) for each in leaf):
            files = [sounds.decode(each, allow_cut) for each in leaf]
            rows, rates = [x.samples for x in files], np.array([x.rate for x in files], np.int64)
        elif leaf.ndim in (2, 3) and (values := batches.values_of(leaf)).dtype.kind in "if":
            peak = max(values.max(initial=0), -1 - values.min(initial=0))
            if values.dtype.kind == "i" and peak >= limit:
                raise core.DataError(f"{key!r} has samples of over {bits} bits. Pass bits=32.")
            if values.dtype.kind == "f" and peak > _LOUDEST_FLOAT:
                raise core.DataError(f"{key!r} has floats far beyond -1 to 1. Scale them first.")
            rows = [row if row.ndim == 2 else row[:, None] for row in leaf]
            spec = dict(nest.flatten(info.spec)).get(key)
            rates = _rates(key, batch, (spec and spec.sample_rate) or stated)
        else:
            raise _unsuitable(key, leaf, "sound files, or floats or signed integers")
        if stated:
            _check_rate(key, rates, stated)
        shape = () if mono else (*({row.shape[1] for row in rows} or {1}),)
        if len(shape) > 1:
            raise core.DataError(f"The sounds of {key!r} have {shape} channels. Pass mono=True.")
        out = _allocated([*map(len, rows)], shape)
        for row, own in zip(rows, out, strict=True):
            own[:] = row[:, 0] if mono else row
            for channel in row.T[1:] if mono else ():
                own += channel
            full = limit if leaf.ndim > 1 else 2 ** (8 * row.itemsize - 1)
            own *= 1 / (full if row.dtype.kind == "i" else 1) / (row.shape[1] if mono else 1)
        is_dense = isinstance(leaf, np.ndarray) and leaf.ndim > 1
        return out.values.reshape(*leaf.shape[:2], *shape) if is_dense else out, rates

    return _step(decoded, keys, _RATE)


@built_in
def resample(sample_rate: int, **keys: Unpack[Keys]) -> Step:
    """Converts each sound from its own rate, with soxr at librosa's default quality. It gives a `Ragged`."""
    target = core.as_integer("sample_rate", sample_rate, 1, 2**22)
    soxr = core.require("soxr", "Resampling")

    def resampled(key: str, batch: Columns, _: BatchInfo) -> tuple[Any, ...]:
        leaf, rates = batches.uniform_rows(_floats(key, batch, 1, 2)), _rates(key, batch)
        if (rates == target).all():
            return leaf, rates
        lengths = -(-leaf.row_lengths() * target // rates)  # Rounded up, as in librosa.
        if lengths.max() > sounds.MOST_SAMPLES:
            raise core.DamagedDataError(f"A sound would have {lengths.max():,} samples.")
        out = _allocated(lengths, leaf.shape[2:])
        for row, own, rate in zip(leaf, out, rates.tolist(), strict=True):
            found = row if rate == target else soxr.resample(row, rate, target)
            own[: len(found)], own[len(found) :] = found, 0
        return out, np.full_like(rates, target)

    return _step(resampled, keys, _RATE)


@built_in
def crop_or_pad(
    length: int, where: Literal["center", "random", "start"] = "center", **keys: Unpack[Keys]
) -> Step:
    """Crops each sound to `length` samples or frames, or pads it with zeros. It gives an array.

    `where` places the crop in a longer sound, and a shorter sound in the result. The sounds of a
    batch must have one rate.
    """
    length = core.as_integer("length", length, 1, sounds.MOST_SAMPLES)
    core.check_choice("where", where, ["center", "random", "start"])

    def fitted(key: str, batch: Columns, info: BatchInfo) -> tuple[Any, ...]:
        leaf = batches.uniform_rows(_floats(key, batch, 1, 2))
        shape, spare = (len(leaf), length, *leaf.shape[2:]), abs(leaf.row_lengths() - length)
        _check_rate(key, rates := np.asarray(batch.get(key + _RATE, np.zeros(len(leaf), np.int64))))
        if not spare.any():
            return leaf.values.reshape(shape), rates
        starts = spare // 2 * (where == "center")
        if where == "random":
            starts = draws.integers(0, info.seeds) % (spare + 1)
        for row, own, start in zip(leaf, out := np.zeros(shape, np.float32), starts, strict=True):
            if len(row) > length:
                own[:] = row[start : start + length]
            else:
                own[start : start + len(row)] = row
        return out, rates

    sources, targets = resolved(keys, "audio", "audio")
    return _step(fitted, keys, _RATE if sources != targets else "", is_random=where == "random")


@built_in
def spectrogram(
    frame_length: int = 400,
    frame_step: int = 160,
    fft_length: int | None = None,
    power: float = 1,
    **keys: Unpack[Keys],
) -> Step:
    """Gives `abs(tf.signal.stft(samples, ...)) ** power`, of shape `[frames, fft_length // 2 + 1]`.

    Frames start at 0, get a Hann window, and are padded to `fft_length`, by default the next power of
    two. Incomplete ones are dropped. The sounds of a batch must have one rate.
    """
    stft = Stft(frame_length, frame_step, fft_length, power)

    def transformed(key: str, batch: Columns, _: BatchInfo) -> tuple[Any, ...]:
        _check_rate(key, np.asarray(batch.get(key + _RATE, [])))
        return (stft(_floats(key, batch, 1)),)

    return _step(transformed, keys)


@built_in
def log_mel(
    frame_length: int = 400,
    frame_step: int = 160,
    bins: int = 80,
    low: float = 125,
    high: float = 7600,
    offset: float = 1e-6,
    fft_length: int | None = None,
    power: float = 1,
    like: Literal["tensorflow", "whisper"] = "tensorflow",
    **keys: Unpack[Keys],
) -> Step:
    """Turns samples into `log(spectrogram @ filters + offset)`, of shape `[frames, bins]`.

    The filters are those of `tf.signal.linear_to_mel_weight_matrix`, from `low` to `high` Hz.

    `like="whisper"` gives the `input_features` of Hugging Face's `WhisperFeatureExtractor`, and its
    mask as `KEY_attention_mask`. The rate must be 16,000. Sounds are cut or padded to 30 seconds, so
    the shape is `[bins, 3000]`. Only `bins` can then be changed.
    """
    core.check_choice("like", like, ["tensorflow", "whisper"])
    stft, bins = Stft(frame_length, frame_step, fft_length, power), core.as_integer("bins", bins, 1)
    core.as_number("high", high, core.as_number("low", low, 0) + 1)
    core.as_number("offset", offset, 1e-37)

    def transformed(key: str, batch: Columns, _: BatchInfo) -> tuple[Any, ...]:
        leaf, rate = _floats(key, batch, 1), _check_rate(key, _rates(key, batch))
        filters = mel_filters(bins, stft.fft_length, rate or 2 * high, low, high)
        return (stft(leaf, lambda spectra: np.log(filters @ spectra + np.float32(offset)), bins),)

    def as_whisper(key: str, batch: Columns, _: BatchInfo) -> tuple[Any, ...]:
        leaf = batches.uniform_rows(_floats(key, batch, 1))
        _check_rate(key, _rates(key, batch), Whisper.RATE)
        return whisper(leaf)

    if like == "tensorflow":
        return _step(transformed, keys)
    others = frame_length, frame_step, low, high, offset, fft_length, power
    if others != (400, 160, 125, 7600, 1e-6, None, 1):
        raise core.ArgumentError("With like='whisper', only bins can be changed.")
    whisper = Whisper(bins)
    return _step(as_whisper, keys, _MASK)


@built_in
def mfcc(count: int | None = None, **keys: Unpack[Keys]) -> Step:
    """Gives `tf.signal.mfccs_from_log_mel_spectrograms(rows)[..., :count]`. It follows `log_mel`."""
    fft = core.require("scipy.fft", "mfcc")

    def coefficients(values: core.Array) -> Any:
        bins = values.shape[-1]
        kept = bins if count is None else core.as_integer("count", count, 1, bins)
        return fft.dct(values, workers=1)[..., :kept] * (2 * bins) ** -0.5

    return _step(lambda key, x, _: (batches.map_values(coefficients, _floats(key, x, 2)),), keys)


@built_in
def spec_augment(
    frequency_masks: int = 2,
    frequency_width: int | None = None,
    time_masks: int = 2,
    time_width: int = 100,
    time_share: float = 0.2,
    **keys: Unpack[Keys],
) -> Step:
    """Fills random bands of bins and of frames with the row's mean: SpecAugment, without time warping.

    Widths are uniform, from 0 to `frequency_width` bins, by default a third of them, and to `time_width`
    frames, but at most `time_share` of the row's. A row's shape is `[frames, bins]`, unless
    `KEY_attention_mask` shows that the features are Whisper's. Their padding is left alone.
    """
    # Each band takes two random numbers.
    for_bins = -1 - np.arange(2 * core.as_integer("frequency_masks", frequency_masks, 0, 1000))
    for_frames = np.arange(2 * core.as_integer("time_masks", time_masks, 0, 1000))
    core.as_integer("frequency_width", frequency_width or 0, 0)
    core.as_integer("time_width", time_width, 0)
    core.as_number("time_share", time_share, 0, 1)

    def masked(key: str, batch: Columns, info: BatchInfo) -> tuple[Any, ...]:
        rows = out = batches.copy_leaf(_floats(key, {key: batch[key]}, 2))
        if _is_whisper(key, batch):
            rows = [x.T[: mask.sum()] for x, mask in zip(out, batch[key + _MASK], strict=True)]
        for row, seed in zip(rows, info.seeds.tolist(), strict=True):
            mean = row.mean() if row.size else 0
            widest = round(row.shape[1] / 3) if frequency_width is None else frequency_width
            longest = min(time_width, int(time_share * len(row)))
            for view, most, numbers in (row.T, widest, for_bins), (row, longest, for_frames):
                for first, second in draws.integers(seed, numbers).reshape(-1, 2).tolist():
                    width = first % (min(most, len(view)) + 1)
                    view[second % (len(view) - width + 1) :][:width] = mean
        return (out,)

    return _step(masked, keys, is_random=True)


def _step(
    function: Callable[[str, Columns, BatchInfo], tuple[Any, ...]],
    keys: Keys,
    suffix: str = "",
    is_random: bool = False,
) -> Step:
    """Returns a step that writes the first result to the outkey, and with a suffix the second beside it."""
    sources, targets = resolved(keys, "audio", "audio")
    written = [(key, key + suffix) if suffix else (key,) for key in targets]

    def applied(batch: Columns, info: BatchInfo) -> Columns:
        result = dict(batch)
        for source, own in zip(sources, written, strict=True):
            result.update(zip(own, function(source, batch, info), strict=False))
        return result

    beside = tuple(key + each for key in sources for each in (_RATE, _MASK))
    return Step(sources, sum(written, ()), applied, optional=beside, is_random=is_random)


def _allocated(lengths: Any, shape: tuple[Any, ...]) -> core.Ragged:
    return core.Ragged.from_row_lengths(np.empty((sum(lengths), *shape), np.float32), lengths)


def _floats(key: str, batch: Columns, *ranks: int) -> Any:
    """Returns a leaf as float32. Its rows must have one of these ranks, with time on the first axis."""
    leaf = as_leaf(key, batch[key])
    if leaf.dtype.kind != "f" or leaf.ndim - 1 not in ranks or _is_whisper(key, batch):
        wanted = "mono samples from decode_audio" if 1 in ranks else "[frames, bins] from log_mel"
        raise _unsuitable(key, leaf, wanted)
    return batches.map_values(lambda values: values.astype(np.float32, copy=False), leaf)


def _is_whisper(key: str, batch: Columns) -> bool:
    return key + _MASK in batch and getattr(batch[key], "shape", ())[2:] == (Whisper.FRAMES,)


def _unsuitable(key: str, leaf: Any, wanted: str) -> Exception:
    return core.ArgumentTypeError(
        f"This step takes {wanted}, but {key!r} is {specs.of_batch(leaf)}."
    )


def _rates(key: str, batch: Columns, default: int = 0) -> core.Array:
    rates = np.asarray(batch.get(key + _RATE, [default] * len(batch[key])), np.int64)
    if rates.ndim != 1 or (rates <= 0).any():
        raise core.ArgumentError(
            f"The sample rate of {key!r} is not known. Begin with decode_audio, before any mixing, and "
            f"keep {key + _RATE!r} in the batch. Give it files, which TFDS's lazy_decode gives with "
            "skip_decode=, or else give it sample_rate=."
        )
    return rates


def _check_rate(key: str, rates: core.Array, wanted: int = 0) -> int:
    """Returns the rate of all the sounds, which must be `wanted` unless that is 0."""
    wanted = wanted or int(rates.max(initial=0))
    if (others := rates[rates != wanted]).size:
        raise core.DataError(
            f"A sound of {key!r} has {others[0]} samples per second, and not {wanted}. Use "
            f"decode_audio|resample({wanted})."
        )
    return wanted
