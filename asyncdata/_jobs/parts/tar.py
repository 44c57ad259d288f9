"""Writing WebDataset shards."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Mapping
from typing import Any, BinaryIO

from asyncdata._formats.webdataset import at_first_dot
from asyncdata._jobs.parts.base import Part
from asyncdata._jobs.parts.stream import StreamFormat, StreamPart
from asyncdata._storage.compression import Codec

_UNIT = tarfile.BLOCKSIZE
_LEAVES_FOLDER = re.compile(r"^[/\\]|(^|[/\\])\.\.([/\\]|$)")
_CONTROL = re.compile(r"[\x00-\x1f]")
_METADATA = re.compile(r"(^|/)(\._|PaxHeaders?(\.\w+)?/)[^/]*$")  # Readers may pass over these.


def _member_name(key: str, field: Any) -> str:
    if not isinstance(field, str):
        raise TypeError(f"sample {key!r} has the field {field!r}, but names must be strings")
    name = f"{key}.{field}"
    if field.startswith("__") and field.endswith("__"):
        reason = "readers keep such names for themselves"
    elif _LEAVES_FOLDER.search(name):
        reason = "its path leaves the folder"
    elif _CONTROL.search(name) or not _survives_encoding(name):
        reason = "its name has a control character or a lone surrogate"
    elif (found := at_first_dot(name)) is None or _METADATA.search(name):
        reason = f"readers pass over a member named {name!r}"
    elif found != (key, field):
        reason = (
            f"it would be read as field {found[1]!r} of sample {found[0]!r}. A key has no dot "
            "after its last slash, and a field is in lower case and has no slash"
        )
    else:
        return name
    raise ValueError(f"cannot write field {field!r} of sample {key!r}: {reason}")


def _survives_encoding(name: str) -> bool:
    try:
        return name.encode(errors="surrogateescape").decode(errors="surrogateescape") == name
    except UnicodeEncodeError:
        return False


def _member(key: str, field: Any, value: Any) -> tuple[bytes, ...]:
    header = tarfile.TarInfo(_member_name(key, field))  # It has no time and no owner.
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(
            f"field {field!r} of sample {key!r} must be bytes, not {type(value).__name__}: "
            "encode it first"
        )
    header.size = len(data := bytes(value))
    padding = bytes(-len(data) % _UNIT)
    return header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"), data, padding


class _TarPart(StreamPart):
    _last_key: str | None = None

    def _encode(self, element: Any) -> bytes:
        if not isinstance(element, Mapping):
            raise TypeError(f"a sample must be a dict, not {type(element).__name__}")
        fields = dict(element)
        if "__key__" not in fields:
            raise ValueError('a sample needs the field "__key__", which names its members')
        if not isinstance(key := fields.pop("__key__"), str):
            raise TypeError(f'the field "__key__" must be a str, not {type(key).__name__}')
        if not fields:
            raise ValueError(f'sample {key!r} has no field besides "__key__"')
        if key == self._last_key:
            raise ValueError(
                f'sample {key!r} has the "__key__" of the one before it, so readers would join them'
            )
        data = b"".join([piece for each in fields.items() for piece in _member(key, *each)])
        self._last_key = key
        return data

    def finish(self) -> None:
        self._write(bytes(2 * _UNIT), 0)
        super().finish()


class TarFormat(StreamFormat):
    def __init__(self, compression: Codec | None = None) -> None:
        super().__init__("tar", compression)

    def open(self, file: BinaryIO) -> Part:
        return _TarPart(file, self.compression)
