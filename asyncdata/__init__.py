"""asyncio-native data loading: tf.data's operator model, without TensorFlow."""

from asyncdata._dataset.combining import choose_from, mix, zip
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.sources import from_arrays, from_items, from_iterable, from_source, range
from asyncdata._formats.csv import read_csv
from asyncdata._formats.example.encode import encode_example
from asyncdata._formats.example.features import FixedLenFeature, VarLenFeature
from asyncdata._formats.example.parse import parse_example
from asyncdata._formats.example.sequence import parse_sequence_example
from asyncdata._formats.files import list_files, read_files
from asyncdata._formats.jsonl import read_jsonl
from asyncdata._formats.parquet import read_parquet
from asyncdata._formats.text import read_text
from asyncdata._formats.tfds import read_tfds
from asyncdata._formats.tfds.config import InputContext, ReadConfig
from asyncdata._formats.tfds.splits import even_splits
from asyncdata._formats.tfrecord import read_tfrecord
from asyncdata._formats.tfrecord_writer import write_tfrecord
from asyncdata._formats.webdataset import read_webdataset
from asyncdata._runtime.call_spec import Retry
from asyncdata._runtime.checks import AUTOTUNE
from asyncdata._runtime.errors import (
    AsyncDataError,
    DataLossError,
    EndOfSequence,
    OverloadedError,
    RoundError,
    StateError,
    WorkerDiedError,
)
from asyncdata._runtime.node import INFINITE, UNKNOWN
from asyncdata._runtime.options import MapVectorizationOptions, OptimizationOptions, Options
from asyncdata._runtime.random_arguments import RandomUniform
from asyncdata._service.batcher import Batcher
from asyncdata._service.first_come import FirstComeFirstServedTaskRunner
from asyncdata._service.ray.distribute import distribute
from asyncdata._service.ray.serving import connect, serve
from asyncdata._service.round_robin import RoundRobinTaskRunner

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE",
    "UNKNOWN",
    "AsyncDataError",
    "Batcher",
    "DataLossError",
    "Dataset",
    "EndOfSequence",
    "FirstComeFirstServedTaskRunner",
    "FixedLenFeature",
    "InputContext",
    "MapVectorizationOptions",
    "OptimizationOptions",
    "Options",
    "OverloadedError",
    "RandomUniform",
    "ReadConfig",
    "Retry",
    "RoundError",
    "RoundRobinTaskRunner",
    "StateError",
    "VarLenFeature",
    "WorkerDiedError",
    "choose_from",
    "connect",
    "distribute",
    "encode_example",
    "even_splits",
    "from_arrays",
    "from_items",
    "from_iterable",
    "from_source",
    "list_files",
    "mix",
    "parse_example",
    "parse_sequence_example",
    "range",
    "read_csv",
    "read_files",
    "read_jsonl",
    "read_parquet",
    "read_text",
    "read_tfds",
    "read_tfrecord",
    "read_webdataset",
    "serve",
    "write_tfrecord",
    "zip",
]
