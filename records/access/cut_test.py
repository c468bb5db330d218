"""Shards that are cut, where that is allowed."""

import os
import pickle

import pytest

from feedline import core, records
from feedline.tools.testing.record_files import flip_byte, write_records

PAYLOADS = [b"first", b"", b"third" * 20, b"last"]
OFFSETS = [0, 21, 37, 153, 173]


def both_ways(paths):
    """Returns the payloads and the first lost records, on which a stream and a source must agree."""
    stream = records.iterate(paths, allow_cut=True)
    source = records.RecordSource(paths, allow_cut=True)
    with pytest.warns(UserWarning, match="Only the first . records of a shard are read") as caught:
        streamed, count = list(stream), len(source)
    assert len(caught) == 2
    assert pickle.loads(pickle.dumps(source)).read(range(count)).tolist() == streamed
    lost = [(error.path, error.record) for error in source.losses]
    assert lost == [(error.path, error.record) for error in stream.losses]
    return streamed, lost


@pytest.mark.parametrize("name", ["cut", "cut.gz"])
def test_every_cut_keeps_the_whole_records_and_the_other_shards(tmp_path, name):
    other = write_records(tmp_path / "other", [b"other"])
    size = write_records(tmp_path / name, PAYLOADS).stat().st_size
    for kept in set(range(2, size)) - set(OFFSETS):
        os.truncate(path := write_records(tmp_path / f"{kept}{name}", PAYLOADS), kept)
        found, [(where, count)] = both_ways([path, other])
        assert (found, where) == ([*PAYLOADS[:count], b"other"], str(path))
        assert name == "cut.gz" or count == sum(start < kept for start in OFFSETS) - 1
        with pytest.raises(core.DamagedRecordError, match=f"record {count} at"):
            len(records.RecordSource([path, other]))


@pytest.mark.parametrize("record", range(4))
def test_a_damaged_length_ends_its_shard(tmp_path, record):
    flip_byte(path := write_records(tmp_path / "f", PAYLOADS), OFFSETS[record] + 9)
    assert both_ways(path) == (PAYLOADS[:record], [(str(path), record)])


def test_a_damaged_payload_and_another_kind_of_file_stay_errors(tmp_path):
    flip_byte(path := write_records(tmp_path / "f", PAYLOADS), 14)
    with pytest.raises(core.DamagedPayloadError):
        list(records.iterate(path, allow_cut=True))
    path.write_bytes(b"PAR1" + bytes(20))
    with pytest.raises(core.DataError, match="Parquet"):
        len(records.RecordSource(path, allow_cut=True))


def test_an_index_holds_a_cut_only_on_request_and_does_not_hide_it(tmp_path):
    os.truncate(path := write_records(tmp_path / "f", PAYLOADS), 100)
    with pytest.raises(core.DamagedRecordError, match="record 2"):
        records.write_index(path)
    assert os.listdir(tmp_path) == ["f"]
    records.write_index(path, allow_cut=True, schemas=False)
    assert both_ways(path)[0] == PAYLOADS[:2]
    with pytest.raises(core.DamagedRecordError, match="allow_cut=True"):
        len(records.RecordSource(path))
