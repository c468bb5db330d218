"""The steps of big_vision's PaliGemma and UViM, against TensorFlow's ops and SentencePiece."""

import io
import pickle

import fsspec
import numpy as np
import pytest
import sentencepiece
from scipy import stats

from feedline import core, preprocessing
from feedline.core import batches
from feedline.preprocessing import preprocess
from feedline.tools.testing.oracle import tf

SENTENCES = ["the cat sat on the mat", "a dog and a cat"]
TEXTS = core.object_array([b"cat", b"", b"The cat sat on the mat"])
LENGTHS = [1, 0, 5, 3]


def pixels(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def lists(values):
    return core.Ragged.from_row_lengths(values, LENGTHS)


def plain(leaf):
    return [row.tolist() for row in leaf]


def trained(path, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES * 9),
        model_writer=model,
        vocab_size=30,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.fixture
def gemma(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_TOKENIZERS", str(tmp_path))
    return trained(tmp_path / "gemma.model", pad_id=3, control_symbols=["<loc0001>"])


@pytest.mark.parametrize("model", ["gemma", "gemma()", "sp('gemma')"])
def test_tok_gives_sentencepieces_tokens(gemma, model):
    def tokens(**options):
        found = preprocess(preprocessing.tok(model, key="x", **options))({"x": TEXTS})["x"]
        assert found.dtype == np.int32
        return plain(found)

    short, _, long = whole = [gemma.encode(text) for text in TEXTS]
    assert tokens() == whole
    assert tokens(bos="yes", eos="yes") == [[1, *each, 2] for each in whole]
    assert tokens(length=6, eos="yes") == [[*short, 2, 3, 3, 3, 3][:6], [2, *[3] * 5], long[:6]]
    assert tokens(length=4, eos="sticky")[2] == [*long[:3], 2]
    assert tokens(text="cat", bos="yes") == [[1, *short]] * 3


def test_token_sets_are_appended_in_order_and_keep_an_existing_id(gemma):
    step = preprocessing.tok("gemma(tokensets=('seg', 'loc', 'seg'))", key="x")
    batch = {"x": ["<loc0000><loc0001><loc1023><seg000><seg127>"]}
    size, existing = gemma.vocab_size(), gemma.piece_to_id("<loc0001>")
    found = pickle.loads(pickle.dumps(preprocess(step)))(batch)["x"][0]
    assert found[-5:].tolist() == [size, existing, size + 1022, size + 1023, size + 1150]
    assert preprocess("tok('gemma', key='x')")(batch)["x"][0].max() < size


def test_paligemmas_training_text(gemma):
    found = preprocess(
        "tok('gemma', key='prefix', bos='yes')|tok('gemma', key='sep', text='a')"
        "|tok('gemma', key='suffix', eos='yes')"
        "|masked_concat(['prefix', 'sep', 'suffix'], mask_ar=[0, 0, 1])"
        "|tolen(40, pad_value=[0, 1], key=['text', 'mask_ar'])"
    )({"prefix": TEXTS, "suffix": TEXTS[::-1]})
    for row, (prefix, suffix) in enumerate(zip(TEXTS, TEXTS[::-1], strict=True)):
        given = [1, *gemma.encode(prefix), *gemma.encode("a")]
        assert found["text"][row].tolist() == [*given, *gemma.encode(suffix), 2, *[0] * 40][:40]
        assert found["mask_ar"][row].tolist() == [0] * len(given) + [1] * (40 - len(given))


@pytest.mark.parametrize(
    ("values", "fill"),
    [
        (np.arange(9, dtype=np.int32), -1),
        (pixels(9, 4, dtype=np.float32), 0.5),
        (pixels(9, 2, 3), 255),
        (core.object_array([b"%d\0" % n for n in range(9)]), "none"),
    ],
)
def test_tolen_cuts_and_pads_any_items(values, fill):
    rows = tf.RaggedTensor.from_row_lengths(values, LENGTHS)
    expected = rows.to_tensor(fill).numpy()[:, :3]
    for sticky in (False, True):
        step = preprocessing.tolen(3, sticky_end=sticky, pad_value=fill, key="x")
        found = preprocess(step)({"x": lists(values)})["x"]
        np.testing.assert_array_equal(found, expected, strict=True)
        expected[2, -1] = values[5]


def test_tolen_takes_a_dict_of_lists_and_a_pad_key():
    batch = {"objects": {"id": lists(np.arange(9)), "box": lists(np.ones((9, 4)))}}
    for pad in (np.arange(4) - 9, np.arange(4)[:, None] + [-9, 0]):
        found = preprocess("tolen(2, pad_key='pad', key='objects')")(batch | {"pad": pad})[
            "objects"
        ]
        assert found["id"].tolist() == [[0, -9], [-8, -8], [1, 2], [6, 7]]
        assert found["box"][0].tolist() == [[1] * 4, [-9] * 4]
    assert preprocess("tolen(None, key='objects')")(batch) == batch


def test_tolen_takes_items_that_differ_in_shape():
    step = preprocess("tolen(2, pad_value=9, key='x')")
    masks = [pixels(1, 2, 3), pixels(3, 4, 5), pixels(0, 1, 1)]
    found = step({"x": core.object_array(masks)})["x"]
    assert plain(found) == [[*plain(masks[0]), [[9] * 3] * 2], plain(masks[1][:2]), [[[9]]] * 2]
    polygons = core.Ragged(core.Ragged(np.arange(5), [0, 1, 3, 4, 5]), [0, 1, 4])
    assert [*map(plain, step({"x": polygons})["x"])] == [[[0], []], [[1, 2], [3]]]


@pytest.mark.parametrize("first", [lists(pixels(9, 2)), pixels(4, 3, 2)])
def test_masked_concat(first):
    batch = {"a": first, "b": pixels(4, 1, 2)}
    found = preprocess("masked_concat(['a', 'b'], 'a', b=[0, 7], c=[1, 0.5], d=[True, False])")(
        batch
    )
    assert {type(leaf) for leaf in found.values()} == {type(first)}
    for row in range(4):
        parts = [batch[key][row] for key in "ab"]
        np.testing.assert_array_equal(found["a"][row], tf.concat(parts, 0).numpy(), strict=True)
        for key, values in {"b": [0, 7], "c": [1.0, 0.5], "d": [True, False]}.items():
            mask = tf.concat([tf.fill(x.shape, v) for x, v in zip(parts, values, strict=True)], 0)
            np.testing.assert_array_equal(found[key][row], mask.numpy(), strict=True)


def test_strjoin_getidx_and_strong_hash():
    words = lists(core.object_array([f"é{n}".encode() for n in range(9)]))
    joined = preprocess("strjoin(', ', key='x')")
    expected = tf.strings.reduce_join(tf.ragged.constant(plain(words)), 1, separator=", ")
    assert joined({"x": words})["x"].tolist() == expected.numpy().tolist()
    assert joined({"x": TEXTS})["x"].tolist() == TEXTS.tolist()
    found = preprocess("getidx('x', 'i', 'y')")({"x": words[[0, 2, 3]], "i": np.int8([0, 3, -1])})
    assert found["y"].tolist() == words.values[[0, 4, 8]].tolist()
    key = [3714561454027272724, 8800639020734831960]
    hashes = tf.strings.to_hash_bucket_strong(TEXTS, 2**63 - 1, key).numpy()
    found = preprocess("strong_hash")({"tfds_id": TEXTS})["tfds_id"]
    np.testing.assert_array_equal(found, hashes, strict=True)


def test_an_image_and_its_labels_get_the_same_flip_and_box():
    sizes = [(20 + n, 50 - n) for n in range(16)]
    batch = {
        "image": core.object_array([pixels(*size, 3) for size in sizes]),
        "labels": core.object_array([pixels(*size, 2, dtype=np.int32) for size in sizes]),
    }
    found = preprocess(
        "randu('fliplr')|det_fliplr|det_fliplr(key='labels')|inception_box|crop_box|crop_box(key='labels')"
    )(batch, seed=1)
    assert 0 < (found["fliplr"] > 0.5).sum() < 16
    for row, size in enumerate(sizes):
        begin, extent = (
            tf.cast(x[row] * tf.constant(size, "float32"), "int32") for x in found["box"]
        )
        for key, leaf in batch.items():
            image = tf.image.flip_left_right(leaf[row]) if found["fliplr"][row] > 0.5 else leaf[row]
            expected = tf.slice(image, [*begin, 0], [*extent, -1]).numpy()
            np.testing.assert_array_equal(found[key][row], expected, strict=True)


def test_boxes_follow_a_given_flip_and_crop():
    batch = {
        "image": pixels(1, 8, 8, 3),
        "boxes": np.float32([[[0, 0, 0.5, 0.25]]]),
        "fliplr": np.ones(1),
        "box": np.float32([[0, 0.5, 1, 0.5]]),
    }
    found = preprocess("follow(boxes='boxes')|det_fliplr|crop_box")(batch)
    assert plain(found["boxes"]) == [[[0, 0.5, 0.5, 1]]]


@pytest.mark.parametrize(("area", "aspect"), [((0.05, 1), (0.75, 1.33)), ((0.9, 1), (0.5, 2))])
def test_the_draws_have_tensorflows_distributions(area, aspect):
    steps = preprocess("randu('u')", preprocessing.inception_box(area=area, aspect=aspect))
    found = steps({"image": np.zeros((1000, 30, 47, 1), np.uint8)}, seed=0)
    assert stats.kstest(found["u"], "uniform").pvalue > 1e-3
    boxes = np.array(
        [
            tf.image.stateless_sample_distorted_bounding_box(
                [30, 47, 1],
                tf.zeros([0, 0, 4]),
                [n, 1],
                0,
                aspect,
                area,
                use_image_if_no_bounding_boxes=True,
            )[2].numpy()[0, 0]
            for n in range(1000)
        ]
    )
    expected = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    assert stats.ks_2samp(np.hstack(found["box"]), expected).pvalue.min() > 1e-3


def test_the_draws_stay_the_same_in_later_releases():
    found = preprocess("randu('u')|inception_box")({"image": pixels(2, 64, 128, 3)}, seed=7)
    assert (found["u"] * 2**24).tolist() == [5279162, 8434634]
    assert (np.hstack(found["box"]) * [64, 128, 64, 128]).tolist() == [
        [11, 17, 42, 49],
        [0, 48, 60, 55],
    ]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.uint8, 0), (np.float32, 1e-4)])
def test_rgb_to_grayscale_to_rgb(dtype, tolerance):
    images = [pixels(9, 7, 3, dtype=dtype), pixels(5, 8, 3, dtype=dtype)]
    found = preprocess("rgb_to_grayscale_to_rgb")({"image": core.object_array(images)})["image"]
    for own, image in zip(found, images, strict=True):
        expected = tf.image.grayscale_to_rgb(tf.image.rgb_to_grayscale(image)).numpy()
        np.testing.assert_allclose(own, expected, 0, tolerance, strict=True)


def test_read_file_stays_within_its_folder(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    (folder / "é 1").write_bytes(b"in\0")
    (tmp_path / "other").write_bytes(b"out")
    step = preprocess(preprocessing.read_file(folder))
    names = batches.stack_leaf("", [["é 1", ""], [str(folder / "é 1")]])
    assert plain(step({"image": names})["image"]) == [[b"in\0", b""], [b"in\0"]]
    for name in ("../other", str(tmp_path / "other"), f"{folder}/../other", "memory://other"):
        with pytest.raises(core.DataError, match="not within"):
            step({"image": [name]})
    with pytest.raises(core.NotFoundError, match="absent"):
        step({"image": ["absent"]})
    found = preprocess("read_file(None)")({"image": [str(tmp_path / "other")]})
    assert found["image"].tolist() == [b"out"]


def test_read_file_takes_a_url():
    files = fsspec.filesystem("memory")
    files.pipe({f"/read_file/{n}": b"%d" % n for n in range(40)})
    step = preprocess("read_file('memory://read_file', inkey='name')")
    found = step({"name": [f"{n}" for n in range(40)]})["image"]
    assert found.tolist() == [b"%d" % n for n in range(40)]
    for name in ("%2e%2e/other", "1::memory://other"):
        with pytest.raises(core.DataError, match="not within"):
            step({"name": [name]})


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("tolen(2, key='lists')", "pad_value"),
        ("tolen(2, key='lists', pad_value=0.5)", "does not fit"),
        ("tolen(2, key='n', pad_value=0)", "must be a list"),
        ("masked_concat(['lists'], mask=[0, 1])", "a number for each"),
        ("masked_concat(['lists', 'floats'])", "must be alike"),
        ("getidx('lists', 'n')", "0 items in row 1"),
        ("getidx('lists', 'floats')", "one integer"),
        ("strjoin('', key='lists')", "takes strings"),
        ("tok('gemma', key='lists')", "one text"),
        ("tok('gemma', key='n')", "takes strings"),
        ("tok('gemma', text='a', inkey='n')", "not both"),
        ("tok('gemma([\"box\"])', key='n')", "token set"),
        ("tok('sp(\"t5\")', key='n')", "does not download"),
        ("inception_box(inkey='n')", "decoded images"),
        ("det_fliplr", "fliplr"),
        ("crop_box(boxkey='floats')", "4 number"),
        ("rgb_to_grayscale_to_rgb(key='floats')", "RGB"),
    ],
)
def test_bad_input_is_named(gemma, steps, message):
    batch = {"lists": lists(np.arange(9)), "n": np.zeros(4, int), "floats": np.ones((4, 2))}
    with pytest.raises(core.FeedlineError, match=message):
        preprocess(steps)(batch | {"image": pixels(4, 5, 5, 3)}, seed=0)
