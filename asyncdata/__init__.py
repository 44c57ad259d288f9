"""asyncio-native data loading: tf.data's operator model, without TensorFlow."""

from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.sources import from_arrays, from_items, from_iterable, from_source, range
from asyncdata._formats.example.encode import encode_example
from asyncdata._formats.example.features import FixedLenFeature, VarLenFeature
from asyncdata._formats.example.parse import parse_example
from asyncdata._formats.files import list_files
from asyncdata._formats.tfrecord import read_tfrecord
from asyncdata._formats.tfrecord_writer import write_tfrecord
from asyncdata._runtime.call_spec import Retry
from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.errors import AsyncDataError, DataLossError, StateError
from asyncdata._runtime.options import OptimizationOptions, Options

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "AsyncDataError",
    "DataLossError",
    "Dataset",
    "FixedLenFeature",
    "OptimizationOptions",
    "Options",
    "Retry",
    "StateError",
    "VarLenFeature",
    "encode_example",
    "from_arrays",
    "from_items",
    "from_iterable",
    "from_source",
    "list_files",
    "parse_example",
    "range",
    "read_tfrecord",
    "write_tfrecord",
]
