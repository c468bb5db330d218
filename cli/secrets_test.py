"""No reader of a URL shows or stores its credentials."""

import base64

import numpy as np
import pytest

from feedline import adapters, images, pipeline, preprocessing, records, tfds_source
from feedline.tools.testing import command, episodes, servers
from feedline.tools.testing.record_files import write_examples

SECRET = "s3cr3t"


@pytest.fixture
def server(tmp_path):
    episodes.write(data := tmp_path / "data")
    write_examples(data / "shard", [{"n": 1}])
    (data / "table.csv").write_text("n\n1\n2\n")
    (data / "names.txt").write_text("cat\ndog\n")
    (data / "photos" / "cat").mkdir(parents=True)
    (data / "photos/cat/a.png").write_bytes(images.encode_image(np.zeros((2, 2, 3), "B"), "png"))
    with servers.http_server(data, ranges=True) as running:
        yield running


@pytest.fixture
def root(server):
    server.credentials = base64.b64encode(f"me:{SECRET}".encode()).decode()
    return server.url.replace("://", f"://me:{SECRET}@")


def stored_in(*folders):
    paths = [path for folder in folders for path in folder.rglob("*")]
    return [(path, path.is_file() and path.read_bytes()) for path in paths]


def shown_of(source, folder):
    loader = pipeline.Loader(source, 1)
    next(iter(loader))
    return [loader, loader.state_dict(), pipeline.materialize(source, path=folder, version=1)]


def test_a_password(root, tmp_path, cache_dir):
    dataset = tfds_source.DataSource("robot", "train", root, "*")
    sources = [
        tfds_source.Frames(dataset),
        adapters.ImageFolder(f"{root}/photos"),
        adapters.TableSource(f"{root}/table.csv"),
    ]
    shown = [shown_of(source, tmp_path / "out") for source in sources]
    shown += [dataset.info, tfds_source.DatasetInfo(f"{root}/robot/1.0.0")]
    shown += [tfds_source.write_index(dataset.info, output=tmp_path / "out")]
    shown += [tfds_source.convert_dataset(f"{root}/photos", "photos", tmp_path / "out")]
    shown += [command("data", "inspect", f"{root}/robot", "--json").stdout]
    assert SECRET not in repr([shown, stored_in(cache_dir, tmp_path / "out")])
    assert {path.stat().st_mode & 0o077 for path in cache_dir.iterdir()} == {0}


def test_a_signature(server, tmp_path, cache_dir):
    server.credentials = query = f"?sig={SECRET}"
    shard, table = (f"{server.url}/{name}{query}" for name in ("shard", "table.csv"))
    sources = [records.ExampleSource(shard), adapters.TableSource(table)]
    shown = [shown_of(source, tmp_path / "out") for source in sources]
    shown += [preprocessing.preprocess(f"lookup('{server.url}/names.txt{query}', key='name')")]
    shown += [tfds_source.convert_dataset(table, "table", tmp_path / "out")]
    shown += [command("data", "inspect", shard).stdout]
    shown += [command("data", "verify", f"{server.url}/missing{query}", status=2).stderr]
    assert SECRET not in repr([shown, stored_in(cache_dir, tmp_path / "out")])
