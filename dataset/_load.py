"""The functions that make a Dataset."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Unpack, overload

from feedline import core, formats, pipeline, storage, tfds_source
from feedline.core import nest
from feedline.dataset._dataset import Dataset
from feedline.dataset._options import LoadOptions


@overload
def load(
    what: object,
    split: tfds_source.Split | None = None,
    *,
    format: tfds_source.FormatName | None = None,
    data_dir: storage.Path | None = None,
    storage_options: storage.Options = None,
    **options: Unpack[LoadOptions],
) -> Dataset: ...
@overload
def load(
    what: object,
    split: str | None = None,
    *,
    format: type[formats.Format],
    storage_options: storage.Options = None,
    **options: Any,
) -> Dataset: ...
def load(
    what: object,
    split: Any = None,
    *,
    format: str | type[formats.Format] | None = None,
    data_dir: storage.Path | None = None,
    storage_options: storage.Options = None,
    **options: Any,
) -> Dataset:
    """Opens data of any format.

    Examples:
        >>> load({"x": [1.5, 2.5], "y": [0, 1]}).read([1])["y"].tolist()
        [1]

    Args:
        what: The name of a prepared TFDS dataset. Or a folder, file, glob or URL, or a list of them.
            Or arrays, a data frame, a dataset of Hugging Face, PyTorch or Grain, or any Source.
        split: The split to open, or `"all"`. It is required if the data has several. A TFDS dataset also
            takes expressions such as `"train[:10%]"`.
        format: The name of a format, or your own subclass of `formats.Format`. The default is the
            format that recognizes the data.
        data_dir: The folder or URL that holds a TFDS dataset that is given by name. The default is
            `$TFDS_DATA_DIR`, or else `~/tensorflow_datasets`.
        storage_options: For URLs, fsspec's options, such as credentials or `{"anon": True}`.
        **options: The options of the format's source: `DataSource` for "tfds", `ExampleSource` for
            "records", `TableSource` for "tables", `TarSource` for "tar", `ImageFolder` for "images"
            and "audio", `LeRobotSource` for "lerobot", `TokenSource` for "tokens", and `ArraySource`
            for "memory".

    Raises:
        NotFoundError: There is no such file or dataset.
        ArgumentError: No format takes the data, or it has several splits and none is named.
    """
    if isinstance(what, Dataset):
        what = what.source
    given = formats.Input(what, data_dir, storage_options)
    return Dataset(formats.find(given, tfds_source.FORMATS, format).source(split, **options))


def mix(
    sources: Mapping[str, object],
    weights: Mapping[str, float] | Mapping[int, Mapping[str, float]] | None = None,
    *,
    stop: Literal["first", "last"] | None = None,
) -> Dataset:
    """Returns a mixture of datasets, in given proportions. See `pipeline.Mixture`.

    Args:
        sources: The datasets by name. Each may be anything that `load` takes.
        weights: The share of each, by name. For stages, a dict of such dicts by their first rows.
        stop: Ends each epoch when the first source ends, or the last. By default it never ends.
    """
    mixture = pipeline.Mixture(_by_name(sources, "mix"), weights, stop=stop)
    _require_same_classes(mixture)
    return Dataset(mixture)


def concat(sources: Iterable[object]) -> Dataset:
    """Returns the rows of several datasets, one dataset after another. See `pipeline.Concat`.

    Args:
        sources: The datasets, which must have the same leaves. Each may be anything that `load` takes.
    """
    if isinstance(sources, str | Mapping | core.Source) or not isinstance(sources, Iterable):
        raise core.ArgumentTypeError(
            f"concat takes a list of datasets, not a {type(sources).__name__}."
        )
    joined = pipeline.Concat([load(each).source for each in sources])
    _require_same_classes(joined)
    return Dataset(joined)


def zip(sources: Mapping[str, object]) -> Dataset:
    """Returns datasets of one length side by side, each under its name. See `pipeline.Zip`.

    Args:
        sources: The datasets by name. Each may be anything that `load` takes.
    """
    return Dataset(pipeline.Zip(_by_name(sources, "zip")))


def _require_same_classes(joined: pipeline.Wrapper) -> None:
    """Raises if a label stands for one class in one of the sources, and for another in another."""
    known: dict[tuple[str, int], str] = {}
    for part in filter(pipeline.all_declare_specs, joined.parts):
        for path, spec in nest.flatten(core.spec_of(part)):
            for label, name in enumerate(getattr(spec, "class_names", None) or ()):
                if (first := known.setdefault((path, label), name)) != name:
                    raise core.ArgumentError(
                        f"The label {label} in {path!r} is {first!r} in one dataset, and {name!r} in "
                        "another. Load folders of images with the same class_names=, or renumber "
                        f"the labels with map. To keep them, use pipeline.{type(joined).__name__}."
                    )


def _by_name(sources: Mapping[str, object], function: str) -> dict[str, core.Source]:
    if not isinstance(sources, Mapping):
        raise core.ArgumentTypeError(
            f"{function} takes a dict of datasets by name, not a {type(sources).__name__}."
        )
    return {name: load(each).source for name, each in sources.items()}
