"""One input of an interleave: an outer element, the stage made from it, and its queue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from asyncdata._runtime.buffer import Buffer
from asyncdata._runtime.crew import Pending
from asyncdata._runtime.fingerprint import fingerprint
from asyncdata._runtime.meter import Meter
from asyncdata._runtime.node import Node
from asyncdata._runtime.resource import Scope
from asyncdata._runtime.stage import Saved, Stage


class Input(Buffer[Any]):
    __slots__ = (
        "early",
        "element",
        "filling",
        "layout",
        "permit",
        "plan",
        "position",
        "saved",
        "scope",
        "stage",
    )

    def __init__(self, meter: Meter, position: int, element: Any) -> None:
        super().__init__(meter)
        self.position = position
        self.element = element
        self.stage: Stage[Any] | None = None
        self.scope: Scope | None = None
        self.saved: Saved | None = None  # For the stage, once it is made.
        self.plan: Node | None = None
        self.layout: Sequence[tuple[str, int]] = ()
        self.early = False  # Opened ahead of its turn.
        self.filling = False  # Given to the fillers.
        self.permit = False  # Counted against the concurrency.

    def close(self, pending: Pending) -> None:
        if self.stage is not None:
            self.stage.close(pending)
        if self.scope is not None:
            self.scope.close(pending)
        self.stage = self.scope = self.element = self.plan = None

    def save(self) -> Saved:
        return {
            "position": self.position,
            "element": self.element,
            "items": list(self.items),
            "failure": self.failure,
            "ended": self.ended,
            "inner": self._save_inner(),
        }

    def _save_inner(self) -> Saved | None:
        if self.stage is None or self.plan is None:
            return self.saved
        return {
            "plan": fingerprint(self.plan),
            "layout": list(self.layout),
            "stage": self.stage.save(),
        }

    @classmethod
    def restore(cls, meter: Meter, saved: Saved) -> Input:
        restored = cls(meter, saved["position"], saved["element"])
        if saved["items"]:
            restored.put(saved["items"])
        restored.failure = saved["failure"]
        restored.ended = saved["ended"]
        restored.saved = saved["inner"]
        return restored
