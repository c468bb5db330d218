"""Read, index and write TFRecord files, and the `tf.Example` records in them.

`ExampleSource` gives random access to parsed records, and can be passed to a `Loader`. Its schema
maps feature names to `Fixed`, `Variable`, `SerializedTensor` or `FeatureList`. `RecordSource` gives
random access to unparsed records, `iterate` streams them, and `Writer` writes a file.
"""

from feedline.records._example_source import ExampleSource
from feedline.records._files_native import frame as frame
from feedline.records._record_source import RecordSource
from feedline.records._record_source import visit as visit
from feedline.records._summary import FileSummary, Summary, head, summarize
from feedline.records._write_index import write_index
from feedline.records.examples._encode import encode_columns as encode_columns
from feedline.records.examples._encode import encode_example, encode_sequence_example
from feedline.records.examples._faults import ParseFault as ParseFault
from feedline.records.examples._faults import Problem as Problem
from feedline.records.examples._infer import SchemaSurvey as SchemaSurvey
from feedline.records.examples._infer import infer_schema
from feedline.records.examples._outline import numbers_in as numbers_in
from feedline.records.examples._outline import outlines as outlines
from feedline.records.examples._parser import ExampleParser
from feedline.records.examples._schema import FeatureList, Fixed, Schema, SerializedTensor, Variable
from feedline.records.files._compression import starts_with_record as starts_with_record
from feedline.records.files._container import Extract as Extract
from feedline.records.files._container import TFRecord as TFRecord
from feedline.records.files._iterate import RecordIterator, iterate
from feedline.records.files._patterns import Patterns, expand
from feedline.records.files._patterns import may_be_shard as may_be_shard
from feedline.records.files._verify import FileReport, verify
from feedline.records.files._writer import Writer
from feedline.storage.indexed import Payloads as Payloads
from feedline.storage.indexed import Place as Place

__all__ = [
    "ExampleParser",
    "ExampleSource",
    "FeatureList",
    "FileReport",
    "FileSummary",
    "Fixed",
    "Patterns",
    "RecordIterator",
    "RecordSource",
    "Schema",
    "SerializedTensor",
    "Summary",
    "Variable",
    "Writer",
    "encode_example",
    "encode_sequence_example",
    "expand",
    "head",
    "infer_schema",
    "iterate",
    "summarize",
    "verify",
    "write_index",
]
