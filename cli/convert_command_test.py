"""`feedline data convert`, run as a user runs it."""

import json

import numpy as np

from feedline import images
from feedline.tfds_source import DataSource
from feedline.tools.testing import command
from feedline.tools.testing.record_files import write_examples


def convert(tmp_path, source, *flags, status=0):
    target = ["--name", "made", "--data_dir", tmp_path / "out"]
    return command("data", "convert", source, *target, *flags, status=status)


def test_a_folder_with_a_bad_image(tmp_path):
    pets = tmp_path / "pets"
    for n in range(10):
        path = pets / ["cat", "dog"][n % 2] / f"{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(images.encode_image(np.full((2, 2, 3), n, np.uint8), "png"))
    (pets / "dog/bad.jpg").write_text("<html>")
    failed = convert(tmp_path, pets, status=2)
    assert "dog/bad.jpg" in failed.stderr
    assert "pass --skip_bad" in failed.stderr
    assert not (tmp_path / "out").exists()
    done = convert(tmp_path, pets, "--skip_bad", "--splits", "train=60%,test=40%", "--seed", 1)
    assert "dog/bad.jpg" in done.stderr
    assert "2 classes: cat, dog" in done.stdout
    assert f"Wrote 10 examples to {tmp_path}/out/made/1.0.0, and skipped 1." in done.stdout
    assert "pass --overwrite" in convert(tmp_path, pets, status=2).stderr


def test_a_table_with_its_flags(tmp_path):
    table = tmp_path / "a.csv"
    table.write_text("1,5;7;x;9\n;8;;9\n")
    flags = ["--header", "x,code,note,more", "--separator", ";", "--decimal", ","]
    flags += ["--fill", "x=-1", "--fill", "note=none", "--dtypes", "code=string"]
    done = convert(tmp_path, table, *flags, "--columns", "x,code,note", "--no_shuffle", "--json")
    assert json.loads(done.stdout)["skipped"] == []
    batch = DataSource("made", "train", tmp_path / "out").read([0, 1])
    found = [batch[name].tolist() for name in ("x", "code", "note")]
    assert (found, "more" in batch) == ([[1.5, -1], [b"7", b"8"], [b"x", b"none"]], False)


def test_a_cut_file_names_the_flag_that_reads_it(tmp_path):
    path = write_examples(tmp_path / "a.tfrecord", [{"n": 1}, {"n": 2}])
    path.write_bytes(path.read_bytes()[:-3])
    assert "pass --skip_bad" in convert(tmp_path, path, status=1).stderr
    assert "Wrote 1 example" in convert(tmp_path, path, "--skip_bad").stdout


def test_class_names_come_from_a_file(tmp_path):
    for name in ("ant", "bée"):
        (tmp_path / "in" / name).mkdir(parents=True)
        (tmp_path / "in" / name / "1.png").write_bytes(
            images.encode_image(np.uint8([[[0]]]), "png")
        )
    (tmp_path / "names").write_bytes("bée\r\ncat, tame\r\nant\r\n".encode("cp1252"))
    flags = ["--class_names", tmp_path / "names"]
    assert "--encoding" in convert(tmp_path, tmp_path / "in", *flags, status=2).stderr
    done = convert(tmp_path, tmp_path / "in", *flags, "--encoding", "cp1252", "--json")
    assert json.loads(done.stdout)["features"]["label"]["names"] == ["bée", "cat, tame", "ant"]
