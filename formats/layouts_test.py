"""Folders of images and sounds give their splits, classes and annotations."""

import io
import json
import pickle
import tarfile

import numpy as np
import pytest
from PIL import Image, ImageOps

from feedline import core, formats, images
from feedline.adapters import AudioFolder, ImageFolder, TarSource
from feedline.pipeline import Loader, materialize
from feedline.tools.testing import assert_same, servers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def encoded(pixels, kind="PNG", orientation=1):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, exif=exif)
    return file.getvalue()


def write(root, *names, **contents):
    files = dict.fromkeys(names, encoded(np.zeros((4, 6), np.uint8))) | contents
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def load(path, split=None, **options):
    return formats.find(formats.Input(path), formats.FORMATS).source(split, **options)


def column(source, name):
    leaf = pickle.loads(pickle.dumps(source)).read(range(len(source)))[name]
    return leaf.to_list() if isinstance(leaf, core.Ragged) else leaf.tolist()


def coco(objects, categories=("cat", "dog"), size=(6, 4)):
    """Returns an annotation file, given each image's pairs of a category and a box."""
    ids = {"cat": 3, "dog": 17, "ant": 1}
    return json.dumps(
        {
            "images": [
                {"id": 90 - n, "file_name": name, "width": size[0], "height": size[1]}
                for n, name in enumerate(objects)
            ],
            "annotations": [
                {
                    "image_id": 90 - n,
                    "category_id": ids[kind],
                    "bbox": box,
                    "iscrowd": kind == "dog",
                }
                for n, own in reversed([*enumerate(objects.values())])
                for kind, box in own
            ],
            "categories": [{"id": ids[name], "name": name} for name in reversed(categories)],
        }
    )


@pytest.mark.parametrize("folder", ["{}", "zip/{}", "seg_{0}/seg_{0}", "{}/images"])
def test_sibling_splits_share_their_classes(tmp_path, folder):
    train, val = folder.format("train"), folder.format("val")
    write(tmp_path, *(f"{train}/{c}/1.png" for c in "abc"), *(f"{val}/{c}/1.png" for c in "ac"))
    write(tmp_path, f"{val}/b/notes.md")
    top = tmp_path / (val if "zip" in val else val.split("/")[0])
    for source in (load(tmp_path, "val"), load(top), ImageFolder(top)):
        assert (column(source, "label"), source.class_names) == ([0, 2], [*"abc"])
    with pytest.raises(core.ArgumentError, match="several splits: train, val"):
        ImageFolder(tmp_path)
    assert len(ImageFolder(tmp_path, class_names=[])) == 5


def test_a_neighbour_that_is_other_data_adds_no_class(tmp_path):
    write(tmp_path, "train/a/1.png", "train/z/1.png", "test/b/1.png")
    write(tmp_path, "mnist_val/a/1.png", "mnist_val/c/1.png")
    assert ImageFolder(tmp_path / "train").class_names == ["a", "z"]


@pytest.mark.parametrize("open_folder", [load, ImageFolder])
def test_a_folder_that_only_wraps_another_is_passed_through(tmp_path, open_folder):
    source = open_folder(write(tmp_path / "a", "zip/photos/cat/1.png", "zip/photos/dog/x/1.png"))
    assert (source.class_names, column(source, "label")) == (["cat", "dog"], [0, 1])
    assert column(source, "file_name") == [b"cat/1.png", b"dog/x/1.png"]
    assert open_folder(write(tmp_path / "b", "cat/1.png", "cat/x/1.png")).class_names == ["cat"]


def test_the_only_class_of_a_split_is_no_wrapper(tmp_path):
    write(tmp_path, "train/cat/x/1.png", "train/dog/x/1.png", "val/dog/x/1.png", "val/dog/y/1.png")
    write(tmp_path, "test/images/1.png")
    for source in (load(tmp_path, "val"), ImageFolder(tmp_path / "val")):
        assert (source.class_names, column(source, "label")) == (["cat", "dog"], [1, 1])
    assert column(load(tmp_path, "test"), "label") == [-1]


@pytest.mark.parametrize("suffix", ["pgm", "ppm", "tif", "TIFF", "jp2", "tga"])
def test_what_pillow_reads(tmp_path, suffix):
    pixels = np.arange(24, dtype=np.uint8).reshape(4, 6)
    Image.fromarray(pixels).save(tmp_path / f"1.{suffix}")
    source = load(tmp_path)
    assert source.spec["image"].orient
    assert_same(images.decode(source[0]["image"])[..., 0], pixels)


def test_a_subclass_with_its_own_read_has_its_own_spec(tmp_path):
    class Sizes(ImageFolder):
        def read(self, indices):
            return {"size": np.array([*map(len, super().read(indices)["image"])], np.int64)}

    assert [*core.spec_of(Sizes(write(tmp_path, "1.png")))] == ["size"]


def test_sounds_have_the_same_layouts(tmp_path):
    write(tmp_path, "train/_noise_/1.wav", "train/yes/1.FLAC", "test/yes/1.mp3")
    write(tmp_path, **{"test/metadata.csv": "file_name,said\nyes/1.mp3,yes\n"})
    source = load(tmp_path, "test")
    assert (source.spec["audio"].meaning, source[0]["said"], source[0]["label"]) == (
        "audio",
        b"yes",
        1,
    )
    assert AudioFolder(tmp_path / "train").class_names == ["_noise_", "yes"]


def test_metadata_gives_columns_and_words_in_names_give_no_splits(tmp_path):
    names = ["a train.png", "test tubes.png", "fig.png"]
    rows = [{"file_name": name, "text": name[:-4], "ids": [1] * len(name)} for name in names]
    write(tmp_path / "d", *names, **{"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    source = load(tmp_path / "d")
    assert column(source, "text") == [b"a train", b"fig", b"test tubes"]
    assert [*map(len, column(source, "ids"))] == [11, 7, 14]
    assert [*source.read([])] == [*source.spec] == ["image", "label", "file_name", "text", "ids"]
    assert source.fingerprint == ImageFolder(tmp_path / "d", annotations=False).fingerprint
    with servers.s3_server(tmp_path) as server:
        assert_same(load(f"{server.url}/d").read([2, 0]), source.read([2, 0]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_metadata_in_another_encoding(tmp_path, encoding):
    write(tmp_path, "é.png", **{"metadata.csv": "file_name,text\né.png,café".encode(encoding)})
    with pytest.raises(core.DataError, match="metadata.csv.*encoding="):
        load(tmp_path)
    for source in (load(tmp_path, encoding=encoding), ImageFolder(tmp_path, encoding=encoding)):
        assert column(source, "text") == ["café".encode()]


def test_the_classes_of_roboflow(tmp_path):
    for split, rows in {
        "train": "2.png, 0, 1\n1.png, 1, 0",
        "test": "1.png, 0, 1\n2.png, 1, 1",
    }.items():
        write(
            tmp_path / split, "1.png", "2.png", **{"_classes.csv": f"filename, ripe, raw\n{rows}\n"}
        )
    assert [column(load(tmp_path, "train"), name) for name in ("ripe", "raw")] == [[1, 0], [0, 1]]
    assert column(load(tmp_path, "all"), "ripe") == [1, 0, 0, 1]


def test_one_table_serves_all_splits_and_its_label_counts_only_without_classes(tmp_path):
    table = {"metadata.csv": "file_name,label\n./test/1.png,7\ntrain\\1.png,5\ntrain/gone.png,6\n"}
    write(tmp_path / "a", "train/1.png", "test/1.png", **table)
    assert column(load(tmp_path / "a", "all"), "label") == [5, 7]
    write(
        tmp_path / "b",
        "x/1.png",
        "y/2.png",
        **{"metadata.csv": "file_name,label\n1.png,7\n2.png,5\n"},
    )
    source = load(tmp_path / "b")
    assert (column(source, "label"), column(source, "metadata_label")) == ([0, 1], [7, 5])


def test_an_image_with_no_row_or_two_is_an_error_with_a_way_out(tmp_path):
    write(tmp_path, "1.png", "2.png", **{"metadata.csv": "file_name,n\n2.png,5\n"})
    with pytest.raises(core.DataError, match="such as 1.png, are not in .*annotations="):
        load(tmp_path)
    assert column(load(tmp_path, annotations=tmp_path / "metadata.csv"), "n") == [5]
    assert len(load(tmp_path, annotations=False)) == 2
    write(tmp_path, **{"metadata.csv": "file_name,n\n1.png,5\n2.png,6\n2.png,7\n"})
    with pytest.raises(core.DataError, match="2.png is listed twice"):
        load(tmp_path)


def test_changed_metadata_is_noticed(tmp_path):
    def source(value):
        return load(write(tmp_path, **{"metadata.csv": f"file_name,n\n1.png,{value}\n"}))

    write(tmp_path, "1.png")
    state = Loader(first := source(1), 1).state_dict(0)
    assert materialize(first)[0]["n"] == 1
    second = source(22)
    assert materialize(second)[0]["n"] == 22
    with pytest.raises(core.ArgumentError, match="has changed"):
        Loader(second, 1).load_state_dict(state)


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("{}", "{}/_annotations.coco.json"),
        ("{}2017", "annotations/instances_{}2017.json"),
        ("images/{}", "annotations/{}.json"),
        ("{}/data", "{}/labels.json"),
    ],
)
def test_coco_gives_boxes(tmp_path, folder, file):
    objects = {"2.png": [("dog", [3, 1, 3, 2]), ("cat", [0, 0, 9, 1])], "1.png": []}
    contents = {"val": coco(objects), "train": coco({"1.png": [("ant", [0, 0, 1, 1])]}, ["ant"])}
    names = [f"{folder.format('val')}/{n}.png" for n in (1, 2)] + [
        f"{folder.format('train')}/1.png"
    ]
    write(tmp_path, *names, **{file.format(split): text for split, text in contents.items()})
    write(tmp_path, **{"annotations/captions_val.json": '{"images": [], "annotations": []}'})
    source = load(tmp_path, "val")
    assert column(source, "boxes") == [[], [[0.25, 0.5, 0.75, 1], [0, 0, 0.25, 1]]]
    assert (column(source, "labels"), column(source, "is_crowd")) == (
        [[], [2, 1]],
        [[], [True, False]],
    )
    assert source.spec["labels"].class_names == ("ant", "cat", "dog")
    assert source.spec["boxes"] == core.Spec("float32", (None, 4), "boxes", ragged_rank=1)
    assert (source.class_names, column(load(tmp_path, "train"), "labels")) == ([], [[0]])


def test_splits_that_only_the_annotations_have_are_not_merged(tmp_path):
    lists = {
        f"annotations/{s}.json": coco({f"{s[0]}.png": [("cat", [0, 0, 1, 1])]})
        for s in ("train", "val")
    }
    write(tmp_path, "images/t.png", "images/v.png", **lists)
    with pytest.raises(core.DataError, match="train.json and .*val.json are for different splits"):
        load(tmp_path)
    assert len(load(tmp_path, annotations=tmp_path / "annotations/val.json")) == 1


def test_a_broken_coco_file_is_named(tmp_path):
    text = coco({"1.png": [("cat", [0, 0, 1])]})
    with pytest.raises(core.DataError, match="coco.json is not a valid COCO file"):
        ImageFolder(write(tmp_path, "1.png", **{"coco.json": text}))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/images/{}.jpg", "{}/masks/{}.png"),
        ("images/{}/{}.jpg", "annotations/{}/{}.png"),
        ("{}/{}.jpg", "{}_masks/{}_mask.gif"),
        ("{}/a.rf.{}.jpg", "{}/a.rf.{}_mask.png"),
        ("{}/VOC/JPEGImages/{}.jpg", "{}/VOC/SegmentationClass/{}.png"),
        ("{}/img/img_{}.jpg", "{}/gt/mask_{}.png"),
        ("{}/JPEGImages/{}.jpg", "{}/SegmentationClass/{}.png"),
    ],
)
def test_a_folder_of_masks_gives_masks(tmp_path, image, mask):
    pairs = [("train", 1), ("train", 2), ("val", 1)]
    masks = {mask.format(*pair): str(pair) for pair in pairs[1:]}
    write(tmp_path, *(image.format(*pair) for pair in pairs), **masks)
    source = load(tmp_path, "all")
    assert column(source, "mask") == [b"", b"('train', 2)", b"('val', 1)"]
    assert (source.spec["mask"].meaning, column(source, "label")) == ("mask", [-1] * 3)


def test_an_image_may_be_named_like_the_mask_of_another(tmp_path):
    source = load(write(tmp_path, "cat.png", "face.png", "face_mask.png", "gas_mask.png"))
    assert (len(source), "mask" in source.spec) == (4, False)


def test_masks_that_pair_with_no_image_are_no_class(tmp_path):
    with pytest.raises(core.DataError, match="images and masks do not pair up"):
        load(write(tmp_path, "images/1.jpg", "masks/1_L.png"))


@pytest.mark.parametrize("classes", [("mask", "no_mask"), ("face", "face_mask"), ("label", "logo")])
def test_a_class_may_be_named_mask(tmp_path, classes):
    source = load(write(tmp_path, *(f"{name}/1.png" for name in classes)))
    assert (source.class_names, "mask" in source.spec) == ([*classes], False)


@pytest.mark.parametrize(
    ("orientation", "drawn"),
    [*((n, "upright") for n in range(1, 9)), *((n, "stored") for n in range(5, 9))],
)
def test_boxes_and_masks_lie_on_the_upright_photo(tmp_path, orientation, drawn):
    stored = np.zeros((8, 16), np.uint8)
    stored[1:3, 2:7] = 255
    photo = encoded(stored, "PNG", orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(photo))))

    def box_of(pixels):
        return Image.fromarray(pixels).getbbox()

    left, top, right, bottom = box_of(seen := stored if drawn == "stored" else upright)
    objects = {"1.png": [("cat", [left, top, right - left, bottom - top])]}
    files = {"images/1.png": photo, "masks/1.png": encoded(seen)}
    source = load(
        write(tmp_path / "d", **files, **{"coco.json": coco(objects, size=seen.shape[::-1])})
    )
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "d/images/1.png", "1.png")
        archive.add(tmp_path / "d/masks/1.png", "1.seg.png")
    for _ in range(2):
        ((ymin, xmin, ymax, xmax),) = source[0]["boxes"] * (upright.shape * 2)
        assert (xmin, ymin, xmax, ymax) == box_of(upright)
    for mask in (source[0]["mask"], TarSource(tmp_path / "a.tar")[0]["seg.png"]):
        assert_same(np.asarray(Image.open(io.BytesIO(mask))), upright)


def test_captions_and_tables_beside_the_data_do_not_take_its_place(tmp_path):
    write(tmp_path / "a", "1.png", **{"1.txt": "one", "1.json": "{}"})
    assert isinstance(load(tmp_path / "a"), ImageFolder)
    write(tmp_path / "b", "00000.parquet", "00000_stats.json")
    with tarfile.open(tmp_path / "b/00000.tar", "w") as archive:
        archive.add(tmp_path / "a/1.png", "1.png")
    assert isinstance(load(tmp_path / "b"), TarSource)


@pytest.mark.parametrize(("table", "folder"), [("a/metadata.csv", ""), ("metadata.csv", "a/")])
def test_the_row_of_a_deleted_image_goes_to_no_other_of_its_name(tmp_path, table, folder):
    rows = {table: f"file_name,n\n{folder}1.png,1\n{folder}2.png,9\n"}
    write(tmp_path, "a/1.png", "b/2.png", **rows)
    with pytest.raises(core.DataError, match="such as b/2.png, are not in"):
        load(tmp_path)
    write(tmp_path, **{"b/metadata.csv": "file_name,n\n2.png,2\n"})
    assert column(load(tmp_path), "n") == [1, 2]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,n\n1.jpg,1\n"),
        ("metadata.csv", "id,n\n1.png,1\n"),
        ("coco.json", coco({"1.jpg": [("cat", [0, 0, 1, 1])]})),
    ],
)
def test_annotations_that_list_no_file_are_not_left_out_silently(tmp_path, name, text):
    with pytest.warns(UserWarning, match=f"{name} is left out"):
        assert [*load(write(tmp_path, "1.png", **{name: text})).spec][-1] == "file_name"


def test_the_names_of_classes_may_be_numbers(tmp_path):
    source = load(write(tmp_path, "1.png", **{"_classes.csv": "filename, 0, 1\n1.png, 0, 1\n"}))
    assert (source[0]["0"], source[0]["1"]) == (0, 1)


def test_file_name_is_the_key_even_after_a_column_filename(tmp_path):
    source = load(write(tmp_path, "1.png", **{"metadata.csv": "filename,file_name\nraw,1.png\n"}))
    assert column(source, "filename") == [b"raw"]


def test_a_test_split_may_lack_a_column(tmp_path):
    write(tmp_path / "train", "1.png", **{"metadata.csv": "file_name,n,kind\n1.png,1,7\n"})
    write(tmp_path / "test", "1.png", **{"metadata.csv": "file_name,n\n1.png,2\n"})
    assert (load(tmp_path, "train")[0]["kind"], load(tmp_path, "test")[0]["n"]) == (7, 2)
