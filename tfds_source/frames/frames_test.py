"""Frames, against a plain reference that reads whole episodes."""

import os
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.core import batches, nest, specs
from feedline.pipeline import (
    Filter,
    Loader,
    Map,
    Mixture,
    Process,
    Subset,
    WindowShuffle,
    statistics,
)
from feedline.tfds_source import DataSource, Frames, write_dataset
from feedline.tfds_source import features as f
from feedline.tools.testing import assert_same, episodes
from feedline.tools.testing.record_files import flip_byte, write_examples

WINDOWS = {"observation": range(-1, 1), "action": range(4)}
IMAGES = ["*image", "*wrist"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    episodes.write(folder := tmp_path_factory.mktemp("data"))
    return folder


@pytest.fixture
def robot(folder):
    return DataSource("robot", "train", folder)


def reference(source, episode=None, where=None, windows=None, goals=None):
    """Yields each frame. `goals` gives the step of each one's goal."""
    for number in range(len(source)):
        (whole,) = batches.unstack(source.read([number]), 1)
        if not len(next(nest.flatten(whole["steps"]))[1]):
            continue
        whole = episode(whole) if episode else whole
        length = len(next(nest.flatten(whole["steps"]))[1])
        if not length or (where and not where(whole)):
            continue
        steps = dict(nest.flatten(whole.pop("steps")))
        for t in range(length):
            frame = {path: leaf[t] for path, leaf in steps.items()}
            valid = {}
            for name, offsets in (windows or {}).items():
                valid[name] = np.array([0 <= t + offset < length for offset in offsets])
                clamped = [min(max(t + offset, 0), length - 1) for offset in offsets]
                for path in steps:
                    if f"{path}/".startswith(f"{name}/"):
                        frame[path] = steps[path][clamped]
            frame = nest.unflatten(frame) | whole
            frame |= {
                "_episode": np.int64(number),
                "_step": np.int64(t),
                "_length": np.int64(length),
            }
            if goals:
                g = next(goals)
                frame["goal"] = nest.unflatten({p: x[g] for p, x in steps.items()}) | {"_step": g}
            yield frame | ({"_valid": valid} if windows else {})


def assert_like_reference(source, **options):
    frames = Frames(source, **options)
    order = np.random.default_rng(0).permutation(len(frames))
    found = batches.unstack(frames.read(order), len(order))
    found = [found[place] for place in np.argsort(order)]
    if options.pop("goal", None):
        options["goals"] = iter([frame["goal"]["_step"] for frame in found])
    assert_same(tuple(found), tuple(reference(source, **options)))
    assert sum(frames.shard_sizes) == len(frames) == frames.episode_lengths.sum()
    if len(frames):
        read = specs.of_batch(frames.read(order))
        assert specs.common([frames.spec, read]) == read
    return frames


def bridge(episode):
    """Makes the next state the action, and so has one step fewer."""
    seen = episode["steps"]["observation"]
    steps = {
        "observation": {"cameras": np.stack([seen["image"], seen["wrist"]], axis=1)[:-1]},
        "first": seen["image"][[0] * (len(seen["state"]) - 1)],
        "action": np.diff(seen["state"], axis=0),
    }
    return {"steps": steps, "last": seen["wrist"][-1], "odd": episode["about"]["number"] % 2 == 1}


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(0, 6), min_size=1, max_size=7),
    windows=st.dictionaries(
        st.sampled_from(["observation", "action"]),
        st.lists(st.integers(-8, 8), min_size=1, max_size=4),
    ),
    sequence=st.sampled_from([f.Dataset, f.Sequence]),
    skip_decode=st.sampled_from([(), IMAGES]),
    functions=st.sampled_from(
        [{}, {"episode": bridge}, {"episode": bridge, "where": lambda e: e["odd"]}]
    ),
    goal=st.sampled_from([None, "uniform"]),
)
def test_frames_are_those_of_the_reference(
    tmp_path_factory, lengths, windows, sequence, skip_decode, functions, goal
):
    episodes.write(folder := tmp_path_factory.mktemp("data"), lengths, sequence=sequence)
    source = DataSource("robot", "train", folder, skip_decode)
    assert_like_reference(source, windows=windows, goal=goal, **functions)


@pytest.mark.parametrize(
    "split", ["train", "train[3:10]", "train[7:]+train[:4]", "train[5:7]", "train[:0]"]
)
def test_splits_features_and_nested_windows(folder, split):
    source = DataSource("robot", split, folder, features=["steps/observation", "about/tags"])
    frames = assert_like_reference(source, windows={"observation/wrist": [2, -3]})
    assert all(len(leaf) == 0 for _, leaf in nest.flatten(frames.read([])))


@pytest.mark.parametrize("skip_decode", [(), "*"])
@pytest.mark.parametrize("length", [None, 3])
def test_every_kind_of_large_value_stays_in_the_files(tmp_path, cache_dir, skip_decode, length):
    rng = np.random.default_rng(0)
    kinds = {
        "depth": (f.Tensor((70, 70), "float32"), lambda: rng.random((70, 70), np.float32)),
        "counts": (
            f.Tensor((5000,), "int32"),
            lambda: rng.integers(-(2**31), 2**31, 5000, np.int32),
        ),
        "pixels": (
            f.Tensor((40, 40, 3), "uint8"),
            lambda: rng.integers(0, 256, (40, 40, 3), np.uint8),
        ),
        "cloud": (
            f.Tensor((None, 3), "float64", encoding="zlib"),
            lambda: rng.random((rng.integers(9), 3)),
        ),
        "any_size": (
            f.Image(),
            lambda: rng.integers(0, 256, (*rng.integers(1, 9, 2), 3), np.uint8),
        ),
        "deep": (
            f.Image(shape=(4, 4, 1), dtype="uint16"),
            lambda: rng.integers(0, 999, (4, 4, 1), np.uint16),
        ),
    }
    if not length:
        views = f.Sequence(f.Image(shape=(2, 2, 3)))
        kinds["views"] = (
            views,
            lambda: [*rng.integers(0, 256, (rng.integers(3), 2, 2, 3), np.uint8)],
        )
        kinds["words"] = f.Sequence(f.Text()), lambda: ["a", "bc"][: rng.integers(3)]
    rows = [
        {
            "steps": {
                name: [make() for _ in range(length or n)] for name, (_, make) in kinds.items()
            },
            "scene": kinds["depth"][1](),
            "film": [*rng.integers(0, 256, (n, 2, 2, 3), np.uint8)],
        }
        for n in (2, 4, 1)
    ]
    steps = f.Sequence({name: feature for name, (feature, _) in kinds.items()}, length)
    described = {"steps": steps, "scene": kinds["depth"][0], "film": f.Video((None, 2, 2, 3))}
    info = write_dataset("d", {"train": rows}, described, tmp_path)
    source = DataSource("d", "train", tmp_path, skip_decode)
    assert_like_reference(source)
    assert_like_reference(source, windows={name: [-1, 0, 0] for name in kinds})
    copied = sum(file.stat().st_size for file in cache_dir.rglob("*.npy"))
    assert copied < info.splits["train"].num_bytes / 20


@pytest.mark.parametrize("skip_decode", [(), IMAGES])
def test_zero_handles_are_absent_images(folder, skip_decode):
    def every_other(episode):
        handles = episode["steps"]["observation"]["image"]
        odd = np.arange(len(handles)) % 2 == 1
        blank = np.zeros_like(handles)
        return {"steps": {"all": handles, "none": blank, "some": np.where(odd, handles, blank)}}

    batch = Frames(DataSource("robot", "train", folder, skip_decode), episode=every_other).read(
        [0, 1]
    )
    zero = b"" if skip_decode else np.zeros((8, 8, 3), np.uint8)
    assert_same((*batch["none"], *batch["some"]), (zero, zero, zero, batch["all"][1]))


@pytest.mark.parametrize("distance", [None, 1, 3])
def test_goals_are_uniform_over_the_steps_ahead(robot, distance):
    frames = Frames(robot, goal="uniform", max_goal_distance=distance, episode=bridge)
    row = 5  # The second of eight steps.
    batch = next(iter(Loader(Subset(frames, [row]), 1400, epochs=None)))
    assert (batch["_step"][0], batch["_length"][0]) == (1, 8)
    steps, counts = np.unique(batch["goal"]["_step"], return_counts=True)
    assert steps.tolist() == [*range(1, 1 + (distance or 7))]
    assert np.allclose(counts, 1400 / len(steps), rtol=0.2)


def test_what_a_seed_draws_and_the_fingerprint_never_change(robot, tmp_path):
    batch = next(iter(Loader(Frames(robot, goal="uniform"), 12, seed=3)))
    assert batch["goal"]["_step"].tolist() == [4, 2, 2, 4, 4, 0, 0, 7, 5, 5, 7, 8]
    rows = [{"steps": {"action": [1, 2], "depth": np.ones((2, 5000), np.float32)}}]
    steps = f.Dataset({"action": f.Scalar("int64"), "depth": f.Tensor((5000,), "float32")})
    write_dataset("d", {"train": rows}, {"steps": steps}, tmp_path)
    frames = Frames(DataSource("d", "train", tmp_path), goal="uniform", windows={"action": [0, 1]})
    assert frames.fingerprint == "92a36b0aa7a3b5a7771123b620ba3a08"


def mixed(folder):
    options = {"windows": WINDOWS, "goal": "uniform"}
    first, second = (
        Frames(DataSource("robot", s, folder), **options) for s in ("train[:7]", "train[7:]")
    )
    return Mixture({"first": Map(first, dict), "second": Subset(second, range(2, 20))})


@pytest.mark.parametrize("shuffle", [True, WindowShuffle(shards=2)])
def test_two_hosts_resume_on_three(folder, shuffle):
    def hosts(count):
        options = {"global_batch_size": 12, "shuffle": shuffle, "seed": 5, "epochs": None}
        return [Loader(mixed(folder), process=Process(n, count), **options) for n in range(count)]

    def run(loaders, steps):
        iterators = [iter(loader) for loader in loaders]
        return [batches.concatenate([next(each) for each in iterators]) for _ in range(steps)]

    two, three = hosts(2), hosts(3)
    before = run(two, 3)
    for loader in three:
        loader.load_state_dict(two[0].state_dict())
    assert_same(tuple(before + run(three, 5)), tuple(run(hosts(1), 8)))


def test_a_state_of_other_frames_is_refused(robot):
    state = Loader(Frames(robot, episode=bridge), 4).state_dict()
    Loader(Frames(robot, episode=lambda e: bridge(e)), 4).load_state_dict(state)

    def doubled(episode):
        episode["steps"]["observation"]["state"] *= 2
        return bridge(episode)

    for other in ({"episode": doubled}, {"episode": bridge, "goal": "uniform"}):
        with pytest.raises(ValueError, match="fingerprint"):
            Loader(Frames(robot, **other), 4).load_state_dict(state)


def test_damage_in_one_image_costs_only_the_rows_that_show_it(tmp_path):
    info = episodes.write(tmp_path)
    intact = Frames(DataSource("robot", "train", tmp_path, IMAGES), windows=WINDOWS)
    expected = intact.read(range(len(intact)))
    flip_byte(*episodes.place_of(info, expected["observation"]["wrist"][8, 1]))

    frames = Frames(DataSource("robot", "train", tmp_path, IMAGES, verify=False), windows=WINDOWS)
    with pytest.raises(core.DamagedPayloadError, match="00000-of-00003: record 3 .* checksum"):
        frames.read([8])
    (batch,) = Loader(frames, len(frames), skip_damaged=True)
    mask = batch.pop("_mask")
    assert np.flatnonzero(~mask).tolist() == [8, 9]
    assert_same(batches.take(batch, mask), batches.take(expected, mask))
    # It reads no image, also through wrappers.
    assert statistics(Subset(frames, range(10)), "action")["action"].count == 40


def test_an_episode_that_is_damaged_before_the_scan_fails_or_is_left_out(tmp_path, cache_dir):
    info = episodes.write(tmp_path)
    image = DataSource("robot", "train", tmp_path, IMAGES)[3]["steps"]["observation"]["image"][0]
    flip_byte(*episodes.place_of(info, image))
    with pytest.raises(core.DamagedPayloadError, match="record 3 "):
        Frames(DataSource("robot", "train", tmp_path, verify=False))
    with pytest.warns(UserWarning, match="1 damaged rows"):
        frames = Frames(DataSource("robot", "train", tmp_path), skip_damaged=True)
    assert frames.episode_lengths.tolist() == [n for n in episodes.LENGTHS if n not in (0, 9)]


def test_an_image_that_cannot_be_decoded_is_named(tmp_path):
    rows = [{"steps": {"image": [np.zeros((8, 8, 3), np.uint8)]}}]
    info = write_dataset("d", {"train": rows}, {"steps": f.Dataset({"image": f.Image()})}, tmp_path)
    (file,) = DataSource("d", "train", tmp_path, "*")[0]["steps"]["image"]
    write_examples(*info.splits["train"].filepaths, [{"steps/image": [file, file, file[:-20]]}])
    os.unlink(f"{info.data_dir}/feedline.index")
    frames = Frames(DataSource("d", "train", tmp_path))
    assert frames[1]["image"].shape == (8, 8, 3)
    with pytest.raises(core.DamagedPayloadError, match="record 0 .*'image' cannot be decoded"):
        frames.read([1, 2, 0])


def test_statistics_are_numpys(robot):
    frames = Frames(robot, episode=bridge)
    for source in (frames, Filter(frames, lambda batch: batch["odd"]), Map(frames, dict)):
        whole = source.read(range(len(source)))
        for name, found in statistics(source, ["action", "last"]).items():
            values = whole[name].reshape(-1, whole[name].shape[-1]).astype(float)
            assert np.allclose([found.mean, found.std], [values.mean(0), values.std(0)])
            assert np.allclose(found.quantile(0.99), np.quantile(values, 0.99, axis=0))


def test_a_function_runs_again_unless_it_has_a_version(robot, cache_dir, capsys):
    def noisy(episode):
        sys.stdout.write("x")
        return episode

    # With a version, the function also runs on a sample, which here has all nine episodes.
    for version, calls in [(None, 9), (None, 9), ("1", 18), ("1", 9), ("2", 18)]:
        Frames(robot, episode=noisy, version=version, windows={"action": [calls]})
        assert capsys.readouterr().out == "x" * calls


@pytest.mark.parametrize("kept", [False, True])
def test_pickling_and_workers(robot, tmp_path, kept):
    options = {"path": tmp_path, "version": "1"} if kept else {}
    frames = Frames(robot, episode=lambda e: bridge(e), windows=WINDOWS, goal="uniform", **options)
    assert_same(pickle.loads(pickle.dumps(frames)).read([7, 0]), frames.read([7, 0]))
    assert any(tmp_path.rglob("*.npy")) == kept
    assert_same(*(tuple(Loader(frames, 8, shuffle=True, workers=n)) for n in (0, int(kept))))


def returning(steps):
    return {"episode": lambda episode: {"steps": steps(episode["steps"])}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"windows": {"acton": [0]}}, "Did you mean 'action'"),
        ({"windows": {"observation/image": [0]}, "episode": bridge}, "no 'observation/image'"),
        ({"windows": {"observation": [0], "observation/state": [1]}}, "lies within"),
        ({"windows": {"action": 4}}, "such as 'action': range"),
        ({"windows": {"action": []}}, "from 1 to 65,536 offsets"),
        ({"windows": {"action": range(2**40)}}, "from 1 to 65,536 offsets"),
        ({"windows": {"action": [0.5]}}, "must be an integer"),
        ({"goal": "last"}, "one of None, 'uniform'"),
        ({"max_goal_distance": 3}, 'needs goal="uniform"'),
        ({"window": {}}, "Did you mean 'windows'"),
        ({"episode": "bridge"}, "takes a function"),
        ({"episode": bridge, "path": "kept"}, "needs a version"),
        ({"episode": lambda episode: None}, "(?s)It returned None.*In episode 0 .robot-train"),
        ({"episode": lambda episode: episode["steps"]}, "has a dict of 'steps'"),
        (
            returning(lambda s: {"a": s["action"][1:], "b": s["text"]}),
            "'steps/a' has 4 and 'steps/b' has 5",
        ),
        (returning(lambda s: {"a": s["action"], "b": 7}), "'steps/b' is a single value"),
        (returning(lambda s: {"_step": s["action"]}), "Both Frames and the steps .* '_step'"),
        ({"episode": lambda episode: episode | {"text": b""}}, "Both the steps and the episode"),
        ({"where": lambda episode: episode["steps"]["text"] != b""}, "one bool for an episode"),
    ],
)
def test_mistakes_are_named(robot, options, message):
    with pytest.raises(core.FeedlineError, match=message):
        Frames(robot, **options)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda image: image[..., ::-1],
        lambda image: image[1:][..., None],
        lambda image: image[:, 2:5],
        lambda image: np.flip(image, -1),
        lambda image: np.stack([image, image], axis=-1),
        lambda image: np.concatenate([image, image])[..., 0],
        lambda image: image.astype(np.float32),
        lambda image: np.asarray(image, np.float32),
        lambda image: image / 255,
        lambda image: np.ones_like(image),
        lambda image: np.where(True, image, 0),
        lambda image: image.__setitem__(0, 1),
    ],
)
def test_handles_cannot_be_taken_for_pixels(robot, misuse):
    with pytest.raises(TypeError, match=r"handle of uint8\[8, 8, 3\]"):
        Frames(robot, **returning(lambda steps: {"a": misuse(steps["observation"]["image"])}))


def test_what_is_not_a_dataset_of_episodes_is_refused(robot, folder, tmp_path):
    write_dataset("flat", {"train": [{"x": 1}]}, data_dir=tmp_path)
    for source, message in [
        (Mixture({"a": robot}), "cannot take a Mixture"),
        (DataSource("flat", "train", tmp_path), "needs a dict of 'steps'"),
        (DataSource("robot", "train", folder, features="about"), "needs a dict of 'steps'"),
    ]:
        with pytest.raises(core.FeedlineError, match=message):
            Frames(source)


def test_the_spec_keeps_the_meanings_of_the_steps(tmp_path):
    step = {"image": f.Image(), "skill": f.ClassLabel(names=["push", "pull"])}
    steps = [{"image": np.zeros((2, n, 3), np.uint8), "skill": 1} for n in (2, 3)]
    features = {"steps": f.Dataset(step), "task": f.Text()}
    write_dataset("d", {"train": [{"steps": steps, "task": "a"}]}, features, tmp_path)
    source = DataSource("d", "train", tmp_path, ())
    spec = Frames(source, windows={"image": [0, 1]}, goal="uniform").spec
    assert spec["image"] == core.Spec("uint8", (2, None, None, 3), "image", item_rank=3)
    assert spec["skill"].class_names == spec["goal"]["skill"].class_names == ("push", "pull")
    assert spec["task"] == core.Spec(object, (), "text")

    def renamed(episode):
        return {
            "steps": {"camera": episode["steps"]["image"], "skill": episode["steps"]["skill"] + 7}
        }

    spec = Frames(source, episode=renamed).spec
    assert (spec["camera"].meaning, spec["skill"].meaning) == ("image", None)
