"""TFRecord files of tf.Example or tf.SequenceExample, as a Source."""

import functools
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.core.specs import BOX_EDGES
from feedline.records._record_source import RecordSource, visit
from feedline.records.examples._infer import SchemaSurvey, mixed_types_error
from feedline.records.examples._parser import ExampleParser
from feedline.records.examples._schema import FeatureList, Fixed, Schema, Spec, Variable, leaf_spec
from feedline.records.files._patterns import Patterns

# Inference reads this much at most. A change to either would change the schemas of large datasets.
_MOST_SURVEYED_BYTES = 64 << 20
_MOST_SURVEYED_RECORDS = 100_000

_BYTES_PER_READ = 1 << 20

# If none of this many records parses, the files hold other messages.
_MOST_UNREADABLE = 64

_MEANINGS = {
    "image/encoded": "image",
    "image/object/mask": "mask",
    "image/segmentation/class/encoded": "mask",
    **{f"image/object/bbox/{edge}": "boxes" for edge in BOX_EDGES},
}


class ExampleSource(RecordSource):
    """A source of parsed `tf.Example` or `tf.SequenceExample` records from TFRecord files.

    A batch is a dict with the schema's keys. The files are not read until they are needed.

    Args:
        patterns: The files, plain or compressed: paths, folders, globs or URLs. See `expand`.
        schema: Maps the name of each feature to read to a `Fixed`, `Variable`, `SerializedTensor`
            or `FeatureList`. If None, it is inferred from up to 100,000 records or 64 MiB, spread
            over all files. A feature whose type varies in that sample is an error, and so is a
            later record that does not fit the inferred schema.
        string_objects: If false, strings are returned as `core.Strings`, which is much faster to
            build and to hash than an array of `bytes`.
        verify: Whether to verify each payload's checksum.
        index: The folder or URL that holds `feedline.index`, if it is not next to the files.
        allow_cut: Whether to read the complete records of a truncated file, with a warning, instead
            of raising an error. See `losses`.
        storage_options: Options for the fsspec driver of a URL, such as credentials or `{"anon":
            True}`.
    """

    lengths = functools.cached_property(core.lengths_by_reading)

    def __init__(
        self,
        patterns: Patterns,
        schema: Schema | None = None,
        *,
        string_objects: bool = True,
        verify: bool = True,
        index: storage.Path | None = None,
        allow_cut: bool = False,
        storage_options: storage.Options = None,
    ) -> None:
        super().__init__(
            patterns,
            verify=verify,
            index=index,
            allow_cut=allow_cut,
            storage_options=storage_options,
        )
        self._new_parser = functools.partial(ExampleParser, string_objects=bool(string_objects))
        self._parser = None if schema is None else self._new_parser(schema)
        self._lock = core.ForkSafeLock()

    @property
    def schema(self) -> Schema:
        """The schema that was given or inferred."""
        return dict(self._get_parser().schema)

    @property
    def recipe(self) -> Any:
        """The schema and a marker of each file's content, which decide whether a scan is reused."""
        return super().recipe, self.schema

    @functools.cached_property
    def spec(self) -> dict[str, core.Spec]:
        """The dtype and shape of each feature, from the schema. A single default is its `fill`.

        The standard keys of the Object Detection API and of DeepLab have their meanings.
        """
        spec = {key: leaf_spec(feature) for key, feature in self.schema.items()}
        known = {key: _MEANINGS[key] for key in _MEANINGS.keys() & spec.keys()}
        labelled = known if {*known.values()} - {"image"} else {}
        return spec | {key: spec[key].replace(meaning=meaning) for key, meaning in labelled.items()}

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Reads and parses the records at `indices`, and returns them as a batch."""
        return self._read_as_strings(indices, frozenset())

    def _read_as_strings(self, indices: core.Indices, as_strings: frozenset[str]) -> dict[str, Any]:
        parser, indices = self._get_parser()._with_strings(as_strings), np.asarray(indices)
        batch = parser._parse_visited(indices.size, functools.partial(visit, self, indices))
        return parser.parse(self.payloads(indices)) if batch is None else batch

    def schema_note(self) -> tuple[str, Any]:
        """Returns the key and the JSON value under which an index stores the inferred schema.

        `write_index` uses this. To get the schema itself, use `schema`.
        """
        return self._files.note("schema", self._described_schema)

    def _get_parser(self) -> ExampleParser:
        if self._parser is None:
            with self._lock:
                self._parser = self._parser or self._infer()
        return self._parser

    def _infer(self) -> ExampleParser:
        _, note = self.schema_note()
        try:
            schema = {key: _spec(*description) for key, *description in note["features"]}
            mixed = [str(reason) for *_, reason in note.get("left_out", [])]
            advice = (
                f"The schema was inferred from {note['rows']:,} of {len(self):,} records. "
                "Pass a schema, such as records.infer_schema(patterns), which reads them all."
            )
        except (ValueError, TypeError, LookupError) as error:
            raise core.DataError(
                f"The schema in the index of {self!r} is malformed ({error}). Delete that index."
            ) from error
        if mixed:
            raise mixed_types_error(mixed)
        return self._new_parser(schema, exhaustive=True, advice=advice)

    def _described_schema(self) -> dict[str, Any]:
        """Reads the sample one file after another, so that the cache need hold only one of them."""
        survey, (sample, sizes) = SchemaSurvey(), self._sample()
        files, _ = self._get_segments().locate(sample)
        cuts = np.flatnonzero(np.diff(files) | np.diff(np.cumsum(sizes) // _BYTES_PER_READ)) + 1
        with core.progress("Inferring the schema", len(sample), "records") as advance:
            for indices in np.split(sample, np.union1d(cuts, [_MOST_UNREADABLE])):
                if len(indices):
                    survey.add_readable(self.payloads, indices)
                    advance(len(indices))
                    if not survey.rows and indices[-1] >= sample[:_MOST_UNREADABLE][-1]:
                        survey.add(self.payloads(sample[:1]))  # Nothing parses, so this raises.
        features = [_described(*item) for item in survey.schema(drop_mixed=True).items()]
        mixed = {"left_out": left_out} if (left_out := survey.left_out()) else {}
        return {"rows": survey.rows, "features": features, **mixed}

    def _sample(self) -> tuple[core.Array, core.Array]:
        """Returns the indices to infer the schema from, sorted, and the size of each record."""
        order = _spread(len(self), _MOST_SURVEYED_RECORDS)
        sizes, done, total = [order[:0]], 0, 0
        while done < len(order) and total < _MOST_SURVEYED_BYTES:
            step = max(1, min(done, done * _BYTES_PER_READ // (total + 1)))
            sizes.append(self._files.sizes(*self._get_segments().locate(order[done : done + step])))
            done, total = done + step, total + int(sizes[-1].sum())
        rising = np.argsort(order[:done])
        return order[rising], np.concatenate(sizes)[rising]


def _described(key: str, spec: Spec) -> tuple[Any, ...]:
    step, name = (spec.step, spec.name) if isinstance(spec, FeatureList) else (spec, None)
    shape = step.shape if isinstance(step, Fixed) else None
    return key, step.dtype.name, shape, step is not spec, name


def _spec(
    dtype: str, shape: list[int] | None, listed: bool, name: str | None
) -> Fixed | Variable | FeatureList:
    step = Variable(dtype) if shape is None else Fixed(dtype, shape)
    return FeatureList(step, name) if listed else step


def _spread(size: int, most: int) -> core.Array:
    """Returns up to `most` distinct indices below `size`, of which every prefix is spread out."""
    count = min(size, most)
    evenly = np.arange(count) * size // max(count, 1)
    golden_ratio = np.uint64(0x9E3779B97F4A7C15)
    return evenly[np.argsort(np.arange(count, dtype=np.uint64) * golden_ratio)]
