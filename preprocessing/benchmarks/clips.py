"""Random clips of a TFDS dataset's videos, cropped and flipped, against tf.data."""

import functools
import math
from typing import Any

from feedline import core, images, measure
from feedline.pipeline import Loader
from feedline.tfds_source import features as f
from feedline.tools.workloads import datasets, harness, peers, photos
from feedline.tools.workloads.peers import tf

_tf_steps = harness.Module("feedline.tools.workloads.tf_steps")

_VIDEOS, _LENGTH, _SIDE, _ROWS = 128, 150, 256, 8  # The videos are like those of UCF101 in TFDS.
_KEY = "key='video'"
_STEPS = f"sample_clip(16, 2)|decode_jpeg_and_inception_crop(224, {_KEY})|flip_lr({_KEY})"


def _tf_clip(record: Any) -> Any:
    """Decodes only the crop of only the clip's frames, as feedline does."""
    schema = {"video": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True)}
    files = tf.io.parse_single_example(record, schema)["video"]
    start = tf.random.uniform([], 0, tf.shape(files)[0] - 30, tf.int32)
    box = _tf_steps.inception_box([_SIDE, _SIDE, 3])
    chosen = tf.unstack(files[start : start + 31 : 2], 16)
    clip = _tf_steps.resize(
        tf.stack([tf.io.decode_and_crop_jpeg(x, box, 3) for x in chosen]), [224, 224]
    )
    return {
        "video": tf.cond(tf.random.uniform([]) < 0.5, lambda: tf.reverse(clip, [2]), lambda: clip)
    }


def results() -> harness.Results:
    """Yields the rates of whole epochs."""
    count = math.ceil(_VIDEOS * harness.SCALE.value)
    films = (photos.film(seed, _LENGTH, (_SIDE, _SIDE)) for seed in range(count))
    videos = ({"video": [images.encode_image(x, "jpeg") for x in film]} for film in films)
    described = {"video": f.Video((None, _SIDE, _SIDE, 3), encoding_format="jpeg")}
    info = datasets.prepared(f"videos_{count}", datasets.Examples(videos, count), described, 8)
    ours = Loader(datasets.source(info, skip_decode="video"), _ROWS, shuffle=True, transform=_STEPS)
    rows = functools.partial(peers.count_rows, key="video")
    contenders = [measure.Contender("feedline", lambda: rows(ours.iterate()))]
    if tf:
        records = tf.data.TFRecordDataset(datasets.shards(info)).shuffle(16)
        theirs = records.map(_tf_clip, core.usable_cpus(), False).batch(_ROWS).prefetch(2)
        contenders.append(peers.consumer("tf.data", lambda: theirs, rows, target=3))
    yield harness.compare("Clips of 16 frames, cropped and flipped", contenders, "clips")
