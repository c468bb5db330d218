"""Shuffled frames of robot episodes, against reading whole episodes and against tf.data."""

import dataclasses
import functools
import importlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core, measure, preprocessing
from feedline.pipeline import Loader
from feedline.tfds_source import DatasetInfo, DataSource, Frames
from feedline.tfds_source import features as f
from feedline.tools.workloads import cold_disk, datasets, harness, peers, photos, reading

_STEPS, _FRAMES = 80, 6400
_COLD_FRAMES = 1280  # A cold turn is a whole epoch, which is slow in tf.data.
_ROWS = 32
_WINDOWS = {"observation": range(-1, 1), "action": range(4)}
_SIZES = {"image": 224, "wrist_image": 128}
_FLOATS = {"observation/state": 7, "action": 7}

_EPOCH = """
from feedline.tfds_source import DatasetInfo
from feedline.tfds_source.benchmarks import frames
sum(1 for _ in frames.loader(DatasetInfo({folder!r}), augmented={augmented}))
"""


def _prepare(steps: int, frames: int = _FRAMES) -> DatasetInfo:
    """Writes episodes of that many steps, with two cameras, unless they are there already."""
    count = -(-datasets.scaled(frames) // steps)
    seen = dict.fromkeys(_SIZES, f.Image(shape=(256, 256, 3), encoding_format="jpeg"))
    vector = f.Tensor((7,), "float32")
    described = {"steps": f.Dataset({"observation": {**seen, "state": vector}, "action": vector})}
    episodes = datasets.Examples(_random_episodes(count, steps), count)
    return datasets.prepared(f"robot_{count}_{steps}", episodes, described, min(8, count))


def _random_episodes(count: int, steps: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(0)
    files = core.object_array([photos.square_jpeg(rng, 256) for _ in range(256)])
    for _ in range(count):
        seen = {camera: [*rng.choice(files, steps)] for camera in _SIZES}
        state, action = rng.random((2, steps, 7), np.float32)
        yield {"steps": {"observation": {**seen, "state": state}, "action": action}}


def _episodes(info: DatasetInfo, *, encoded: bool) -> DataSource:
    return datasets.source(info, skip_decode="*image" if encoded else ())


def loader(info: DatasetInfo, *, augmented: bool, shuffle: bool = True, **options: Any) -> Loader:
    """Returns batches of windows, which are only decoded, or else resized and augmented as Octo does."""
    frames = Frames(_episodes(info, encoded=augmented), windows=_WINDOWS)
    steps = []
    for camera, size in _SIZES.items():
        names = [
            "decode(",
            f"resize({size}, 'lanczos3', True, rounded=True, ",
            "to_float(",
            *["random_zoom((0.8, 1.0), (0.9, 1.1), "] * (camera == "image"),
            "random_brightness(0.1, ",
            "random_contrast(0.9, 1.1, ",
            "random_saturation(0.9, 1.1, ",
            "random_hue(0.05, ",
            "to_uint8(",
        ]
        steps += [f"{name}key='observation/{camera}')" for name in names]
    transform = preprocessing.preprocess(*steps) if augmented else None
    return Loader(frames, _ROWS, shuffle=shuffle, transform=transform, **options)


def _tf_data(
    info: DatasetInfo,
    *,
    augmented: bool,
    buffer: int,
    decode_first: bool,
    epochs: int | None = None,
) -> Any:
    """Returns the same batches from tf.data, through a shuffle buffer of that many frames.

    With `decode_first`, each image is decoded and resized once, before it is put into its two windows.
    That halves the work, but the buffer then holds pixels and cannot be large.
    """
    t = importlib.import_module("feedline.tools.workloads.tf_steps")
    tf = t.tf
    parallel = {"num_parallel_calls": core.usable_cpus(), "deterministic": buffer == 1}
    cameras = {f"observation/{camera}": size for camera, size in _SIZES.items()}
    schema = {
        f"steps/{key}": tf.io.FixedLenSequenceFeature(shape, dtype, allow_missing=True)
        for key, shape, dtype in [
            *((key, [], tf.string) for key in cameras),
            *((key, [size], tf.float32) for key, size in _FLOATS.items()),
        ]
    }

    def pixels_of(key: str, file: Any) -> Any:
        image = tf.io.decode_jpeg(file, 3)
        return t.rounded_resize(image, [cameras[key]] * 2) if augmented else image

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
                frame[key] = _tf_augmented(tf, frame[key], size, zoom=size == 224)
        return frame

    files = tf.data.Dataset.from_tensor_slices(info.splits["train"].filepaths).repeat(epochs)
    frames = tf.data.TFRecordDataset(files).map(windows, **parallel).unbatch().shuffle(buffer)
    frames = frames.map(pixels, **parallel) if augmented or not decode_first else frames
    return frames.batch(_ROWS, **parallel).prefetch(2)


def _tf_augmented(tf: Any, images: Any, size: int, *, zoom: bool) -> Any:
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


def _wait_until_idle() -> None:
    """Lets a pipeline finish reading ahead, which would otherwise take processors from the next contender."""
    before = -1.0
    while time.process_time() - before > 0.01:
        before = time.process_time()
        time.sleep(0.1)


def _reading(short: DatasetInfo, long: DatasetInfo) -> measure.Comparison:
    """Compares the cost of reading encoded frames, on one thread."""

    def frames(info: DatasetInfo) -> Callable[[], int]:
        source = Frames(_episodes(info, encoded=True))
        batches = Loader(source, _ROWS, shuffle=True, threads=0, epochs=3)
        return lambda: peers.count_rows(batches, key="action")

    episodes = Loader(_episodes(short, encoded=True), 1, shuffle=True, threads=0, epochs=5)
    size = short.splits["train"].num_bytes / short.splits["train"].num_examples
    contenders = [
        measure.Contender("feedline", frames(short)),
        measure.Contender("feedline, episodes ten times as long", frames(long)),
        measure.Contender(
            "reading each frame's episode", lambda: peers.count_batches(episodes), target=25
        ),
    ]
    title = f"Encoded frames of {size / 1e6:.1f} MB episodes"
    return harness.compare(title, contenders, "frames")


def _title(*, augmented: bool) -> str:
    return "Windows of two cameras, " + ("resized and augmented" if augmented else "decoded")


def _tf_setups(frames: int) -> dict[str, tuple[int, bool]]:
    """Returns each tf.data pipeline's buffer size, and whether it decodes first."""
    setups = {
        "tf.data, full shuffle": (datasets.scaled(frames), False),
        "tf.data, decoding once, buffer of 1,000": (1000, True),
    }
    return setups if harness.installed("tensorflow") else {}


def _cold(info: DatasetInfo, *, augmented: bool) -> harness.Results:
    """Compares whole first epochs. feedline's includes the scan that finds each episode's frames."""
    count = functools.partial(peers.count_rows, key="action")
    contenders = [measure.Contender("feedline", lambda: count(loader(info, augmented=augmented)))]
    for name, (buffer, early) in _tf_setups(_COLD_FRAMES).items():
        epoch = _tf_data(info, augmented=augmented, buffer=buffer, decode_first=early, epochs=1)
        contenders.append(peers.consumer(name, epoch.__iter__, count))
    return cold_disk.compare(_title(augmented=augmented), contenders, [info.data_dir], "frames")


def _batches(info: DatasetInfo, *, augmented: bool) -> measure.Comparison:
    count = 20 if augmented else 50

    def ours() -> Any:
        batch = loader(info, augmented=False, shuffle=False).batch_at(0)
        return {name: batch[name] for name in _WINDOWS}

    def steady(
        name: str, stream: Any, first: Any, target: float | None = None
    ) -> measure.Contender:
        # One iterator serves all turns, so that filling a shuffle buffer is not timed.
        batches = iter(stream)

        def drain() -> None:
            _wait_until_idle()
            # These were made ahead during the others' turns.
            peers.count_batches(batches, 2 * core.usable_cpus() + 1)

        run = functools.partial(peers.count_rows, batches, count, "action")
        return measure.Contender(name, run, None if augmented else first, target, prepare=drain)

    def peer(name: str, buffer: int, decode_first: bool) -> measure.Contender:
        dataset = functools.partial(_tf_data, info, decode_first=decode_first)
        target = 3 if not decode_first else None if augmented else 1.3
        stream = dataset(augmented=augmented, buffer=buffer)
        return steady(name, stream, lambda: next(iter(dataset(augmented=False, buffer=1))), target)

    contenders = [steady("feedline", loader(info, augmented=augmented, epochs=None), ours)]
    if not augmented:
        frames = Frames(_episodes(info, encoded=True))
        seen = frames.read(range(min(count * _ROWS, len(frames))))["observation"]
        files = [file for _ in _WINDOWS["observation"] for name in _SIZES for file in seen[name]]
        bound = reading.bare_codec(files, len(seen["state"]))
        contenders.append(dataclasses.replace(bound, prepare=_wait_until_idle))
    contenders += [peer(name, *setup) for name, setup in _tf_setups(_FRAMES).items()]
    return harness.compare(_title(augmented=augmented), contenders, "frames")


def measure_all() -> harness.Results:
    """Yields every result."""
    short, long = _prepare(_STEPS), _prepare(10 * _STEPS)
    for augmented in (False, True):
        yield from _cold(_prepare(_STEPS, _COLD_FRAMES), augmented=augmented)
    for augmented in (False, True):
        yield _batches(short, augmented=augmented)
    yield _reading(short, long)
    for augmented in (False, True):
        peak = harness.peak_memory(_EPOCH.format(folder=short.data_dir, augmented=augmented))
        title = f"Anonymous memory, {'augmented' if augmented else 'decoded'} frames"
        yield measure.Figure(title, peak, "MB", limit=300)
