"""Log-mel features of WAV files in TFRecords, against tf.data and tf.signal."""

import functools
import io
from typing import Any

import numpy as np

from feedline import core, preprocessing
from feedline.pipeline import Loader
from feedline.tfds_source import features as f
from feedline.tools.workloads import datasets, harness, peers
from feedline.tools.workloads.peers import tf

_RATE, _ROWS = 16_000, 32


def _example(seconds: int, rng: "np.random.Generator", _: int) -> dict[str, Any]:
    soundfile, file = core.require("soundfile", "This benchmark"), io.BytesIO()
    soundfile.write(file, rng.normal(0, 0.1, seconds * _RATE), _RATE, format="WAV")
    return {"audio": file.getvalue()}


def _tf_data(paths: list[str], seconds: int, *, on_batches: bool, shuffle: bool) -> Any:
    filters = tf.signal.linear_to_mel_weight_matrix(80, 257, _RATE, 125, 7600)

    def decoded(payload: Any) -> Any:
        file = tf.io.parse_single_example(payload, {"audio": tf.io.FixedLenFeature((), tf.string)})
        return tf.audio.decode_wav(file["audio"], 1, seconds * _RATE).audio[:, 0]

    def features(samples: Any) -> Any:
        spectra = tf.abs(tf.signal.stft(samples, 400, 160))
        return {"audio": tf.math.log(tf.matmul(spectra, filters) + 1e-6)}

    auto, payloads = tf.data.AUTOTUNE, tf.data.TFRecordDataset(paths, buffer_size=256 << 10)
    rows = payloads.shuffle(64) if shuffle else payloads
    each = decoded if on_batches else lambda payload: features(decoded(payload))
    batches = rows.map(each, auto, deterministic=not shuffle).batch(_ROWS)
    return (batches.map(features, auto, not shuffle) if on_batches else batches).prefetch(auto)


def log_mel() -> harness.Results:
    """Compares shuffled epochs of keywords and of sentences."""
    count = functools.partial(peers.count_rows, key="audio")
    for seconds in (1, 10):
        make, leaves = functools.partial(_example, seconds), {"audio": f.Text()}
        info = datasets.Workload(
            f"wav{seconds}", "", 6400 // seconds, _ROWS, leaves, make
        ).prepare()
        steps = preprocessing.preprocess(f"decode_audio|crop_or_pad({seconds * _RATE})|log_mel")
        ours = Loader(source := datasets.source(info), _ROWS, shuffle=True, transform=steps)
        contenders = [peers.consumer("feedline", ours.iterate, count)]
        for name, on_batches in {"examples": False, "batches": True}.items() if tf else ():
            theirs = functools.partial(
                _tf_data, datasets.shards(info), seconds, on_batches=on_batches
            )
            first = next(iter(theirs(shuffle=False)))["audio"][:1]
            np.testing.assert_allclose(steps(source.read([0]))["audio"], first, atol=1e-3)
            epoch = theirs(shuffle=True).__iter__
            contenders.append(peers.consumer(f"tf.data, on {name}", epoch, count, target=2))
        yield harness.compare(f"Log-mel of WAV files of {seconds} s", contenders, "files")
