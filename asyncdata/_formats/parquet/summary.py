"""What the footers of Parquet files say, for the command line and progress bars."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from asyncdata._dataset.dataset import Dataset
from asyncdata._dataset.sources import from_items
from asyncdata._formats.format import Chunk, Chunks, Format
from asyncdata._formats.parquet import partitions
from asyncdata._formats.parquet.opened import OpenFile
from asyncdata._formats.records import ReadRecords
from asyncdata._storage.access import File
from asyncdata._storage.folders import all_files
from asyncdata._storage.paths import HIDDEN_IN_FOLDERS, as_patterns
from asyncdata._storage.stores import Storage

MOST_FOOTERS = 1000


class FileSummary(NamedTuple):
    size: int
    groups: list[tuple[int, int]]  # The rows and stored bytes of each row group.
    columns: dict[str, tuple[str, int]]  # The type and stored bytes.

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self.groups)


class Summary(NamedTuple):
    file_count: int
    files: list[FileSummary]  # The first `MOST_FOOTERS`.
    partitions: dict[str, list[Any]]  # Each column's values.


@dataclass(frozen=True, kw_only=True)
class FooterFormat(Format):
    reader = "read_parquet"
    hidden = HIDDEN_IN_FOLDERS

    def decode(self, file: File, cursor: Any) -> Chunks:
        opened = OpenFile(file)
        metadata, by_leaf, groups = opened.metadata, Counter[int](), []
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            sizes = {at: group.column(at).total_compressed_size for at in range(group.num_columns)}
            by_leaf.update(sizes)
            groups.append((group.num_rows, sum(sizes.values())))
        columns = {
            each.name: (str(each.type), sum(by_leaf[at] for at in opened.leaves.get(each.name, ())))
            for each in opened.schema
        }
        yield Chunk([FileSummary(file.size(), groups, columns)], None)


def summary_of(path: str, storage_options: Any) -> Summary:
    storage = Storage(storage_options)
    files = all_files(path, storage, HIDDEN_IN_FOLDERS)
    roots = partitions.roots_of(as_patterns(path, storage), is_list=False)
    values: dict[str, dict[Any, None]] = {}
    for folder in partitions.by_folder(files, roots).values():
        for name, value in folder.items():
            values.setdefault(name, {})[value] = None

    def footer(file: str) -> Dataset[FileSummary]:
        return Dataset(ReadRecords((file,), FooterFormat(), storage))

    footers = from_items(files[:MOST_FOOTERS]).interleave(footer, cycle_length=16, concurrency=16)
    return Summary(len(files), list(footers), {name: list(each) for name, each in values.items()})
