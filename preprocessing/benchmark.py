"""Preprocessing of images and robot frames, hashed records and lookups, against tf.data, Keras and others."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from absl import flags, logging

from feedline import measure
from feedline.pipeline import Loader
from feedline.preprocessing import preprocess
from feedline.preprocessing.benchmarks import features, vision_peers
from feedline.preprocessing.benchmarks.vision_peers import Recipe
from feedline.tfds_source import DatasetInfo, DataSource
from feedline.tools.workloads import cold_disk, datasets, frames, peers, photos, reading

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
_OTHER_WORK = ["whole", "frames", "wide_records", "small_records", "lookups"]
_PEER_MODULES = {
    "tf.data": ["tensorflow"],
    "DataLoader": ["torch"],
    "SPDL": ["spdl"],
    "TurboLoader": ["turboloader"],
    "DALI": ["nvidia", "nvidia.dali"],
}
_ALSO_COLD = ("train", "eval")

_CHOSEN = flags.DEFINE_list("recipes", [*_RECIPES, *_OTHER_WORK], "Which to measure.")
_PEERS = flags.DEFINE_list(
    "peers", [*_PEER_MODULES], f"Which to run in {', '.join(_RECIPES)}, if they are installed."
)
_JPEGS = flags.DEFINE_string("jpegs", None, "A folder of JPEGs, to use in place of generated ones.")
_COLD = flags.DEFINE_bool("cold", True, "Whether to measure with a cold page cache too.")
for _flag in (_CHOSEN, _PEERS):
    flags.register_validator(_flag, set(_flag.default).issuperset, f"Choose from {_flag.default}.")


def _takes_part(peer: str) -> bool:
    return peer in _PEERS.value and measure.installed(*_PEER_MODULES[peer])


def _contender(
    name: str, epoch: Callable[[], Iterable[Any]], target: float | None = None, in_order: Any = None
) -> measure.Contender:
    """`in_order` is an epoch whose first batch must equal feedline's."""
    output = None if in_order is None else lambda: np.asarray(next(iter(in_order))["image"])
    return peers.consumer(
        name, epoch, lambda batches: sum(each["image"].shape[0] for each in batches), output, target
    )


def _open(info: DatasetInfo, **options: Any) -> DataSource:
    return DataSource("from_data_dir", "train", info.data_dir, **options)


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


def _images(
    recipe: Recipe, data_dir: str, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    jpegs = photos.from_folder(_JPEGS.value) if _JPEGS.value else photos.JPEGS
    workload = photos.PNGS if recipe == "small" else jpegs
    info, rows = workload.prepare(data_dir, workload.size), workload.batch_size
    files = _open(info).read(range(workload.size))["image"].tolist()
    title, steps = f"{recipe}: {workload.title}", preprocess(_RECIPES[recipe][0])

    def ours(*, shuffle: bool = True) -> Loader:
        return Loader(_open(info), rows, shuffle=shuffle, transform=steps)

    def written(kind: str, write: Callable[[list[bytes], str], None]) -> str:
        return datasets.kept_folder(
            data_dir, f"{info.name}_{kind}", functools.partial(write, files)
        )

    if recipe in _ALSO_COLD and _COLD.value:
        folder = written("files", vision_peers.FilesOnDisk.write)
        on_disk = vision_peers.FilesOnDisk(folder)
        cold = [_contender("feedline", ours), *_peers(recipe, info, on_disk, rows)]
        yield from cold_disk.compare(
            title, cold, [info.data_dir, folder], unit="images", rounds=rounds
        )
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
    yield measure.compare(title, contenders, unit="images", rounds=rounds)
    size = sum(map(len, files)) / len(files)
    yield measure.Figure(f"Mean size of a file, {recipe}", size / 1000, "kB")


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    logging.set_verbosity(logging.WARNING)
    with datasets.scratch() as folder:
        for recipe in (each for each in _RECIPES if each in _CHOSEN.value):
            yield from _images(recipe, folder, rounds)
        if "whole" in _CHOSEN.value:
            decoding = functools.partial(_open, skip_decode=())
            yield reading.epoch(datasets.PHOTOS, decoding, folder, rounds, target=2.5)
        if "frames" in _CHOSEN.value:
            yield frames.decoded(folder, rounds)
        if "wide_records" in _CHOSEN.value:
            yield from features.wide_records(folder, rounds)
        if "small_records" in _CHOSEN.value:
            yield from features.small_records(folder, rounds)
    if "lookups" in _CHOSEN.value:
        yield from features.lookups(rounds)


if __name__ == "__main__":
    measure.run_benchmark(_measure)
