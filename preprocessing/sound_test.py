"""The sound steps, against tf.signal, Hugging Face's Whisper extractor and libsndfile."""

import io
import pickle

import numpy as np
import pytest
import soundfile
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.core import batches
from feedline.preprocessing import preprocess
from feedline.tools.testing import assert_same, python
from feedline.tools.testing.oracle import tf


def noise(*shape):
    return np.random.default_rng(shape).normal(0, 0.1, shape).astype(np.float32)


def tone(rate, seconds=0.5):
    return np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate).astype(np.float32) / 2


def encoded(samples, rate=16000, format="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def run(steps, *rows, rate=16000, seed=0):
    leaf = core.Ragged.from_row_lengths(np.concatenate(rows), [*map(len, rows)])
    batch = {"audio": leaf, "audio_sample_rate": np.full(len(rows), rate)}
    return preprocess(steps)(batch, seed=seed)["audio"]


def of_files(steps, *files):
    return preprocess(steps)({"audio": core.object_array(files)}, seed=0)


def assert_near(found, expected, tolerance):
    assert (found.dtype, found.shape) == (np.float32, tuple(expected.shape))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 3000), min_size=1, max_size=4),
    st.integers(2, 420),
    st.integers(3, 500),
    st.sampled_from([None, 420, 513]),
    st.sampled_from([1, 2]),
)
def test_spectrogram_is_tensorflows(lengths, length, step, fft_length, power):
    rows = [*map(noise, lengths)]
    found = run(f"spectrogram({length}, {step}, {fft_length}, {power})", *rows)
    for row, own in zip(rows, found, strict=True):
        if len(row) < length:  # TensorFlow may raise an error.
            assert not len(own)
            continue
        expected = np.abs(tf.signal.stft(row, length, step, fft_length)) ** power
        assert_near(own, expected, 1e-6 * expected.max(initial=0))


@pytest.mark.parametrize(
    ("rate", "length", "step", "bins", "low", "high"),
    [
        (16000, 400, 160, 80, 125, 7600),
        (8000, 255, 80, 32, 0, 4000),
        (44100, 2048, 512, 128, 20, 2e4),
    ],
)
def test_log_mel_and_mfcc_are_tensorflows(rate, length, step, bins, low, high):
    samples, steps = noise(5 * rate), f"log_mel({length}, {step}, {bins}, {low}, {high})"
    spectra = tf.abs(tf.signal.stft(samples, length, step))
    filters = tf.signal.linear_to_mel_weight_matrix(bins, spectra.shape[1], rate, low, high)
    expected = tf.math.log(spectra @ filters + 1e-6)
    assert_near(run(steps, samples, rate=rate)[0], expected, 2e-4)
    cepstra = tf.signal.mfccs_from_log_mel_spectrograms(expected)
    assert_near(run(f"{steps}|mfcc", samples, rate=rate)[0], cepstra, 2e-4)
    assert_near(run(f"{steps}|mfcc(13)", samples, rate=rate)[0], cepstra[:, :13], 2e-4)


@pytest.mark.parametrize("bins", [80, 128])
def test_whispers_features(bins):
    rows = [*map(noise, [0, 1, 160, 16_001, 479_300, 479_900, 500_000]), tone(16000), tone(8) * 0]
    extractor = transformers.WhisperFeatureExtractor(bins)
    expected = extractor(rows, sampling_rate=16000, return_attention_mask=True, return_tensors="np")
    files = [encoded(row, subtype="FLOAT") for row in rows]
    found = of_files(f"decode_audio|log_mel(bins={bins}, like='whisper')", *files)
    assert_near(found["audio"], expected["input_features"], 1e-4)
    assert_same(found["audio_attention_mask"], expected["attention_mask"])


@pytest.mark.parametrize("steps", ["spectrogram", "log_mel|mfcc", "resample(22050)"])
def test_a_rows_bits_do_not_depend_on_its_batch(steps):
    rows = [*map(noise, [561, 0, 70_000, 399, 1000, 64_240])]
    for row, own in zip(rows, run(steps, *rows), strict=True):
        assert_same(own, run(steps, row)[0])


KINDS = [
    *(
        ("WAV", each)
        for each in ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"]
    ),
    *[("FLAC", "PCM_16"), ("FLAC", "PCM_24"), ("AIFF", "PCM_S8"), ("AU", None), ("RF64", None)],
    *[("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", None)],
]


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_each_kind_of_file_is_decoded_and_is_damaged_if_cut(kind, channels):
    file = encoded(noise(48000, channels), 16000, *kind)
    expected, _ = soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)
    assert_near(of_files("decode_audio(mono=False)", file)["audio"][0], expected, 1e-7)
    assert_near(of_files("decode_audio", file)["audio"][0], expected.mean(axis=1), 1e-7)
    for size in (0, 20, len(file) * 3 // 4):
        with pytest.raises(core.DamagedDataError, match="cut short|cannot be decoded"):
            of_files("decode_audio", file[:size])


def test_wav_is_decoded_as_in_tensorflow():
    file = encoded(noise(999))
    assert_same(
        of_files("decode_audio", file)["audio"][0], tf.audio.decode_wav(file)[0].numpy()[:, 0]
    )
    assert len(of_files("decode_audio(allow_cut=True)", file[:-200])["audio"][0]) == 899
    from_a_pipe = file[:40] + b"\xff" * 4 + file[44:]
    assert_same(of_files("decode_audio", from_a_pipe), of_files("decode_audio", file))


def test_an_mp3_that_would_be_read_in_part_is_damaged():
    with pytest.raises(core.DamagedDataError, match="whole length"):
        of_files("decode_audio", encoded(noise(48000), format="MP3") * 2)


def test_m4a_is_not_skipped_as_damage():
    with pytest.raises(core.DataError, match="M4A") as caught:
        of_files("decode_audio", b"\0\0\0\x1cftypM4A " + bytes(99))
    assert not isinstance(caught.value, core.DamagedDataError)


def test_mixed_rates_are_resampled_or_refused():
    files = [encoded(tone(rate), rate, subtype="FLOAT") for rate in (8000, 16000, 44100)]
    assert of_files("decode_audio", *files)["audio_sample_rate"].tolist() == [8000, 16000, 44100]
    found = of_files("decode_audio|resample(16000)", *files, encoded(noise(0), 8000))
    assert found["audio"].row_lengths().tolist() == [8000, 8000, 8000, 0]
    assert found["audio_sample_rate"].tolist() == [16000] * 4
    for row in found["audio"][:3]:
        assert_near(row[500:-500], tone(16000)[500:-500], 1e-4)
    for steps in ["(sample_rate=16000)", "|spectrogram", "|log_mel", "|log_mel(like='whisper')"]:
        with pytest.raises(core.DataError, match="8000 samples per second"):
            of_files(f"decode_audio{steps}", *files)


def test_arrays_are_scaled_and_stay_arrays():
    samples = np.int64([[-32768, 16384, 32767]])
    found = preprocess("decode_audio(sample_rate=8000)")({"audio": samples})
    assert_same(found["audio"], np.float32(samples / 32768))
    wide = preprocess("decode_audio(sample_rate=8000, bits=32)")({"audio": samples << 16})
    assert_same(wide, found)
    steps = preprocess("decode_audio(sample_rate=16000)|log_mel|mfcc(5)|spec_augment")
    assert steps({"audio": noise(3, 800, 2)}, seed=0)["audio"].shape == (3, 3, 5)


@pytest.mark.parametrize(
    ("steps", "leaf", "message"),
    [
        ("decode_audio", noise(1, 9), "rate of 'audio' is not known"),
        ("resample(8000)", noise(1, 9), "not known"),
        ("decode_audio(sample_rate=8000)|keep('audio')|log_mel", noise(1, 9), "not known"),
        ("decode_audio(sample_rate=8000)|log_mel", noise(1, 9), "half of the sample rate"),
        ("decode_audio(sample_rate=8000)", np.int64([[32768]]), "over 16 bits"),
        ("decode_audio", np.uint8([[1]]), "signed integers"),
        ("log_mel", [encoded(noise(9))], "from decode_audio, but 'audio' is bytes"),
        ("decode_audio(mono=False)|log_mel", [encoded(noise(9, 2))], "mono"),
        ("decode_audio(mono=False)", [encoded(noise(9, n)) for n in (1, 2)], "mono=True"),
        ("decode_audio|mfcc", [encoded(noise(9))], "from log_mel"),
        ("decode_audio|log_mel|mfcc(81)", [encoded(noise(9))], "from 1 to 80"),
        ("decode_audio|log_mel(like='whisper')|mfcc", [encoded(noise(9))], "frames, bins"),
        ("decode_audio|resample(16000)", [encoded(noise(99_999), 1)], "would have"),
        ("log_mel(512, like='whisper')", [], "only bins"),
        ("spectrogram(400, 160, 256)", [], "fft_length"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(steps, leaf, message):
    with pytest.raises(core.FeedlineError, match=message):
        preprocess(steps)({"audio": leaf})


@given(st.integers(0, 12), st.integers(1, 12), st.integers(0, 99))
def test_crops_and_pads(size, length, seed):
    row, kept = np.arange(1, size + 1, dtype=np.float32), min(size, length)
    assert run(f"crop_or_pad({length}, 'start')", row)[0, :kept].tolist() == row[:kept].tolist()
    found = run(f"crop_or_pad({length}, 'random')", row, seed=seed)[0]
    assert (len(found), len(np.trim_zeros(found))) == (length, kept)
    assert (np.diff(np.trim_zeros(found)) == 1).all()
    if size:
        expected = tf.image.resize_with_crop_or_pad(row[:, None, None], length, 1)
        assert_same(run(f"crop_or_pad({length})", row)[0], expected.numpy().ravel())


def test_what_a_seed_draws_stays_the_same():
    row = np.arange(100, dtype=np.float32)
    assert run("crop_or_pad(10, 'random')", row, row, row, seed=7)[:, 0].tolist() == [57, 6, 60]
    masked = (
        run("spec_augment", np.arange(1500, dtype=np.float32).reshape(50, 30), seed=7)[0] == 749.5
    )
    assert np.flatnonzero(masked.all(0)).tolist() == [*range(6, 12), *range(19, 28)]
    assert np.flatnonzero(masked.all(1)).tolist() == [*range(12, 18), 34]


def test_spec_augment_keeps_to_its_limits_and_to_each_rows_own_frames():
    rows = [noise(40, 9)] * 300 + [noise(0, 9), noise(4, 9)]
    found = run("spec_augment(1, None, 1)", *rows)
    changed = [own != row for own, row in zip(found, rows, strict=True)]
    assert {each.all(axis=0).sum() for each in changed[:300]} == {0, 1, 2, 3}
    assert {each.all(axis=1).sum() for each in changed[:300]} == {*range(9)}
    assert {*found[:300].values[np.concatenate(changed[:300])]} == {rows[0].mean()}
    assert not changed[-1].all(axis=1).any()
    plain = run("log_mel(like='whisper')", *[noise(8000)] * 20)
    changed = run("log_mel(like='whisper')|spec_augment(0, 0, 1)", *[noise(8000)] * 20) != plain
    assert changed.any()
    assert not changed[:, :, 50:].any()
    assert (changed.any(axis=1) == changed.all(axis=1)).all()


def test_other_keys_and_no_rows():
    steps = preprocess(
        "decode_audio(inkey='a/file', outkey='a/x')|crop_or_pad(800, 'random', inkey='a/x', outkey='a/y')"
        "|resample(16000, key='a/y')|log_mel(key='a/y')|spec_augment(key='a/y')",
        like="torchvision",
    )
    batch = {"a": {"file": core.object_array([encoded(noise(2000), 8000)])}}
    found = pickle.loads(pickle.dumps(steps))(batch, seed=0)["a"]
    assert (found["y"][0].shape, found["x_sample_rate"], found["y_sample_rate"]) == (
        (8, 80),
        8000,
        16000,
    )
    assert steps(batches.take(batch, np.arange(0)), seed=0)["a"]["y"].shape == (0, None, 80)


def test_the_steps_start_no_thread():
    code = """
        import os
        import numpy as np
        from feedline.preprocessing import preprocess

        start = "decode_audio(sample_rate=8000)|resample(16000)|"
        every = [preprocess(start + end) for end in ("log_mel|mfcc", "log_mel(like='whisper')")]
        before = {*os.listdir("/proc/self/task")}, dict(os.environ)
        for steps in every:
            steps({"audio": np.ones((4, 80_000), np.float32)})
        assert before == ({*os.listdir("/proc/self/task")}, dict(os.environ))
    """
    python(code)
