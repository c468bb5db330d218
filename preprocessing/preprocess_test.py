"""Strings, fusing, seeds, errors, and steps of the user's own."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core, images, preprocessing
from feedline.core import batches, fingerprints
from feedline.pipeline import Loader, Map, Mixture, Process, per_example
from feedline.preprocessing import decoded_keys, preprocess
from feedline.tools.testing import Numbers, assert_same, ids_of
from feedline.tools.testing.pictures import JPEGS, jpeg, picture, saved

TRAIN = "decode_jpeg_and_inception_crop(16)|flip_lr|randaug(2,10)|value_range(-1, 1)"
FILES = [jpeg(kind, (40 + 9 * n, 90 - 7 * n)) for n, kind in enumerate(JPEGS)] + [
    saved("RGB", "PNG")
]


def source(files=FILES):
    files = core.object_array(files)
    return Map(Numbers(len(files)), lambda batch: batch | {"image": files[batch["id"]]})


STEPS = [
    *(
        f"resize(({h}, {w}), {method!r}, {h > 20})"
        for h, w in [(9, 41), (30, 12)]
        for method in ("bilinear", "area", "nearest", "bicubic")
    ),
    *(
        "resize_small(11)",
        "inception_crop(10)",
        "random_resized_crop(12)",
        "central_crop",
        "central_crop(9)",
    ),
    *(
        "random_crop(9)",
        "flip_lr",
        "randaug(3, 9)",
        "pad_to_shape((200, 200, 3), 5, 'both')",
        "value_range",
    ),
    *("to_float", "to_uint8", "random_zoom", "central_zoom(0.4)", "random_brightness(0.2)"),
    *("random_contrast(0.5, 2)", "random_saturation(0, 2)", "random_hue(0.5)"),
    "resize((30, 12), 'lanczos3', True, True)",
]


@settings(max_examples=400)
@given(
    st.sampled_from(["decode", "decode_jpeg_and_inception_crop"]),
    st.lists(st.sampled_from(STEPS), max_size=5),
    st.integers(0, 99),
)
def test_fusing_never_changes_a_bit(first, rest, seed):
    def result(fuse):
        try:
            return preprocess(first, *rest, fuse=fuse)({"image": FILES}, seed=seed)
        except images.ImageError:
            return "refused"

    assert_same(result(True), result(False))


def test_neighbouring_steps_take_one_native_call(monkeypatch):
    calls, run = [], images.run
    monkeypatch.setattr(
        images, "run", lambda chain, *a, **k: calls.append(len(chain)) or run(chain, *a, **k)
    )
    preprocess(TRAIN, "channels_first")({"image": FILES}, seed=0)
    assert calls == [7]


def test_a_result_under_another_key_is_kept():
    found = preprocess("decode|resize(8, outkey='small')|resize(4)")({"image": FILES})
    assert (found["small"].shape, found["image"].shape) == ((8, 8, 8, 3), (8, 4, 4, 3))


def test_the_draws_are_the_same_on_any_hosts_and_workers_and_differ_by_epoch():
    options = {
        "global_batch_size": 8,
        "epochs": 2,
        "transform": pickle.loads(pickle.dumps(preprocess(TRAIN))),
    }
    whole = list(Loader(source(), **options))
    hosts = [Loader(source(), process=Process(n, 2), workers=n, **options) for n in range(2)]
    assert_same([batches.concatenate(parts) for parts in zip(*hosts, strict=True)], whole)
    assert (whole[0]["image"] != whole[1]["image"]).any(
        axis=(1, 2, 3)
    ).sum() >= 7  # One may be all grey.


def test_what_a_seed_draws_never_changes():
    """Resumed runs rely on it."""
    steps = (
        "inception_crop|flip_lr|random_resized_crop(20)|random_crop(16)|randaug(4, 7)|"
        "choice(inkey='x', outkey='a')|choice([1, 3], inkey='x', outkey='b')|choice_no_replacement('x')"
    )
    batch = {"image": np.stack([picture(50, 60, 3)] * 32), "x": np.tile(np.arange(5), (32, 1))}
    assert (
        fingerprints.of_batch(preprocess(steps)(batch, seed=3))
        == "6f3577bdd4e8301154e9f0a9827b385a"
    )


def test_what_a_seed_draws_for_zooms_and_colours_never_changes():
    steps = (
        "to_float|random_zoom|random_brightness(0.1)|random_contrast(0.9, 1.1)|"
        "random_saturation(0.9, 1.1)|random_hue(0.05)|to_uint8"
    )
    found = preprocess(steps)({"image": np.stack([picture(50, 60, 3)] * 32)}, seed=3)
    assert fingerprints.of_batch(found) == "de7d006480b7dd95f69a38e07446e4a4"


def test_strings_and_functions_are_the_same_steps():
    p = preprocessing
    typed = preprocess(
        p.decode_jpeg_and_inception_crop(16),
        "flip_lr",
        preprocess(p.randaug(2, 10)),
        p.value_range(-1, 1),
    )
    assert_same(
        typed({"image": FILES}, seed=1), preprocess(f" {TRAIN} ||")({"image": FILES}, seed=1)
    )
    assert (
        repr(preprocess("decode|resize(8, key='a')"))
        == """preprocess("decode()|resize(8, key='a')")"""
    )


def test_your_own_steps_mix_in_and_each_has_its_own_seeds():
    @preprocessing.register("noted", replace=True)
    def noted(name):
        return lambda batch, info: batch | {name: info.seeds}

    draw = per_example(lambda example, rng: example | {"c": rng.random()})
    steps = preprocess(
        "noted('a')|decode|resize(4)|noted(name='b')",
        draw,
        lambda batch: batch | {"d": batch["id"]},
    )
    found = Loader(source(), 8, transform=steps).batch_at(0)
    assert_same(found["a"], Loader(source(), 8, transform=lambda _, info: info.seeds).batch_at(0))
    assert len({*found["a"], *found["b"]}) == 16
    assert [*found] == ["id", "image", "a", "b", "c", "d"]
    with pytest.raises(TypeError, match="Did you mean 'name'"):
        preprocess("noted(nam='a')")
    with pytest.raises(ValueError, match="replace=True"):
        preprocessing.register("decode", noted)


@pytest.mark.parametrize(
    "example", [{"image": FILES[0]}, {"label": 3, "image": np.zeros((4, 4, 3))}]
)
def test_one_example_is_named_as_no_batch(example):
    with pytest.raises(core.ArgumentTypeError, match="is a single .* give each value a batch axis"):
        preprocess("decode|resize(2)")(example)


def test_the_frames_of_a_row_share_its_draws():
    frames = core.object_array([FILES[0]] * 6)
    steps = preprocess(TRAIN)
    single = steps({"image": frames[:2]}, seed=0)["image"]
    assert_same(
        steps({"image": frames.reshape(2, 3)}, seed=0)["image"], single[:, None].repeat(3, 1)
    )
    ragged = steps({"image": core.Ragged(frames, [0, 2, 6])}, seed=0)["image"]
    assert_same(ragged, core.Ragged(single.repeat([2, 4], 0), [0, 2, 6]))
    video = np.stack([picture(9, 9, 3)] * 6).reshape(2, 3, 9, 9, 3)
    assert preprocess("resize(4)")({"image": video})["image"].shape == (2, 3, 4, 4, 3)
    heights = batches.stack([picture(9, 9, 3), picture(5, 9, 3)])
    assert preprocess("resize(4)")({"image": heights})["image"].shape == (2, 4, 4, 3)


@pytest.mark.parametrize("mixed", [False, True])
def test_choice_no_replacement_gives_every_item_before_any_again(mixed):
    lists = Map(
        Numbers(6), lambda batch: batch | {"x": np.tile(np.arange(4), (len(batch["id"]), 1))}
    )
    data = (
        Mixture({"a": lists, "b": Map(lists, lambda b: b | {"id": b["id"] + 6})}, {"a": 1, "b": 3})
        if mixed
        else lists
    )
    loader = Loader(
        data, 5, shuffle=True, epochs=None, transform=preprocess("choice_no_replacement('x')")
    )
    seen = batches.concatenate([loader.batch_at(step) for step in range(40)])
    turns = np.array([seen["x"][seen["id"] == number][:8] for number in np.unique(seen["id"])])
    assert (np.sort(turns.reshape(-1, 4)) == np.arange(4)).all()
    assert len(np.unique(turns.reshape(-1, 4), axis=0)) > 5


@pytest.mark.parametrize("steps", [TRAIN, "decode|resize_small(20)|central_crop(2)"])
@pytest.mark.parametrize(
    "bad", [FILES[0][:700], b"", saved("RGB", "PNG")[:-99]], ids=["jpeg", "empty", "png"]
)
def test_a_bad_image_names_its_row_or_is_masked(steps, bad):
    data = source([*FILES[:5], bad, *FILES[6:]])
    with pytest.raises(core.DamagedDataError, match=r"'image' in row 1 \(index 5\)"):
        list(Loader(data, 4, transform=preprocess(steps)))
    loader = Loader(data, 4, transform=preprocess(steps), skip_damaged=True)
    assert (ids_of(loader), loader.skipped) == ([0, 1, 2, 3, 4, 6, 7], 1)


@pytest.mark.parametrize("kind", JPEGS)
def test_fusing_hides_no_damage_outside_the_crop(kind):
    whole, rng = jpeg(kind, (99, 99)), np.random.default_rng(0)

    def result(file, fuse, seed):
        try:
            return preprocess("decode|random_crop(24)", fuse=fuse)({"image": [file]}, seed=seed)
        except images.ImageError:
            return "refused"

    for seed, at in enumerate(rng.integers(len(whole) // 4, len(whole) - 2, 60)):
        start = whole[:at]
        for file in (start, start + b"\xff\xd9", start + b"\xff" + whole[at + 1 :]):
            assert_same(result(file, True, seed), result(file, False, seed))


def test_rows_without_frames_and_videos_that_differ_in_size():
    none = core.Ragged(np.ones((0, 8, 8, 3), np.uint8), [0, 0, 0])
    found = preprocess("resize(4)")({"image": none})["image"]
    assert_same(found, core.Ragged(np.ones((0, 4, 4, 3), np.uint8), [0, 0, 0]))
    videos = core.object_array([np.ones((2, side, side, 3), np.uint8) for side in (5, 9)])
    found = preprocess("resize(4)")({"image": videos})["image"]
    assert_same(found, np.ones((2, 2, 4, 4, 3), np.uint8))


def test_the_keys_to_leave_undecoded_are_followed_through_copies():
    assert decoded_keys(preprocess("copy('image', 'x')|copy('a', 'b')|decode(key='x')")) == [
        "image"
    ]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("decode|resiz(8)", "no step 'resiz'. Did you mean 'resize'"),
        ("resize(8, metod='area')", "resize does not take 'metod'. Did you mean 'method'"),
        ("resize(8, inky='a')", "Did you mean 'inkey'"),
        ("keep(key='a')", "does not take 'key'"),
        ("resize", "missing a required argument: 'size'"),
        ("resize(8.5)", r"In resize\(8.5\): A size must be an integer"),
        ("resize(8, 'cubic')", "method must be one of"),
        ("inception_crop(8, 50, 20)", "greatest area"),
        ("value_range(0, 1, 5, 5)", "cannot be 0"),
        (
            "keep('image', 'label')|onehot(5)",
            r"needs the key 'labels', which keep.* removes. Did you mean 'label'",
        ),
        ("drop('image')|decode", "which drop"),
        ("channels_first|resize(8)", "needs the channels on the last axis"),
        ("choice", "key must be given"),
        ("strfmt('{a:5}')", "fields are plain"),
        ("strfmt('a {}')", "fields are plain"),
        ("resize(8", "Cannot read the step"),
        ("strfmt('a|b')", "even within quotes"),
        ("resize(2 * 4)", "plain values"),
        ("resize(**{'size': 4})", "plain values"),
        ("resize(print('evaluated'))", "no step 'print'"),
        ("os.getcwd()", "Cannot read the step"),
        (preprocessing.decode, "Call it"),
        (5, "A step is a string"),
    ],
)
def test_mistakes_are_named_at_construction(steps, message, capsys):
    with pytest.raises(core.FeedlineError, match=message):
        preprocess(steps)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("decode(key='img')", "needs the key 'img'.*Did you mean 'image'"),
        ("resize(8)", "Decode them first"),
        ("decode|copy('image', 'x')|decode", "skip_decode"),
        ("decode|central_crop(41)", r"row 0 \(index 0\): The image is 40 by 90, too small"),
        ("decode|value_range|randaug", "before value_range"),
        ("decode(1)|vgg_value_range", "CMYK|has 1 channels"),
        ("decode|pad_to_shape((50, 50, 3))", "padded to"),
        ("decode|pad_to_shape((99, 99, 3), -1)", "does not fit the image's uint8"),
        ("choice(key='id')", "must be a sequence"),
        ("reshape([1], key='id')|choice(2, 'id')", "has 1 items in row 0"),
        ("reshape([1], key='id')|onehot(3, 'id')", "the label 3, and the depth is 3"),
        ("reshape([2], key='id')", "does not fit"),
    ],
)
def test_mistakes_that_only_a_batch_shows(steps, message):
    with pytest.raises(core.FeedlineError, match=message):
        Loader(source(), 4, transform=preprocess(steps)).batch_at(0)


def test_a_random_step_outside_a_loader_needs_a_seed():
    with pytest.raises(ValueError, match="flip_lr.* is random"):
        preprocess("decode|flip_lr")({"image": FILES})
