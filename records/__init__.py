"""TFRecord files and the tf.Example records in them: read, index and write."""

from feedline.records._encode import encode_example, encode_sequence_example
from feedline.records._example_source import ExampleSource
from feedline.records._files import RecordFiles
from feedline.records._framing import Payloads, Place
from feedline.records._infer import infer_schema
from feedline.records._iterate import RecordIterator, iterate
from feedline.records._parser import ExampleParser
from feedline.records._patterns import Path, Patterns, expand
from feedline.records._schema import FeatureList, Fixed, Schema, Variable, as_dtype
from feedline.records._segments import Segment, Segments
from feedline.records._verify import FileReport, verify
from feedline.records._writer import Writer

__all__ = [
    "ExampleParser",
    "ExampleSource",
    "FeatureList",
    "FileReport",
    "Fixed",
    "Path",
    "Patterns",
    "Payloads",
    "Place",
    "RecordFiles",
    "RecordIterator",
    "Schema",
    "Segment",
    "Segments",
    "Variable",
    "Writer",
    "as_dtype",
    "encode_example",
    "encode_sequence_example",
    "expand",
    "infer_schema",
    "iterate",
    "verify",
]
