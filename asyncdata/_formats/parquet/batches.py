"""Decoded rows in Arrow's form, until they are wanted as dicts."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

from asyncdata._base.extras import require
from asyncdata._formats.format import BadRecord
from asyncdata._formats.parquet.long_lists import LongLists
from asyncdata._formats.parquet.values import Converter, UnconvertibleError, converter


class Batch(NamedTuple):
    length: int  # A batch with no columns may not know its own.
    columns: Any
    exact: Any  # Its INT96 columns as nanoseconds, or None.

    def take(self, indices: Any) -> Batch:
        return Batch(len(indices), _taken(self.columns, indices), _taken(self.exact, indices))


class RowMaker:
    """Turns batches of one file into dicts."""

    def __init__(
        self, name: str, constants: dict[str, Any], order: Sequence[str] | None, numpy: bool
    ) -> None:
        self._name, self.constants, self._order, self.numpy = name, constants, order, numpy
        self._converters: dict[str, Converter] = {}

    def __call__(self, rows: Batch) -> list[dict[str, Any]]:
        return self.dicts_of(self.columns_of(rows), rows.length)

    def columns_of(self, rows: Batch) -> dict[str, list[Any]]:
        _, batch, exact = rows
        exacts = {} if exact is None else dict(zip(exact.schema.names, exact.columns, strict=True))
        columns = {}
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if (convert := self._converters.get(name)) is None:
                convert = self._converters[name] = converter(column.type, self.numpy)
            try:
                columns[name] = convert(column, exacts.get(name))
            except (ValueError, OverflowError) as error:
                raise UnconvertibleError(
                    f"{self._name}: column {name!r} has no Python form ({error}). "
                    "Leave it out of columns="
                ) from None
        return columns

    def dicts_of(self, columns: dict[str, list[Any]], count: int) -> list[dict[str, Any]]:
        if self.constants:
            columns |= {name: [value] * count for name, value in self.constants.items()}
            columns = {name: columns[name] for name in self._order or columns}
        if len(columns) == 1:
            ((name, values),) = columns.items()
            return [{name: value} for value in values]
        return list(map(dict, map(zip, repeat(list(columns)), zip(*columns.values(), strict=True))))


def _taken(batch: Any, indices: Any) -> Any:
    """Those rows of an Arrow batch, or None for None."""
    try:
        return batch if batch is None or not batch.num_columns else batch.take(indices)
    except NotImplementedError:  # pyarrow cannot take from a string_view.
        rows = [batch.slice(at, 1) for at in indices]
        whole = require("pyarrow", "parquet").Table.from_batches(rows, batch.schema)
        return whole.combine_chunks().to_batches()[0] if rows else batch.slice(0, 0)


def _concatenated(batches: list[Any]) -> Any:
    if len(batches) == 1 or batches[0] is None or not batches[0].num_columns:
        return batches[0]
    whole = require("pyarrow", "parquet").Table.from_batches(batches).combine_chunks()
    (batch,) = whole.to_batches()
    return batch


class RowBlock:
    """The rows of some batches of one file."""

    def __init__(self, batches: list[Batch], as_dicts: RowMaker) -> None:
        self._as_dicts = as_dicts
        self._names = names = batches[0].columns.schema.names
        self._long: dict[str, LongLists] = {}
        for at, name in enumerate(names if as_dicts.numpy else ()):
            if lists := LongLists.of([batch.columns.column(at) for batch in batches]):
                self._long[name] = lists
        lengths, columns, exact = map(list, zip(*batches, strict=True))
        if self._long:
            others = [at for at, name in enumerate(names) if name not in self._long]
            columns = [each.select(others) for each in columns]
        self._batch = Batch(sum(lengths), _concatenated(columns), _concatenated(exact))
        self.copied_bytes = sum(lists.nbytes for lists in self._long.values())
        self.nbytes: int = self._batch.columns.get_total_buffer_size() + self.copied_bytes

    @classmethod
    def of(cls, batches: list[Batch], as_dicts: RowMaker) -> list[RowBlock]:
        """One if it can be, since taking rows has a cost for each block."""
        if len(batches := [each for each in batches if each.length]) > 1:
            with suppress(ValueError, NotImplementedError):  # Over 2 GB of strings, say.
                return [cls(batches, as_dicts)]
        return [cls([batch], as_dicts) for batch in batches]

    def __len__(self) -> int:
        return self._batch.length

    def take(self, indices: Any) -> list[Any]:
        try:
            return self._as_dicts.dicts_of(self._columns(indices), len(indices))
        except UnconvertibleError as error:
            if len(indices) == 1:
                return [BadRecord(error)]
        return [row for at in range(len(indices)) for row in self.take(indices[at : at + 1])]

    @property
    def long_lists(self) -> dict[str, Any] | None:
        """Each field's `Lists`, if a row holds nothing else."""
        if self._as_dicts.constants or not 0 < len(self._long) == len(self._names):
            return None
        return {name: each.lists for name, each in self._long.items()}

    def _columns(self, indices: Any) -> dict[str, list[Any]]:
        columns = {name: lists.take(indices) for name, lists in self._long.items()}
        if len(columns) == len(self._names):
            return columns
        columns |= self._as_dicts.columns_of(self._batch.take(indices))
        return {name: columns[name] for name in self._names} if self._long else columns
