"""Errors are of the kinds that callers expect, and say what to do."""

import pickle

import pytest

from feedline import core


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(
        ImportError, match="Juggling needs no-such-package.*pip install no-such-package"
    ):
        core.require("no_such_package.inner", "Juggling")


def test_system_errors_keep_their_kind(tmp_path):
    path = tmp_path / "absent"
    with (
        pytest.raises(FileNotFoundError, match="Cannot read") as caught,
        core.storage_errors("read", path),
    ):
        path.read_bytes()
    assert isinstance(caught.value, core.FeedlineError)


def test_a_damaged_record_survives_a_trip_between_processes():
    error = pickle.loads(pickle.dumps(core.DamagedPayloadError("f", 3, 40, "bad")))
    assert (type(error), error.record, str(error)) == (
        core.DamagedPayloadError,
        3,
        "f: record 3 at offset 40: bad",
    )


@pytest.mark.parametrize(
    ("indices", "error"),
    [
        ([-1], IndexError),
        ([3], IndexError),
        ([0.0], TypeError),
        ([[0]], TypeError),
        ([True], TypeError),
    ],
)
def test_bad_indices(indices, error):
    with pytest.raises(error):
        core.as_indices(indices, 3)
