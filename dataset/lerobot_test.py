"""LeRobot datasets, against videos that are decoded from start to end."""

import functools
import io
import json
import multiprocessing
import os
import pickle
import threading
from unittest import mock

import av
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import feedline as fl
from feedline import core, images
from feedline import preprocessing as pp
from feedline.core import _source, batches
from feedline.formats.lerobot import _videos
from feedline.storage import indexed
from feedline.tfds_source import write_dataset
from feedline.tools.testing import assert_same, episodes, servers
from feedline.tools.workloads import lerobot_files

TOP, WRIST = "observation.images.top", "observation.images.wrist"
LENGTHS = [7, 1, 12, 4]
VERSIONS = ["v2.0", "v2.1", "v3.0"]


@functools.cache
def video(seed, length, width=32):
    """The first camera has B-frames and open groups of pictures, in which seeking is hardest."""
    scene = (
        np.random.default_rng(seed).integers(0, 256, (8, 40, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    )
    frames = [scene[:, n : n + width].copy() for n in range(length)]
    if seed < 100:
        return lerobot_files.video(frames, "libx264", x264opts="keyint=5:open-gop=1:b-adapt=0")
    return lerobot_files.video(frames, "libsvtav1", g="2", preset="12")


def write(folder, version="v3.0"):
    """Returns all the steps, as a batch."""
    files = [LENGTHS[:3], LENGTHS[3:]] if version == "v3.0" else [[n] for n in LENGTHS]
    cameras = {
        name: [video(seed + n, sum(own)) for n, own in enumerate(files)]
        for name, seed in ((TOP, 0), (WRIST, 100))
    }
    steps = lerobot_files.write(files, cameras, version, folder)
    for name, videos in cameras.items():
        frames = (x for each in videos for x in av.open(io.BytesIO(each)).decode(video=0))
        steps[name] = np.stack([frame.to_ndarray(format="rgb24") for frame in frames])
    texts = [lerobot_files.TASKS[number].encode() for number in steps["task_index"]]
    return steps | {"task": core.object_array(texts)}


def edit_info(folder, **changes):
    info = json.loads((path := folder / "meta/info.json").read_text())
    features = info["features"] | changes.pop("features", {})
    path.write_text(json.dumps(info | changes | {"features": features}))


def own(batch):
    return {name: leaf for name, leaf in batch.items() if name[0] != "_"}


def everything(source):
    return own(source.read(range(len(source))))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return {v: (folder := tmp_path_factory.mktemp(v), write(folder, v)) for v in VERSIONS}


@settings(max_examples=15)
@given(
    version=st.sampled_from(VERSIONS),
    windows=st.dictionaries(
        st.sampled_from([TOP, WRIST, "action", "task"]),
        st.lists(st.integers(-9, 9), min_size=1, max_size=3),
    ),
    rows=st.lists(st.integers(0, sum(LENGTHS) - 1), max_size=9),
)
def test_windows_and_goals_stay_within_their_episodes(written, version, windows, rows):
    (folder, steps), rows = written[version], np.array(rows, int)
    frames = fl.load(folder).frames(windows=windows, goal="uniform")
    batch, expected = frames.read(rows), batches.take(steps, rows)
    first = rows - expected["frame_index"]
    last = first + np.array(LENGTHS)[expected["episode_index"]] - 1
    for name, offsets in windows.items():
        asked = rows[:, None] + offsets
        expected[name] = steps[name][within := asked.clip(first[:, None], last[:, None])]
        assert_same(batch["_valid"][name], asked == within)
    goal = batch.pop("goal")
    assert_same(own(goal), batches.take(steps, first + goal["_step"]))
    assert_same(own(batch), expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_rows_are_episodes(written, version):
    folder, steps = written[version]
    data = fl.load(folder, "train")
    assert [len(episode["steps"][TOP]) for episode in data] == LENGTHS
    assert_same(data[2], {"steps": batches.take(steps, slice(8, 20))})
    assert data.spec["steps"][TOP] == core.Spec("uint8", (None, 32, 32, 3), "image", ragged_rank=1)
    assert data.frames(windows={TOP: [0, 1]}).spec[TOP] == core.Spec(
        "uint8", (2, 32, 32, 3), "image"
    )
    assert data.frames().spec["task"].meaning == "text"
    chosen = data[[3, 1]].frames()
    assert_same(everything(chosen), batches.take(steps, np.array([20, 21, 22, 23, 7])))
    assert chosen.read([0, 4])["_episode"].tolist() == [0, 1]


@pytest.mark.parametrize(
    "use",
    [
        lambda data, _: [*data[1:]],
        lambda data, _: data.map(lambda batch: batch).spec,
        lambda data, _: data.filter(lambda x: x["steps"][TOP].row_lengths() > 1, version=1),
        lambda data, _: data.materialize(lambda batch: batch["steps"]["action"]),
        lambda data, path: fl.concat([data, data]).frames(path=path),
        lambda data, path: write_dataset("copy", {"train": data.source}, data_dir=path),
    ],
)
def test_large_episodes_are_decoded_one_at_a_time(written, tmp_path, monkeypatch, use):
    monkeypatch.setattr(_source, "_BYTES_PER_READ", 50_000)
    monkeypatch.setattr(_source, "_BYTES_AT_ONCE", 100_000)
    counts, real, alone = [], _videos.Videos.read, threading.Lock()

    def counted(self, episodes, times):
        assert alone.acquire(blocking=False)
        counts.append(np.count_nonzero(times == 0))
        frames = real(self, episodes, times)
        alone.release()
        return frames

    monkeypatch.setattr(_videos.Videos, "read", counted)
    use(fl.load(written["v3.0"][0]), tmp_path)
    assert {*counts} == {1}


def test_frames_do_not_fill_the_cache_with_pixels(written, monkeypatch):
    monkeypatch.setattr(_source, "_BYTES_AT_ONCE", 100_000)
    data = fl.load(written["v3.0"][0])
    for each in (fl.concat([data, data]), data.map(lambda batch: batch)):
        with pytest.raises(core.ArgumentError, match="Take the frames first"):
            each.frames()
    assert len(fl.concat([data.frames(), data[1:].frames()])) == 41


def test_splits(tmp_path):
    steps = write(tmp_path)
    edit_info(tmp_path, splits={"train": "0:2"})
    assert len(fl.load(tmp_path)) == 4
    edit_info(tmp_path, splits={"train": "0:2", "test": "2:4"})
    assert_same(everything(fl.load(tmp_path, "test").frames()), batches.take(steps, slice(8, None)))
    assert (len(fl.load(tmp_path, "train")), len(fl.load(tmp_path, "all"))) == (2, 4)


def test_an_episode_function_moves_handles(written):
    folder, steps = written["v3.0"]

    def swapped(episode):
        seen = episode["steps"]
        either = np.where(seen["index"] % 2 == 0, seen[WRIST], seen[TOP])
        some = np.where(seen["index"] % 3 == 0, np.zeros_like(either), either)
        return {"steps": {"both": np.stack([seen[TOP], seen[WRIST]], 1), "some": some}}

    rows = np.arange(24)[:, None, None, None]
    some = np.where(rows % 2 == 0, steps[WRIST], steps[TOP]) * (rows % 3 > 0)
    expected = {"both": np.stack([steps[TOP], steps[WRIST]], 1), "some": some}
    assert_same(everything(fl.load(folder).frames(episode=swapped)), expected)


def test_cameras_that_are_not_asked_for_stay_closed(written):
    folder, steps = written["v2.1"]
    with mock.patch.object(images, "Video", wraps=images.Video) as opened:
        assert fl.load(folder).frames().statistics("action")["action"].count == 24
        assert fl.load(folder).statistics("steps/action")["steps/action"].count == 24
        assert not opened.called
        frames = fl.load(folder, features=["*wrist", "task"]).frames()
        assert_same(everything(frames), {name: steps[name] for name in (WRIST, "task")})
    assert [WRIST in call.args[1] for call in opened.call_args_list] == [True] * 4


def test_each_group_of_pictures_is_decoded_once(written):
    decoded, real = [], images.Video._decoded

    def counted(self):
        return (decoded.append(frame.time) or frame for frame in real(self))

    frames = fl.load(written["v3.0"][0], features=WRIST).frames(windows={WRIST: [-1, 0]})
    with mock.patch.object(images.Video, "_decoded", counted):
        frames.read([15, 3, 2, 15])
    assert [round(30 * time) for time in decoded] == [0, 1, 2, 3, 14, 15]


def test_few_videos_stay_open_and_none_outlives_its_source(tmp_path, monkeypatch):
    def open_videos():
        links = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
        return sum(link.startswith(str(tmp_path)) and link.endswith(".mp4") for link in links)

    steps = write(tmp_path, "v2.1")
    monkeypatch.setattr(_videos, "_MOST_IDLE", 3)
    _videos._IDLE.clear()
    frames = fl.load(tmp_path).frames()
    assert_same(everything(frames), steps)
    assert open_videos() == 3
    del frames
    assert open_videos() == 0


def test_threads_workers_and_forks_agree(written):
    folder, steps = written["v3.0"]
    frames = fl.load(folder).frames()
    assert_same(everything(pickle.loads(pickle.dumps(frames))), steps)
    for options in ({"threads": 4}, {"workers": 2}):
        for batch in frames.loader(3, shuffle=fl.pipeline.WindowShuffle(2), epochs=3, **options):
            assert_same(own(batch), batches.take(steps, batch["index"]))

    def check():
        for _ in range(10):
            assert_same(everything(frames), steps)

    def in_child():
        assert not _videos._IDLE
        check()

    check()
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    check()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("spoil", "lost", "message"),
    [
        (lambda path: path.unlink(), range(8, 20), "is missing"),
        (lambda path: path.write_bytes(b""), range(8, 20), "cannot be decoded"),
        (lambda path: path.write_bytes(path.read_bytes()[:900]), range(8, 20), "cannot be decoded"),
        (
            lambda path: path.write_bytes(video(102, 10)),
            [18, 19],
            "no frame within 0.0001 s of 0.3",
        ),
    ],
)
def test_damage_names_the_file_and_is_masked(tmp_path, spoil, lost, message):
    steps = write(tmp_path, "v2.1")
    spoil(tmp_path / f"videos/chunk-001/{WRIST}/episode_000002.mp4")
    frames = fl.load(tmp_path).frames()
    with pytest.raises(core.DamagedDataError, match=f"episode_000002.mp4.*{message}"):
        everything(frames)
    (batch,) = frames.loader(24, skip_damaged=True)
    assert np.flatnonzero(~batch["_mask"]).tolist() == [*lost]
    assert_same(batches.take(own(batch)["index"], batch["_mask"]), steps["index"][batch["_mask"]])


def test_the_tolerance(tmp_path):
    steps = write(tmp_path, "v2.1")
    table = parquet.read_table(path := tmp_path / "data/chunk-000/episode_000000.parquet")
    late = table["timestamp"].to_numpy() + np.float32([0, 0.01, -0.01, 0.02, 0, 0, 0.03])
    parquet.write_table(table.drop_columns("timestamp").append_column("timestamp", [late]), path)
    (batch,) = fl.load(tmp_path).frames()[:7].loader(7, skip_damaged=True)
    assert np.flatnonzero(~batch["_mask"]).tolist() == [1, 2, 3, 6]
    found = fl.load(tmp_path, tolerance=0.04).frames().read(range(7))
    assert_same(found[TOP], steps[TOP][[0, 1, 2, 4, 4, 5, 6]])


def test_a_changed_video_is_not_masked_and_its_scans_are_not_reused(tmp_path):
    write(tmp_path)
    frames = fl.load(tmp_path).frames()
    before = frames.materialize().read([23])[TOP]
    (tmp_path / f"videos/{TOP}/chunk-000/file-001.mp4").write_bytes(video(9, 4))
    with pytest.raises(core.FileChangedError, match="file-001.mp4"):
        next(iter(frames.loader(24, skip_damaged=True)))
    assert not np.array_equal(fl.load(tmp_path).frames().materialize().read([23])[TOP], before)


def test_a_playlist_is_not_followed(tmp_path):
    write(tmp_path)
    path = tmp_path / f"videos/{TOP}/chunk-000/file-001.mp4"
    path.write_text("ffconcat version 1.0\nfile file-000.mp4\n")
    with pytest.raises(core.DamagedDataError, match="file-001.mp4 cannot be decoded"):
        fl.load(tmp_path).frames().read([23])


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_on_the_hub(written, version):
    folder, steps = written[version]
    with servers.hub_server(folder) as server:
        frames = fl.load(server.url).frames()
        for batch in frames.loader(5, shuffle=True, threads=3):
            assert_same(own(batch), batches.take(steps, batch["index"]))
        assert frames.fingerprint == fl.load(folder).frames().fingerprint


def test_remote_videos_that_left_the_cache_are_read_by_ranges(tmp_path, cache_dir):
    noise = np.random.default_rng(0).integers(0, 256, (40, 64, 64, 3), np.uint8)
    file = lerobot_files.video(noise, "libx264", g="2", crf="5")
    assert len(file) > 2 * 65536
    lerobot_files.write([[40]], {TOP: [file]}, "v3.0", tmp_path / "data")
    expected = everything(fl.load(tmp_path / "data").frames())
    with servers.hub_server(tmp_path / "data") as server:
        frames = fl.load(server.url).frames()
        assert_same(everything(frames), expected)
        (copy,) = (x for x in cache_dir.rglob("*") if x.stat().st_size == len(file))
        copy.unlink()
        assert_same(fl.load(server.url).frames().read([39, 2])[TOP], expected[TOP][[39, 2]])
        assert_same(everything(frames), expected)


def test_a_server_that_fails_is_not_masked_but_a_missing_video_is(tmp_path):
    write(tmp_path, "v2.1")
    (tmp_path / f"videos/chunk-000/{TOP}/episode_000001.mp4").unlink()
    with servers.http_server(tmp_path, ranges=True) as server:
        frames = fl.load(server.url).frames()
        (batch,) = frames[:8].loader(8, skip_damaged=True)
        assert np.flatnonzero(~batch["_mask"]).tolist() == [7]
        refusing = mock.patch.object(indexed.SeekableFiles, "read", side_effect=OSError("refused"))
        with refusing, pytest.raises(core.StorageError, match="refused"):
            next(iter(frames[8:].loader(8, skip_damaged=True)))


def test_images_in_the_tables(tmp_path):
    lerobot_files.write([[3]], {}, "v2.1", tmp_path)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), np.uint8)
    table = parquet.read_table(path := tmp_path / "data/chunk-000/episode_000000.parquet")
    files = [{"bytes": images.encode_image(each, "png"), "path": "a.png"} for each in pixels]
    described = {"huggingface": json.dumps({"info": {"features": {TOP: {"_type": "Image"}}}})}
    table = table.append_column(TOP, pa.array(files)).replace_schema_metadata(described)
    parquet.write_table(table, path)
    edit_info(tmp_path, features={TOP: {"dtype": "image", "shape": [3, 6, 8]}})
    batch = fl.load(tmp_path).frames(windows={TOP: [0, 1]}).read([2, 0])
    assert_same(batch[TOP], pixels[[[2, 2], [0, 1]]])


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_statistics_normalise(tmp_path, version):
    def summary(steps):
        values = {"action": steps["action"], "timestamp": steps["timestamp"][:, None]}
        values[TOP] = steps[TOP].reshape(-1, 3, 1, 1) / 255
        return {
            name: {
                k: getattr(np, k)(np.float64(x), 0).tolist() for k in ("min", "max", "mean", "std")
            }
            | {"count": [len(steps["index"])]}
            for name, x in values.items()
        }

    steps = write(tmp_path, version)
    if version == "v2.1":
        lines = (json.dumps({"stats": summary(each)}) for each in batches.split(steps, LENGTHS))
        (tmp_path / "meta/episodes_stats.jsonl").write_text("\n".join(lines))
    else:
        (tmp_path / "meta/stats.json").write_text(json.dumps(summary(steps)))
    data = fl.load(tmp_path)
    assert [*data.source.stats] == ["action", "timestamp", TOP]
    for name, stats in data.source.stats.items():
        found = everything(data.frames().map(pp.standardize(stats, key=name)))[name]
        found = np.float64(found).reshape(-1, stats["mean"].size)
        assert np.allclose([found.mean(0), found.std(0) - 1], 0, atol=1e-5)
        found = everything(data.frames().map(pp.scale_to_bounds(stats, quantiles=None, key=name)))
        assert np.allclose([found[name].min(), found[name].max()], [-1, 1], atol=1e-5)


def test_it_mixes_with_rlds(written, tmp_path):
    def common(camera):
        return lambda episode: {"steps": {"image": camera(episode["steps"])}}

    episodes.write(tmp_path)
    sources = {
        "rlds": fl.load(tmp_path, "train", skip_decode=()).frames(
            episode=common(lambda x: x["observation"]["image"])
        ),
        "lerobot": fl.load(written["v3.0"][0]).frames(episode=common(lambda x: x[TOP])),
    }
    mixture = fl.mix({name: each.map("resize(4)") for name, each in sources.items()})
    batch = mixture.loader(8, shuffle=True).batch_at(0)
    assert (batch["image"].shape, batch["image"].dtype) == ((8, 4, 4, 3), np.uint8)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"codebase_version": "v1.6"}, {}, "'v1.6'. Only v2.0, v2.1, v3.0"),
        ({"video_path": "../{video_key}.mp4"}, {}, "not a plain one within the dataset"),
        ({"video_path": "a\0.mp4"}, {}, "not a plain one within the dataset"),
        ({"data_path": "{chunk}"}, {}, "meta is invalid: it lacks 'chunk'"),
        ({"data_path": "data/chunk-000/file-000.parquet"}, {}, "Episode 3 has 4 steps .* and 0 in"),
        ({"splits": {"train": "4:5", "test": "0:4"}}, {}, "no episodes in range"),
        ({"features": {"action": {"dtype": "float32", "shape": [6]}}}, {}, r"the shape \[6\]"),
        ({"features": {TOP: {"dtype": "video", "shape": [9, 9, 3]}}}, {}, r"says \(9, 9, 3\)"),
        (
            {
                "features": {
                    TOP: {"dtype": "video", "shape": [], "info": {"video.is_depth_map": True}}
                }
            },
            {},
            "depth map",
        ),
        ({}, {"features": ["acton"]}, "Did you mean 'action'"),
        ({}, {"features": 7}, "list of names"),
        ({}, {"tolerance": -1}, "at least 0"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, options, message):
    write(tmp_path)
    edit_info(tmp_path, **changes)
    with pytest.raises(core.FeedlineError, match=message):
        everything(fl.load(tmp_path, "train", **options).frames())
