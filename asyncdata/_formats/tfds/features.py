"""From a TFDS record to an example, as `features.json` describes it."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._base.extras import check_installed
from asyncdata._elements import nest
from asyncdata._formats.example.features import shaped
from asyncdata._formats.example.parse import ExampleParser
from asyncdata._formats.format import MAX_RECORD_BYTES
from asyncdata._formats.tfds.images import decode_image
from asyncdata._formats.tfds.older_features import in_present_form
from asyncdata._plan.call_spec import PureFunction

_DTYPES = frozenset(
    ["string", "bool", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


_parse = ExampleParser(None)


class Leaf:
    """A feature under `depth` sequences."""

    def __init__(
        self, key: str, depth: int, dtype: str, shape: tuple[int, ...], encoding: str
    ) -> None:
        self.key = key
        self.depth = depth
        self.dtype = dtype
        self.shape = shape
        self.encoding = encoding
        self.optional = False

    def read(self, stored: Mapping[str, Any]) -> Any:
        dynamic = self.encoding in ("bytes", "zlib") and self.shape.count(-1) > 1
        key = f"{self.key}/value" if dynamic else self.key
        values = self._values(stored, key)
        if not self.depth and self.optional and not len(values):
            return None
        if self.encoding == "none":
            steps = self._plain(values)
        elif self.encoding == "image":
            steps = self._stacked(
                [decode_image(each, self.dtype, self.shape[-1]) for each in values]
            )
        else:
            sizes = self._values(stored, f"{self.key}/shape") if dynamic else []
            shapes = (
                shaped(sizes, (len(values), len(self.shape)))
                if dynamic
                else [self.shape] * len(values)
            )
            steps = self._stacked(list(map(self._unpacked, values, shapes)))
        if not self.depth:
            [only] = steps
            return only
        for level in reversed(range(self.depth - 1)):
            ends = accumulate(stored.get(f"{key}/ragged_row_lengths_{level}", ()), initial=0)
            steps = [steps[start:stop] for start, stop in pairwise(ends)]
        return steps

    def _values(self, stored: Mapping[str, Any], key: str) -> Any:
        return stored.get(f"{key}/ragged_flat_values" if self.depth > 1 else key, [])

    def _plain(self, values: Any) -> Any:
        import numpy as np

        known = math.prod(size for size in self.shape if size >= 0)
        rest = len(values) // (known or 1)
        shape = [rest if size < 0 else size for size in self.shape]
        steps = rest if self.depth and -1 not in self.shape else 1
        if steps * math.prod(shape) != len(values):
            raise ValueError(f"it has {len(values)} values, for the shape {list(self.shape)}")
        values = (
            values if self.dtype == "string" else np.asarray(values).astype(self.dtype, copy=False)
        )
        return shaped(values, (steps, *shape))

    def _unpacked(self, data: bytes, shape: Any) -> Any:
        import numpy as np

        if self.encoding == "zlib":
            inflater = zlib.decompressobj()
            data = inflater.decompress(data, MAX_RECORD_BYTES)
            if not inflater.eof:
                raise ValueError("its zlib stream is cut off, or holds over 1 GiB")
        return np.frombuffer(bytearray(data), self.dtype).reshape(shape)

    def _stacked(self, steps: list[Any]) -> Any:
        import numpy as np

        if not self.depth or len({step.shape for step in steps}) > 1:
            return steps
        return (
            np.stack(steps)
            if steps
            else np.empty((0, *(max(n, 0) for n in self.shape)), self.dtype)
        )


class Undecoded:
    def __init__(self, key: str) -> None:
        self.key = key

    def read(self, stored: Mapping[str, Any]) -> Any:
        if self.key in stored:
            return stored[self.key]
        prefix = f"{self.key}/" if self.key else ""
        return {
            key.removeprefix(prefix): values
            for key, values in stored.items()
            if key.startswith(prefix)
        }


def _shape(spec: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(map(int, spec.get("shape", {}).get("dimensions", ())))


def plan(spec: Mapping[str, Any], decode: bool, key: str = "", depth: int = 0) -> Any:
    """A nest of readers in the form of an example."""

    def child(name: str) -> str:
        return f"{key}/{name}" if key else name

    def text(key: str, depth: int) -> Leaf:
        return Leaf(key, depth, "string", (), "none")

    match spec := in_present_form(spec):
        case {"featuresDict": group}:
            parts = group.get("features", {})
            return {name: plan(part, decode, child(name), depth) for name, part in parts.items()}
        case {"sequence": {"feature": inner}}:
            return plan(inner, decode, key, depth + 1)
        case {"translation": {"variableLanguagesPerExample": True}}:
            return {name: text(child(name), depth + 1) for name in ("language", "translation")}
        case {"translation": {"languages": languages}}:
            return {name: text(child(name), depth) for name in languages}
        case {"text": _}:
            return text(key, depth)
        case {"classLabel": _}:
            return Leaf(key, depth, "int64", (), "none")
        case {"boundingBox": _}:
            return Leaf(key, depth, "float32", (4,), "none")
        case {"tensor": {"dtype": dtype} as tensor} if dtype in _DTYPES:
            leaf = Leaf(key, depth, dtype, _shape(tensor), tensor.get("encoding", "none").lower())
            leaf.optional = bool(tensor.get("optional"))
            return leaf
        case {"image": _} if not decode:
            return text(key, depth)
        case {"image": image}:
            dtype, shape = image.get("dtype", "uint8"), _shape(image) or (-1, -1, -1)
            if dtype == "uint8" or shape[-1] == 1:  # Pillow reads 16-bit colour as 8-bit.
                check_installed("PIL", "image")
                return Leaf(key, depth, dtype, shape, "image")
    if not decode:
        return Undecoded(key)
    kind = str(spec.get("pythonClassName") or spec.get("type") or list(spec)).rpartition(".")[2]
    detail = spec.get("tensor") or spec.get("image") or {}
    kind += f" of {detail['dtype']}" if "dtype" in detail else ""
    raise ValueError(
        f"feature {key or 'root'!r} is of type {kind}, which cannot be decoded: pass decode=False"
    )


@dataclass(frozen=True)
class Decoder(PureFunction):
    __name__ = "decode"
    readers: Any

    @property
    def has_images(self) -> bool:
        return any(
            getattr(leaf, "encoding", "") == "image" for _, leaf in nest.leaves(self.readers)
        )

    def __call__(self, record: bytes) -> Any:
        return _read(self.readers, _parse(record))


def _read(readers: Any, stored: Mapping[str, Any]) -> Any:
    if isinstance(readers, dict):
        return {name: _read(part, stored) for name, part in readers.items()}
    try:
        return readers.read(stored)
    except (ValueError, TypeError, DataLossError, zlib.error) as error:
        raise DataLossError(
            f"feature {readers.key!r} does not fit features.json: {error}"
        ) from None
