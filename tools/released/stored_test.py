"""What users stored with a release opens whole, and resumes with the same batches."""

import json
from pathlib import Path

import numpy as np
import pytest

from feedline import edgetpu_bench, pipeline, preprocessing, records, tfds_source
from feedline.tools.released import loaders, record
from feedline.tools.testing import assert_same

RELEASES = {name: Path(__file__).with_name(name) for name in ("4c0d5a9", "7239db7")}
STATES = {name: json.loads((at / "states.json").read_text()) for name, at in RELEASES.items()}
SECOND = RELEASES["7239db7"]


@pytest.fixture(params=RELEASES)
def folder(request):
    return RELEASES[request.param]


@pytest.mark.parametrize(("release", "name"), [(r, name) for r in STATES for name in STATES[r]])
def test_a_state_loads_and_the_same_batches_follow(release, name):
    loader = loaders.loaders(RELEASES[release])[name]()
    loader.load_state_dict(STATES[release][name]["state"])
    assert loader.step == loaders.STEP
    assert loaders.what_follows(loader) == STATES[release][name]["follows"]


def test_an_old_state_of_other_data_is_still_refused(folder):
    with pytest.raises(ValueError, match="fingerprint"):
        loaders.loaders(folder)["arrays"]().load_state_dict(STATES[folder.name]["ragged"]["state"])


def test_a_state_as_an_array_loads_and_fits_todays_template():
    loader, stored = loaders.loaders(SECOND)["arrays"](), np.fromfile(SECOND / "state.bin", "u1")
    assert pipeline.state_as_array(loader.state_dict()).shape == stored.shape
    loader.load_state_dict(stored)
    assert loader.step == loaders.STEP


def test_the_dataset(folder):
    source = tfds_source.DataSource("tiny", "train", folder, skip_decode=())
    assert (len(source), source.info.features["label"].names) == (20, ["even", "odd"])
    for number, found in enumerate(source):
        expected = record.example(number)
        assert_same({name: found[name] for name in expected}, expected)
    assert not any(report.problems for report in tfds_source.verify_shards(source.info))


def test_the_records_and_the_light_curves(folder):
    expected = [{"id": n, "weight": n / 4, "name": b"%d" % n} for n in range(12)]
    assert list(records.ExampleSource(folder / "loose-*")) == expected
    curves = records.ExampleSource(folder / "curves@*")
    assert sorted((c["kepler_id"], len(c["flux"])) for c in curves) == [
        (star, 9 + 2 * star) for star in range(1, 6)
    ]


def test_the_result_file(folder):
    assert edgetpu_bench.load_run(folder / "result.json") == record.result()


def test_the_materialized_folder():
    stored, rows = pipeline.Materialized(SECOND / "materialized"), range(20)
    assert len(stored) == 20
    assert_same(stored.read(rows), loaders.every_leaf().read(rows))


@pytest.mark.parametrize(("name", "mode"), [("space", "concat"), ("dict_space", "dict")])
def test_the_keras_files(name, mode):
    loaded = preprocessing.FeatureSpace.load(SECOND / f"{name}.keras")
    assert_same(loaded(record.COLUMNS), record.feature_space(mode)(record.COLUMNS))


def test_a_layer_of_a_keras_file():
    layer = preprocessing.load_layer(SECOND / "dict_space.keras", "price_preprocessor")
    assert layer(np.float32([[2.375]])).tolist() == [[0]]


def test_a_run_with_accuracy_is_a_baseline():
    assert edgetpu_bench.load_baseline(SECOND / "judged_run.json") == record.result()


def restricted(value, like):
    """Returns a JSON value without the keys that `like` lacks."""
    if isinstance(like, dict):
        return {key: restricted(value[key], inner) for key, inner in like.items()}
    if isinstance(like, list):
        return [restricted(*pair) for pair in zip(value, like, strict=True)]
    return pytest.approx(value) if isinstance(value, float) else value


@pytest.mark.parametrize(("name", "result"), record.results_with_accuracy().items())
def test_a_program_that_reads_results_finds_the_same_keys(name, result):
    stored = json.loads((SECOND / name).read_text())
    assert restricted(json.loads(edgetpu_bench.as_json(result)), stored) == stored


def test_an_old_state_of_a_mixture_is_remixed_once_it_is_converted(folder):
    stored, original = STATES[folder.name]["mixture"], loaders.loaders(folder)["mixture"]()
    sources, later = original.source.sources, {"a": 1, "b": 0, "c": 0}

    def remixed(weights, state=stored["state"]):
        loader = pipeline.Loader(pipeline.Mixture(sources, weights), 4, shuffle=True, epochs=None)
        loader.load_state_dict(state, remix=True)
        return loader

    assert loaders.what_follows(remixed(original.source.weights)) == stored["follows"]
    with pytest.raises(ValueError, match="Loader of the original mixture"):
        remixed(later)
    original.load_state_dict(stored["state"])
    converted = original.state_dict()
    staged = remixed({0: original.source.weights, 10**6: later}, converted)
    assert loaders.what_follows(staged) == stored["follows"]
