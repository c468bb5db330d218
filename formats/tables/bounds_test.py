"""The descriptors and the memory that scans of tables and arrays take, and a cache that vanishes."""

import itertools
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest

from feedline import core
from feedline.adapters import ArraySource, TableSource
from feedline.formats.tables import _conversion
from feedline.pipeline import Map, Packed, Subset, materialize, statistics
from feedline.storage import _text
from feedline.tools.testing import assert_same, python

pytestmark = pytest.mark.usefixtures("cache_dir")


def test_a_table_may_have_more_columns_than_the_process_has_descriptors(tmp_path):
    program = """
        import resource, sys
        import numpy as np, pyarrow as pa, pyarrow.parquet as pq
        from feedline.adapters import TableSource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        pq.write_table(pa.table({f"c{n}": np.arange(600) + n for n in range(200)}), sys.argv[1])
        print(TableSource(sys.argv[1])[599]["c199"])
    """
    assert python(program, tmp_path / "wide.parquet") == "798"


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize("step", ["_survey", "_check_names", "_batch"])
def test_the_cache_may_be_deleted_during_a_conversion(tmp_path, cache_dir, monkeypatch, step, kept):
    original, calls = getattr(_conversion.Conversion, step), itertools.count()

    def deleting(*given):
        if not next(calls):
            shutil.rmtree(cache_dir, ignore_errors=True)
        return original(*given)

    monkeypatch.setattr(_conversion.Conversion, step, deleting)
    (tmp_path / "table.csv").write_text("a,b\n1,x\n2,y\n")
    source = TableSource(tmp_path / "table.csv", path=tmp_path / "kept" if kept else None)
    shutil.rmtree(cache_dir, ignore_errors=True)
    for each in (source, pickle.loads(pickle.dumps(source))):
        assert each.read([1, 0])["a"].tolist() == [2, 1]


def with_peak(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dense", [False, True])
def test_packing_mapped_documents_copies_only_the_rows_tokens(tmp_path, dense):
    np.save(tmp_path / "tokens.npy", np.arange(1 << 20, dtype=np.int32))
    tokens = np.load(tmp_path / "tokens.npy", mmap_mode="r")
    leaf = tokens.reshape(4, -1) if dense else core.Ragged(tokens, np.arange(5) << 18)
    source = Subset(ArraySource({"tokens": leaf, "id": np.arange(4)}), [3, 1])
    expected = Packed(materialize(source), 64).read(range(32))
    for each, limit in [(source, 1 << 17), (Map(source, dict), 1 << 21)]:
        packed = Packed(each, 64)
        batch, peak = with_peak(lambda packed=packed: packed.read(range(32)))
        assert_same(batch, expected)
        assert peak < limit


def test_statistics_of_bytes_do_not_turn_a_whole_batch_into_floats():
    images = np.random.default_rng(0).integers(256, size=(8, 1024, 512, 1), dtype=np.uint8)
    source = Map(ArraySource(np.arange(8)), lambda rows: {"image": images[rows].repeat(2, 2)})
    found, peak = with_peak(lambda: statistics(source, "image")["image"])
    assert found.mean == images.mean()
    assert peak < 128 << 20


@pytest.mark.parametrize(
    ("name", "start", "body"),
    [
        ("t.csv", b'a,b\n1,2\n3,"', b"x\n"),
        ("t.csv", b"a,b\n1,2\n3,", b"xx"),
        ("t.jsonl", b'{}\n{}\n{"a": "', b"xx"),
        ("t.json", b'[{},\n{},\n{"a": "', b"xx"),
    ],
)
def test_a_huge_row_is_refused(tmp_path, monkeypatch, name, start, body):
    monkeypatch.setattr(_text, "LONGEST_ROW", 1 << 20)
    monkeypatch.setattr(_text, "_BYTES_PER_BLOCK", 1 << 18)
    (tmp_path / name).write_bytes(start + body * (1 << 20))
    with pytest.raises(core.DataError, match="line 3 .* limit of 1 MiB"):
        TableSource(tmp_path / name)


def test_repeated_text_in_parquet_is_not_written_out_at_once(tmp_path):
    program = """
        import sys
        import numpy as np, pyarrow as pa, pyarrow.parquet as pq
        from feedline.adapters import TableSource
        texts = pa.DictionaryArray.from_arrays(np.zeros(4000, np.int32), ["x" * 60_000])
        pq.write_table(pa.table({"text": texts}), sys.argv[1], store_schema=False)
        print(len(TableSource(sys.argv[1])[1999]["text"]), pa.default_memory_pool().max_memory() < 120e6)
    """
    assert python(program, tmp_path / "t.parquet") == "60000 True"


def test_a_full_disk_is_not_blamed_on_the_table(tmp_path):
    program = """
        import resource, signal, sys
        from feedline.adapters import TableSource
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            TableSource(sys.argv[1])
        except OSError as error:
            print(error)
    """
    (tmp_path / "t.csv").write_text("a,b\n" + "1,x\n" * 10_000)
    assert python(program, tmp_path / "t.csv").startswith("Cannot write the cache")
