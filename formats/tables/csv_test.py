"""A CSV file gives the same columns however it was saved, or an error that names the ambiguity."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.adapters import TableSource
from feedline.formats.tables import _cell_types
from feedline.storage import _text
from feedline.tools.testing import assert_same


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def columns(content, name="t.csv", **options):
        path = tmp_path_factory.mktemp("table") / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = TableSource(path, **options)
        return {key: leaf.tolist() for key, leaf in source.read(range(len(source))).items()}

    return columns


GAPS = {"length": [39.1, 40.5, np.nan], "mass": [3750.0, np.nan, 3800.0]}
ROWS = st.lists(
    st.tuples(
        st.integers(-(2**63), 2**63 - 1),
        st.floats(allow_nan=False),
        st.text('ab ,;|\t\n"é€#').map("w{}".format),
        st.integers(0, 9999).map("{:05}".format),
        st.booleans(),
    ),
    min_size=1,
    max_size=6,
)


@settings(max_examples=150)
@given(
    rows=ROWS,
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from(
        [[], [["Sales"]], [["Sales, by day", "", "", "", ""], []], [["# by", "me"]]]
    ),
    blank=st.sampled_from([None, [], [" "]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    extra=st.sampled_from([[], ["", ""]]),
)
def test_every_way_of_saving(
    read, rows, separator, decimal, encoding, ending, title, blank, quoting, extra
):
    names = ["id", "price", "note", "zip", "ok"]
    lines = [*title, names + extra]
    for number, price, *rest in [(0, 0.25, "w", "00000", True), *rows]:
        lines += [[number, repr(price).replace(".", decimal), *rest, *extra]] + [blank] * (
            blank is not None
        )
    csv.writer(
        text := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n"
    ).writerows(lines)
    found = read(text.getvalue().replace("\n", ending).encode(encoding), encoding=encoding)
    expected = [
        [x.encode() if isinstance(x, str) else x for x in column]
        for column in zip(*rows, strict=True)
    ]
    assert [*found] == names
    assert repr([column[1:] for column in found.values()]) == repr(expected)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a;b\n1.234,5;1.000\n2;7\n", {}, {"a": [1234.5, 2.0], "b": [1000, 7]}),
        ('a,b\n"1,234",0.5\n', {}, {"a": [1234], "b": [0.5]}),
        ('a,b\n"1,234",5\n', {"decimal": ","}, {"a": [1.234], "b": [5]}),
        ("a,b\n1.234,\N{MINUS SIGN}5\n", {}, {"a": [1.234], "b": [-5]}),
        ("sep=;\na;b,c\nx;y,z\n", {}, {"a": [b"x"], "b,c": [b"y,z"]}),
        ('a, b\n1, "x, y"\n', {}, {"a": [1], "b": [b"x, y"]}),
        ("a,b\n1, x \n", {}, {"a": [1], "b": [b" x "]}),
        (",a\n0,x\n1,y\n", {}, {"column_1": [0, 1], "a": [b"x", b"y"]}),
        ("tag,n\n#x,1\n", {}, {"tag": [b"#x"], "n": [1]}),
        ("# x,y\n1,2\n3,4\n", {}, {"# x": [1, 3], "y": [2, 4]}),
        (
            "a,b,c\n1,2,x\n3,4,y\n5,6\n",
            {},
            {"a": [1, 3, 5], "b": [2, 4, 6], "c": [b"x", b"y", b""]},
        ),
        ("a,b\nNA,NA\nx,2\n", {"fill": -1}, {"a": [b"NA", b"x"], "b": [-1, 2]}),
        ("a,b\nNA,1\nNone,2\n", {}, {"a": [b"NA", b"None"], "b": [1, 2]}),
        (
            "a,b,c\n,1,\nx,,\n",
            {"fill": {"a": "?", "b": 0, "c": 0.5}},
            {"a": [b"?", b"x"], "b": [1, 0], "c": [0.5] * 2},
        ),
        (
            "a,b\n1,x\n,y\n",
            {"fill": {"a": np.nan}, "dtypes": {"a": "float32"}},
            {"a": [1.0, np.nan], "b": [b"x", b"y"]},
        ),
        (
            "a,b\n007,1\n1,0\n",
            {"dtypes": {"a": "int8", "b": bool}},
            {"a": [7, 1], "b": [True, False]},
        ),
        ("a,b\n1.0,2.50\n", {"dtypes": {"a": "int32", "b": "string"}}, {"a": [1], "b": [b"2.50"]}),
        ("id\n123456789012345678901\n1\n", {}, {"id": [b"123456789012345678901", b"1"]}),
        ("text\na;b\nc;d\ne\nf\n", {}, {"text": [b"a;b", b"c;d", b"e", b"f"]}),
        ('text\n"a, b"\nc\n', {}, {"text": [b"a, b", b"c"]}),
        ("text\na;b\nc;d\n", {"separator": ","}, {"text": [b"a;b", b"c;d"]}),
        ("v\n1,5\n2,5\n", {"separator": ";"}, {"v": [1.5, 2.5]}),
        ("1,2\n3,4\n", {"header": ["a", "b"]}, {"a": [1, 3], "b": [2, 4]}),
        ("id,2019\nx,4\n", {"header": 1}, {"id": [b"x"], "2019": [4]}),
        ('a\tb\n"Hi" he said\t1\n', {"quoted": False}, {"a": [b'"Hi" he said'], "b": [1]}),
        ("a\n光\n".encode("shift_jis"), {"encoding": "shift_jis"}, {"a": ["光".encode()]}),
        (gzip.compress(b"a;b\n1,5;x\n"), {"name": "T.CSV.GZ"}, {"a": [1.5], "b": [b"x"]}),
        ("a,b,c\n1,x,3\n2,4,\n3,5,6\n", {"columns": ["a"]}, {"a": [1, 2, 3]}),
        (
            "a,b,\nx,,\ny,z,hi\n",
            {},
            {"a": [b"x", b"y"], "b": [b"", b"z"], "column_3": [b"", b"hi"]},
        ),
        ("Title\n\na;b\nx;y\n", {}, {"a": [b"x"], "b": [b"y"]}),
        ('"a"\t"b"\n"1"\t"x"\t5\n', {}, {"column_1": [1], "a": [b"x"], "b": [5]}),
        ("answer\nyes\nanswer\n", {}, {"answer": [b"yes", b"answer"]}),
        ("a,b,c\n#f00,1\nx,2,y\nx,3,y\n", {"columns": "a"}, {"a": [b"#f00", b"x", b"x"]}),
        (
            "a,b,c,d\n1d6,192.168.100.200,101 102,+4915112345\n",
            {"header": 1},
            {"a": [b"1d6"], "b": [b"192.168.100.200"], "c": [b"101 102"], "d": [b"+4915112345"]},
        ),
        ("a,b\n", {}, {"a": [], "b": []}),
        ("a,b,\n1,2, \n3,4,\n", {}, {"a": [1, 3], "b": [2, 4]}),
        ("a,b\ng,1,2\n", {"decimal": "."}, {"column_1": [b"g"], "a": [1], "b": [2]}),
        ("id,n\nx,**\ny,5\n", {}, {"id": [b"x", b"y"], "n": [b"**", b"5"]}),
        (",v\n0,x\n1,2\n", {}, {"column_1": [0, 1], "v": [b"x", b"2"]}),
        ("By,Ann\nx,y,z\n1,2,3\n", {"header": 2}, {"x": [1], "y": [2], "z": [3]}),
        ("length,mass\n39.1,3750\n40.5,\n,3800\n", {}, GAPS),
        ("length,mass\n39.1,3750\n40.5,NA\n?,3800\n", {"fill": np.nan}, GAPS),
        ("n,ok\n1,TRUE\n,\n2,false\n", {}, {"n": [1.0, np.nan, 2.0], "ok": [1.0, np.nan, 0.0]}),
        ("n,s\n1,x\n,\n2,y\n", {"fill": "?"}, {"n": [1.0, np.nan, 2.0], "s": [b"x", b"?", b"y"]}),
        ('x\n1.0\n""\n3.0\n', {}, {"x": [1.0, np.nan, 3.0]}),
        ('x,y\n1,2\n,\n3,4\n,\n\n"",""\n', {"fill": 0}, {"x": [1, 0, 3], "y": [2, 0, 4]}),
        ("en,fr\nin,dans\nen,fr\n", {}, {"en": [b"in", b"en"], "fr": [b"dans", b"fr"]}),
        (
            "a,b,c\nx,y,1\nx,y,2\nx,y,3\n# Intro,z\n",
            {"columns": "a"},
            {"a": [b"x", b"x", b"x", b"# Intro"]},
        ),
        ("id,n\n" + "50,1\n" * 25 + "C5,-1\n", {"columns": "id"}, {"id": [b"50"] * 25 + [b"C5"]}),
        ("id,Why?,Why?\n1,a,b\n", {}, {"id": [1], "Why?": [b"a"], "Why?.1": [b"b"]}),
        ("a,a,a.1\n1,2,3\n", {}, {"a": [1], "a.2": [2], "a.1": [3]}),
        ("region,1990,2000\nN,1.5,2.5\n", {}, {"region": [b"N"], "1990": [1.5], "2000": [2.5]}),
        (
            "size,cut\n0,1.5,fair\n1,0.5,good\n",
            {},
            {"column_1": [0, 1], "size": [1.5, 0.5], "cut": [b"fair", b"good"]},
        ),
        ('y\ttext\n1\t"Soon" she said\n', {}, {"y": [1], "text": [b'"Soon" she said']}),
        ('y\tx\n1\t"a\n2\tb\n3\tc"\n', {}, {"y": [1, 2, 3], "x": [b'"a', b"b", b'c"']}),
        ('y\tx\n1\t"a\nb"\n2\t"c""d"\n', {}, {"y": [1, 2], "x": [b"a\nb", b'c"d']}),
        ("a,b\n1,'x, y'\n", {"quote": "'"}, {"a": [1], "b": [b"x, y"]}),
        ("a,b\n0x1F,2024-01-31\n", {"header": 1}, {"a": [b"0x1F"], "b": [b"2024-01-31"]}),
        ("a,b,c\n-1,-,-07\n2,3,1\n", {"fill": 9}, {"a": [-1, 2], "b": [9, 3], "c": [b"-07", b"1"]}),
        ("0,1,2\n0.5,2,3\n", {}, {"0": [0.5], "1": [2], "2": [3]}),
        ("state,2018\nAK,R+15\n", {}, {"state": [b"AK"], "2018": [b"R+15"]}),
        ("a,b\n10,x\0y\n", {}, {"a": [10], "b": [b"x\0y"]}),
        ("a,b\n1,2", {}, {"a": [1], "b": [2]}),
        ("a, b\n\nc\n", {"name": "t.txt"}, {"text": [b"a, b", b"", b"c"]}),
        ("a,b\n1,2\n", {"name": "t.txt", "separator": ","}, {"a": [1], "b": [2]}),
        ("a,b\n1,2\n", {"name": "t.txt", "format": "csv"}, {"a": [1], "b": [2]}),
        (
            gzip.compress(b"1\tx\n"),
            {"name": "day_0.gz", "format": "tsv", "header": ["a", "b"]},
            {"a": [1], "b": [b"x"]},
        ),
    ],
)
def test_what_is_read(read, content, options, expected):
    assert repr(read(content, **options)) == repr(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"1,234",5\n', "whether '1,234' in line 2 .* has decimals or thousands"),
        ("a;b\n1.234;5\n", "decimals or thousands"),
        ("a;b\n1.5;2,5\n", "'1.5' in line 2 .* decimal point, and '2,5'"),
        ("1,2\n3,4\n", "line 1 could be a header or data"),
        ("x,2\ny,4\n", "line 1 could be a header or data"),
        ("ham,Hi\nspam,Win\nham,Soon\nham,Bye\n", "line 1 could be a header or data"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "decimal commas"),
        ("v\n1,5\n2,5\n", "decimal commas"),
        ("a,b\n1,2\n3,4\ng,5,6\n", "pass decimal='.'"),
        ("a,,,d\nw,x,y,z\nw,x,y,z\n", "line 1 or line 2 could be the header"),
        ("prompt\nsay a; now\nsay b; now\nsay c; now\n", "line 1 or line 2 .* pass separator="),
        ("By;Ann\nFor;Bo\n\ntext;label\nhi;ham\n", "line 1 or line 4 could be the header"),
        ("By;Ann\nYear;2024\n\ntext;label\nhi;ham\n", "line 1 or line 4 could be the header"),
        ("Sales, March\nfruit,n\napple,3\n", "line 1 or line 2 could be the header"),
        ("x\n9007199254740993\n2.5\n", "a float may round '9007199254740993'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has another number of cells .3."),
        ("a,b\nx,y\nz,w\n2 rows\n", "line 4 has another number of cells .1."),
        ('a,b\n1,"x\n2,y\n', "line 2: a quoted cell is not closed"),
        ("a\n9223372036854775808\n", "does not fit int64"),
        ("\n", "has no header"),
        ("a,b,c\n1,2,3\n4,5", "line 3 .* cut in this row"),
        ("Ann,1990,2000\nBo,1985,2001\n", "line 1 could be a header or data"),
        ("id,n\n9007199254740993,1\n,2\n", "'id' cannot be read.*fill="),
        ('a,b\n1,"x\n2,y "z\n', "line 2: a quoted cell is not closed"),
        ("a\nx\né\n".encode("cp1252"), "line 3 is not UTF-8.*encoding=.*'cp1252' or 'utf-16'"),
        ("a\nx\n".encode("utf-16"), "line 1 is not UTF-8"),
        ("a\nx\n".encode("utf-16-le"), "line 1 is not UTF-8"),
        (b"PK\3\4\0\0", "a spreadsheet"),
    ],
)
def test_what_is_refused(read, content, message):
    with pytest.raises(core.DataError, match=message):
        read(content)


def test_a_first_row_is_not_lost_or_shifted(read):
    with pytest.raises(core.DataError, match="line 1 or line 2 could be the header"):
        read("name\nDoe, Jo\nRoe, Al\n", "t.tsv")
    with pytest.raises(core.DataError, match="3 names, but no row .* more than 2 cells"):
        read("1,2\n3,4\n", header=["label", "a", "b"])


def test_a_late_cell_decides_a_columns_type(read):
    found = read("n,code,unclear\n" + '1,2,"1,234"\n' * 100_000 + "1.5,007,5\n")
    assert [column[0] for column in found.values()] == [1.0, b"2", 1234]


def test_files_agree_on_types(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text("b;a\n03;2.5\n")
    expected = {"a": np.array([1, 2.5]), "b": np.array([b"2", b"03"], object)}
    assert_same(TableSource(tmp_path).read([0, 1]), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\na,b\n# the end\n3,4\n", "2. .*3 repeats the header.*line 4 is a comment"),
        ("Title\nx,y\n5,6\na,b,c\n1,2,0\n3,4,0\n", "2. .*line 2 is above.*line 3 is above"),
        ("a\n\n1\n\n3\n\n", "2. .*line 2 is blank.*line 4 is blank"),
    ],
)
def test_lines_that_might_be_data_are_left_out_with_a_warning(read, content, message):
    with pytest.warns(UserWarning, match=message):
        assert read(content)["a"] == [1, 3]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", 'a,b\n1,x\n5,y,z\n6,"y" z\n2,x\n3,x\n4,x\n'),
        ("t.csv", 'a,b\n1,x\n5,y,z\n2,x\n6,"y\n3,x\n4,x'),
        ("t.csv", 'a,b\n1,x\n5,y,z\n2,x\n3,x\n4,x\n6,"y'),
        ("t.jsonl", '{"a":1}\n[]\n{"a":\n{"a":2}\n{"a":3}\n{"a":4}\n'),
    ],
)
def test_skip_bad_reports_its_lines_from_the_cache_too(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(core.DataError, match="skip_bad=True"):
        TableSource(tmp_path)
    for _ in range(2):
        with pytest.warns(UserWarning, match="line 3"):
            source = TableSource(tmp_path, skip_bad=True)
        assert (source.read(range(len(source)))["a"].tolist(), source.skipped_count) == (
            [1, 2, 3, 4],
            2,
        )


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zstd"])
def test_compressed_files_whole_and_cut(read, suffix):
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    pack = packers.get(suffix, lambda data: pa.compress(data, "zstd", asbytes=True))
    content = pack(b"n\n0\n") + pack(b"".join(b"%d\n" % n for n in range(1, 5000)))
    assert read(content, f"t.csv.{suffix}") == {"n": [*range(5000)]}
    with pytest.raises(core.DamagedDataError, match="damaged or truncated"):
        read(content[:-30], f"t.csv.{suffix}")


@settings(max_examples=40)
@given(
    rows=st.lists(st.tuples(*[st.text('a,"\né ', max_size=4)] * 2), max_size=12),
    size=st.integers(8, 40),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_a_block_may_end_anywhere(read, rows, size, ending):
    rows = [*rows, ("x", "y")]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([("p", "q"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_text, "_BYTES_PER_BLOCK", size)
        found = read(text.getvalue().replace("\n", ending), header=1, separator=",")
    assert [*zip(*found.values(), strict=True)] == [(p.encode(), q.encode()) for p, q in rows]


@given(st.lists(st.text("0019.-+e", max_size=5), min_size=1, max_size=4))
def test_the_fast_test_for_numbers_agrees_with_the_general_one(cells):
    def outcome():
        column = pa.array([cell or None for cell in cells], "string")
        kinds = _cell_types.kinds_of(column, ",", every=True)
        types, mark = _cell_types.types_of({"x": kinds}, {}, None)
        return repr(_cell_types.converted(column, "x", types["x"], mark, str).to_pylist())

    fast = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_cell_types, "_plain_kinds", lambda _: None)
        assert outcome() == fast


def test_decimal_commas_in_one_file_do_not_make_thousands_in_another_kind_of_file(tmp_path):
    (tmp_path / "a.csv").write_text("id;x\n1;2,25\n")
    (tmp_path / "b.csv").write_text("id;x\n2;1.500\n")
    assert TableSource(tmp_path).read([0, 1])["x"].tolist() == [2.25, 1500]
    (tmp_path / "b.csv").write_text("id,x\n2,1.500\n")
    with pytest.raises(core.DataError, match="'1.500' in line 2 of .*b.csv has a decimal point"):
        TableSource(tmp_path)
