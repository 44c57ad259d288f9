"""How a worker comes by its pieces of a source, and keeps to them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._plan.bases import PassThrough, UnaryNode
from asyncdata._plan.identity import setting
from asyncdata._plan.node import plan_node
from asyncdata._runtime.context import Context
from asyncdata._runtime.place import Place
from asyncdata._stages.stage import Stage, open_stage, runs
from asyncdata._stages.unary import UnaryStage


class Coordinator:
    """An actor. It gives the same answer again, so a worker's replacement gets the same pieces."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._assigned: dict[Hashable, list[list[int]]] = {}

    async def piece(self, source: Hashable, worker: int, turn: int) -> int:
        # Each starts with a piece of its own, so that none finds a pass empty and ends its `repeat`.
        assigned = self._assigned.setdefault(source, [[each] for each in range(self._workers)])
        if turn == len(assigned[worker]):
            assigned[worker].append(sum(map(len, assigned)))
        return assigned[worker][turn]


@dataclass(frozen=True)
class Assignment:
    worker: int
    workers: int
    coordinator: Any  # None for a fixed share.


@plan_node
class Pieces(UnaryNode):
    """Every worker goes through the same input, and keeps its own runs of `size` elements."""

    kind = "pieces"
    number: int
    size: int
    assignment: Assignment = setting()


@runs(Pieces)
class PiecesStage(UnaryStage[Pieces]):
    kept = ("seen", "turn", "start", "stop")

    def _input_context(self) -> Context:
        # Every worker has to see the same input, so its own number is left out of the path.
        return self.ctx.replace(path=self.ctx.path[1:], in_order=True)

    def _setup(self, node: Pieces) -> None:
        self.seen = self.turn = self.start = self.stop = 0

    async def _read(self, n: int) -> list[Any]:
        node, assignment = self.node, self.node.assignment
        if self.seen == self.stop:
            piece = self.turn * assignment.workers + assignment.worker
            if assignment.coordinator is not None and self.turn:
                try:
                    piece = await assignment.coordinator.piece.remote(
                        (node.number, self.ctx.path[1:]), assignment.worker, self.turn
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
class WorkerDraws(PassThrough):
    """Gives each worker random draws of its own."""

    kind = "worker"
    worker: int

    def addressed(self, deterministic: bool | None) -> bool:
        return False


@runs(WorkerDraws)
def _open(node: WorkerDraws, ctx: Context, place: Place) -> Stage[Any]:
    return open_stage(node.input, ctx.at(node.worker + 1), place.child(0, node.input))
