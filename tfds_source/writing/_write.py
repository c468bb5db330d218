"""Writes a dataset that TFDS opens."""

import contextlib
import itertools
import json
import math
import os
import pathlib
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline import core, records, storage
from feedline.tfds_source import features as f
from feedline.tfds_source._source import DataSource
from feedline.tfds_source.metadata import _catalog, _feature_writer, _info, _layout
from feedline.tfds_source.metadata._feature_reader import labels_stem
from feedline.tfds_source.writing import _encoder, _examples, _inference, _shuffle

_BYTES_PER_SHARD = 256 << 20
_FRAMING_BYTES = len(records.frame(b""))

# Sorted labels are looked for in this many short runs of examples. A few may come class by class by
# chance, and are then not worth a warning.
_RUNS_SAMPLED, _ROWS_PER_RUN, _LARGEST_CHANCE = 128, 4, 0.05


def write_dataset(
    name: str,
    splits: Mapping[str, Any],
    features: f.Feature | Mapping[str, Any] | None = None,
    data_dir: storage.Path | None = None,
    *,
    num_shards: int | None = None,
    description: str = "",
    citation: str = "",
    supervised_keys: tuple[str, ...] | None = None,
    disable_shuffling: bool = False,
    overwrite: bool = False,
    shuffle: bool = False,
    seed: int = 0,
) -> _info.DatasetInfo:
    """Writes examples as a TFDS dataset: TFRecord shards, TFDS's metadata, and a `feedline.index`.

    Both feedline and TFDS can read the result. It appears under its name only when it is complete.

    Args:
        name: `name[/config][:version]`. The default version is 1.0.0.
        splits: Maps each split's name to its examples: any iterable of dicts, one dict of columns,
            a source, or a data frame. An image is given as its pixels, or as the bytes or the path
            of a file. A label is a number or a name. A sequence is a list, or a dict of lists.
        features: A dict of classes from `tfds_source.features`, which describes an example. If
            None, a `DataSource` supplies its own, and any other source's come from its `spec`.
            Otherwise each value of the first example becomes a `Text`, or a `Tensor` of its shape.
        data_dir: A local folder. The default is `$TFDS_DATA_DIR`, or else `~/tensorflow_datasets`.
        num_shards: The number of shards in each split, whose examples must then have a `len()`. If
            None, a new shard starts every 256 MiB.
        description: The dataset's description, for the metadata.
        citation: How to cite the dataset, for the metadata.
        supervised_keys: The names of the features that `as_supervised=True` returns: `(input,
            target)` or `(input, target, weight)`.
        disable_shuffling: Whether to record that the order is meaningful. An ordered read then
            keeps it, instead of interleaving the shards.
        overwrite: Whether to replace this version of the dataset if it exists.
        shuffle: Whether to shuffle each split, in bounded memory. Otherwise the given order is
            kept, with a warning if the examples are sorted by class.
        seed: The seed of the shuffle.

    Returns:
        The new dataset's metadata.

    Raises:
        AlreadyExistsError: This version exists, and `overwrite` is false.
        ArgumentError: An example does not fit the features. The message gives its number.
    """
    home, folder = destination(name, data_dir, overwrite)
    dataset, config, version = _parse_name(name)
    seed = checked_seed(shuffle, seed)
    if shuffle and disable_shuffling:
        raise core.ArgumentError(
            "shuffle=True cannot be combined with disable_shuffling=True, which declares that "
            "the order is meaningful."
        )
    examples = _examples.by_split(splits)
    counts = {split: _count(split, rows.size, num_shards) for split, rows in examples.items()}
    if features is None:
        features = _inference.infer(examples.values())
    encoder = _encoder.Encoder(f.as_feature(features))
    info: dict[str, Any] = {
        "name": dataset,
        "configName": config,
        "version": version,
        "description": description,
        "citation": citation,
        "fileFormat": "tfrecord",
        "disableShuffling": disable_shuffling,
        "supervisedKeys": _supervised_message(supervised_keys, encoder.features),
    }
    with core.storage_errors("write", folder), _staged(folder) as staging:
        _write_features(staging, encoder.features)
        info["splits"] = []
        for split, rows in examples.items():
            with core.progress(f"Writing {split}", rows.size, "examples") as advance:
                pieces = rows.records(split, encoder, advance)
                if shuffle:
                    pieces = _shuffle.shuffled(pieces, seed, os.path.join(staging, ".shuffle"))
                info["splits"].append(_write_split(staging, dataset, split, pieces, counts[split]))
        records.write_index(staging, schemas=False, map_files=map)  # One at a time, to hold little.
        _write_json(staging, _info.INFO_FILE, {key: value for key, value in info.items() if value})
        destination(name, data_dir, overwrite)  # Another process may have written it meanwhile.
    if config and not os.path.exists(os.path.join(home, _catalog.DEFAULT_CONFIG_FILE)):
        with core.storage_errors("write", home):
            _write_json(home, _catalog.DEFAULT_CONFIG_FILE, {"default_config_name": config})
    written = _info.DatasetInfo(folder)
    if not (shuffle or disable_shuffling):
        _warn_of_sorted_labels(written)
    return written


def destination(name: str, data_dir: storage.Path | None, overwrite: bool) -> tuple[str, str]:
    """Returns the dataset's folder and this version's folder, which must not exist without `overwrite`."""
    dataset, config, version = _parse_name(name)
    home = os.path.join(storage.local_path(_catalog.root_folder(data_dir)), dataset)
    folder = os.path.join(home, *filter(None, [config, version]))
    storage.finish_replacing(os.path.dirname(folder))
    if os.path.lexists(folder) and not overwrite:
        raise core.AlreadyExistsError(
            f"{folder} exists. Choose a new version, or pass overwrite=True."
        )
    storage.check_replaceable(folder)
    return home, folder


def checked_seed(shuffle: bool, seed: int) -> int:
    """Returns the seed, and refuses one that was given in place of `shuffle`."""
    if not isinstance(shuffle, bool):
        raise core.ArgumentTypeError(
            f"shuffle must be True or False, not {shuffle!r}. For a seed, pass shuffle=True and "
            "seed=."
        )
    return core.as_integer("seed", seed, 0, 2**63 - 1)


def _parse_name(name: str) -> tuple[str, str | None, str]:
    if isinstance(name, str) and not re.fullmatch(r"[a-z][a-z0-9_]*([/:][^*]*)?", name):
        raise core.ArgumentError(
            f"Cannot write {name!r}: TFDS needs a name of lower-case letters, digits and "
            "underscores, and an exact version."
        )
    dataset, config, version = _catalog.parse_name(name)
    return dataset, config, version or "1.0.0"


def _count(split: str, size: int | None, num_shards: int | None) -> list[int] | None:
    """Returns the examples of each shard, if the number of shards is given."""
    if num_shards is None:
        return None
    if size is None:
        raise core.ArgumentError(
            f"num_shards needs the len() of the split {split!r}. Pass its examples as a list, or "
            "leave num_shards out."
        )
    shards = min(core.as_integer("num_shards", num_shards, 1), max(size, 1))
    return [size // shards + (shard < size % shards) for shard in range(shards)]


def _warn_of_sorted_labels(info: _info.DatasetInfo) -> None:
    labels = [
        name
        for name, feature in info.features.items()
        if isinstance(feature, f.ClassLabel) or (name == "label" and feature.shape == ())
    ]
    for split, label in itertools.product(info.splits, labels):
        source = DataSource(_catalog.FROM_DATA_DIR, split, info.data_dir, features=label)
        starts = np.linspace(0, len(source) - 1, _RUNS_SAMPLED, dtype=np.int64)
        rows = np.unique(np.minimum(starts[:, None] + np.arange(_ROWS_PER_RUN), len(source) - 1))
        found = [x for some in np.array_split(rows, 32) for x in source.read(some)[label].tolist()]
        runs = [len([*run]) for _, run in itertools.groupby(found)]
        # Of all n! orders, those that keep the k classes together number k! times each count's factorial.
        chance = sum(math.lgamma(n + 1) for n in [len(runs), *runs]) - math.lgamma(len(found) + 1)
        if len(runs) == len({*found}) and chance < math.log(_LARGEST_CHANCE):
            warnings.warn(
                f"The examples of {split!r} are sorted by {label!r}, and were written in that "
                f"order. A slice such as {split}[80%:] will hold only some of the classes. Pass "
                "shuffle=True, or disable_shuffling=True if the order has a meaning.",
                stacklevel=3,
            )
            return


def _supervised_message(keys: tuple[str, ...] | None, features: f.FeaturesDict) -> Any:
    if keys is None:
        return None
    if isinstance(keys, str) or len(keys) not in (2, 3):
        raise core.ArgumentError(
            f"supervised_keys must be (input, target) or (input, target, weight), not {keys!r}."
        )
    for key in keys:
        features[key]  # It raises for an unknown one.
    return {"tuple": {"items": [{"featureKey": key} for key in keys]}}


@contextlib.contextmanager
def _staged(folder: str) -> Iterator[str]:
    """Yields a hidden folder that takes the name `folder` if the block ends without an error."""
    made = [parent for parent in pathlib.Path(folder).parents if not parent.exists()]
    try:
        with storage.replacing([folder]) as (staging,):
            os.makedirs(staging)
            yield staging
    except BaseException:
        with contextlib.suppress(OSError):
            for parent in made:
                parent.rmdir()  # Only if this write was all it held.
        raise


def _write_features(folder: str, features: f.Feature) -> None:
    _write_json(folder, _info.FEATURES_FILE, _feature_writer.describe(features))
    for leaf in _layout.leaves(features):
        if (labels := leaf.labels) and labels.named:
            for name in labels.names:
                if not name or name != name.strip() or re.search("[\n\r\ud800-\udfff]", name):
                    raise core.ArgumentError(
                        f"The label {name!r} of {leaf.name!r} cannot be stored: TFDS keeps each on "
                        "a line of UTF-8, and strips the spaces around it."
                    )
            text = "".join(f"{name}\n" for name in labels.names)
            _write_text(folder, f"{labels_stem(leaf.path)}.labels.txt", text)


def _write_split(
    folder: str, dataset: str, split: str, pieces: Iterator[core.Strings], counts: list[int] | None
) -> dict[str, Any]:
    """Writes the shards, and returns the split's entry in dataset_info.json."""
    lengths: list[int] = []
    sizes: list[int] = []
    is_full = True
    with contextlib.ExitStack() as shard:  # It stays open, since gcsfuse uploads at each close.
        for piece in pieces:
            left = piece
            while len(left):
                if is_full:
                    shard.close()
                    path = os.path.join(folder, f"{split}.{len(lengths)}")
                    file = shard.enter_context(open(path, "xb"))
                    lengths, sizes = [*lengths, 0], [*sizes, 0]
                filled = sizes[-1] + np.cumsum(np.diff(left.offsets) - _FRAMING_BYTES)
                if counts and len(lengths) <= len(counts):
                    room = counts[len(lengths) - 1] - lengths[-1]
                else:
                    room = int(np.searchsorted(filled, _BYTES_PER_SHARD)) + 1
                is_full, taken, left = room <= len(left), left[:room], left[room:]
                file.write(taken.data[taken.offsets[0] : taken.offsets[-1]].data)
                lengths[-1], sizes[-1] = lengths[-1] + len(taken), int(filled[len(taken) - 1])
    if not lengths:
        raise core.ArgumentError(
            f"The split {split!r} has no examples, and TFDS cannot read an empty split."
        )
    names = _info.shard_names(_info.DEFAULT_TEMPLATE, dataset, split, "tfrecord", len(lengths))
    for number, name in enumerate(names):
        storage.publish(os.path.join(folder, f"{split}.{number}"), os.path.join(folder, name))
    return {
        "name": split,
        "shardLengths": [str(length) for length in lengths],
        "numBytes": str(sum(sizes)),
        "filepathTemplate": _info.DEFAULT_TEMPLATE,
    }


def _write_json(folder: str, name: str, document: Any) -> None:
    _write_text(folder, name, json.dumps(document, indent=2, sort_keys=True) + "\n")


def _write_text(folder: str, name: str, text: str) -> None:
    path = os.path.join(folder, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with storage.atomic_write(path) as file:
        file.write(text.encode())
