"""Files of tokens: Megatron's, and the raw ones of nanoGPT and llm.c."""

import functools
import os
import struct
from collections.abc import Collection
from typing import Any

import numpy as np

from feedline import core, pipeline, storage
from feedline.formats._arrays import spread
from feedline.formats._format import Format

# The magic, the version, the code of the dtype, the sequences, and the documents plus one.
_MEGATRON = struct.Struct("<9sQBQQ")
_MEGATRON_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}

# A header of 256 int32 starts with the magic, the version and the number of tokens.
_LLMC_DTYPES = {struct.pack("<ii", 20240520, 1): "<u2", struct.pack("<ii", 20240801, 7): "<u4"}
_LLMC_HEADER = 1024
_LLMC_MAGICS = range(20240101, 20270101)  # Its other files, such as weights, start with dates too.

_SEQUENCES_CHECKED = 4096

# Saved states rely on these three.
_TOKENS_PER_ROW = 1 << 20
_SAMPLES, _BYTES_PER_SAMPLE = 16, 4096


class TokenSource(core.IndexableSource):
    """A source of the `tokens` in one local file, which is memory-mapped.

    With Megatron's `.idx` beside the file, a row is a document. A raw file, as nanoGPT and llm.c write,
    does not say where its documents are. Its rows have 2²⁰ tokens, unless you pass `eos` or `bos`.

    Args:
        path: The `.bin` file.
        dtype: The dtype of a raw file that has no header. The default is uint16, as in nanoGPT.
        bos: The token that starts each document of a raw file, as in llm.c. One scan finds them.
        eos: The token that ends each document of a raw file, as in nanoGPT.
    """

    rowwise = True

    def __init__(
        self,
        path: storage.Path,
        *,
        dtype: Any = None,
        bos: int | None = None,
        eos: int | None = None,
    ) -> None:
        self.path = path = storage.absolute(path)
        self._options = {"dtype": dtype, "bos": bos, "eos": eos}
        if storage.is_url(path):
            raise core.ArgumentError(f"Token files are memory-mapped, so download {path} first.")
        index = f"{os.path.splitext(path)[0]}.idx"
        self._paths = [path, index] if os.path.exists(index) else [path]
        self._snapshot = storage.Snapshot(self._paths)
        self._files = [*map(_mapped, self._paths)]
        self._cold = len(self._files[0]) > core.free_memory() > 0
        if index in self._paths:
            self._read_index(*self._files)
        else:
            self._read_raw(self._files[0], dtype)
        own = self._tokens.dtype
        if dtype is not None and core.as_dtype(dtype) != own:
            raise core.ArgumentError(f"{path} says that it holds {own}, not {dtype}.")
        if (bos, eos) != (None, None):
            if index in self._paths or None not in (bos, eos):
                raise core.ArgumentError("Pass bos or eos, and only for a file with no .idx.")
            token = core.as_integer("bos or eos", eos if bos is None else bos, 0, np.iinfo(own).max)
            self._bounds = self._find_bounds(token, after=bos is None)
        self.spec = {"tokens": core.Spec(own, (None,), ragged_rank=1)}

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def read(self, indices: core.Indices) -> core.Batch:
        """Returns these rows, as a `Ragged` under `tokens`."""
        tokens, starts, counts, _ = self._runs(core.as_indices(indices, len(self)))
        rows = [tokens[start : start + n] for start, n in zip(starts, counts, strict=True)]
        return {"tokens": core.Ragged.from_row_lengths(np.concatenate([tokens[:0], *rows]), counts)}

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the files by their sizes and a sample of their bytes, and how they are divided."""
        samples = [
            (len(file), file[start : start + _BYTES_PER_SAMPLE].tobytes().hex())
            for file in self._files
            for start in spread(max(len(file) - _BYTES_PER_SAMPLE, 0) + 1, _SAMPLES)
        ]
        marks = [None if x is None else int(x) for x in map(self._options.get, ("bos", "eos"))]
        return core.digest("tokens", self._tokens.dtype.name, marks, samples)

    @property
    def recipe(self) -> Any:
        """The files' sizes and times, so that a cached scan is redone if they change."""
        return [self._snapshot.revision(path) for path in self._paths]

    @functools.cached_property
    def lengths(self) -> Any:
        """A function from indices to the number of tokens in each of those rows."""
        return core.Counted(self._lengths)

    def __getstate__(self) -> Any:
        return self.path, self._options, self.fingerprint

    def __setstate__(self, state: Any) -> None:
        TokenSource.__init__(self, state[0], **state[1])
        if self.fingerprint != state[2]:
            raise core.FileChangedError(f"{self.path} has changed since it was opened.")

    def __repr__(self) -> str:
        return f"TokenSource({self.path!r})"

    @property
    def _all_rows(self) -> Any:
        """Lets `Packed` take parts of rows. None if `read` is overridden."""
        return {"tokens": self._runs} if type(self).read is TokenSource.read else None

    def _lengths(self, indices: core.Indices) -> core.Array:
        return self._runs(core.as_indices(indices, len(self)))[2]

    def _runs(self, rows: core.Array) -> tuple[core.Array, core.Array, core.Array, bool]:
        """Returns all the tokens, where these rows start, their lengths, and whether the file is cold."""
        for path in self._paths:
            self._snapshot.check(path)
        edges = self._bounds[np.array([rows, rows + 1])]
        if len(self._paths) > 1:  # These are numbers of sequences, which lie end to end.
            count, total = len(self._offsets), len(self._tokens)
            self._require(((edges >= 0) & (edges <= count)).all(), "a document is out of range")
            inner = edges < count
            edges[inner] = self._offsets[edges[inner]] // self._tokens.itemsize
            edges[~inner] = total
            fits = (edges[0] >= 0) & (edges[0] <= edges[1]) & (edges[1] <= total)
            self._require(fits.all(), "a sequence is out of range")
        return self._tokens, edges[0], edges[1] - edges[0], self._cold

    def _read_index(self, data: core.Array, index: core.Array) -> None:
        header = index[: _MEGATRON.size].tobytes().ljust(_MEGATRON.size)
        magic, version, code, count, bounds = _MEGATRON.unpack(header)
        self._require((magic, version) == (b"MMIDIDX\0\0", 1), "its .idx is not Megatron's")
        self._require(code in _MEGATRON_DTYPES, f"the dtype numbered {code} is no integer")
        # The sequences of multimodal data have a further byte each.
        rest = len(index) - _MEGATRON.size - 12 * count - 8 * bounds
        self._require(rest in (0, count), "its .idx has the wrong size")
        sizes = np.frombuffer(index, "<i4", count, _MEGATRON.size)
        self._offsets = np.frombuffer(index, "<i8", count, _MEGATRON.size + 4 * count)
        firsts = np.frombuffer(index, "<i8", bounds, _MEGATRON.size + 12 * count)
        # Megatron's builder lists no documents if end_document is never called.
        self._bounds = firsts if bounds > 1 else np.arange(count + 1)
        whole = (self._bounds[0], self._bounds[-1]) == (0, count)
        self._require(whole, "its documents do not cover its sequences")
        dtype, some = np.dtype(_MEGATRON_DTYPES[code]), spread(count, _SEQUENCES_CHECKED)
        ends = self._offsets[some] + sizes[some] * np.int64(dtype.itemsize)
        joined = (ends[:-1] == self._offsets[some[:-1] + 1]).all() and not self._offsets[:1].any()
        self._require(joined, "its sequences do not lie end to end")
        self._set_tokens(data, dtype, int(ends[-1]) if count else 0)

    def _read_raw(self, data: core.Array, dtype: Any) -> None:
        head = data[:_LLMC_HEADER].tobytes()
        if int.from_bytes(head[:4], "little") in _LLMC_MAGICS and not any(head[512:]):
            is_known = head[:8] in _LLMC_DTYPES and len(head) == _LLMC_HEADER
            self._require(is_known, "its header is llm.c's, but is cut short or of another kind")
            own, count = np.dtype(_LLMC_DTYPES[head[:8]]), int.from_bytes(head[8:12], "little")
            self._set_tokens(data[_LLMC_HEADER:], own, count * own.itemsize)
        elif (own := core.as_dtype(dtype or np.uint16)).kind in "iu":
            self._set_tokens(data, own, len(data) // own.itemsize * own.itemsize)
            # No vocabulary has 2²⁰ tokens, so the upper half of a wider token is below 16.
            lower, upper = (int(self._tokens[n:4096:2].max(initial=0)) for n in (0, 1))
            if dtype is None and len(self._tokens) > 1 and upper < 16 < lower - 4 * upper:
                raise core.ArgumentError(
                    f"{self.path} seems to hold tokens that are wider than uint16. Pass dtype=, such "
                    "as 'uint32', or 'uint16' if it does not."
                )
        else:
            raise core.ArgumentError(f"The dtype of tokens must be an integer, not {own}.")
        count = len(self._tokens)
        self._bounds = np.append(np.arange(0, count, _TOKENS_PER_ROW), count)

    def _set_tokens(self, data: core.Array, dtype: np.dtype[Any], size: int) -> None:
        problem = f"it has {len(data):,} bytes of {dtype}, and should have {size:,}"
        self._require(len(data) == size and size % dtype.itemsize == 0, problem)
        self._tokens = data.view(dtype)

    def _find_bounds(self, token: int, *, after: bool) -> Any:
        """Returns where each document starts, and the last one ends, from a cached scan."""
        whole, total = TokenSource(self.path, dtype=self._options["dtype"]), len(self._tokens)

        def find(batch: core.Batch, rows: core.Array) -> core.Array:
            tokens, start = batch["tokens"].values, int(rows[0]) * _TOKENS_PER_ROW
            found = np.flatnonzero(tokens == token) + (start + after)
            outer = [edge for edge in (start, start + len(tokens)) if edge in (0, total)]
            return np.union1d(found[(found > 0) & (found < total)], np.array(outer, np.int64))

        scan = functools.partial(pipeline.scan, action="Finding documents", batch_size=8)
        return scan(whole, find, recipe=(token, after)).columns.values if total else self._bounds

    def _require(self, condition: Any, problem: str) -> None:
        if not condition:
            raise core.DataError(f"{self.path} is damaged, or is not a file of tokens: {problem}.")


def _mapped(path: str) -> core.Array:
    with core.storage_errors("read", path), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        return np.frombuffer(pipeline.map_file(file.fileno(), size) if size else b"", np.uint8)


class TokenFiles(Format):
    """Files of tokens. One of Megatron's may also be named by its `.idx`, or without a suffix."""

    name = "tokens"
    description = "token files (.bin) of Megatron, nanoGPT or llm.c"
    options = ("dtype", "bos", "eos")

    def recognizes(self) -> bool:
        """Whether each path is the prefix or the index of a pair of files."""
        prefixes = [path.removesuffix(".idx") for path in self.input.paths]
        pairs = (prefix + suffix for prefix in prefixes for suffix in (".bin", ".idx"))
        return bool(prefixes) and all(map(os.path.isfile, pairs))

    @functools.cached_property
    def claimed(self) -> Collection[str]:
        """The `.bin` files, unless the first has no index and is too short, a zip file or TFRecord."""
        files = [file for file, name in self.input.names.items() if name.endswith(".bin")]
        if not files or f"{files[0].removesuffix('.bin')}.idx" in self.input.names:
            return {*files}
        with storage.opened(files[0]) as (file, _):
            head = file.read(12)
        crc = storage.crc32c(head[:8])
        is_records = head[8:] == struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
        return () if len(head) < 4 or head.startswith(b"PK\3\4") or is_records else {*files}

    def _named_or_claimed(self) -> list[str]:
        if self.recognizes():
            return [f"{path.removesuffix('.idx')}.bin" for path in self.input.paths]
        return super()._named_or_claimed()

    def open(self, files: list[str], /, **options: Any) -> core.Source:
        """Returns the files' rows, one file after the other."""
        parts = [TokenSource(file, **options) for file in files]
        return parts[0] if len(parts) == 1 else pipeline.Concat(parts)
