"""`pack`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.node import INFINITE, UNKNOWN, Cardinality, UnaryNode, plan_node
from asyncdata._runtime.padding import fitting
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage
from asyncdata._runtime.transformer import Transformer


@plan_node
class Pack(UnaryNode):
    kind = "pack"
    length: int
    padding_value: float
    split: bool

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.length, self.padding_value, self.split)

    def cardinality(self) -> Cardinality:
        count = self.input.cardinality()
        return count if count in (0, INFINITE) else UNKNOWN

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return PackStage(self, ctx, place)


class PackStage(Transformer):
    kept = ("pieces", "used")

    def __init__(self, node: Pack, ctx: Context, place: Place) -> None:
        super().__init__(node, ctx, place)
        self.pieces: list[Any] = []
        self.used = 0
        self._node = node
        self._documents = self._tokens = 0

    def _wanted(self, n: int) -> int:
        missing = n * self._node.length - self.used
        return max(1, min(missing * self._documents // (self._tokens or 1), self._documents, 256))

    def _feed(self, elements: list[Any]) -> None:
        length = self._node.length
        self._documents += len(elements)
        for element in elements:
            try:
                tokens = self._checked(element)
            except ValueError as error:
                self.reject(error)
                continue
            self._tokens += len(tokens)
            if not self._node.split and self.used + len(tokens) > length:
                self._flush()
            while len(piece := tokens[: length - self.used]):
                self.pieces.append(piece)
                self.used += len(piece)
                tokens = tokens[len(piece) :]
                if self.used == length:
                    self._flush()

    def _checked(self, element: Any) -> Any:
        import numpy as np

        tokens = np.asarray(element)
        if tokens.ndim != 1 or tokens.dtype.kind not in "biuf":
            found = f"shape {tokens.shape}" if tokens.ndim > 1 else type(element).__name__
            raise ValueError(f"pack takes lists or 1-D arrays of numbers, not {found}")
        if not self._node.split and len(tokens) > self._node.length:
            raise ValueError(
                f"a document of {len(tokens)} tokens does not fit in {self._node.length}: "
                "shorten it, or use split=True"
            )
        return tokens

    def _flush(self) -> None:
        if self.pieces:
            self.emit(self._row)
            self.pieces, self.used = [], 0

    def _row(self) -> dict[str, Any]:
        import numpy as np

        node, pieces, used = self._node, self.pieces, self.used
        lengths = np.array(list(map(len, pieces)), np.int32)
        tokens = np.concatenate(pieces)
        if tokens.dtype.kind == "f" and not any(piece.dtype.kind == "f" for piece in pieces):
            # NumPy makes floats of uint64 beside int64.
            tokens = np.concatenate(pieces, dtype=np.int64, casting="unsafe")
        segment_ids = np.arange(1, len(pieces) + 1, dtype=np.int32).repeat(lengths)
        starts = (lengths.cumsum(dtype=np.int32) - lengths).repeat(lengths)
        positions = np.arange(used, dtype=np.int32) - starts
        row = {"tokens": tokens, "segment_ids": segment_ids, "positions": positions}
        if used < node.length:
            self.meter.padded += node.length - used
            for name, values in row.items():
                row[name] = np.zeros(node.length, values.dtype)
                row[name][:used] = values
            row["tokens"][used:] = fitting(node.padding_value, tokens.dtype)
        return row
