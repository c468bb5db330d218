"""The keyword arguments that the front door passes on, so that an editor completes and checks them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from feedline import pipeline, records, storage


class LoadOptions(TypedDict, total=False):
    """The options of each format's source. A format refuses those of the others."""

    # TFDS datasets: see DataSource.
    skip_decode: str | Iterable[str] | None
    features: str | Iterable[str] | None
    file_format: str | None
    # Those, and TFRecord files: see ExampleSource. Tar shards take `index`, `allow_cut` and `columns`.
    verify: bool
    index: storage.Path | None
    allow_cut: bool
    schema: records.Schema | None
    string_objects: bool
    # Tables: see TableSource.
    columns: str | Iterable[str] | None
    fill: Any
    dtypes: Mapping[str, Any] | None
    separator: str | None
    decimal: Literal[".", ","] | None
    header: int | Sequence[str] | None
    encoding: str | None
    quote: str | None
    quoted: bool | None
    field: str | None
    skip_bad: bool
    path: storage.Path | None
    # Images and audio: see ImageFolder and AudioFolder.
    class_names: Iterable[str] | None
    annotations: bool | storage.Path
    length_rate: int | None
    # LeRobot, which also takes `features` and `path`: see LeRobotSource.
    tolerance: float
    # Token files: see TokenSource.
    dtype: Any
    bos: int | None
    eos: int | None
    # Arrays: see ArraySource.
    copy: bool


class LoaderOptions(TypedDict, total=False):
    """The options of `pipeline.Loader`."""

    global_batch_size: int | None
    max_tokens: int | None
    rows_multiple: int
    shuffle: bool | pipeline.Order
    seed: int
    epochs: int | None
    remainder: pipeline.Remainder
    transform: pipeline.TransformLike | None
    process: pipeline.Process | None
    threads: int | None
    workers: int
    prefetch: int | None
    prefetch_bytes: int
    skip_damaged: bool
    length_buckets: Sequence[int] | None
    pad: float | Mapping[str, Any] | None
    pad_side: Literal["right", "left"]


class AdapterOptions(TypedDict, total=False):
    """The options of `adapters.DataAdapter`."""

    class_weight: Mapping[Any, float] | None
    label_encoding: Literal["integer", "one_hot"] | None
    inputs: str | Sequence[str] | None
    targets: str | Sequence[str] | None
    weights: str | Sequence[str] | None
    ragged: str | Collection[str]
    pad: bool | int
    copy: bool
    strings: bool
    divided: bool


class MaterializeOptions(pipeline.ScanOptions, total=False):
    """The options of `pipeline.materialize`."""

    path: storage.Path | None
    version: str | int | None
    memory_limit: int


class PackOptions(pipeline.ScanOptions, total=False):
    """The options of `pipeline.Packed`."""

    key: str
    mode: Literal["fit", "split"]
    overlong: Literal["split", "truncate", "drop", "error"] | None
    max_documents: int | None
    per_document: Sequence[str]
    alongside: Sequence[str] | None
    shift: Literal["document", "row"] | None
    seed: int | None
    pad: float | Mapping[str, Any]


class FramesOptions(pipeline.ScanOptions, total=False):
    """The options of `tfds_source.Frames`."""

    episode_key: str | None
    episode: Callable[[dict[str, Any]], dict[str, Any]] | None
    where: Callable[[dict[str, Any]], Any] | None
    windows: Mapping[str, Iterable[int]] | None
    goal: Literal["uniform"] | None
    max_goal_distance: int | None
    version: str | int | None
    path: storage.Path | None
