"""Mixup and CutMix, against timm's."""

import numpy as np
import pytest
from scipy import stats

from feedline import core
from feedline.core import batches
from feedline.formats import ArraySource
from feedline.pipeline import Loader, Process
from feedline.preprocessing import mixup, preprocess
from feedline.tools.testing import assert_same
from feedline.tools.workloads.real_torchvision import timm_data, torch

HEIGHT, WIDTH = 9, 14


def plain(labels):
    """Each image is filled with its label."""
    labels = np.asarray(labels)
    image = np.broadcast_to(
        np.float32(labels)[:, None, None, None], (len(labels), HEIGHT, WIDTH, 3)
    )
    return {"image": image, "label": labels}


class Rows:
    def __init__(self, size, damaged=()):
        self.size, self.damaged = size, {*damaged}

    def __len__(self):
        return self.size

    def read(self, indices):
        if self.damaged & {*indices}:
            raise core.DamagedDataError("It is damaged.")
        return plain(indices)


@pytest.mark.parametrize(
    "options",
    [
        {"mixup_alpha": 0.8, "cutmix_alpha": 1.0},
        {"mixup_alpha": 0.2, "prob": 0.7, "label_smoothing": 0.3},
        {"mixup_alpha": 8.0, "cutmix_alpha": 0.4, "switch_prob": 0.2},
        {"mixup_alpha": 0.0, "cutmix_alpha": 1.0, "correct_lam": False},
        {"mixup_alpha": 0.0, "cutmix_minmax": (0.2, 0.8)},
    ],
)
def test_the_distributions_are_timms(options):
    batch = plain([0, 1] * 3000)
    batch["image"] = np.moveaxis(batch["image"], 3, 1)
    ours = preprocess(mixup(3, **options))(batch, seed=0)
    np.random.seed(0)
    theirs = timm_data.Mixup(num_classes=3, mode="pair", **options)(
        torch.tensor(batch["image"].copy()), torch.tensor(batch["label"])
    )

    def measures(images, labels):
        images, labels = np.asarray(images)[::2, 0], np.asarray(labels)[::2]
        lines = images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1], images[:, 4]
        spread = np.ptp(images, axis=(1, 2))
        return np.round([*labels.T, images.mean((1, 2)), spread, *(x.mean(1) for x in lines)], 4)

    for found, expected in zip(measures(*ours.values()), measures(*theirs), strict=True):
        assert stats.ks_2samp(found, expected, method="asymp").pvalue > 1e-3


def test_labels_say_how_much_of_each_image_there_is_in_either_layout():
    steps = "mixup(40, 0.8, 1, label_smoothing=0)"
    last = preprocess(steps)(plain(range(40)), seed=0)  # The input is read-only.
    assert (last["image"].dtype, last["label"].dtype) == (np.float32, np.float32)
    np.testing.assert_allclose(last["image"].mean((1, 2, 3)), last["label"] @ range(40), atol=1e-4)
    first = preprocess("channels_first", steps)(plain(range(40)), seed=0)
    assert_same(first, last | {"image": np.moveaxis(last["image"], 3, 1)})
    assert_same(preprocess("onehot(40, 'label')", steps)(plain(range(40)), seed=0), last)


def test_independent_classes_are_smoothed_towards_a_half():
    batch = plain([0]) | {"label": np.array([[1, 0, 1]])}
    found = preprocess("mixup(3, multi_label=True)")(batch, seed=0)["label"]
    np.testing.assert_allclose(found, [[0.95, 0.05, 0.95]], rtol=1e-6)


def test_the_draws_are_pinned():
    found = preprocess("mixup(2, 0.8, 1)")(plain([0, 1] * 6), seed=3)["image"][::2]
    assert (found.max((1, 2, 3)) * 2**20).tolist() == [
        1048576,
        40263,
        325264,
        1048576,
        1048576,
        642345,
    ]
    assert [np.flatnonzero(x[..., 0] == 1).sum() for x in found] == [1440, 0, 0, 795, 5412, 0]


@pytest.mark.parametrize(
    "options", [{"remainder": "pad"}, {"remainder": "drop"}, {"epochs": None, "shuffle": True}]
)
def test_the_global_batch_is_the_same_on_any_number_of_processes(options):
    def made(count):
        loaders = [
            Loader(
                Rows(31, [2, 17]),
                12 // count,
                transform="mixup(31, 0.8, 1)",
                skip_damaged=True,
                process=Process(index, count),
                **{"epochs": 3} | options,
            )
            for index in range(count)
        ]
        return [batches.concatenate([x.batch_at(step) for x in loaders]) for step in range(6)]

    for count in (2, 3, 6):
        assert_same(made(count), made(1))


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 2}, {"workers": 1}])
def test_threads_and_workers_change_nothing(options):
    loader = Loader(ArraySource(plain(range(15))), 5, transform="mixup(15, 0.8, 1)", **options)
    assert_same([*loader], [loader.batch_at(step) for step in range(3)])


def test_a_masked_row_is_never_mixed_in():
    steps = "mixup(7, 9, label_smoothing=0)"
    loader = Loader(Rows(7, [2]), 8, transform=steps, skip_damaged=True, remainder="pad")
    classes = [np.flatnonzero(x).tolist() for x in loader.batch_at(0)["label"]]
    assert classes == [[0, 1], [0, 1], [], [3], [4, 5], [4, 5], [6], []]
    batch = plain([1, -1, 3, 4]) | {"_mask": np.array([True, False, True, True])}
    found = preprocess(steps)(batch, seed=0)
    assert [np.flatnonzero(x).tolist() for x in found["label"]] == [[1], [], [3, 4], [3, 4]]
    assert_same(found["image"][:2], batch["image"][:2])


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize(("rows", "step"), [(3, 0), (4, 1)])
def test_a_pair_in_two_processes_is_an_error_in_all(index, rows, step):
    loader = Loader(Rows(21), rows, transform="mixup(21)", process=Process(index, 3))
    with pytest.raises(core.ArgumentError, match=r"has 3 rows.*multiple of 6"):
        loader.batch_at(step)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("mixup(2)", "the label 2"),
        ("onehot(4, 'label')|mixup(3)", "an integer or 3 numbers"),
        ("to_uint8|mixup(3)", "float images"),
        ("central_crop(3)|mixup(3, 0, 1)", "channels_first=True or False"),
        ("follow(masks='image')|mixup(3)", "cannot move"),
        ("mixup(3, 0)", "above 0"),
        ("mixup(3, -1)", "mixup_alpha"),
        ("mixup(3, cutmix_minmax=(0.8, 0.2))", "increasing"),
    ],
)
def test_bad_input_is_an_error(steps, message):
    with pytest.raises(core.FeedlineError, match=message):
        preprocess(steps)(plain([1, 2]), seed=0)
