"""Several sources, interleaved by weight."""

import bisect
import contextlib
import functools
import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from feedline import core
from feedline.core import content, fingerprints, nest, specs
from feedline.pipeline.orders._mixed import Dealer, MixedOrder, Part, shares_of
from feedline.pipeline.orders._order import Order
from feedline.pipeline.sources._concat import EndToEnd
from feedline.pipeline.sources._wrapper import Route, Wrapper, with_inner

Weights: TypeAlias = Mapping[str, float] | Mapping[int, Mapping[str, float]]
Stop: TypeAlias = Literal["first", "last"] | None

_MOST_ROWS = 2**61


class Mixture(EndToEnd):
    """Interleaves several sources by weight. Unless it has a `stop`, its Loader needs `epochs=None`.

    Each source repeats independently, and is reshuffled for each of its epochs if the Loader shuffles. The
    sources are interleaved evenly, so any range of rows matches the weights to within a few rows.

    Only a Loader applies the weights, so `mixture[i]` and iteration, as in another library's DataLoader,
    raise an error. `read` takes indices into the concatenation of the sources, sorted by name.

    Args:
        sources: The sources, by name. Their batches must have the same structure, dtypes and shapes,
            which the constructor checks. Use `Map` to make them match.
        weights: Each source's share of the rows, by name. They need not add up to 1. None gives equal
            shares. For stages, give a dict of such dicts, by the row of the stream at which each begins.
        stop: Gives the mixture epochs. With `"first"`, an epoch ends before any source would repeat a
            row. With `"last"`, it ends once all have given every row, and the shorter ones repeat until
            then. In the next epoch the stages start again, and the sources go on.

    Attributes:
        sources: The sources, sorted by name.
        weights: The first stage's weights, scaled to add up to 1.
        epoch_size: The number of rows in an epoch, or None without a `stop`.
    """

    def __init__(
        self,
        sources: Mapping[str, core.Source],
        weights: Weights | None = None,
        *,
        stop: Stop = None,
    ) -> None:
        if not isinstance(sources, Mapping) or not all(isinstance(name, str) for name in sources):
            raise core.ArgumentTypeError(f"Mixture takes a dict of named sources, not {sources!r}.")
        self.sources = {name: sources[name] for name in sorted(sources)}
        core.check_choice("stop", stop, [None, "first", "last"])
        stages = _stages(self.sources, dict.fromkeys(sources, 1) if weights is None else weights)
        self.weights, self.stop = stages[0], stop
        super().__init__(*self.sources.values())
        self._stages = {start: shares_of(each.values()) for start, each in stages.items()}
        self._mixed = np.flatnonzero(np.any([*self._stages.values()], axis=0)).tolist()
        for part in self._mixed:
            if not len(self.parts[part]):
                name = [*self.sources][part]
                raise core.ArgumentError(f"The source {name!r} is empty. Give it a weight of 0.")
        self._require_alike()
        self.epoch_size = self._end() if stop else None

    @functools.cached_property
    def spec(self) -> Any:
        """What each leaf holds. A meaning is kept if all the sources with a weight agree on it."""
        return specs.common([core.spec_of(self.parts[part]) for part in self._mixed])

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies the sources, their names and their weights."""
        sizes = [len(part) for part in self.parts]
        first, *later = self._stages.items()
        own = self.fingerprint_of(
            lambda inner: ("mixture", [*self.sources], [*zip(sizes, inner, strict=True)], first[1])
        )
        return fingerprints.extended(own, later, self.stop) if later or self.stop else own

    def own_order(self, key: int, order_of: Callable[[core.IndexableSource, int], Order]) -> Order:
        """Returns the order that interleaves the sources by weight. The Loader calls it."""
        every = enumerate(zip(self.sources, self.parts, self._starts.tolist(), strict=False))
        parts = [
            Part((name,), part, start, number, functools.partial(order_of, part))
            for number, (name, part, start) in every
        ]
        return MixedOrder([parts[n] for n in self._mixed], self._dealer(self.epoch_size), key)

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

    def _dealer(self, period: int | None = None) -> Dealer:
        stages = {start: [each[n] for n in self._mixed] for start, each in self._stages.items()}
        return Dealer(stages, period)

    def _end(self) -> int:
        """Returns the number of rows after which the mixture stops."""
        counts, sizes = self._dealer().counts, np.diff(self._starts)[self._mixed]

        def ends_at(row: int) -> bool:
            if self.stop == "first":
                return bool((counts(row + 1) > sizes).any())
            return bool((counts(row) >= sizes).all())

        if (end := bisect.bisect_left(range(_MOST_ROWS), True, key=ends_at)) == _MOST_ROWS:
            raise core.ArgumentError(
                "With stop='last' this mixture never ends, because a source's weight becomes 0 before "
                "it has given all of its rows."
            )
        return end

    def _require_alike(self) -> None:
        """Compares the sources' specs, so that a rarely read one cannot fail hours into a run."""
        stepped = [part for part in self._mixed if self.parts[part].read_step is not None]
        for parts in (stepped, [part for part in self._mixed if part not in stepped]):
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
    return all(isinstance(x, Wrapper) or core.declares_spec(x) for x in with_inner(source))


def _stages(names: Mapping[str, object], weights: Any) -> dict[int, dict[str, float]]:
    """Returns each stage's weights by its first row, in order."""
    if not (isinstance(weights, Mapping) and any(isinstance(w, Mapping) for w in weights.values())):
        return {0: _normalized(names, weights)}
    starts = sorted(core.as_integer("A stage's first row", row, 0, _MOST_ROWS) for row in weights)
    if starts[0]:
        raise core.ArgumentError(f"The first stage must begin at row 0, not at {starts[0]}.")
    return {start: _normalized(names, weights[start]) for start in starts}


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


def mixture_in(source: core.Source) -> Mixture | None:
    """Returns the Mixture whose order a source has, if there is one."""
    owner = getattr(core.as_source(source).own_order, "__self__", None)
    return owner if isinstance(owner, Mixture) else None


def is_endless(source: core.Source) -> bool:
    """Whether a source has an order of its own that never ends."""
    mixture = mixture_in(source)
    return core.as_source(source).own_order is not None and not (mixture and mixture.stop)
