"""A Loader of every kind of source and order, written against the first release."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from feedline import core, records
from feedline.adapters import ArraySource, adapt
from feedline.core import nest
from feedline.pipeline import Loader, Map, Mixture, Subset, WindowShuffle, per_example
from feedline.tfds_source import DataSource
from feedline.wavenet_input import KeplerLightCurves, SyntheticTransits

STEP = 3


class _Plain:
    """A user's source with only the required methods."""

    def __len__(self) -> int:
        return 20

    def read(self, indices: core.Indices) -> dict[str, Any]:
        return {"id": np.array(indices, np.int64)}


class _Full(_Plain):
    """A user's source with the optional members too."""

    fingerprint, shard_sizes, rowwise = "mine", (7, 4, 9), True

    def lengths(self, indices: core.Indices) -> Any:
        return np.array(indices) % 5


class _Wrapper:
    """A user's wrapper, which overrides `read` and forwards every other attribute."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __len__(self) -> int:
        return len(self.inner)

    def read(self, indices: core.Indices) -> dict[str, Any]:
        return {"wrapped": self.inner.read(indices)}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


class _DerivedWrapper(_Wrapper, core.IndexableSource):
    pass


def loaders(folder: Path) -> dict[str, Callable[[], Any]]:
    """Returns a function that builds each Loader, by name. `folder` holds the files of `record.py`."""
    ids = np.arange(20)
    texts = [f"text {n}" for n in ids]

    def arrays() -> Any:
        return ArraySource({"id": ids})

    def dataset(split: str = "train") -> Any:
        return DataSource("tiny", split, folder, skip_decode=())

    def mixture() -> Any:
        return Mixture({"a": arrays(), "b": _Full(), "c": _Plain()}, {"a": 1, "b": 2, "c": 0.5})

    def curves(mode: str, **config: Any) -> Loader:
        return KeplerLightCurves(folder / "curves@*", mode, {"max_length": 8, **config}).build(2)

    sources: dict[str, Callable[[], Any]] = {
        "plain": _Plain,
        "full": _Full,
        "arrays": arrays,
        "texts": lambda: ArraySource(texts),
        "ragged": lambda: ArraySource(core.Ragged.from_row_lengths(np.arange(190), ids)),
        "sparse": lambda: ArraySource(core.Sparse(np.stack([ids, ids % 3], 1), ids, (20, 3))),
        "records": lambda: records.RecordSource(folder / "loose-*"),
        "examples": lambda: records.ExampleSource(folder / "loose-*"),
        "dataset": dataset,
        "slice of a dataset": lambda: dataset("train[10%:90%]"),
        "map": lambda: Map(ArraySource(texts), lambda batch: {"text": batch}),
        "range": lambda: Subset(ArraySource(texts), range(1, 20, 2)),
        "subset": lambda: Subset(Subset(arrays(), ids * 7 % 20), [9, 2, 5, 5, 11, 0, 3, 19, 1]),
        "subset of plain": lambda: Subset(_Plain(), slice(3, None)),
        "user's wrapper": lambda: _Wrapper(arrays()),
        "user's derived wrapper": lambda: _DerivedWrapper(arrays()),
    }
    orders: dict[str, dict[str, Any]] = {
        "in order": {},
        "shuffled": {"shuffle": True, "seed": 2**64 - 1, "epochs": 2},
        "endless": {"shuffle": True, "epochs": None},
        "dropped": {"shuffle": True, "epochs": None, "remainder": "drop"},
        "padded": {"shuffle": True, "epochs": 3, "remainder": "pad"},
        "windows": {"shuffle": WindowShuffle(2), "epochs": 2},
        "lanes": {"shuffle": WindowShuffle(1, lanes=2), "epochs": None},
        "row seeds": {"transform": per_example(lambda _, rng: rng.random()), "seed": 5},
    }

    def case(source: Callable[[], Any], size: int, **options: Any) -> Callable[[], Loader]:
        return lambda: Loader(source(), size, **options)

    return {
        **{name: case(source, 2, shuffle=True, epochs=2) for name, source in sources.items()},
        **{name: case(dataset, 6, **options) for name, options in orders.items()},
        "buckets": case(_Full, 3, shuffle=True, epochs=2, length_buckets=[1, 3]),
        "mixture": case(mixture, 4, shuffle=True, epochs=None),
        "mapped mixture": case(lambda: Map(mixture(), dict), 4, epochs=None),
        "wrapped mixture": case(lambda: _Wrapper(mixture()), 4, shuffle=True, epochs=None),
        "windows of a mixture": case(
            lambda: Mixture({"a": _Full(), "b": Subset(_Full(), ids[::-1])}),
            4,
            shuffle=WindowShuffle(2),
            epochs=None,
        ),
        "list": lambda: adapt([{"id": n} for n in range(20)], batch_size=2, shuffle=True).loader,
        "random windows": lambda: curves("train", random_window=True),
        "tiles": lambda: curves("eval", tile_windows=True, tile_overlap=2),
        "bucketed curves": lambda: curves("train", max_length=32, length_buckets=[14]),
        "transits": lambda: _ids_only(SyntheticTransits().build(2, seed=1)),
    }


def _ids_only(loader: Loader) -> Loader:
    """The last bit of a sine depends on the processor, so these curves are pinned by their ids."""
    source = Map(loader.source, lambda batch: batch["example_id"])
    return Loader(source, 2, seed=1, epochs=None)


def what_follows(loader: Loader) -> str:
    """Returns a digest of the next few batches."""
    leaves = (item for batch in itertools.islice(loader, 9) for item in nest.flatten(batch))
    return core.digest([(path, str(leaf.dtype), _as_text(leaf)) for path, leaf in leaves])


def _as_text(leaf: Any) -> str:
    if isinstance(leaf, core.Ragged):
        return repr(leaf.to_list())
    return repr((leaf.to_dense() if isinstance(leaf, core.Sparse) else leaf).tolist())
