"""How a worker comes by its pieces of a source, and keeps to them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from asyncdata._runtime.context import Context
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import Conduit, UnaryNode, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage, UnaryStage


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


@plan_node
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
            self.turn += 1
            self.start, self.stop = piece * node.size, (piece + 1) * node.size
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


@plan_node
class Seated(Conduit):
    """Gives each worker random draws of its own."""

    kind = "worker"
    worker: int

    def addressed(self, deterministic: bool | None) -> bool:
        return False

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return self.input.open(ctx.at(self.worker + 1), place.child(0, self.input))
