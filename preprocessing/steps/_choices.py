"""Steps that choose items from a sequence in each example. Several keys get the same choice."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from feedline import core
from feedline.pipeline import BatchInfo, draws
from feedline.preprocessing._rows import sequences
from feedline.preprocessing._step import Columns, KeyOrKeys, Step, as_keys, built_in

# Given the rows of the first key, returns a function that selects the chosen items from any key's values.
_Chooser: TypeAlias = Callable[[core.Ragged, Columns, BatchInfo], Callable[[Any], Any]]


def _choosing(
    choose: _Chooser, least: int, key: KeyOrKeys, inkey: KeyOrKeys, outkey: KeyOrKeys
) -> Step:
    sources, names = as_keys(inkey or key), as_keys(outkey or key)
    if len(names) == 1 and "{key}" in names[0]:
        names *= len(sources)
    if len(names) != len(sources):
        raise core.ArgumentError(f"There must be an outkey for each of {sources}, not {names}.")
    targets = tuple(
        name.replace("{key}", source) for name, source in zip(names, sources, strict=True)
    )

    def chosen(batch: Columns, info: BatchInfo) -> Columns:
        first, *others = leaves = [sequences(source, batch[source]) for source in sources]
        if not all(np.array_equal(first.row_splits, other.row_splits) for other in others):
            raise core.DataError(f"{sources} must have the same length in each row.")
        lengths = first.row_lengths()
        for row in np.flatnonzero(lengths < least)[:1]:
            raise core.DataError(
                f"{sources[0]!r} has {lengths[row]} items in row {row} (index {info.indices[row]}), but "
                f"{least} must be chosen. Use setdefault to fill empty rows first, or pass fewer_ok=True "
                "if n is a number."
            )
        take = choose(first, batch, info)
        return batch | {
            target: take(leaf.values) for target, leaf in zip(targets, leaves, strict=True)
        }

    return Step(sources, targets, chosen, is_random=True)


def one_of_each(rows: core.Ragged, info: BatchInfo) -> core.Array:
    """Returns the position in `rows.values` of a random item of each row. Ignore it for an empty row."""
    places: core.Array = rows.row_splits[:-1] + draws.integers(0, info.seeds) % np.maximum(
        rows.row_lengths(), 1
    )
    return places


@built_in
def choice(
    n: Literal["single"] | int | Sequence[int] = "single",
    key: KeyOrKeys = None,
    fewer_ok: bool = False,
    inkey: KeyOrKeys = None,
    outkey: KeyOrKeys = None,
) -> Step:
    """Chooses items at random from a sequence in each example, without repeats and in their original order.

    Args:
        n: "single" for one item, without the sequence axis. Otherwise the number of items, or
            `[least, most]` for a random number in that inclusive range.
        key: The key to read and to overwrite. With a list of keys, all get the same choice.
        fewer_ok: Whether a sequence may have fewer than `n` items. If false, that is an error.
        inkey: The key or keys to read, instead of `key`.
        outkey: The key or keys to write, instead of `key`. `{key}` in it is replaced by the input key.
    """
    if isinstance(n, str):
        core.check_choice("n", n, ["single"])

        def single(rows: core.Ragged, _: Columns, info: BatchInfo) -> Callable[[Any], Any]:
            places = one_of_each(rows, info)
            return lambda values: values[places]

        return _choosing(single, 1, key, inkey, outkey)
    bounds: Any = n if isinstance(n, list | tuple) and len(n) == 2 else (n, n)
    least = core.as_integer("n", bounds[0], 0, 2**31)
    most = core.as_integer("The greatest n", bounds[1], least, 2**31)

    def several(rows: core.Ragged, _: Columns, info: BatchInfo) -> Callable[[Any], Any]:
        lengths, seeds = rows.row_lengths(), info.seeds
        counts = np.minimum(least + draws.integers(1, seeds) % (most - least + 1), lengths)
        row = np.repeat(np.arange(len(rows)), lengths)
        place = np.arange(len(row)) - rows.row_splits[row]
        shuffled = np.lexsort((draws.integers(2, seeds[row] ^ place), row))
        places = np.sort(shuffled[place < counts[row]])

        def take(values: Any) -> Any:
            if isinstance(n, list | tuple) or fewer_ok or isinstance(values, core.Ragged):
                return core.Ragged.from_row_lengths(values[places], counts)
            return values[places].reshape(len(rows), least, *values.shape[1:])

        return take

    return _choosing(several, 0 if fewer_ok else least, key, inkey, outkey)


@built_in
def choice_no_replacement(
    key: KeyOrKeys = None, inkey: KeyOrKeys = None, outkey: KeyOrKeys = None
) -> Step:
    """Chooses one item from a sequence in each example, and a different item in each epoch.

    No item is repeated until all of the example's items have been chosen.

    Args:
        key: The key to read and to overwrite. With a list of keys, all get the same choice.
        inkey: The key or keys to read, instead of `key`.
        outkey: The key or keys to write, instead of `key`. `{key}` in it is replaced by the input key.
    """

    def in_turn(rows: core.Ragged, batch: Columns, info: BatchInfo) -> Callable[[Any], Any]:
        ids = np.asarray(batch.get("_id", info.indices))
        numbers = ids if ids.dtype.kind in "iu" else info.indices
        keys = draws.integers(info.seed, numbers.astype(np.int64))
        turns = zip(keys.tolist(), rows.row_lengths().tolist(), info.epochs.tolist(), strict=True)
        places = rows.row_splits[:-1] + [draws.permuted(*turn) for turn in turns]
        return lambda values: values[places]

    return _choosing(in_turn, 1, key, inkey, outkey)
