"""A Dataset's methods give what the components do."""

import copy
import inspect
import pickle
import typing

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import feedline as fl
from feedline import adapters, core, pipeline, tfds_source
from feedline.dataset import _options
from feedline.tools.testing import assert_same, episodes


def whole(data):
    return data.read(range(len(data)))


@pytest.fixture
def data():
    return fl.load(
        {"n": np.arange(6), "tokens": core.Ragged(np.arange(1, 13), np.arange(0, 13, 2))}
    )


def test_it_prints_its_length_and_leaves(data):
    assert repr(data[:1]) == "Dataset of 1 row\n  n       int64\n  tokens  ragged int64[?]"


@pytest.mark.parametrize("index", [slice(4, 0, -2), [4, 2], np.array([4, 2]), range(4, 0, -2)])
def test_slices_and_indices_are_datasets(data, index):
    assert [row["n"] for row in data[index]] == [4, 2]
    assert whole(data[index].pack(4, mode="split"))["tokens"].tolist() == [[9, 10, 5, 6]]


def test_masks_and_wrong_indices(data):
    assert (data[-1]["n"], len(data[[]])) == (5, 0)
    assert whole(data[np.arange(6) > 3])["n"].tolist() == [4, 5]
    for index, message in [("n", "by rows"), ([True], "mask for 6 rows"), (6, "6"), ([6], "6")]:
        with pytest.raises(core.FeedlineError, match=message):
            data[index]


def test_methods_chain(data):
    doubled = data.filter(lambda b: b["n"] % 2 == 1).map(lambda b: {"n": b["n"] * 2}).materialize()
    assert whole(pickle.loads(pickle.dumps(doubled)))["n"].tolist() == [2, 6, 10]
    assert doubled.statistics("n")["n"]["mean"] == 6


def test_a_state_resumes_with_or_without_the_front_door(data):
    loader = data.loader(2, shuffle=True)
    _, *rest = [batch["n"].tolist() for batch in loader]
    for source in (data, data.source):
        other = pipeline.Loader(source, 2, shuffle=True)
        other.load_state_dict(loader.state_dict(1))
        assert [batch["n"].tolist() for batch in other] == rest


def test_mix_concat_and_zip(data):
    assert whole(fl.concat([data[4:], data[:1]]))["n"].tolist() == [4, 5, 0]
    assert fl.zip({"a": data, "b": np.arange(6) * 2})[2]["b"] == 4
    mixed = fl.mix({"a": data[:1], "b": data[5:]}, {"a": 3, "b": 1})
    assert sorted(next(iter(mixed.loader(4)))["n"]) == [0, 0, 0, 5]
    assert repr(mixed).startswith("Dataset of 2 rows")
    for function, wrong in [(fl.concat, data), (fl.zip, [data]), (fl.mix, [data])]:
        with pytest.raises(core.ArgumentTypeError, match="takes a"):
            function(wrong)


@pytest.mark.parametrize("rows", [range(2, 9), [7, 1, 2, 2, 11]])
def test_a_selection_of_episodes_gives_their_frames(tmp_path, rows):
    data = fl.load(episodes.write(tmp_path).data_dir, "train")
    split = "+".join(f"train[{row}:{row + 1}]" for row in rows)
    expected = tfds_source.Frames(fl.load(tmp_path, split).source)
    assert_same(whole(data[:][rows].frames()), whole(expected))
    assert len(data.frames()) > len(expected)


@pytest.mark.parametrize(
    ("options", "functions", "others"),
    [
        (_options.LoaderOptions, [pipeline.Loader], "source batch_size"),
        (_options.AdapterOptions, [adapters.DataAdapter], ""),
        (_options.PackOptions, [pipeline.Packed], "source length"),
        (_options.FramesOptions, [tfds_source.Frames], "episodes"),
        (_options.MaterializeOptions, [pipeline.materialize], "source fn"),
    ],
)
def test_the_typed_options_are_those_of_the_component(options, functions, others):
    names = {name for each in functions for name in inspect.signature(each).parameters}
    if "options" in names:
        names |= {*pipeline.ScanOptions.__annotations__}
    assert {*options.__annotations__} == names - {"options", *others.split()}


def test_the_typed_options_and_names_are_those_of_the_formats():
    names = {name for each in tfds_source.FORMATS for name in each.options}
    assert {*_options.LoadOptions.__annotations__} == names - {"storage_options"}
    kinds = {name for each in tfds_source.FORMATS for name in (each.name, *each.kinds)}
    assert {*typing.get_args(tfds_source.FormatName)} == kinds


@pytest.mark.parametrize(
    "getter", ["torch_dataloader", "jax_iterator", "tf_dataset", "keras_dataset", "ray_dataset"]
)
def test_each_framework_method_has_the_arguments_of_its_getter(data, getter):
    own = inspect.signature(getattr(type(data.loader(1)), f"to_{getter.partition('_')[0]}"))
    theirs = inspect.signature(getattr(adapters.DataAdapter, f"get_{getter}"))
    assert [*own.parameters.values()][:-1] == [*theirs.parameters.values()]


def test_indices_may_count_from_the_end_but_have_one_axis(data):
    assert whole(data[[-1, 0, -6]])["n"].tolist() == [5, 0, 0]
    with pytest.raises(core.FeedlineError, match="-7"):
        data[[-7]]
    with pytest.raises(core.ArgumentTypeError, match="one axis"):
        data[1, 2]


@pytest.mark.parametrize("row", [list, np.array])
def test_a_function_may_give_a_list_of_sequences_as_tokenizers_do(data, row):
    ids = data.map(lambda batch: {"ids": [row([n] * n) for n in batch["n"].tolist()]})
    joined = fl.concat([ids, ids]).read([7, 2, 3, 7])["ids"]
    assert [each.tolist() for each in joined] == [[1], [2, 2], [3, 3, 3], [1]]
    padded = ids[1:3].loader(3, remainder="pad").batch_at(0)["ids"]
    assert [each.tolist() for each in padded] == [[1], [2, 2], []]


@pytest.mark.parametrize("mapped", [False, True])
def test_sliding_windows_do_not_grow_when_they_are_pickled(tmp_path, mapped):
    np.save(tmp_path / "series.npy", np.arange(20_000.0).reshape(-1, 2))
    series = np.load(tmp_path / "series.npy", mmap_mode="r" if mapped else None)
    windows = sliding_window_view(series, 200, axis=0)[::-1, :, ::2].transpose(0, 2, 1)
    data = fl.load({"x": windows})
    for again in (pickle.loads(pickled := pickle.dumps(data)), copy.copy(data.source)):
        assert np.array_equal(again.read([0, 5, 9800])["x"], windows[[0, 5, 9800]])
    assert len(pickled) < 1.1 * series.nbytes

    def in_worker(batch):
        low, high = np.lib.array_utils.byte_bounds(windows)
        return batch | {"y": windows[:3], "span": np.full(3, high - low)}

    batch = next(iter(data.loader(3, transform=in_worker, workers=1)))
    assert np.array_equal(batch["x"], batch["y"])
    assert batch["span"][0] <= series.nbytes


def test_a_mixture_that_stops_has_epochs_and_the_orders_are_at_the_front_door():
    data = fl.load({"label": np.arange(10) // 8})
    assert len(fl.mix({"a": data, "b": data[:5]}, stop="last").loader(1)) == 19
    for order in (fl.Balanced("label"), fl.Weighted([5] + [0] * 7 + [2, 3])):
        assert data.loader(10, shuffle=order).batch_at(0)["label"].sum() == 5


def test_sequences_that_have_one_length_by_chance_are_mixed_and_concatenated():
    rows = [[n] * (n + 1) for n in range(6)]
    first, second = (fl.load([{"x": x} for x in part]) for part in (rows[:3], rows[3:]))
    for chosen in ([0, 4], [1, 3, 5]):
        assert fl.concat([first, second]).read(chosen)["x"].to_list() == [rows[n] for n in chosen]
    mixed = fl.mix({"a": first, "b": second}).loader(2).batch_at(0)
    assert mixed["x"].to_list() == [rows[0], rows[3]]
