"""Reading Parquet files, through pyarrow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

from asyncdata._base import checks
from asyncdata._base.errors import DataLossError, UnclearFileError
from asyncdata._base.extras import check_installed
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.format import (
    MAX_RECORD_BYTES,
    WHOLE,
    BadRecord,
    Block,
    Chunk,
    Chunks,
    Cut,
    Footer,
    Format,
    ListBlock,
    Span,
    StorageOptions,
)
from asyncdata._formats.parquet import partitions
from asyncdata._formats.parquet.batches import Batch, RowBlock
from asyncdata._formats.parquet.filters import Filters, checked_filters, for_partition
from asyncdata._formats.parquet.opened import OpenFile
from asyncdata._formats.parquet.row_groups import Selection, span_of
from asyncdata._formats.parquet.values import UnconvertibleError
from asyncdata._formats.records import read_as
from asyncdata._storage.access import File
from asyncdata._storage.paths import HIDDEN_IN_FOLDERS, Paths, as_patterns
from asyncdata._storage.stores import Storage


@dataclass(frozen=True, kw_only=True)
class Parquet(Format):
    """A cursor is a row group, and a count of its rows before any filter."""

    reader = "read_parquet"
    ahead = 2  # pyarrow needs no GIL, so its thread should not have to wait for the loop.
    hidden = HIDDEN_IN_FOLDERS
    columns: tuple[str, ...] | None
    filters: Filters = ()
    numpy: bool = False
    roots: tuple[str, ...] = ()  # Only the folders below these give partition columns.
    partitions: dict[str, dict[str, Any]] | None = field(default=None, compare=False)

    @property
    def arguments(self) -> tuple[object, ...]:
        later = {"filters": self.filters, "numpy": self.numpy}
        return (*(self.columns or ()), *([f"{k}={v!r}"] for k, v in later.items() if v))

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.arguments, self.roots)

    def for_files(self, files: Sequence[str]) -> Parquet:
        known = self.partitions or {}
        if not (new := [file for file in files if partitions.folder_of(file) not in known]):
            return self
        return replace(self, partitions=known | partitions.by_folder(new, self.roots))

    @property
    def differs_from_version1(self) -> bool:
        return not self.arguments and any((self.partitions or {}).values())

    def _constants(self, path: str) -> dict[str, Any]:
        return (self.partitions or {}).get(partitions.folder_of(path), {})

    def _selection(self, opened: OpenFile) -> Selection | None:
        """None if no row is wanted."""
        if not opened.metadata.num_rows:  # Writers give an empty file any schema, or none.
            return None
        in_folders = self._constants(opened.file.path).items()
        constants = {name: value for name, value in in_folders if name not in opened.leaves}
        self._check_columns(opened, constants)
        only_nulls = dict.fromkeys(each.name for each in opened.schema if str(each.type) == "null")
        if (filters := for_partition(self.filters, constants | only_nulls)) is None:
            return None
        return Selection(opened, self.columns, filters, constants, self.numpy)

    def decode(self, file: File, cursor: tuple[int, int] | None) -> Chunks:
        if self.can_skip(file.path):
            return
        if (rows := self._selection(opened := OpenFile(file))) is None:
            return
        first, done = cursor or (0, 0)
        groups = [group for group in rows.groups() if group >= first]
        for at, group in enumerate(groups):
            try:
                rows.expect(groups[at : at + 2])
                total = opened.metadata.row_group(group).num_rows
                row_bytes = self._row_bytes(file, rows, group)
                for batch, end in rows.batches(group, row_bytes, done if group == first else 0):
                    after = (group, end) if end < total else (group + 1, 0)
                    yield Chunk(rows.as_dicts(batch), after)
            except UnconvertibleError:
                raise
            except Exception as error:
                yield Chunk([], (group + 1, 0), _damage(opened, group, error))

    def _row_bytes(self, file: File, rows: Selection, group: int) -> int:
        if (row_bytes := rows.row_bytes(group, self.limit)) > self.limit:
            raise self.too_large(file, f"a row of row group {group}")
        return row_bytes

    def cut(self, path: str) -> Cut:
        return Cut.GROUPS

    def can_skip(self, path: str) -> bool:
        return for_partition(self.filters, self._constants(path)) is None

    def footer(self, file: File) -> Footer:
        metadata, last = OpenFile(file).metadata, file.size() - 1
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        starts = [span_of(group.column(0))[0] if group.num_columns else 0 for group in groups]
        return Footer(
            [max(0, min(start, last)) for start in starts], metadata.serialized_size, metadata
        )

    def read_span(self, file: File, span: Span, footer: Footer | None) -> list[Block]:
        assert footer is not None
        inside = {at for at, start in enumerate(footer.starts) if span.start <= start < span.stop}
        if (
            not inside
            or (rows := self._selection(opened := OpenFile(file, footer.details))) is None
        ):
            return []
        rows.expect(groups := [group for group in rows.groups() if group in inside])
        batches: list[Batch] = []
        damage = ListBlock()
        for group in groups:
            total = opened.metadata.row_group(group).num_rows
            first, stop = total * span.low // WHOLE, total * span.high // WHOLE
            try:
                for batch, _ in rows.batches(
                    group, self._row_bytes(file, rows, group), first, stop
                ):
                    batches.append(batch)
            except Exception as error:
                damage.append(BadRecord(_damage(opened, group, error), truncates=True))
        return [*RowBlock.of(batches, rows.as_dicts), damage]

    def _check_columns(self, opened: OpenFile, constants: dict[str, Any]) -> None:
        names = opened.schema.names
        for name in self.columns or ():
            if name not in opened.leaves and name not in constants:
                has = [*names, *constants]
                raise ValueError(f"{opened.name}: columns has {name!r}, but the file has {has}")
        for name in self.columns or names:
            if len(opened.schema.get_all_field_indices(name)) > 1:
                raise UnclearFileError(
                    f"{opened.name} has the column {name!r} twice: leave it out of columns="
                )


def _damage(opened: OpenFile, group: int, error: Exception) -> Exception:
    """The error for a row group that could not be read. If the file is not at fault, it raises."""
    if opened.failed is not None:
        raise opened.failed from None
    if isinstance(error, MemoryError):
        raise error
    fault = DataLossError(f"{opened.name}: row group {group} is corrupt ({error})")
    return error if isinstance(error, DataLossError) else fault


def read_parquet(
    paths: Paths,
    *,
    columns: Sequence[str] | None = None,
    filters: Sequence[Sequence[Any]] | None = None,
    numpy: bool = False,
    storage_options: StorageOptions = None,
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Dataset[dict[str, Any]]:
    """A dict of Python values for each row of Parquet files, in order. It needs the extra `parquet`.

    Folders named like `label=cat` give columns. `filters` is pyarrow's list form, such as
    `[("score", ">", 3)]`. Only the `columns` named are fetched, and only the row groups and folders
    that can match. With `numpy`, lists of numbers come as NumPy arrays. A corrupt row group is a
    `DataLossError`, and reading goes on with the next.

    >>> import pyarrow as pa, pyarrow.parquet as pq
    >>> pq.write_table(pa.table({"id": [1, 2], "score": [5, 1]}), "a.parquet")
    >>> list(ad.read_parquet("a.parquet", columns=["id"], filters=[("score", ">", 3)]))
    [{'id': 1}]
    """
    check_installed("pyarrow", "parquet")
    patterns = as_patterns(paths, Storage(storage_options))
    format = Parquet(
        columns=None
        if columns is None
        else checks.names("columns", checks.in_fixed_order(columns)),
        filters=checked_filters(filters),
        numpy=checks.flag("numpy", numpy),
        roots=partitions.roots_of(patterns, is_list=not isinstance(paths, str | bytes | PathLike)),
        limit=max_record_bytes,
    )
    return read_as(format, patterns, storage_options)
