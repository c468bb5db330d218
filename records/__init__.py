"""TFRecord files and the tf.Example records in them: read, index and write."""

from feedline.core import as_dtype
from feedline.records import storage
from feedline.records._example_source import ExampleSource
from feedline.records._record_source import RecordSource
from feedline.records._summary import FileSummary, Summary, head, summarize
from feedline.records._write_index import write_index
from feedline.records.access._files import RecordFiles
from feedline.records.access._segments import Segment, Segments
from feedline.records.access._shards import check_count
from feedline.records.examples._encode import encode_example, encode_sequence_example
from feedline.records.examples._faults import ParseFault, Problem
from feedline.records.examples._infer import SchemaSurvey, infer_schema
from feedline.records.examples._outline import numbers_in, outlines
from feedline.records.examples._parser import ExampleParser
from feedline.records.examples._schema import FeatureList, Fixed, Schema, SerializedTensor, Variable
from feedline.records.files._extract import Extract
from feedline.records.files._framing import Payloads, Place, framed
from feedline.records.files._iterate import RecordIterator, iterate
from feedline.records.files._patterns import Patterns, expand
from feedline.records.files._verify import FileReport, verify
from feedline.records.files._writer import Writer

__all__ = [
    "ExampleParser",
    "ExampleSource",
    "Extract",
    "FeatureList",
    "FileReport",
    "FileSummary",
    "Fixed",
    "ParseFault",
    "Patterns",
    "Payloads",
    "Place",
    "Problem",
    "RecordFiles",
    "RecordIterator",
    "RecordSource",
    "Schema",
    "SchemaSurvey",
    "Segment",
    "Segments",
    "SerializedTensor",
    "Summary",
    "Variable",
    "Writer",
    "as_dtype",
    "check_count",
    "encode_example",
    "encode_sequence_example",
    "expand",
    "framed",
    "head",
    "infer_schema",
    "iterate",
    "numbers_in",
    "outlines",
    "storage",
    "summarize",
    "verify",
    "write_index",
]
