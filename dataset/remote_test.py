"""The front door on stores that hide their listings, want a token, or encode their files."""

import gzip

import pytest
from PIL import Image

import feedline as fl
from feedline import tfds_source
from feedline.tools.testing import servers
from feedline.tools.testing.record_files import write_examples

pytestmark = pytest.mark.usefixtures("cache_dir")


@pytest.fixture
def folder(tmp_path):
    tfds_source.write_dataset("d", {"train": [{"id": 0}, {"id": 1}]}, data_dir=tmp_path / "tfds")
    for number in range(2):
        write_examples(tmp_path / f"records/part-0000{number}-of-00002", [{"id": number}])
        (tmp_path / f"photos/class{number}").mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / f"photos/class{number}/a.png")
    (tmp_path / "table").mkdir()
    (tmp_path / "table/a.csv").write_text("id\n0\n1\n")
    return tmp_path


def ids(what, key="id", **options):
    return sorted(fl.load(what, **options).read([0, 1])[key].tolist())


def test_a_bucket_that_may_not_be_listed(folder):
    with servers.s3_server(folder) as server:
        server.listings = False
        for name in ("tfds/d/1.0.0", "records/part@2", "table/a.csv"):
            assert ids(f"{server.url}/{name}") == [0, 1]
        assert ids("d:1.0.0", data_dir=f"{server.url}/tfds") == [0, 1]
        with pytest.raises(PermissionError, match="access was refused"):
            fl.load(f"{server.url}/records")


@pytest.mark.parametrize("name", ["tfds/d", "tfds/d/1.0.0", "records", "table", "photos"])
def test_a_folder_with_a_token(folder, name):
    with servers.http_server(folder, ranges=True) as server:
        server.credentials = "?token=a%2Fb"
        url = f"{server.url}/{name}"
        assert ids(url + server.credentials, "label" if name == "photos" else "id") == [0, 1]
        with pytest.raises(PermissionError, match="access was refused"):
            fl.load(f"{url}?token=wrong")
        with pytest.raises(PermissionError, match="access was refused"):
            fl.load("d:1.0.0", data_dir=f"{server.url}/tfds?token=wrong")


def test_a_table_with_an_encoding_and_a_renewed_signature_is_downloaded_once(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"id\n0\n1\n"))
    with servers.http_server(tmp_path, ranges=True) as server:
        server.gzipped = ["a.csv.gz"]
        assert ids(f"{server.url}/a.csv.gz?X-Amz-Signature=1") == [0, 1]
        before = server.downloads["a.csv.gz"]
        assert ids(f"{server.url}/a.csv.gz?X-Amz-Signature=2") == [0, 1]
        assert server.downloads["a.csv.gz"] == before


def test_fifty_files_on_the_hub(tmp_path):
    for number in range(50):
        write_examples(tmp_path / f"data/{number}.tfrecord", [{"id": number}] * 2)
    with servers.hub_server(tmp_path) as server:
        assert len(fl.load(f"{server.url}/data")) == 100
        assert sum("/api/" in request for request in server.requests) < 20
        server.requests.clear()
        for number in range(50):
            assert ids(f"{server.url}/data/{number}.tfrecord") == [number] * 2
        assert sum("/api/" in request for request in server.requests) <= 50
