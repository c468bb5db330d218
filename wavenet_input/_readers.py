"""Reads records as sequences, with the native parser or with any Python function."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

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
Inputs = dict[str, core.Array]


class Sequences(NamedTuple):
    """Some examples that have been read, and are yet to be cut and padded.

    Attributes:
        lengths: The number of time steps in each example.
        padded: Given each one's first step and a width, returns `[rows, width, channels]` by name.
    """

    lengths: core.Array
    padded: Callable[[core.Array, int], Inputs]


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
        series = list(dict.fromkeys(name for names in inputs.values() for name in names))
        channels = {key: np.array([*map(series.index, names)]) for key, names in inputs.items()}
        channels.setdefault(WEIGHTS, np.full(len(inputs[INPUT]), -1))
        self._names = [name.encode() for name in series + self._id]
        self._padder = functools.partial(_native.padder, self._names, bool(self._id))
        self._outputs = [*channels.values()]
        self._keys = [*channels, *[EXAMPLE_ID] * len(self._id)]

    def __call__(self, record: bytes | Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(record, Mapping):
            return {key: self._picked(record, key) for key in self._listed}
        found = self.scan(records.Payloads.of([record]))
        batch = found.padded(np.zeros(1, np.int64), int(found.lengths[0]))
        return {key: batch[key][0] for key in self._listed}

    def _picked(self, record: Mapping[str, Any], key: str) -> Any:
        for name in self._listed[key]:
            if name not in record:
                hint = core.did_you_mean(name, record)
                raise core.DataError(f"There is no feature {name!r}. {hint}")
        if key == EXAMPLE_ID:
            return record[self._id[0]]
        columns = {name: np.atleast_1d(record[name]) for name in self._listed[key]}
        if len({len(column) for column in columns.values()}) > 1:
            raise _unequal_lengths(key, {name: len(column) for name, column in columns.items()})
        return np.column_stack([columns[name] for name in self._listed[key]]).astype(np.float32)

    def windows(
        self, source: Any, indices: core.Array, starts: core.Array, random: bool, width: int
    ) -> tuple[Inputs, core.Array] | None:
        """Reads, cuts and pads the records in one native call. Returns the batch and their lengths.

        Returns None if a record is faulty or its file is not open yet. The caller then uses `scan`.
        """
        padder, (*arrays, lengths) = self._padder(self._outputs, starts, random, width)
        if not records.visit(source, indices, padder):
            return None
        return dict(zip(self._keys, arrays, strict=True)), lengths

    def scan(self, payloads: records.Payloads) -> Sequences:
        """Checks and measures these records, and copies none of their series yet."""
        checker, (*_, lengths) = self._padder([], np.zeros_like(payloads.starts), False, 0)
        try:
            _native.fill(checker, payloads, False)  # It is too brief to give up the GIL for.
        except records.ParseFault as fault:
            problem, row, name, found = fault.args
            place, first = payloads.place(row), {self._names[0].decode(): lengths[row]}
            if problem == records.Problem.COUNT:
                raise _unequal_lengths(place, first | {name.decode(): found}) from None
            raise _fault_error(place, problem, name.decode(), found) from None

        def padded(starts: core.Array, width: int) -> Inputs:
            padder, (*arrays, _) = self._padder(self._outputs, starts, False, width)
            _native.fill(padder, payloads, True)
            return dict(zip(self._keys, arrays, strict=True))

        return Sequences(lengths, padded)


def _fault_error(place: records.Place, problem: int, name: str, found: int) -> core.DataError:
    if problem == records.Problem.MALFORMED:
        return core.DamagedPayloadError(*place, "the payload is not a tf.Example.")
    if problem == records.Problem.RANGE:
        value = f", but it is {found}" if found else ""
        return core.DataError(
            f"{place}: feature {name!r} must be one integer that fits int32{value}."
        )
    fact = "is missing" if problem == records.Problem.MISSING else "holds strings, not numbers"
    return core.DataError(
        f"{place}: feature {name!r} {fact}. `feedline data inspect` shows what the file holds."
    )


class RecordReader:
    """Reads a source's rows as sequences.

    Attributes:
        native: The parser, if it is a Layout and the rows are records, so that C++ does all the work.
    """

    def __init__(self, source: core.Source, create_parser: Callable[[], Parser]) -> None:
        self.source, self._create_parser, self._parser = source, create_parser, create_parser()
        self._layout = self._parser if isinstance(self._parser, Layout) else None
        self.native = self._layout if type(source) is records.RecordSource else None

    def __reduce__(self) -> tuple[Any, ...]:
        # A parser is usually a local function, which does not pickle.
        return RecordReader, (self.source, self._create_parser)

    def __call__(self, indices: core.Array) -> Sequences:
        if self.native:
            return self.native.scan(self.source.payloads(indices))  # type: ignore[attr-defined]
        # An empty batch needs the number of channels too, which takes one parsed example.
        shown = indices if len(indices) or not len(self.source) else np.zeros(1, np.int64)
        rows = batches.unstack(self.source.read(shown), len(shown))

        def place(row: int) -> records.Place:
            return records.Place(repr(self.source), int(indices[row]))

        if self._layout and all(isinstance(row, bytes) for row in rows):
            return self._layout.scan(records.Payloads.of(rows[: len(indices)], place))
        examples = []
        for index, row in zip(shown.tolist(), rows, strict=True):
            where = f"Example {index} of {self.source!r}"
            try:
                examples.append(_prepared(self._parser(row), where))
            except Exception as error:
                error.add_note(f"While parsing: {where}")
                raise
        forms = {tuple(sorted((k, v.shape[1:]) for k, v in each.items())) for each in examples}
        if len(forms) > 1:
            raise core.DataError(f"The examples differ in features or channels: {sorted(forms)}.")
        lengths = np.array([len(each[INPUT]) for each in examples[: len(indices)]], np.int64)
        return Sequences(lengths, functools.partial(_padded, examples))


def _prepared(features: Mapping[str, Any], where: str) -> Inputs:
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


def _padded(examples: list[Inputs], starts: core.Array, width: int) -> Inputs:
    batch = {}
    for name in examples[0] if examples else ():
        values = [example[name] for example in examples]
        if name == EXAMPLE_ID:
            batch[name] = batches.stack_leaf(name, values)[: len(starts)]
            continue
        dtype = np.result_type(*({value.dtype for value in values if len(value)} or values[:1]))
        batch[name] = np.zeros((len(starts), width, values[0].shape[1]), dtype)
        for out, value, start in zip(batch[name], values, starts, strict=False):
            out[: len(value) - start] = value[start : start + width]
    return batch
