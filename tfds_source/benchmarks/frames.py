"""Shuffled frames of robot episodes, against reading whole episodes and against tf.data."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, measure
from feedline.core import nest
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo, Frames
from feedline.tfds_source import features as f
from feedline.tools.workloads import cold_disk, datasets, harness, peers, photos
from feedline.tools.workloads.peers import tf

_tf_steps = harness.Module("feedline.tools.workloads.tf_steps")

_STEPS, _FRAMES = 80, 6400
_COLD_FRAMES = 1280  # A cold turn is a whole epoch, which is slow in tf.data.
_ROWS = 32
_WINDOWS = {"observation": range(-1, 1), "action": range(4)}
_SIZES = {"image": 224, "wrist_image": 128}
_WORK = {"Two cameras, decoded": False, "Two cameras, resized and augmented": True}
_count = functools.partial(peers.count_rows, key="action")

_EPOCH = """
from feedline.tfds_source import DatasetInfo
from feedline.tfds_source.benchmarks import frames
sum(1 for _ in frames.loader(DatasetInfo({folder!r}), augmented={augmented}))
"""


def _prepare(frames: int) -> DatasetInfo:
    """Writes episodes with two cameras, unless they are there already."""
    count = -(-datasets.scaled(frames) // _STEPS)
    seen = dict.fromkeys(_SIZES, f.Image(shape=(256, 256, 3), encoding_format="jpeg"))
    vector = f.Tensor((7,), "float32")
    described = {"steps": f.Dataset({"observation": {**seen, "state": vector}, "action": vector})}
    episodes = datasets.Examples(_random_episodes(count), count)
    return datasets.prepared(f"robot_{count}_{_STEPS}", episodes, described, min(8, count))


def _random_episodes(count: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    files = core.object_array([photos.square_jpeg(rng, 256) for _ in range(256)])
    for _ in range(count):
        seen = {camera: [*rng.choice(files, _STEPS)] for camera in _SIZES}
        state, action = rng.random((2, _STEPS, 7), np.float32)
        yield {"steps": {"observation": {**seen, "state": state}, "action": action}}


def _octo_steps(camera: str) -> str:
    key = f"key='observation/{camera}'"
    zoom = f"random_zoom((0.8, 1.0), (0.9, 1.1), {key})|" if camera == "image" else ""
    return (
        f"decode({key})|resize({_SIZES[camera]}, 'lanczos3', True, rounded=True, {key})|"
        f"to_float({key})|{zoom}random_brightness(0.1, {key})|random_contrast(0.9, 1.1, {key})|"
        f"random_saturation(0.9, 1.1, {key})|random_hue(0.05, {key})|to_uint8({key})"
    )


def loader(info: DatasetInfo, augmented: bool, shuffle: bool = True, **options: Any) -> Loader:
    """Returns batches of windows, which are only decoded, or else resized and augmented as Octo does."""
    episodes = datasets.source(info, skip_decode="*image" if augmented else ())
    steps = "|".join(map(_octo_steps, _SIZES)) if augmented else None
    frames = Frames(episodes, windows=_WINDOWS)
    return Loader(frames, _ROWS, shuffle=shuffle, transform=steps, **options)


def _tf_data(
    info: DatasetInfo, augmented: bool, buffer: int, decode_first: bool, epochs: int | None = None
) -> Any:
    """Returns the same batches from tf.data, through a shuffle buffer of that many frames.

    With `decode_first`, each image is decoded and resized once, before it is put into its two windows.
    That halves the work, but the buffer then holds pixels and cannot be large.
    """
    parallel = {"num_parallel_calls": core.usable_cpus(), "deterministic": buffer == 1}
    cameras = {f"observation/{camera}": size for camera, size in _SIZES.items()}
    sequence = functools.partial(tf.io.FixedLenSequenceFeature, allow_missing=True)
    schema = {f"steps/{key}": sequence([], tf.string) for key in cameras}
    schema |= {f"steps/{key}": sequence([7], tf.float32) for key in ("observation/state", "action")}

    def pixels_of(key: str, file: Any) -> Any:
        image = tf.io.decode_jpeg(file, 3)
        return _tf_steps.rounded_resize(image, [cameras[key]] * 2) if augmented else image

    def windows(record: Any) -> Any:
        parsed = tf.io.parse_single_example(record, schema)
        steps = {key.removeprefix("steps/"): leaf for key, leaf in parsed.items()}
        for key in cameras if decode_first else ():
            decode = functools.partial(pixels_of, key)
            steps[key] = tf.map_fn(decode, steps[key], fn_output_signature=tf.uint8)
        length = tf.shape(steps["action"])[0]
        places = {
            name: tf.clip_by_value(tf.range(length)[:, None] + [*offsets], 0, length - 1)
            for name, offsets in _WINDOWS.items()
        }
        return {key: tf.gather(leaf, places[key.split("/")[0]]) for key, leaf in steps.items()}

    def pixels(frame: Any) -> Any:
        for key, size in cameras.items():
            if not decode_first:
                frame[key] = tf.stack([pixels_of(key, file) for file in tf.unstack(frame[key], 2)])
            if augmented:
                frame[key] = _tf_augmented(frame[key], size, zoom=size == 224)
        return frame

    files = tf.data.Dataset.from_tensor_slices(datasets.shards(info)).repeat(epochs)
    frames = tf.data.TFRecordDataset(files).map(windows, **parallel).unbatch().shuffle(buffer)
    frames = frames.map(pixels, **parallel) if augmented or not decode_first else frames
    return frames.batch(_ROWS, **parallel).prefetch(2)


def _tf_augmented(images: Any, size: int, *, zoom: bool) -> Any:
    """Takes a whole window in each op, which is faster than Octo's loop over its images."""
    images = tf.image.convert_image_dtype(images, tf.float32)
    if zoom:
        ratio = tf.exp(tf.random.uniform([], np.log(0.9), np.log(1.1)))
        sides = tf.minimum(tf.sqrt(tf.random.uniform([], 0.8, 1) * tf.stack([1 / ratio, ratio])), 1)
        corner = tf.random.uniform([2]) * (1 - sides)
        box = tf.concat([corner, corner + sides], 0)
        images = tf.image.crop_and_resize(images, [box, box], [0, 1], (size, size))
    for change, limits in [
        (tf.image.random_brightness, [0.1]),
        (tf.image.random_contrast, [0.9, 1.1]),
        (tf.image.random_saturation, [0.9, 1.1]),
        (tf.image.random_hue, [0.05]),
    ]:
        images = tf.clip_by_value(change(images, *limits), 0, 1)
    return tf.image.convert_image_dtype(images, tf.uint8, saturate=True)


def _tf_setups(frames: int) -> dict[str, tuple[int, bool]]:
    """Returns each tf.data pipeline's buffer size, and whether it decodes first."""
    setups = {
        "tf.data, full shuffle": (datasets.scaled(frames), False),
        "tf.data, decoding once, buffer of 1,000": (1000, True),
    }
    return setups if tf else {}


def _cold(info: DatasetInfo, augmented: bool) -> Iterator[measure.Contender]:
    """Yields whole first epochs. feedline's includes the scan that finds each episode's frames."""
    yield measure.Contender("feedline", lambda: _count(loader(info, augmented)))
    for name, setup in _tf_setups(_COLD_FRAMES).items():
        yield peers.consumer(name, _tf_data(info, augmented, *setup, epochs=1).__iter__, _count)


def _warm(info: DatasetInfo, augmented: bool) -> Iterator[measure.Contender]:
    """Yields contenders with one iterator for all turns, so that filling a shuffle buffer is not timed."""

    def steady(name: str, stream: Any, in_order: Any, target: float | None) -> measure.Contender:
        batches = iter(stream)

        def drain() -> None:
            """Waits until no pipeline reads ahead any more, and drops what this one has made."""
            before = -1.0
            while time.process_time() - before > 0.01:
                before = time.process_time()
                time.sleep(0.1)
            _count(batches, 2 * core.usable_cpus() + 1)

        def output() -> Any:
            leaves = nest.flatten(next(iter(in_order)))
            return {path: leaf for path, leaf in leaves if path.startswith(tuple(_WINDOWS))}

        run = functools.partial(_count, batches, 20 if augmented else 50)
        return measure.Contender(name, run, None if augmented else output, target, prepare=drain)

    yield steady("feedline", loader(info, augmented, epochs=None), loader(info, False, False), None)
    for name, (buffer, decode_first) in _tf_setups(_FRAMES).items():
        target = 3 if not decode_first else None if augmented else 1.3
        stream = _tf_data(info, augmented, buffer, decode_first)
        yield steady(name, stream, _tf_data(info, False, 1, decode_first), target)


def _reading(info: DatasetInfo) -> measure.Comparison:
    """Compares the cost of reading encoded frames, on one thread."""
    source = datasets.source(info, skip_decode="*image")
    frames = Loader(Frames(source), _ROWS, shuffle=True, threads=0, epochs=3)
    whole = Loader(source, 1, shuffle=True, threads=0, epochs=5)
    contenders = [
        measure.Contender("feedline", lambda: _count(frames)),
        measure.Contender("each frame's episode", lambda: peers.count_batches(whole), target=25),
    ]
    title = f"Encoded frames of {info.dataset_size / len(source) / 1e6:.1f} MB episodes"
    return harness.compare(title, contenders, "frames")


def measure_all() -> harness.Results:
    """Yields every result."""
    few, many = _prepare(_COLD_FRAMES), _prepare(_FRAMES)
    for title, augmented in _WORK.items():
        yield from cold_disk.compare(title, [*_cold(few, augmented)], [few.data_dir], "frames")
    for title, augmented in _WORK.items():
        yield harness.compare(title, [*_warm(many, augmented)], "frames")
        peak = harness.peak_memory(_EPOCH.format(folder=many.data_dir, augmented=augmented))
        yield measure.Figure(f"{title}: anonymous memory", peak, "MB", limit=300)
    yield _reading(many)
