"""TFDS writes a dataset with each kind of feature, and feedline must read what TFDS reads."""

import io
import itertools
import pickle
import wave

import numpy as np
import PIL.Image
import pytest

from feedline import core
from feedline.core import nest, specs
from feedline.pipeline import Loader, Process
from feedline.tfds_source import DataSource, dataset_info, write_dataset
from feedline.tfds_source import features as f
from feedline.tools.testing import assert_same, real_tfds
from feedline.tools.testing.oracle import from_tensorflow, tf
from feedline.tools.testing.real_tfds import tfds
from feedline.tools.workloads import original

F = tfds.features
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = [*INTEGERS, "bool", "float16", "float32", "float64"]


def numbers(rng, dtype, shape=()):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return (rng.random(shape) < 0.5) if dtype.kind == "b" else rng.normal(size=shape).astype(dtype)


def pixels(rng, *shape):
    return numbers(rng, "uint8", shape)


def text(rng):
    return "".join(rng.choice(list("ab \n\0é世"), rng.integers(6)).tolist())


def some(rng, make, least=0):
    return [make() for _ in range(rng.integers(least, 4))]


def size(rng):
    return int(rng.integers(1, 20))


def wav(rng):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(numbers(rng, "int16", size(rng)).tobytes())
    return io.BytesIO(file.getvalue())


def jpeg(rng, mode="RGB"):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels(rng, size(rng), size(rng), 3)).convert(mode).save(file, "JPEG")
    return file.getvalue()


def tensor(shape, dtype, **options):
    def make(rng):
        return numbers(rng, dtype, [size(rng) % 4 + 1 if s is None else s for s in shape])

    return F.Tensor(shape=shape, dtype=np.dtype(dtype).type, **options), make


def sequence(inner, kind=F.Sequence, length=None, least=0):
    feature, make = inner
    if length:
        return kind(feature, length=length), lambda rng: [make(rng) for _ in range(length)]
    return kind(feature), lambda rng: some(rng, lambda: make(rng), least)


def group(**members):
    features = {name: feature for name, (feature, _) in members.items()}
    return features, lambda rng: {name: make(rng) for name, (_, make) in members.items()}


TEXT = F.Text(), text
LABEL = F.ClassLabel(names=["cat", "dög", "a b"]), lambda rng: rng.integers(-1, 3)
FIXED_IMAGE = F.Image(shape=(6, 5, 3), encoding_format="jpeg"), lambda rng: pixels(rng, 6, 5, 3)
BOX = F.BBoxFeature(), lambda rng: F.BBox(0.1, 0.2, rng.uniform(0.5, 1), 0.9)

CASES = {
    "scalars": group(
        **{dtype: tensor((), dtype) for dtype in NUMBERS},
        scalar=(F.Scalar(np.int32), lambda rng: numbers(rng, "int32")),
        text=TEXT,
        label=LABEL,
        unnamed=(F.ClassLabel(num_classes=7), lambda rng: rng.integers(7)),
        box=BOX,
    ),
    "tensors": group(
        **{dtype: tensor((2, 3), dtype) for dtype in NUMBERS},
        varying=tensor((None,), "float32"),
        rows=tensor((None, 2), "int32"),
        strings=(F.Tensor(shape=(2,), dtype=np.str_), lambda rng: ["x" * size(rng), "é"]),
        deep=group(er=group(est=tensor((1,), "int64")), **{"a/b": TEXT}),
    ),
    "encoded": group(
        **{
            f"raw_{dtype}": tensor((2, 3), dtype, encoding="bytes")
            for dtype in NUMBERS
            if dtype not in ("uint32", "uint64")
        },
        packed=tensor((4,), "float64", encoding="zlib"),
        one_unknown=tensor((None, 3), "int16", encoding="zlib"),
        last_unknown=tensor((3, None), "int16", encoding="bytes"),
        two_unknown=tensor((None, None, 2), "float32", encoding="bytes"),
    ),
    "optional": group(
        **{
            dtype: (
                F.Tensor(shape=(2,), dtype=np.dtype(dtype).type, optional=True),
                lambda rng, dtype=dtype: numbers(rng, dtype, 2) if rng.random() < 0.5 else None,
            )
            for dtype in ("int32", "int64", "float32")
        }
    ),
    "sequences": group(
        numbers=sequence(tensor((), "int32")),
        vectors=sequence(tensor((2, 2), "float32")),
        texts=sequence(TEXT),
        three=sequence(tensor((2,), "bool"), length=3),
        objects=sequence(group(label=LABEL, box=BOX, inner=group(area=tensor((), "int64")))),
        packed=sequence(tensor((2,), "float64", encoding="zlib")),
    ),
    "nested_sequences": group(
        two=sequence(sequence(tensor((), "int64"))),
        three=sequence(sequence(sequence(TEXT))),
        vectors=sequence(sequence(tensor((2,), "float32"))),
        mixed=sequence(group(title=TEXT, words=sequence(group(word=TEXT, label=LABEL)))),
    ),
    "images": group(
        image=(F.Image(), lambda rng: pixels(rng, size(rng), size(rng), 3)),
        fixed=FIXED_IMAGE,
        file=(F.Image(), jpeg),
        grey_file=(F.Image(), lambda rng: jpeg(rng, "L")),
        grey=(F.Image(shape=(None, None, 1)), lambda rng: pixels(rng, size(rng), 4, 1)),
        rgba=(F.Image(shape=(3, 3, 4)), lambda rng: pixels(rng, 3, 3, 4)),
        deep=(F.Image(shape=(4, 3, 1), dtype=np.uint16), lambda r: numbers(r, "uint16", (4, 3, 1))),
        depth=(F.Image(shape=(4, 3, 1), dtype=np.float32), lambda r: numbers(r, "f4", (4, 3, 1))),
        segments=(
            F.LabeledImage(labels=["sky", "sea"], shape=(3, 3, 1)),
            lambda rng: pixels(rng, 3, 3, 1) % 2,
        ),
        album=sequence(FIXED_IMAGE),
    ),
    "videos": group(
        fixed=(F.Video(shape=(2, 4, 5, 3)), lambda rng: pixels(rng, 2, 4, 5, 3)),
        any_length=(F.Video(shape=(None, 4, 5, 1)), lambda rng: pixels(rng, size(rng), 4, 5, 1)),
        any_size=(
            F.Video(shape=(None, None, None, 3)),
            lambda rng: pixels(rng, 3, size(rng), 2, 3),
        ),
    ),
    "audio": group(
        samples=(
            F.Audio(sample_rate=8000),
            lambda rng: numbers(rng, "int16", size(rng)).astype(int),
        ),
        decoded_early=(F.Audio(file_format="wav"), wav),
    ),
    "translations": group(
        pair=(F.Translation(["en", "de"]), lambda rng: {"en": text(rng), "de": text(rng)}),
        several=(
            F.TranslationVariableLanguages(["en", "de", "fr"]),
            lambda rng: {"fr": some(rng, lambda: text(rng), 1), "en": text(rng)},
        ),
    ),
    "episodes": group(
        steps=sequence(
            group(
                observation=group(image=FIXED_IMAGE, state=tensor((3,), "float32")),
                action=tensor((2,), "float64", encoding="zlib"),
                is_last=tensor((), "bool"),
                instruction=TEXT,
            ),
            kind=F.Dataset,
        ),
        episode_metadata=group(path=TEXT),
        nothing=group(),
    ),
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folders = {}

    def prepare(name):
        if name not in folders:
            features, make = CASES[name]
            rng = np.random.default_rng(0)
            splits = {"train": [make(rng) for _ in range(23)]}
            info = {"supervised_keys": ("text", "label")} if name == "scalars" else {}
            folders[name] = real_tfds.prepare(
                tmp_path_factory.mktemp(name), name, features, splits, **info
            )
        return folders[name]

    return prepare


def source_of(folder, skip_decode=(), split="train", **options):
    return DataSource("from_data_dir", split, folder, skip_decode, **options)


@pytest.mark.parametrize("name", CASES)
def test_examples_equal_tfds(prepared, name):
    found = list(source_of(prepared(name)).examples(ordered=True))
    assert_same(found, real_tfds.examples(prepared(name), "train"))


@pytest.mark.parametrize("name", CASES)
def test_tfdata_has_the_originals_specs_cardinality_and_elements(prepared, name):
    found = source_of(prepared(name)).get_tfdata(ordered=True)
    expected = original.dataset(prepared(name), "train")
    assert found.element_spec == expected.element_spec
    assert found.cardinality() == expected.cardinality()
    assert_same([*map(from_tensorflow, found)], [*map(from_tensorflow, expected)])


@pytest.mark.parametrize("name", CASES)
def test_any_batch_holds_the_same_rows(prepared, name):
    source = pickle.loads(pickle.dumps(source_of(prepared(name))))
    assert_same(source.__getitems__([22, 3, 3, 9]), [source[i] for i in (-1, 3, 3, 9)])
    assert [len(leaf) for _, leaf in nest.flatten(source.read([]))] == [0] * (
        len(source.info.leaves) + 2
    )
    *_, last = Loader(source, 10, remainder="pad")
    assert {len(leaf) for _, leaf in nest.flatten(last)} == {10}


@pytest.mark.parametrize("skipped", [(), ("*",)])
@pytest.mark.parametrize("name", CASES)
def test_the_spec_fits_the_batches(prepared, name, skipped):
    source = source_of(prepared(name), skipped)
    found = specs.of_batch(source.read(range(23)))
    assert specs.common([source.spec, found]) == found


def test_the_spec_has_the_features_meanings(tmp_path):
    features = {
        "image": f.Image(),
        "objects": f.Sequence({"box": f.BBoxFeature(), "label": f.ClassLabel(names=["a", "b"])}),
        "film": f.Video((None, 2, 2, 3)),
    }
    image = np.zeros((2, 2, 3), np.uint8)
    write_dataset(
        "d", {"train": [{"image": image, "objects": [], "film": [image]}]}, features, tmp_path
    )
    assert specs.table(DataSource("d", "train", tmp_path, ()).spec).splitlines()[:4] == [
        "film           ragged uint8[?, 2, 2, 3], video",
        "image          uint8[?, ?, 3], image",
        "objects/box    ragged float32[?, 4], boxes",
        "objects/label  ragged int64[?], label, 2 classes",
    ]


@pytest.mark.parametrize("name", CASES)
def test_info_reads_as_tfds(prepared, name):
    found = dataset_info("from_data_dir", prepared(name))
    expected = tfds.builder_from_directory(prepared(name)).info
    for field in ("name", "full_name", "supervised_keys", "disable_shuffling", "dataset_size"):
        assert getattr(found, field) == getattr(expected, field)
    for field in ("name", "num_examples", "num_shards", "shard_lengths", "num_bytes", "filenames"):
        assert getattr(found.splits["train"], field) == getattr(expected.splits["train"], field)
    assert found.features.keys() == expected.features.keys()
    for key, feature in expected.features.items():
        assert type(found.features[key]).__name__ == type(feature).__name__
        if isinstance(feature, F.ClassLabel | F.LabeledImage):
            assert found.features[key].names == feature.names
            assert found.features[key].num_classes == feature.num_classes
        if isinstance(feature, F.Tensor | F.Image):
            assert found.features[key].shape == feature.shape


@pytest.mark.parametrize(
    ("name", "skipped"),
    [
        ("images", ["image", "album", "depth"]),
        ("videos", ["any_size"]),
        ("encoded", ["packed", "two_unknown"]),
    ],
)
def test_skip_decode_equals_tfds(prepared, name, skipped):
    source = source_of(prepared(name), skipped)
    expected = original.dataset(prepared(name), "train", skipped)
    assert_same(list(source.examples(ordered=True)), [*map(from_tensorflow, expected)])
    assert source.get_tfdata(ordered=True).element_spec == expected.element_spec


@pytest.mark.parametrize(
    "names", ["steps/observation/image", ["*image"], {"steps/observation"}, ("steps/*/im?ge",)]
)
def test_skip_decode_takes_nested_names_and_globs(prepared, names):
    steps = source_of(prepared("episodes"), names).read(range(23))["steps"]
    assert steps["observation"]["image"].values[0].startswith(b"\xff\xd8")
    assert steps["action"].dtype == np.float64


def test_a_selection_reads_only_what_it_names(prepared):
    whole = source_of(prepared("episodes")).read([1, 5])
    source = source_of(prepared("episodes"), features=["steps/action", "*path"])
    expected = {**whole, "steps": {"action": whole["steps"]["action"]}}
    del expected["nothing"]
    assert_same(source.read([1, 5]), expected)
    assert list(source.get_tfdata().element_spec["steps"].element_spec) == ["action"]
    with pytest.raises(core.UnknownNameError, match="Did you mean 'steps/action'"):
        source_of(prepared("episodes"), features="steps/acton")


def test_batches_have_the_documented_leaves(prepared):
    images = source_of(prepared("images")).read([0, 1])
    assert images["fixed"].shape == (2, 6, 5, 3)
    assert (images["image"].dtype, images["image"].shape) == (object, (2,))
    assert images["album"].shape == (2, None, 6, 5, 3)
    assert source_of(prepared("nested_sequences")).read([0])["two"].shape == (1, None, None)
    assert source_of(prepared("episodes")).read([0])["steps"]["is_last"].shape == (1, None)


@pytest.mark.parametrize("name", ["scalars", "sequences", "images"])
def test_batch_size_pads_as_tfds_does_and_keeps_the_ids(prepared, name):
    found = source_of(prepared(name)).get_tfdata(ordered=True, batch_size=5)
    expected = original.dataset(prepared(name), "train", batch_size=5)
    assert found.element_spec == expected.element_spec
    assert found.cardinality() == 5
    assert_same([*map(from_tensorflow, found)], [*map(from_tensorflow, expected)])


@pytest.mark.parametrize("batch_size", [None, 4])
def test_as_supervised(prepared, batch_size):
    options = {"as_supervised": True, "batch_size": batch_size}
    found = source_of(prepared("scalars")).get_tfdata(ordered=True, **options)
    expected = tfds.builder_from_directory(prepared("scalars")).as_dataset("train", **options)
    assert_same([*map(from_tensorflow, found)], [*map(from_tensorflow, expected)])
    with pytest.raises(core.ArgumentError, match="no supervised_keys"):
        source_of(prepared("tensors")).get_tfdata(as_supervised=True)


def test_tfdata_is_cached_shuffled_for_each_epoch_and_refuses_other_keywords(prepared):
    source = source_of(prepared("scalars"))
    assert source.get_tfdata() is source.get_tfdata()
    assert source.get_tfdata() is not source.get_tfdata(allow_cache=False)

    def two_epochs():
        dataset = source.get_tfdata(shuffle_seed=3, allow_cache=False)
        return [example["tfds_id"].numpy() for example in dataset.repeat(2)]

    ids = two_epochs()
    assert ids == two_epochs()
    assert ids[:23] == [example["tfds_id"] for example in source.examples(shuffle_seed=3)]
    assert ids[:23] != ids[23:]
    assert sorted(ids[:23]) == sorted(ids[23:])
    with pytest.raises(TypeError, match="does not take 'read_config'"):
        source.get_tfdata(read_config=None)


def test_a_host_with_no_examples_gets_an_empty_dataset(prepared):
    source = source_of(prepared("episodes"), split="train[:2]")
    dataset = source.get_tfdata(process=Process(2, 3))
    assert (list(dataset), dataset.cardinality()) == ([], 0)
    assert list(source.examples(process=Process(2, 3))) == []


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
@pytest.mark.parametrize("name", CASES)
def test_every_format_holds_the_same_examples(prepared, tmp_path, name, file_format):
    features, make = CASES[name]
    rng = np.random.default_rng(0)
    splits = {"train": [make(rng) for _ in range(23)]}
    folder = real_tfds.prepare(tmp_path, name, features, splits, file_format=file_format)
    found = list(source_of(folder).examples(ordered=True))
    expected = real_tfds.examples(prepared(name), "train")
    for example in expected:
        example["tfds_id"] = example["tfds_id"].replace(b"tfrecord", file_format.encode())
    for example in itertools.chain(found, expected):
        del example["_id"]
    assert_same(found, expected)


def test_lazily_decoded_audio_equals_the_samples_that_tfds_stores_otherwise(tmp_path):
    def examples():
        rng = np.random.default_rng(0)
        return [{"sound": wav(rng)} for _ in range(5)]

    eager, lazy = (
        real_tfds.prepare(
            tmp_path / str(lazy),
            "sounds",
            {"sound": F.Audio(file_format="wav", lazy_decode=lazy)},
            {"train": examples()},
        )
        for lazy in (False, True)
    )
    assert_same(list(source_of(lazy).examples(ordered=True)), real_tfds.examples(eager, "train"))
    assert source_of(lazy, "sound")[0]["sound"].startswith(b"RIFF")


def test_the_id_of_the_first_mnist_test_example(tmp_path):
    folder = real_tfds.prepare(
        tmp_path, "mnist", {"x": np.int64}, {"test": [{"x": 1}]}, num_shards=1
    )
    example = source_of(folder, split="test")[0]
    assert (example["tfds_id"], example["_id"]) == (
        b"mnist-test.tfrecord-00000-of-00001__0",
        -186989015,
    )
    assert source_of(folder, split="test").get_tfdata().element_spec["_id"] == tf.TensorSpec(
        (), tf.int32
    )
