"""Read and write prepared TensorFlow Datasets (TFDS) datasets, without TensorFlow.

`DataSource` reads one split of a dataset, and can be passed to a `Loader`. `Frames` turns a dataset
of RLDS episodes into one row for each step. `dataset_info` reads the metadata. `write_dataset`
writes a dataset from examples, and `convert_dataset` writes one from files. The classes that
describe an example are in `tfds_source.features`.
"""

from feedline.images import decode_image
from feedline.pipeline import Frames
from feedline.tfds_source import features
from feedline.tfds_source._contact_sheet import contact_sheet
from feedline.tfds_source._index import write_index
from feedline.tfds_source._input_formats import FORMATS as FORMATS
from feedline.tfds_source._input_formats import FormatName as FormatName
from feedline.tfds_source._input_formats import PreparedDatasets as PreparedDatasets
from feedline.tfds_source._input_formats import RecordFormat as RecordFormat
from feedline.tfds_source._source import DataSource
from feedline.tfds_source._verify import verify_rows as verify_rows
from feedline.tfds_source._verify import verify_shards
from feedline.tfds_source.converting._convert import Conversion, convert_dataset
from feedline.tfds_source.metadata._catalog import dataset_info, find_datasets
from feedline.tfds_source.metadata._info import DatasetInfo, SplitInfo
from feedline.tfds_source.metadata._splits import Split as Split
from feedline.tfds_source.metadata._splits import even_splits
from feedline.tfds_source.writing._write import write_dataset

__all__ = [
    "Conversion",
    "DataSource",
    "DatasetInfo",
    "Frames",
    "SplitInfo",
    "contact_sheet",
    "convert_dataset",
    "dataset_info",
    "decode_image",
    "even_splits",
    "features",
    "find_datasets",
    "verify_shards",
    "write_dataset",
    "write_index",
]
