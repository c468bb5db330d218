"""Digests of a sample of a source's content, for the data that its fingerprint does not cover.

A Loader's state holds them after the fingerprint. Only the parts that two samples both have are
compared. So whatever cannot be digested the same way twice, such as a randomly cropped image, is left
out, and a state with no sample still loads. To change how a part is digested, give it a new name.
"""

import contextlib
import functools
import io
import pickle
import re
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from feedline.core import batches, fingerprints, nest
from feedline.core._errors import ArgumentError
from feedline.core._source import IndexableSource, unwrapped

Digests: TypeAlias = dict[str, str | None]
"""A digest of each part of the sample, by name. It is None for a part that cannot be compared."""

_ROWS = 32
_REREADS = 6
_SCRAMBLER = 0x9E3779B97F4A7C15

# So few and so short that `state_as_array` keeps the size that checkpoints were made with.
_MOST_PARTS = 12
_NAME_DIGITS, _VALUE_DIGITS = 6, 8
_MARK = "+sample:"

_MOST_ITEMS_COPIED, _MOST_BYTES_COPIED = 10_000, 1 << 20
_CODE_AND_LOCKS = (type, types.ModuleType, type(threading.Lock()), type(threading.RLock()))

_GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch.random": ("get_rng_state", "set_rng_state"),
}

# A row may hold the path of its file, which changes when the data is moved.
_FOLDER = re.compile(rb"\A((\w+:/)?/[^\n]*|\S*)/")


def scattered(size: int, count: int) -> list[int]:
    """Returns up to `count` rising numbers below `size`, unevenly spaced so as to follow no period."""
    if size <= count:
        return [*range(size)]
    return [size * n // count + (n * n * _SCRAMBLER >> 9) % (size // count) for n in range(count)]


def of_rows(source: IndexableSource) -> Digests:
    """Returns a digest of each leaf that is the same in two reads of some rows.

    The rows are read from a copy, since the source may be in use on another thread, may open a file
    that then cannot be sent to a worker, or may draw from a generator. If it cannot be copied, there
    is no digest. Nor is there if it has `set_epoch`, since its rows may differ in each epoch.
    """
    if hasattr(unwrapped(source), "set_epoch") or (copy := copy_of(source)) is None:
        return {}
    first, second = _read(copy), _read(copy)  # Of one copy, so that its generators move on.
    return {name: value if second.get(name) == value else None for name, value in first.items()}


def merged(sources: Iterable[IndexableSource]) -> Digests:
    """Returns the digests of several sources, with those of one name combined."""
    found: dict[str, list[str | None]] = {}
    for source in sources:
        if source.content_digests is not None:
            digests = source.content_digests()
        else:
            digests = of_rows(source) if source.fingerprint is None else {}
        for name, value in digests.items():
            found.setdefault(name, []).append(value)
    return {
        name: None if None in each else fingerprints.digest(each) for name, each in found.items()
    }


def with_sample(source: IndexableSource) -> Any:
    """Returns the source's fingerprint, followed by its sample if it has one."""
    with generators_kept():
        fingerprint, sample = source.fingerprint, _sample(source)
    text = ",".join(f"{name}={value}" for name, value in sample.items())
    return f"{fingerprint or ''}{_MARK}{text}" if sample else fingerprint


def split(text: Any) -> tuple[str | None, dict[str, str]]:
    """Returns the fingerprint and the sample in a result of `with_sample`."""
    fingerprint, _, sample = ("" if text is None else str(text)).partition(_MARK)
    return fingerprint or None, dict(re.findall(r"(\w+)=(\w+)", sample))


def check(stored: Any, own: Any, source: IndexableSource) -> None:
    """Raises if the samples in two results of `with_sample` show that the data has changed."""
    old, new = split(stored)[1], split(own)[1]
    changed = {name for name in old.keys() & new.keys() if old[name] != new[name]}
    with generators_kept():
        for _ in range(_REREADS):  # Two reads of a leaf that is seldom random can agree by chance.
            again = _sample(source) if changed else {}
            changed = {name for name in changed if again.get(name) == new[name]}
    if changed:
        raise ArgumentError(
            f"The loader state is from other data: the content of {source!r} has changed since it "
            "was saved. Use the original data. If the rows were only corrected, and each is still "
            "in its place, call seek(state['step']) instead of loading the state. If they "
            "differ between runs or ranks on purpose, give the data a string attribute `fingerprint`."
        )


def _sample(source: IndexableSource) -> dict[str, str]:
    found = sorted(
        (fingerprints.digest(name)[:_NAME_DIGITS], value[:_VALUE_DIGITS])
        for name, value in merged([source]).items()
        if value is not None
    )
    return dict(found[:_MOST_PARTS])


def _read(source: IndexableSource) -> Digests:
    leaves: dict[str, dict[int, str]] = {}
    for row in scattered(len(source), _ROWS):
        try:
            batch = source.read(np.array([row]))
        except Exception:  # It is raised when the row is read again, and must not stop a save.
            continue
        for path, leaf in nest.flatten(batch):
            leaves.setdefault(path, {})[row] = fingerprints.of_batch(_portable(leaf))
    # The name holds the rows, so that a row which is damaged or repaired later is not taken for a change.
    return {f"{path} {[*rows]}": fingerprints.digest(rows) for path, rows in leaves.items()}


def copy_of(source: IndexableSource) -> Any:
    """Returns a copy like a worker's, which shares the source's code, globals, locks and large values.

    It is None if the source cannot be pickled.
    """
    shared: dict[int, Any] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if id(value) in shared or _is_shared(value):
                return id(shared.setdefault(id(value), value))
            if hasattr(type(value), "__del__") and not hasattr(type(value), "__setstate__"):
                raise TypeError("The end of a copy would close what the source still uses.")
            return None

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, types.CellType):
                # It is filled afterwards, since it may hold itself.
                return types.CellType, (), (None, {"cell_contents": value.cell_contents})
            if isinstance(value, types.FunctionType):
                make = functools.partial(_with_closure, value)
                return shared.setdefault(id(make), make), (value.__closure__,)
            return NotImplemented

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: Any) -> Any:
            return shared[number]

    with contextlib.suppress(Exception):  # A class's own pickling may raise anything.
        Pickler(file := io.BytesIO()).dump(source)
        return Unpickler(io.BytesIO(file.getvalue())).load()
    return None


def _with_closure(old: types.FunctionType, cells: tuple[Any, ...]) -> types.FunctionType:
    new = types.FunctionType(old.__code__, old.__globals__, None, old.__defaults__, cells)
    new.__kwdefaults__, new.__dict__ = old.__kwdefaults__, vars(old).copy()
    return new


def _is_shared(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return value.__closure__ is None
    if isinstance(value, list | tuple | dict | set | bytes | str):
        return len(value) > _MOST_ITEMS_COPIED
    if hasattr(type(value), "nbytes"):
        return bool(value.nbytes > _MOST_BYTES_COPIED)
    return isinstance(value, _CODE_AND_LOCKS)


def _portable(leaf: Any) -> Any:
    """Returns what identifies a leaf's values on any processor, and wherever the data lies."""
    leaf = batches.values_of(leaf)
    if batches.holds_arrays(leaf):
        return [*map(_portable, leaf.flat)]
    array = np.asarray(leaf)
    if array.dtype.kind in "OSUT":
        texts = (x.encode(errors="surrogatepass") if isinstance(x, str) else x for x in array.flat)
        return [_FOLDER.sub(b"", x) if isinstance(x, bytes) else x for x in texts]
    if array.dtype.kind != "f" or not array.size:
        return array
    # The last bits of computed floats differ between processors, so only two rounded figures count.
    values = np.nan_to_num(array.ravel().astype(float), posinf=0, neginf=0)
    largest, places = np.abs(values).max() or 1, np.arange(1, values.size + 1, dtype=np.uint64)
    weights = places**2 * np.uint64(_SCRAMBLER) / 2**63 - 1
    total = (values / largest * weights).sum() / np.sqrt(values.size)
    return [round(100 * np.log(largest)), round(100 * total)]


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Restores the global random generators, so that saving a state does not change what a run draws."""
    with contextlib.ExitStack() as stack:
        for name, (get, put) in _GENERATORS.items():
            if module := sys.modules.get(name):
                stack.callback(getattr(module, put), getattr(module, get)())
        yield
