"""A Loader of every kind of source, order and random step, by the release that added it."""

import importlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from feedline import core, pipeline, records
from feedline.adapters import ArraySource, ImageFolder, TableSource, adapt
from feedline.core import nest
from feedline.pipeline import Filter, Loader, Map, Mixture, Packed, Process, Subset, WindowShuffle
from feedline.preprocessing import FeatureSpace, preprocess
from feedline.tfds_source import DataSource, Frames
from feedline.wavenet_input import KeplerLightCurves, SyntheticTransits, TFRecordDataset

STEP = 3

_IDS = np.arange(20)

_IMAGE_STEPS = [
    "decode|random_crop(5)",
    "decode|flip_lr|resize(6)",
    "decode|inception_crop(6)",
    "decode_jpeg_and_inception_crop(6)",
    "decode|random_resized_crop(6)",
    "decode|resize(6)|randaug(2, 10)",
    "decode|resize(6)|random_zoom",
    "decode|resize(6)|random_brightness(0.2)",
    "decode|resize(6)|random_contrast(0.5, 1.5)",
    "decode|resize(6)|random_saturation(0.5, 1.5)",
    "decode|resize(6)|random_hue(0.2)",
    "decode|inception_crop(8)|flip_lr|value_range(0, 1)|random_crop(6)|random_brightness(0.1)",
]

_CHOICES = ["choice(key='tokens')", "choice(2, 'tokens', True)", "choice([1, 3], 'tokens')"]
_CHOICES += ["choice_no_replacement('tokens')", "choice([1, 3], 'tokens')|choice(key='tokens')"]

_PACKINGS: list[dict[str, Any]] = [
    {},
    {"seed": 7},
    {"mode": "split"},
    {"mode": "split", "seed": 7, "shift": "row"},
    {"shift": "document", "pad": -1, "alongside": []},
]


def loaders(folder: Path) -> dict[str, Callable[[], Any]]:
    """Returns a function that builds each Loader, by name. `folder` holds the files of `record.py`."""
    return _of_first_release(folder) | _of_second_release(folder)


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


def _of_first_release(folder: Path) -> dict[str, Callable[[], Any]]:
    texts = [f"text {n}" for n in _IDS]

    def arrays() -> Any:
        return ArraySource({"id": _IDS})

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
        "ragged": lambda: ArraySource(core.Ragged.from_row_lengths(np.arange(190), _IDS)),
        "sparse": lambda: ArraySource(core.Sparse(np.stack([_IDS, _IDS % 3], 1), _IDS, (20, 3))),
        "records": lambda: records.RecordSource(folder / "loose-*"),
        "examples": lambda: records.ExampleSource(folder / "loose-*"),
        "dataset": dataset,
        "slice of a dataset": lambda: dataset("train[10%:90%]"),
        "map": lambda: Map(ArraySource(texts), lambda batch: {"text": batch}),
        "range": lambda: Subset(ArraySource(texts), range(1, 20, 2)),
        "subset": lambda: Subset(Subset(arrays(), _IDS * 7 % 20), [9, 2, 5, 5, 11, 0, 3, 19, 1]),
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
        "row seeds": {"transform": pipeline.per_example(lambda _, rng: rng.random()), "seed": 5},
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
            lambda: Mixture({"a": _Full(), "b": Subset(_Full(), _IDS[::-1])}),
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


def documents() -> ArraySource:
    """Returns rows of 1 to 11 tokens, with a mask."""
    lengths = 1 + _IDS * 7 % 11
    tokens = np.arange(lengths.sum(), dtype=np.int32)
    leaves = {"tokens": tokens, "mask": tokens % 3 > 0}
    return ArraySource({k: core.Ragged.from_row_lengths(v, lengths) for k, v in leaves.items()})


def every_leaf() -> ArraySource:
    """Returns rows with each kind of leaf that `materialize` stores."""
    return ArraySource(
        {
            "pair": (_IDS.astype(np.uint8), np.stack([_IDS / 4, -_IDS], 1).astype(np.float32)),
            "text": [b"text %d" % n for n in _IDS],
            "tokens": core.Ragged.from_row_lengths(np.arange(190), _IDS),
            "sparse": core.Sparse(np.stack([_IDS, _IDS % 3], 1), _IDS, (20, 3)),
            "grid": core.object_array([np.full((1 + n % 2, 1 + n % 3), n) for n in _IDS]),
        }
    )


class _Declared(TFRecordDataset):
    stored_features = {"autoregressive_input": "flux", "conditioning_stack": ["mask", "time"]}  # noqa: RUF012


def _source_of(module: str, make: Callable[[Any], Any]) -> Any:
    """Returns the source of the dataset that `make` builds with another library."""
    loader = adapt(make(importlib.import_module(module)), batch_size=2).loader
    assert loader is not None
    return loader.source


def _shorter(episode: dict[str, Any]) -> dict[str, Any]:
    steps = episode["steps"]
    return {"steps": {"front": steps["image"][1:], "action": np.diff(steps["action"], axis=0)}}


def _of_second_release(folder: Path) -> dict[str, Callable[[], Any]]:
    def photos() -> Any:
        return ImageFolder(folder / "photos")

    def table(name: str = "table.csv", **options: Any) -> Any:
        return TableSource(folder / name, **options)

    def stored() -> Any:
        return pipeline.Materialized(folder / "materialized")

    def dataset() -> Any:
        return DataSource("tiny", "train", folder)

    def odd(source: Any) -> Any:
        return Filter(source, lambda batch: batch["label"] == 1, version="1")

    def frames(**options: Any) -> Any:
        return Frames(DataSource("robot", "train", folder), **options)

    def captions() -> Any:
        texts = [[f"a cat {n}", f"the dog {n}", "a bird"][: 1 + n % 3] for n in _IDS]
        values = core.object_array([text.encode() for row in texts for text in row])
        return ArraySource({"texts": core.Ragged.from_row_lengths(values, [*map(len, texts)])})

    def packed_mixture() -> Any:
        return Mixture({"a": Packed(documents(), 8), "b": Packed(documents(), 8, seed=1)})

    rows = [{"id": n} for n in _IDS]
    columns = {"id": _IDS, "text": [f"text {n}" for n in _IDS], "list": [[n] * n for n in _IDS]}
    windows = {"image": range(-1, 1), "action": range(3)}
    sources: dict[str, Callable[[], Any]] = {
        "image folder": photos,
        "image folder with class_names": lambda: ImageFolder(
            folder / "photos", class_names=["dog", "bird", "cat"]
        ),
        "CSV": table,
        "CSV with options": lambda: table(columns=["price", "id"], dtypes={"id": "int16"}),
        "JSON Lines": lambda: table("table.jsonl", fill=0),
        "Parquet": lambda: table("table.parquet"),
        "Arrow": lambda: table("table.arrow"),
        "Hugging Face": lambda: _source_of("datasets", lambda hf: hf.Dataset.from_dict(columns)),
        "PyTorch": lambda: _source_of("torch.utils.data", lambda data: data.Subset(rows, _IDS)),
        "Grain": lambda: _source_of("grain", lambda grain: grain.MapDataset.source(rows)),
        "versioned map": lambda: Map(documents(), dict, version="1"),
        "filter": lambda: odd(dataset()),
        "filter of a subset of images": lambda: odd(Subset(photos(), range(1, 12))),
        "materialized folder": lambda: Map(stored(), without_grid),
        "materialize": lambda: pipeline.materialize(every_leaf(), without_grid, version="1"),
        "packed folder": lambda: Packed(stored(), 16, alongside=[]),
        "frames": frames,
        "frames with windows and goals": lambda: frames(windows=windows, goal="uniform"),
        "frames with near goals": lambda: frames(goal="uniform", max_goal_distance=2),
        "converted frames": lambda: frames(
            episode=_shorter, where=lambda episode: len(episode["steps"]["action"]) > 2, version=1
        ),
    }

    def case(source: Callable[[], Any], size: int = 2, **options: Any) -> Callable[[], Loader]:
        defaults: dict[str, Any] = {"shuffle": True, "seed": 11, "epochs": None}
        return lambda: Loader(source(), size, **defaults | options)

    def steps(source: Callable[[], Any], *texts: Any) -> Callable[[], Loader]:
        return lambda: case(source, 4, transform=preprocess(*texts))()

    def packed(options: dict[str, Any]) -> Callable[[], Loader]:
        return case(lambda: Packed(documents(), 8, **options))

    def drawn(batch: Any, info: Any) -> Any:
        return batch | {"seeds": info.seeds, "epochs": info.epochs}

    tokenize = f"tokenize(8, 'sticky', {str(folder / 'letters.model')!r}, inkey='texts')"
    return {
        **{name: case(source) for name, source in sources.items()},
        **{f"packed with {options}": packed(options) for options in _PACKINGS},
        **{text: steps(photos, text) for text in _IMAGE_STEPS},
        **{text: steps(documents, text) for text in _CHOICES},
        "tokenize": steps(captions, tokenize),
        "user's step": steps(photos, "decode|random_crop(5)", drawn, "flip_lr"),
        "steps on windows": steps(
            lambda: frames(windows=windows, goal="uniform"),
            "random_crop(3, key=['image', 'goal/image'])|flip_lr",
        ),
        "FeatureSpace": lambda: case(table, transform=FeatureSpace.load(folder / "space.keras"))(),
        "second of three hosts": case(dataset, process=Process(1, 3), transform=drawn),
        "skip_damaged": case(dataset, skip_damaged=True),
        "buckets of ragged rows": case(documents, 3, length_buckets=[4, 8]),
        "buckets in order": case(documents, 3, length_buckets=[4], shuffle=False, epochs=3),
        "windows of frames": case(frames, shuffle=WindowShuffle(1)),
        "windows of a filter": case(lambda: odd(dataset()), shuffle=WindowShuffle(2)),
        "mixture of packed rows": case(packed_mixture, 4, transform=drawn),
        "mixture of frames": case(
            lambda: Mixture({"a": frames(goal="uniform"), "b": frames(goal="uniform")}), 4
        ),
        "mixture of mixtures": case(
            lambda: Mixture(
                {"both": packed_mixture(), "c": Packed(documents(), 8, mode="split")},
                {"both": 9, "c": 1},
            ),
            4,
        ),
        "lanes of a mixture": case(
            lambda: Mixture({"a": dataset(), "b": odd(dataset())}, {"a": 3, "b": 1}),
            4,
            shuffle=WindowShuffle(1, lanes=2),
        ),
        "declared curves": lambda: _Declared(folder / "curves@*", "train").build(2, seed=3),
        "padded curves": lambda: KeplerLightCurves(
            folder / "curves@*", "eval", {"max_length": 4, "tile_windows": True}, use_tpu=True
        ).build(3),
    }


def without_grid(batch: dict[str, Any]) -> dict[str, Any]:
    """Drops the arrays of varying shape, whose text depends on NumPy's version."""
    return {name: leaf for name, leaf in batch.items() if name != "grid"}


def what_follows(loader: Loader) -> str:
    """Returns a digest of the next few batches."""
    leaves = (item for batch in itertools.islice(loader, 9) for item in nest.flatten(batch))
    return core.digest([(path, str(leaf.dtype), _as_text(leaf)) for path, leaf in leaves])


def _as_text(leaf: Any) -> str:
    if isinstance(leaf, core.Ragged):
        return repr(leaf.to_list())
    return repr((leaf.to_dense() if isinstance(leaf, core.Sparse) else leaf).tolist())
