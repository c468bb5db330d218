"""ImageFolder gives the same rows on any file system, and from a URL."""

import os
import pickle
import shutil
import unicodedata

import numpy as np
import pytest

from feedline import core, storage
from feedline.adapters import ImageFolder
from feedline.pipeline import Loader, materialize
from feedline.tools.testing import assert_same, servers

NAMES = ["Zebra/1.JPG", "cat/10.png", "cat/2.jpeg", "cat/a/é 1.webp", "cat/a.png", "écureuil/f.gif"]


def make(folder, names=NAMES, form="NFC"):
    for name in reversed(names):
        path = folder / unicodedata.normalize(form, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(name.encode())
    return folder


def whole(source):
    return source.read(range(len(source)))


def test_rows_classes_and_what_is_passed_over(tmp_path):
    others = ["cat/.hidden.png", ".git/a.png", "cat/notes.txt", "docs/a.md", "__MACOSX/._a.png"]
    source = ImageFolder(make(tmp_path, NAMES + others))
    batch = whole(source)
    assert source.class_names == ["Zebra", "cat", "écureuil"]
    assert batch["label"].tolist() == [0, 1, 1, 1, 1, 2]
    assert batch["image"].tolist() == batch["file_name"].tolist() == [*map(str.encode, NAMES)]
    assert source[-1]["label"] == 2
    assert {key: len(leaf) for key, leaf in source.read([]).items()} == dict.fromkeys(batch, 0)


def test_decomposed_names_give_the_same_rows(tmp_path):
    names = [*NAMES, "fox/1.png", "cat/a/f.png"]
    linux, mac = (ImageFolder(make(tmp_path / form, names, form)) for form in ("NFC", "NFD"))
    assert_same(whole(mac), whole(linux))
    assert (mac.class_names, mac.fingerprint) == (linux.class_names, linux.fingerprint)


def test_a_web_server_and_a_bucket_give_the_same_rows(tmp_path):
    local = ImageFolder(make(tmp_path / "pets"))
    for serve in (servers.http_server, servers.s3_server):
        with serve(tmp_path) as server:
            remote = pickle.loads(pickle.dumps(ImageFolder(f"{server.url}/pets")))
            assert_same(whole(remote), whole(local))
            assert remote.fingerprint == local.fingerprint


def test_links_are_followed_but_not_in_circles(tmp_path):
    make(tmp_path, ["pets/cat/1.png", "elsewhere/2.png", "beside.png"])
    (tmp_path / "pets/dog").symlink_to(tmp_path / "elsewhere")
    for name, target in {"self": ".", "up": "..", "above": "../.."}.items():
        (tmp_path / "pets/cat" / name).symlink_to(target)
    (tmp_path / "pets/cat/gone.png").symlink_to("nowhere")
    source = ImageFolder(tmp_path / "pets")
    assert len(source) == 3
    assert source.read([0, 2])["file_name"].tolist() == [b"cat/1.png", b"dog/2.png"]
    assert source.fingerprint
    with pytest.raises(core.DamagedDataError, match="gone.png is a link to a missing file"):
        source.read([1])


def test_class_names_fix_the_labels_or_turn_them_off(tmp_path):
    pets = make(tmp_path / "pets", ["cat/1.png", "dog/1.png"])
    assert ImageFolder(pets, class_names=["dog", "fox", "cat"]).labels.tolist() == [2, 0]
    with pytest.raises(core.ArgumentError, match="class 'dog', which is not in class_names"):
        ImageFolder(pets, class_names=["cat"])
    assert ImageFolder(pets / "cat").labels.tolist() == [-1]
    with pytest.raises(core.DataError, match="loose.png has no class"):
        ImageFolder(make(pets, ["loose.png"]))
    assert ImageFolder(pets, class_names=[]).labels.tolist() == [-1] * 3


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(core.NotFoundError, match="missing"):
        ImageFolder(tmp_path / "missing")
    with pytest.raises(core.NotFoundError, match=r"holds no image .* 1 \.heic"):
        ImageFolder(make(tmp_path, ["a.heic"]))
    with pytest.warns(UserWarning, match="left out .* a.heic"):
        ImageFolder(make(tmp_path, ["b.png"]))
    with pytest.raises(core.ArgumentError, match="is a file"):
        ImageFolder(tmp_path / "b.png")


def test_a_state_resumes_on_a_copy_and_is_refused_after_a_change(tmp_path):
    def loader(name):
        return Loader(ImageFolder(tmp_path / name), 2, shuffle=True)

    shutil.copytree(make(tmp_path / "a"), tmp_path / "b")
    state, copy = loader("a").state_dict(1), loader("b")
    copy.load_state_dict(state)
    assert_same(list(copy), list(loader("a"))[1:])
    (tmp_path / "b/cat/a.png").rename(tmp_path / "b/Zebra/a.png")
    with pytest.raises(core.FeedlineError):
        loader("b").load_state_dict(state)


def test_the_fingerprint_is_the_same_in_every_release(tmp_path):
    assert ImageFolder(make(tmp_path)).fingerprint == "dfabad763c701c08935dac383e0d90f9"


def test_a_scan_notices_a_rewritten_file_outside_the_sample(tmp_path):
    pets = make(tmp_path / "pets", [f"{n:02}.png" for n in range(40)])
    before = ImageFolder(pets)
    fingerprint, recipe = before.fingerprint, before.recipe
    (pets / "01.png").write_bytes(b"another")
    after = ImageFolder(pets)
    assert (after.fingerprint == fingerprint, after.recipe == recipe) == (True, False)
    assert materialize(after)[1]["image"] == b"another"


def test_a_state_is_refused_after_all_images_but_the_fingerprints_changed(tmp_path):
    names = [f"{n:03}.png" for n in range(320)]
    pets = make(tmp_path / "pets", names)
    state = Loader(ImageFolder(pets), 4).state_dict(1)
    with servers.http_server(tmp_path) as server:
        assert Loader(ImageFolder(f"{server.url}/pets"), 4).state_dict(1) == state
        assert len(server.downloads) < 90
    for name in np.delete(names, np.linspace(0, 319, 16, dtype=int)):
        (pets / name).write_bytes(b"another")
    assert ImageFolder(pets).fingerprint == state["fingerprint"]
    with pytest.raises(core.ArgumentError, match=r"content of ImageFolder.* has changed"):
        Loader(ImageFolder(pets), 4).load_state_dict(state)


def rewrite(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock is coarse.
        path.write_bytes(path.read_bytes()[:-1] + b"!")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap_folder(path):
    path.parent.rename(path.parent.with_name(".old"))
    path.parent.with_name(".new").rename(path.parent)


@pytest.mark.parametrize("change", [rewrite, swap_folder, lambda path: path.write_bytes(b"new")])
@pytest.mark.parametrize("copy", [lambda source: source, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_replaced_file_is_an_error_that_skip_damaged_does_not_hide(tmp_path, change, copy):
    make(tmp_path, [".new/1.png"])
    source = ImageFolder(make(tmp_path, ["cat/1.png"]))
    change(tmp_path / "cat/1.png")
    with pytest.raises(core.FileChangedError, match="1.png has changed"):
        list(Loader(copy(source), 1, skip_damaged=True))


def test_new_permissions_and_links_are_no_change(tmp_path):
    source = ImageFolder(make(tmp_path / "pets", ["1.png", "2.png"]))
    (tmp_path / "pets/1.png").chmod(0o400)
    os.link(tmp_path / "pets/2.png", tmp_path / "backup")
    assert whole(source)["image"].tolist() == [b"1.png", b"2.png"]


def test_another_machine_reads_its_own_copy(tmp_path, monkeypatch):
    sent = pickle.dumps(ImageFolder(make(tmp_path, ["1.png"])))
    os.utime(tmp_path / "1.png", (0, 0))
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(["Linux", "another", "", "", ""]))
    assert pickle.loads(sent)[0]["image"] == b"1.png"


def test_a_replaced_remote_file_is_an_error(tmp_path):
    pets = make(tmp_path / "pets", ["1.png"])
    with servers.s3_server(tmp_path) as server:
        source = ImageFolder(f"{server.url}/pets")
        with storage.written(f"{server.url}/pets/1.png") as file:
            file.write(b"never read before")
        with pytest.raises(core.FileChangedError):
            source.read([0])
    with servers.http_server(tmp_path) as server:
        source = ImageFolder(f"{server.url}/pets")
        assert source[0]["image"] == b"1.png"
        (pets / "1.png").write_bytes(b"2.png")
        with pytest.raises(core.FileChangedError):
            source.read([0])


def test_a_batch_of_unchanged_files_is_read_in_one_call(tmp_path, monkeypatch):
    source, singly, read_bytes = ImageFolder(make(tmp_path)), [], storage.read_bytes
    monkeypatch.setattr(storage, "read_bytes", lambda *x: singly.append(x[0]) or read_bytes(*x))
    assert whole(source)["image"].tolist() == [name.encode() for name in NAMES]
    assert not singly
