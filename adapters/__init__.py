"""Reads arrays, tables, image folders and other libraries' datasets, and feeds them to any framework.

`adapt` takes your data and returns a `DataAdapter`, whose methods give the batches to NumPy, JAX,
PyTorch, TensorFlow, Keras or Ray. `ArraySource`, `ImageFolder` and `TableSource` are sources, which
you can also give to a `Loader` directly. A framework is imported only when you ask for its batches.
"""

from feedline.adapters._adapt import adapt
from feedline.adapters._adapter import DataAdapter
from feedline.adapters._class_weight import make_class_weight_map_fn
from feedline.adapters._passes import BatchIterator
from feedline.adapters.inputs._streams import ExhaustedError
from feedline.adapters.inputs._tf_dataset_adapter import TFDatasetAdapter
from feedline.adapters.outputs._tf_packing import StepsSpec as StepsSpec
from feedline.adapters.outputs._tf_packing import tf_examples as tf_examples
from feedline.formats._arrays import ArraySource
from feedline.formats._image_folder import AudioFolder, ImageFolder
from feedline.formats._tokens import TokenSource
from feedline.formats.lerobot._source import LeRobotSource
from feedline.formats.tables._source import TableSource
from feedline.formats.tar._source import TarSource

__all__ = [
    "ArraySource",
    "AudioFolder",
    "BatchIterator",
    "DataAdapter",
    "ExhaustedError",
    "ImageFolder",
    "LeRobotSource",
    "TFDatasetAdapter",
    "TableSource",
    "TarSource",
    "TokenSource",
    "adapt",
    "make_class_weight_map_fn",
]
