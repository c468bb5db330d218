"""The builders against AstroWaveNet's pipeline in tf.data."""

import itertools

import ml_collections
import numpy as np
import pytest

from feedline import core, records
from feedline.core import batches
from feedline.tools.testing import assert_same
from feedline.tools.testing.oracle import from_tensorflow, tf
from feedline.tools.testing.record_files import write_light_curves
from feedline.tools.workloads import astrowavenet
from feedline.wavenet_input import KeplerLightCurves, TFRecordDataset

LENGTHS = [3, 9, 1, 14, 0, 7, 2, 12, 5, 4, 6]


class Stacked(TFRecordDataset):
    stored_features = {
        "autoregressive_input": ["flux", "time"],
        "conditioning_stack": ("mask", "flux", "mask"),
    }


class InPython(TFRecordDataset):
    def create_example_parser(self):
        def parse(record):
            stored = tf.train.Example.FromString(record).features.feature
            flux, time = (np.float32(stored[name].float_list.value) for name in ("flux", "time"))
            mask = np.float32(stored["mask"].int64_list.value)
            return {
                "autoregressive_input": np.stack([flux, time], 1),
                "conditioning_stack": np.stack([mask, flux, mask], 1),
            }

        return parse


class Wrapping(KeplerLightCurves):
    def create_example_parser(self):
        return lambda record, parse=super().create_example_parser(): parse(record)  # noqa: B008


def stacking_parser(payload):
    one = astrowavenet.kepler_parser(payload)
    flux, mask = one["autoregressive_input"], one["weights"]
    return {
        "autoregressive_input": tf.stack([flux, one["time"]], 1),
        "conditioning_stack": tf.stack([mask, flux, mask], 1),
    }


BUILDERS = {
    KeplerLightCurves: astrowavenet.kepler_parser,
    Wrapping: astrowavenet.kepler_parser,
    Stacked: stacking_parser,
    InPython: stacking_parser,
}


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("mode", ["train", "eval", "infer", "predict"])
@pytest.mark.parametrize(
    ("use_tpu", "max_length"), [(False, 8), (False, None), (True, 8), (True, 20)]
)
@pytest.mark.parametrize("rows", [1, 4])
def test_batches_of_one_file(tmp_path, builder, mode, use_tpu, max_length, rows):
    path = str(write_light_curves(tmp_path / "a", LENGTHS))
    config = {"max_length": max_length, "shuffle_values_buffer": 0}
    found = list(itertools.islice(builder(path, mode, config, use_tpu).build(rows), 14))
    options = {
        "training": mode == "train",
        "shuffle": False,
        "max_length": max_length,
        "use_tpu": use_tpu,
    }
    expected = astrowavenet.dataset([path], BUILDERS[builder], rows, **options).take(14)
    for batch in found:
        assert (batch.pop("_mask", None) is not None) == (use_tpu and mode != "train")
    assert_same(found, [*map(from_tensorflow, expected)])


@pytest.mark.parametrize("mode", ["train", "eval", "infer"])
@pytest.mark.parametrize("use_tpu", [False, True])
def test_examples_of_many_files(tmp_path, mode, use_tpu):
    paths = [
        str(write_light_curves(tmp_path / f"{'ab'[n % 2]}{n}", LENGTHS, first=100 * n))
        for n in range(5)
    ]

    def epoch(rows):
        found = [each for batch in itertools.islice(rows, 55) for each in batches.unstack(batch, 1)]
        return sorted(
            ({k: v for k, v in each.items() if k != "_mask"} for each in found),
            key=lambda each: each["example_id"],
        )

    ours = KeplerLightCurves(
        f"{tmp_path}/a*,{tmp_path}/b?", mode, {"max_length": 8}, use_tpu
    ).build(1)
    theirs = astrowavenet.dataset(
        paths,
        astrowavenet.kepler_parser,
        1,
        training=mode == "train",
        max_length=8,
        use_tpu=use_tpu,
    )
    assert_same(epoch(ours), epoch(map(from_tensorflow, theirs)))


def test_unpacked_and_large_integers_and_scattered_features(tmp_path):
    first = records.encode_example(
        {"flux": [9.0], "mask": [300, -1, 2**40], "kepler_id": 2**31 - 1}
    )
    unpacked = b"\x0a\x1b\x0a\x19\x0a\x04time\x12\x11\x12\x0f" + b"\x0d\x00\x00\x80\x3f" * 3
    with records.Writer(tmp_path / "a") as writer:
        writer.write(first + unpacked + records.encode_example({"flux": [1.5, 2, 3]}))
    expected = astrowavenet.dataset([writer.path], astrowavenet.kepler_parser, 1, training=False)
    assert_same(
        list(KeplerLightCurves(writer.path, "eval").build(1)), [*map(from_tensorflow, expected)]
    )


def test_a_config_dict():
    builder = KeplerLightCurves("", "eval", ml_collections.ConfigDict({"max_length": 5}))
    assert (builder.config.max_length, builder.config["shuffle_values_buffer"]) == (5, 1000)
    with pytest.raises(core.UnknownNameError, match="Did you mean 'max_length'"):
        KeplerLightCurves("", "eval", ml_collections.ConfigDict({"max_len": 5}))
