"""A Loader, `Map` and `materialize` take the same forms of transform."""

import numpy as np
import pytest

from feedline import core, preprocessing
from feedline.pipeline import Loader, Map, materialize, per_example


class Images(core.IndexableSource):
    def __len__(self):
        return 3

    def read(self, indices):
        return {
            "image": np.ones((len(indices), 4, 4, 1), np.uint8)
            * np.uint8(indices).reshape(-1, 1, 1, 1)
        }


def cropped(batch):
    return {"image": batch["image"][:, :2, :2]}


def by_index(_, info):
    assert info.spec["image"].shape == (4, 4, 1)
    return cropped(Images().read(info.indices))


USERS = [
    lambda form: Loader(Images(), 3, transform=form).batch_at(0),
    lambda form: Map(Images(), form).read([0, 1, 2]),
    lambda form: materialize(Images(), form).read([0, 1, 2]),
]


@pytest.mark.parametrize("use", USERS)
@pytest.mark.parametrize(
    "form",
    [
        "central_crop(2)",
        preprocessing.central_crop(2),
        preprocessing.preprocess("central_crop(2)"),
        ["central_crop(3)", [cropped], preprocessing.keep("image")],
        [by_index],
        cropped,
        by_index,
        lambda batch, size=2: {"image": batch["image"][:, :size, :size]},
        per_example(lambda example, _: {"image": example["image"][:2, :2]}),
    ],
)
def test_every_form_gives_the_same_rows(use, form):
    assert use(form)["image"].tolist() == cropped(Images().read([0, 1, 2]))["image"].tolist()


def test_a_map_of_examples_has_an_empty_batch():
    mapped = Map(Images(), per_example(lambda example, _: example["image"][0]))
    assert mapped.read([]).shape == (0, 4, 1)


def test_a_function_that_takes_either_number_of_arguments():
    def count(*arguments):
        return np.full(3, len(arguments))

    assert [use(count)[0] for use in USERS] == [2, 1, 1]
    assert USERS[0](lambda _, context=None: context.indices).tolist() == [0, 1, 2]


@pytest.mark.parametrize("use", USERS[1:])
@pytest.mark.parametrize(
    "form", ["flip_lr", lambda _, info: info.step, per_example(lambda _, rng: rng.random())]
)
def test_only_a_loader_has_seeds(use, form):
    with pytest.raises(core.ArgumentError, match="Loader's transform"):
        use(form)


@pytest.mark.parametrize("use", USERS)
def test_anything_else_is_refused(use):
    with pytest.raises(TypeError, match="a string of steps"):
        use(3)
