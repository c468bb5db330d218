"""The functions against TensorFlow's ops, with every instruction set that this machine has."""

import inspect
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core, hashing
from feedline.tools.testing import assert_same, python
from feedline.tools.testing.oracle import from_tensorflow, tf

BUCKETS = [1, 2, 3, 1000, 2**31, 2**32 - 1, 2**32 + 1, 10**18 + 9, 2**62, 2**63 - 25, 2**63 - 1]
# The vector code changes its method above a third of 2**32.
BUCKETS += [2**30, 2**32 // 3 - 1, 2**32 // 3, 2**32 // 3 + 1]
KEY = [-(2**63), 0x0123456789ABCDEF]
INT64 = st.integers(-(2**63), 2**63 - 1)


def in_tensorflow(strings, buckets, key=KEY):
    tensor = tf.constant(strings, tf.string)
    return {
        "murmur": tf.strings.to_hash_bucket(tensor, buckets).numpy(),
        "fast": tf.strings.to_hash_bucket_fast(tensor, buckets).numpy(),
        "strong": tf.strings.to_hash_bucket_strong(tensor, buckets, key).numpy(),
        "fingerprint": tf.fingerprint(tensor).numpy().view(np.uint64).ravel(),
    }


def all_four(values, buckets, key):
    return {
        "murmur": hashing.to_hash_bucket(values, buckets),
        "fast": hashing.to_hash_bucket_fast(values, buckets),
        "strong": hashing.to_hash_bucket_strong(values, buckets, key),
        "fingerprint": hashing.fingerprint64(values),
    }


@pytest.fixture(scope="module")
def cases():
    rng = np.random.default_rng(0)

    def of_sizes(sizes):
        return [rng.bytes(size) for size in sizes]

    mixed = of_sizes(rng.permutation([*range(301)] * 7))
    batches = [of_sizes([size] * 19) for size in range(301)]
    batches += [mixed[:count] for count in (*range(1, 35), 511, 512, 513)]
    batches += [of_sizes(rng.integers(96, 5000, 70)), of_sizes([10**6, 1, 10**6 + 1])]
    batches += [[bytes([byte]) * size for size in range(301)] for byte in (0, 0x80, 0xFF)]
    batches.append(of_sizes(rng.integers(0, 40, 150_000)))
    work = [(batch, 2**63 - 1) for batch in batches] + [(mixed, buckets) for buckets in BUCKETS]
    return work, [in_tensorflow(*each) for each in work]


@pytest.mark.parametrize("isa", hashing.instruction_sets()[1])
def test_every_length_and_bucket_count(tmp_path, cases, isa):
    work, expected = cases
    (tmp_path / "work").write_bytes(pickle.dumps(work))
    code = f"""
import pathlib, pickle, sys
from feedline import hashing
{inspect.getsource(all_four)}
path = pathlib.Path(sys.argv[1])
path.write_bytes(pickle.dumps([all_four(*each, {KEY}) for each in pickle.loads(path.read_bytes())]))
print(hashing.instruction_sets()[0])
"""
    assert python(code, tmp_path / "work", FEEDLINE_ISA=isa) == isa
    assert_same(pickle.loads((tmp_path / "work").read_bytes()), expected)


def test_an_instruction_set_that_is_not_there_is_refused():
    code = """
        try:
            import feedline.hashing
        except ValueError as error:
            print(error)
    """
    assert "FEEDLINE_ISA is 'mmx', but this processor offers portable" in python(
        code, FEEDLINE_ISA="mmx"
    )


def test_published_vectors():
    # Appendix A of the SipHash paper, and the first vector of its reference code.
    key, most = [0x0706050403020100, 0x0F0E0D0C0B0A0908], 2**63 - 1
    found = hashing.to_hash_bucket_strong([bytes(range(15)), b""], most, key).tolist()
    assert found == [0xA129CA6149BE45E5 % most, 0x726FDB47DD0E0E31 % most]
    # BigQuery's documentation of FARM_FINGERPRINT.
    found = hashing.fingerprint64(["1footrue", "2applefalse", "3true"]).view(np.int64).tolist()
    assert found == [-1541654101129638711, 2794438866806483259, -4880158226897771312]
    # TensorFlow's documentation of the ops.
    assert hashing.to_hash_bucket(["Hello", "TensorFlow", "2.x"], 3).tolist() == [2, 0, 1]
    assert hashing.to_hash_bucket_strong(["Hello", "TF"], 3, [1, 2]).tolist() == [2, 0]


@given(
    st.lists(st.text() | st.binary(), min_size=1),
    st.integers(1, 2**63 - 1),
    st.lists(INT64, min_size=2, max_size=2),
)
def test_any_text(strings, buckets, key):
    expected = in_tensorflow(strings, buckets, key)
    assert_same(all_four(strings, buckets, key), expected)
    assert_same(all_four(strings, buckets, [half % 2**64 for half in key]), expected)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integers_of_every_length_hash_as_their_text(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    edges = [sign * 10**n + step for sign in (1, -1) for n in range(20) for step in (-1, 0, 1)]
    drawn = rng.integers(limits.min, limits.max, 5000, dtype) >> rng.integers(0, 64, 5000, dtype)
    values = [n for n in edges if limits.min <= n <= limits.max] + [limits.min, limits.max]
    values += drawn.tolist()
    expected = hashing.fingerprint64([*map(str, values)])
    assert_same(hashing.fingerprint64(np.array(values, dtype)), expected)


def test_threads_change_nothing():
    values = np.arange(400_000) * 7919
    expected = tf.strings.to_hash_bucket_fast(tf.as_string(values), 99).numpy()
    for threads in (None, 1, 5):
        assert_same(hashing.to_hash_bucket_fast(values, 99, threads=threads), expected)
    with pytest.raises(core.ArgumentError, match=r"values\[300000\]"):
        hashing.fingerprint64(["a"] * 300_000 + [None], threads=4)


@given(st.data(), st.sampled_from([0, *BUCKETS]), st.none() | st.just(0) | INT64)
def test_ragged_crosses(data, buckets, key):
    rows = data.draw(st.integers(1, 5))
    ours, theirs = [], []
    for values, dtype in data.draw(
        st.lists(
            st.sampled_from([(st.binary(), tf.string), (INT64, tf.int64)]), min_size=1, max_size=3
        )
    ):
        width = data.draw(st.none() | st.integers(1, 2)) if ours else None
        row = st.lists(values, min_size=width or 0, max_size=width or 3)
        lists = data.draw(st.lists(row, min_size=rows, max_size=rows))
        theirs.append(
            tf.constant(lists, dtype) if width else tf.ragged.constant(lists, dtype, ragged_rank=1)
        )
        ours.append(from_tensorflow(theirs[-1]))
    expected = from_tensorflow(tf.ragged.cross_hashed(theirs, buckets, key))
    assert_same(hashing.cross_hashed(ours, buckets, key), expected)


def test_dense_and_sparse_crosses():
    words, numbers = [["a", "b"], ["c", "é"]], np.int8([[-1, 2, 3], [4, 5, 6]])
    expected = tf.sparse.cross_hashed([tf.constant(words), tf.constant(numbers)], 1000, 77)
    assert_same(
        hashing.cross_hashed([words, numbers], 1000, 77), tf.sparse.to_dense(expected).numpy()
    )
    sparse = tf.SparseTensor([[1, 0], [1, 4]], ["x", "y"], [2, 5])
    expected = tf.RaggedTensor.from_sparse(
        tf.sparse.cross_hashed([sparse, tf.constant([[7], [8]])])
    )
    assert_same(hashing.cross_hashed([sparse, [7, 8]]), from_tensorflow(expected))
    with pytest.raises(ValueError, match=r"\(2, 2\), \(3,\)"):
        hashing.cross_hashed([words, [1, 2, 3]])
    with pytest.raises(ValueError, match=r"columns\[1\]\[0\]: it is None"):
        hashing.cross_hashed([words, [None, "a"]])


@pytest.mark.parametrize(
    "call",
    [
        lambda: hashing.to_hash_bucket(["a"], 0),
        lambda: hashing.to_hash_bucket_fast(["a"], 2**63),
        lambda: hashing.to_hash_bucket_fast(["a"], 2.0),
        lambda: hashing.to_hash_bucket_strong(["a"], 2, [1]),
        lambda: hashing.to_hash_bucket_strong(["a"], 2, [1, 2**64]),
        lambda: hashing.cross_hashed([["a"]], -1),
        lambda: hashing.cross_hashed([]),
    ],
)
def test_bad_arguments(call):
    with pytest.raises(core.FeedlineError, match="must be"):
        call()
