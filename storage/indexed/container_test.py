"""A container other than TFRecord gets indexes, range requests and copies from its own few lines."""

import gzip
import os
import pickle
import shutil

import numpy as np
import pytest

from feedline import core
from feedline.storage import indexed
from feedline.tools.testing import servers

ROWS = [bytes([i]) * (900 + i) for i in range(200)]


class Prefixed(indexed.Container):
    """Each record is its length in four bytes, and then its content. The file may be gzipped."""

    name = "prefixed"

    def __init__(self, checked=None):
        self.framing = indexed.Framing.plain(checked)

    def is_packed(self, head, path):
        return path.endswith(".gz")

    def stream(self, file, path):
        file = gzip.open(file) if path.endswith(".gz") else file  # noqa: SIM115
        while header := file.read(4):
            record = header + file.read(size := int.from_bytes(header, "little"))
            if len(record) < 4 + size:
                raise core.DamagedRecordError(path, 0, None, "it is cut.")
            layout = "long" * (size > 1000)
            yield indexed.Run(
                [4 + size], [self.framing.plain_checksum(record, 4 + size)], record, layout
            )


class Whole(indexed.Container):
    name = "whole"

    def stream(self, file, path):
        data = file.read()
        yield indexed.Run([len(data)], [self.framing.plain_checksum(data, len(data))], data)


def write(path, rows=ROWS):
    data = b"".join(len(row).to_bytes(4, "little") + row for row in rows)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return str(path)


def read(files, numbers):
    return [
        each[4:] for each in files.read(np.zeros(len(numbers), int), np.array(numbers)).to_bytes()
    ]


@pytest.mark.parametrize("checked", [None, 4])
@pytest.mark.parametrize("name", ["a", "a.gz"])
@pytest.mark.parametrize("place", ["disk", "server", "server with ranges"])
def test_records_are_read_at_random(tmp_path, place, name, checked):
    path = write(tmp_path / "data" / name)
    with servers.http_server(tmp_path, ranges="ranges" in place) as server:
        path = path if place == "disk" else f"{server.url}/data/{name}"
        files = indexed.IndexedFiles([path], Prefixed(checked))
        assert files.counts() == [200]
        for each in (files, pickle.loads(pickle.dumps(files))):
            assert read(each, [199, 0, 7, 7]) == [ROWS[i] for i in (199, 0, 7, 7)]


def test_with_an_index_a_new_host_fetches_only_what_it_reads(tmp_path, cache_dir, monkeypatch):
    indexed.write_index([write(tmp_path / "data/a")], Prefixed())
    shutil.rmtree(cache_dir, ignore_errors=True)
    monkeypatch.setattr(Prefixed, "stream", None)
    with servers.http_server(tmp_path, ranges=True) as server:
        files = indexed.IndexedFiles([f"{server.url}/data/a"], Prefixed())
        assert (files.counts(), read(files, [150, 3])) == ([200], [ROWS[150], ROWS[3]])
        assert files.layouts() == {"long"}
    assert not [*cache_dir.rglob("*.copy")]


def test_containers_do_not_take_each_others_indexes(tmp_path):
    path = write(tmp_path / "data/a")
    indexed.write_index([path], Prefixed())
    for container, count in [(Whole(), 1), (Prefixed(), 200)] * 2:
        assert indexed.IndexedFiles([path], container).counts() == [count]


@pytest.mark.filterwarnings("ignore:.*feedline.index")
@pytest.mark.parametrize("checked", [None, 4])
def test_an_old_index_gives_no_wrong_record(tmp_path, checked):
    indexed.write_index([write(tmp_path / "data/a")], Prefixed(checked))
    rows = [ROWS[1], ROWS[0], *ROWS[2:]]
    files = indexed.IndexedFiles([write(tmp_path / "data/a", rows)], Prefixed(checked))
    assert read(files, [1, 0]) == ROWS[:2]


@pytest.mark.parametrize("checked", [None, 4])
def test_a_cut_file_is_an_error(tmp_path, checked):
    path = write(tmp_path / "data/a")
    files = indexed.IndexedFiles([path], Prefixed(checked))
    read(files, [0])
    os.truncate(path, os.path.getsize(path) - 1)
    with pytest.raises(core.FileChangedError):
        read(files, [199])
    with pytest.raises(core.DamagedRecordError, match="record 199.*it is cut"):
        indexed.IndexedFiles([path], Prefixed(checked)).counts()
