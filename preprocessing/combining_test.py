"""Steps that apply others to some rows, or several times."""

import pickle

import numpy as np
import pytest

from feedline import core, images
from feedline import preprocessing as pp
from feedline.formats import ArraySource
from feedline.pipeline import Loader, Process
from feedline.preprocessing import preprocess
from feedline.tools.testing import assert_same, pictures

PICTURE = pictures.picture(12, 16, 3)
ROWS = 2000


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_image_steps_are_applied_together_or_not_at_all(dtype):
    batch = {"image": np.broadcast_to(PICTURE.astype(dtype), (ROWS, *PICTURE.shape))}
    steps = "central_crop(6)|pad_if_smaller((12, 16), 9)"
    found = preprocess(pp.maybe(0.3, steps))(batch, seed=1)["image"]
    changed = (found == preprocess(steps)(batch)["image"]).all((1, 2, 3))
    assert (found[~changed] == PICTURE).all()
    assert 0.26 < changed.mean() < 0.34


def test_two_coins_are_independent_and_fusing_changes_nothing():
    steps = "maybe(0.5, grayscale())|maybe(0.5, flip_lr())|maybe(0.5, solarize())"
    batch = {"image": np.broadcast_to(PICTURE, (ROWS, *PICTURE.shape))}
    found = preprocess(steps)(batch, seed=0)["image"]
    assert_same(found, preprocess(steps, fuse=False)(batch, seed=0)["image"])
    counts = np.sort(np.unique(found, axis=0, return_counts=True)[1]) / ROWS
    np.testing.assert_allclose(counts, [1 / 16] * 4 + [3 / 16] * 4, atol=0.03)


def test_any_other_step_or_function_may_have_a_probability():
    batch = {"text": np.array([b"A"] * ROWS, object), "n": np.arange(ROWS)}
    step = pp.maybe(0.25, "lower(key='text')", lambda batch: batch | {"n": -batch["n"]})
    found = preprocess(step)(batch, seed=0)
    assert_same(found["n"], np.where(found["text"] == b"a", -1, 1) * batch["n"])
    assert 0.21 < (found["text"] == b"a").mean() < 0.29


@pytest.mark.parametrize(
    "steps",
    ["normalize", "flip_lr|flip_lr(key='other')", "flip_lr|keep('image')", "random_erasing"],
)
def test_image_steps_that_cannot_share_a_coin_are_refused(steps):
    with pytest.raises(core.ArgumentError, match="same keys"):
        pp.maybe(0.5, steps)


def test_views_are_independent_from_one_decoding_on_any_number_of_processes(monkeypatch):
    data = ArraySource({"image": [images.encode_image(pictures.picture(40, 40, 3), "png")] * 4})
    crop = "random_crop(20), color_jitter(0.5)"
    steps = preprocess(f"decode|views(3, {crop}, outkey='a')|views(2, {crop})")
    whole = Loader(data, 4, transform=pickle.loads(pickle.dumps(steps))).batch_at(0)
    made = np.concatenate([*whole["a"], *whole["image"]])
    assert made.shape == (20, 20, 20, 3)
    assert len(np.unique(made, axis=0)) == 20
    halves = [Loader(data, 4, transform=steps, process=Process(n, 2)).batch_at(0) for n in (0, 1)]
    assert_same(core.batches.concatenate(halves), whole)

    decodings, run = [], images.run
    monkeypatch.setattr(
        images, "run", lambda *a, **k: decodings.append(a[0][0].kind == 0) or run(*a, **k)
    )
    steps(data.read([0]), seed=0)
    assert sum(decodings) == 1


def test_an_image_step_does_not_take_views_for_rows():
    with pytest.raises(core.ArgumentError, match=r"Move it into views\(2"):
        preprocess("views(2, flip_lr())|normalize")
