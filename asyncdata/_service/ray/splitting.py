"""Finding where a plan's sources can be split into pieces, for one worker's share."""

from __future__ import annotations

from itertools import count
from typing import Any

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.file_lists import ListsFiles
from asyncdata._formats.files import may_be_folder
from asyncdata._formats.records import ReadRecords
from asyncdata._ops.cache import Cache
from asyncdata._ops.choose import Mix
from asyncdata._ops.concatenate import Concatenate
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.interleave.node import Interleave
from asyncdata._ops.mix import SourceMix
from asyncdata._ops.noop import NoOp
from asyncdata._plan.bases import Selection, UnaryNode
from asyncdata._plan.node import UNKNOWN, Cardinality, Node, plan_node
from asyncdata._service.ray.pieces import Assignment, Pieces
from asyncdata._stages.stage import runs
from asyncdata._storage.access import remote_for
from asyncdata._storage.listing import Entry, entries_of
from asyncdata._storage.paths import needs_listing

_PIECES_A_WORKER = 16
_LARGEST_PIECE = 4096
_PIECE_OF_A_STREAM = 64


def _is_cheap(node: Node) -> bool:
    """A source, and what only picks from it: every worker can work that out for itself."""
    picks = isinstance(node, Selection | Permute | NoOp) and not isinstance(node, Cache)
    return not node.inputs or (picks and _is_cheap(node.inputs[0]))


@plan_node
class _FileReaders(Node):
    """A dataset for each of the reader's files. A store is listed at the start of each pass."""

    kind = "list_files"
    reader: ReadRecords

    def cardinality(self) -> Cardinality:
        files = self.reader.files
        return UNKNOWN if needs_listing(files) or may_be_folder(files) else len(files)


@runs(_FileReaders)
class _FileReadersStage(ListsFiles):
    kept = ("listing", "objects")

    def _setup(self, node: _FileReaders) -> None:
        self._reader = node.reader
        self._remote = remote_for(self, node.reader.storage)
        self._files: tuple[str, ...] | None = None

    async def _entries(self) -> list[Entry]:
        return await entries_of(self._reader.files, self._remote, self._reader.format.hidden)

    async def _read(self, n: int) -> list[Dataset[Any]]:
        if self._files is None:
            files = await self._list()
            self._format = await self._remote.off_loop(lambda: self._reader.format.for_files(files))
            self._files = files
        wanted = self._files[self.position : self.position + n]
        storage = self._reader.storage
        return [Dataset(ReadRecords((file,), self._format, storage)) for file in wanted]


def _file_by_file(node: ReadRecords) -> Node:
    return Dataset[Dataset[Any]](_FileReaders(node)).flat_map(lambda reader: reader)._node


def _has_many_files(node: Node) -> bool:
    return isinstance(node, ReadRecords) and (
        len(node.files) > 1 or needs_listing(node.files) or may_be_folder(node.files)
    )


def share_of_worker(plan: Node, assignment: Assignment) -> Node:
    numbers = count()

    def split(node: Node, opens_inputs: bool) -> Node:
        if isinstance(node, ReadRecords) and _has_many_files(node):
            return split(_file_by_file(node), False)
        many_files = any(map(_has_many_files, node.walk()))
        # Not `zip`, which pairs by position.
        splittable = isinstance(node, UnaryNode | Concatenate | Mix | SourceMix)
        # A disk cache is found by the whole plan, so a worker must not write only its share.
        splittable = splittable and not (isinstance(node, Cache) and node.store.blocks)
        if splittable and (many_files or not _is_cheap(node)):
            return node.with_inputs(
                tuple(split(each, isinstance(node, Interleave)) for each in node.inputs)
            )
        length = node.cardinality()
        size = (
            length // (_PIECES_A_WORKER * assignment.workers)
            if isinstance(length, int)
            else _PIECE_OF_A_STREAM
        )
        single = assignment.coordinator is None or (opens_inputs and not isinstance(length, int))
        return Pieces(
            node, next(numbers), 1 if single else max(1, min(size, _LARGEST_PIECE)), assignment
        )

    return split(plan, False)
