"""Reads records as sequences, with the native parser or with any Python function."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core, records
from feedline.core import batches, frameworks
from feedline.wavenet_input import _native

INPUT, WEIGHTS, EXAMPLE_ID = "autoregressive_input", "weights", "example_id"
_REQUIRED = {INPUT, "conditioning_stack"}
_ALLOWED = _REQUIRED | {WEIGHTS, "time", EXAMPLE_ID}
_INT32 = np.iinfo(np.int32)

Parser = Callable[[Any], Mapping[str, Any]]
StoredFeatures = Mapping[str, str | Sequence[str]]


class Sequences(abc.ABC):
    """Some examples that have been read, and are yet to be cut and padded.

    Attributes:
        lengths: The number of time steps in each example.
    """

    lengths: core.Array

    @abc.abstractmethod
    def padded(self, starts: core.Array, counts: core.Array, width: int) -> dict[str, core.Array]:
        """Returns `counts[i]` time steps of example i, from `starts[i]`, as `[rows, width, channels]`."""


def _check_names(names: Iterable[str]) -> None:
    if not _REQUIRED.issubset(names):
        raise core.ArgumentError(
            f"Features must contain all of: {sorted(_REQUIRED)}. Got: {sorted(names)}."
        )
    if not _ALLOWED.issuperset(names):
        raise core.ArgumentError(
            f"Features can only contain: {sorted(_ALLOWED)}. Got: {sorted(names)}."
        )


def _unequal_lengths(where: object, lengths: Mapping[str, int]) -> core.DataError:
    listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
    return core.DataError(f"{where}: the features must have the same length, but {listed} steps.")


class Layout:
    """Which stored features fill each input. Calling it parses one record, as a `Parser` does."""

    def __init__(self, stored_features: StoredFeatures) -> None:
        _check_names(stored_features)
        listed = {k: [v] if isinstance(v, str) else list(v) for k, v in stored_features.items()}
        for key, names in listed.items():
            if (
                not names
                or not all(isinstance(name, str) for name in names)
                or (key == EXAMPLE_ID and names[1:])
            ):
                raise core.ArgumentError(
                    f"stored_features[{key!r}] cannot be {stored_features[key]!r}. Give a feature's "
                    "name, or for any input but example_id a list of names."
                )
        self._listed = listed
        self._id = listed.get(EXAMPLE_ID, [])
        inputs = {key: names for key, names in listed.items() if key != EXAMPLE_ID}
        self._series = list(dict.fromkeys(name for names in inputs.values() for name in names))
        self._names = [name.encode() for name in self._series + self._id]
        self._channels = {k: np.array([*map(self._series.index, v)]) for k, v in inputs.items()}
        self._channels.setdefault(WEIGHTS, np.full(len(inputs[INPUT]), -1))
        self._outputs = [*self._channels.values()]
        self._keys = [*self._channels, *[EXAMPLE_ID] * len(self._id)]

    def __call__(self, record: bytes | Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(record, Mapping):
            return {key: self._picked(record, key) for key in self._listed}
        found = self.scan(records.Payloads.of([record]))
        batch = found.padded(np.zeros(1, np.int64), found.lengths, int(found.lengths[0]))
        return {key: batch[key][0] for key in self._listed}

    def _picked(self, record: Mapping[str, Any], key: str) -> Any:
        for name in self._listed[key]:
            if name not in record:
                raise core.DataError(
                    f"There is no feature {name!r}. {core.did_you_mean(name, record)}"
                )
        if key == EXAMPLE_ID:
            return record[self._id[0]]
        columns = {name: np.atleast_1d(record[name]) for name in self._listed[key]}
        if len({len(column) for column in columns.values()}) > 1:
            raise _unequal_lengths(key, {name: len(column) for name, column in columns.items()})
        return np.column_stack([columns[name] for name in self._listed[key]]).astype(np.float32)

    def windows(
        self, source: Any, indices: core.Array, starts: core.Array, random: bool, width: int
    ) -> tuple[dict[str, core.Array], core.Array] | None:
        """Reads, cuts and pads the records in one native call. Returns the batch and their lengths.

        Returns None if a record is faulty or its file is not open yet. The caller then uses `scan`.
        """
        visitor, (*arrays, lengths) = _native.padder(
            self._names, bool(self._id), self._outputs, starts, random, width
        )
        if not records.visit(source, indices, visitor):
            return None
        return dict(zip(self._keys, arrays, strict=True)), lengths

    def scan(self, payloads: records.Payloads) -> Sequences:
        """Finds the series in these records, and copies none of them yet."""
        try:
            table, sizes, ids = _native.scan(payloads, self._names)
        except records.ParseFault as fault:
            raise _fault_error(payloads, *fault.args) from None
        sizes = sizes.reshape(len(ids), len(self._names))[:, : len(self._series)]
        if (uneven := sizes != sizes[:, :1]).any():
            row = int(uneven.any(axis=1).argmax())
            raise _unequal_lengths(
                payloads.place(row), dict(zip(self._series, sizes[row], strict=True))
            )
        if self._id and (wrong := ids.astype(np.int32) != ids).any():
            row = int(wrong.argmax())
            found = "" if ids[row] == np.iinfo(np.int64).min else f", but it is {ids[row]}"
            raise core.DataError(
                f"{payloads.place(row)}: feature {self._id[0]!r} must be one integer "
                f"that fits int32{found}."
            )
        return _Scanned(
            table, sizes[:, 0], self._channels, ids.astype(np.int32) if self._id else None
        )


def _fault_error(
    payloads: records.Payloads, problem: int, row: int, name: bytes, _: int
) -> core.DataError:
    place = payloads.place(row)
    if problem == records.Problem.MALFORMED:
        return core.DamagedPayloadError(*place, "the payload is not a tf.Example.")
    fact = "is missing" if problem == records.Problem.MISSING else "holds strings, not numbers"
    return core.DataError(
        f"{place}: feature {name.decode()!r} {fact}. `feedline data inspect` shows what the file holds."
    )


class _Scanned(Sequences):
    def __init__(
        self,
        table: object,
        lengths: core.Array,
        channels: dict[str, core.Array],
        ids: core.Array | None,
    ) -> None:
        self.lengths, self._table, self._channels, self._ids = lengths, table, channels, ids

    def padded(self, starts: core.Array, counts: core.Array, width: int) -> dict[str, core.Array]:
        arrays = _native.pad(self._table, list(self._channels.values()), starts, counts, width)
        batch: dict[str, core.Array] = dict(zip(self._channels, arrays, strict=True))
        return batch if self._ids is None else {**batch, EXAMPLE_ID: self._ids}


class RecordReader:
    """Reads a source's rows as sequences: natively if they are records and the parser a Layout."""

    def __init__(self, source: core.Source, create_parser: Callable[[], Parser]) -> None:
        self.source, self._create_parser, self._parser = source, create_parser, create_parser()
        self.native = isinstance(self._parser, Layout) and type(source) is records.RecordSource

    def __reduce__(self) -> tuple[Any, ...]:
        # A parser is usually a local function, which does not pickle.
        return RecordReader, (self.source, self._create_parser)

    def windows(
        self, indices: core.Array, starts: core.Array, random: bool, width: int
    ) -> tuple[dict[str, core.Array], core.Array] | None:
        """Returns what `Layout.windows` does, or None if the records are not read natively."""
        if self.native and isinstance(self._parser, Layout):
            return self._parser.windows(self.source, indices, starts, random, width)
        return None

    def __call__(self, indices: core.Array) -> Sequences:
        layout = self._parser if isinstance(self._parser, Layout) else None
        if layout and self.native:
            return layout.scan(self.source.payloads(indices))  # type: ignore[attr-defined]
        # An empty batch needs the number of channels too, which takes one parsed example.
        shown = indices if len(indices) or not len(self.source) else np.zeros(1, np.int64)
        rows = batches.unstack(self.source.read(shown), len(shown))
        if layout and all(isinstance(row, bytes) for row in rows):
            return layout.scan(
                records.Payloads.of(
                    rows[: len(indices)],
                    lambda row: records.Place(repr(self.source), int(indices[row])),
                )
            )
        examples = []
        for index, row in zip(shown.tolist(), rows, strict=True):
            where = f"Example {index} of {self.source!r}"
            try:
                examples.append(_prepared(self._parser(row), where))
            except Exception as error:
                error.add_note(f"While parsing: {where}")
                raise
        return _Parsed(examples, len(indices))


def _prepared(features: Mapping[str, Any], where: str) -> dict[str, core.Array]:
    """Checks one example, and gives each sequence a second axis."""
    if not isinstance(features, Mapping):
        raise core.ArgumentTypeError(
            f"The parser must return a dict, not {type(features).__name__}."
        )
    _check_names(features)
    example = {name: _as_array(name, value) for name, value in features.items()}
    lengths = {name: len(value) for name, value in example.items() if name != EXAMPLE_ID}
    if len(set(lengths.values())) > 1:
        raise _unequal_lengths(where, lengths)
    return example if WEIGHTS in example else {**example, WEIGHTS: np.ones_like(example[INPUT])}


def _as_array(name: str, value: Any) -> core.Array:
    array = np.asarray(frameworks.to_leaf(value))
    if not hasattr(value, "dtype"):  # Python numbers get TensorFlow's default dtypes.
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        elif array.dtype.kind == "i" and np.array_equal(array, array.clip(_INT32.min, _INT32.max)):
            array = array.astype(np.int32)
    if name == EXAMPLE_ID:
        if array.size != 1:
            raise core.ArgumentError(f"example_id should be a scalar. Got shape {array.shape}.")
        return array.reshape(())
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise core.ArgumentError(
            f"Features should be 1D or 2D sequences of numbers. "
            f"Got {name!r} of {array.dtype} and shape {array.shape}."
        )
    return array[:, None] if array.ndim == 1 else array


class _Parsed(Sequences):
    def __init__(self, examples: list[dict[str, core.Array]], rows: int) -> None:
        self._examples, self._rows = examples, rows
        self.lengths = np.array([len(each[INPUT]) for each in examples[:rows]], np.int64)
        forms = {
            tuple(sorted((name, value.shape[1:]) for name, value in each.items()))
            for each in examples
        }
        if len(forms) > 1:
            raise core.DataError(
                f"The examples differ in their features or channels: {sorted(forms)}."
            )

    def padded(self, starts: core.Array, counts: core.Array, width: int) -> dict[str, core.Array]:
        batch = {}
        for name in self._examples[0] if self._examples else ():
            values = [example[name] for example in self._examples]
            if name == EXAMPLE_ID:
                batch[name] = batches.stack_leaf(name, values)[: self._rows]
                continue
            dtype = np.result_type(*({value.dtype for value in values if len(value)} or values[:1]))
            batch[name] = np.zeros((self._rows, width, values[0].shape[1]), dtype)
            for out, value, start, count in zip(batch[name], values, starts, counts, strict=False):
                out[:count] = value[start : start + count]
        return batch
