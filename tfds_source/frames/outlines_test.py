"""The frame index: what is read to make it, how it travels, and what happens when it is stale."""

import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

from feedline import core, records
from feedline.pipeline import Loader, WindowShuffle
from feedline.tfds_source import DataSource, Frames, dataset_info, write_index
from feedline.tools.testing import assert_same, episodes, servers
from feedline.tools.testing.record_files import flip_byte

pytestmark = pytest.mark.usefixtures("cache_dir")

WINDOWS = {"observation": range(-1, 1)}


def frames_of(folder, split="train", **options):
    return Frames(
        DataSource("robot:1.0.0", split, folder, ["*image", "*wrist"], **options), windows=WINDOWS
    )


def whole(frames):
    return frames.read(range(len(frames)))


@pytest.fixture
def new_host(tmp_path_factory, monkeypatch):
    def forget():
        monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
        return folder

    return forget


@pytest.mark.parametrize("apart", [False, True])
def test_a_new_host_fetches_only_the_index_and_the_images_that_it_shows(tmp_path, new_host, apart):
    info = episodes.write(tmp_path, [30] * 12, side=64)
    write_index(info, output=tmp_path / "apart" if apart else None)
    local, size = frames_of(tmp_path), info.splits["train"].num_bytes
    cache = new_host()
    with servers.http_server(tmp_path, ranges=True) as server:
        frames = frames_of(server.url, index=f"{server.url}/apart" if apart else None)
        assert server.sent < size / 50
        assert frames.fingerprint == local.fingerprint
        server.sent = 0
        assert_same(frames.read([100, 7]), expected := local.read([100, 7]))
        shown = sum(len(x) for key in ("image", "wrist") for x in expected["observation"][key].flat)
        assert shown <= server.sent < 1.05 * shown
        assert_same(*(tuple(Loader(each, 60, shuffle=True)) for each in (frames, local)))
    assert sum(file.stat().st_size for file in cache.rglob("*") if file.is_file()) < size / 10


@pytest.mark.parametrize("serve", [servers.http_server, servers.s3_server])
@pytest.mark.parametrize("indexed", [False, True])
def test_remote_frames_are_the_local_ones(tmp_path, new_host, serve, indexed):
    episodes.write(tmp_path)
    local = frames_of(tmp_path, "train[2:]")
    if indexed and serve is servers.http_server:
        write_index(local.episodes.info)
    with serve(tmp_path) as server:
        if indexed and serve is servers.s3_server:
            write_index(dataset_info("robot", server.url, storage_options=server.options))
        new_host()
        frames = frames_of(server.url, "train[2:]", storage_options=server.options)
        assert_same(*(tuple(Loader(x, 8, shuffle=WindowShuffle(2))) for x in (frames, local)))


def test_damage_in_a_remote_image_is_one_frames(tmp_path, new_host):
    write_index(info := episodes.write(tmp_path))
    flip_byte(*episodes.place_of(info, frames_of(tmp_path)[4]["observation"]["image"][1]))
    new_host()
    with servers.http_server(tmp_path, ranges=True) as server:
        frames = frames_of(server.url)
        (batch,) = Loader(frames, len(frames), skip_damaged=True)
    assert np.flatnonzero(~batch["_mask"]).tolist() == [4]


@pytest.mark.parametrize("remote", [False, True])
def test_an_index_of_other_data_is_not_used(tmp_path, new_host, remote):
    write_index(episodes.write(tmp_path / "old"))
    episodes.write(tmp_path / "new", shift=1)
    expected = whole(frames_of(tmp_path / "new"))
    old, new = (tmp_path / name / "robot" / "1.0.0" for name in ("old", "new"))
    shutil.copytree(old / "feedline.frames", new / "feedline.frames")
    shutil.copy(old / "feedline.index", new)
    new_host()
    with servers.http_server(tmp_path / "new", ranges=True) as server:
        with pytest.warns(UserWarning, match="out of date") as caught:
            frames = frames_of(server.url if remote else tmp_path / "new")
        assert sum("frame index" in str(each.message) for each in caught) == 1
        assert_same(whole(frames), expected)


@pytest.mark.parametrize("cache", ["new", "used"])
@pytest.mark.parametrize("kind", ["ranges", "whole files", "no validator"])
def test_corrected_floats_are_not_taken_from_the_old_index(tmp_path, new_host, kind, cache):
    served = tmp_path / "served"
    write_index(old := episodes.write(served))
    new = episodes.write(tmp_path / "new", shift=1, shifted=0)
    expected = whole(frames_of(tmp_path / "new"))
    new_host()
    with servers.http_server(served, ranges=kind != "whole files") as server:
        server.validator = None if kind == "no validator" else "ETag"
        assert not np.array_equal(whole(frames_of(server.url))["action"], expected["action"])
        shutil.copy(new.splits["train"].filepaths[0], old.data_dir)
        if cache == "new":
            new_host()
        with pytest.warns(UserWarning, match="out of date"):
            assert_same(whole(frames_of(server.url)), expected)


def test_an_index_made_from_the_store_spares_a_request_for_each_episode(tmp_path, new_host):
    info = episodes.write(tmp_path / "data", [2] * 60)
    name = os.path.basename(info.splits["train"].filepaths[0])
    with servers.http_server(tmp_path / "data", ranges=True) as server:
        write_index(dataset_info("robot", server.url), output=tmp_path / "index")
        new_host()
        server.downloads.clear()
        frames_of(server.url, index=tmp_path / "index")
        assert server.downloads[name] <= 2
        new = episodes.write(tmp_path / "new", [2] * 60, shift=1, shifted=0)
        shutil.copy(new.splits["train"].filepaths[0], info.data_dir)
        with pytest.warns(UserWarning, match="out of date"):
            frames = frames_of(server.url, index=tmp_path / "index")
        assert_same(whole(frames), whole(frames_of(tmp_path / "new")))


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda p: os.truncate(p, 100), lambda p: flip_byte(p, 50)]
)
def test_a_damaged_index_is_not_used(tmp_path, new_host, harm):
    write_index(episodes.write(tmp_path))
    expected = whole(frames_of(tmp_path))
    harm(sorted(tmp_path.rglob("*.frames/*"))[1])
    new_host()
    with pytest.warns(UserWarning, match="frame index cannot be used.*00001-of-00003"):
        assert_same(whole(frames_of(tmp_path)), expected)


def test_indexing_goes_past_a_damaged_episode_and_a_cut_shard(tmp_path, new_host):
    info = episodes.write(tmp_path)
    image = frames_of(tmp_path)[0]["observation"]["image"][0]
    flip_byte(*episodes.place_of(info, image))
    last = Path(info.splits["train"].filepaths[-1])
    os.truncate(last, last.stat().st_size - 10)
    new_host()
    with warnings.catch_warnings(record=True, action="always") as caught:
        write_index(info, allow_cut=True)
        new_host()
        with pytest.raises(core.DamagedPayloadError, match="record 0 "):
            frames_of(tmp_path, allow_cut=True)
        frames = frames_of(tmp_path, "train[1:]", allow_cut=True)
    assert frames.episode_lengths.tolist() == [n for n in episodes.LENGTHS[1:-1] if n]
    assert {("damaged rows" in str(w.message), "are lost" in str(w.message)) for w in caught} == {
        (True, False),
        (False, True),
    }


def test_the_frame_index_can_be_left_out(tmp_path):
    write_index(episodes.write(tmp_path), frames=False)
    assert [path.name for path in tmp_path.rglob("feedline.*")] == ["feedline.index"]


def test_a_shard_that_is_rewritten_meanwhile_is_noticed(tmp_path):
    episodes.write(tmp_path, side=64)
    frames = frames_of(tmp_path)
    episodes.write(tmp_path, side=65)
    with pytest.raises(core.FileChangedError):
        frames.read([0])


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (records.encode_example({"x": [1, 2]}), "is stored as int64_list"),
        (records.encode_example({"x": [1.0, 2, 3]}), "should hold whole values"),
        (b"\x0a\x05abc", "not a tf.Example"),
    ],
)
def test_a_record_that_does_not_fit_its_features_has_no_outline(stored, message):
    with pytest.raises(core.DataError, match=message):
        records.outlines(records.Payloads.of([stored]), {"x": records.Fixed("float32", 2)})
