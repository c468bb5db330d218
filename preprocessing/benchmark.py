"""Preprocessing of images, sound, hashed records and lookups, against tf.data, Keras and others."""

import functools
import pathlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from absl import flags

from feedline import measure
from feedline.pipeline import Loader
from feedline.preprocessing.benchmarks import clips, features, pytorch_recipes, sound, vision_peers
from feedline.preprocessing.benchmarks.vision_peers import Epochs, Recipe
from feedline.tools.workloads import cold_disk, datasets, harness, peers, photos

# The steps of each recipe, and how many times as fast as tf.data they should be.
_RECIPES: dict[Recipe, tuple[str, float]] = {
    "train": ("decode_jpeg_and_inception_crop(224)|flip_lr|value_range(-1, 1)", 4),
    "randaug": ("decode_jpeg_and_inception_crop(224)|flip_lr|randaug(2,10)|value_range(-1, 1)", 6),
    "eval": ("decode|resize_small(256)|central_crop(224)|value_range(-1, 1)", 4),
    "small": (
        "decode|pad_to_shape((40, 40, 3), where='both')|random_crop(32)|flip_lr|value_range(-1, 1)",
        3,
    ),
}
_JPEGS = flags.DEFINE_string("jpegs", None, "A folder of JPEGs, to use in place of generated ones.")


def _contender(
    name: str, epoch: Epochs, target: float | None = None, in_order: Any = None
) -> measure.Contender:
    """`in_order` is an epoch whose first batch must equal feedline's."""
    output = None if in_order is None else lambda: np.asarray(next(iter(in_order))["image"])
    count = functools.partial(peers.count_rows, key="image")
    return peers.consumer(name, epoch, count, output, target)


def _tf_data(recipe: Recipe, paths: list[str], rows: int) -> Iterator[measure.Contender]:
    for on_batches in (False, True) if peers.tf else ():
        theirs = functools.partial(vision_peers.tf_data, recipe, paths, rows, on_batches=on_batches)
        name = f"tf.data, last steps on {'batches' if on_batches else 'examples'}"
        in_order = theirs(ordered=True) if recipe == "eval" else None
        yield _contender(name, theirs().__iter__, _RECIPES[recipe][1], in_order)


def _jpegs() -> datasets.Workload:
    return photos.from_folder(_JPEGS.value) if _JPEGS.value else photos.JPEGS


def _for_pytorch(recipe: str) -> harness.Results:
    return pytorch_recipes.results(recipe, _jpegs())


def _images(recipe: Recipe) -> harness.Results:
    """Compares every recipe with tf.data's, and ImageNet's two also with the other peers', and cold."""
    workload = photos.PNGS if recipe == "small" else _jpegs()
    info, rows, title = workload.prepare(), workload.batch_size, f"{recipe}: {workload.title}"
    tf_data = [*_tf_data(recipe, datasets.shards(info), rows)]

    def ours(*, shuffle: bool = True) -> Loader:
        return Loader(datasets.source(info), rows, shuffle=shuffle, transform=_RECIPES[recipe][0])

    def against(others: dict[str, Epochs]) -> list[measure.Contender]:
        return [*tf_data, *(_contender(*each, target=1) for each in others.items())]

    others: dict[str, Epochs] = {}
    if recipe in ("train", "eval"):
        files = datasets.source(info).read(range(workload.size))["image"].tolist()
        folder = harness.kept_folder(f"{info.name}_files", vision_peers.write_files, files)
        setups = functools.partial(vision_peers.from_files, recipe, count=len(files), rows=rows)
        on_disk = setups(lambda index: pathlib.Path(folder, str(index)).read_bytes())
        cold = [_contender("feedline", ours), *against(on_disk)]
        yield from cold_disk.compare(title, cold, [info.data_dir, folder], "images")
        others = setups(files.__getitem__)
        if vision_peers.turbo:
            archive = harness.kept_folder(f"{info.name}_tar", vision_peers.write_tar, files)
            others["TurboLoader"] = vision_peers.turboloader(recipe, archive, rows)
        if vision_peers.nvidia:
            others["DALI on the CPU"] = vision_peers.dali(recipe, folder, rows)
    in_order = ours(shuffle=False) if recipe == "eval" else None
    warm = _contender("feedline", ours().iterate, in_order=in_order)
    yield harness.compare(title, [warm, *against(others)], "images")


if __name__ == "__main__":
    parts: dict[str, Callable[[], harness.Results]] = {
        **{recipe: functools.partial(_images, recipe) for recipe in _RECIPES},
        **{recipe: functools.partial(_for_pytorch, recipe) for recipe in pytorch_recipes.RECIPES},
        "wide_records": features.wide_records,
        "small_records": features.small_records,
        "clips": clips.results,
        "lookups": features.lookups,
        "log_mel": sound.log_mel,
    }
    lacking = [] if harness.installed("timm") else [*pytorch_recipes.RECIPES]
    harness.run(parts, flag="recipes", on_request=lacking)
