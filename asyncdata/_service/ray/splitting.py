"""Finding where a plan's sources can be split into pieces, for one worker's share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any

from asyncdata._base.text import short_hash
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
from asyncdata._ops.repeat import Repeat
from asyncdata._plan.bases import Selection, UnaryNode
from asyncdata._plan.identity import setting
from asyncdata._plan.node import UNKNOWN, Cardinality, Node, plan_node
from asyncdata._service.ray.pieces import Assignment, Pieces
from asyncdata._stages.stage import runs
from asyncdata._storage.access import remote_for
from asyncdata._storage.listing import Entry, entries_of
from asyncdata._storage.paths import needs_listing
from asyncdata._storage.urls import shown

_PIECES_A_WORKER = 16
_LARGEST_PIECE = 4096
_PIECE_OF_A_STREAM = 64


def _is_cheap(node: Node) -> bool:
    """Whether it is a source, or only selects from one, so that every worker can compute it."""
    picks = isinstance(node, Selection | Permute | NoOp) and not isinstance(node, Cache)
    return not node.inputs or (picks and _is_cheap(node.inputs[0]))


@plan_node
class _Files(Node):
    """Each of the reader's files. A store is listed at the start of each pass.

    A file that the reader names goes by its number, so that a state holds no signed URL.
    """

    kind = "list_files"
    reader: ReadRecords
    listings: dict[str, Any] = setting()

    def outline(self) -> dict[str, Any]:
        return self.reader.outline()

    def cardinality(self) -> Cardinality:
        files = self.reader.files
        return UNKNOWN if needs_listing(files) or may_be_folder(files) else len(files)


@runs(_Files)
class _FilesStage(ListsFiles):
    kept = ("listing", "objects")

    def _setup(self, node: _Files) -> None:
        self._reader = node.reader
        self._remote = remote_for(self, node.reader.storage)
        self._files: Sequence[Any] | None = None

    async def _entries(self) -> list[Entry]:
        return await entries_of(self._reader.files, self._remote, self._reader.format.hidden)

    async def _list_as_other_shares(self) -> tuple[str, ...]:
        """A share that starts after a restore has no listing of its own to compare with."""
        listings = {} if any(self.ctx.path) else self.node.listings
        name = short_hash(list(map(shown, self._reader.files)))
        self.listing, self.objects = listings.get(name, (self.listing, self.objects))
        try:
            files = await self._list()
        except Exception as error:  # Otherwise a worker could take it for another's element.
            raise self.fail(error, truncates=True) from None
        listings[name] = (self.listing, self.objects)
        return files

    async def _read(self, n: int) -> list[Any]:
        if self._files is None:
            files, reader = await self._list_as_other_shares(), self._reader
            if files == reader.files:
                self._files = range(len(files))
            else:
                format = await self._remote.off_loop(lambda: reader.format.for_files(files))
                numbers = {file: number for number, file in enumerate(reader.files)}
                self._files = [(numbers.get(file, file), format) for file in files]
        return list(self._files[self.position : self.position + n])


def _file_by_file(node: ReadRecords, listings: dict[str, Any] | None = None) -> Node:
    own_format = cache(lambda: node.format.for_files(node.files))

    def read_file(entry: Any) -> Dataset[Any]:
        file, format = (entry, own_format()) if isinstance(entry, int) else entry
        path = node.files[file] if isinstance(file, int) else file
        return Dataset(ReadRecords((path,), format, node.storage))

    return (
        Dataset[Any](_Files(node, {} if listings is None else listings)).flat_map(read_file)._node
    )


def _has_many_files(node: Node) -> bool:
    return isinstance(node, ReadRecords) and (
        len(node.files) > 1 or needs_listing(node.files) or may_be_folder(node.files)
    )


def _acts_per_worker(node: Node) -> bool:
    """Whether the sources are split before it."""
    # Not `zip`, which pairs by position.
    splittable = isinstance(node, UnaryNode | Concatenate | Mix | SourceMix)
    # A disk cache is found by the whole plan, so a worker must not write only its share.
    splittable = splittable and not (isinstance(node, Cache) and node.store.blocks)
    return splittable and (any(map(_has_many_files, node.walk())) or not _is_cheap(node))


def ends_with_its_pieces(plan: Node) -> bool:
    """Whether a share that gets no more pieces gives all of those that it has, and then ends."""
    if not _acts_per_worker(plan):
        return True
    if isinstance(plan, Mix | SourceMix) or (isinstance(plan, Repeat) and plan.count is None):
        return False
    return all(map(ends_with_its_pieces, plan.inputs))


def share_of_worker(plan: Node, assignment: Assignment) -> Node:
    numbers = count()

    def split(node: Node, opens_inputs: bool) -> Node:
        if isinstance(node, ReadRecords) and _has_many_files(node):
            return split(_file_by_file(node, assignment.listings), False)
        if _acts_per_worker(node):
            if isinstance(node, Cache) and assignment.claims is not None:
                assignment.claims.keeps_all = True  # A restore fills it again from the start.
            return node.with_inputs(
                tuple(split(each, isinstance(node, Interleave)) for each in node.inputs)
            )
        length = node.cardinality()

        def size_for(workers: int) -> int:
            if assignment.claims is None or isinstance(node, _Files):
                return 1
            if not isinstance(length, int):
                return 1 if opens_inputs else _PIECE_OF_A_STREAM
            return max(1, min(length // (_PIECES_A_WORKER * workers), _LARGEST_PIECE))

        sizes = size_for(assignment.first_workers), size_for(assignment.workers)
        return Pieces(node, next(numbers), *sizes, assignment)

    return split(plan, False)
