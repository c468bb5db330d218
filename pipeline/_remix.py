"""How far each source of a mixture has come, as a state holds it. That lets the mixture change."""

import base64
import dataclasses
import itertools
import struct
from typing import NamedTuple, Self, TypeAlias

from feedline import core
from feedline.core import content
from feedline.pipeline.orders._budget import BucketedMixture
from feedline.pipeline.orders._mixed import MixedOrder, Part, Path
from feedline.pipeline.orders._order import Order
from feedline.pipeline.sources._mixture import mixture_in

# A digest of a source's path, and its Place. The width is fixed, so a state is as long at every step.
_RECORD = struct.Struct("<5s3sIq")


class Place(NamedTuple):
    """A digest of a source's data, the number of its shuffle's key, and how many rows it has given."""

    data: bytes
    number: int
    given: int


Places: TypeAlias = dict[bytes, Place]


def as_text(places: Places) -> str:
    """Returns places in their stored form."""
    records = (_RECORD.pack(name, *place) for name, place in sorted(places.items()))
    return base64.b85encode(b"".join(records)).decode()


def from_text(text: str) -> Places:
    """Undoes `as_text`."""
    try:
        return {name: Place(*rest) for name, *rest in _RECORD.iter_unpack(base64.b85decode(text))}
    except (ValueError, struct.error):
        raise core.ArgumentError("The loader state's list of sources is damaged.") from None


@dataclasses.dataclass(frozen=True)
class Remix:
    """The order of an endless mixture, as the last state that was loaded has left it.

    Attributes:
        original: The order before any state was loaded.
        loaded: The places in that state. They include removed sources, which may come back.
    """

    order: MixedOrder | BucketedMixture
    original: MixedOrder | BucketedMixture
    shuffle: bool | Order
    rows: int
    loaded: Places = dataclasses.field(default_factory=dict)
    _data: dict[Path, bytes] = dataclasses.field(default_factory=dict)

    def places(self, step: int) -> Places:
        """Returns the place of each source before a step."""
        return self.loaded | {
            _digest(path)[:5]: Place(self._data_of(path, part), part.number, given)
            for path, part, given in self.order.progress(step * self.rows)
        }

    def resumed(self, step: int, places: Places, *, compare: bool) -> Self:
        """Returns a copy whose sources are at these places at `step`, and whose other sources begin there.

        No places stand for a state of an earlier release. With `compare`, the sources' data is checked.
        """
        if not places:
            return dataclasses.replace(self, order=self.original, loaded={})
        if not compare and places == self.places(step):
            return self
        taken = {place.number for place in places.values()}
        unused = itertools.count(max(taken, default=0) + len(self.places(0)))

        def recall(path: Path, part: Part) -> tuple[int, int]:
            if (place := places.get(_digest(path)[:5])) is None:
                return next(unused) if part.number in taken else part.number, 0
            if compare and place.given and place.data != self._data_of(path, part):
                raise core.ArgumentError(
                    f"The source {path[-1]!r} has other data, or another shuffle, than when the state "
                    "was saved, so it cannot continue. To start it afresh, give it a new name."
                )
            return place.number, place.given

        order = self.original.resumed(step * self.rows, recall)
        return dataclasses.replace(self, order=order, loaded=places)

    def _data_of(self, path: Path, part: Part) -> bytes:
        names, source = tuple(name for name in path if isinstance(name, str)), part.source
        if names not in self._data:
            identity = None
            if not mixture_in(source):  # An inner mixture may change, and its sources are compared.
                shuffle = isinstance(self.shuffle, Order) and self.shuffle.identity(source)
                identity = len(source), content.with_sample(source), shuffle
            self._data[names] = _digest(identity)[:3]
        return self._data[names]


def _digest(value: object) -> bytes:
    return bytes.fromhex(core.digest(value))
