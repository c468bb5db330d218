"""Sounds in folders, tar shards and TFDS datasets give their lengths and rates."""

import tarfile

import numpy as np
import pytest
import soundfile

import feedline as fl
from feedline import core
from feedline.core import sounds
from feedline.tfds_source import _verify, features, write_dataset

STEPS = "decode_audio|resample(16000)|log_mel"


@pytest.fixture
def folder(tmp_path):
    """Files of 0.1 s and 1 s in turn, the longer ones at the lower rate."""
    (path := tmp_path / "sounds" / "yes").mkdir(parents=True)
    for number, (size, rate) in enumerate([(4800, 48000), (8000, 8000)] * 4):
        soundfile.write(path / f"{number}.wav", np.full(size, 0.5), rate)
    return path.parent


def test_a_folders_lengths_come_from_the_headers(folder, monkeypatch):
    monkeypatch.delattr(sounds, "decode")
    monkeypatch.delattr(soundfile.SoundFile, "read")
    assert fl.load(folder).lengths(np.arange(2)).tolist() == [4800, 48000]
    assert fl.load(folder, length_rate=100).lengths(np.arange(2)).tolist() == [10, 100]
    assert fl.load(f"file://{folder}", length_rate=100).lengths(np.arange(2)).tolist() == [10, 100]


def test_buckets_follow_length_rate_and_so_does_a_state(folder):
    def loader(rate):
        return fl.load(folder, length_rate=rate).loader(4, length_buckets=[50], transform=STEPS)

    assert [len({*batch["audio"].row_lengths()}) for batch in loader(None)] == [2, 2]
    assert sorted(batch["audio"].row_lengths().tolist() for batch in loader(100)) == [
        [8] * 4,
        [98] * 4,
    ]
    with pytest.raises(core.FeedlineError, match="data"):
        loader(100).load_state_dict(loader(None).state_dict())


def test_lengths_are_those_after_resampling(tmp_path):
    (tmp_path / "0.wav").write_bytes(b"")
    for size in range(1, 20):
        soundfile.write(tmp_path / f"{size}.wav", np.zeros(size), [44100, 11025][size % 2])
    data = fl.load(tmp_path, length_rate=16000)[1:]
    found = data.map("decode_audio|resample(16000)").read(range(19))["audio"].row_lengths()
    assert data.lengths(np.arange(19)).tolist() == found.tolist()
    assert fl.load(tmp_path).lengths(np.arange(1, 3)).tolist() == [1, 3]


def test_files_in_another_format_have_lengths_too(folder, tmp_path):
    with tarfile.open(tmp_path / "0.tar", "w") as archive:
        archive.add(folder, "sounds")
    steps = "decode_audio(key='wav')"
    loader = fl.load(tmp_path / "0.tar").loader(4, length_buckets=[5000], transform=steps)
    assert sorted(batch["wav"].row_lengths().tolist() for batch in loader) == [
        [4800] * 4,
        [8000] * 4,
    ]


def test_damaged_files_are_masked(folder):
    (folder / "yes/1.wav").write_bytes((folder / "yes/1.wav").read_bytes()[:-99])
    (folder / "yes/2.wav").write_bytes(b"")
    with pytest.raises(core.DamagedDataError, match="cut short"):
        fl.load(folder).loader(8, transform=STEPS).batch_at(0)
    loader = fl.load(folder).loader(8, length_buckets=[5000], transform=STEPS, skip_damaged=True)
    (batch,) = loader
    assert len({*batch["file_name"][batch["_mask"]]} - {b"yes/1.wav", b"yes/2.wav"}) == 6
    assert batch["_mask"].sum() == 6


def test_the_files_in_a_tfds_dataset_have_their_own_rate(folder, tmp_path):
    sound = (folder / "yes/1.wav").read_bytes()
    audio = features.Audio(sample_rate=44100, lazy_decode=True, file_format="wav")
    write_dataset("speech", {"train": [{"audio": sound}]}, {"audio": audio}, tmp_path)
    data = fl.load("speech", "train", data_dir=tmp_path)
    with pytest.raises(core.ArgumentError, match="skip_decode"):
        data.loader(1, transform="decode_audio").batch_at(0)
    data = fl.load("speech", "train", data_dir=tmp_path, skip_decode="audio")
    assert data.loader(1, transform="decode_audio").batch_at(0)["audio_sample_rate"] == [8000]


def test_verify_decodes_sounds(folder):
    (path := folder / "yes/1.wav").write_bytes(path.read_bytes()[:-100])
    (problem,) = _verify.verify_rows(fl.load(folder).source, "sounds").problems
    assert "1.wav: The audio file is cut short" in str(problem)


def test_unscaled_floats_and_mixed_rates_are_refused(folder):
    data = fl.load({"audio": np.float32([[0, 9000], [0, 1]])})  # As in TFDS's Audio(dtype=float32).
    with pytest.raises(core.DataError, match="far beyond"):
        data.loader(2, transform="decode_audio(sample_rate=8000)").batch_at(0)
    data = fl.load({"audio": np.zeros((2, 4), "f4"), "audio_sample_rate": [8000, 16000]})
    with pytest.raises(core.DataError, match="resample"):
        data.loader(2, transform="decode_audio|crop_or_pad(4)").batch_at(0)


def test_a_tfds_dataset_declares_its_rate(folder, tmp_path):
    sound, audio = np.full(8000, 16384), features.Audio(sample_rate=8000)
    write_dataset("speech", {"train": [{"audio": sound}]}, {"audio": audio}, tmp_path)
    data = fl.load("speech", "train", data_dir=tmp_path)
    expected = fl.load(folder)[1:2].loader(1, transform=STEPS).batch_at(0)["audio"][0]
    for each in (data, fl.concat([data, data]), data.map(lambda batch: batch)):
        assert (each.loader(1, transform=STEPS).batch_at(0)["audio"][0] == expected).all()
    with pytest.raises(core.DataError, match="8000 samples per second, and not 16000"):
        data.loader(1, transform="decode_audio(sample_rate=16000)").batch_at(0)
