"""`pack`."""

from __future__ import annotations

from typing import Any

from asyncdata._elements import arrays
from asyncdata._elements.collate import field_name
from asyncdata._elements.padding import padded_arrays
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.node import INFINITE, UNKNOWN, Cardinality, plan_node
from asyncdata._stages.reshaping import ReshapingStage
from asyncdata._stages.stage import runs

_FIELD = "['tokens']"


@plan_node
class Pack(UnaryNode):
    kind = "pack"
    length: int
    padding_value: float
    split: bool

    def cardinality(self) -> Cardinality:
        count = self.input.cardinality()
        return count if count in (0, INFINITE) else UNKNOWN


@runs(Pack)
class PackStage(ReshapingStage[Pack]):
    kept = ("pieces", "used")

    def _setup(self, node: Pack) -> None:
        self.pieces: list[Any] = []
        self.used = 0
        self._documents = self._tokens = 0

    def _wanted(self, n: int) -> int:
        missing = n * self.node.length - self.used
        return max(1, min(missing * self._documents // (self._tokens or 1), self._documents, 256))

    def _feed_many(self, elements: list[Any]) -> None:
        length = self.node.length
        self._documents += len(elements)
        for element in elements:
            try:
                tokens = self._checked(element)
            except ValueError as error:
                self.reject(error)
                continue
            self._tokens += len(tokens)
            if not self.node.split and self.used + len(tokens) > length:
                self._flush()
            while len(piece := tokens[: length - self.used]):
                self.pieces.append(piece)
                self.used += len(piece)
                tokens = tokens[len(piece) :]
                if self.used == length:
                    self._flush()

    def _checked(self, element: Any) -> Any:
        try:
            tokens = arrays.as_array(element)
        except arrays.RaggedError:
            raise _refusal("a list of unequal lists") from None
        if tokens.ndim != 1 or tokens.dtype.kind not in "biuf":
            if tokens.ndim == 1 and tokens.dtype.kind == "O":
                raise _refusal(f"{type(element).__name__} values that no numeric dtype holds")
            raise _refusal(f"shape {tokens.shape}" if tokens.ndim > 1 else type(element).__name__)
        if not self.node.split and len(tokens) > self.node.length:
            raise ValueError(
                f"a document of {len(tokens)} tokens does not fit in {self.node.length}: "
                "shorten it, or use split=True"
            )
        return tokens

    def _flush(self) -> None:
        if self.pieces:
            self.emit(self._row)
            self.pieces, self.used = [], 0

    def _row(self) -> dict[str, Any]:
        import numpy as np

        node, pieces, used = self.node, self.pieces, self.used
        lengths = np.array(list(map(len, pieces)), np.int32)
        tokens = arrays.concatenated(pieces)
        if tokens.dtype.kind == "O":
            found = " and ".join(sorted({str(piece.dtype) for piece in pieces}))
            raise _refusal(f"{found} values that no one dtype holds")
        segment_ids = np.arange(1, len(pieces) + 1, dtype=np.int32).repeat(lengths)
        starts = (lengths.cumsum(dtype=np.int32) - lengths).repeat(lengths)
        positions = np.arange(used, dtype=np.int32) - starts
        row = {"tokens": tokens, "segment_ids": segment_ids, "positions": positions}
        if used < node.length:
            self.meter.padded += node.length - used
            for name, values in row.items():
                value = node.padding_value if name == "tokens" else None
                row[name] = padded_arrays([values], (node.length,), value, _FIELD)[0]
        return row


def _refusal(found: str) -> ValueError:
    return ValueError(
        f"cannot fill {field_name(_FIELD)}: pack takes lists or 1-D arrays of numbers, not {found}"
    )
