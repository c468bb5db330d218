"""Slices, hosts and order, against TFDS on a dataset of more shards than it reads at once."""

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from feedline import core
from feedline.pipeline import Process
from feedline.tfds_source import DataSource, dataset_info, even_splits
from feedline.tools.testing import real_tfds
from feedline.tools.testing.real_tfds import tfds
from feedline.tools.workloads import original

SIZES = {"train": 1250, "test": 50}


def prepare(data_dir, **options):
    splits = {name: [{"n": n} for n in range(size)] for name, size in SIZES.items()}
    return real_tfds.prepare(
        data_dir, "counting", {"n": np.int64}, splits, num_shards=37, **options
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("data"))


def slices(values, unit):
    end = values.map(lambda value: f"{value}{unit}")
    return (
        st.tuples(end | st.just(""), end | st.just(""))
        .filter(any)
        .map(lambda ends: f"[{':'.join(ends)}]")
    )


def terms(name):
    size = SIZES[name]
    return st.one_of(
        st.just(""),
        slices(st.integers(-size, size), ""),
        slices(st.integers(-100, 100) | st.integers(0, 400).map(lambda n: n / 4), "%"),
        slices(st.integers(-37, 37), "shard"),
        st.integers(-37, 36).map(lambda shard: f"[{shard}shard]"),
    ).map(name.__add__)


SPLITS = st.lists(terms("train") | terms("test"), min_size=1, max_size=3).map("+".join)


def rows(examples):
    return [(each["tfds_id"], each["_id"], each["n"]) for each in examples]


def in_tfds(folder, split):
    if not tfds.builder_from_directory(folder).info.splits[split].num_examples:
        return []
    (batch,) = original.dataset(folder, split).batch(10_000).as_numpy_iterator()
    return list(zip(batch["tfds_id"], batch["_id"], batch["n"], strict=True))


@settings(max_examples=400)
@given(split=SPLITS, hosts=st.integers(1, 7), drop=st.booleans())
def test_every_host_gets_the_same_parts_of_the_same_files(folder, split, hosts, drop):
    ours, theirs = dataset_info("from_data_dir", folder), tfds.builder_from_directory(folder).info
    try:
        assert theirs.splits[tfds.even_splits(split, 2)[0]].num_examples >= 0
    except AssertionError:
        reject()  # TFDS cannot divide a slice that ends before it starts.
    pairs = zip(
        even_splits(split, hosts, drop_remainder=drop),
        tfds.even_splits(split, hosts, drop_remainder=drop),
        strict=True,
    )
    for mine, expected in [(split, split), *pairs]:
        parts = [(p.filename, p.skip, p.take) for p in theirs.splits[expected].file_instructions]
        assert [part[:3] for part in ours.splits[mine].file_instructions] == [
            p for p in parts if p[2]
        ]


@settings(max_examples=40)
@given(split=SPLITS)
def test_an_ordered_read_has_tfds_order_and_ids(folder, split):
    assert rows(DataSource("from_data_dir", split, folder).examples(True)) == in_tfds(folder, split)


@pytest.mark.parametrize("hosts", range(1, 8))
@pytest.mark.parametrize("split", ["all", "train[2:50%]+test[-4:]"])
def test_each_host_reads_what_it_would_with_tfds(folder, split, hosts):
    source = DataSource("from_data_dir", split, folder)
    expected = [in_tfds(folder, part) for part in tfds.even_splits(split, hosts)]
    for host in range(hosts):
        assert rows(source.examples(True, process=Process(host, hosts))) == expected[host]
        assert sorted(rows(source.examples(process=Process(host, hosts)))) == sorted(expected[host])
    assert len(DataSource("from_data_dir", tfds.even_splits(split, hosts)[0], folder)) == len(
        expected[0]
    )
    assert source.num_examples_per_process(hosts) == [*map(len, expected)]
    whole = source.examples(process_split=False, process=Process(0, hosts))
    assert len(list(whole)) == source.total_examples == sum(map(len, expected))


def test_a_dataset_that_is_not_to_be_shuffled_is_read_file_by_file(tmp_path):
    folder = prepare(tmp_path, disable_shuffling=True)
    found = rows(DataSource("from_data_dir", "train[7:]", folder).examples(ordered=True))
    assert found == in_tfds(folder, "train[7:]")
    assert [n for *_, n in found] == list(range(7, 1250))


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("test[:51]", "past its 50 examples"),
        ("test[:101%]", "from -100 to 100"),
        ("test[1%:2shard]", "mixes"),
        ("test[1]", "needs a colon"),
        ("test[1.5:]", "malformed"),
        ("test[::2]", "not a slice"),
        ("test+", "Cannot read"),
        ("all[:1]", "takes no slice"),
    ],
)
def test_a_bad_split_is_explained(folder, split, message):
    with pytest.raises(core.ArgumentError, match=message):
        DataSource("from_data_dir", split, folder)
