"""The stage behind `repeat` and `concatenate`: one input after another."""

from __future__ import annotations

from collections import deque
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._plan.node import Node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.task_pool import Pending
from asyncdata._stages.stage import N, Stage

_REWINDABLE_PARTS = 4


class SequenceStage(Stage[N]):
    """Each part is closed, its clean-up included, before the next is made."""

    kept = ("index", "produced")
    repeats_errors = True  # If its parts do.

    def _connect(self, node: Node) -> None:
        self._given = 0  # Elements of the current part.
        self._spent: deque[tuple[Stage[Any], int]] = deque(maxlen=_REWINDABLE_PARTS)
        self._is_exact: bool | None = None  # Of its horizon, once it has one.
        self.index = 0
        self.produced = False  # Whether the latest part gave an element.
        self.current: Stage[Any] | None = None

    def _part(self, index: int) -> Stage[Any] | None:
        """The stage of that part, or None after the last."""
        raise NotImplementedError

    @property
    def busy(self) -> bool:
        return self.current is not None and self.current.busy

    def expect(self, count: int, is_exact: bool = True) -> None:
        self.horizon, self._is_exact = self.position + count, is_exact
        if self.current is not None:
            self.current.expect(count, is_exact)

    async def _read(self, n: int) -> list[Any]:
        while True:
            if self.current is None:
                self.ended = True  # Stays so if the part cannot be made.
                self.current = self._part(self.index)
                if self.current is None:
                    return []
                self.ended = self.produced = False
                if self._is_exact is not None:
                    self.current.expect(max(n, self.horizon - self.position), self._is_exact)
            if items := await self.current.read(n):
                self.produced = True
                self._given += len(items)
                return items
            spent, self.current = self.current, None
            self.index += 1
            self.meter.passes += self.produced
            if any(node.kind == "from_iterable" for node in spent.node.walk()):
                self._spent.clear()  # Keeping its stage would keep the user's iterable alive.
            else:
                self._spent.append((spent, self._given))
            self._given = 0
            await spent.aclose()

    def _close(self, pending: Pending) -> None:
        if self.current is not None:
            self.current.close(pending)

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["part"] = None if self.current is None else self.current.save()

    def _rewind(self, count: int) -> Saved | None:
        for back, (part, given) in enumerate([(self.current, self._given), *reversed(self._spent)]):
            if part is not None and count <= given:
                saved = part.rewound(count)
                return saved and {"index": self.index - back, "produced": True, "part": saved}
            count -= given
        return None

    def take_back(self, outputs: list[Any]) -> Saved | None:
        count = len(outputs)
        if self.current is None or self.held or count > self._given:
            return None
        if Failure in map(type, outputs) or (part := self.current.take_back(outputs)) is None:
            return None
        common = {"position": self.position - count, "held": [], "ended": False}
        return {**common, "index": self.index, "produced": True, "part": part}

    def _restore(self, saved: Saved) -> None:
        self.current = None
        if saved["part"] is not None:
            self.produced = True
            self.current = self._part(saved["index"])
            if self.current is not None:
                self.current.restore(saved["part"])
        super()._restore(saved)
