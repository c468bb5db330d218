"""`feedline data`, run as a user runs it."""

import gzip
import json
import os
import pty
import subprocess
import sys
import tarfile
import termios
from pathlib import Path

import numpy as np
import pytest

from feedline import images, records
from feedline.tfds_source import decode_image, features, write_dataset
from feedline.tools.testing import command, episodes, servers
from feedline.tools.testing.record_files import flip_byte, write_examples


@pytest.fixture
def info(tmp_path):
    examples = [{"image": np.full((4, 4, 3), 50 * n, np.uint8), "label": n % 2} for n in range(5)]
    described = {"image": features.Image(), "label": features.ClassLabel(names=["cat", "dog"])}
    return write_dataset(
        "pets", {"train": examples, "test": examples[:2]}, described, tmp_path / "data"
    )


@pytest.fixture
def shard(tmp_path):
    examples = ({"text": f"\x1b[2Jé{n}", "raw": b"\xff", "x": [np.nan, n]} for n in range(3))
    return write_examples(tmp_path / "loose" / "train" / "a.gz", examples)


def as_json(*arguments, **options):
    return json.loads(command("data", *arguments, "--json", **options).stdout)


def test_inspect_a_dataset_by_any_of_its_folders_or_by_name(tmp_path, info):
    text = command("data", "inspect", info.data_dir).stdout
    assert "train  5 examples in 1 shard" in text
    assert "label  ClassLabel, int64, 2 classes: cat, dog" in text
    assert command("data", "inspect", tmp_path / "data").stdout == text
    assert command("data", "inspect", "pets", TFDS_DATA_DIR=str(tmp_path / "data")).stdout == text
    (entry,) = as_json("inspect", "pets", "--data_dir", tmp_path / "data")
    assert entry["features"]["image"] == {
        "type": "Image",
        "dtype": "uint8",
        "shape": [None, None, 3],
    }


def test_inspect_loose_shards(tmp_path, shard):
    assert "x     Fixed('float32', (2,))" in command("data", "inspect", tmp_path / "loose").stdout
    (entry,) = as_json("inspect", shard)
    assert (entry["records"], entry["files"][0]["compression"]) == (3, "gzip")


def test_head_keeps_text_as_text(shard):
    assert "  text: '\\x1b[2Jé0'\n" in command("data", "head", shard).stdout
    assert as_json("head", shard, "-n", 2)[1:] == [
        {"text": "\x1b[2Jé1", "raw": {"base64": "/w=="}, "x": ["nan", 1]}
    ]


def test_head_takes_the_split_that_was_copied(info):
    os.unlink(*info.splits["train"].filepaths)
    found = as_json("head", info.data_dir, "--features", "label")
    assert [(each["label"], len(each), each["tfds_id"][:9]) for each in found] == [
        (n, 3, "pets-test") for n in (0, 1)
    ]


@pytest.mark.parametrize("loose", [False, True])
@pytest.mark.parametrize("cropped", [False, True])
def test_a_contact_sheet_draws_boxes_and_masks(tmp_path, loose, cropped):
    pixels, mask = np.zeros((64, 64, 3), np.uint8), np.zeros((64, 64, 1), np.uint8)
    mask[24:32, 20:40] = 1
    edges = dict(
        zip(("ymin", "xmin", "ymax", "xmax"), np.float32([24, 20, 32, 40]) / 64, strict=True)
    )
    if loose:
        example = {f"image/object/bbox/{edge}": [value] for edge, value in edges.items()}
        example["image/object/mask"] = [images.encode_image(mask, "png")]
        example["image/encoded"] = images.encode_image(pixels, "png")
        with records.Writer(path := tmp_path / "train.record") as writer:
            writer.write(records.encode_example(example))
        steps = "decode(inkey='image/encoded')|central_crop(32)|drop('image/encoded')"
    else:
        described = {
            "image": features.Image(),
            "mask": features.LabeledImage(labels=2, shape=(None, None, 1)),
            "boxes": features.Sequence(features.BBoxFeature()),
        }
        example = {"image": pixels, "mask": mask, "boxes": [[*edges.values()]]}
        path = write_dataset("d", {"train": [example]}, described, tmp_path).data_dir
        steps = "decode|central_crop(32)|to_float|channels_first"

    def drawn(*flags):
        command("data", "head", path, "--contact_sheet", tmp_path / "a.png", *flags)
        sheet = decode_image((tmp_path / "a.png").read_bytes())[4:-4, 4:-4]
        assert sheet.shape == (128, 128, 3)
        return (sheet == (0, 255, 0)).all(axis=2), sheet[..., 0] > 0

    outline, tint = drawn(*["--preprocess", steps] * cropped)
    top, left, bottom, right = (32, 16, 64, 96) if cropped else (48, 40, 64, 80)
    expected = np.zeros((128, 128), int)
    expected[top:bottom, left:right] = 1
    expected[top + 1 : bottom - 1, left + 1 : right - 1] = 2
    np.testing.assert_array_equal(outline + 2 * tint, expected)
    if cropped and not loose:
        assert not drawn("--preprocess", steps + "|convert_boxes('yxyx', 'xyxy')")[0].any()


@pytest.mark.parametrize("loose", [False, True])
def test_a_contact_sheet_shows_each_image(tmp_path, info, loose):
    path = info.splits["train"].filepaths[0] if loose else info.data_dir
    command("data", "head", path, "-n", 4, "--contact_sheet", tmp_path / "sheet.png")
    sheet = decode_image((tmp_path / "sheet.png").read_bytes())
    assert sheet[64::132, 64::132, 0].tolist() == [[0, 50], [100, 150]]


def test_verify(info, shard):
    assert (
        command("data", "verify", info.data_dir, shard).stdout
        == "OK: 10 intact records in 3 files.\n"
    )
    (path,) = info.splits["train"].filepaths
    flip_byte(path, 30)
    assert (
        f"{path}: record 0 at offset 0" in command("data", "verify", info.data_dir, status=1).stdout
    )
    report = as_json("verify", path, status=1)
    assert (report["ok"], report["records"], report["files"][0]["problems"][0]["record"]) == (
        False,
        4,
        0,
    )
    command("data", "verify", info.data_dir, "--split", "test")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "{root}/pest"], "Did you mean 'pets'"),
        (["inspect", "pest", "--data_dir={root}"], "Did you mean 'pets'"),
        (["head", "{root}", "--split=trian"], "Did you mean 'train'"),
        (["head", "{root}", "--features=lable"], "Did you mean 'label'"),
        (["head", "{root}", "--features=label", "--contact_sheet={root}/a.png"], "no image"),
        (["head", "{root}", "-n", "-1"], "at least 0"),
        (["verify", "{root}/pets/1.0.0/features.json"], "features.json"),
        (["verify"], "usage"),
        ([], "usage"),
    ],
)
def test_unusable_input(tmp_path, info, arguments, message):
    done = command("data", *(each.format(root=tmp_path / "data") for each in arguments), status=2)
    assert message in done.stderr + done.stdout


def test_quick_work_shows_no_progress_bar(shard):
    assert not command("data", "verify", shard).stderr


def test_a_terminal_gets_a_progress_bar(shard):
    terminal, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 80))
    at_once = "from feedline.core import _progress; _progress._ON_TERMINAL = (0, 0)"
    program = f"{at_once}; import runpy; runpy.run_module('feedline.cli', run_name='__main__')"
    subprocess.run(
        [sys.executable, "-P", "-c", program, "data", "verify", shard], stderr=device, check=True
    )
    assert b"Verifying" in os.read(terminal, 1000)


@pytest.mark.parametrize("loose", [False, True])
@pytest.mark.parametrize("last", ["value_range", "normalize|channels_first"])
def test_head_shows_what_the_model_will_see(tmp_path, loose, last):
    pixels = np.zeros((40, 60, 3), np.uint8)
    pixels[:, 20:40] = 200  # Only this part is left after the crop.
    examples = [{"image": pixels // n, "label": n} for n in (1, 2, 4, 8)]
    info = write_dataset(
        "d", {"train": examples}, {"image": features.Image(), "label": "int64"}, tmp_path
    )
    steps = f"decode|central_crop(20)|{last}|onehot(9, 'label')|keep('image', 'label')"
    path = info.splits["train"].filepaths[0] if loose else info.data_dir
    printed = command(
        "data", "head", path, "--preprocess", steps, "--contact_sheet", tmp_path / "a.png"
    ).stdout
    assert "float32" in printed
    sheet = decode_image((tmp_path / "a.png").read_bytes())
    levels = [sheet[y : y + 128, x : x + 128, 0] for y in (4, 136) for x in (4, 136)]
    assert all(np.ptp(cell) == 0 for cell in levels)
    assert (np.diff([int(cell[0, 0]) for cell in levels]) < 0).all()
    assert (
        "Did you mean 'resize'"
        in command("data", "head", path, "--preprocess", "resiz(3)", status=2).stderr
    )


def test_index_writes_beside_the_data_or_elsewhere(tmp_path):
    info = write_dataset("d", {"train": {"id": range(9)}}, data_dir=tmp_path, num_shards=2)
    index = Path(info.data_dir, "feedline.index")
    written = index.read_bytes()
    index.unlink()
    assert command("data", "index", tmp_path).stdout == f"Wrote {index}: 9 records in 2 shards.\n"
    assert index.read_bytes() == written
    loose = write_examples(tmp_path / "loose", [{"id": 1}, {"id": 2}])
    os.truncate(loose, loose.stat().st_size - 1)
    arguments = ("data", "index", loose, "--output", tmp_path / "out", "--json")
    assert "loose: record 1" in command(*arguments, status=1).stderr
    assert json.loads(command(*arguments, "--allow_cut").stdout) == [
        {"index": str(tmp_path / "out/feedline.index"), "records": {str(loose): 1}}
    ]


def test_index_stores_the_frame_index_of_episodes(tmp_path):
    folder = episodes.write(tmp_path).data_dir
    assert "feedline.frames" not in command("data", "index", tmp_path, "--no_frames").stdout
    printed = command("data", "index", tmp_path).stdout
    assert f"Wrote {folder}/feedline.frames: 12 records in 3 shards." in printed
    assert len(os.listdir(f"{folder}/feedline.frames")) == 3
    assert "12 intact" in command("data", "verify", tmp_path).stdout


def test_every_command_takes_storage_options(tmp_path):
    write_dataset("d", {"train": {"id": range(9)}}, data_dir=tmp_path)
    with servers.gcs_server(tmp_path) as server:
        options = ("--storage_options", json.dumps(server.options))
        assert "9 intact" in command("data", "verify", server.url, *options).stdout
        assert "id: 0" in command("data", "head", "d", "--data_dir", server.url, *options).stdout
        assert (
            "9 records" in command("data", "inspect", f"{server.url}/d/1.0.0/d-*", *options).stdout
        )
        assert "9 records" in command("data", "index", f"{server.url}/d", *options).stdout
    refusal = command("data", "head", "d", "--storage_options", "key=secret", status=2).stderr
    assert ("JSON object" in refusal, "secret" in refusal) == (True, False)


def test_every_command_takes_a_table_and_its_flags(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b\n1,\n3,4")
    assert as_json("head", path, "--format=csv", "--quote='")[0] == {"a": 1, "b": "nan"}
    assert as_json("head", path, "--fill=9") == [{"a": 1, "b": 9}, {"a": 3, "b": 4}]
    assert (
        "2 examples\nFeatures\n  a  int64" in command("data", "inspect", path, "--columns=a").stdout
    )
    assert "OK: 2 intact" in command("data", "verify", path, "--fill=0").stdout
    assert "needs no index" in command("data", "index", path).stderr


def test_a_truncated_table_is_damaged_data(tmp_path):
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n")[:-9])
    assert "damaged or truncated" in command("data", "inspect", path, status=1).stderr


def test_a_folder_of_images_is_shown_and_verified(tmp_path):
    png = images.encode_image(np.zeros((4, 4, 3), np.uint8), "png")
    for name, content in {"train/cat/a.png": png, "val/dog/b.png": png[:40]}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(content)
    (entry,) = as_json("inspect", tmp_path)
    assert entry["splits"] == {"train": {"examples": 1}, "val": {"examples": 1}}
    assert (
        "uint8[2, 2, 3]"
        in command("data", "head", tmp_path, "--preprocess=decode|resize(2)").stdout
    )
    assert "val/dog/b.png: " in command("data", "verify", tmp_path, status=1).stdout
    command("data", "verify", tmp_path, "--split=train")


@pytest.mark.parametrize("name", ["inspect", "head", "verify", "index", "convert"])
def test_what_no_format_takes_is_unusable_and_not_damaged(tmp_path, name):
    (tmp_path / "a.xyz").write_bytes(b"RIFF" + bytes(40))
    more = ["--name=d", f"--data_dir={tmp_path}"] * (name == "convert")
    printed = command("data", name, tmp_path / "a.xyz", *more, status=2).stderr
    assert all(text in printed for text in ("No format takes", "tables: ", "records: "))


def test_index_takes_tar_shards(tmp_path):
    with tarfile.open(tmp_path / "shard-0-of-1.tar", "w") as shard:
        for name in ("a.txt", "b.txt"):
            shard.addfile(tarfile.TarInfo(name))
    printed = command("data", "index", tmp_path)
    assert printed.stdout == f"Wrote {tmp_path}/feedline.index: 2 records in 1 shard.\n"
    assert not printed.stderr
