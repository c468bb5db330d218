"""How native code reports a record that it cannot parse."""

import enum

from feedline import core
from feedline.storage.indexed import Place


class Problem(enum.IntEnum):
    """What is wrong with a record, as in example.h."""

    MALFORMED = 0
    MISSING = 1
    KIND = 2
    COUNT = 3
    RANGE = 4
    UNEXPECTED = 5
    SECTION = 6


class ParseFault(core.FeedlineError):
    """Raised by native code with a problem, a row, a name and what was found there."""


def decode_name(name: bytes) -> str:
    """Returns a stored feature name as text, with nothing lost if it is not UTF-8."""
    return name.decode(errors="surrogateescape")


def malformed_error(place: Place) -> core.DamagedPayloadError:
    """Returns the error for a payload that does not parse."""
    return core.DamagedPayloadError(
        *place,
        "the payload is not a tf.Example or a tf.SequenceExample. If the file holds other "
        "messages, read their bytes with records.RecordSource or records.iterate.",
    )
