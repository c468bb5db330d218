"""Preprocessing of images, hashed records and lookups, against tf.data, Keras and others."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from absl import flags

from feedline import measure
from feedline.pipeline import Loader
from feedline.preprocessing import preprocess
from feedline.preprocessing.benchmarks import features, vision_peers
from feedline.preprocessing.benchmarks.vision_peers import Recipe
from feedline.tfds_source import DatasetInfo
from feedline.tools.workloads import cold_disk, datasets, harness, peers, photos, reading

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
_PEER_MODULES = {
    "tf.data": ["tensorflow"],
    "DataLoader": ["torch"],
    "SPDL": ["spdl"],
    "TurboLoader": ["turboloader"],
    "DALI": ["nvidia", "nvidia.dali"],
}
_ALSO_COLD = ("train", "eval")

_PEERS = flags.DEFINE_list(
    "peers", [*_PEER_MODULES], f"Which to run in {', '.join(_RECIPES)}, if they are installed."
)
_JPEGS = flags.DEFINE_string("jpegs", None, "A folder of JPEGs, to use in place of generated ones.")
_COLD = flags.DEFINE_bool("cold", True, "Whether to measure with a cold page cache too.")
flags.register_validator(_PEERS, set(_PEER_MODULES).issuperset, f"Choose from {[*_PEER_MODULES]}.")


def _takes_part(peer: str) -> bool:
    return peer in _PEERS.value and harness.installed(*_PEER_MODULES[peer])


def _contender(
    name: str, epoch: Callable[[], Iterable[Any]], target: float | None = None, in_order: Any = None
) -> measure.Contender:
    """`in_order` is an epoch whose first batch must equal feedline's."""
    output = None if in_order is None else lambda: np.asarray(next(iter(in_order))["image"])
    count = functools.partial(peers.count_rows, key="image")
    return peers.consumer(name, epoch, count, output, target)


def _peers(
    recipe: Recipe, info: DatasetInfo, files: vision_peers.Files, rows: int
) -> Iterator[measure.Contender]:
    paths, target = info.splits["train"].filepaths, _RECIPES[recipe][1]
    for on_batches in (False, True) if _takes_part("tf.data") else ():
        theirs = functools.partial(vision_peers.tf_data, recipe, paths, rows, on_batches=on_batches)
        name = f"tf.data, last steps on {'batches' if on_batches else 'examples'}"
        in_order = theirs(ordered=True) if recipe == "eval" else None
        yield _contender(name, theirs().__iter__, target, in_order)
    if _takes_part("DataLoader"):
        yield _contender("DataLoader with Pillow", vision_peers.data_loader(recipe, files, rows), 1)
    if _takes_part("SPDL"):
        # FFmpeg has no RandAugment.
        for ffmpeg in {False, recipe != "randaug" and vision_peers.has_ffmpeg(files[0])}:
            epoch = functools.partial(vision_peers.spdl, recipe, files, rows, ffmpeg=ffmpeg)
            yield _contender(f"SPDL with {'FFmpeg' if ffmpeg else 'Pillow'}", epoch, 1)


def _images(recipe: Recipe) -> harness.Results:
    jpegs = photos.from_folder(_JPEGS.value) if _JPEGS.value else photos.JPEGS
    workload = photos.PNGS if recipe == "small" else jpegs
    info, rows = workload.prepare(), workload.batch_size
    files = datasets.source(info).read(range(workload.size))["image"].tolist()
    title, steps = f"{recipe}: {workload.title}", preprocess(_RECIPES[recipe][0])

    def ours(*, shuffle: bool = True) -> Loader:
        return Loader(datasets.source(info), rows, shuffle=shuffle, transform=steps)

    def written(kind: str, write: Callable[[list[bytes], str], None]) -> str:
        return harness.kept_folder(f"{info.name}_{kind}", write, files)

    if recipe in _ALSO_COLD and _COLD.value:
        folder = written("files", vision_peers.FilesOnDisk.write)
        on_disk = vision_peers.FilesOnDisk(folder)
        cold = [_contender("feedline", ours), *_peers(recipe, info, on_disk, rows)]
        yield from cold_disk.compare(title, cold, [info.data_dir, folder], "images")
    in_order = ours(shuffle=False) if recipe == "eval" else None
    contenders = [_contender("feedline", ours().iterate, in_order=in_order)]
    contenders += [reading.bare_codec(files, len(files), cropped=True)] if recipe == "train" else []
    contenders += _peers(recipe, info, files, rows)
    if recipe in ("train", "eval") and _takes_part("TurboLoader"):  # It has no fused RandAugment.
        epoch = vision_peers.turboloader(recipe, written("tar", vision_peers.write_tar), rows)
        contenders.append(_contender("TurboLoader", epoch, 1))
    if recipe != "small" and _takes_part("DALI"):
        epoch = vision_peers.dali(recipe, written("files", vision_peers.FilesOnDisk.write), rows)
        contenders.append(_contender("DALI on the CPU", epoch, 1))
    yield harness.compare(title, contenders, "images")
    size = sum(map(len, files)) / len(files)
    yield measure.Figure(f"Mean size of a file, {recipe}", size / 1000, "kB")


if __name__ == "__main__":
    parts: dict[str, Callable[[], harness.Results]] = {
        **{recipe: functools.partial(_images, recipe) for recipe in _RECIPES},
        "wide_records": features.wide_records,
        "small_records": features.small_records,
        "lookups": features.lookups,
    }
    harness.run(parts, flag="recipes")
