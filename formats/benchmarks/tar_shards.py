"""Tar shards of JPEGs, against `webdataset` and feedline's own TFDS rate, and their indexing."""

import io
import random
import tarfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from feedline import core, measure, preprocessing
from feedline.adapters import TarSource
from feedline.pipeline import Loader
from feedline.tools.workloads import datasets, harness, peers, photos

pillow, wds = harness.Module("PIL.Image"), harness.Module("webdataset")

_SHARDS, _BATCH = 8, 32
_STEPS = "decode(key='{0}')|inception_crop(224, key='{0}')|flip_lr(key='{0}')"


def _write(images: Sequence[bytes], shards: int, folder: str) -> None:
    """Writes an image, a label, a caption and JSON for each sample."""
    for shard in range(shards):
        with wds.TarWriter(f"{folder}/{shard}.tar") as writer:
            for n in range(shard, len(images), shards):
                about = {"url": f"photos/{n}.jpg", "bytes": len(images[n]), "score": n / 7}
                fields = {"jpg": images[n], "cls": n, "txt": f"Photo number {n}.", "json": about}
                writer.write({"__key__": f"{n:09}", **fields})


def _shards(images: Sequence[bytes], shards: int) -> list[str]:
    folder = harness.kept_folder(f"tar_{len(images)}_in_{shards}", _write, images, shards)
    return [f"{folder}/{shard}.tar" for shard in range(shards)]


def _with_pillow(sample: dict[str, Any]) -> tuple[core.Array, int, str]:
    image = pillow.open(io.BytesIO(sample["jpg"]))
    image = image if image.mode == "RGB" else image.convert("RGB")
    width, height = (int(random.uniform(0.25, 1) * side) for side in image.size)
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    image = image.resize((224, 224), pillow.BILINEAR, (left, top, left + width, top + height))
    image = image.transpose(pillow.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image
    return np.asarray(image), int(sample["cls"]), sample["txt"].decode()


def _webdataset(paths: list[str]) -> Callable[[], Iterable[Any]]:
    """Returns epochs from persistent workers, which shuffle in a buffer and send whole uint8 batches."""
    samples = wds.WebDataset(paths, shardshuffle=_SHARDS, empty_check=False).shuffle(256)
    loader = peers.torch.utils.data.DataLoader(
        samples.map(_with_pillow).batched(_BATCH),
        batch_size=None,
        num_workers=min(core.usable_cpus(), _SHARDS),
        persistent_workers=True,
    )
    return lambda: ({"cls": labels} for _, labels, _ in loader)


def _with_tarfile(paths: list[str]) -> int:
    places = []
    for path in paths:
        with tarfile.open(path) as archive:
            places += [(member.name, member.offset_data, member.size) for member in archive]
    return len(places) // 4


def results() -> harness.Results:
    """Yields the rates of a shuffled, preprocessed epoch, and of indexing."""
    stored = datasets.source(photos.JPEGS.prepare(), skip_decode="image")
    paths = _shards([row["image"] for row in stored], _SHARDS)

    def ours(source: Any, image: str, label: str) -> Callable[[], int]:
        steps = preprocessing.preprocess(_STEPS.format(image))
        loader = Loader(source, _BATCH, shuffle=True, transform=steps)
        return lambda: peers.count_rows(loader, key=label)

    theirs = _webdataset(paths)
    contenders = [
        measure.Contender("feedline", ours(TarSource(paths), "jpg", "cls")),
        measure.Contender("feedline, from TFDS", ours(stored, "image", "label"), target=0.9),
        measure.Contender(
            "webdataset, Pillow, DataLoader",
            lambda: peers.count_rows(theirs(), key="cls"),
            target=6,
        ),
    ]
    yield harness.compare(f"{photos.JPEGS.description} in tar shards, for training", contenders)

    # img2dataset writes 10,000 small images to a shard.
    paths = _shards(
        [photos.square_jpeg(np.random.default_rng(0), 160)] * datasets.scaled(20_000), 2
    )
    contenders = [
        measure.Contender("feedline", lambda: len(TarSource(paths)), prepare=harness.empty_cache),
        measure.Contender("tarfile", lambda: _with_tarfile(paths), target=20),
    ]
    yield harness.compare("Indexing tar shards like img2dataset's", contenders)
