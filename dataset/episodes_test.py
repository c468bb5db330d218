"""The frames of episodes that are not stored as RLDS."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline import core
from feedline.tfds_source import features, write_dataset
from feedline.tools.testing import assert_same, episodes

WINDOWS = {"x": [-1, 2], "depth": [0, 1]}


def whole(source):
    return source.read(range(len(source)))


@settings(max_examples=15)
@given(st.lists(st.sampled_from("cab"), min_size=1, max_size=9))
def test_a_table_and_a_list_of_episodes_agree_with_a_loop(names):
    x = np.arange(len(names))
    steps = {
        "x": x,
        "depth": np.float32(x[:, None] + np.zeros(5000)),
        "run": np.array(names, "S").astype(object),
    }
    rows = [np.flatnonzero(np.array(names) == name) for name in dict.fromkeys(names)]
    table = fl.load(steps).frames(episode_key="run", windows=WINDOWS)
    ragged = {
        k: core.Ragged.from_row_lengths(v[np.concatenate(rows)], [*map(len, rows)])
        for k, v in steps.items()
    }
    assert_same(found := whole(table), whole(fl.load({"steps": ragged}).frames(windows=WINDOWS)))
    for name, offsets in WINDOWS.items():
        places = [
            own[np.clip(t + np.array(offsets), 0, len(own) - 1)]
            for own in rows
            for t in range(len(own))
        ]
        assert_same(found[name], steps[name][np.array(places)])


def test_a_map_or_a_concat_of_rlds_gives_the_frames_of_the_fast_path(tmp_path):
    episodes.write(tmp_path)
    data, options = (
        fl.load(tmp_path, "train", skip_decode=()),
        {"windows": {"observation": [-1, 0]}, "goal": "uniform"},
    )
    for other in (data.map(dict), fl.concat([data[:4], data[4:]])):
        assert_same(whole(other.frames(**options)), whole(data.frames(**options)))


def test_a_function_makes_the_steps_of_other_rows():
    data = fl.load([{"x": [1, 2, 3], "won": True}, {"x": [4], "won": False}])
    frames = data.frames(episode=lambda row: {"steps": {"x": row["x"]}, "won": row["won"]})
    assert_same(whole(frames)["x"].tolist(), [1, 2, 3, 4])
    assert whole(frames)["won"].tolist() == [True, True, True, False]


@pytest.mark.parametrize("skip_decode", [(), "image"])
def test_the_images_of_a_table_are_not_copied(tmp_path, cache_dir, skip_decode):
    rng = np.random.default_rng(0)
    rows = [
        {"image": rng.integers(0, 256, (30 + n, 40, 3), np.uint8), "run": n // 4} for n in range(12)
    ]
    write_dataset(
        "d", {"train": rows}, {"image": features.Image(), "run": features.Scalar("int64")}, tmp_path
    )
    table = fl.load(tmp_path, "train", skip_decode=skip_decode)
    frames = table.frames(episode_key="run")
    assert frames.spec["image"] == table.spec["image"]
    found, stored = whole(frames), whole(table)
    order = [stored["tfds_id"].tolist().index(each) for each in found["tfds_id"]]
    assert_same(found["image"], stored["image"][order])
    assert sum(file.stat().st_size for file in cache_dir.rglob("*.npy")) < 10_000


def test_other_large_values_give_other_frames():
    def frames(value):
        return fl.load({"run": [0, 0], "depth": np.full((2, 5000), value)}).frames(
            episode_key="run"
        )

    assert frames(1).fingerprint != frames(2).fingerprint
    assert [frames(n).statistics("depth")["depth"].mean[0] for n in (1, 2)] == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a dict of 'steps'.* episode_key="),
        ({"episode_key": "rnu"}, "Did you mean 'run'"),
        ({"episode_key": "gap"}, "must name an episode in each row"),
        ({"episode_key": "pair"}, "must name an episode in each row"),
        ({"episode_key": "run", "windows": {"gpa": [0]}}, "Did you mean 'gap'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(core.FeedlineError, match=message):
        fl.load({"run": [1, 1], "gap": [1, np.nan], "pair": np.eye(2)}).frames(**options)
