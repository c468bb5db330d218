"""A Source with a method for each thing that can be done with one."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Unpack, overload

import numpy as np

from feedline import core, formats, pipeline
from feedline.core import specs
from feedline.dataset._loader import DatasetLoader
from feedline.dataset._options import FramesOptions, LoaderOptions, MaterializeOptions, PackOptions


class Dataset(pipeline.Wrapper):
    """Rows with random access, which `feedline.load` returns. It is a Source.

    `data[i]` is one row. `data[a:b]`, `data[indices]` and `data[mask]` are Datasets, and
    `data.read(indices)` is a batch. `data.spec` describes the leaves. No method changes a Dataset.

    Examples:
        >>> data = Dataset(formats.ArraySource({"x": np.arange(6)}))
        >>> data[2:]
        Dataset of 4 rows
          x  int64
        >>> [batch["x"].tolist() for batch in data[2:].loader(3)]
        [[2, 3, 4], [5]]

    Attributes:
        source: The source that holds the rows, with its own attributes, such as a `DataSource`'s `info`.
    """

    def __init__(self, source: core.Source) -> None:
        super().__init__(source)
        self.source: Any = source

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Any: ...
    @overload
    def __getitem__(self, index: slice | core.Indices) -> "Dataset": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return self.parts[0][int(index)]
        if isinstance(index, str):
            raise core.ArgumentTypeError(
                f"A Dataset is indexed by rows, not by {index!r}. For one leaf, use "
                f"data.read(indices)[{index!r}] or data.map(lambda batch: batch[{index!r}])."
            )
        if isinstance(index, tuple):
            raise core.ArgumentTypeError(
                f"A Dataset has one axis, so it cannot take {index!r:.80}. Give several rows as a list."
            )
        if isinstance(index, slice | range):
            return Dataset(pipeline.Subset(self.source, index))
        index = np.asarray(index)
        if index.dtype.kind == "i":
            from_end = (-len(self) <= index) & (index < 0)
            index = np.where(from_end, index + np.int64(len(self)), index)
        elif index.dtype == bool:
            if np.shape(index) != (len(self),):
                raise core.ArgumentError(
                    f"A mask for {len(self):,} rows cannot have the shape {np.shape(index)}."
                )
            index = np.flatnonzero(index)
        return Dataset(pipeline.Subset(self.source, index))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.parts[0])

    def __getitems__(self, indices: core.Indices) -> list[Any]:
        return self.parts[0].__getitems__(indices)

    def map(
        self, fn: pipeline.TransformLike, *, version: str | int | None = None, rowwise: bool = False
    ) -> "Dataset":
        """Applies a transform to each batch when it is read. See `pipeline.Map`."""
        return Dataset(pipeline.Map(self.source, fn, version=version, rowwise=rowwise))

    def filter(
        self,
        fn: Callable[..., Any],
        *,
        version: str | int | None = None,
        **options: Unpack[pipeline.ScanOptions],
    ) -> "Dataset":
        """Keeps the rows for which a function of a batch gives true. See `pipeline.Filter`."""
        return Dataset(pipeline.Filter(self.source, fn, version=version, **options))

    def materialize(
        self, fn: pipeline.TransformLike | None = None, **options: Unpack[MaterializeOptions]
    ) -> "Dataset":
        """Applies a transform once, and stores the rows that it gives. See `pipeline.materialize`."""
        return Dataset(pipeline.materialize(self.source, fn, **options))

    def pack(self, length: int, **options: Unpack[PackOptions]) -> "Dataset":
        """Packs documents into rows of `length` tokens. See `pipeline.Packed`."""
        return Dataset(pipeline.Packed(self.source, length, **options))

    def frames(self, **options: Unpack[FramesOptions]) -> "Dataset":
        """Turns episodes into one row for each step. See `tfds_source.Frames`."""
        return Dataset(pipeline.Frames(self.source, **options))

    def statistics(
        self,
        names: str | Iterable[str],
        *,
        version: str | int | None = None,
        **options: Unpack[pipeline.ScanOptions],
    ) -> dict[str, pipeline.Statistics]:
        """Returns the mean, deviation and quantiles of these leaves. See `pipeline.statistics`."""
        return pipeline.statistics(self.source, names, version=version, **options)

    def loader(
        self, batch_size: int | None = None, **options: Unpack[LoaderOptions]
    ) -> DatasetLoader:
        """Returns a Loader of these rows. See `pipeline.Loader`.

        Two defaults follow the data. A mixture with no `stop` repeats forever, and another library's
        dataset, which may not be thread-safe, is read with no threads.
        """
        if pipeline.is_endless(self):
            options.setdefault("epochs", None)
        if not formats.is_thread_safe(self.source):
            options.setdefault("threads", 0)
        return DatasetLoader(self.source, batch_size, **options)

    def __repr__(self) -> str:
        rows = f"Dataset of {len(self):,} row{'s' * (len(self) != 1)}"
        return f"{rows}\n{textwrap.indent(specs.table(self.spec), '  ')}"
