"""Credentials reach the server, and nothing else."""

import base64
import logging
import os
import pickle
import traceback

import pytest

from feedline import core, records, storage
from feedline.tools.testing import servers
from feedline.tools.testing.record_files import flip_byte, write_examples

SECRET = "s3cr3t"


@pytest.fixture
def server(tmp_path, cache_dir, monkeypatch):
    monkeypatch.setattr("feedline.storage._stores.RETRY_SECONDS", (0,))
    for number in range(2):
        write_examples(tmp_path / "data" / f"s-0000{number}-of-00002", [{"id": number}])
    with servers.http_server(tmp_path, ranges=True) as running:
        yield running


@pytest.fixture(params=["password", "query"])
def url_of(request, server):
    if request.param == "query":
        server.credentials = f"?expires=1,2&sig=a/{SECRET}"
        return lambda name: f"{server.url}/{name}{server.credentials}"
    server.credentials = base64.b64encode(f"me:{SECRET}".encode()).decode()
    return lambda name: f"{server.url}/{name}".replace("://", f"://me:{SECRET}@")


def everything_in(error):
    """Returns all that an error tracker could show, even of suppressed causes."""
    text = "".join(traceback.format_exception(error)) + repr(error) + repr(vars(error))
    return text + "".join(everything_in(e) for e in {error.__cause__, error.__context__} if e)


def test_nothing_that_is_shown_or_stored_has_them(server, url_of, tmp_path, cache_dir, caplog):
    caplog.set_level(logging.DEBUG)
    urls = [url_of(f"data/s-0000{number}-of-00002") for number in range(2)]
    source = records.ExampleSource(",".join(urls))
    assert source.read([0, 1])["id"].tolist() == [0, 1]
    assert pickle.loads(pickle.dumps(records.RecordSource(source.paths))).shard_sizes == (1, 1)
    shown = [source, source.paths, records.summarize(urls), records.verify(urls[0])]
    shown.append(records.write_index(urls, tmp_path / "index"))
    files = [path for top in (cache_dir, tmp_path / "index") for path in top.rglob("*")]
    stored = [(path, path.read_bytes()) for path in files if path.is_file()]
    assert "s-00000-of-00002" in repr(source)
    assert "s-00000-of-00002" in caplog.text
    assert SECRET not in repr([shown, stored, caplog.text])


@pytest.mark.parametrize("fault", [403, 404, 500, "reset", "cut", "damage", "refused"])
def test_no_error_has_them(server, url_of, tmp_path, caplog, fault):
    caplog.set_level(logging.DEBUG)
    name = "s-00000-of-00002"
    url, options = url_of(f"data/{name}"), {"headers": {"X-Token": SECRET}}
    if fault == "damage":
        flip_byte(tmp_path / "data" / name, 15)
    elif fault == "refused":
        server.credentials = "others"
    else:
        server.faults[name] = [fault] * 99
    with pytest.raises(core.FeedlineError, match=name) as caught:
        records.RecordSource(url, storage_options=options).read([0])
    assert SECRET not in everything_in(caught.value) + caplog.text


@pytest.mark.parametrize("pattern", ["data", "data/s-*", "data/s@2"])
@pytest.mark.parametrize("url_of", ["password"], indirect=True)
def test_a_password_goes_with_every_file_of_a_pattern(url_of, pattern):
    source = records.ExampleSource(url_of(pattern))
    assert source.read([0, 1])["id"].tolist() == [0, 1]
    assert SECRET not in repr(source.paths)
    with pytest.raises(core.ArgumentError, match="credentials of .* were lost"):
        records.expand(str(source.paths[0]))


def test_an_index_serves_under_a_new_signature(server, tmp_path):
    write_examples(tmp_path / "long", [{"id": 1}] * 1000)
    url = f"{server.url}/long"
    records.write_index(f"{url}?sig=1", tmp_path / "index")
    server.sent = 0
    assert len(records.RecordSource(f"{url}?sig=2", index=tmp_path / "index")) == 1000
    assert server.sent < 100


@pytest.mark.parametrize(
    "url",
    [
        f"https://me:{SECRET}@host:8080/a",
        f"https://{SECRET}@host/a",
        f"https://{SECRET}:x-oauth-basic@host/a",
        f"https://me:a@{SECRET}@host/a",
        f"s3://key:a/{SECRET}@bucket/a",
        f"HTTPS://host?{SECRET}",
        f"https://me:{SECRET}@host/a?user=me@home&sig={SECRET}#part",
        f"zip://a.csv::ftp://me:{SECRET}@host/a.zip",
        f"az://container/a?sv=1&sig={SECRET}",
    ],
)
def test_every_form_is_hidden(url):
    hidden = storage.as_path(url)
    assert SECRET not in f"{hidden} {core.DataError(f'Cannot read {url!r}.')!r}"
    assert storage.with_credentials(storage.as_path(hidden)) == url
    assert core.redacted(hidden) == hidden


@pytest.mark.parametrize(
    "url",
    [
        "https://host:8080/train@100",
        "https://[::1]:8080/train@100",
        "s3://bucket/train-?????-of-?????",
        "hf://datasets/me/data@main/a",
        "abfs://container@account.dfs.core.windows.net/a",
    ],
)
def test_other_urls_stay_as_they_are(url):
    assert storage.as_path(url) == url


def test_urls_that_differ_only_in_their_credentials_stay_different():
    urls = ["http://h/get?file=a", "http://h/get?file=b", "http://a:1@h/get", "http://b:1@h/get"]
    assert len({*map(storage.as_path, urls)}) == len(urls)


@pytest.mark.parametrize("existing", [False, True])
def test_the_cache_is_closed_to_other_users(tmp_path, cache_dir, existing):
    write_examples(tmp_path / "private.gz", [{"id": 1}])
    if existing:
        (cache_dir / "records").mkdir(0o755)
    assert len(records.RecordSource(tmp_path / "private.gz")) == 1
    assert [path.stat().st_mode & 0o777 for path in cache_dir.iterdir()] == [0o700]


def test_nothing_is_copied_into_another_users_cache(tmp_path, cache_dir, monkeypatch):
    write_examples(tmp_path / "private.gz", [{"id": 1}])
    (cache_dir / "records").mkdir()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert len(records.RecordSource(tmp_path / "private.gz")) == 1
    assert [path.parent.name for path in cache_dir.rglob("*.copy")] == [f"records-{os.geteuid()}"]
