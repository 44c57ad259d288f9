"""The protobuf messages, declared at run time in a private pool so that TensorFlow's can coexist."""

from __future__ import annotations

from functools import cache
from types import SimpleNamespace
from typing import Any

LIST_FIELDS = {"bytes": "bytes_list", "float32": "float_list", "int64": "int64_list"}

# Fields are (name, type), numbered from 1. A star marks a repeated one, and a colon a map.
_MESSAGES = {
    "BytesList": [("value", "*bytes")],
    "FloatList": [("value", "*float")],
    "Int64List": [("value", "*int64")],
    "Feature": [("bytes_list", "BytesList"), ("float_list", "FloatList"), ("int64_list", "Int64List")],
    "Features": [("feature", ":Feature")],
    "Example": [("features", "Features")],
    "FeatureList": [("feature", "*Feature")],
    "FeatureLists": [("feature_list", ":FeatureList")],
    "SequenceExample": [("context", "Features"), ("feature_lists", "FeatureLists")],
    # Parsing joined messages merges them. These read many Examples, or Features, in one call.
    "MergedEntries": [("keys", "*bytes"), ("values", "*bytes")],
    "MergedFeatures": [("entries", "MergedEntries")],
    "MergedExamples": [("features", "MergedFeatures")],
    "MergedLists": [(name, "BytesList") for name in LIST_FIELDS.values()],
}  # fmt: skip


@cache
def messages() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="ad", syntax="proto3")
    for name, fields in _MESSAGES.items():
        _declare(file.message_type.add(name=name), fields)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    found = {name: pool.FindMessageTypeByName(f"ad.{name}") for name in _MESSAGES}
    return SimpleNamespace(**{n: message_factory.GetMessageClass(d) for n, d in found.items()})


def _declare(message: Any, fields: list[tuple[str, str]]) -> None:
    for number, (name, kind) in enumerate(fields, 1):
        field = message.field.add(name=name, number=number)
        field.label = field.LABEL_REPEATED if kind[0] in "*:" else field.LABEL_OPTIONAL
        if kind[0] == ":":
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _declare(entry, [("key", "string"), ("value", kind[1:])])
            kind = f"{message.name}.{entry.name}"
        kind = kind.lstrip("*")
        if kind.islower():
            field.type = getattr(field, f"TYPE_{kind.upper()}")
        else:
            field.type, field.type_name = field.TYPE_MESSAGE, f".ad.{kind}"
        if message.name == "Feature":
            field.oneof_index = 0
    if message.name == "Feature":
        message.oneof_decl.add(name="kind")
