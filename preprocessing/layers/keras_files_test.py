"""Files that Keras 3 wrote, and files that it reads. `keras2_check` has those of Keras 2."""

import io
import json
import pickle
import zipfile

import h5py
import keras
import numpy as np
import pytest

from feedline import core, preprocessing
from feedline.preprocessing import FeatureSpace, load_layer
from feedline.tools.testing import assert_same, python, tables
from feedline.tools.testing.oracle import tf

FRESH = tables.wide(50, seed=5)


def results(space):
    return keras.tree.map_structure(np.asarray, space(dict(FRESH)))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    space = tables.every_feature(keras.utils.FeatureSpace, keras.layers)
    space.adapt(tables.wide(300), verbose=0)
    space.save(path := tmp_path_factory.mktemp("saved") / "space.keras")
    return path, results(space)


def edited(path, folder, edit):
    """Returns a copy of an archive, after `edit` has changed the dict of its members."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    edit(members)
    with zipfile.ZipFile(folder / "edited.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return folder / "edited.keras"


def test_a_feature_space_loads_with_neither_keras_nor_tensorflow(theirs, tmp_path):
    (tmp_path / "data").write_bytes(pickle.dumps(FRESH))
    python(
        """
        import pathlib, pickle, sys
        sys.modules.update(keras=None, tensorflow=None)
        from feedline.preprocessing import FeatureSpace
        file = pathlib.Path(sys.argv[2])
        file.write_bytes(pickle.dumps(FeatureSpace.load(sys.argv[1])(pickle.loads(file.read_bytes()))))
        """,
        theirs[0],
        tmp_path / "data",
    )
    assert_same(pickle.loads((tmp_path / "data").read_bytes()), theirs[1])


def test_keras_loads_what_feedline_saves(tmp_path):
    ours = tables.every_feature(FeatureSpace, preprocessing)
    ours.adapt(tables.wide(300))
    ours.save(tmp_path / "space.keras")
    assert_same(results(keras.saving.load_model(tmp_path / "space.keras")), ours(FRESH))


@pytest.mark.parametrize("zipped", [True, False])
def test_each_layer_of_a_model_by_its_name(tmp_path, zipped):
    model, layers = tables.nested_model(keras)
    model.save(path := tmp_path / ("model.keras" if zipped else "model"), zipped=zipped)
    for name, (layer, column) in layers.items():
        values = FRESH[column][:, None]
        assert_same(load_layer(path, name)(values), np.asarray(layer(tf.constant(values))), name)
    with pytest.raises(core.UnknownNameError, match="Did you mean 'cities'"):
        load_layer(path, "citys")
    with pytest.raises(core.DataError, match="0 FeatureSpaces.*load_layer"):
        FeatureSpace.load(path)


def test_layers_in_a_pipeline_and_a_shared_layer(tmp_path):
    first, second = (keras.layers.IntegerLookup(name=name) for name in ("first", "second"))
    first.adapt([5, 5, 6])
    second.adapt([2, 2, 1])
    inputs = keras.Input((1,), dtype="int64")
    outputs = [keras.layers.Pipeline([first, second])(inputs), keras.Sequential([second])(inputs)]
    keras.Model(inputs, outputs).save(tmp_path / "model.keras")
    assert load_layer(tmp_path / "model.keras", "first").get_vocabulary() == [-1, 5, 6]
    assert load_layer(tmp_path / "model.keras", "second").get_vocabulary() == [-1, 2, 1]


def test_a_file_that_was_saved_on_windows(theirs, tmp_path):
    def as_on_windows(members):
        for name in [name for name in members if name.startswith("assets")]:
            members[name.replace("/", "\\")] = members.pop(name).replace(b"\n", b"\r\n")

    assert_same(FeatureSpace.load(edited(theirs[0], tmp_path, as_on_windows))(FRESH), theirs[1])


def test_a_first_token_that_begins_like_a_byte_order_mark(tmp_path):
    space = keras.utils.FeatureSpace(
        {"a": keras.utils.FeatureSpace.string_categorical(None, 0, name="a")}
    )
    space.adapt({"a": ["\ufeffa", "\ufeffa", "b"]}, verbose=0)
    space.save(tmp_path / "space.keras")
    assert load_layer(tmp_path / "space.keras", "a_preprocessor").get_vocabulary() == [
        "\ufeffa",
        "b",
    ]


def test_a_token_with_a_line_break_is_never_misread(tmp_path):
    space = keras.utils.FeatureSpace({"a": "string_categorical"})
    space.adapt({"a": ["one\ntwo", "three"]}, verbose=0)
    space.save(tmp_path / "space.keras")
    with pytest.raises(core.DataError, match="4 lines for 3 tokens.*line break.*'a_preprocessor'"):
        FeatureSpace.load(tmp_path / "space.keras")


@keras.saving.register_keras_serializable()
def shout(texts):
    return tf.strings.upper(texts)


@keras.saving.register_keras_serializable()
class Normalization(keras.layers.Normalization):
    __module__ = "my_layers"  # This file's own module is within feedline.


@pytest.mark.parametrize(
    ("layer", "dtype", "message"),
    [
        (lambda: keras.layers.Lambda(lambda x: x, name="mine"), "float32", "Lambda 'mine' is not"),
        (
            lambda: keras.layers.TextVectorization(standardize=shout, vocabulary=["A"]),
            "string",
            "shout",
        ),
        (lambda: Normalization(mean=0, variance=1), "float32", r"\.Normalization '\w+' is not"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, layer, dtype, message):
    space = keras.utils.FeatureSpace
    space({"a": space.feature(dtype, layer(), "float")}, "dict").save(tmp_path / "space.keras")
    with pytest.raises(core.DataError, match=f"space.keras.*{message}"):
        FeatureSpace.load(tmp_path / "space.keras")


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("mode", ["one_hot", "multi_hot", "count"])
def test_a_category_encoding(tmp_path, mode, sparse):
    theirs = keras.layers.CategoryEncoding(3, mode, name="encode")
    lookup = keras.layers.IntegerLookup(vocabulary=[7, 9])
    keras.Sequential([keras.Input((1,), dtype="int64"), lookup, theirs]).save(tmp_path / "m.keras")
    ours = load_layer(tmp_path / "m.keras", "encode")
    assert ours([[2]]).tolist() == [[0, 0, 1]]
    ours = ours.from_config(ours.get_config() | {"sparse": sparse})
    for values in (
        [[2], [0]],
        [[1, 1], [0, 5]],
        [[1.7]],
        *([] if sparse else [2, [0, 2], [[[0, 1], [1, 2]]]]),
    ):
        found = ours(values)
        assert_same(found.toarray() if sparse else found, np.asarray(theirs(np.array(values))))


@pytest.mark.parametrize("name", ["shout", "Custom>shout"])
@pytest.mark.parametrize("function", [shout, np.char.upper])
def test_a_custom_function(tmp_path, name, function):
    theirs, texts = keras.layers.TextVectorization(standardize=shout, name="words"), ["a b", "B c"]
    theirs.adapt(texts)
    keras.Sequential([keras.Input((1,), dtype="string"), theirs]).save(tmp_path / "m.keras")
    with pytest.raises(core.DataError, match="Custom>shout.*custom_objects="):
        load_layer(tmp_path / "m.keras", "words")
    ours = load_layer(tmp_path / "m.keras", "words", custom_objects={name: function})
    assert_same(ours(texts), np.asarray(theirs(texts)))


def times(x, factor):
    return x * factor


def test_a_custom_class_and_lambdas(tmp_path):
    kind, layers = (
        keras.utils.FeatureSpace,
        {
            "a": Normalization(),
            "b": keras.layers.Lambda(times, arguments={"factor": 3}),
            "c": keras.layers.Lambda(keras.ops.log1p),
        },
    )
    space = kind({key: kind.feature("float32", layer, "float") for key, layer in layers.items()})
    space.adapt(data := dict.fromkeys(layers, np.float32([1, 2, 6])), verbose=0)
    expected = space(data)
    space.save(tmp_path / "space.keras")
    custom = {"Normalization": preprocessing.Normalization, "times": times}
    ours = FeatureSpace.load(tmp_path / "space.keras", custom_objects=custom)
    np.testing.assert_allclose(ours(data), expected, rtol=1e-6)


def test_log1p_a_least_count_and_a_fill_are_saved_so_that_keras_loads_them(tmp_path):
    data = {"n": np.float32([0, 1, 500]), "word": np.array(["a", "a", "b"])}
    features = {"n": "float_log1p", "word": FeatureSpace.string_categorical(min_count=2)}
    ours = FeatureSpace(features, fill=1)
    ours.adapt(data)
    ours.save(path := tmp_path / "space.keras")
    np.testing.assert_allclose(ours(data), keras.saving.load_model(path)(data), rtol=1e-6)
    again = FeatureSpace.load(path)
    again.adapt(data)
    assert again.get_config() == ours.get_config()
    assert again({"n": np.nan, "word": "b"}).tolist() == [np.log1p(np.float32(1)), 1, 0]


def test_a_vocabulary_in_the_encoding_of_windows(tmp_path):
    space = keras.utils.FeatureSpace({"a": "string_categorical"})
    space.adapt({"a": ["é", "é", "b"]}, verbose=0)
    space.save(tmp_path / "space.keras")
    name = "assets/preprocessors/string_lookup/vocabulary.txt"
    path = edited(
        tmp_path / "space.keras",
        tmp_path,
        lambda m: m.update({name: m[name].decode().encode("cp1252")}),
    )
    with pytest.raises(core.DataError, match="line 2 is not UTF-8.*encoding="):
        FeatureSpace.load(path)
    assert FeatureSpace.load(path, encoding="cp1252")({"a": "é"}).tolist() == [0, 1, 0]


def test_the_numbering_of_keras_2_13(tmp_path):
    layers = [keras.layers.Normalization(name=name) for name in "ab"]
    for layer, values in zip(layers, ([[1.0], [3.0]], [[5.0], [7.0]]), strict=True):
        layer.adapt(np.array(values))
    keras.Sequential([keras.Input((1,)), *layers]).save(tmp_path / "model.keras")

    def as_in_2_13(members):
        with h5py.File(content := io.BytesIO(members["model.weights.h5"]), "a") as file:
            for old, new in [("", "_2"), ("_1", "_10")]:
                file.move(
                    f"layers/normalization{old}",
                    f"_layer_checkpoint_dependencies\\normalization{new}",
                )
        members |= {
            "model.weights.h5": content.getvalue(),
            "metadata.json": '{"keras_version": "2.13.1"}',
        }

    path = edited(tmp_path / "model.keras", tmp_path, as_in_2_13)
    assert [load_layer(path, name).mean.item() for name in "ab"] == [2, 6]


def naming_a_file(members):
    config = json.loads(members["config.json"])
    config["config"]["features"]["city"]["config"]["preprocessor"]["config"]["vocabulary"] = (
        __file__
    )
    members["config.json"] = json.dumps(config)


def with_weight(make):
    def edit(members):
        with h5py.File(content := io.BytesIO(members["model.weights.h5"]), "a") as file:
            group = file["preprocessors/normalization/vars"]
            del group["0"]
            make(group)
        members["model.weights.h5"] = content.getvalue()

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (naming_a_file, "no file outside the archive"),
        (with_weight(lambda g: g.update({"0": h5py.ExternalLink("other.h5", "x")})), "has no prep"),
        (with_weight(lambda g: g.create_dataset("0", (1,), "f4", external=__file__)), "within the"),
        (with_weight(lambda g: g.create_dataset("0", (2**40,), "f4", chunks=True)), "the limit is"),
        (lambda m: m.update({"metadata.json": b" " * 2**21}), "2,097,152 bytes, and the limit"),
        (lambda m: m.update({"metadata.json": '{"feedline_format": 2}'}), "version 2"),
        (lambda m: m.update({"config.json": "[" * 100_000}), "damaged"),
        (lambda m: m.update({"model.weights.h5": b"none"}), "damaged"),
        (lambda m: m.pop("assets/preprocessors/string_lookup/vocabulary.txt"), "has no assets"),
    ],
)
def test_a_bad_file_is_named(theirs, tmp_path, edit, message):
    with pytest.raises(core.DataError, match=f"edited.keras.*{message}"):
        FeatureSpace.load(edited(theirs[0], tmp_path, edit))


def test_files_of_other_kinds(tmp_path):
    h5py.File(tmp_path / "old.keras", "w").close()
    with pytest.raises(core.DataError, match="older HDF5 format"):
        FeatureSpace.load(tmp_path / "old.keras")
    with pytest.raises(FileNotFoundError, match="absent.keras"):
        FeatureSpace.load(tmp_path / "absent.keras")
