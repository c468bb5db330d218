"""Works out the features of a dataset that has no features.json, from its first records."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from feedline import core, records
from feedline.tfds_source import features as f
from feedline.tfds_source.metadata._feature_reader import DEEPEST_NESTING, LabelNames, labels_stem

# The splits share these evenly. A change to either would change the features of large datasets.
_MOST_BYTES = 64 << 20
_MOST_RECORDS = 100_000


def infer_features(splits: Sequence[Sequence[str]], label_names: LabelNames) -> f.Feature | None:
    """Returns the features as they are stored, or None if there is no record to tell from.

    It samples every split, so that all splits give batches of the same form.

    Args:
        splits: The paths of each split's TFRecord shards.
        label_names: Integers that have a labels file become a `ClassLabel`.
    """
    survey = records.SchemaSurvey()
    for paths in splits:
        _add_first_records(survey, paths, len(splits))
    if not survey.rows:
        return None
    schema = survey.schema()
    tree: dict[str, Any] = {}
    for name, spec in schema.items():
        if isinstance(spec, records.Fixed | records.Variable):
            *outer, key = path = _path(name, schema)
            level = tree
            for each in outer:
                level = level.setdefault(each, {})
            names = label_names(labels_stem(path)) if spec.dtype.kind == "i" else None
            level[key] = _feature(spec, names)
    return f.FeaturesDict(tree)


def _add_first_records(survey: records.SchemaSurvey, paths: Sequence[str], shares: int) -> None:
    sample, places, size = [], [], 0
    for place, payload in _whole_records(paths):
        sample.append(payload)
        places.append(place)
        size += len(payload)
        if size * shares >= _MOST_BYTES or len(sample) * shares >= _MOST_RECORDS:
            break
    survey.add(records.Payloads.of(sample, places.__getitem__))


def _whole_records(paths: Sequence[str]) -> Iterator[tuple[records.Place, bytes]]:
    # People copy only some splits, and damage is reported when the record is asked for.
    with contextlib.suppress(core.NotFoundError):
        for path in paths:
            with contextlib.suppress(core.DamagedRecordError):
                payloads = records.iterate([path], skip_damaged=True)
                for number, payload in enumerate(payloads):
                    yield records.Place(path, number + payloads.skipped), payload


def _path(name: str, schema: records.Schema) -> tuple[str, ...]:
    """Undoes TFDS's joining of nested keys, unless a feature has the name of a dict around this one."""
    keys = tuple(name.split("/", DEEPEST_NESTING))
    taken = any("/".join(keys[:end]) in schema for end in range(1, len(keys)))
    return (name,) if taken else keys


def _feature(spec: records.Fixed | records.Variable, names: list[str] | None) -> f.Feature:
    shape = spec.shape if isinstance(spec, records.Fixed) else (None,)
    if not names:
        return f.Tensor(shape, spec.dtype)
    label = f.ClassLabel(names=names)
    return f.Sequence(label, *shape) if shape else label
