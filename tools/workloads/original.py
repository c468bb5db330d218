"""The pipeline that big_vision runs on TFDS, as a peer and as an oracle."""

import importlib
import os
from collections.abc import Iterable
from typing import Any

from absl import logging

_ID_KEY = [3714561454027272724, 8800639020734831960]


def offline_tfds() -> Any:
    """Imports TFDS, and stops it from asking Google Cloud about each dataset."""
    os.environ["NO_GCE_CHECK"] = "true"
    tfds = importlib.import_module("tensorflow_datasets")
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()
    logging.set_verbosity(logging.ERROR)
    return tfds


def dataset(
    folder: os.PathLike[str] | str, split: Any, skip_decode: Iterable[str] = (), **options: Any
) -> Any:
    """Returns TFDS's examples with `tfds_id` and `_id`. `options` go to `as_dataset`."""
    tfds, tf = offline_tfds(), importlib.import_module("tensorflow")
    reading = tfds.ReadConfig(add_tfds_id=True, skip_prefetch=True, try_autocache=False)
    decoders = {name: tfds.decode.SkipDecoding() for name in skip_decode}
    builder = tfds.builder_from_directory(folder)
    examples = builder.as_dataset(split, read_config=reading, decoders=decoders, **options)

    def with_id(example: dict[str, Any]) -> dict[str, Any]:
        bucket = tf.strings.to_hash_bucket_strong(example["tfds_id"], 2**32 - 1, _ID_KEY)
        return {**example, "_id": tf.cast(bucket, tf.int32)}

    return examples.map(with_id)
