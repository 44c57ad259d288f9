"""`shard`."""

from __future__ import annotations

from typing import Any

from asyncdata._runtime.context import Context, Run
from asyncdata._runtime.errors import Failure
from asyncdata._runtime.node import Cardinality, Node, Selection, moved_on, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage, UnaryStage


@plan_node
class Shard(Selection):
    kind = "shard"
    num_shards: int
    index: int
    drop_remainder: bool

    def cardinality(self) -> Cardinality:
        count = self.input.cardinality()
        if not isinstance(count, int):
            return count
        rounds, extra = divmod(count, self.num_shards)
        return rounds + (self.index < extra and not self.drop_remainder)

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.num_shards, self.index, self.drop_remainder)

    @property
    def share(self) -> tuple[int, int]:
        return self.num_shards, self.index

    def addressed(self, deterministic: bool | None) -> bool:
        return self.input.addressed(None if self.num_shards > 1 else deterministic)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        shards, seen = self.num_shards, cursor.get("seen", 0)
        last = shards - 1 if self.drop_remainder else self.index
        to_first = (last - seen) % shards + 1
        wanted = to_first + (count - 1) * shards if count else 0
        before, passed = self.input.advanced(cursor.get("input", {}), wanted)
        moved = (passed - to_first) // shards + 1
        return moved_on(cursor, moved, input=before, seen=seen + passed, unconfirmed=[]), moved

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return ShardStage(self, ctx, place)


def warn_of_empty_shards(plan: Node, run: Run) -> None:
    """For those that the plan shows. Their stages may never be read, and so cannot tell."""
    for node in plan.walk():
        # Not only a `Shard`: a `global_shuffle` turns one before it into a look-up.
        if (share := node.share) is not None and node.cardinality() == 0:
            _warn_of_empty(run, *share)


def _warn_of_empty(run: Run, shards: int, index: int) -> None:
    run.warn(
        "empty",
        f"shard({shards}, {index}) gets no elements, since its input has fewer than {shards}. Write "
        "at least as many files as there are shards, or shard the records after reading them",
    )


class ShardStage(UnaryStage[Any]):
    kept = ("seen", "unconfirmed")
    keeps_positions = True

    def __init__(self, node: Shard, ctx: Context, place: Place) -> None:
        before = ctx.copy()
        before.sharded = ctx.sharded or node.num_shards > 1
        before.in_order = ctx.in_order or before.sharded
        super().__init__(node, ctx, place, before)
        self.seen = 0
        self.unconfirmed: list[Any] = []  # Ours, from a round that may turn out incomplete.
        self._node = node

    async def _read(self, n: int) -> list[Any]:
        node, shards = self._node, self._node.num_shards
        last = shards - 1 if node.drop_remainder else node.index
        while not (ours := self._confirmed()):
            try:
                items = await self.input.read((last - self.seen) % shards + 1 + (n - 1) * shards)
            except Failure as failure:
                if not failure.counts:
                    # An element that fails on one rank alone must not shift that rank's share.
                    self.seen += not failure.truncates
                    raise
                items, failure.delivered = [failure], True
            if not items:
                self.meter.dropped += len(self.unconfirmed)
                if self.seen and not self.position and not self.place.nesting:
                    _warn_of_empty(self.ctx.run, shards, node.index)
                return []
            self.unconfirmed += items[(node.index - self.seen) % shards :: shards]
            self.seen += len(items)
        n = 0 if isinstance(ours[0], Failure) else n  # It is read alone, so it can only be first.
        self.hold(ours[n:])
        return ours[:n]

    def _confirmed(self) -> list[Any]:
        ours, node = self.unconfirmed, self._node
        in_doubt = node.drop_remainder and self.seen % node.num_shards > node.index
        self.unconfirmed = [ours.pop()] if in_doubt and ours else []
        return ours
