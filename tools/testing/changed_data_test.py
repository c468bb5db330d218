"""A state is refused after the content of any source has changed, and is accepted on a copy."""

import random
import shutil

import datasets
import grain
import numpy as np
import pytest
import torch
from PIL import Image

from feedline import core, records
from feedline.adapters import TableSource, adapt
from feedline.pipeline import Loader, Map, Mixture, Subset, state_as_array
from feedline.tfds_source import DataSource, write_dataset
from feedline.tools.testing import servers

OLD = np.arange(6000) % 7
NEW = np.concatenate([OLD[:300], 6 - OLD[300:]])


def write(folder, labels, shards=1, padding=0):
    examples = [{"label": label, "padding": bytes(padding)} for label in labels]
    write_dataset("d", {"train": examples}, data_dir=folder, num_shards=shards)
    return DataSource("d", "train", folder)


class Plain:
    def __init__(self, read, size=6000):
        self.read, self.size = read, size

    def __len__(self):
        return self.size


class Forwarding:
    def __init__(self, inner):
        self.inner, self.read = inner, inner.read

    def __len__(self):
        return len(self.inner)

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Examples(torch.utils.data.Dataset):
    def __init__(self, example):
        self.example = example

    def __len__(self):
        return 6000

    def __getitem__(self, index):
        return self.example(index)


def loader(data):
    return Loader(adapt(data, batch_size=4).loader.source, 4, epochs=None)


def loose(folder, labels):
    write(folder, labels)
    return records.ExampleSource(folder / "d/1.0.0")


def table(folder, labels):
    folder.mkdir()
    (folder / "t.csv").write_text("\n".join(["label", *map(str, labels)]))
    return TableSource(folder / "t.csv")


def hugging_face_images(_, labels):
    images = [Image.new("L", (2, 2), int(label)) for label in labels[::30]]
    return datasets.Dataset.from_dict({"image": images, "id": range(200)})


def augmented(folder, labels):
    def example(index):
        noise = torch.rand(3) + np.random.rand() + random.random()
        own = np.random.default_rng().integers(2)
        return {"image": noise, "own": own, "path": f"{folder}/{index}", "label": labels[index]}

    return Examples(example)


KINDS = {
    "TFDS": write,
    "TFDS in shards": lambda folder, labels: write(folder, labels, shards=7),
    "wrapped TFDS": lambda *x: Mixture({"a": Map(Subset(Forwarding(write(*x)), range(99)), dict)}),
    "records": loose,
    "table": table,
    "Hugging Face": hugging_face_images,
    "PyTorch": augmented,
    "PyTorch floats": lambda _, labels: Examples(lambda index: torch.arange(9.0) ** labels[index]),
    "Grain": lambda _, labels: grain.MapDataset.source(labels.tolist()),
    "user's": lambda _, labels: Plain(lambda rows: {"text": labels[rows].astype("S")}),
    "mixture of users'": lambda _, labels: Mixture({"a": Plain(OLD.take), "b": Plain(labels.take)}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_is_the_same_on_a_copy_and_refused_on_other_values(tmp_path, kind):
    first, copy, changed = (
        loader(KINDS[kind](tmp_path / name, labels))
        for name, labels in {"first": OLD, "copy": OLD, "changed": NEW}.items()
    )
    state = first.state_dict(5)
    assert copy.state_dict(5) == state
    copy.load_state_dict(state_as_array(state))
    assert copy.step == 5
    with pytest.raises(core.ArgumentError, match="other data"):
        changed.load_state_dict(state)


@pytest.mark.parametrize(("ranges", "shards"), [(True, 1), (True, 40), (False, 40)])
def test_little_of_a_remote_dataset_is_fetched(tmp_path, cache_dir, ranges, shards):
    state = loader(write(tmp_path / "old", OLD[:400], shards, 100_000)).state_dict(5)
    changed = write(tmp_path / "new", [*OLD[:2], *6 - OLD[2:400]], shards, 100_000)
    assert changed.fingerprint == state["fingerprint"]
    for index in tmp_path.rglob("feedline.index"):
        index.unlink()
    shutil.rmtree(cache_dir)
    with servers.http_server(tmp_path, ranges=ranges) as server:
        old, new = (
            Loader(DataSource("d", "train", f"{server.url}/{n}"), 4, epochs=None)
            for n in ("old", "new")
        )
        assert old.source.fingerprint
        server.sent = 0
        old.load_state_dict(state)
        assert server.sent < 2_200_000  # Of 40 MB.
        assert old.state_dict() == state or not ranges
        with pytest.raises(core.ArgumentError, match="content of DataSource.* has changed"):
            new.load_state_dict(state)


def test_saving_a_state_changes_no_global_random_stream(tmp_path):
    def draws(between):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(0)
        between()
        return torch.rand(1).item(), np.random.rand(), random.random()

    assert draws(loader(augmented(tmp_path, OLD)).state_dict) == draws(list)


def test_a_leaf_that_is_seldom_random_refuses_no_state():
    source = Plain(lambda rows: OLD[rows] + (rows == 0) * random.randrange(2))
    for seed in range(40):
        random.seed(seed)
        state = Loader(source, 4).state_dict()
        random.seed(100 + seed)
        Loader(source, 4).load_state_dict(state)


def test_the_last_bits_of_floats_are_no_change():
    floats = np.random.default_rng(0).normal(size=(40, 5000)).astype(np.float32)
    floats[:, 0] = 255
    other = np.nextafter(floats, np.roll(floats, 1))
    old, new = (Loader(Plain(each.__getitem__, 40), 4) for each in (floats, other))
    assert old.state_dict() == new.state_dict()


def test_a_row_that_cannot_be_read_stops_no_checkpoint_and_can_be_repaired():
    def damaged(labels):
        def read(rows):
            if 0 in rows:
                raise core.DamagedDataError("Row 0 is damaged.")
            return labels[rows]

        return Loader(Plain(read), 4)

    state = damaged(OLD).state_dict()
    Loader(Plain(OLD.take), 4).load_state_dict(state)
    with pytest.raises(core.ArgumentError, match=r"only corrected.* seek"):
        damaged(NEW).load_state_dict(state)


def test_a_dataset_may_gain_leaves_depend_on_the_epoch_or_name_its_data():
    def dataset(labels, more=None, **members):
        vars(made := Examples(lambda index: {"label": labels[index], **(more or {})})).update(
            members
        )
        return loader(made)

    state = dataset(OLD).state_dict()
    dataset(OLD, {"weight": 1}).load_state_dict(state)
    dataset(NEW, set_epoch=print).load_state_dict(state)
    named = dataset(OLD, fingerprint="1").state_dict()
    dataset(NEW, fingerprint="1").load_state_dict(named)
    with pytest.raises(core.ArgumentError, match="other data"):
        dataset(OLD, fingerprint="2").load_state_dict(named)


def test_a_state_of_many_leaves_keeps_the_size_of_a_checkpoints_template():
    source = Plain(lambda rows: {f"column {n}": OLD[rows] for n in range(100)})
    assert len(state_as_array(Loader(Mixture({"a": source}), 4, epochs=None).state_dict())) == 1024


class OpensOnFirstUse:
    """Has one file position and one generator, so only one reader may use it."""

    def __init__(self, folder="/data"):
        self.file, self.folder, self.rng = None, folder, np.random.default_rng(0)

    def __len__(self):
        return 8

    def read(self, rows):
        self.file = self.file or open(__file__, "rb")  # noqa: SIM115
        self.file.read(1)
        self.rng.random()
        return np.array([f"{self.folder}/{row}.jpg" for row in rows])


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_saving_a_state_leaves_the_source_as_it_was():
    source = OpensOnFirstUse()
    assert "+sample:" in Loader(source, 4).state_dict()["full_fingerprint"]
    assert (source.file, source.rng.random()) == (None, np.random.default_rng(0).random())
    source.read([0])
    Loader(source, 4).state_dict()
    with source.file:
        assert source.file.tell() == 1


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_data_may_move_from_a_folder_with_a_space():
    states = [
        Loader(OpensOnFirstUse(at), 4).state_dict() for at in ("/My Drive/d", "gs://a b/c", "d")
    ]
    assert states[0] == states[1] == states[2]


class Augmented:
    def __init__(self, labels, seed):
        self.labels, self.rng = labels, np.random.default_rng(seed)

    def __len__(self):
        return len(self.labels)

    def read(self, rows):
        return {"label": self.labels[rows], "noise": self.rng.random(len(rows))}


def test_a_source_that_draws_from_its_own_generator_resumes():
    state = Loader(Augmented(OLD, 0), 4).state_dict()
    Loader(Augmented(OLD, 1), 4).load_state_dict(state)
    with pytest.raises(core.ArgumentError, match="other data"):
        Loader(Augmented(NEW, 1), 4).load_state_dict(state)


def test_a_source_whose_rows_depend_on_the_epoch_resumes():
    old, new = Plain(OLD.take), Plain(NEW.take)
    old.set_epoch = new.set_epoch = print
    Loader(new, 4).load_state_dict(Loader(old, 4).state_dict())


def test_saving_a_state_leaves_a_generator_in_a_closure_as_it_was():
    rng, module = np.random.default_rng(0), np

    def read(rows, depth=1, *, name="noise"):
        return read(rows, 0) if depth else {"row": module.array(rows), name: rng.random(len(rows))}

    assert "+sample:" in Loader(Plain(read), 4).state_dict()["full_fingerprint"]
    assert rng.random() == np.random.default_rng(0).random()
