"""Works out a schema from the records themselves."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from feedline import core, storage
from feedline.records import _examples_native
from feedline.records.examples._faults import ParseFault, decode_name, malformed_error
from feedline.records.examples._schema import FeatureList, Fixed, Kind, Schema, Variable
from feedline.records.files import _iterate
from feedline.records.files._patterns import Patterns, expand
from feedline.storage.indexed import Payloads, Place


class LeftOut(NamedTuple):
    """A feature that no spec fits, since it is stored in more than one kind of list."""

    name: str
    feature_list: bool
    reason: str


def mixed_types_error(reasons: Sequence[str]) -> core.DataError:
    """Returns the error for features that no schema can hold, given the `reason` of each."""
    return core.DataError(
        f"{' '.join(reasons)} A feature must have one type in all records. To read the other "
        "features, pass records.ExampleSource the schema records.infer_schema(patterns, "
        "drop_mixed=True). To read the records' bytes, use records.RecordSource."
    )


@dataclasses.dataclass
class _FeatureCounts:
    """What the records hold under one name."""

    kinds: dict[Kind, Place] = dataclasses.field(default_factory=dict)  # And where first seen.
    filled: int = 0  # Rows, or steps of a feature list, that have a kind.
    unset: int = 0
    lengths: set[int] = dataclasses.field(default_factory=set)

    def spec(self, expected: int) -> Fixed | Variable:
        """Returns the narrowest spec that all of `expected` rows or steps fit."""
        dtype = next(iter(self.kinds), Kind.NONE).dtype
        length = max(self.lengths, default=0)
        if self.filled < expected or len(self.lengths) != 1 or not length:
            return Variable(dtype)
        return Fixed(dtype, () if length == 1 else (length,))


class SchemaSurvey:
    """Collects what records hold.

    Attributes:
        rows: The number of records seen so far.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._features: dict[tuple[bool, str], _FeatureCounts] = {}

    def add(self, payloads: Payloads) -> None:
        """Takes these records into account, or none of them if one is malformed."""
        try:
            sightings = _examples_native.survey(payloads)
        except ParseFault as fault:
            raise malformed_error(payloads.place(fault.args[1])) from None
        for stored_name, _, kind, row, *_ in sightings:
            # Some other messages parse too, such as a list of examples: as names with no values.
            if kind == Kind.NONE and not decode_name(stored_name).isprintable():
                raise malformed_error(payloads.place(row))
        self.rows += len(payloads.starts)
        for stored_name, feature_list, kind, row, occurrences, fewest, most in sightings:
            name = decode_name(stored_name)
            counts = self._features.setdefault((bool(feature_list), name), _FeatureCounts())
            if kind == Kind.NONE:
                counts.unset += occurrences
                continue
            if kind not in counts.kinds:
                counts.kinds[Kind(kind)] = payloads.place(row)
            counts.filled += occurrences
            counts.lengths |= {fewest, most}

    def add_readable(self, read: Callable[[core.Array], Payloads], indices: core.Array) -> None:
        """Adds `read(indices)`, skipping damaged records. Their errors are raised when they are used."""
        for _ in core.bisect_damage(
            lambda rows: self.add(read(rows)), indices, core.DamagedPayloadError
        ):
            pass

    def left_out(self) -> list[LeftOut]:
        """Returns the features that the schema lacks, since their kind varies."""
        found = []
        for (feature_list, name), counts in sorted(self._features.items()):
            if len(counts.kinds) > 1:
                # An index stores this text, so it has base names, which stay valid if the folder
                # moves.
                kinds = ", and as ".join(
                    f"{kind} in {Place(storage.base_name(place.path), place.record)}"
                    for kind, place in counts.kinds.items()
                )
                found.append(LeftOut(name, feature_list, f"Feature {name!r} is stored as {kinds}."))
        return found

    def schema(self, *, drop_mixed: bool = False) -> Schema:
        """Returns the narrowest schema that every record seen fits.

        The features of `left_out` are an error, unless `drop_mixed` is true and others remain.
        """
        mixed = [each.reason for each in self.left_out()]
        if mixed and (not drop_mixed or len(mixed) == len(self._features)):
            raise mixed_types_error(mixed)
        schema: dict[str, Fixed | Variable | FeatureList] = {}
        for (feature_list, name), counts in sorted(self._features.items()):
            if len(counts.kinds) > 1:
                continue
            if not feature_list:
                schema[name] = counts.spec(self.rows)
                continue
            key = name
            while key in schema:
                key = f"feature_lists/{key}"
            step = counts.spec(counts.filled + counts.unset)
            schema[key] = FeatureList(step, None if key == name else name)
        return schema


def infer_schema(patterns: Patterns, *, drop_mixed: bool = False) -> Schema:
    """Reads every record of some TFRecord files, and returns the narrowest schema that fits them all.

    A feature that has the same length in every record is `Fixed`, and a scalar if that length is 1.
    Any other feature is `Variable`. The steps of a feature list follow the same rule.

    Args:
        patterns: The files: paths, folders, globs or URLs. See `expand`.
        drop_mixed: Whether to leave out each feature whose type varies between records. Otherwise
            such a feature is an error.
    """
    survey = SchemaSurvey()
    for path in expand(patterns):
        for run in _iterate.read_runs(path):
            survey.add(run)
    return survey.schema(drop_mixed=drop_mixed)
