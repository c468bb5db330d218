"""Each kind of input becomes a dataset in which the real TFDS finds the same values."""

import collections
import datetime
import io
import json
import tarfile

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

from feedline import core, images, records
from feedline.tfds_source import DataSource, convert_dataset, write_dataset
from feedline.tfds_source import features as f
from feedline.tfds_source.converting import _dividing
from feedline.tfds_source.writing import _examples, _write
from feedline.tools.testing import assert_same, real_tfds, servers
from feedline.tools.testing.real_tfds import tfds
from feedline.tools.testing.record_files import flip_byte, write_examples


def png(value):
    return images.encode_image(np.full((2, 3, 3), value, np.uint8), "png")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def pictures(folder, **counts):
    for name, count in counts.items():
        for n in range(count):
            write(folder / name / f"{n}.png", png(n))


@pytest.fixture
def inputs(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def convert(tmp_path, inputs):
    def run(source=inputs, **options):
        return convert_dataset(source, "made", tmp_path / "out", overwrite=True, **options)

    return run


def column(info, split, name):
    source = DataSource("from_data_dir", split, info.data_dir)
    return source.read(range(len(source)))[name].tolist()


def sizes(info):
    return {name: split.num_examples for name, split in info.splits.items()}


def through_tfds(info, split="train"):
    """Returns the examples as plain values, which both readers must agree on."""
    theirs = real_tfds.examples(info.data_dir, split)
    assert_same(list(DataSource("from_data_dir", split, info.data_dir, ())), theirs)
    return [plain({k: v for k, v in each.items() if not k.endswith("_id")}) for each in theirs]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value.to_list() if isinstance(value, core.Ragged) else np.asarray(value).tolist()


def test_split_folders_of_images_share_their_labels(inputs, convert):
    pictures(inputs / "Train", cat=3, dog=3)
    pictures(inputs / "val", dog=1, ant=1)
    pictures(inputs, test=2)
    info = convert().info
    assert sizes(info) == {"train": 6, "val": 2, "test": 2}
    theirs = tfds.builder_from_directory(info.data_dir).info
    names = theirs.features["label"].names
    assert (names, theirs.supervised_keys) == (["ant", "cat", "dog"], ("image", "label"))
    for example in through_tfds(info, "train+val"):
        kind, name = example["file_name"].decode().split("/")
        assert (names[example["label"]], example["image"][0][0][0]) == (kind, int(name[0]))
    assert column(info, "test", "label") == [-1, -1]
    assert sizes(convert([inputs / "Train", inputs / "val"]).info) == {"train": 6, "val": 2}
    assert set(convert(inputs / "test").info.features) == {"image", "file_name"}


@pytest.mark.parametrize(
    "names", [("seg_train", "seg_test"), ("zip/train", "zip/test"), ("train", "test1")]
)
def test_other_ways_to_name_folders_of_splits(inputs, convert, names):
    for count, name in enumerate(names, 1):
        pictures(inputs / name, bullet_train=count, test_tube=count, cat=count, dog=count)
    assert sizes(convert().info) == {"train": 4, "test": 8}
    assert sizes(convert(inputs / names[0]).info) == {"train": 4}


@pytest.mark.parametrize("pattern", ["blood_test_{}.csv", "train_delays_{}.csv", "{}Data.csv"])
def test_a_test_table_may_lack_the_label(inputs, convert, pattern):
    write(inputs / pattern.format("train"), "a,label\n1,0\n2,1\n")
    write(inputs / pattern.format("test"), "a\n3\n")
    write(inputs / "val.xlsx", "")
    with pytest.warns(UserWarning, match="val.xlsx is named like a split"):
        info = convert(fill={"label": -1}).info
    assert (sizes(info), column(info, "test", "label")) == ({"train": 2, "test": 1}, [-1])


def test_a_bad_line_is_listed_and_a_file_may_have_any_name(inputs, convert):
    write(inputs / "day_0", "a,b\n1,2\n3,4,5\n6,7\n")
    with pytest.raises(core.DataError, match="line 3"):
        convert(inputs / "day_0", kind="csv")
    with pytest.warns(UserWarning, match="line 3"):
        done = convert(inputs / "day_0", kind="csv", skip_bad=True, shuffle=False)
    assert (column(done.info, "train", "a"), len(done.skipped)) == ([1, 6], 1)


def test_tfds_reads_images_of_every_format(inputs, convert):
    inputs.mkdir()
    for suffix in ("webp", "gif", "bmp", "jpg"):
        Image.new("L", (3, 2), 99).save(inputs / f"a.{suffix}")
    assert np.allclose([each["image"] for each in through_tfds(convert().info)], 99, atol=2)


def test_a_seed_divides_each_class_alike_in_every_release(inputs, convert):
    pictures(inputs, bus=10, train=5)
    info = convert(splits={"train": 60, "val": 20, "test": 20}, seed=3).info
    names = {split: column(info, split, "file_name") for split in info.splits}
    assert len({name for each in names.values() for name in each}) == 15
    assert collections.Counter(column(info, "val", "label")) == {0: 2, 1: 1}
    assert names["test"] == [b"bus/6.png", b"train/0.png", b"bus/4.png"]
    with servers.http_server(inputs.parent) as server:
        again = convert(f"{server.url}/in", splits={"train": 0.6, "val": 0.2, "test": 0.2}, seed=3)
    assert column(again.info, "test", "file_name") == names["test"]


def test_small_groups_are_divided_without_drift():
    groups, shares = [range(n, n + 1) for n in range(200)] + [range(200, 70_000)], [0.7, 0.2, 0.1]
    parts = [np.concatenate([*_dividing.rows_of(groups, shares, n, 0)]) for n in range(3)]
    assert [len(part) for part in parts] == [49_000, 14_000, 7_000]
    assert [(part < 200).sum() for part in parts] == [140, 40, 20]
    assert len(np.unique(np.concatenate(parts))) == 70_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": {"train": 80, "more": 30}}, "add up to 100"),
        ({"splits": {"train": 50, "test": 50}}, "'test' of its own"),
        ({"splits": {"train": 99, "more": 1}}, "leaves none for 'more'"),
        ({"fill": 0}, "images does not take 'fill'"),
        ({"kind": "tables"}, "holds no tables"),
    ],
)
def test_wrong_options_are_refused(inputs, convert, options, message):
    pictures(inputs, train=2, test=2)
    with pytest.raises(core.FeedlineError, match=message):
        convert(**options)


def test_a_bad_image_is_named_and_nothing_is_written(tmp_path, inputs, convert):
    pictures(inputs, cat=3, dog=3)
    write(inputs / "dog/cut.png", png(9)[:40])
    (inputs / "dog/gone.png").symlink_to("nowhere")
    with pytest.raises(core.DataError, match=r"(?s)dog/cut.png: .*skip_bad=True"):
        convert()
    assert not (tmp_path / "out").exists()
    done = convert(skip_bad=True, num_shards=2)
    assert sizes(done.info) == {"train": 6}
    assert ["cut.png" in done.skipped[0], "gone.png" in done.skipped[1]] == [True, True]


def test_a_table_keeps_every_value(inputs, convert):
    rows = [
        {
            "big": 2**62 + n,
            "x": 0.1 * n,
            "text": b"a" * n,
            "floats": [0.1] * n,
            "words": [b"w"] * n,
            "nested": [[0.1] * n, []],
            "box": {"ok": bool(n), "sides": [1, n]},
        }
        for n in range(3)
    ]
    inputs.mkdir()
    table = pa.Table.from_pylist(rows).append_column("day", [[datetime.date(2020, 1, 2)] * 3])
    pq.write_table(table, inputs / "a.parquet")
    found = through_tfds(convert(shuffle=False).info)
    assert found == [row | {"day": b"2020-01-02"} for row in rows]


def test_files_are_split_by_their_names_and_agree_on_types(inputs, convert):
    write(inputs / "houses_train.csv", "price,zip\n1,10\n2,20\n")
    write(inputs / "houses_test.csv", "price,zip\n2.5,030\n")
    info = convert(shuffle=False).info
    assert (column(info, "train", "price"), column(info, "test", "zip")) == ([1, 2], [b"030"])
    assert info.features["price"].dtype == np.float64
    write(inputs / "plot.png", png(0))
    write(inputs / "notes.csv", "a\n1\n")
    with (
        pytest.warns(UserWarning, match="images are left out: 1, such as .*plot.png"),
        pytest.raises(core.ArgumentError, match="notes.csv belongs to no split"),
    ):
        convert()


def test_a_bad_table_is_named_or_skipped(inputs, convert):
    write(inputs / "a.jsonl", '{"n": 1}\n')
    write(inputs / "b.parquet", "not Parquet")
    with pytest.raises(core.DataError, match="b.parquet"):
        convert()
    done = convert(skip_bad=True)
    assert (sizes(done.info), len(done.skipped)) == ({"train": 1}, 1)


def test_records_of_all_splits_share_a_schema(inputs, convert):
    train = [{"image/encoded": png(n), "n": 2**62 + n, "v": [0.5, n]} for n in range(3)]
    write_examples(inputs / "train" / "part-0", train)
    write_examples(inputs / "test" / "part-0.gz", [train[0] | {"v": [0.5]}])
    info = convert(shuffle=False).info
    assert through_tfds(info) == train
    assert info.features["v"].shape == (None,)
    assert sizes(info) == {"train": 3, "test": 1}


def test_a_feature_of_two_types_is_dropped_only_on_request(inputs, convert):
    write_examples(inputs / "part-0", [{"n": 1, "price": 2}, {"n": 2, "price": 2.5}])
    with pytest.raises(core.DataError, match="(?s)'price' is stored as.*skip_bad=True"):
        convert()
    done = convert(skip_bad=True)
    assert ([*done.info.features], len(done.skipped)) == (["n"], 1)


def test_damaged_records_are_named_or_skipped(inputs, convert):
    paths = [inputs / f"{name}.tfrecord" for name in "abc"]
    for path in paths:
        write_examples(path, [{"n": n} for n in range(3)])
    flip_byte(paths[0], 14)
    with pytest.raises(core.DataError, match="a.tfrecord: record 0"):
        convert()
    write(paths[1], paths[1].read_bytes()[:-3])
    write(paths[2], "This is no record file at all.")
    with pytest.warns(UserWarning, match="b.tfrecord"):
        done = convert(skip_bad=True)
    assert sorted(column(done.info, "train", "n")) == [0, 1, 1, 2]
    assert [sum(path.name in text for text in done.skipped) for path in paths] == [1, 1, 1]


def test_a_hugging_face_dataset_keeps_its_images_and_classes(inputs, convert):
    described = datasets.Features(
        image=datasets.Image(),
        label=datasets.ClassLabel(names=["no", "yes"]),
        tags=datasets.List(datasets.ClassLabel(names=["x", "y"])),
        big=datasets.Value("uint64"),
        scores=datasets.List(datasets.Value("float64")),
        grid=datasets.Array2D((2, 2), "int16"),
        parts=datasets.List({"ids": datasets.List(datasets.Value("int32"))}),
    )
    rows = [
        {
            "image": {"bytes": png(n), "path": None},
            "label": n,
            "tags": [1] * n,
            "big": 2**63 - 1 - n,
            "scores": [0.1] * n,
            "grid": [[n, 1], [2, 3]],
            "parts": [{"ids": [7] * n}, {"ids": []}],
        }
        for n in range(2)
    ]
    saved = datasets.Dataset.from_list(rows, described)
    datasets.DatasetDict(train=saved, holdout=saved.select([1])).save_to_disk(inputs)
    info = convert(shuffle=False).info
    assert sizes(info) == {"train": 2, "holdout": 1}
    assert (info.features["label"].names, info.features["tags"].names) == (["no", "yes"], [*"xy"])
    for found, row in zip(through_tfds(info), saved, strict=True):
        parts = {"ids": [part["ids"] for part in row["parts"]]}
        assert found == row | {"image": np.asarray(row["image"]).tolist(), "parts": parts}


def test_a_gap_in_a_hugging_face_dataset_is_named_or_filled(inputs, convert):
    columns = {"n": [1, None], "text": ["a", "b"], "day": [datetime.date(2020, 1, 2)] * 2}
    datasets.Dataset.from_dict(columns).save_to_disk(inputs)
    with pytest.raises(core.DataError, match="row 1 of 'train': column 'n' lacks a value"):
        convert()
    info = convert(fill={"n": -1}, shuffle=False).info
    assert (column(info, "train", "n"), column(info, "train", "day")[0]) == ([1, -1], b"2020-01-02")
    assert [*convert(columns=["text"]).info.features] == ["text"]


def saved(pixels, kind="PNG", orientation=1, palette=False):
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[274] = orientation
    if palette:
        image.putpalette([255 - n % 256 for n in range(768)])
    image.save(file := io.BytesIO(), kind, exif=exif)
    return file.getvalue()


GREY = np.arange(24, dtype=np.uint8).reshape(4, 6)
COLOURS = np.dstack([GREY, 2 * GREY, 3 * GREY])


def decoded(info, split="train"):
    return list(DataSource("from_data_dir", split, info.data_dir, ()))


@pytest.mark.parametrize("form", ["object", "saved", "parquet"])
def test_the_images_of_hugging_face_have_the_values_that_datasets_gives(inputs, convert, form):
    files = {
        "photo": saved(COLOURS),
        "mask": saved(GREY, palette=True),
        "depth": saved(GREY.astype(np.uint16) * 1000),
        "tiff_mask": saved(GREY, "TIFF", palette=True),
        "jp2_depth": saved(GREY.astype(np.uint16) * 1000, "JPEG2000"),
        "floats": saved(GREY.astype(np.float32) / 7, "TIFF"),
    }
    described = datasets.Features(
        {name: datasets.Image() for name in files} | {"label": datasets.ClassLabel(names=[*"ab"])}
    )
    row = {name: {"bytes": file, "path": None} for name, file in files.items()} | {"label": 1}
    theirs = datasets.Dataset.from_list([row] * 2, described)
    if form == "saved":
        theirs.save_to_disk(inputs)
    elif form == "parquet":
        theirs.to_parquet(inputs / "a.parquet")
    info = convert(theirs if form == "object" else inputs).info
    found = through_tfds(info)[1]
    for name in files:
        assert np.squeeze(found[name]).tolist() == np.asarray(theirs[1][name]).tolist()
    spec = DataSource("from_data_dir", "train", info.data_dir, "*").spec
    assert (spec["photo"].orient, spec["mask"].meaning) == (True, "mask")
    assert spec["label"].class_names == ("a", "b")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_photos_stay_upright_and_other_datasets_keep_their_pixels(tmp_path, inputs, convert, kind):
    write(inputs / f"a.{kind}", file := saved(COLOURS, kind, orientation=6))
    info = convert().info
    assert decoded(info)[0]["image"].shape == (6, 4, 3)
    assert DataSource("made", "train", tmp_path / "out").spec["image"].orient
    if kind == "PNG":
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
        assert_same(decoded(info)[0]["image"], np.asarray(upright))
        assert_same(real_tfds.examples(info.data_dir, "train")[0]["image"], COLOURS)
        again = convert_dataset(info.data_dir, "again", tmp_path).info
        assert decoded(again)[0]["image"].shape == (6, 4, 3)
        other = write_dataset("other", {"train": [{"image": file}]}, {"image": f.Image()}, tmp_path)
        assert_same(decoded(other)[0]["image"], COLOURS)


def test_a_tfds_dataset_is_divided_anew_with_its_files_unchanged(tmp_path, convert):
    described = {
        "views": f.Sequence(f.Image(shape=(4, 6, 3))),
        "y": f.ClassLabel(names=[*"ab"]),
        "steps": f.Dataset({"x": f.Tensor((None, None), "int8", encoding="zlib")}),
    }
    file = saved(COLOURS, "JPEG")
    rows = [{"views": [file] * n, "y": n % 2, "steps": [{"x": [[n]]}] * 2} for n in range(4)]
    old = write_dataset("old", {"train": rows}, described, tmp_path, supervised_keys=("views", "y"))
    for given in (old.data_dir, tmp_path / "old"):
        new = convert(given, splits={"a": 50, "b": 50}).info
        assert (sizes(new), new.supervised_keys) == ({"a": 2, "b": 2}, ("views", "y"))
        assert repr(new.features) == repr(old.features)
        before, after = (sorted(records.iterate(x.splits["all"].filepaths)) for x in (old, new))
        assert before == after


def test_an_earlier_result_within_the_input_is_not_the_input(inputs):
    pictures(inputs, cat=2, dog=2)
    convert_dataset(inputs, "first", inputs)
    with pytest.warns(UserWarning, match="records are left out"):
        assert convert_dataset(inputs, "second", inputs).kind == "images"


def test_an_img2dataset_folder_keeps_its_images(inputs, convert):
    inputs.mkdir()
    with tarfile.open(inputs / "00000.tar", "w") as shard:
        for n in range(3):
            fields = {"png": png(n), "txt": b"t%d" % n, "json": json.dumps({"width": n}).encode()}
            for field, content in (fields | ({"depth.png": png(9)} if n else {})).items():
                member = tarfile.TarInfo(f"{n:09}.{field}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    pq.write_table(pa.table({"status": ["success"] * 3 + ["failed"]}), inputs / "00000.parquet")
    write(inputs / "00000_stats.json", '{"count": 4}')
    info = convert(shuffle=False).info
    found = [(x["png"][0][0][0], x["txt"], x["json"]["width"]) for x in through_tfds(info)]
    assert found == [(n, b"t%d" % n, n) for n in range(3)]
    assert column(info, "train", "depth.png") == [b"", png(9), png(9)]
    assert DataSource("from_data_dir", "train", info.data_dir).spec["depth.png"].orient


def test_boxes_masks_and_metadata_keep_their_meanings(tmp_path, convert):
    for folder in ("coco", "pairs/images", "captions"):
        for name in "ab":
            write(tmp_path / folder / f"{name}.png", saved(COLOURS))
    objects = {
        "images": [{"id": x, "file_name": f"{x}.png", "width": 6, "height": 4} for x in "ab"],
        "annotations": [{"image_id": "b", "category_id": 7, "bbox": [0, 1, 3, 2]}],
        "categories": [{"id": 7, "name": "cat"}],
    }
    write(tmp_path / "coco/_annotations.coco.json", json.dumps(objects))
    info = convert(tmp_path / "coco", shuffle=False).info
    assert [each["boxes"] for each in through_tfds(info)] == [[], [[0.25, 0, 0.75, 0.5]]]
    spec = DataSource("from_data_dir", "train", info.data_dir).spec
    assert (spec["boxes"].meaning, spec["labels"].class_names) == ("boxes", ("cat",))
    for name in "ab":
        write(tmp_path / f"pairs/masks/{name}.png", saved(GREY, palette=True))
    assert through_tfds(convert(tmp_path / "pairs").info)[0]["mask"] == GREY[..., None].tolist()
    write(tmp_path / "captions/metadata.csv", "file_name,label\na.png,5\nb.png,7\n")
    assert column(convert(tmp_path / "captions", shuffle=False).info, "train", "label") == [5, 7]


def test_a_batch_is_stored_as_its_examples_are_one_by_one(tmp_path, convert, monkeypatch):
    rng, size = np.random.default_rng(0), 300
    monkeypatch.setattr(_examples, "_BYTES_PER_READ", 20_000)
    monkeypatch.setattr(_write, "_BYTES_PER_SHARD", 100_000)

    def ragged(make):
        lengths = rng.integers(0, 4, size) ** 4
        return core.Ragged.from_row_lengths(make(lengths.sum()), lengths)

    columns = {
        "ints": ragged(
            lambda n: rng.integers(-(2**63), 2**63, (n, 2)) >> rng.integers(64, size=(n, 2))
        ),
        "floats": ragged(lambda n: rng.random(n, np.float32)),
        "words": ragged(
            lambda n: core.object_array([bytes(k**2) for k in rng.integers(20, size=n)])
        ),
        "doubles": ragged(rng.random),
        "deep": ragged(lambda n: core.Ragged.from_row_lengths(np.arange(2 * n), [2] * n)),
        "inner": {
            "flag": rng.random(size) > 0.5,
            "grid": rng.random((size, 3, 2)).transpose(0, 2, 1),
        },
    }
    info = convert(columns).info
    other = write_dataset("other", {"train": columns}, info.features, tmp_path, shuffle=True)
    assert info.splits["train"].shard_lengths == other.splits["train"].shard_lengths
    ours, theirs = ([*records.iterate(each.splits["train"].filepaths)] for each in (info, other))
    assert (ours == theirs, info.splits["train"].num_shards > 5) == (True, True)
    plain_ones = {key: columns[key] for key in ("ints", "floats", "words")}
    (path,) = convert(plain_ones, shuffle=False, num_shards=1).info.splits["train"].filepaths
    rows = [{key: leaf[n] for key, leaf in plain_ones.items()} for n in range(size)]
    assert [*records.iterate(path)] == [*map(records.encode_example, rows)]
