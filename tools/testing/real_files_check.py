"""Files that other people wrote must read as they do in TensorFlow. --real_files says where."""

import itertools

import numpy as np
import pytest

from feedline import core, edgetpu_bench, records
from feedline.core import batches
from feedline.pipeline import Filter, Packed, Process, materialize
from feedline.tfds_source import DataSource, Frames
from feedline.tools.testing import assert_same, coral, real_tfds
from feedline.tools.testing.oracle import from_tensorflow, tf
from feedline.tools.testing.real_tfds import tfds
from feedline.tools.workloads import astrowavenet, original
from feedline.wavenet_input import KeplerLightCurves, TFRecordDataset, convert_light_curves


def payloads_in_tensorflow(paths):
    datasets = (tf.data.TFRecordDataset(p, "GZIP" if p.endswith(".gz") else "") for p in paths)
    return [payload for dataset in datasets for payload in dataset.as_numpy_iterator()]


@pytest.mark.parametrize("pattern", ["tfx_*/**", "nucleus", "ranking_elwc", "astrowavenet"])
def test_payloads(real_files, pattern):
    paths = records.expand(real_files / "records" / pattern)
    assert list(records.iterate(paths)) == payloads_in_tensorflow(paths)


@pytest.mark.parametrize(
    "pattern", ["tfx_mnist", "tfx_taxi_gzip/*", "tfx_sequence_gzip/*", "astrowavenet"]
)
def test_parsed_records(real_files, pattern):
    source = records.ExampleSource(real_files / "records" / pattern)
    context, lists = {}, {}
    for name, spec in source.schema.items():
        step = getattr(spec, "step", spec)
        dtype = tf.string if step.dtype.kind == "O" else tf.as_dtype(step.dtype)
        ragged = tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
        if isinstance(spec, records.FeatureList):
            lists[name] = ragged
        else:
            context[name] = (
                tf.io.FixedLenFeature(step.shape, dtype) if hasattr(step, "shape") else ragged
            )
    parsed = tf.io.parse_sequence_example(payloads_in_tensorflow(source.paths), context, lists)
    expected = from_tensorflow(parsed[0] | parsed[1])
    for name in lists:
        if isinstance(step := source.schema[name].step, records.Fixed):
            values = expected[name].values.values.reshape(-1, *step.shape)
            expected[name] = core.Ragged(values, expected[name].row_splits)
    assert expected
    assert_same(source.read(np.arange(len(source))), expected)


@pytest.mark.parametrize("folder", ["nucleus", "ranking_elwc"])
def test_other_messages_are_not_taken_for_examples(real_files, folder):
    with pytest.raises(core.DataError, match=r"not a tf\.Example"):
        records.ExampleSource(real_files / "records" / folder).read([0])


@pytest.mark.parametrize(
    ("root", "name", "splits"),
    [
        ("tfds_c4", "c4/en", ["train", "validation[13%:]+train[5:333]", "all"]),
        ("tfds_bridge_rlds", "bridge_dataset", ["train", "val[-7:]"]),
    ],
)
def test_datasets(real_files, root, name, splits):
    for split, hosts in itertools.product(splits, [1, 3]):
        source = DataSource(name, split, real_files / "records" / root, skip_decode=())
        for host, part in enumerate(tfds.even_splits(split, hosts)):
            expected = real_tfds.examples(source.info.data_dir, part)
            assert_same(list(source.examples(True, process=Process(host, hosts))), expected)
        dataset = source.get_tfdata(True, process=Process(host, hosts))
        assert dataset.element_spec == original.dataset(source.info.data_dir, split).element_spec
        assert_same([*map(from_tensorflow, dataset)], expected)


def test_frames_are_the_steps_that_tfds_gives(real_files):
    source = DataSource("bridge_dataset", "val", real_files / "records/tfds_bridge_rlds")
    frames = Frames(source)
    found = {(row["tfds_id"], row["_step"]): row for row in frames}
    for episode in real_tfds.examples(source.info.data_dir, "val"):
        for t, step in enumerate(
            batches.unstack(episode["steps"], len(episode["steps"]["action"]))
        ):
            row = found.pop((episode["tfds_id"], t))
            assert_same({key: row[key] for key in step}, step)
    assert not found


def test_packed_web_pages_have_every_byte(real_files):
    source = DataSource("c4/en", "train", real_files / "records" / "tfds_c4", features="text")
    kept = Filter(source, lambda batch: [len(text) > 300 for text in batch["text"]])
    tokens = materialize(kept, lambda b: {"tokens": [np.frombuffer(x, "u1") for x in b["text"]]})
    texts = [each["text"] for each in real_tfds.examples(source.info.data_dir, "train")]
    packed = Packed(tokens, 2048)
    rows = packed.read(range(len(packed)))
    found = np.sort(rows["tokens"][rows["tokens_segment_ids"] > 0]).tobytes()
    assert found == bytes(sorted(b"".join(text for text in texts if len(text) > 300)))
    assert packed.fill > 0.99


def test_astrowavenets_own_records(real_files):
    class Theirs(TFRecordDataset):
        stored_features = {
            "autoregressive_input": "feature_1",
            "conditioning_stack": ["feature_2", "feature_3", "feature_4"],
            "weights": "weights",
        }

    (batch,) = Theirs(real_files / "records" / "astrowavenet", "eval").build(8)
    present = np.tri(8, dtype=np.float32)[..., None]
    expected = present * (np.arange(8)[:, None] + [10, 20, 30, 40])
    np.testing.assert_array_equal(batch["autoregressive_input"], expected[..., :1])
    np.testing.assert_array_equal(batch["conditioning_stack"], expected[..., 1:])
    np.testing.assert_array_equal(batch["weights"][..., 0], np.eye(8))


def test_light_curves(real_files, tmp_path):
    folders = [real_files / "records" / name for name in ("kepler_fits", "k2_csv")]
    paths = convert_light_curves(folders, tmp_path / "curves").paths
    found = list(KeplerLightCurves(paths, "eval", {"max_length": None}).build(1))
    expected = astrowavenet.dataset(
        paths, astrowavenet.kepler_parser, 1, training=False, max_length=None
    )
    assert_same(found, [*map(from_tensorflow, expected)])
    kepler, k2 = found
    assert (kepler["example_id"], k2["example_id"]) == (11442793, 201367065)
    # The cadences 7404 to 21006, of which these have a flux and no flag.
    assert (kepler["time"].size, kepler["weights"].sum()) == (21006 - 7404 + 1, 3835 + 955 + 4221)
    assert k2["weights"].sum() == len(next(folders[1].iterdir()).read_text().split())


def test_astrowavenets_recipe(real_files, tmp_path):
    files = real_files / "records" / "kepler_fits"
    done = convert_light_curves(files, tmp_path / "curves", recipe="astrowavenet")
    (star,) = records.head(done.paths, 2)
    # What `ProcessLightCurveDoFn` of google-research/exoplanet-ml gives for these files.
    assert (star["cadence_no"][[0, -1]].tolist(), star["mask"].sum()) == ([7405, 21006], 9628)
    found = [star["flux"].min(), star["flux"].max(), star["flux"].std()]
    assert found == pytest.approx([-21.634428, 5, 1.360778], rel=1e-6)


def test_every_model_gives_numbers_or_its_cause_and_remedy(real_files):
    paths = sorted((real_files / "edgetpu/models").iterdir())
    found = edgetpu_bench.run(
        paths, processes=1, seconds=0.01, library="/no/libedgetpu.so.1"
    ).models
    for model in found:
        if "_edgetpu" in model.name:
            assert (model.placement, "Install libedgetpu1-std" in model.error) == ("edgetpu", True)
        else:
            assert model.latency or "Export the model without it" in model.error
    assert sum(bool(model.latency) for model in found) == 4


def test_compiled_models_load_through_the_delegate(real_files, tmp_path):
    paths = sorted((real_files / "edgetpu/models").glob("*_edgetpu.tflite"))
    found = edgetpu_bench.run(
        paths, processes=1, seconds=0.01, library=coral.fake_library(tmp_path)
    ).models
    assert [model.error for model in found] == [None] * 6


@pytest.mark.parametrize(("image", "label"), [("parrot.jpg", 89), ("grace_hopper.bmp", 653)])
def test_real_images(real_files, image, label):
    model, picture = (
        real_files / "edgetpu" / name
        for name in ("models/mobilenet_v2_1.0_224_quant.tflite", f"images/{image}")
    )
    assert (
        edgetpu_bench.run(model, inputs=picture, processes=1, seconds=0.01).models[0].top_class
        == label
    )
    names = real_files / "edgetpu/labels/imagenet_labels.txt"
    (found,) = edgetpu_bench.predict(model, picture, preprocess="resize(224)", labels=names)
    best = found.predictions[0]
    assert (best.id, best.name) == (label, names.read_text().splitlines()[label].strip())


def test_references(real_files):
    for path in (real_files / "edgetpu/reference").glob("*/*.csv"):
        if "training" in path.name:
            with pytest.raises(core.DataError, match="training times"):
                edgetpu_bench.load_baseline(path)
        else:
            expected = [float(line.split()[-1]) for line in path.read_text().splitlines()[1:]]
            assert [row.milliseconds for row in edgetpu_bench.load_baseline(path).rows] == expected
