"""The real TFDS, kept off the network, as a writer of datasets and as an oracle."""

import importlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from feedline.tools.testing.oracle import from_tensorflow
from feedline.tools.workloads import original

tfds = original.offline_tfds()


def prepare(
    data_dir: Path,
    name: str,
    features: Mapping[str, Any],
    splits: Mapping[str, Iterable[Any]],
    *,
    num_shards: int = 3,
    file_format: str = "tfrecord",
    config: str | None = None,
    **info: Any,
) -> str:
    """Has TFDS write a dataset, and returns its folder."""

    def describe(builder: Any) -> Any:
        described = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(builder=builder, features=described, **info)

    members = {
        "__module__": __name__,
        "name": name,
        "VERSION": tfds.core.Version("1.0.0"),
        "BUILDER_CONFIGS": [tfds.core.BuilderConfig(name=config)] if config else [],
        "_info": describe,
        "_split_generators": lambda _, manager: {k: enumerate(v) for k, v in splits.items()},
        "_generate_examples": lambda _: (),
    }
    with importlib.import_module("tensorflow_datasets.core.registered").skip_registration():
        kind = type(tfds.core.GeneratorBasedBuilder)(
            name, (tfds.core.GeneratorBasedBuilder,), members
        )
    builder = kind(data_dir=os.fspath(data_dir), file_format=file_format)
    options = tfds.download.DownloadConfig(num_shards=num_shards, try_download_gcs=False)
    builder.download_and_prepare(download_config=options)
    return str(builder.data_dir)


def examples(folder: Path | str, split: Any) -> list[Any]:
    """Returns what an ordered read through TFDS gives, with both ids."""
    return [from_tensorflow(example) for example in original.dataset(folder, split)]
