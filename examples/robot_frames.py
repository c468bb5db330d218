"""Builds Octo's and OpenVLA's training batches from two different robot datasets, without TensorFlow.

It first writes two small datasets of random episodes. One has the layout of Bridge. The other has
two cameras of other sizes, fewer action dimensions, and a gripper with relative commands. With
`--bridge_dir`, a prepared `bridge_dataset` is used in place of the first.
"""

import functools
import os
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import app, flags

import feedline as fl
from feedline import core
from feedline import preprocessing as pp
from feedline.core import nest
from feedline.tfds_source import features, write_dataset

_BRIDGE_DIR = flags.DEFINE_string("bridge_dir", None, "The data_dir of a prepared bridge_dataset.")

Nest = dict[str, Any]

HISTORY, HORIZON = 2, 4
ACTION_SIZE, PROPRIO_SIZE = 8, 8
CAMERAS = {"image_primary": 256, "image_wrist": 128}


# Each dataset has a function that converts its episodes to a common form.


def standard(action: core.Array, proprio: core.Array, text: core.Array, **cameras: Any) -> Nest:
    """Returns an episode in the common form. A missing camera is filled with empty strings."""
    images = {name: cameras.get(name, np.full(len(action), b"", object)) for name in CAMERAS}
    steps = {"observation": {**images, "proprio": proprio}, "action": action, "text": text}
    return {"steps": steps}


def bridge(episode: Nest) -> Nest:
    """Uses the change of state as the action, and makes the gripper open (1) or closed (0)."""
    steps, seen = episode["steps"], episode["steps"]["observation"]
    raw = steps["action"][:, -1]
    decided = np.flatnonzero((raw > 0.95) | (raw < 0.05))
    # An intermediate value takes the next clearly open or closed value, or else the last raw value.
    gripper = np.append(raw[decided] > 0.5, raw[-1])[np.searchsorted(decided, np.arange(len(raw)))]
    action = np.column_stack([np.diff(seen["state"][:, :6], axis=0), gripper[:-1]])
    text = steps["language_instruction"][:-1]
    return standard(action, seen["state"][:-1], text, image_primary=seen["image_0"][:-1])


def arm(episode: Nest) -> Nest:
    """Turns commands to open (below -0.1) and to close (above 0.1) into the gripper's state."""
    steps = episode["steps"]
    commands = np.flatnonzero(abs(steps["grip"]) > 0.1)
    opens = steps["grip"][commands] < 0
    states = np.append(~opens[:1] if len(commands) else True, opens)
    gripper = states[np.searchsorted(commands, np.arange(len(steps["grip"])), side="right")]
    cameras = {"image_primary": steps["front_image"], "image_wrist": steps["hand_image"]}
    action = np.column_stack([steps["velocity"], gripper])
    return standard(action, steps["joints"], steps["task"], **cameras)


def frames(
    name: str, data_dir: str, fn: Callable[[Nest], Nest], split: str, **options: Any
) -> fl.Dataset:
    """Returns a dataset's frames. Images stay encoded, so that datasets of any sizes can be mixed."""
    episodes = fl.load(name, split, data_dir=data_dir, skip_decode="*image*")
    return episodes.frames(episode=fn, version="1", **options)


def statistics_of(
    name: str, data_dir: str, fn: Callable[[Nest], Nest]
) -> tuple[Any, Any, list[bool]]:
    """Returns the action and proprio statistics over all splits, and a mask that excludes the gripper."""
    found = frames(name, data_dir, fn, "all").statistics(["action", "observation/proprio"])
    action, proprio = found.values()
    return action, proprio, [True] * (len(action.mean) - 1) + [False]


# Octo.


def octo_source(name: str, data_dir: str, fn: Callable[[Nest], Nest], **options: Any) -> fl.Dataset:
    """Returns one dataset's frames, normalised, widened and laid out as Octo's."""
    action, proprio, mask = statistics_of(name, data_dir, fn)
    windows = {"observation": range(1 - HISTORY, 1), "action": range(1 - HISTORY, HORIZON)}
    steps = pp.preprocess(
        functools.partial(octo_layout, name=name),
        pp.standardize(action, key="action", mask=mask),
        pp.widen(ACTION_SIZE, key="action", mask_key="action_pad_mask"),
        *(pp.standardize(proprio, key=key) for key in both("proprio")),
        *(pp.widen(PROPRIO_SIZE, key=key) for key in both("proprio")),
        without_actions_past_the_goal,
    )
    source = frames(name, data_dir, fn, "train", windows=windows, goal="uniform", **options)
    return source.map(steps, version="1")


def both(key: str) -> list[str]:
    """Returns the names of a leaf in the history and in the goal."""
    return [f"observation/{key}", f"task/{key}"]


def octo_layout(batch: Nest, *, name: str) -> Nest:
    """Gives each step of the history its own chunk of actions, and adds the masks."""
    step, goal = batch["_step"][:, None], batch["goal"]["_step"]
    asked = step + np.arange(1 - HISTORY, 1)
    history = asked.clip(0)
    chunks = (history - asked[:, :1])[..., None] + np.arange(HORIZON)
    seen = batch["observation"] | {"timestep": np.int32(history)}
    task = batch["goal"]["observation"] | {"timestep": np.int32(goal)}
    task["language_instruction"] = batch["text"]
    for part in (seen, task):
        part["pad_mask_dict"] = {
            key: leaf != b"" if leaf.dtype == object else np.ones(part["timestep"].shape, bool)
            for key, leaf in part.items()
        }
    seen["timestep_pad_mask"] = batch["_valid"]["observation"]
    # Octo counts one action after the goal as real.
    seen["task_completed"] = asked[..., None] + np.arange(HORIZON) >= goal[:, None, None] + 2
    action = batch["action"][np.arange(len(goal))[:, None, None], chunks]
    names = np.full(len(goal), name.encode(), object)
    return {"observation": seen, "task": task, "action": action, "dataset_name": names}


def without_actions_past_the_goal(batch: Nest) -> Nest:
    """Clears `action_pad_mask` for the actions that come after the goal."""
    real = ~batch["observation"]["task_completed"][..., None]
    return batch | {"action_pad_mask": batch["action_pad_mask"] & real}


def augmented(size: int, zoom: Any, brightness: float, spread: float, **keys: Any) -> pp.Preprocess:
    """Returns the steps that decode a camera's images, resize them, zoom in, and vary the colours."""
    return pp.preprocess(
        pp.decode(**keys),
        pp.resize(size, "lanczos3", True, rounded=True, **keys),
        pp.to_float(**keys),
        *([pp.random_zoom(*zoom, **keys)] if zoom else []),
        pp.random_brightness(brightness, **keys),
        pp.random_contrast(1 - spread, 1 + spread, **keys),
        pp.random_saturation(1 - spread, 1 + spread, **keys),
        pp.random_hue(0.05, **keys),
        pp.to_uint8(**keys),
    )


def octo_images(camera: str) -> pp.Preprocess:
    """Returns the transform for a camera. A row's history and its goal share each draw."""
    zoom = [(0.8, 1.0), (0.9, 1.1)] if camera == "image_primary" else None
    present = both(f"pad_mask_dict/{camera}")
    return augmented(CAMERAS[camera], zoom, 0.1, 0.1, key=both(camera), present=present)


# OpenVLA.


def openvla_source(name: str, data_dir: str, fn: Callable[[Nest], Nest]) -> fl.Dataset:
    """Returns one dataset's frames as OpenVLA's: one image, and one run of actions."""
    action, _, mask = statistics_of(name, data_dir, fn)

    def layout(batch: Nest) -> Nest:
        # Past the episode's end the arm stands still, and the gripper stays as it is.
        kept = batch["_valid"]["action"][..., None] | ~np.array(mask)
        image = batch["observation"]["image_primary"]
        return {
            "observation": {"image_primary": image, "pad_mask": batch["_valid"]["observation"]},
            "task": {"language_instruction": batch["text"]},
            "action": np.where(kept, batch["action"], 0),
        }

    windows = {"observation": range(1), "action": range(HORIZON)}
    source = frames(name, data_dir, fn, "train", windows=windows)
    bounds = pp.scale_to_bounds(action, key="action", mask=mask, zero_constant=True)
    return source.map([bounds, layout], version="1")


def write_datasets(folder: str) -> None:
    """Writes `bridge_dataset` and `arm`, of random episodes."""
    rng = np.random.default_rng(0)

    def image(*size: int) -> features.Feature:
        return features.Image(shape=(*size, 3), encoding_format="jpeg")

    def floats(*shape: int) -> features.Feature:
        return features.Tensor(shape, "float32")

    def made_up(feature: Any, length: int) -> Any:
        if isinstance(feature, features.Text):
            return [rng.choice(["open the drawer", "lift the cup", ""])] * length
        values = rng.uniform(-1, 2, (length, *feature.shape))
        return [*(abs(values) * 99 if feature.dtype == np.uint8 else values).astype(feature.dtype)]

    seen, text = {"image_0": image(48, 64), "state": floats(7)}, features.Text()
    of_bridge = {"observation": seen, "action": floats(7), "language_instruction": text}
    of_arm = {"front_image": image(96, 96), "hand_image": image(32, 32), "task": text}
    of_arm |= {"joints": floats(5), "velocity": floats(3), "grip": floats()}
    for name, steps in {"bridge_dataset": of_bridge, "arm": of_arm}.items():
        episodes = [
            {"steps": nest.map_leaves(functools.partial(made_up, length=length), steps)}
            for length in rng.integers(1, 30, 20)
        ]
        splits = {"train": episodes[2:], "val": episodes[:2]}
        write_dataset(name, splits, {"steps": features.Dataset(steps)}, folder)


def show(title: str, batch: Nest) -> None:
    """Prints a batch's leaves."""
    print(title)
    for path, leaf in sorted(nest.flatten(batch)):
        print(f"  {path}: {leaf.dtype}{[*leaf.shape]}")


def main(_: list[str]) -> None:
    """Runs the example."""
    with tempfile.TemporaryDirectory() as folder:
        write_datasets(folder)
        bridge_data = ("bridge_dataset", _BRIDGE_DIR.value or folder, bridge)
        sources = {each[0]: octo_source(*each) for each in (bridge_data, ("arm", folder, arm))}
        mixture = fl.mix(sources, weights={name: len(each) for name, each in sources.items()})
        loader = mixture.loader(32, shuffle=True, transform=[*map(octo_images, CAMERAS)])
        show(f"Octo's batch, from {mixture.source}:", loader.batch_at(0))
        images = augmented(224, [(0.9, 0.9), (1, 1)], 0.2, 0.2, key="observation/image_primary")
        loader = openvla_source(*bridge_data).loader(32, shuffle=True, transform=images)
        show("OpenVLA's batch:", loader.batch_at(0))


if __name__ == "__main__":
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # Where `bazel run` was typed.
    app.run(main)
