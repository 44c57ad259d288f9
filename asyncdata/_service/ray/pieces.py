"""How a worker keeps to its pieces of a source."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

from asyncdata._base.errors import Failure, is_about_the_process
from asyncdata._plan.bases import PassThrough, UnaryNode
from asyncdata._plan.identity import setting
from asyncdata._plan.node import plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._runtime.place import Place
from asyncdata._service.ray.dealing import RECENT_CLAIMS, Claims, Piece
from asyncdata._stages.stage import MAX_READ, Stage, open_stage, runs
from asyncdata._stages.unary import UnaryStage


@dataclass(frozen=True)
class Assignment:
    share: int
    first_workers: int  # When the pass began. A restore on more workers adds shares after theirs.
    workers: int
    claims: Claims | None  # None for a fixed share.
    listings: dict[str, Any]  # What the shares have found in stores, which has to be the same.


@plan_node
class Pieces(UnaryNode):
    """Every worker goes through the same input, and keeps its own runs of elements."""

    kind = "pieces"
    number: int
    first_size: int = setting()  # Of the piece that each of the first shares starts with.
    size: int = setting()
    assignment: Assignment = setting()

    @property
    def deals_anew(self) -> bool:  # type: ignore[override]
        """A share that was added finds nothing left of the passes that are over."""
        return self.assignment.share >= self.assignment.first_workers


@runs(Pieces)
class PiecesStage(UnaryStage[Pieces]):
    kept = ("seen", "turn", "start", "stop")

    def _input_context(self) -> Context:
        # Every worker has to see the same input, so its own number is left out of the path.
        return self.ctx.replace(path=self.ctx.path[1:], in_order=True)

    def _setup(self, node: Pieces) -> None:
        self.seen = self.turn = self.start = self.stop = 0
        # For each recent read: the stage's position and its `kept` values before it.
        self._marks: deque[tuple[int, int, int, int, int]] = deque(maxlen=MAX_READ)

    async def _next_piece(self) -> Piece | None:
        node, given = self.node, self.node.assignment
        # Each starts with a piece of its own, so that none finds a pass empty and ends its `repeat`.
        if given.claims is None or (not self.turn and given.share < given.first_workers):
            start = (self.turn * given.first_workers + given.share) * node.first_size
            return start, start + node.first_size
        start = max(self.stop, given.first_workers * node.first_size)
        try:
            source = (node.number, self.ctx.path[1:])
            return await given.claims.piece(source, self.turn, start, node.size)
        except Exception as error:
            self.ended = True
            self.ctx.run.abort(error)  # No state may take this for the end of the source.
            raise

    async def _read(self, n: int) -> list[Any]:
        while True:
            if self.seen == self.stop:
                if (piece := await self._next_piece()) is None:
                    return []
                self.turn += 1
                self.start, self.stop = piece
            ours = self.seen >= self.start
            try:
                items = await self.input.read(
                    min(n, self.stop - self.seen) if ours else self.start - self.seen
                )
            except Failure as failure:
                self.seen += not failure.truncates
                if ours or failure.truncates or is_about_the_process(failure.error):
                    raise
                self.ctx.run.dropped(failure)
                continue
            if ours and items:
                self._marks.append((self.position, self.seen, self.turn, self.start, self.stop))
            self.seen += len(items)
            if ours or not items:
                return items

    def _rewind(self, count: int) -> Saved | None:
        target = self.position - count
        mark = next((each for each in reversed(self._marks) if each[0] <= target), None)
        if mark is None:
            return None
        position, seen, turn, start, stop = mark
        seen += target - position
        back = self.seen - seen
        if self.node.assignment.claims is not None and self.turn - turn > RECENT_CLAIMS // 4:
            return None
        if self.input.failed_at >= self.input.position - back:
            return None
        return self._with_input_rewound(back, seen=seen, turn=turn, start=start, stop=stop)


@plan_node
class InWorker(PassThrough):
    """Gives each share random draws of its own, and tells it what follows `distribute`."""

    kind = "worker"
    number: int
    ignored: tuple[type[BaseException], ...]

    def addressed(self, deterministic: bool | None) -> bool:
        return False


@runs(InWorker)
def _open(node: InWorker, ctx: Context, place: Place) -> Stage[Any]:
    ctx = ctx.at(node.number + 1).replace(ignored=node.ignored)
    return open_stage(node.input, ctx, place.child(0, node.input))
