"""Finding where a plan's sources can be split into pieces, for one worker's share."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.files import listed
from asyncdata._formats.records import ReadRecords
from asyncdata._ops.cache import Cache
from asyncdata._ops.choose import Mix
from asyncdata._ops.concatenate import Concatenate
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.interleave.node import Interleave
from asyncdata._ops.noop import NoOp
from asyncdata._plan.bases import Selection, UnaryNode
from asyncdata._plan.node import Node
from asyncdata._service.ray.pieces import Assignment, Pieces
from asyncdata._storage.paths import needs_listing

_PIECES_A_WORKER = 16
_LARGEST_PIECE = 4096
_PIECE_OF_A_STREAM = 64


def _is_cheap(node: Node) -> bool:
    """A source, and what only picks from it: every worker can work that out for itself."""
    picks = isinstance(node, Selection | Permute | NoOp) and not isinstance(node, Cache)
    return not node.inputs or (picks and _is_cheap(node.inputs[0]))


def _file_by_file(node: ReadRecords) -> Node:
    files = listed(node.files, node.storage, sort=False)
    return Dataset[str](files).flat_map(lambda file: Dataset(replace(node, files=(file,))))._node


def share_of_worker(plan: Node, assignment: Assignment) -> Node:
    numbers = count()

    def split(node: Node, opens_inputs: bool) -> Node:
        if isinstance(node, ReadRecords) and (len(node.files) > 1 or needs_listing(node.files)):
            return split(_file_by_file(node), False)
        many_files = any(
            isinstance(each, ReadRecords) and len(each.files) > 1 for each in node.walk()
        )
        splittable = isinstance(node, UnaryNode | Concatenate | Mix)  # `zip` pairs by position.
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
