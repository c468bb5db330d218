"""The example's batches follow Octo's and OpenVLA's rules, which are written out here step by step."""

from pathlib import Path

import numpy as np
import pytest

from feedline.examples import robot_frames as example
from feedline.pipeline import Loader
from feedline.tfds_source import DataSource
from feedline.tools.testing import python

DATASETS = {"bridge_dataset": example.bridge, "arm": example.arm}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    example.write_datasets(folder := str(tmp_path_factory.mktemp("data")))
    return folder


def actions_of(name, steps):
    if name == "arm":
        commands = [grip < 0 for grip in steps["grip"] if abs(grip) > 0.1]
        is_open, rows = not commands[0] if commands else True, []
        for velocity, grip in zip(steps["velocity"], steps["grip"], strict=True):
            is_open = grip < 0 if abs(grip) > 0.1 else is_open
            rows.append([*velocity, is_open])
        return np.float32(rows)
    raw, state = steps["action"][:, -1], steps["observation"]["state"]
    grippers = [
        next((x > 0.95 for x in raw[t:] if not 0.05 <= x <= 0.95), raw[-1]) for t in range(len(raw))
    ]
    return np.float32([[*(state[t + 1] - state[t])[:6], grippers[t]] for t in range(len(raw) - 1)])


def all_actions(name, split, folder):
    episodes = DataSource(name, split, folder, skip_decode="*image*")
    return [found for each in episodes if len(found := actions_of(name, each["steps"]))]


@pytest.mark.parametrize("name", DATASETS)
def test_octos_actions_and_masks(folder, name):
    every = np.concatenate(all_actions(name, "all", folder)).astype(float)
    source = example.octo_source(name, folder, DATASETS[name])
    (batch,) = Loader(source, len(source))
    rows = [(each, t) for each in all_actions(name, "train", folder) for t in range(len(each))]
    assert len(rows) == len(source)
    for row, (actions, t) in enumerate(rows):
        goal, width = batch["task"]["timestep"][row], actions.shape[1]
        assert t <= goal < len(actions)
        for w, h in np.ndindex(2, 4):
            action = actions[min(max(t - 1 + w, 0) + h, len(actions) - 1)]
            normal = (action - every.mean(0)) / (every.std(0) + 1e-8)
            expected = [*normal[:-1], action[-1], *[0] * (8 - width)]
            assert np.allclose(batch["action"][row, w, h], expected, atol=2e-6)
            real = t - 1 + w + h < goal + 2
            assert batch["action_pad_mask"][row, w, h].tolist() == [
                real and a < width for a in range(8)
            ]
        assert batch["observation"]["timestep_pad_mask"][row].tolist() == [t > 0, True]


def test_a_camera_that_is_absent_stays_black(folder):
    source = example.octo_source("bridge_dataset", folder, example.bridge)
    batch = Loader(source, 3, transform=[*map(example.octo_images, example.CAMERAS)]).batch_at(0)
    seen = batch["observation"]
    assert seen["image_wrist"].shape == (3, 2, 128, 128, 3)
    assert not seen["image_wrist"].any()
    assert not seen["pad_mask_dict"]["image_wrist"].any()
    # The first step is its own history, and both get one draw.
    assert seen["image_primary"][0, 0].any()
    assert np.array_equal(*seen["image_primary"][0])


def test_openvlas_actions(folder):
    low, high = np.quantile(np.concatenate(all_actions("arm", "all", folder)), [0.01, 0.99], axis=0)
    actions = all_actions("arm", "train", folder)[0]
    scaled = (2 * (actions - low) / (high - low + 1e-8) - 1).clip(-1, 1)
    last = example.openvla_source("arm", folder, example.arm)[len(actions) - 1]["action"]
    expected = [[*scaled[-1, :3], actions[-1, 3]], *[[0, 0, 0, actions[-1, 3]]] * 3]
    assert np.allclose(last, expected, atol=2e-6)


def test_it_runs_with_no_tensorflow():
    code = """
        import runpy, sys
        sys.modules["tensorflow"] = None
        runpy.run_path(sys.argv.pop(), run_name="__main__")
    """
    printed = python(code, Path(example.__file__))
    assert "observation/image_primary: uint8[32, 2, 256, 256, 3]" in printed
    assert "action_pad_mask: bool[32, 2, 4, 8]" in printed
