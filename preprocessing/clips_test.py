"""Clips, against videos that are decoded from start to end."""

import functools
import io

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core, images
from feedline.preprocessing import decoded_keys, preprocess
from feedline.tools.testing import assert_same
from feedline.tools.workloads import lerobot_files

OPEN_GROUPS = {"x264opts": "keyint=6:open-gop=1:b-adapt=0"}
KINDS = [
    ("libx264", "mp4"),
    ("libx264", "matroska"),
    ("libx264", "avi"),
    ("libx264", "mpegts"),
    ("libvpx-vp9", "webm"),
    ("mpeg4", "avi"),
]


@functools.cache
def film(codec="libx264", kind="mp4", width=32):
    """Returns a file of 20 frames, and those."""
    scene = (
        np.random.default_rng(0).integers(0, 256, (8, 20, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    )
    frames = [scene[:, n : n + width].copy() for n in range(20)]
    file = lerobot_files.video(
        frames, codec, kind, **OPEN_GROUPS if codec == "libx264" else {"g": "6"}
    )
    return file, np.stack(
        [x.to_ndarray(format="rgb24") for x in av.open(io.BytesIO(file)).decode(video=0)]
    )


def numbers(steps, lengths, seed=0):
    video = core.Ragged.from_row_lengths(np.concatenate([*map(np.arange, lengths)]), lengths)
    return preprocess(steps)({"video": video}, seed=seed)["video"]


def test_which_frames_are_chosen():
    assert numbers("sample_clip(3, 2, 'center')", [9, 4, 1]).tolist() == [
        [2, 4, 6],
        [0, 2, 3],
        [0] * 3,
    ]
    assert numbers("sample_clip(3, where='even')", [9, 4, 2]).tolist() == [
        [1, 4, 7],
        [0, 2, 3],
        [0, 1, 1],
    ]
    drawn = numbers("sample_clip(3, 2)", [9] * 2000)
    assert (np.diff(drawn) == 2).all()
    assert np.allclose(np.bincount(drawn[:, 0]), [400] * 5, rtol=0.2)
    assert numbers("sample_clip(1)", [1000] * 3, seed=7).ravel().tolist() == [440, 707, 619]


@settings(max_examples=30)
@given(st.sampled_from(KINDS), st.integers(1, 8), st.integers(1, 7), st.integers(0, 99))
def test_a_file_gives_the_frames_of_its_sequence(kind, frames, stride, seed):
    (file, pixels), steps = film(*kind), f"sample_clip({frames}, {stride})"
    found = preprocess(steps)({"video": core.object_array([file] * 2)}, seed=seed)["video"]
    assert_same(found, pixels[numbers(steps, [20, 20], seed)])


@pytest.mark.parametrize(
    "decode",
    [
        "decode(key='video')|random_crop(9, key='video')",
        "decode_jpeg_and_inception_crop(9, key='video')",
    ],
)
def test_every_form_of_video_takes_the_same_steps_and_shares_the_draws(decode):
    films = [film(width=32), film(width=48)]
    steps = preprocess(f"sample_clip(4, 3)|{decode}|flip_lr(key='video')")
    encoded = core.object_array(
        [images.encode_image(x, "png") for _, pixels in films for x in pixels]
    )
    forms = [encoded.reshape(2, 20), core.Ragged(encoded, [0, 20, 40])]
    forms += [core.object_array([*each]) for each in zip(*films, strict=True)]
    first, *others = (steps({"video": each}, seed=3)["video"] for each in forms)
    assert first.shape == (2, 4, 9, 9, 3)
    assert_same(tuple(others), (first,) * 3)
    still = steps({"video": encoded[[0] * 40].reshape(4, 10)}, seed=3)["video"]
    assert (still == still[:, :1]).all()
    assert not (still == still[:1]).all()
    assert decoded_keys(steps) == ["video"]


def test_frames_that_are_not_chosen_are_not_decoded():
    video = core.object_array([b"junk", images.encode_image(film()[1][0], "png"), b"junk"])[None]
    found = preprocess("sample_clip(1, where='even')|decode(key='video')")({"video": video})
    assert_same(found["video"], film()[1][None, :1])


@pytest.mark.parametrize(
    "video",
    [
        core.object_array([film()[0], b"junk"]),
        core.object_array([film()[0], b""]),
        core.object_array([film()[0], film()[0][:999]]),
        core.Ragged([1, 2], [0, 2, 2]),
    ],
)
def test_damage_names_the_row(video):
    with pytest.raises(core.DamagedDataError, match="'video' in row 1"):
        preprocess("sample_clip(2)")({"video": video}, seed=0)
