"""Any data in, any framework out."""

from feedline.adapters._adapt import adapt
from feedline.adapters._adapter import DataAdapter
from feedline.adapters._class_weight import make_class_weight_map_fn
from feedline.adapters._passes import BatchIterator
from feedline.adapters.inputs._image_folder import ImageFolder
from feedline.adapters.inputs._sources import ArraySource
from feedline.adapters.inputs._streams import ExhaustedError
from feedline.adapters.inputs._tf_dataset_adapter import TFDatasetAdapter
from feedline.adapters.inputs.tables._source import TableSource
from feedline.adapters.outputs._specs import ArraySpec, StepsSpec
from feedline.adapters.outputs._tf_examples import tf_examples

__all__ = [
    "ArraySource",
    "ArraySpec",
    "BatchIterator",
    "DataAdapter",
    "ExhaustedError",
    "ImageFolder",
    "StepsSpec",
    "TFDatasetAdapter",
    "TableSource",
    "adapt",
    "make_class_weight_map_fn",
    "tf_examples",
]
