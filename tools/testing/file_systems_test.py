"""Each kind of read and write on a cluster's file systems, which an audit hook imitates within one folder."""

import contextlib
import errno
import gc
import gzip
import itertools
import json
import os
import pickle
import pwd
import re
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline import (
    core,
    edgetpu_bench,
    pipeline,
    records,
    storage,
    tfds_source,
    wavenet_input,
)
from feedline.cli._main import parser
from feedline.preprocessing import FeatureSpace
from feedline.storage import _locks, _mounts, _replace
from feedline.tools.testing.record_files import write_examples

IDS = list(range(40))
_hooks = []
sys.addaudithook(lambda event, given: [hook(event, given) for hook in _hooks])


def refuse(code):
    raise OSError(code, os.strerror(code))


def without_flock(code):
    return lambda event, *_: event == "fcntl.flock" and refuse(code)


def gcsfuse(most_files=-1):
    """With --rename-dir-limit, it renames a folder of up to that many files."""

    def check(event, path, *_):
        if event == "os.rename" and os.path.isdir(path) and len(os.listdir(path)) > most_files:
            refuse(errno.EMFILE if most_files >= 0 else errno.ENOTSUP)

    return check


def mountpoint(*, express=False):
    """By default it does not delete or overwrite. In S3 Express it renames files, and here may do both."""

    def check(event, path, *rest):
        if event == "os.rename" and (os.path.isdir(path) or not express):
            refuse(errno.ENOSYS)
        if event == "open" and rest[1] & (os.O_WRONLY | os.O_RDWR) and os.path.exists(path):
            refuse(errno.EBADF if rest[1] & os.O_RDWR else errno.EPERM)
        if event in ("os.chmod", "os.utime", "os.truncate") or (
            event == "os.remove" and not express
        ):
            refuse(errno.EPERM)

    return check


def read_only(event, path, *rest):
    if event == "os.mkdir" or (event == "open" and rest[1] & (os.O_WRONLY | os.O_RDWR)):
        refuse(errno.EROFS)


NO_FLOCK = {n: without_flock(getattr(errno, n)) for n in ("ENOSYS", "ENOLCK", "EOPNOTSUPP")}
FULL = NO_FLOCK | {"gcsfuse": gcsfuse(), "gcsfuse with a limit": gcsfuse(2)}
S3 = {"mountpoint-s3": mountpoint(), "S3 Express": mountpoint(express=True)}
MOUNTS = FULL | S3


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """A function that gives the folder `mount` the limits of a file system, and returns it."""
    (root := tmp_path / "mount").mkdir()
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(_replace, "_RENAME_EXCHANGE", 1 << 20)  # The kernel refuses it.

    calls = ("rename", "remove", "mkdir", "chmod", "utime", "truncate")
    events = {"open", "fcntl.flock", *(f"os.{call}" for call in calls)}

    def is_inside(path):
        name = os.readlink(f"/proc/self/fd/{path}") if isinstance(path, int) else os.fsdecode(path)
        return name.startswith(str(root))

    def imitate(check):
        def hook(event, given):
            if event == "os.rename" and is_inside(given[0]) != is_inside(given[1]):
                refuse(errno.EXDEV)
            if event in events and is_inside(given[0]):
                check(event, *given)

        _hooks[:] = [hook]
        _mounts.lacks.cache_clear()
        return root

    yield imitate
    _hooks.clear()


def ids(source):
    return [int(row) for batch in source.loader(7) for row in batch["id"]]


def write_dataset(folder, rows=IDS, name="d/c", **options):
    examples = {"train": [{"id": row} for row in rows]}
    tfds_source.write_dataset(name, examples, data_dir=folder, num_shards=3, **options)
    return ids(fl.load(name, "train", data_dir=folder))


def write_table(folder):
    (path := folder / "t.csv").write_text("id\n" + "".join(f"{row}\n" for row in IDS))
    return path


def write_gzip(folder):
    plain = write_examples(folder / "r.tfrecord", ({"id": row} for row in IDS))
    (path := folder / "r.tfrecord.gz").write_bytes(gzip.compress(plain.read_bytes()))
    return path


def write_tar(folder):
    with tarfile.open(path := folder / "a.tar", "w") as archive:
        for row in IDS:
            (member := folder / "member").write_text(str(row))
            archive.add(member, f"{row}.id")
    return path


def write_prepared(folder):
    write_dataset(folder)
    return folder / "d/c/1.0.0"


def write_materialized(folder):
    fl.load({"id": np.array(IDS)}).materialize(path=folder / "m", version=1)
    return folder / "m"


INPUTS = {
    "records": lambda folder: write_examples(folder / "r.tfrecord", ({"id": row} for row in IDS)),
    "gzip": write_gzip,
    "table": write_table,
    "tar": write_tar,
    "dataset": write_prepared,
    "materialized": write_materialized,
}


NEW_METADATA = {
    "chmod": lambda file, _: file.chmod(0o440),
    "the same mode": lambda file, _: file.chmod(file.stat().st_mode),
    "the same owner": lambda file, _: os.chown(file, os.getuid(), os.getgid()),
    "link": os.link,
    "link and unlink": lambda file, other: os.link(file, other) or other.unlink(),
}


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("change", NEW_METADATA)
def test_new_metadata_stops_no_run_and_no_resuming(tmp_path, cache_dir, kind, change):
    (folder := tmp_path / "data").mkdir()
    path = INPUTS[kind](folder)
    unread, loader = fl.load(path), fl.load(path).loader(10)
    sent, batches = pickle.dumps(unread), iter(loader)
    next(batches)
    state = loader.state_dict()
    time.sleep(0.02)  # The file system's clock is coarse.
    for number, file in enumerate(filter(Path.is_file, folder.rglob("*"))):
        NEW_METADATA[change](file, tmp_path / str(number))
    (resumed := fl.load(path).loader(10)).load_state_dict(state)
    for rest in (batches, resumed):
        assert [int(row) for batch in rest for row in batch["id"]] == IDS[10:]
    assert ids(unread) == ids(pickle.loads(sent)) == IDS


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("check", [*MOUNTS.values(), read_only], ids=[*MOUNTS, "read-only"])
def test_reading_with_the_data_and_the_cache_there(tmp_path, mount, monkeypatch, kind, check):
    path = INPUTS[kind](tmp_path / "mount")
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(mount(check) / "cache"))
    for _ in range(2):
        assert ids(fl.load(path)) == ids(fl.load(path).materialize(version=1)) == IDS


@pytest.mark.parametrize("name", FULL)
def test_the_cache_evicts_only_what_is_not_in_use(tmp_path, mount, monkeypatch, name):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(root := mount(FULL[name])))
    monkeypatch.setenv("FEEDLINE_CACHE_LIMIT", "1")
    result = fl.load(write_table(tmp_path))
    gc.collect()
    storage.Cache.from_environment().make_room()
    assert [*root.rglob("id.npy")]
    del result
    gc.collect()
    storage.Cache.from_environment().make_room()
    assert not [*root.rglob("id.npy")]


@pytest.mark.parametrize("name", MOUNTS)
def test_datasets_are_written_and_converted(tmp_path, mount, name):
    root = mount(MOUNTS[name])
    assert write_dataset(root) == IDS
    tfds_source.convert_dataset(write_table(tmp_path), "converted", root)
    assert sorted(ids(fl.load("converted", "train", data_dir=root))) == IDS
    if name == "mountpoint-s3":
        with pytest.raises(core.StorageError, match="Cannot replace .* Delete it"):
            tfds_source.convert_dataset("never opened", "d/c", root, overwrite=True)
    else:
        assert write_dataset(root, [1, 2, 3], overwrite=True) == [1, 2, 3]
        assert os.listdir(root / "d/c") == ["1.0.0"]
    assert not os.listdir(tmp_path / "tmp")


def test_a_large_folder_is_replaced_by_one_that_can_be_renamed(mount):
    folder = mount(gcsfuse(2)) / "data"
    for names in ("abc", "d"):
        with storage.replacing([str(folder)]) as (hidden,):
            os.mkdir(hidden)
            for name in names:
                Path(hidden, name).touch()
    assert (os.listdir(folder), os.listdir(folder.parent)) == (["d"], ["data"])


@pytest.mark.parametrize("name", ["gcsfuse", *S3])
def test_a_killed_write_never_passes_for_a_dataset(mount, name):
    root, seen = mount(MOUNTS[name]), set()
    old = () if name == "mountpoint-s3" else (1, 2, 3)
    for step in itertools.count():
        if old:
            write_dataset(root / str(step), old, "d")
        if not (child := os.fork()):
            steps = itertools.count()

            def kill(event, given, step=step, steps=steps):
                if event in ("open", "os.rename", "os.remove") and "/d/1.0.0" in str(given[:2]):
                    next(steps) == step and os._exit(9)

            _hooks.append(kill)
            try:
                write_dataset(root / str(step), IDS, "d", overwrite=True)
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        try:
            seen.add(tuple(ids(fl.load(root / str(step) / "d/1.0.0"))))
        except core.FeedlineError:
            seen.add(())
        if not killed:
            break
    assert seen == {(), old, tuple(IDS)}


def test_the_shards_of_an_unfinished_dataset_can_be_named(tmp_path):
    (write_prepared(tmp_path) / "dataset_info.json").unlink()
    with pytest.raises(core.DataError, match="only partly written"):
        fl.load(tmp_path)
    assert ids(fl.load(tmp_path / "d/c/1.0.0/*.tfrecord*")) == IDS


@pytest.mark.parametrize("name", MOUNTS)
def test_single_files_are_written(tmp_path, mount, name):
    shard = INPUTS["records"](tmp_path / "mount")
    root = mount(MOUNTS[name])
    records.write_index(shard)
    assert (root / "feedline.index").stat().st_size > 12 * len(IDS)
    assert ids(fl.load(shard)) == IDS
    (space := FeatureSpace({"x": "float"})).save(root / "space.keras")
    assert FeatureSpace.load(root / "space.keras").get_config() == space.get_config()
    edgetpu_bench.write_json([1], root / "new/run.json")
    assert json.loads((root / "new/run.json").read_text()) == [1]


def test_a_report_that_cannot_be_replaced_is_refused_before_the_run(mount):
    edgetpu_bench.write_json([], report := mount(mountpoint()) / "run.json")
    arguments = parser().parse_args(["edgetpu", "run", "absent.tflite", "--json", str(report)])
    with pytest.raises(core.StorageError, match="Cannot replace"):
        arguments.run(arguments)


class Unknown(core.IndexableSource):
    """It has no fingerprint, so its result is named after its content."""

    def __len__(self):
        return len(IDS)

    def read(self, indices):
        return {"id": np.asarray(indices)}


def convert_curves(inputs, root):
    (inputs / "star.csv").write_text("".join(f"{n}.5,{100 + n % 7}\n" for n in IDS))
    for _ in range(2):
        done = wavenet_input.convert_light_curves(inputs / "star.csv", root / "c", num_shards=1)
    return list(range(done.steps))


def materialize_unknown(_, root):
    with pytest.warns(UserWarning, match="no fingerprint"):
        return ids(fl.load(Unknown()).materialize(path=root, version=1))


WRITES = {
    "records": lambda _, root: ids(fl.load(INPUTS["records"](root))),
    "materialize": lambda _, root: ids(fl.load(write_materialized(root))),
    "materialize by content": materialize_unknown,
    "table": lambda inputs, root: ids(fl.load(write_table(inputs), path=root)),
    "light curves": convert_curves,
}


@pytest.mark.parametrize("kind", WRITES)
@pytest.mark.parametrize("name", MOUNTS)
def test_a_write_works_or_is_refused_before_it_begins(tmp_path, mount, name, kind):
    root = mount(MOUNTS[name])
    if name in FULL or (name, kind) == ("S3 Express", "records"):
        assert WRITES[kind](tmp_path, root) == IDS
    else:
        with pytest.raises(core.StorageError, match="mounted bucket. Write to a disk"):
            WRITES[kind](tmp_path, root)
        assert all(each.is_dir() or ".probe" in each.name for each in root.rglob("*"))


@pytest.mark.parametrize("write", [write_dataset, INPUTS["records"]])
def test_finished_work_that_cannot_take_its_name_is_kept(mount, write):
    def check(event, _, *rest):
        if event == "os.rename" and rest[0].endswith(("/1.0.0", "/r.tfrecord")):
            refuse(errno.EIO)

    with pytest.raises(core.StorageError, match="Input/output error") as caught:
        write(mount(check))
    kept = re.search(r"is kept in (.*)\.$", str(caught.value))[1]
    assert ids(fl.load(kept, format="tfds" if os.path.isdir(kept) else "records")) == IDS


def test_leases_exclude_as_locks_do(mount):
    path, inside, most = str(mount(NO_FLOCK["ENOSYS"]) / "lock"), [], []

    def work(_):
        with storage.locked(path):
            inside.append(None)
            time.sleep(0.001)
            most.append(len(inside))
            inside.pop()

    core.in_threads(work, range(40), 8)
    assert most == [1] * 40
    with storage.locked(path, shared=True), storage.locked(path, shared=True, wait=False):  # noqa: SIM117
        with pytest.raises(BlockingIOError), storage.locked(path, wait=False):
            pass
    assert os.listdir(os.path.dirname(path)) == ["lock"]


def test_a_lease_is_renewed_and_ends_after_its_process(mount, monkeypatch):
    root = mount(NO_FLOCK["ENOLCK"])
    if not (child := os.fork()):
        with storage.locked(str(root / "lock")):
            os._exit(0)
    os.waitpid(child, 0)
    with pytest.raises(BlockingIOError), storage.locked(str(root / "lock"), wait=False):
        pass
    monkeypatch.setattr(_locks, "_LEASE_SECONDS", 0.05)
    with storage.locked(str(root / "lock")):
        (lease,) = root.glob(".lock.leases/*")
        renewed = threading.Event()
        _hooks.append(lambda event, given: given[:1] == (str(lease),) and renewed.set())
        assert renewed.wait(60)


def test_processes_without_flock_divide_a_scan(mount):
    root, children = mount(NO_FLOCK["ENOSYS"]), []

    def copied(batch, _):
        return {"id": batch["id"]}

    for _ in range(3):
        if not (child := os.fork()):
            with contextlib.suppress(BaseException):
                source = fl.load({"id": np.array(IDS)})
                options = {"path": root, "version": 1, "cuts": [*IDS, 40], "threads": 0}
                result = pipeline.scan(source, copied, action="Copying", **options)
                os._exit(ids(fl.load(result)) != IDS)
            os._exit(1)
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 3
    assert len(os.listdir(root)) == 1


@pytest.mark.parametrize("kind", INPUTS)
def test_with_no_home_folder(tmp_path, monkeypatch, kind):
    path = INPUTS[kind](tmp_path)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for name in ("HOME", "XDG_CACHE_HOME", "FEEDLINE_CACHE_DIR", "TFDS_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert ids(fl.load(path)) == ids(fl.load(path).materialize(version=1)) == IDS
    for write in (lambda: write_dataset(None), lambda: records.Writer("~/records")):
        with pytest.raises(core.NotFoundError, match="no home folder. Set HOME"):
            write()
    assert not os.listdir()


def test_a_read_only_home_is_refused_before_the_input_is_opened(mount, monkeypatch):
    monkeypatch.setenv("HOME", str(mount(read_only)))
    monkeypatch.delenv("TFDS_DATA_DIR", raising=False)
    with pytest.raises(core.StorageError, match="tensorflow_datasets.*Read-only"):
        tfds_source.convert_dataset("never opened", "d")
