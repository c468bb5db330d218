"""Which files of a folder make its table: subfolders, partitions, and Delta's log."""

import json

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedline import core, formats
from feedline.adapters import TableSource
from feedline.tools.testing import servers


def columns(source):
    return {key: leaf.tolist() for key, leaf in source.read(range(len(source))).items()}


def loaded(path, format=None):
    return formats.find(formats.Input(path), formats.FORMATS, format).source()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("opened", [TableSource, loaded])
@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "x\n1\n", "more/b.csv": "x\n2\n", "_temporary/c.csv": "x\n3\n", "notes.txt": "-"},
        {"part-00000.json": '{"x":1}\n{"x":2}\n', "_SUCCESS": ""},
        {"part-00000.json": '{"x":1}\n', "part-00001.json": '{"x":2}\n', "README.md": ""},
        {"a.jsonl": '{"x":1}\n', "b.json": '[{"x":2}]', "dataset_info.json": '{"name": "x"}'},
    ],
)
def test_a_folder_is_all_its_tables(tmp_path, files, opened):
    write(tmp_path, files)
    first = next(iter(files))
    (tmp_path / f"z{first}").symlink_to(first)
    assert columns(opened(tmp_path)) == {"x": [1, 2]}


def test_other_files_of_a_folder(tmp_path):
    write(
        tmp_path, {"a/t.csv": "x\n1\n", "a/info.json": "{}", "b/1.txt": "x\n", "b/README.txt": "-"}
    )
    write(tmp_path, {"c/day_0": "x\n1\n", "c/day_1": "x\n2\n", "c/README.md": "-"})
    write(tmp_path, {"d/train/t.csv": "x\n1\n", "d/test/t.csv": "x\n2\n"})
    write(tmp_path, {"e/data/t.csv": "x\n1\n", "e/metadata/v1.metadata.json": "{}"})
    with pytest.warns(UserWarning, match="left out, such as info.json"):
        assert columns(loaded(tmp_path / "a")) == {"x": [1]}
    assert columns(loaded(tmp_path / "b")) == {"text": [b"x"]}
    assert columns(loaded(tmp_path / "c", "csv")) == {"x": [1, 2]}
    with pytest.raises(core.ArgumentError, match="several splits"):
        TableSource(tmp_path / "d")
    with pytest.raises(core.DataError, match="Iceberg"):
        TableSource(tmp_path / "e")


@pytest.mark.parametrize("copy", ["t.jsonl", "t.csv.gz"])
def test_a_table_that_a_folder_holds_twice_is_refused(tmp_path, copy):
    write(tmp_path, {"t.csv": "x\n1\n", copy: "", "t.2.csv": "x\n2\n"})
    with pytest.raises(core.DataError, match=f"t.csv and .*{copy} seem to be the same table"):
        loaded(tmp_path)
    assert columns(loaded(tmp_path / "*.csv")) == {"x": [2, 1]}


def test_partition_folders_give_columns(tmp_path):
    rows = {
        "x": [1, 2, 3],
        "label": [0, 1, 1],
        "city": [b"a/b", b"007", b"S\xc3\xa3o"],
        "k": [None, 2, 2],
    }
    table = pa.table(rows | {"city": [city.decode() for city in rows["city"]]})
    pq.write_to_dataset(table, folder := tmp_path / "lr=0.1", ["label", "city", "k"])
    for source in (TableSource(folder), loaded(folder), TableSource(folder / "**" / "*.parquet")):
        assert repr(columns(source)) == repr(rows | {"k": [np.nan, 2.0, 2.0]})
    assert columns(TableSource(folder, "label")) == {"label": [0, 1, 1]}
    assert columns(TableSource(min(folder.rglob("*.parquet")))) == {"x": [1]}


def test_a_delta_table_gives_its_current_rows(tmp_path):
    folder = tmp_path / "delta"
    deltalake.write_deltalake(
        folder, pa.table({"id": [1, 2], "p": ["1", "a b%"]}), partition_by="p"
    )
    more = pa.table({"id": [3, 4], "p": ["1", "1"], "new": [5, 6]})
    deltalake.write_deltalake(folder, more, mode="append", schema_mode="merge")
    deltalake.DeltaTable(folder).delete("id = 1 or id = 4")
    deltalake.DeltaTable(folder).create_checkpoint()
    expected = repr({"id": [3, 2], "new": [5.0, np.nan], "p": [b"1", b"a b%"]})
    for source in (TableSource(folder), loaded(tmp_path), TableSource(folder / "*" / "*.parquet")):
        assert repr(columns(source)) == expected
    with servers.s3_server(tmp_path) as server:
        assert (
            repr(columns(TableSource(f"{server.url}/delta", storage_options=server.options)))
            == expected
        )
    assert columns(TableSource(folder / "p=1" / "*"))["p"] == [b"1"]
    for file in (folder / "p=1").iterdir():
        file.unlink()
    with pytest.raises(core.DataError, match="which is missing"):
        TableSource(folder)


@pytest.mark.parametrize("feature", ["deletion vectors", "column mapping"])
def test_a_delta_table_whose_files_are_not_its_rows_is_refused(tmp_path, feature):
    deltalake.write_deltalake(tmp_path, pa.table({"id": range(30)}))
    (log,) = (tmp_path / "_delta_log").glob("*.json")
    actions = {k: v for line in log.read_text().splitlines() for k, v in json.loads(line).items()}
    if feature == "column mapping":
        actions["protocol"] = {"minReaderVersion": 2, "minWriterVersion": 5}
        actions["metaData"]["configuration"] = {"delta.columnMapping.mode": "name"}
        schema = json.loads(actions["metaData"]["schemaString"])
        schema["fields"][0]["metadata"] = {
            "delta.columnMapping.id": 1,
            "delta.columnMapping.physicalName": "id",
        }
        actions["metaData"]["schemaString"] = json.dumps(schema)
    else:
        features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
        actions["protocol"] = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
        inline = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"
        actions["add"]["deletionVector"] = {
            "storageType": "i",
            "pathOrInlineDv": inline,
            "sizeInBytes": 44,
            "cardinality": 6,
        }
    log.write_text("".join(f"{json.dumps({key: value})}\n" for key, value in actions.items()))
    with pytest.raises(core.DataError, match=f"uses {feature}"):
        TableSource(tmp_path)
