"""Tables in every format, against pyarrow's own rows."""

import datetime
import decimal
import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.adapters import TableSource, adapt
from feedline.core import batches, nest
from feedline.pipeline import Loader, Process, WindowShuffle
from feedline.storage import _text
from feedline.tools.testing import assert_same, servers

FORMATS = ["parquet", "feather", "arrow", "jsonl"]
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "text": pa.string(),
        "tokens": pa.list_(pa.int64()),
        "at": pa.struct({"x": pa.float64(), "words": pa.list_(pa.list_(pa.string()))}),
    }
)


def write(path, rows, schema=None):
    if path.suffix == ".jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return path
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows, schema)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=2, write_page_checksum=True)
    elif path.suffix == ".feather":
        pyarrow.feather.write_feather(table, path, chunksize=2)
    else:
        with pa.ipc.new_stream(path, table.schema) as stream:
            stream.write(table)
    return path


def rows_of(source):
    def plain(value):
        if isinstance(value, core.Ragged | np.ndarray):
            return [*map(plain, value)]
        return value.decode() if isinstance(value, bytes) else value.item()

    return [nest.map_leaves(plain, row) for row in source]


TEXT = st.text(st.characters(codec="utf-8"), max_size=4) | st.just("2024-01-31")
ROW = st.fixed_dictionaries(
    {
        "id": st.integers(-(2**63), 2**63 - 1),
        "text": TEXT,
        "tokens": st.lists(st.integers(-9, 9), max_size=3),
        "at": st.fixed_dictionaries(
            {"x": st.floats(), "words": st.lists(st.lists(TEXT, max_size=2), max_size=2)}
        ),
    }
)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(FORMATS), st.lists(ROW, max_size=5)), max_size=3), ROW)
def test_rows_come_back_as_they_were_written(tmp_path_factory, files, last):
    folder = tmp_path_factory.mktemp("tables")
    files = [*files, ("jsonl", [last])]
    for number, (suffix, rows) in enumerate(files):
        write(folder / f"{number}.{suffix}", rows, SCHEMA)
    (folder / "README.txt").write_text("Not a table.")
    expected = [row for _, rows in files for row in rows]
    assert json.dumps(rows_of(TableSource(folder)), sort_keys=True) == json.dumps(
        expected, sort_keys=True
    )


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_arrows_types(tmp_path, suffix):
    columns = {
        "small": (pa.array([3], pa.uint8()), np.uint8([3])),
        "half": (pa.array(np.float16([0.5])), np.float16([0.5])),
        "kind": (pa.array(["a"]).dictionary_encode(), np.array([b"a"], object)),
        "view": (pa.array(["a"], pa.string_view()), np.array([b"a"], object)),
        "hash": (pa.array([b"a\0"], pa.binary(2)), np.array([b"a\0"], object)),
        "vector": (pa.array([[1, 2]], pa.list_(pa.float32(), 2)), np.float32([[1, 2]])),
        "price": (pa.array([decimal.Decimal("0.30")]), np.array([0.3])),
        "day": (pa.array([datetime.date(2024, 1, 31)]), np.array(["2024-01-31"], "M8[D]")),
        "when": (pa.array([5], pa.timestamp("ms", "Asia/Tokyo")), np.array([5], "M8[ms]")),
        "clock": (pa.array([5], pa.time32("ms")), np.array([5], "m8[ms]")),
        "map": (
            pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
            {"key": core.Ragged([b"k"], [0, 1]), "value": core.Ragged(np.int8([1]), [0, 1])},
        ),
    }
    path = write(tmp_path / f"t.{suffix}", pa.table({name: x for name, (x, _) in columns.items()}))
    assert_same(TableSource(path).read([0]), {name: x for name, (_, x) in columns.items()})


GAPS = [
    {"n": 1, "x": 0.5, "s": "a", "list": [1, 2], "at": {"y": 1}},
    {"n": 1, "x": 0.5, "s": "a", "list": [], "at": {"y": 1}},
    {"n": None, "x": 0.5, "s": "a", "list": [None], "at": {"y": 1}},
    {"n": 1, "x": None, "s": None, "list": None, "at": None},
]


@pytest.mark.parametrize("suffix", FORMATS)
def test_nulls(tmp_path, suffix):
    path = write(tmp_path / f"t.{suffix}", GAPS)
    assert repr(rows_of(TableSource(path))[2:]) == repr(
        [
            {"n": np.nan, "x": 0.5, "s": "a", "list": [np.nan], "at": {"y": 1.0}},
            {"n": 1.0, "x": np.nan, "s": "", "list": [], "at": {"y": np.nan}},
        ]
    )
    assert (
        TableSource(write(tmp_path / f"u.{suffix}", GAPS[:2] + GAPS[3:])).spec["list"].dtype
        == np.int64
    )
    assert rows_of(TableSource(path, ["n", "s"], 0.5))[2:] == [
        {"n": 0.5, "s": "a"},
        {"n": 1, "s": ""},
    ]
    with pytest.raises(core.DataError, match=rf"t.{suffix}, row 2, column 'list' has no value"):
        TableSource(path, dtypes={"list": "int8"})
    for fill, column in [("1", "n"), (0, "s")]:
        with pytest.raises(core.DataError, match=f"The fill {fill!r} does not fit"):
            TableSource(path, column, {column: fill})
    found = rows_of(TableSource(path, fill={"n": -1, "x": 0, "s": "?", "list": 9, "at/y": 7}))
    assert found[2:] == [
        GAPS[2] | {"n": -1, "list": [9]},
        {"n": 1, "x": 0, "s": "?", "list": [], "at": {"y": 7}},
    ]


@pytest.mark.parametrize("suffix", [*FORMATS, "csv"])
def test_a_column_that_one_file_lacks_is_nulls(tmp_path, suffix):
    write(tmp_path / "1.parquet", [{"a": 1, "b": 2}])
    second = tmp_path / f"2.{suffix}"
    second.write_text("a\n3\n4\n") if suffix == "csv" else write(second, [{"a": 3}, {"a": 4}])
    if suffix == "jsonl":
        assert np.isnan(TableSource(tmp_path)[1]["b"])
    else:
        with pytest.raises(core.DataError, match=f"2.{suffix}, row 0.*'b' is missing"):
            TableSource(tmp_path)
    assert rows_of(TableSource(tmp_path, "b", fill=0)) == [{"b": 2}, {"b": 0}, {"b": 0}]


def test_a_late_line_of_json_widens_a_type(tmp_path):
    rows = [{"x": 1, "tags": [], "pad": "p" * 1000}] * 5000 + [{"x": 0.5, "tags": ["a"], "pad": 0}]
    source = TableSource(write(tmp_path / "t.jsonl", rows), ["x", "tags"])
    assert_same(
        source.read([0, 5000]), {"x": np.array([1, 0.5]), "tags": core.Ragged([b"a"], [0, 0, 1])}
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 2\n', "line 2 is not a JSON object"),
        ('{"a": 1} {"a": 2}\n', "line 1 is not a JSON object"),
        ('{"a": 1}\nnull\n', "line 2 is not a JSON object"),
        ('{"a": 1, "a": 2}\n', "a key occurs twice"),
        pytest.param('{"a": %s}' % ("[" * 500 + "]" * 500), "nested more than 60 deep", id="deep"),
        ("", "has no columns"),
    ],
)
def test_bad_json_is_named(tmp_path, content, message):
    (tmp_path / "t.jsonl").write_text(content)
    with pytest.raises(core.DataError, match=message):
        TableSource(tmp_path)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_cut_file_is_named(tmp_path, suffix):
    path = write(tmp_path / f"t.{suffix}", [{"a": n} for n in range(9)])
    os.truncate(path, path.stat().st_size - 12)
    with pytest.raises(core.DataError, match=f"t.{suffix}"):
        TableSource(path)


@pytest.mark.parametrize("count", [0, 1, 21, 150])
def test_row_groups_keep_their_order_and_row_numbers(tmp_path, count):
    rows = [{"id": n, "tokens": [n] * (n % 3)} for n in range(count)]
    schema = pa.schema(map(SCHEMA.field, ["id", "tokens"]))
    source = TableSource([write(tmp_path / f"{name}.parquet", rows, schema) for name in "ab"])
    assert (rows_of(source), source.file_sizes) == (2 * rows, [count, count])
    with pytest.raises(core.DataError, match=f"row {count}, column 'id'"):
        TableSource(
            write(tmp_path / "gap.parquet", [*rows, {"tokens": []}], schema), dtypes={"id": "int64"}
        )


@pytest.mark.parametrize("fill", [[], [0]])
def test_a_column_of_only_nulls_takes_a_list(tmp_path, fill):
    path = write(tmp_path / "a.parquet", pa.table({"tags": pa.nulls(3)}))
    assert rows_of(TableSource(path, fill={"tags": fill})) == [{"tags": fill}] * 3


def test_dtypes(tmp_path):
    path = write(tmp_path / "t.parquet", [{"x": 70000.0, "list": [0.5]}])
    assert TableSource(path, dtypes={"list": "float32"})[0]["list"].dtype == np.float32
    for dtype in ("float16", bool):
        with pytest.raises(core.DataError, match="70000.0 does not fit"):
            TableSource(path, dtypes={"x": dtype})


def test_what_other_libraries_save(tmp_path):
    kinds = pa.DictionaryArray.from_arrays([1, 0], pa.array(["a", "b"], pa.string_view()))
    table = pa.table({"kind": kinds, "kinds": pa.ListArray.from_arrays([0, 2, 2], kinds)})
    for name in ("data-0.arrow", "cache-1f.arrow"):
        write(tmp_path / name, table)
    assert rows_of(TableSource(tmp_path)) == table.to_pylist()
    (tmp_path / "t.json").write_text('{"a": {"0": 1, "1": 2}}')
    with pytest.raises(core.DataError, match="one JSON document"):
        TableSource(tmp_path / "t.json")


CHAT = [
    {"role": "user", "content": "Time?"},
    {"role": "assistant", "content": None, "tool_calls": [{"name": "clock"}]},
]


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1, "x2", None], ["1", "x2", ""]),
        ([1, 18446744073709551617], ["1", "18446744073709551617"]),
        ([0.5, True], ["0.5", "true"]),
        ([[[0, 3, "COLOUR"]], []], None),
        ([[0.5], [True]], None),
        (["é", {"a": 1}, None], None),
        ([CHAT, CHAT[:1]], None),
    ],
)
def test_a_json_column_with_no_one_type_is_text(tmp_path, values, texts, apart):
    rows = [{"n": n, "v": value} for n, value in enumerate(values)]
    for number, part in enumerate([rows[:1], rows[1:]] if apart else [rows]):
        write(tmp_path / f"{number}.jsonl", part)
    source = TableSource(tmp_path)
    found = [row["v"] for row in rows_of(source)]
    assert found == texts if texts else [*map(json.loads, found)] == values
    assert (source.spec["v"].meaning, source.spec["n"].dtype) == (
        "text" if texts else "json",
        np.int64,
    )


@settings(max_examples=25)
@given(
    st.lists(ROW, min_size=1, max_size=4),
    st.sampled_from([None, 1]),
    st.integers(2, 99),
    st.booleans(),
)
def test_a_json_document_is_read_in_blocks_of_any_size(
    tmp_path_factory, rows, indent, size, nested
):
    document = {"info": {"v": 1.25}, "n": 1.5e10, "images": [{"a": []}], "rows": rows, "z": []}
    path = tmp_path_factory.mktemp("json") / "t.json"
    path.write_text(
        json.dumps(document if nested else rows, indent=indent, ensure_ascii=False), "utf-8"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_text, "_BYTES_PER_BLOCK", size)
        source = TableSource(path, field="rows" if nested else None)
    assert json.dumps(rows_of(source), sort_keys=True) == json.dumps(rows, sort_keys=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n"images": [{"a": 1}],\n"notes": []}', r"Pass field=.*\['images', 'notes'\]"),
        ('[\n{"a": 1},\n{"a": 2}', "line 3 is not valid JSON"),
        ('[{"a": 1}]\n[{"a": 2}]', "line 2 is not valid JSON"),
        ('[{"a": 1}, 2]', "item 2 is not a JSON object"),
    ],
)
def test_a_bad_json_document_is_named(tmp_path, content, message):
    (tmp_path / "t.json").write_text(content)
    with pytest.raises(core.DataError, match=message):
        TableSource(tmp_path / "t.json")


def test_sparks_times_keep_their_year(tmp_path):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(2020, 1, 2)]
    for name, values in [("a", days[1:]), ("b", days)]:
        pq.write_table(
            pa.table({"t": values}),
            tmp_path / f"{name}.parquet",
            use_deprecated_int96_timestamps=True,
        )
    assert TableSource(tmp_path / "a.parquet").spec["t"].dtype == "M8[ns]"
    assert TableSource(tmp_path).read(range(3))["t"].tolist() == [days[1], *days]


def test_missing_times(tmp_path):
    path = write(tmp_path / "t.parquet", pa.table({"t": pa.array([None], pa.timestamp("us"))}))
    assert np.isnat(TableSource(path)[0]["t"])
    for unit in ("ns", "s", "D"):
        day = np.datetime64("2020-01-01", unit)
        assert TableSource(path, fill={"t": day})[0]["t"] == day


def test_a_missing_uuid_is_empty(tmp_path):
    path = write(tmp_path / "t.parquet", pa.table({"id": pa.array([None, b"u" * 16], pa.uuid())}))
    assert TableSource(path).read([0, 1])["id"].tolist() == [b"", b"u" * 16]


def test_fields_of_structs_and_pandass_index(tmp_path):
    vector = pa.struct(
        {"size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    )
    features = pa.array([{"values": [1, 2]}, {"values": [3, 4]}], vector)
    path = write(
        tmp_path / "t.parquet",
        pa.table({"features": features, "label": [0, 1], "__index_level_0__": [5, 9]}),
    )
    assert TableSource(path).column_names == ["features", "label"]
    assert rows_of(TableSource(path, ["label", "features/values"]))[1] == {
        "label": 1,
        "features": {"values": [3, 4]},
    }
    with pytest.raises(core.UnknownNameError, match="Did you mean 'features/values'"):
        TableSource(path, "features/value")


def test_view_types_unify_with_plain_ones(tmp_path):
    kinds = {
        "a": (pa.list_(pa.string()), pa.binary()),
        "b": (pa.list_view(pa.string_view()), pa.binary_view()),
    }
    for name, (words, raw) in kinds.items():
        write(
            tmp_path / f"{name}.arrow",
            pa.table({"words": pa.array([[name]], words), "raw": pa.array([b"x"], raw)}),
        )
    source = TableSource(tmp_path)
    assert rows_of(source) == [{"words": ["a"], "raw": "x"}, {"words": ["b"], "raw": "x"}]
    assert (source.spec["words"].meaning, source.spec["raw"].meaning) == ("text", None)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_tensors_keep_their_shape(tmp_path, suffix):
    values = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    columns = {"x": values, "turned": values.transpose(0, 2, 1)}
    table = pa.table(
        {name: pa.FixedShapeTensorArray.from_numpy_ndarray(x) for name, x in columns.items()}
    )
    marks = {
        "name": "datasets.features.features.Array2DExtensionType",
        "metadata": '[[2, 3], "float32"]',
    }
    hub = pa.field(
        "hub",
        pa.list_(pa.list_(pa.float32())),
        metadata={f"ARROW:extension:{k}": v for k, v in marks.items()},
    )
    table = table.append_column(hub, pa.array(values.tolist(), hub.type))
    assert_same(
        TableSource(write(tmp_path / f"t.{suffix}", table)).read(range(4)),
        columns | {"hub": values},
    )


def test_mistakes_are_named(tmp_path):
    path = write(tmp_path / "1.parquet", [{"price": 300}])
    write(tmp_path / "2.parquet", [{"price": "x"}])
    (tmp_path / "t.xlsx").touch()
    for arguments, options, message in [
        ((path, ["prize"]), {}, "Did you mean 'price'"),
        ((path,), {"fill": {"prize": 0}}, "fill names 'prize'"),
        ((path,), {"dtypes": {"price": "int8"}}, "'price' cannot be read.*300"),
        ((path, []), {}, "one or more names"),
        ((path,), {"encoding": "utf-9"}, "no encoding"),
        ((tmp_path,), {}, "2.parquet does not agree.*price"),
        ((tmp_path / "t.xlsx",), {}, "Save a spreadsheet as CSV"),
        ((tmp_path / "*.csv",), {}, "No file matches"),
    ]:
        with pytest.raises(core.FeedlineError, match=message):
            TableSource(*arguments, **options)


@pytest.mark.parametrize("shuffle", [True, WindowShuffle(2)])
def test_a_run_resumes_from_a_copy_behind_a_url_on_other_hosts(tmp_path, shuffle):
    for number in range(3):
        write(tmp_path / f"{number}.parquet", [{"id": 10 * number + n} for n in range(10)])
    options = {"global_batch_size": 6, "shuffle": shuffle}
    loader = Loader(TableSource(tmp_path / "*.parquet"), **options)
    with servers.s3_server(tmp_path) as server:
        remote = pickle.loads(pickle.dumps(TableSource(server.url, storage_options=server.options)))
    hosts = [Loader(remote, process=Process(n, 3), **options) for n in range(3)]
    for host in hosts:
        host.load_state_dict(loader.state_dict(2))
    assert_same(batches.concatenate([next(iter(host)) for host in hosts]), loader.batch_at(2))


def test_a_changed_file_is_converted_again_and_an_unchanged_one_is_not(tmp_path, cache_dir):
    path = write(tmp_path / "t.jsonl", [{"a": n} for n in range(5000)])
    first, _ = TableSource(path), TableSource(path)
    assert len(os.listdir(cache_dir / "scans")) == 1
    copy = pickle.dumps(first)
    assert len(copy) < 2000
    write(path, [{"a": 4999 - n} for n in range(5000)])
    second = TableSource(path, path=tmp_path / "kept")
    assert (second[0], second.fingerprint != first.fingerprint) == ({"a": 4999}, True)
    assert any((tmp_path / "kept").rglob("a.npy"))
    with pytest.raises(core.FileChangedError):
        pickle.loads(copy)
    assert next(adapt(second, batch_size=2).get_numpy_iterator())["a"].tolist() == [4999, 4998]


def test_text_keeps_its_place_in_lists_of_every_kind_and_across_blocks(tmp_path):
    words = [str(n) * (n % 3) for n in range(40_000)]
    columns = {
        "word": pa.array(words),
        "blank": pa.array([b""] * len(words)),
        "pair": pa.array([[word, "é"] for word in words], pa.list_(pa.string(), 2)),
        "some": pa.array([[word] * len(word[:2]) for word in words]),
        "none": pa.array([[]] * len(words), pa.list_(pa.string())),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    batch = TableSource(tmp_path / "a.parquet").read(range(len(words)))
    encoded = [word.encode() for word in words]
    assert batch["word"].tolist() == encoded
    assert {*batch["blank"]} == {b""}
    assert batch["pair"].tolist() == [[word, "é".encode()] for word in encoded]
    assert batch["some"].to_list() == [[word] * len(word[:2]) for word in encoded]
    assert (len(batch["none"].values), batch["none"].dtype) == (0, object)
