"""A dataset that changes under a running Loader gives its old rows, or an error."""

import os
import pickle
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from feedline import core, images, records
from feedline.pipeline import Loader, per_example
from feedline.tfds_source import DataSource, decode_image, write_dataset
from feedline.tools.testing import ids_of


def write(folder, first, padding=0):
    examples = [{"id": first + n, "padding": bytes(padding)} for n in range(80)]
    info = write_dataset("d", {"train": examples}, data_dir=folder, num_shards=4, overwrite=True)
    return info.splits["train"].filepaths


def copy_over(folder, padding, keep_times=False):
    for new in write(folder / "new", 2000, padding):
        old = folder / "d/1.0.0" / Path(new).name
        before = old.stat()
        assert before.st_size == os.path.getsize(new)
        shutil.copyfile(new, old)
        if keep_times:
            os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "overwrite": lambda folder, padding: write(folder, 2000, padding),
    "cp": copy_over,
    "cp with the old times": lambda folder, padding: copy_over(folder, padding, keep_times=True),
}
READERS = {
    "dataset": lambda folder: DataSource("d", "train", folder),
    "unverified": lambda folder: DataSource("d", "train", folder, verify=False),
    "pickled": lambda folder: pickle.loads(pickle.dumps(DataSource("d", "train", folder))),
    "records": lambda folder: records.ExampleSource(folder / "d/1.0.0"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("padding", [0, 40_000], ids=["mapped", "not mapped"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_no_new_row_is_ever_read(tmp_path, change, reader, padding, shuffle):
    write(tmp_path, 1000, padding)
    iterator = iter(
        Loader(READERS[reader](tmp_path), 10, shuffle=shuffle, threads=0, skip_damaged=True)
    )
    seen = [next(iterator)]
    CHANGES[change](tmp_path, padding)
    try:
        seen.extend(iterator)
    except core.FileChangedError:
        assert max(ids_of(seen)) < 2000
    else:
        assert sorted(ids_of(seen)) == list(range(1000, 1080))


@pytest.mark.parametrize("change", CHANGES)
def test_a_stream_and_a_fingerprint_notice_it_too(tmp_path, change):
    stream, source = records.iterate(write(tmp_path, 1000)), DataSource("d", "train", tmp_path)
    next(stream)
    CHANGES[change](tmp_path, 0)
    with pytest.raises(core.FileChangedError):
        list(stream)
    with pytest.raises(core.FileChangedError):
        Loader(source, 4).state_dict()


def test_new_permissions_and_links_are_no_change(tmp_path):
    paths, source = write(tmp_path, 1000), DataSource("d", "train", tmp_path)
    os.chmod(paths[1], 0o400)
    os.link(paths[2], tmp_path / "backup")
    assert ids_of(Loader(source, 10)) == list(range(1000, 1080))


def test_a_cut_jpeg_that_a_transform_decodes_is_named_or_masked(tmp_path):
    whole = images.encode_image(
        np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8), "jpeg"
    )
    examples = [{"id": n, "file": whole[: 1000 if n == 5 else None]} for n in range(8)]
    write_dataset("d", {"train": examples}, data_dir=tmp_path)
    source = DataSource("d", "train", tmp_path)
    decode = per_example(lambda row, _: {"id": row["id"], "image": decode_image(row["file"])})
    with pytest.raises(core.DataError, match=r"indices are \[5\], in DataSource"):
        list(Loader(source, 4, transform=decode))
    loader = Loader(source, 4, transform=decode, skip_damaged=True)
    assert (ids_of(loader), loader.skipped) == ([0, 1, 2, 3, 4, 6, 7], 1)


@pytest.mark.parametrize("cut", [0, 3], ids=["between records", "within a record"])
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_cut_shard_gives_its_whole_records_on_request(tmp_path, cut):
    info = write_dataset("cut", {"train": {"id": range(1, 31)}}, data_dir=tmp_path, num_shards=3)
    for shard, kept in ((0, 4), (2, 0)):
        path = info.splits["train"].filepaths[shard]
        os.truncate(path, os.path.getsize(path) // 10 * kept + cut)
    with pytest.raises(core.DataError, match="00000-of-00003"):
        DataSource("cut", "train", tmp_path).read([0])
    with pytest.warns(UserWarning, match="of the 10 records in the metadata are lost"):
        source = DataSource("cut", "train[2:]", tmp_path, allow_cut=True)
    expected = [3, 4, *range(11, 21)]
    assert source.read(range(len(source)))["id"].tolist() == expected
    assert [example["id"] for example in source.examples(ordered=True)] == expected
    assert ([error.record for error in source.losses], source.shard_sizes) == ([4, 0], (2, 10))
    assert source.num_examples_per_process(2) == [8, 4]
    assert source.fingerprint


def test_examples_that_were_asked_for_before_the_job_started_are_an_error(tmp_path, monkeypatch):
    write(tmp_path, 0)
    source = DataSource("d", "train", tmp_path)
    early, whole = source.examples(), source.examples(process_split=False)
    job = SimpleNamespace(is_initialized=lambda: True, get_rank=lambda: 1, get_world_size=lambda: 2)
    monkeypatch.setitem(sys.modules, "torch.distributed", job)
    with pytest.raises(core.ArgumentError, match="before the job had set up its processes"):
        next(early)
    assert len(list(whole)) == 80
    assert sorted(example["id"] for example in source.examples()) == [*range(40, 80)]
