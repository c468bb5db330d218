"""Nested keys, several keys for one step, and absent images."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core, images
from feedline.core import nest
from feedline.images import _formats, operations
from feedline.preprocessing import decoded_keys, preprocess
from feedline.tools.testing import assert_same
from feedline.tools.testing.pictures import jpeg, picture, saved

FILES = core.object_array(
    [jpeg("4:2:0", (24, 30)), saved("RGB", "PNG", (24, 30)), saved("RGB", "BMP", (24, 30))]
)
X, Y = np.arange(6).reshape(2, 3), np.arange(2)
AUGMENT = [
    "decode",
    "resize(16)",
    "to_float",
    "random_zoom((0.5, 1))",
    "random_hue(0.3)",
    "flip_lr",
]


def on(steps, **keys):
    """Returns the steps as one string, each with these keywords."""
    given = ", ".join(f"{name}={value!r}" for name, value in keys.items())
    return "|".join(f"{s[:-1]}, {given})" if "(" in s else f"{s}({given})" for s in steps)


@pytest.mark.parametrize(
    "steps",
    [
        "decode(key='{a}')|resize(4, inkey='{a}', outkey='{c}')|flip_lr(key='{c}')",
        "onehot(9, '{b}', '{c}')|reshape([3, 3], key='{c}')",
        "choice(2, inkey='{b}', outkey='{c}')|concat(['{b}', '{c}'])",
        "strfmt('n{{{b}}}', '{c}')|lower(key='{c}')|copy('{c}', '{a}')|drop('{c}')",
        "setdefault('{b}', 1)|pad_to_shape([5], key='{b}')|keep('{b}')",
        "widen(4, key='{b}', mask_key='{c}')|is_present(key='{a}')",
    ],
)
def test_a_nested_key_gives_what_a_plain_one_does_and_edits_no_dict(steps):
    batch = {"o": {"a": FILES[:2], "in": {"b": X}}}
    before = pickle.dumps(batch)
    paths = {"a": "o/a", "b": "o/in/b", "c": "new/er/c"}
    found = preprocess(steps.format(**paths))(batch, seed=0)
    plain = preprocess(steps.format(a="a", b="b", c="c"))({"a": FILES[:2], "b": X}, seed=0)
    assert_same(dict(nest.flatten(found)), {paths[key]: leaf for key, leaf in plain.items()})
    assert not any("/" in key for key in found)
    assert pickle.dumps(batch) == before


@pytest.mark.parametrize(
    ("steps", "batch", "expected"),
    [
        ("copy('a/b', 'c/d')", {"a/b": X, "a": {"b": Y}}, {"a/b": X, "a": {"b": Y}, "c/d": X}),
        ("copy('x', 'a/b')", {"x": X, "a": {"b": Y}}, {"x": X, "a": {"b": Y}, "a/b": X}),
        ("copy('a/b', 'c/d')", {"a": {"b": Y}, "c/d": X}, {"a": {"b": Y}, "c/d": Y}),
        ("copy('a/b/c', 'a/b/d')", {"a/b": {"c": Y}}, {"a/b": {"c": Y, "d": Y}}),
        ("flatten|drop('a')|copy('a/b', 'c')", {"a": {"b": Y}}, {"a/b": Y, "c": Y}),
        ("keep('a/b')", {"a/b": X, "a": {"b": Y}}, {"a/b": X}),
        ("keep('a/b', 'a/z', 'x/z')", {"a": {"b": Y, "c": X}, "x": X}, {"a": {"b": Y}}),
        ("keep('a/b', 'a')|drop('a/c', 'a/b/z')", {"a": {"b": Y, "c": X}, "x": X}, {"a": {"b": Y}}),
        ("keep('a')|copy('a/b', 'c')|keep('c')", {"a": {"b": Y}}, {"c": Y}),
        ("keep('a/b')|copy('a', 'c')|drop('a')", {"a": {"b": Y, "c": X}}, {"c": {"b": Y}}),
        ("drop('c/b')|copy('a', 'c')|copy('c/b', 'd')|keep('d')", {"a": {"b": Y}}, {"d": Y}),
    ],
)
def test_where_keys_with_a_slash_lead(steps, batch, expected):
    assert_same(preprocess(steps)(batch), expected)


def test_the_keys_to_leave_undecoded():
    steps = preprocess("copy('observation', 'o')|decode(key=['o/image', 'goal/image'])")
    assert decoded_keys(steps) == ["observation/image", "goal/image"]


def test_several_keys_share_a_rows_draws_and_still_fuse(monkeypatch):
    window, goal = FILES[[[0, 1], [2, 2], [1, 0]]], FILES[[1, 2, 0]]
    batch = {"o": {"a": window, "b": window}, "goal": {"a": goal}}
    steps = preprocess(on(AUGMENT, key=["o/a", "goal/a"]), on(AUGMENT, key="o/b"))
    alone = preprocess(*AUGMENT)({"image": window}, seed=0)["image"]
    calls, run = [], images.run
    monkeypatch.setattr(images, "run", lambda c, *a, **k: calls.append(len(c)) or run(c, *a, **k))
    found = steps(batch, seed=0)
    assert calls == [len(AUGMENT)] * 3
    assert_same(found["o"]["a"], alone)
    assert_same(found["goal"]["a"], alone[:, 1])
    assert (found["o"]["b"] != alone).any(axis=(2, 3, 4)).all()


@pytest.mark.parametrize("first_only", [False, True])
def test_absent_images_are_zeros_and_change_no_other(first_only):
    chain = [*AUGMENT, "value_range(-1, 1, 0, 1)", "pad_to_shape((20, 20, 3), 7)"]
    window, there = FILES[[[0, 1], [2, 2], [1, 0]]], np.array([[1, 0], [0, 0], [1, 1]], bool)
    batch = {
        "a": np.where(there, window, np.array(b"", object)),
        "b": FILES,
        "has": {"a": there, "b": np.zeros(3, bool)},
    }
    keys, count = {"key": ["a", "b"]}, 1 if first_only else len(chain)
    steps = on(chain[:count], **keys, present=["has/a", "has/b"]), on(chain[count:], **keys)
    expected = preprocess(*chain)({"image": window}, seed=0)["image"]
    expected[~there] = 0
    for fuse in (True, False):
        found = preprocess(*steps, fuse=fuse)(batch, seed=0)
        assert_same(found["a"], expected)
        assert_same(found["b"], np.zeros((3, 20, 20, 3), np.float32))


@pytest.mark.parametrize(
    ("steps", "shape"),
    [
        ("", (1, 1, 3)),
        ("random_crop((5, 6))|randaug", (5, 6, 3)),
        ("resize(9)|inception_crop", (1, 1, 3)),
        ("resize_small(9)|central_crop(8)|channels_first", (3, 8, 8)),
    ],
)
def test_the_size_when_all_are_absent(steps, shape):
    found = preprocess("decode(present='p')", steps)({"image": [b""], "p": [False]}, seed=0)
    assert_same(found["image"], np.zeros((1, *shape), np.uint8))


@settings(max_examples=200)
@given(
    st.sampled_from(["files", "mixed", "uint8", "int32"]),
    st.lists(
        st.sampled_from(
            [
                *(
                    "resize(12)",
                    "resize_small(14)",
                    "central_crop",
                    "random_crop(9)",
                    "inception_crop",
                ),
                *(
                    "pad_to_shape((40, None, 3), 5)",
                    "value_range",
                    "to_float",
                    "random_brightness(0.2)",
                ),
            ]
        ),
        max_size=4,
    ),
    st.sampled_from(["", "channels_first"]),
    st.lists(st.booleans(), min_size=3, max_size=3),
)
def test_fusing_changes_no_absent_image(kind, steps, last, present):
    leaf = [*FILES[:2], jpeg("4:4:4", (15, 11))] if kind == "mixed" else FILES
    first = "decode(present='p')"
    if "int" in kind:
        leaf, first = images.decode(FILES).astype(kind), "flip_lr(present='p')"

    def result(fuse):
        try:
            return preprocess(first, *steps, last, fuse=fuse)(
                {"image": leaf, "p": present}, seed=0
            )["image"]
        except images.ImageError:
            return "refused"

    found = result(True)
    assert_same(found, result(False))
    assert isinstance(found, str) or not any(
        found[row].any() for row in range(3) if not present[row]
    )


def test_presence_for_whole_rows_and_for_ragged_frames():
    steps, pixels = preprocess("decode(present='p')"), images.decode(FILES)
    rows = np.array([False, True])
    found = steps({"image": FILES[[[0, 1], [2, 0]]], "p": rows})["image"]
    assert_same(found, np.stack([pixels[:2] * 0, pixels[[2, 0]]]))
    for present in (rows, core.Ragged(rows[[0, 1, 1]], [0, 1, 3])):
        found = steps({"image": core.Ragged(FILES, [0, 1, 3]), "p": present})["image"]
        assert_same(found, core.Ragged(pixels * rows[[0, 1, 1], None, None, None], [0, 1, 3]))


def test_an_image_that_recurs_is_computed_once_for_each_seed(monkeypatch):
    calls, decode = [], _formats.decode
    monkeypatch.setattr(_formats, "decode", lambda *a: calls.append(1) or decode(*a))
    same, seeds = FILES[[0, 2, 0, 0, 2, 2]], np.array([1, 1, 1, 2, 1, 2])
    for crop in (operations.central_crop(5), operations.inception_crop((5, 90), (1, 2))):
        chain = [operations.decode(), crop]
        calls.clear()
        found = images.run(chain, same, seeds)
        assert len(calls) == 1 + crop.is_random
        assert_same(found, images.run(chain, [bytes(bytearray(each)) for each in same], seeds))
        assert not np.shares_memory(found[0], found[2])
    boxes = [(0, 0, 2, 2), (9, 9, 2, 2)]
    assert (np.diff(images.decode_and_crop(FILES[[0, 0]], boxes), axis=0) != 0).any()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("decode(key='o/imag')", "needs the key 'o/imag'.*Did you mean 'o/image'"),
        ("keep('o/x')|decode(key='o/image')", "which keep"),
        ("drop('p')|decode(key='o/image', present='p')", "needs the key 'p', which drop"),
        ("copy('o/x', 'o/image/y')", "'o/image' is a ndarray and not a dict"),
        ("decode(inkey=['a', 'b'])", "an outkey of its own"),
        ("decode(key=['a', 'a'])", "an outkey of its own"),
        ("decode(key=[])", "key must be given"),
        ("decode(key=['a', 'b'], present=['p'])", "one for each"),
        ("lower(present='p')", "lower does not take 'present'"),
        ("pad_to_shape([4], present='p')", "present is for images"),
        ("decode(key='o/image', present='o/x')", "present takes bools, but 'o/x' holds int"),
        (
            "decode(key='o/image', present='wide')",
            r"'wide' must have a bool for each image.*\(2, 3\)",
        ),
        ("decode(key='o/image', present='p')", r"'o/image' in row 1 \(index 1\)"),
        ("random_hue(0.1, key='grey')", "takes 3 channels, and the image has 1"),
        ("random_zoom(key='deep', present='p')", "row 1.*uint16. Put to_float before it"),
        ("random_hue(0.6)", "max_delta must be from 0 to 0.5"),
        ("random_contrast(2, 1)", "upper must be from 2"),
        ("central_zoom(90)", "scale must be from"),
    ],
)
def test_mistakes_are_named(steps, message):
    grey = np.stack([picture(4, 4, 1)] * 2)
    batch = {"o": {"image": [b"", b"bad"], "x": Y}, "p": Y > 0, "wide": X > 0}
    batch["o"]["image"] = core.object_array(batch["o"]["image"])
    with pytest.raises(core.FeedlineError, match=message):
        preprocess(steps)(batch | {"grey": grey, "deep": np.uint16(grey)}, seed=0)
