"""ImageNet's and CIFAR's preprocessing, hashed records and lookups, against tf.data, Keras and others."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from absl import flags, logging

from feedline import core, images, measure
from feedline.images import operations
from feedline.pipeline import Loader
from feedline.preprocessing import preprocess
from feedline.tfds_source import DatasetInfo, DataSource
from feedline.tools.workloads import cold_disk, datasets, features, peers, photos, vision_peers
from feedline.tools.workloads.vision_peers import Recipe

# The steps of each recipe, and how many times as fast as tf.data they should be.
_RECIPES: dict[Recipe, tuple[str, float]] = {
    "train": ("decode_jpeg_and_inception_crop(224)|flip_lr|value_range(-1, 1)", 2),
    "randaug": ("decode_jpeg_and_inception_crop(224)|flip_lr|randaug(2,10)|value_range(-1, 1)", 4),
    "eval": ("decode|resize_small(256)|central_crop(224)|value_range(-1, 1)", 2.5),
    "small": (
        "decode|pad_to_shape((40, 40, 3), where='both')|random_crop(32)|flip_lr|value_range(-1, 1)",
        3,
    ),
}
_CHOSEN = flags.DEFINE_list(
    "recipes", [*_RECIPES, "wide_records", "small_records", "lookups"], "Which to measure."
)
_ALSO_COLD = ("train", "eval")
_BOUND = "bound: cropped decoding alone"


def _contender(
    name: str, epoch: Callable[[], Iterable[Any]], target: float | None = None, in_order: Any = None
) -> measure.Contender:
    """`in_order` is an epoch whose first batch must equal feedline's."""
    output = None if in_order is None else lambda: np.asarray(next(iter(in_order))["image"])
    return peers.consumer(
        name, epoch, lambda batches: sum(each["image"].shape[0] for each in batches), output, target
    )


def _bound(files: list[bytes]) -> measure.Contender:
    """Times libjpeg-turbo on every core, from memory, on crops of the same distribution."""
    chain = [operations.decode(cropped=True), operations.inception_crop((5, 100), (0.75, 1.33))]
    chain.append(operations.central_crop(1))  # The whole box is decoded, and one pixel is kept.
    seeds, cores = np.arange(len(files)), core.usable_cpus()

    def run() -> int:
        core.in_threads(
            lambda n: images.run(chain, files[n::cores], seeds[n::cores]), range(cores), cores
        )
        return len(files)

    return measure.Contender(_BOUND, run)


def _open(info: DatasetInfo) -> DataSource:
    return DataSource("from_data_dir", "train", info.data_dir)


def _peers(
    recipe: Recipe, info: DatasetInfo, files: vision_peers.Files, rows: int
) -> Iterator[measure.Contender]:
    paths, target = info.splits["train"].filepaths, _RECIPES[recipe][1]
    for on_batches in (False, True) if measure.installed("tensorflow") else ():
        theirs = functools.partial(vision_peers.tf_data, recipe, paths, rows, on_batches=on_batches)
        name = f"tf.data, last steps on {'batches' if on_batches else 'examples'}"
        in_order = theirs(ordered=True) if recipe == "eval" else None
        yield _contender(name, theirs().__iter__, target, in_order)
    if measure.installed("torch"):
        yield _contender("DataLoader with Pillow", vision_peers.data_loader(recipe, files, rows), 1)
    if measure.installed("spdl"):
        # FFmpeg has no RandAugment.
        for ffmpeg in {False, recipe != "randaug" and vision_peers.has_ffmpeg(files[0])}:
            epoch = functools.partial(vision_peers.spdl, recipe, files, rows, ffmpeg=ffmpeg)
            yield _contender(f"SPDL with {'FFmpeg' if ffmpeg else 'Pillow'}", epoch, 1)


def _images(
    recipe: Recipe, data_dir: str, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    workload = photos.PNGS if recipe == "small" else photos.JPEGS
    info, rows = workload.prepare(data_dir, workload.size), workload.batch_size
    files = _open(info).read(range(workload.size))["image"].tolist()
    title, steps = f"{recipe}: {workload.title}", preprocess(_RECIPES[recipe][0])

    def ours(*, shuffle: bool = True) -> Loader:
        return Loader(_open(info), rows, shuffle=shuffle, transform=steps)

    if recipe in _ALSO_COLD:
        write = functools.partial(vision_peers.FilesOnDisk.write, files)
        folder = datasets.kept_folder(data_dir, f"{info.name}_files", write)
        on_disk = vision_peers.FilesOnDisk(folder)
        cold = [_contender("feedline", ours), *_peers(recipe, info, on_disk, rows)]
        yield from cold_disk.compare(
            title, cold, [info.data_dir, folder], unit="images", rounds=rounds
        )
    in_order = ours(shuffle=False) if recipe == "eval" else None
    contenders = [_contender("feedline", ours().iterate, in_order=in_order)]
    contenders += [_bound(files)] if recipe == "train" else []
    contenders += _peers(recipe, info, files, rows)
    result = measure.compare(title, contenders, unit="images", rounds=rounds)
    yield result
    for timing in (each for each in result.timings if each.name == _BOUND):
        yield measure.Figure("Time of train, against the bound", 1 / timing.ratio, "x", 1.25)
    size = sum(map(len, files)) / len(files)
    yield measure.Figure(f"Mean size of a file, {recipe}", size / 1000, "kB")


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    logging.set_verbosity(logging.WARNING)
    with datasets.scratch() as folder:
        for recipe in (each for each in _RECIPES if each in _CHOSEN.value):
            yield from _images(recipe, folder, rounds)
        if "wide_records" in _CHOSEN.value:
            yield from features.wide_records(folder, rounds)
        if "small_records" in _CHOSEN.value:
            yield from features.small_records(folder, rounds)
    if "lookups" in _CHOSEN.value:
        yield from features.lookups(rounds)


if __name__ == "__main__":
    measure.run_benchmark(_measure)
