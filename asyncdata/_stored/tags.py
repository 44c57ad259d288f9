"""The stable names under which our own classes and functions are stored.

A tag never changes, wherever its object moves. A public name is its own tag.
"""

from __future__ import annotations

import importlib
import sys
from dataclasses import MISSING, fields
from typing import Any

# The tags of each module. For an object that has been renamed, write "Tag=NewName".
_TAGS = {
    "_base.errors": "Failure ForkedError UnclearFileError",
    "_base.pickling": "rebuild_error",
    "_elements.collate": "collate",
    "_elements.padding": "Padding",
    "_elements.tables": "TableRows",
    "_formats.blocks.node": "ReadBlocks",
    "_formats.csv": "Csv",
    "_formats.custom": "Custom",
    "_formats.example.layouts": "LayoutReader",
    "_formats.example.parse": "ExampleParser",
    "_formats.example.sequence": "SequenceExampleParser",
    "_formats.files": "FileList Listing _Loader",
    "_formats.images.decoder": "ImageDecoder",
    "_formats.images.folder": "ImageFolder",
    "_formats.jsonl": "JsonLines",
    "_formats.parquet": "Parquet",
    "_formats.parquet.summary": "FooterFormat",
    "_formats.parquet.values": "_UnconvertibleError=UnconvertibleError",
    "_formats.records": "ReadRecords",
    "_formats.text": "Text",
    "_formats.tfds.config": "Default",
    "_formats.tfds.directory": "DatasetNotFoundError",
    "_formats.tfds.features": "Decoder Leaf Undecoded",
    "_formats.tfds.pieces": "Piece PieceReader",
    "_formats.tfds.splits": "EvenSplit",
    "_formats.tfrecord": "TFRecord",
    "_formats.webdataset": "WebDataset at_first_dot",
    "_ops.assert_cardinality": "AssertCardinality",
    "_ops.background": "Background",
    "_ops.batch": "Batch _indices_of_batch",
    "_ops.batch_by_size": "BatchBySize Sizes",
    "_ops.cache": "Cache",
    "_ops.cache.disk": "DiskStore",
    "_ops.cache.memory": "MemoryStore",
    "_ops.choose": "ChooseFrom Mix",
    "_ops.concatenate": "Concatenate _Joined",
    "_ops.devices": "ToJax ToTorch",
    "_ops.enumerate": "Enumerate",
    "_ops.filter": "Filter RandomFilter",
    "_ops.global_shuffle": "Permute",
    "_ops.group": "Buckets Group PadBucket",
    "_ops.ignore_errors": "IgnoreErrors",
    "_ops.indexed": "Arrays Gather Indices Items Range",
    "_ops.interleave.node": "Interleave",
    "_ops.iterable": "FromIterable",
    "_ops.keyed": "Keyed",
    "_ops.lanes.node": "Lanes",
    "_ops.map": "Map",
    "_ops.mix.node": "SourceMix",
    "_ops.mix.sized": "Sized",
    "_ops.noop": "NoOp",
    "_ops.pack.node": "Pack",
    "_ops.pad_to": "PadTo",
    "_ops.partition": "PartIndices",
    "_ops.prefetch": "Prefetch",
    "_ops.reindex": "Reindex linear",
    "_ops.repeat": "Repeat",
    "_ops.rewritten.fused": "Rejected",
    "_ops.rewritten.vectorized": "Mapped",
    "_ops.rollout.node": "Rollout",
    "_ops.sample": "Sample",
    "_ops.scan": "Scan",
    "_ops.shard": "Shard",
    "_ops.shuffle": "Shuffle",
    "_ops.skip": "Skip",
    "_ops.split": "Split",
    "_ops.take": "Take",
    "_ops.take_while": "Conditions TakeWhile",
    "_ops.throttle": "Throttle",
    "_ops.transform": "Transform",
    "_ops.unbatch": "Unbatch",
    "_ops.unique": "Unique",
    "_ops.window": "Window",
    "_ops.zip": "Zip",
    "_plan.call_spec": "CallSpec",
    "_plan.node": "Uncounted",
    "_plan.process_pool": "pool_with_key",
    "_plan.random_arguments": "RandomGenerator RandomPredicate Reseeding",
    "_plan.randomness": "Seed",
    "_runtime.stats": "StageStats Stats",
    "_service.ray.distribute": "Distributed",
    "_service.ray.serving": "Connection",
    "_stages.open_failures": "reissued",
    "_storage.requests": "BusyError RangeRefusedError",
    "_storage.stores": "Storage",
    "_stored.tags": "from_fields",
    "_stored.version1": "DescribedStage",
}
_LOCATIONS = {
    entry.partition("=")[0]: (f"asyncdata.{module}", entry.rpartition("=")[2])
    for module, entries in _TAGS.items()
    for entry in entries.split()
}
_TAG_AT = {location: tag for tag, location in _LOCATIONS.items()}


def tag_of(value: Any) -> str | None:
    """For a class or a function."""
    module, name = value.__module__ or "", value.__qualname__
    if module.startswith("asyncdata.") and name in sys.modules["asyncdata"].__all__:
        return str(name)
    return _TAG_AT.get((module, name))


def _stored_object(tag: str) -> Any:
    module, name = _LOCATIONS.get(tag, ("asyncdata", tag))
    return getattr(importlib.import_module(module), name)


_stored_object.__module__ = "asyncdata"  # So that pickles do not name this module.
by_tag = _stored_object


def from_fields(kind: Any, values: dict[str, Any]) -> Any:
    """Makes a dataclass or a named tuple. A field that was added since gets its default."""
    if issubclass(kind, tuple):
        return kind(**values)
    return with_fields(object.__new__(kind), values)


def with_fields(made: Any, values: dict[str, Any]) -> Any:
    for each in fields(made):
        if each.name in values:
            value = values[each.name]
        else:
            value = each.default if each.default_factory is MISSING else each.default_factory()
        object.__setattr__(made, each.name, value)
    return made
