"""asyncio-native data loading: tf.data's operator model, without TensorFlow."""

import importlib as _importlib
import typing as _typing

from asyncdata._base.checks import AUTOTUNE
from asyncdata._base.errors import (
    AsyncDataError,
    DataLossError,
    EndOfSequence,
    OverloadedError,
    RoundError,
    StateError,
    WorkerDiedError,
)
from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.sources import from_arrays, from_items, from_iterable, from_source, range
from asyncdata._plan.call_spec import Retry
from asyncdata._plan.node import INFINITE, UNKNOWN
from asyncdata._plan.options import FileCache, MapVectorizationOptions, OptimizationOptions, Options
from asyncdata._plan.process_pool import ProcessPool
from asyncdata._plan.random_arguments import RandomUniform
from asyncdata._plan.rate_limit import RateLimit

# Readers, services and rarer functions load on first use, which keeps the import quick.
_LATE = {
    "choose_from": "_dataset.combining",
    "mix": "_dataset.combining",
    "zip": "_dataset.combining",
    "lanes": "_dataset.lanes",
    "read_csv": "_formats.csv",
    "read_records": "_formats.custom",
    "encode_example": "_formats.example.encode",
    "FixedLenFeature": "_formats.example.features",
    "VarLenFeature": "_formats.example.features",
    "parse_example": "_formats.example.parse",
    "parse_sequence_example": "_formats.example.sequence",
    "list_files": "_formats.files",
    "read_files": "_formats.files",
    "decode_image": "_formats.images.decoder",
    "image_folder": "_formats.images.folder",
    "read_jsonl": "_formats.jsonl",
    "read_parquet": "_formats.parquet",
    "read_text": "_formats.text",
    "read_tfds": "_formats.tfds",
    "InputContext": "_formats.tfds.config",
    "ReadConfig": "_formats.tfds.config",
    "even_splits": "_formats.tfds.splits",
    "read_tfrecord": "_formats.tfrecord",
    "write_tfrecord": "_formats.tfrecord_writer",
    "read_webdataset": "_formats.webdataset",
    "write_jsonl": "_jobs.writers",
    "write_parquet": "_jobs.writers",
    "write_webdataset": "_jobs.writers",
    "Batcher": "_service.batcher",
    "FirstComeFirstServedTaskRunner": "_service.first_come",
    "distribute": "_service.ray.distribute",
    "connect": "_service.ray.serving",
    "serve": "_service.ray.serving",
    "RoundRobinTaskRunner": "_service.round_robin",
    "_stored_object": "_stored.tags",  # Saved states name this, and nothing else of ours.
}

if _typing.TYPE_CHECKING:
    from asyncdata._dataset.combining import choose_from, mix, zip
    from asyncdata._dataset.lanes import lanes
    from asyncdata._formats.csv import read_csv
    from asyncdata._formats.custom import read_records
    from asyncdata._formats.example.encode import encode_example
    from asyncdata._formats.example.features import FixedLenFeature, VarLenFeature
    from asyncdata._formats.example.parse import parse_example
    from asyncdata._formats.example.sequence import parse_sequence_example
    from asyncdata._formats.files import list_files, read_files
    from asyncdata._formats.images.decoder import decode_image
    from asyncdata._formats.images.folder import image_folder
    from asyncdata._formats.jsonl import read_jsonl
    from asyncdata._formats.parquet import read_parquet
    from asyncdata._formats.text import read_text
    from asyncdata._formats.tfds import read_tfds
    from asyncdata._formats.tfds.config import InputContext, ReadConfig
    from asyncdata._formats.tfds.splits import even_splits
    from asyncdata._formats.tfrecord import read_tfrecord
    from asyncdata._formats.tfrecord_writer import write_tfrecord
    from asyncdata._formats.webdataset import read_webdataset
    from asyncdata._jobs.writers import write_jsonl, write_parquet, write_webdataset
    from asyncdata._service.batcher import Batcher
    from asyncdata._service.first_come import FirstComeFirstServedTaskRunner
    from asyncdata._service.ray.distribute import distribute
    from asyncdata._service.ray.serving import connect, serve
    from asyncdata._service.round_robin import RoundRobinTaskRunner
else:

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module 'asyncdata' has no attribute {name!r}")
        globals()[name] = found = getattr(
            _importlib.import_module(f"asyncdata.{_LATE[name]}"), name
        )
        return found

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__version__ = "0.2.0"

__all__ = [
    "AUTOTUNE",
    "INFINITE",
    "UNKNOWN",
    "AsyncDataError",
    "Batcher",
    "DataLossError",
    "Dataset",
    "EndOfSequence",
    "FileCache",
    "FirstComeFirstServedTaskRunner",
    "FixedLenFeature",
    "InputContext",
    "MapVectorizationOptions",
    "OptimizationOptions",
    "Options",
    "OverloadedError",
    "ProcessPool",
    "RandomUniform",
    "RateLimit",
    "ReadConfig",
    "Retry",
    "RoundError",
    "RoundRobinTaskRunner",
    "StateError",
    "VarLenFeature",
    "WorkerDiedError",
    "choose_from",
    "connect",
    "decode_image",
    "distribute",
    "encode_example",
    "even_splits",
    "from_arrays",
    "from_items",
    "from_iterable",
    "from_source",
    "image_folder",
    "lanes",
    "list_files",
    "mix",
    "parse_example",
    "parse_sequence_example",
    "range",
    "read_csv",
    "read_files",
    "read_jsonl",
    "read_parquet",
    "read_records",
    "read_text",
    "read_tfds",
    "read_tfrecord",
    "read_webdataset",
    "serve",
    "write_jsonl",
    "write_parquet",
    "write_tfrecord",
    "write_webdataset",
    "zip",
]
