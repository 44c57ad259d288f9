"""`shard`."""

from __future__ import annotations

from functools import partial
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._ops.reindex import Reindex, linear
from asyncdata._plan.bases import Selection
from asyncdata._plan.node import Cardinality, Node, plan_node
from asyncdata._plan.seeking import Saved, moved_on
from asyncdata._runtime.context import Context
from asyncdata._runtime.run import Run
from asyncdata._stages.open_failures import CountedFailures
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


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

    @property
    def is_noop(self) -> bool:
        return self.num_shards == 1

    def at_indices(self, indices: Node) -> Node:
        convert = partial(linear, self.num_shards, self.index)
        return self.input.at_indices(Reindex(indices, convert, self))


def warn_of_empty_shards(plan: Node, run: Run) -> None:
    """Checks the lengths that the plan knows, since a stage that is never read could not warn."""
    for node in plan.walk():
        # Not only a `Shard`: a `global_shuffle` turns one before it into a look-up.
        if (share := node.share) is not None and node.cardinality() == 0:
            _warn_of_empty(run, *share)


def _warn_of_empty(run: Run, shards: int, index: int) -> None:
    run.warn(
        "empty",
        f"shard({shards}, {index}) gets no elements, since its input has fewer than {shards}. If "
        "those are files, write at least as many as there are shards, or shard the records instead",
    )


@runs(Shard)
class ShardStage(UnaryStage[Shard]):
    kept = ("seen", "unconfirmed")
    needs_an_input_each = True
    keeps_positions = True

    def _input_context(self) -> Context:
        sharded = self.ctx.sharded or self.node.num_shards > 1
        in_order = self.ctx.in_order or sharded
        return self.ctx.replace(sharded=sharded, in_order=in_order, counts_errors=True)

    def _setup(self, node: Shard) -> None:
        self.seen = 0
        self._counted = CountedFailures(self.ctx)
        self.unconfirmed: list[Any] = []  # Its elements from a round that may be incomplete.

    async def _read(self, n: int) -> list[Any]:
        node, shards = self.node, self.node.num_shards
        last = shards - 1 if node.drop_remainder else node.index
        while not (ours := self._confirmed()):
            try:
                items = await self.input.read((last - self.seen) % shards + 1 + (n - 1) * shards)
            except Failure as failure:
                if not failure.occupies_position:
                    # An element that fails on one rank alone must not shift that rank's share.
                    if not failure.truncates:
                        self.seen += 1
                        self._counted.add(failure)
                    raise
                items, self.failed_at = [failure], self.position
                self.ctx.run.dropped(failure)
            if not items:
                self.meter.dropped += len(self.unconfirmed)
                if self.seen and not self.position and not self.place.nesting:
                    _warn_of_empty(self.ctx.run, shards, node.index)
                return []
            if self._counted.rows:
                self._counted.close()
            self.unconfirmed += items[(node.index - self.seen) % shards :: shards]
            self.seen += len(items)
        # An error is read alone, so it can only be first. It is raised from `held`.
        n = 0 if isinstance(ours[0], Failure) else n
        self.hold(ours[n:])
        return ours[:n]

    def _confirmed(self) -> list[Any]:
        ours, node = self.unconfirmed, self.node
        in_doubt = node.drop_remainder and self.seen % node.num_shards > node.index
        self.unconfirmed = [ours.pop()] if in_doubt and ours else []
        return ours

    def _save(self, saved: Saved) -> None:
        seen = self.seen - len(self._counted.to_take_back())
        super()._save(saved)
        saved["seen"] = seen

    def _rewind(self, count: int) -> Saved | None:
        shards, index = self.node.num_shards, self.node.index
        ours = -((index - self.seen) // shards) - len(self.unconfirmed)
        seen = (ours - count) * shards + index
        return self._with_input_rewound(self.seen - seen, seen=seen, unconfirmed=[])
