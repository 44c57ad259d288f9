"""Splitting a plan's sources into pieces, and running it on one worker's share of those."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.files import FileList, Listing
from asyncdata._formats.records import ReadRecords
from asyncdata._ops.cache import Cache
from asyncdata._ops.choose import Mix
from asyncdata._ops.concatenate import Concatenate
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.interleave import Interleave
from asyncdata._ops.noop import NoOp
from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import Conduit, Node, Selection, UnaryNode
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage, UnaryStage
from asyncdata._storage.paths import needs_listing

_PIECES_A_WORKER = 16
_LARGEST_PIECE = 4096
_PIECE_OF_A_STREAM = 64


class Dealer:
    """An actor. It gives the same answer again, so a worker's replacement gets the same pieces."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._dealt: dict[Hashable, list[list[int]]] = {}

    async def piece(self, deck: Hashable, worker: int, turn: int) -> int:
        # Each starts with a piece of its own, so that none finds a pass empty and ends its `repeat`.
        hands = self._dealt.setdefault(deck, [[each] for each in range(self._workers)])
        if turn == len(hands[worker]):
            hands[worker].append(sum(map(len, hands)))
        return hands[worker][turn]


@dataclass(frozen=True)
class Seat:
    worker: int
    workers: int
    dealer: Any  # None for a fixed share.


@dataclass(frozen=True, slots=True, eq=False)
class Dealt(UnaryNode):
    """Every worker goes through the same input, and keeps its own runs of `size` elements."""

    kind = "pieces"
    seat: Seat
    number: int
    size: int

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return DealtStage(self, ctx, place)


class DealtStage(UnaryStage[Any]):
    kept = ("seen", "turn", "start", "stop")

    def __init__(self, node: Dealt, ctx: Context, place: Place) -> None:
        shared = ctx.copy()
        shared.path, shared.in_order = ctx.path[1:], True  # Without the worker's own first step.
        super().__init__(node, ctx, place, shared)
        self.seen = self.turn = self.start = self.stop = 0
        self._node = node

    async def _read(self, n: int) -> list[Any]:
        node, seat = self._node, self._node.seat
        if self.seen == self.stop:
            piece = self.turn * seat.workers + seat.worker
            if seat.dealer is not None and self.turn:
                try:
                    piece = await seat.dealer.piece.remote(
                        (node.number, self.ctx.path[1:]), seat.worker, self.turn
                    )
                except Exception:
                    self.ended = True
                    raise
            self.turn, self.start, self.stop = (
                self.turn + 1,
                piece * node.size,
                (piece + 1) * node.size,
            )
        while True:
            ours = self.seen >= self.start
            try:
                items = await self.input.read(
                    min(n, self.stop - self.seen) if ours else self.start - self.seen
                )
            except Failure as failure:
                self.seen += not failure.truncates
                if ours or failure.truncates:
                    raise
                continue
            self.seen += len(items)
            if ours or not items:
                return items


@dataclass(frozen=True, slots=True, eq=False)
class Seated(Conduit):
    """Gives each worker random draws of its own."""

    kind = "worker"
    worker: int

    def addressed(self, deterministic: bool | None) -> bool:
        return False

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return self.input.open(ctx.at(self.worker + 1), place.child(0, self.input))


def _is_cheap(node: Node) -> bool:
    """A source, and what only picks from it: every worker can work that out for itself."""
    picks = isinstance(node, Selection | Permute | NoOp) and not isinstance(node, Cache)
    return not node.inputs or (picks and _is_cheap(node.inputs[0]))


def _file_by_file(node: ReadRecords) -> Node:
    files: Node = (
        Listing(node.files, node.storage, False)
        if needs_listing(node.files)
        else FileList(node.files)
    )
    return Dataset[str](files).flat_map(lambda file: Dataset(replace(node, files=(file,))))._node


def dealt(plan: Node, seat: Seat) -> Node:
    numbers = count()

    def deal(node: Node, opens_inputs: bool) -> Node:
        if isinstance(node, ReadRecords) and (len(node.files) > 1 or needs_listing(node.files)):
            return deal(_file_by_file(node), False)
        many_files = any(
            isinstance(each, ReadRecords) and len(each.files) > 1 for each in node.walk()
        )
        splittable = isinstance(
            node, UnaryNode | Concatenate | Mix
        )  # Not `zip`, which pairs by position.
        # A disk cache is found by the whole plan, so a worker must not write only its share.
        splittable = splittable and not (isinstance(node, Cache) and node.store.blocks)
        if splittable and (many_files or not _is_cheap(node)):
            return node.with_inputs(
                tuple(deal(each, isinstance(node, Interleave)) for each in node.inputs)
            )
        length = node.cardinality()
        size = (
            length // (_PIECES_A_WORKER * seat.workers)
            if isinstance(length, int)
            else _PIECE_OF_A_STREAM
        )
        single = seat.dealer is None or (opens_inputs and not isinstance(length, int))
        return Dealt(node, seat, next(numbers), 1 if single else max(1, min(size, _LARGEST_PIECE)))

    return deal(plan, False)
