"""Stand-ins for the rows of a batch that is already made, which cost far less than views."""

from __future__ import annotations

from typing import Any

from asyncdata._elements.collate import collate


class BatchRow:
    """It only goes from a `pack` to the `batch` right after it. A state stores the real row."""

    __slots__ = ("batch", "index")

    def __init__(self, batch: dict[Any, Any], index: int) -> None:
        self.batch, self.index = batch, index

    @property
    def nbytes(self) -> int:
        return sum([each.nbytes // len(each) for each in self.batch.values()])

    def row(self) -> dict[Any, Any]:
        return {name: each[self.index] for name, each in self.batch.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.row(),)


def collate_rows(rows: list[Any]) -> Any:
    """As `collate`. The stand-ins for one batch's rows always come together."""
    return rows[0].batch if type(rows[0]) is BatchRow else collate(rows)
