"""Several sources, interleaved by weight."""

import contextlib
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.core import content, nest, specs
from feedline.pipeline import _native
from feedline.pipeline.orders._order import Int64s, Order, groups
from feedline.pipeline.sources._concat import EndToEnd
from feedline.pipeline.sources._wrapper import Route, Wrapper

# Weights become integers that add up to about this, so that the order is exact and the same everywhere.
_RESOLUTION = 2**30


class Mixture(EndToEnd):
    """Interleaves several sources by weight, forever. Read it with `Loader(mixture, ..., epochs=None)`.

    Each source repeats independently, and is reshuffled for each of its epochs if the Loader shuffles. The
    sources are interleaved evenly, so any range of rows matches the weights to within a few rows.

    Only a Loader applies the weights, so `mixture[i]` and iteration, as in another library's DataLoader,
    raise an error. `read` takes indices into the concatenation of the sources, sorted by name.

    Args:
        sources: The sources, by name. Their batches must have the same structure, dtypes and shapes,
            which the constructor checks. Use `Map` to make them match.
        weights: Each source's share of the rows, by name. They need not add up to 1. None gives equal
            shares.

    Attributes:
        sources: The sources, sorted by name.
        weights: The weights, scaled to add up to 1.
    """

    def __init__(
        self, sources: Mapping[str, core.Source], weights: Mapping[str, float] | None = None
    ) -> None:
        if not isinstance(sources, Mapping) or not all(isinstance(name, str) for name in sources):
            raise core.ArgumentTypeError(f"Mixture takes a dict of named sources, not {sources!r}.")
        self.sources = {name: sources[name] for name in sorted(sources)}
        self.weights = _normalized(
            self.sources, dict.fromkeys(sources, 1) if weights is None else weights
        )
        super().__init__(*self.sources.values())
        for name, source in self.sources.items():
            if self.weights[name] and not len(source):
                raise core.ArgumentError(f"The source {name!r} is empty. Give it a weight of 0.")
        self._shares = [max(round(w * _RESOLUTION), int(w > 0)) for w in self.weights.values()]
        self._require_alike()

    @functools.cached_property
    def spec(self) -> Any:
        """What each leaf holds. A meaning is kept if all the sources with a weight agree on it."""
        mixed = zip(self.parts, self._shares, strict=True)
        return specs.common([core.spec_of(part) for part, share in mixed if share])

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the sources, their names and their weights."""
        sizes = [len(part) for part in self.parts]
        return self.fingerprint_of(
            lambda inner: (
                "mixture",
                [*self.sources],
                [*zip(sizes, inner, strict=True)],
                self._shares,
            )
        )

    def own_order(self, key: int, order_of: Callable[[core.IndexableSource, int], Order]) -> Order:
        """Returns the endless order that interleaves the sources by weight. The Loader calls it."""
        parts = zip(self.parts, self._shares, self._starts.tolist(), strict=False)
        return _MixedOrder(
            [
                _Part(share, start, len(part), order_of(part, _native.derive_key(key, number)))
                for number, (part, share, start) in enumerate(parts)
                if share
            ]
        )

    def names(self, indices: core.Indices) -> list[str]:
        """Returns the name of the source that each index belongs to. Pass a transform's `info.indices`."""
        parts = np.searchsorted(self._starts, core.as_indices(indices, len(self)), side="right") - 1
        names = list(self.sources)
        return [names[part] for part in parts.tolist()]

    def prefetch(self, indices: core.Indices) -> None:
        """Tells the sources that accept such hints that these indices will be read soon."""
        self._prefetch(indices)

    def join(self, routes: Sequence[Route], parts: Sequence[core.Batch]) -> core.Batch:
        """Combines the sources' batches into one, with the rows in the requested order."""
        try:
            return super().join(routes, parts)
        except core.ArgumentError as error:
            raise self._unlike([route.part for route in routes], error) from None

    def __repr__(self) -> str:
        return f"Mixture({', '.join(f'{name}={w:.3g}' for name, w in self.weights.items())})"

    def _require_alike(self) -> None:
        """Compares the sources' specs, so that a rarely read one cannot fail hours into a run."""
        mixed = [part for part, share in enumerate(self._shares) if share]
        stepped = [part for part in mixed if self.parts[part].read_step is not None]
        for parts in (stepped, [part for part in mixed if part not in stepped]):
            known = {}
            for part in parts if len(parts) > 1 else ():
                with contextlib.suppress(Exception):  # It is raised again when the rows are read.
                    known[part] = _spec_in_steps(self.parts[part])
            for pair in itertools.pairwise(known):
                try:
                    specs.common([known[part] for part in pair])
                except core.ArgumentError as error:
                    raise self._unlike(pair, error) from None

    def _unlike(self, parts: Sequence[int], error: Exception) -> core.ArgumentError:
        listed = ", ".join([*self.sources][part] for part in parts)
        return core.ArgumentError(
            f"The sources {listed} cannot be mixed. {error} Use Map to make their batches match."
        )


def _spec_in_steps(source: core.IndexableSource) -> Any:
    """Returns a source's spec, without its sizes if `read_step` may choose them for each step."""
    # Reading a user's source may open its files or advance its generators, so a copy is read.
    copy = None if all_declare_specs(source) else content.copy_of(source)
    with content.generators_kept():
        spec = core.spec_of(source if copy is None else copy)
    if source.read_step is None:
        return spec
    return nest.map_present(lambda leaf: leaf.replace(shape=[None] * len(leaf.shape)), spec)


def all_declare_specs(source: core.IndexableSource) -> bool:
    """Whether the source's spec is known without reading a user's own source."""
    if isinstance(source, Wrapper):
        return all(map(all_declare_specs, source.parts))
    return core.declares_spec(source)


def _normalized(names: Mapping[str, object], weights: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(weights, Mapping):
        raise core.ArgumentTypeError(
            f"weights must be a dict from each source's name to a number, not {weights!r}."
        )
    for name in (*weights, *names):
        if name not in names:
            hint = core.did_you_mean(name, names)
            raise core.UnknownNameError(
                f"There is a weight for {name!r}, but no such source. {hint}"
            )
        weight = weights.get(name)
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise core.ArgumentError(
                f"The weight of {name!r} must be a finite number, at least 0, not {weight!r}."
            )
    total = math.fsum(weights.values())
    if not total:
        raise core.ArgumentError(f"A Mixture needs a source with a weight above 0: {weights}.")
    return {name: float(weights[name]) / total for name in names}


class _Part(NamedTuple):
    """One source of a mixture. `start` is the mixture's index of its first row."""

    share: int
    start: int
    size: int
    order: Order


class _MixedOrder(Order):
    """The order of a mixture.

    The first source takes its share of the positions, evenly spread. The second takes its share of
    those that are left, and so on. So a position's source, and how many rows that source has given
    before it, follow from the position alone. Each lane is interleaved separately in this way.
    """

    def __init__(self, parts: list[_Part]) -> None:
        self._parts = parts
        self._shares = np.array([part.share for part in parts], np.int64)
        self.sharded = all(part.order.sharded for part in parts)
        self.sources = sum(part.order.sources for part in parts)
        self.lanes = max(part.order.lanes for part in parts)

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the mixture's index at each position."""
        result = np.empty_like(positions)
        for rows, own, part in self._dealt(positions):
            result[rows] = part.start + part.order.indices(own)
        return result

    def epochs(self, positions: Int64s, size: int) -> Int64s:
        """Returns the epoch that each position's source is in."""
        result = np.empty_like(positions)
        for rows, own, part in self._dealt(positions):
            result[rows] = part.order.epochs(own, part.size)
        return result

    def upcoming(self, positions: Int64s, stop: int | None) -> Int64s:
        """Returns one index in each of the next shards of every source that has rows here."""
        dealt = self._dealt(positions)
        return np.concatenate(
            [part.start + part.order.upcoming(own, None) for _, own, part in dealt]
        )

    def _dealt(self, positions: Int64s) -> Iterator[tuple[core.Array | slice, Int64s, _Part]]:
        """Yields for each source that has rows here: the rows, their positions in it, and the source."""
        if self.lanes == 1:
            parts, own = _native.deal(self._shares, positions)
        else:
            places, lanes = np.divmod(positions, self.lanes)
            parts, own = _native.deal(self._shares, places)
            own = own * self.lanes + lanes
        for part, rows in groups(parts):
            yield rows, own[rows], self._parts[part]
