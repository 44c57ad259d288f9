"""How a disk cache stores elements.

A block is the length of a JSON text (8 bytes, little-endian), that text, and binary parts. The text
is a list of elements. JSON's own values stand for themselves; any other is `{tag: details}`.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

from asyncdata._plan.node import Node
from asyncdata._stored.objects import dump_objects

_NATIVE = frozenset({type(None), bool, int, float, str})
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_BINARY: dict[str, Any] = {"bytes": bytes, "bytearray": bytearray}


class BlockEncoder:
    """Copies what it is given at once, since a later stage may change it."""

    def __init__(self, plan: Node) -> None:
        self._plan = plan
        self.count = 0
        self.nbytes = 0
        self._texts: list[str] = []
        self._parts: list[bytes] = []
        self._offset = 0

    def add(self, elements: list[Any]) -> None:
        before = self._offset
        self._texts.append(json.dumps(self._list(elements), separators=(",", ":"))[1:-1])
        self.count += len(elements)
        self.nbytes += len(self._texts[-1]) + self._offset - before

    def parts(self) -> list[bytes]:
        text = f"[{','.join(self._texts)}]".encode()
        return [len(text).to_bytes(8, "little"), text, *self._parts]

    def _list(self, values: Any) -> list[Any]:
        if _NATIVE.issuperset(map(type, values)):
            return list(values)
        return list(map(self._value, values))

    def _binary(self, data: bytes) -> list[int]:
        self._parts.append(data)
        self._offset += len(data)
        return [self._offset - len(data), len(data)]

    def _value(self, value: Any) -> Any:
        import numpy as np

        kind = type(value)
        if kind in _NATIVE:
            return value
        if kind is list:
            return self._list(value)
        if kind is dict:
            return {"dict": [self._list(value), self._list(value.values())]}
        if kind in (tuple, set, frozenset):
            return {kind.__name__: self._list(value)}
        if kind in (bytes, bytearray):
            return {kind.__name__: self._binary(bytes(value))}
        if kind is complex:
            return {"complex": [value.real, value.imag]}
        is_array = kind in (np.ndarray, np.memmap)
        if (
            (is_array or isinstance(value, np.generic))
            and _is_raw(value.dtype)
            and not _ends_in_nul(value)
        ):
            dtype = self._value(np.lib.format.dtype_to_descr(value.dtype))
            details = [dtype, list(value.shape), self._binary(value.tobytes())[0]]
            return {"array" if is_array else "scalar": details}
        return {"pickle": self._binary(dump_objects(value, self._plan))}


def _is_raw(dtype: Any) -> bool:
    """Whether NumPy's description of the type gives the type back."""
    if dtype.names and not all(_is_raw(dtype[name].base) for name in dtype.names):
        return False
    return bool(dtype.itemsize) and not (dtype.hasobject or dtype.metadata) and dtype.isbuiltin != 2


def _ends_in_nul(value: Any) -> bool:
    """A NumPy string scalar loses that on its way through an array."""
    return isinstance(value, str | bytes) and value[-1:] in ("\0", b"\0")


def decode_block(block: bytes, unpickle: Callable[[bytes], Any]) -> list[Any]:
    import numpy as np

    start = 8 + int.from_bytes(block[:8], "little")
    parts = memoryview(block)[start:]

    def revive(tagged: dict[str, Any]) -> Any:
        [(tag, details)] = tagged.items()
        if tag == "dict":
            return dict(zip(*details, strict=True))
        if tag in ("array", "scalar"):
            descr, shape, offset = details
            dtype = np.lib.format.descr_to_dtype(descr)
            array = np.frombuffer(parts, dtype, math.prod(shape), offset).reshape(shape).copy()
            return array if tag == "array" else array[()]
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](details)
        if tag == "complex":
            return complex(*details)
        data = parts[details[0] : details[0] + details[1]]
        return _BINARY[tag](data) if tag in _BINARY else unpickle(bytes(data))

    elements: list[Any] = json.loads(block[8:start], object_hook=revive)
    return elements
