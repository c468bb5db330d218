"""What users stored with a release opens whole, and resumes with the same batches."""

import json
from pathlib import Path

import pytest

from feedline import edgetpu_bench, records, tfds_source
from feedline.tools.released import loaders, record
from feedline.tools.testing import assert_same

RELEASE = Path(__file__).with_name("4c0d5a9")
STATES = json.loads((RELEASE / "states.json").read_text())


@pytest.mark.parametrize("name", STATES)
def test_a_state_loads_and_the_same_batches_follow(name):
    loader = loaders.loaders(RELEASE)[name]()
    loader.load_state_dict(STATES[name]["state"])
    assert loader.step == loaders.STEP
    assert loaders.what_follows(loader) == STATES[name]["follows"]


def test_an_old_state_of_other_data_is_still_refused():
    with pytest.raises(ValueError, match="fingerprint was"):
        loaders.loaders(RELEASE)["arrays"]().load_state_dict(STATES["ragged"]["state"])


def test_the_dataset():
    source = tfds_source.DataSource("tiny", "train", RELEASE, skip_decode=())
    assert (len(source), source.info.features["label"].names) == (20, ["even", "odd"])
    for number, found in enumerate(source):
        expected = record.example(number)
        assert_same({name: found[name] for name in expected}, expected)
    assert not any(report.problems for report in tfds_source.verify_shards(source.info))


def test_the_records_and_the_light_curves():
    expected = [{"id": n, "weight": n / 4, "name": b"%d" % n} for n in range(12)]
    assert list(records.ExampleSource(RELEASE / "loose-*")) == expected
    curves = records.ExampleSource(RELEASE / "curves@*")
    assert sorted((c["kepler_id"], len(c["flux"])) for c in curves) == [
        (star, 9 + 2 * star) for star in range(1, 6)
    ]


def test_the_result_file():
    assert edgetpu_bench.load_run(RELEASE / "result.json") == record.result()
