"""One lane as a rank runs it: its stages, a buffer of its next rows, and its latest rows."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.interleave.node import Interleave
from asyncdata._ops.shard import Shard
from asyncdata._plan.fingerprint import fingerprint
from asyncdata._plan.node import Node, Plan
from asyncdata._plan.options import merge
from asyncdata._plan.randomness import UNSEEDED_IN_LANE
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.place import INNER
from asyncdata._stages.read_ahead import ReadAhead
from asyncdata._stages.stage import Stage, unread
from asyncdata._stored.state import check_inner_plan


def _dealing_seeds(plan: Node, share: tuple[int, int]) -> list[int]:
    """The seeds that decide which elements a `partition` or `shard` gives to this lane."""
    dealers = [node for node in plan.walk() if node.deals_anew and node.share == share]
    for node in plan.walk():
        if isinstance(node, Shard) and node.share == share:
            dealers += (each for each in node.input.walk() if each.redraws)
        # A `global_shuffle` of all the elements is moved behind the `partition` that follows it.
        elif isinstance(node, Permute) and share in node.shares():
            dealers += [node] * (node.length != node.input.cardinality())
    return [seed.value for node in dealers for seed in node.seeds]


def check_same_dealing(lanes: list[Lane]) -> None:
    first, *others = [lane for lane in lanes if lane.is_open and lane.dealing_seeds] or lanes[:1]
    for lane in others:
        if lane.dealing_seeds != first.dealing_seeds:
            raise ValueError(
                f"lanes {first.index} and {lane.index} shuffle with different seeds before their "
                "partition or shard, which would lose some elements and repeat others. Give "
                "every lane the same seed there"
            )


class Lane:
    ahead: ReadAhead

    def __init__(self, index: int, columns: range) -> None:
        self.index = index
        self.columns = columns  # Of its rows in a step, those that this rank takes.
        self.row = 0  # The number of the first row in the buffer.
        self.spent = False
        self.is_open = False
        self.saved: Saved | None = None  # From a restore, until it is open.
        self.recent: deque[Any] = deque()  # For a state, in case its stages cannot rewind.
        self._errors: deque[tuple[int, Failure]] = deque()  # Each with the number of the next row.

    def open(self, parent: Stage[Any], made: Any, on_output: Callable[[], None]) -> None:
        if not isinstance(made, Plan):
            raise TypeError(f"make must return a Dataset, not {type(made).__name__}")
        parent.place.check_nesting(made._depth)
        plan, saved, run = made._node, self.saved, parent.ctx.run
        for node in plan.walk():
            if not isinstance(node, Interleave) and not all(seed.given for seed in node.seeds):
                raise ValueError(
                    UNSEEDED_IN_LANE.format(
                        "shuffle_blocks" if node.kind == "read_blocks" else node.label
                    )
                )
        if saved is not None:
            check_inner_plan(saved["plan"], plan)
        self.dealing_seeds = _dealing_seeds(plan, (parent.node.count, self.index))
        self._fingerprint = fingerprint(plan)
        self.can_rewind = all(node.can_rewind for node in plan.walk())
        options = merge(run.options, made._options)
        plan, _, self._layout = run.optimize(plan, options, saved and saved["layout"])
        ctx = parent.ctx.replace(
            lane=self.index,
            path=(*parent.ctx.path, *(() if parent.ctx.lane is None else (parent.ctx.lane,))),
            in_order=True,
            reads_in_bulk=self.can_rewind and parent.place.lanes > 1,
            sharded=False,
            shares=(),
            inner=None,
            extendable=False,
            file_cache=made._options.file_cache or parent.ctx.file_cache,
        )
        stage = parent.build(plan, INNER, ctx)
        self.ahead, self.is_open = ReadAhead(stage, stage.place, on_output), True
        if saved is not None:
            stage.restore(saved["stage"])

    def take(self, count: int) -> list[Any]:
        rows = pop_many(self.ahead.buffer.items, count)
        self.row += len(rows)
        self.recent.extend(rows)
        return rows

    def take_failure(self) -> Failure:
        failure, self.ahead.buffer.failure = self.ahead.buffer.failure, None
        assert failure is not None
        self._errors.append((self.row, failure))
        return failure

    def forget_all_but(self, count: int) -> None:
        pop_many(self.recent, len(self.recent) - count)
        while self._errors and self._errors[0][0] < self.row - len(self.recent):
            self._errors.popleft()

    def save(self, wanted_row: int) -> Saved | None:
        """A state at or before that row, or None if it cannot go back so far."""
        row = min(self.row, wanted_row)
        back = self.row - row
        if not back and (self.spent or not self.is_open):
            return {"row": row, "spent": self.spent, "inner": None if self.spent else self.saved}
        if not self.is_open:
            return None
        if (stage := self.ahead.rewound(back)) is None:
            if back > len(self.recent):
                return None
            rows = [*islice(self.recent, len(self.recent) - back, None)]
            for at, failure in reversed(self._errors):
                if at > row and hasattr(failure, "error"):  # The consumer has not had it.
                    rows.insert(at - row, failure)
            stage = unread(self.ahead.stage, rows + self.ahead.buffer.contents())
        inner = {"plan": self._fingerprint, "layout": list(self._layout), "stage": stage}
        return {"row": row, "spent": False, "inner": inner}

    def restore(self, saved: Saved) -> None:
        self.row, self.spent, self.saved = saved["row"], saved["spent"], saved["inner"]
