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
from feedline.tfds_source import DataSource
from feedline.tools.workloads import datasets, features, photos, vision_peers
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
_LIMIT = "limit: cropped decoding alone"


def _contender(
    name: str, epoch: Callable[[], Iterable[Any]], target: float | None = None, in_order: Any = None
) -> measure.Contender:
    """`in_order` is an epoch whose first batch must equal feedline's."""
    output = None if in_order is None else lambda: np.asarray(next(iter(in_order))["image"])
    return measure.Contender(
        name, lambda: sum(batch["image"].shape[0] for batch in epoch()), output, target
    )


def _limit(files: list[bytes]) -> measure.Contender:
    """libjpeg-turbo on every core, from memory, on boxes of the same distribution."""
    chain = [operations.decode(cropped=True), operations.inception_crop((5, 100), (0.75, 1.33))]
    chain.append(operations.central_crop(1))  # The whole box is decoded, and one pixel is kept.
    seeds, cores = np.arange(len(files)), core.usable_cpus()

    def run() -> int:
        core.in_threads(
            lambda n: images.run(chain, files[n::cores], seeds[n::cores]), range(cores), cores
        )
        return len(files)

    return measure.Contender(_LIMIT, run)


def _contenders(
    recipe: Recipe, source: DataSource, files: list[bytes], rows: int
) -> Iterator[measure.Contender]:
    (steps, target), fixed = _RECIPES[recipe], recipe == "eval"
    ours = functools.partial(Loader, source, rows, transform=preprocess(steps))
    yield _contender("feedline", ours(shuffle=True).iterate, in_order=ours() if fixed else None)
    if recipe == "train":
        yield _limit(files)
    for late in (False, True) if measure.installed("tensorflow") else ():
        theirs = functools.partial(
            vision_peers.tf_data,
            recipe,
            source.info.splits["train"].filepaths,
            rows,
            late_range=late,
        )
        name = f"tf.data, the range mapped on {'batches' if late else 'examples'}"
        yield _contender(name, theirs().__iter__, target, theirs(ordered=True) if fixed else None)
    if measure.installed("torch"):
        yield _contender("DataLoader with Pillow", vision_peers.data_loader(recipe, files, rows), 1)
    if measure.installed("spdl"):
        # FFmpeg has no RandAugment.
        for ffmpeg in {False, recipe != "randaug" and vision_peers.has_ffmpeg(files[0])}:
            epoch = functools.partial(vision_peers.spdl, recipe, files, rows, ffmpeg=ffmpeg)
            yield _contender(f"SPDL with {'FFmpeg' if ffmpeg else 'Pillow'}", epoch, 1)


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    logging.set_verbosity(logging.WARNING)
    with datasets.scratch() as folder:
        for recipe in (each for each in _RECIPES if each in _CHOSEN.value):
            workload = photos.PNGS if recipe == "small" else photos.JPEGS
            source = DataSource(
                "from_data_dir", "train", workload.prepare(folder, workload.size).data_dir
            )
            files = source.read(range(len(source)))["image"].tolist()
            contenders = [*_contenders(recipe, source, files, workload.batch_size)]
            result = measure.compare(
                f"{recipe}: {workload.title}", contenders, unit="images", rounds=rounds
            )
            yield result
            for timing in (each for each in result.timings if each.name == _LIMIT):
                yield measure.Figure(
                    "Time of train, against the limit", 1 / timing.ratio, "x", 1.25
                )
            yield measure.Figure(
                f"Mean size of a file, {recipe}", np.mean([*map(len, files)]).item() / 1000, "kB"
            )
        if "wide_records" in _CHOSEN.value:
            yield features.wide_records(folder, rounds)
        if "small_records" in _CHOSEN.value:
            yield features.small_records(folder, rounds)
    if "lookups" in _CHOSEN.value:
        yield from features.lookups(rounds)


if __name__ == "__main__":
    measure.run_benchmark(_measure)
