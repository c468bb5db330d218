"""Parses serialized tf.Example and tf.SequenceExample records into a batch."""

import copy
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.records import _examples_native
from feedline.records.examples._faults import ParseFault, Problem, decode_name, malformed_error
from feedline.records.examples._schema import (
    FeatureList,
    Fixed,
    Kind,
    Schema,
    SerializedTensor,
    Spec,
    Variable,
)
from feedline.records.examples._tensors import parse_tensors
from feedline.storage.indexed import Payloads, Place

_INT64 = np.iinfo(np.int64)


class _Column(NamedTuple):
    key: str
    name: str
    spec: Fixed | Variable
    feature_list: bool
    stored: np.dtype[Any]  # The dtype that native code writes.
    tensor: SerializedTensor | None  # What its strings are then parsed as.

    @classmethod
    def of(cls, key: str, spec: object) -> "_Column":
        if not isinstance(key, str) or not isinstance(spec, Spec):
            raise core.ArgumentTypeError(
                "A schema maps names to records.Fixed, Variable, SerializedTensor or FeatureList, "
                f"not {key!r} to {spec!r}."
            )
        name, step = key, spec
        if isinstance(step, FeatureList):
            name, step = key if step.name is None else step.name, step.step
        tensor = None
        if isinstance(step, SerializedTensor):
            tensor, step = step, Fixed(bytes)
        stored = np.dtype(np.float32) if step.dtype.kind == "f" else step.dtype
        return cls(key, name, step, isinstance(spec, FeatureList), stored, tensor)

    def tensors(self, strings: core.Array, steps: core.Array | None, payloads: Payloads) -> Any:
        """Returns a tensor for each string: one in each row, or in each step that `steps` splits."""

        def place(at: int) -> Place:
            return payloads.place(at if steps is None else int(steps.searchsorted(at, "right")) - 1)

        assert self.tensor is not None
        return parse_tensors(strings, self.tensor, self.name, place)

    def native(self, string_objects: bool) -> tuple[Any, ...]:
        """Returns the fields of a ColumnSpec."""
        count, default = -1, None
        if isinstance(self.spec, Fixed):
            count = math.prod(self.spec.shape)
            if (values := self.spec.default) is not None:
                strings = self.stored.kind == "O"
                default = list(values.flat) if strings else [values.astype(self.stored).tobytes()]
        low, high = _INT64.min, _INT64.max
        if self.stored.kind == "b":
            low, high = 0, 1
        elif self.stored.kind in "iu" and self.stored.itemsize < 8:
            low, high = np.iinfo(self.stored).min, np.iinfo(self.stored).max
        name = self.name.encode(errors="surrogateescape")
        kind = Kind.storing(self.stored)
        joined = kind == Kind.BYTES and not (string_objects or self.tensor)
        width = self.stored.itemsize
        return name, kind, self.feature_list, count, width, low, high, default, joined


class ExampleParser:
    """Parses serialized `tf.Example` or `tf.SequenceExample` records into batches.

    Use it for records that do not come from files, such as messages from a queue. It is thread-safe
    and picklable.

    Args:
        schema: Maps the name of each feature to read to a `Fixed`, `Variable`, `SerializedTensor`
            or `FeatureList`.
        exhaustive: If true, a feature that is not in the schema is an error. Otherwise it is
            ignored.
        advice: Replaces the default advice in the error for a record that does not fit the schema.
        left_out: Features to ignore even if `exhaustive` is true, as pairs of a name and whether it
            is a feature list.
        string_objects: If false, strings are returned as `core.Strings` instead of arrays of
            `bytes`.

    Attributes:
        schema: The schema, as a dict.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        exhaustive: bool = False,
        advice: str = "",
        left_out: Iterable[tuple[str, bool]] = (),
        string_objects: bool = True,
    ) -> None:
        if not isinstance(schema, Mapping):
            raise core.ArgumentTypeError(f"A schema is a dict of features, not {schema!r}.")
        self.schema = dict(schema)
        self._exhaustive = exhaustive
        self._advice = advice
        self._left_out = list(left_out)
        self._string_objects = string_objects
        self._columns = [_Column.of(key, spec) for key, spec in schema.items()]
        if len({(c.name, c.feature_list) for c in self._columns}) < len(self._columns):
            raise core.ArgumentError(f"The schema reads one feature list twice: {self.schema}.")
        self._native = self._new_native(() if string_objects else self.schema)
        self._variants: dict[frozenset[str], ExampleParser] = {}

    def __getstate__(self) -> tuple[Any, ...]:
        return self.schema, self._exhaustive, self._advice, self._left_out, self._string_objects

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        names = ("schema", "exhaustive", "advice", "left_out", "string_objects")
        ExampleParser.__init__(self, **dict(zip(names, state, strict=False)))

    def parse(self, records: Payloads | Sequence[bytes]) -> dict[str, Any]:
        """Parses serialized records into a dict with the schema's keys, and one row for each record.

        Raises:
            DataError: A record is malformed, or does not fit the schema.
        """
        payloads = records if isinstance(records, Payloads) else Payloads.of(records)
        try:
            parsed = _examples_native.parse(self._native, payloads)
        except ParseFault as fault:
            problem, row, name, found = fault.args
            raise self._error(problem, payloads.place(row), decode_name(name), found) from None
        return self._batch(parsed, len(payloads.starts), payloads)

    def _with_strings(self, keys: frozenset[str]) -> "ExampleParser":
        """Returns a parser that gives the strings of these keys as `core.Strings`."""
        if not (keys and self._string_objects):
            return self
        if keys not in self._variants:
            other = copy.copy(self)
            other._native = self._new_native(keys)
            self._variants[keys] = other
        return self._variants[keys]

    def _new_native(self, as_strings: Container[str]) -> object:
        return _examples_native.new_parser(
            [c.native(c.key not in as_strings) for c in self._columns],
            self._exhaustive,
            [(name.encode(errors="surrogateescape"), listed) for name, listed in self._left_out],
        )

    def _parse_visited(self, rows: int, visit: Callable[[object], bool]) -> dict[str, Any] | None:
        """Parses the records that `visit` passes to a native visitor.

        Returns:
            The batch, or None if the caller must use `parse`: for string objects, for serialized
                tensors, and to get the error for a bad record.
        """
        parsed = _examples_native.parse_visited(self._native, rows, visit)
        return None if parsed is None else self._batch(parsed, rows, None)

    def _batch(self, parsed: list[Any], records: int, payloads: Any) -> dict[str, Any]:
        batch = {}
        for column, (values, value_splits, step_splits) in zip(self._columns, parsed, strict=True):
            spec = column.spec
            leaf: Any = (
                core.Strings.unchecked(*values)
                if type(values) is tuple
                else values.view(column.stored).astype(spec.dtype, copy=False)
            )
            if column.tensor is not None:
                leaf = column.tensors(leaf, step_splits, payloads)
            elif isinstance(spec, Fixed) and spec.shape:
                rows = records if step_splits is None else step_splits[-1]
                leaf = leaf.reshape(rows, *spec.shape)
            for splits in (value_splits, step_splits):
                if splits is not None:
                    leaf = core.Ragged.unchecked(leaf, splits)
            batch[column.key] = leaf
        return batch

    def _error(self, problem: int, place: Place, name: str, found: int) -> core.DataError:
        if problem == Problem.MALFORMED:
            return malformed_error(place)
        spec = ", ".join(repr(self.schema[c.key]) for c in self._columns if c.name == name)
        if problem == Problem.UNEXPECTED:
            fact, remedy = "is not in the schema", "Add it to the schema."
        elif problem == Problem.MISSING:
            fact, remedy = "is missing", "Check the name, give it a default, or make it Variable."
        elif problem == Problem.KIND:
            fact, remedy = f"is stored as {Kind(found)}, not as {spec}", "Change the dtype."
        elif problem == Problem.COUNT:
            fact = f"has {found} values, which does not fit {spec}"
            remedy = "Change the shape, or make it Variable."
        elif problem == Problem.RANGE:
            fact, remedy = f"holds {found}, which does not fit {spec}", "Use a wider dtype."
        elif found:
            fact, remedy = "is a feature list", f"Declare it as FeatureList({spec})."
        else:
            fact, remedy = "is not a feature list", "Declare it as Fixed or Variable."
        if problem != Problem.SECTION and any(c.tensor for c in self._columns if c.name == name):
            remedy = "A SerializedTensor needs exactly one string in each record or step."
        return core.DataError(f"{place}: feature {name!r} {fact}. {self._advice or remedy}")
