"""Opens a dataset that Hugging Face's `save_to_disk` wrote, with its class names and its images."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.tfds_source import features as f
from feedline.tfds_source.converting._opening import Opened, Rows, as_jpeg_or_png
from feedline.tfds_source.writing._inference import tensor

# A feature, and what turns Arrow's Python value into one that it takes.
_Column: TypeAlias = tuple[f.Feature, Callable[[Any], Any]]


def open_splits(
    path: str, splits: Mapping[str, Any], columns: Iterable[str] | None = None, fill: Any = None
) -> Opened:
    """Opens each split. `fill` stands in for the nulls of whole columns, and not for those within a value."""
    described = next(iter(splits.values())).features
    names = [columns] if isinstance(columns, str) else list(columns or described)
    for split, dataset in splits.items():
        for name in names if columns else [*names, *dataset.features]:
            if name not in described:
                hint = core.did_you_mean(name, described)
                raise core.UnknownNameError(f"Not all splits have a column {name!r}. {hint}")
            if dataset.features.get(name) != described[name]:
                raise core.DataError(
                    f"Column {name!r} of {path} is {dataset.features.get(name)} in {split!r}, and "
                    f"{described[name]} in another split. Leave it out with columns=."
                )
    schema = described.arrow_schema
    translated = {name: _column(name, described[name], schema.field(name).type) for name in names}
    fills = fill if isinstance(fill, Mapping) else dict.fromkeys(names, fill)
    for name in fills.keys() - names:
        raise core.UnknownNameError(f"There is no column {name!r} to fill.")
    rows = {
        re.sub(r"[^\w-]", "_", split): Rows(
            [range(len(dataset))],
            functools.partial(
                _read, dataset.select_columns(names).with_format("arrow"), translated, fills
            ),
            functools.partial(_place, path, split),
        )
        for split, dataset in splits.items()
    }
    if len(rows) < len(splits):
        raise core.DataError(
            f"Some of the splits {[*splits]} would get the same name in TFDS. Rename them."
        )
    return Opened(f.FeaturesDict({name: each[0] for name, each in translated.items()}), rows)


def _place(path: str, split: str, row: int) -> str:
    return f"{path}: row {row} of {split!r}"


def _read(
    dataset: Any, columns: Mapping[str, _Column], fills: Mapping[str, Any], indices: core.Indices
) -> list[Any]:
    return [
        {
            name: fills[name]
            if row[name] is None and fills.get(name) is not None
            else convert(row[name])
            for name, (_, convert) in columns.items()
        }
        for row in dataset[[int(index) for index in indices]].to_pylist()
    ]


def _column(name: str, described: Any, kind: Any, listed: bool = False) -> _Column:
    """Translates a column of an Arrow type, which `described` may say more about. A null is refused."""
    feature, convert = _translated(name, described, getattr(kind, "storage_type", kind), listed)

    def present(value: Any) -> Any:
        if value is None:
            raise core.DamagedDataError(
                f"column {name!r} lacks a value. Pass fill=, or leave it out with columns=."
            )
        return convert(value)

    return feature, present


def _translated(name: str, described: Any, kind: Any, listed: bool) -> _Column:
    datasets = core.require("datasets", "Converting a Hugging Face dataset")
    types = core.require("pyarrow", "Converting a Hugging Face dataset").types
    if isinstance(described, datasets.ClassLabel):
        return f.ClassLabel(names=described.names), _same
    if types.is_struct(kind) and hasattr(described, "decode_example"):
        if isinstance(described, datasets.Image):
            return f.Image(), lambda value: as_jpeg_or_png(_file_content(value))
        return f.Text(), _file_content
    if types.is_struct(kind):
        children = described if isinstance(described, Mapping) else {}
        fields = {
            field.name: _column(
                f"{name}/{field.name}", children.get(field.name), field.type, listed
            )
            for field in kind
        }
        return (
            f.FeaturesDict({key: feature for key, (feature, _) in fields.items()}),
            lambda value: {key: convert(value[key]) for key, (_, convert) in fields.items()},
        )
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _list(name, described, kind, listed)
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return tensor((), np.dtype(kind.to_pandas_dtype())), _same
    if types.is_temporal(kind) or types.is_decimal(kind):
        return f.Text(), lambda value: getattr(value, "isoformat", value.__str__)()
    if "string" in str(kind) or "binary" in str(kind):
        return f.Text(), _same
    raise core.DataError(f"TFDS cannot store {name!r}, of {kind}. Leave it out with columns=.")


def _list(name: str, described: Any, kind: Any, listed: bool) -> _Column:
    inner = described[0] if isinstance(described, list) else getattr(described, "feature", None)
    item, convert = _column(name, inner, kind.value_type, listed=True)
    length = getattr(kind, "list_size", None)
    # TFDS stores an array of unknown length only outside sequences.
    if shape := getattr(described, "shape", None):  # Array2D and its like.
        feature: f.Feature = tensor(shape, item.dtype)
        if listed and shape[0] is None:
            feature = f.Sequence(tensor(shape[1:], item.dtype))
    elif type(item) is f.Tensor and None not in item.shape and not (listed and length is None):
        feature = tensor((length, *item.shape), item.dtype)
    else:
        feature = f.Sequence(item, length)
    return feature, lambda values: [*map(convert, values)]


def _same(value: Any) -> Any:
    return value


def _file_content(value: Mapping[str, Any]) -> Any:
    if value["bytes"] is None:
        raise core.DamagedDataError(
            f"the dataset holds the path {value['path']}, but not the file's bytes."
        )
    return value["bytes"]
