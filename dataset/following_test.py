"""Boxes, masks and keypoints move with their image."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import feedline as fl
from feedline import core, images, records
from feedline.preprocessing import preprocess
from feedline.tfds_source import features as f
from feedline.tfds_source import write_dataset
from feedline.tools.testing import assert_same

HEIGHT, WIDTH = 120, 160
BOXES = np.float32([[0.1, 0.05, 0.4, 0.3], [0.6, 0.7, 0.95, 0.9]])
FOLLOW = "follow(boxes='boxes', masks='mask', keypoints='points', map='map')"
UPRIGHT = [
    "flip_lr",
    "flip_ud",
    "resize((150, 130))",
    "resize_small(140, like='torchvision')",
    "inception_crop((140, 150), 50)",
    "random_resized_crop(150, (0.5, 1), like='torchvision')",
    "pad_if_smaller(170, where='both')|random_crop(140)",
    "central_crop",
    "letterbox((150, 170), where='before')",
    "scale_jitter(150, (0.8, 1.5))",
    "random_zoom",
    "central_zoom(0.7)",
    "maybe(0.5, ssd_crop(), resize(150))",
]
# These also recolour, so the image itself no longer shows where the objects are.
WARPS = ["randaug(2, 3)", "timm_randaug('rand-m5-n3-p1')", "trivial_augment"]


def drawn(boxes=BOXES, size=(HEIGHT, WIDTH)):
    mask = np.zeros(size, np.uint8)
    for number, box in enumerate(np.rint(boxes * (size * 2)).astype(int), 1):
        mask[box[0] : box[2], box[1] : box[3]] = number
    return mask


def scene(rows=8):
    """Each object is one channel of the image, one number in the mask, and has its middle as a keypoint."""
    image = np.uint8(255 * (drawn()[..., None] == [1, 2, 3]))
    return {
        "image": np.stack([image] * rows),
        "mask": np.stack([drawn()] * rows),
        "boxes": core.Ragged.from_row_lengths(np.tile(BOXES, (rows, 1)), [2] * rows),
        "labels": core.Ragged.from_row_lengths([1, 2] * rows, [2] * rows),
        "points": np.stack([(BOXES[:, :2] + BOXES[:, 2:]) / 2] * rows),
    }


def extent(mask):
    ys, xs = np.nonzero(mask)
    return np.array([ys.min(), xs.min(), ys.max() + 1, xs.max() + 1])


def png(array, palette=False):
    image = Image.fromarray(array)
    if palette:
        image.putpalette([*range(255, -1, -1)] * 3)
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def assert_aligned(mask, boxes, labels, *, is_tight=True, slack=3):
    for box, label in zip(boxes, labels, strict=True):
        edges = box * (mask.shape[:2] * 2)
        if (mask == label).any():
            beyond = (extent((mask == label).reshape(mask.shape[:2])) - edges) * [-1, -1, 1, 1]
            assert (np.abs(beyond) if is_tight else beyond).max() <= slack
        elif is_tight:
            assert (edges[2:] - edges[:2]).min() <= slack


@settings(max_examples=150)
@given(st.lists(st.sampled_from(UPRIGHT + WARPS), min_size=1, max_size=4), st.integers(0, 99))
def test_labels_stay_aligned_through_any_chain(chain, seed):
    found = preprocess(FOLLOW, *chain)(scene(), seed=seed)
    unfused = preprocess(FOLLOW, *chain, fuse=False)(scene(), seed=seed)
    np.testing.assert_allclose(found["map"], unfused.pop("map"), atol=1e-4)
    assert_same({key: found[key] for key in unfused}, unfused)
    is_upright = not {*chain} & {*WARPS}
    for row, (image, mask) in enumerate(zip(found["image"], found["mask"], strict=True)):
        assert (mask.shape, mask.dtype) == (image.shape[:2], np.uint8)
        assert {*mask.flat} <= {0, 1, 2}
        zoom = max(1, np.abs(found["map"][row, :2, :2]).sum(1).max())
        slack = zoom * (len(chain) + 1)
        assert_aligned(
            mask, found["boxes"][row], found["labels"][row], is_tight=is_upright, slack=slack
        )
        for label, point in enumerate(found["points"][row], 1):
            if "ssd" not in str(chain) and (mask == label).sum() > slack * sum(mask.shape):
                assert label in found["labels"][row]
            if not np.isnan(point).any():
                y, x = (BOXES[label - 1, :2] + BOXES[label - 1, 2:]) / 2 * (HEIGHT, WIDTH)
                np.testing.assert_allclose(
                    (found["map"][row] @ [x, y, 1])[1::-1], point * mask.shape, atol=0.01
                )
            if is_upright and (mask == label).any() and (image[..., label - 1] > 127).any():
                assert (
                    np.abs(extent(mask == label) - extent(image[..., label - 1] > 127)).max()
                    <= slack
                )


@pytest.mark.parametrize(
    "step", ["randaug(1, 4)", "timm_randaug('rand-m7-n1-p1')", "trivial_augment"]
)
def test_a_warp_moves_the_mask_as_it_moves_the_pixels(step):
    found = preprocess(FOLLOW, step)(batch := scene(300), seed=0)
    moved = np.abs(found["map"] - np.eye(3)).max((1, 2)) > 1e-6
    assert 60 < moved.sum() < 150
    assert_same(found["mask"][~moved], batch["mask"][~moved])
    differ = (found["image"][moved, ..., :2] > 200) != (found["mask"][moved, ..., None] == [1, 2])
    assert differ.sum((1, 2, 3)).max() < (200 if "timm" in step else 10)


def test_an_object_that_leaves_goes_from_every_list():
    batch = scene(1) | {
        "names": core.Ragged(np.array([b"a", b"b"], object), [0, 2]),
        "unset": core.Ragged(np.zeros(0), [0, 0]),
        "parts": core.Ragged(np.stack([drawn() == 1, drawn() == 2]), [0, 2]),
        "points": core.Ragged(
            np.float32([[[0.3, 0.2, 2], [0.1, 0.1, 2]], [[0.9, 0.9, 2]] * 2]), [0, 2]
        ),
        "whole": BOXES[1:],
    }
    steps = "follow(['boxes', 'whole'], ['mask', 'parts'], 'points')"
    found = preprocess(steps, "central_crop((60, 160))")(batch)
    assert found["labels"].to_list() == [[1, 2]]
    np.testing.assert_allclose(
        found["boxes"][0], [[0, 0.05, 0.3, 0.3], [0.7, 0.7, 1, 0.9]], atol=1e-6
    )
    np.testing.assert_allclose(
        found["points"][0][0], [[0.1, 0.2, 2], [np.nan, np.nan, 0]], atol=1e-6
    )

    found = preprocess(steps, "pad_if_smaller((120, 320), where='before')|central_crop(120)")(batch)
    assert [found[key].to_list() for key in ("labels", "names", "unset")] == [[[1]], [[b"a"]], [[]]]
    assert (found["parts"].dtype, len(found["points"][0])) == (bool, 1)
    assert_same(found["parts"][0], found["mask"] == 1)
    assert not found["whole"].any()


def test_a_mirror_exchanges_left_and_right_keypoints():
    batch = {"image": scene()["image"], "points": np.float32([[[0.1, 0.2], [0.3, 0.6]]] * 8)}
    found = preprocess("follow(keypoints='points', flip_order=[1, 0])|flip_lr")(batch, seed=0)
    flipped = (found["image"] != batch["image"]).any((1, 2, 3))
    assert 0 < flipped.sum() < 8
    expected = np.where(flipped[:, None, None], [[0.3, 0.4], [0.1, 0.8]], batch["points"])
    np.testing.assert_allclose(found["points"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (png(drawn(), palette=True), drawn()),
        (png(drawn().astype(np.uint16) * 1000), drawn().astype(np.uint16) * 1000),
        (drawn().astype(np.int64) - 5, drawn().astype(np.int64) - 5),
        (np.float32(drawn())[..., None], np.float32(drawn())[..., None]),
        (drawn()[::2, ::2], drawn()[::2, ::2].repeat(2, 0).repeat(2, 1)),
        (b"", 0 * drawn()),
    ],
    ids=["palette", "16 bits", "int64", "a channel", "half the size", "none"],
)
def test_a_mask_keeps_its_numbers_and_is_padded_with_its_fill(mask, expected):
    batch = {"image": scene(1)["image"], "mask": core.object_array([mask])}
    (found,) = preprocess("follow(masks='mask', mask_fill=255)|pad_if_smaller(130)")(batch)["mask"]
    assert_same(found[:HEIGHT], expected)
    assert (found[HEIGHT:] == 255).all()


@pytest.mark.parametrize("last", ["", "channels_first"])
def test_a_mask_gets_the_size_of_an_image_that_has_not_moved(last):
    masks = core.object_array([b"", png(drawn()[::2, ::2])] * 4)
    batch = {"image": scene()["image"], "mask": masks}
    found = preprocess("follow(masks='mask')|flip_lr", last)(batch, seed=0)
    assert found["mask"].shape == (8, HEIGHT, WIDTH)


@pytest.mark.parametrize("seen", [[True, False], [False, False]])
def test_the_mask_of_an_absent_image_is_its_fill(seen):
    steps = "follow('boxes', 'mask', mask_fill=9)|resize(10, present='seen')"
    found = preprocess(steps)(scene(2) | {"seen": np.array(seen)})
    assert found["mask"].shape == (2, 10, 10)
    assert (found["mask"][1] == 9).all()
    np.testing.assert_allclose(found["boxes"][1], BOXES)


def test_each_frame_of_a_video_may_have_a_mask():
    video = scene(6)["image"].reshape(2, 3, HEIGHT, WIDTH, 3)
    steps = preprocess("follow(masks='mask')|random_crop(90)|flip_lr")
    found = steps({"image": video, "mask": video[..., :1]}, seed=0)
    assert_same(found["mask"], found["image"][..., :1])


def test_an_empty_batch_has_one_mask_for_each_row():
    found = preprocess(f"{FOLLOW}|flip_lr")({k: x[:0] for k, x in scene().items()}, seed=0)
    assert isinstance(found["mask"], np.ndarray)
    assert found["mask"].ndim == 3


def test_a_letterbox_gives_its_scale():
    batch = {
        "image": core.object_array([np.ones((h, w, 3), np.uint8) for h, w in [(50, 200), (33, 10)]])
    }
    found = preprocess("flip_lr|letterbox(100, 7)")(batch, seed=0)
    assert_same(found["scale"], np.float32([[0.5, 0.5], [100 / 33, 3]]))
    assert [extent(each[..., 0] == 1).tolist() for each in found["image"]] == [
        [0, 0, 25, 100],
        [0, 0, 100, 30],
    ]
    assert {*found["image"].flat} == {1, 7}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    features = {
        "image": f.Image(),
        "mask": f.LabeledImage(labels=3, shape=(None, None, 1)),
        "objects": f.Sequence({"bbox": f.BBoxFeature(), "label": f.ClassLabel(num_classes=3)}),
        "tags": f.Sequence("int64"),
    }
    objects = {"bbox": BOXES, "label": [1, 2]}
    row = {"image": scene(1)["image"][0], "mask": drawn(), "objects": objects, "tags": [7, 8]}
    write_dataset("d", {"train": [row] * 32}, features, folder := tmp_path_factory.mktemp("tfds"))
    return lambda *encoded: fl.load("d", "train", data_dir=folder, skip_decode=["image", *encoded])


@pytest.mark.parametrize(
    ("encoded", "steps"),
    [
        ([], "decode|inception_crop(100, 20, 40)|flip_lr"),
        (["mask"], "decode|inception_crop(100, 20, 40)|flip_lr"),
        (
            ["mask"],
            "decode|inception_crop(100, 20, 40)|lower(key='tfds_id')|flip_lr|decode(1, key='mask')",
        ),
        ([], "decode|inception_crop(100, 20, 40, key=['image', 'mask'])|flip_lr"),
        ([], "decode(outkey='x')|inception_crop(100, 20, 40, key='x')|copy('x', 'image')"),
    ],
)
def test_what_the_spec_marks_follows_by_default(prepared, encoded, steps):
    found = prepared(*encoded).loader(32, transform=steps).batch_at(0)
    assert found["tags"].to_list() == [[7, 8]] * 32
    assert len(found["objects"]["label"].values) < 64
    assert {*found["mask"].flat} == {0, 1, 2}
    assert (
        (found["image"][..., 0] > 127) != (found["mask"].reshape(32, 100, 100) == 1)
    ).mean() < 0.01
    for row, mask in enumerate(found["mask"]):
        assert_aligned(mask, found["objects"]["bbox"][row], found["objects"]["label"][row])


@pytest.mark.parametrize("kept", ["", "keep('image', 'boxes', 'hot', 'ids')"])
def test_copies_of_labels_follow_too(prepared, kept):
    copies = "copy('objects/bbox', 'boxes')|copy('mask', 'ids')|copy('objects/label', 'hot')"
    made = "onehot(3, key='hot', multi=False)"
    crop = "decode|inception_crop(100, 20, 40)"
    found = prepared().loader(32, transform=[copies, made, kept, crop]).batch_at(0)
    expected = prepared().loader(32, transform=[crop, copies, made, kept]).batch_at(0)
    assert_same(found, expected)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    "steps",
    [
        "decode(1, inkey='mask', outkey='ids')|decode|central_crop(90)|resize(70)",
        "decode|central_crop(90)|decode(1, inkey='mask', outkey='ids')|resize(70)",
        "decode|central_crop(90)|resize(70)|decode(1, inkey='mask', outkey='ids')"
        "|central_crop(90, key='ids')|resize(70, key='ids')",
    ],
)
def test_a_mask_that_is_decoded_to_another_key_is_still_a_mask(prepared, steps, fuse):
    found = prepared("mask").loader(2, transform=preprocess(steps, fuse=fuse)).batch_at(0)
    expected = prepared().loader(2, transform="decode|central_crop(90)|resize(70)").batch_at(0)
    assert_same(found["ids"], expected["mask"])


def test_labels_follow_an_image_that_a_map_has_decoded(prepared):
    found = prepared().map("decode").loader(8, transform="random_crop(90)").batch_at(0)
    assert_same(found, prepared().loader(8, transform="decode|random_crop(90)").batch_at(0))


@pytest.mark.parametrize("method", ["map", "materialize"])
def test_labels_that_a_map_has_moved_still_follow(prepared, method):
    first = "decode|central_crop(110)|resize(100)"
    found = getattr(prepared(), method)(first).loader(8, transform="random_crop(60)").batch_at(0)
    assert_same(found, prepared().loader(8, transform=f"{first}|random_crop(60)").batch_at(0))


def test_boxes_follow_the_one_of_several_images_that_is_named_image(tmp_path):
    features = {"image": f.Image(), "depth": f.Image(), "bbox": f.Sequence(f.BBoxFeature())}
    row = {"image": scene(1)["image"][0], "depth": scene(1)["image"][0], "bbox": BOXES}
    write_dataset("d", {"train": [row]}, features, tmp_path)
    found = fl.load("d", "train", data_dir=tmp_path).loader(
        1, transform="decode|pad_if_smaller(240)"
    )
    np.testing.assert_allclose(found.batch_at(0)["bbox"][0][:, 0], BOXES[:, 0] / 2)


def test_a_mask_without_its_image_is_not_interpolated(prepared):
    def made(method):
        steps = f"keep('mask')|resize(333, {method!r}, key='mask')"
        return prepared().loader(1, transform=steps).batch_at(0)

    assert_same(made("bilinear"), made("nearest"))


def test_a_single_box_in_four_numbers_follows(tmp_path):
    edges = zip(("ymin", "xmin", "ymax", "xmax"), BOXES[0], strict=True)
    example = {f"image/object/bbox/{edge}": [value] for edge, value in edges}
    with records.Writer(path := tmp_path / "train.record") as writer:
        writer.write(records.encode_example(example | {"image/encoded": png(drawn())}))
    steps = (
        "decode(inkey='image/encoded', outkey='image')|drop('image/encoded')|pad_if_smaller(240)"
    )
    found = fl.load(path).loader(1, transform=steps).batch_at(0)
    np.testing.assert_allclose(found["image/object/bbox/ymax"], [0.2])


def test_labels_that_the_steps_handle_or_remove_are_left_alone(prepared):
    def made(steps):
        return prepared().loader(4, transform=f"decode|{steps}").batch_at(0)

    crop = "resize_small(60, key={0!r})|central_crop(40, key={0!r})"
    by_hand = made(f"{crop.format('image')}|{crop.format('mask')}")
    assert_same(by_hand, made(crop.format("image")))
    assert_same(made("follow(boxes=[], masks=[])|central_crop(9)")["objects"], made("")["objects"])
    assert len(made("views(2, flip_lr())|keep('image')")["image"]) == 2


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("views(2, flip_lr())", "cannot move 'objects/bbox'"),
        ("random_zoom(key=['image', 'mask'])", "mix a mask's classes"),
        ("flip_lr(outkey='a')|flip_lr(outkey='b')", r"any of \['a', 'b'\]"),
        ("follow(per_object='image')|flip_lr", "'image' does not have an item for each box"),
        ("follow(boxes='bbox')|flip_lr", "no key 'bbox'"),
        ("follow(image='imag')|flip_lr", "no key 'imag'"),
        ("flip_lr|resize(30, key='mask')", "'mask' would not follow"),
        ("follow(boxes=[])|ssd_crop", "needs boxes"),
        ("convert_boxes('yxyx', 'xyxy', key='objects/bbox')|flip_lr", "would not follow flip_lr"),
        ("convert_boxes('yxyx', 'yxyx_pixels', key='objects/bbox')|follow()|flip_lr", "fractions"),
        ("follow(masks='mask')|resize((9, 90), key='mask')|flip_lr|resize(5)", "mask is 9 by 90"),
    ],
)
def test_what_cannot_follow_is_an_error(prepared, steps, message):
    with pytest.raises(core.FeedlineError, match=message):
        prepared().loader(4, transform=f"decode|{steps}").batch_at(0)


@pytest.mark.parametrize(
    "decode",
    [
        "decode(inkey='image/encoded', outkey='pixels')",
        "decode(inkey='image/encoded', outkey='image')|copy('image', 'pixels')",
        "copy('image/encoded', 'image')|decode(outkey='pixels')",
    ],
)
def test_the_object_detection_apis_records_follow_by_default(tmp_path, decode):
    edges = zip(("ymin", "xmin", "ymax", "xmax"), BOXES.T, strict=True)
    example = {f"image/object/bbox/{edge}": values for edge, values in edges} | {
        "image/encoded": images.encode_image(scene(1)["image"][0], "jpeg"),
        "image/object/class/label": [1, 2],
        "image/object/mask": [png(np.uint8(drawn() == n) * n) for n in (1, 2)],
        "image/object/difficult": np.zeros(0, np.int64),
    }
    empty = {key: value if key == "image/encoded" else value[:0] for key, value in example.items()}
    empty["image/object/class/label"] = np.zeros(0, np.int64)
    del empty["image/object/mask"]
    with records.Writer(path := tmp_path / "train.record") as writer:
        for each in [empty, *[example] * 31]:
            writer.write(records.encode_example(each))
    steps = (
        f"{decode}|ssd_crop(key='pixels')|flip_lr(key='pixels')"
        "|resize(150, key='pixels')|convert_boxes('yxyx', 'yxyx', inkey='image/object/bbox')"
    )
    loader = fl.load(path).loader(32, transform=steps)
    found = loader.batch_at(0)
    assert {*found["boxes"].row_lengths()} == {0, 1, 2}
    for row, masks in enumerate(found["image/object/mask"]):
        labels = found["image/object/class/label"][row]
        assert_aligned(masks.sum(0), found["boxes"][row], labels, slack=4)
    assert fl.load(path).loader(1, transform=steps).batch_at(0)["image/object/mask"].shape == (
        1,
        None,
        150,
        150,
    )


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("xyxy", [0.05, 0.1, 0.3, 0.4]),
        ("cxcywh", [0.175, 0.25, 0.25, 0.3]),
        ("xywh_pixels", [8, 12, 40, 36]),
        ("yxyx_pixels", [12, 8, 48, 48]),
    ],
)
def test_boxes_convert_to_other_formats_and_back(target, expected):
    batch = scene(2)
    found = preprocess(f"convert_boxes('yxyx', {target!r})")(batch)
    np.testing.assert_allclose(found["boxes"][1][0], expected, rtol=1e-6)
    found["image"] = np.array([*map(png, batch["image"])], object)
    back = preprocess(f"convert_boxes({target!r}, 'yxyx')")(found)
    np.testing.assert_allclose(back["boxes"].values, batch["boxes"].values, rtol=1e-6)


def test_sixteen_bits_of_depth_survive():
    depth = np.arange(12, dtype=np.uint16).reshape(3, 4) * 5000
    batch = {"image": np.array([png(depth), b""], object), "seen": np.array([True, False])}
    found = preprocess("decode(1, dtype='uint16', present='seen')|central_crop((3, 2))")(batch)
    assert_same(found["image"][..., 0], np.stack([depth[:, 1:3], 0 * depth[:, 1:3]]))
