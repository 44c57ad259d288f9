"""One input of an interleave: an outer element, the stage made from it, and its queue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from asyncdata._elements.sizes import size_of
from asyncdata._ops.indexed import ReturnedList
from asyncdata._ops.iterable import FromIterable
from asyncdata._plan.fingerprint import Fingerprint, fingerprint
from asyncdata._plan.node import Node, Plan
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.buffer import Buffer
from asyncdata._runtime.meter import Meter
from asyncdata._runtime.resource import Scope
from asyncdata._runtime.task_pool import Pending
from asyncdata._stages.stage import Stage

_SMALL = 1024  # Bytes.
_READ_ONCE = (ReturnedList, FromIterable)


class Input(Buffer[Any]):
    __slots__ = (
        "early",
        "element",
        "filling",
        "fingerprint",
        "is_light",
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
        self.fingerprint: Fingerprint | None = None
        self.layout: Sequence[tuple[str, int]] = ()
        self.is_light = False  # It has ended, and keeping it for a while costs little memory.
        self.early = False  # Opened ahead of its turn.
        self.filling = False  # Given to the fillers.
        self.permit = False  # Counted against the concurrency.

    def close(self, pending: Pending) -> None:
        if self.stage is not None:
            self.stage.close(pending)
        if self.scope is not None:
            self.scope.close(pending)

    def finish(self, pending: Pending, in_plan: bool) -> None:
        """Closes an input that has ended, but keeps its stage if that may still have to rewind.

        `in_plan` says that the element is an item of the outer plan, which keeps it alive anyway.
        """
        self.close(pending)
        plan, only_files = self.plan, True
        if plan is None or self.stage is None:
            return self._forget()
        for source in [n for n in plan.walk() if not n.inputs] if plan.inputs else (plan,):
            if isinstance(source, _READ_ONCE):
                return self._forget()
            only_files &= source.kind == "read"
        if only_files:
            self.is_light = in_plan or size_of(self.element) <= _SMALL
        else:
            self.is_light = in_plan and isinstance(self.element, Plan)

    def _forget(self) -> None:
        self.stage = self.scope = self.element = self.plan = None

    def save(self, back: int = 0) -> Saved | None:
        """Its state before the last `back` elements left its queue, or None if there is none."""
        count, saved = back + len(self.items), {"position": self.position, "element": self.element}
        if self.stage is not None and count and (stage := self.stage.rewound(count)) is not None:
            return {**saved, "items": [], "failure": None, "ended": False, **self._inner(stage)}
        saved.update(items=list(self.items), failure=self.failure, ended=self.ended)
        if self.stage is None or self.ended:
            return None if back else {**saved, "inner": None if self.ended else self.saved}
        return None if back else {**saved, **self._inner(self.stage.save())}

    def _inner(self, stage: Saved) -> Saved:
        if self.fingerprint is None and self.plan is not None:
            self.fingerprint = fingerprint(self.plan)
        return {"inner": {"plan": self.fingerprint, "layout": list(self.layout), "stage": stage}}

    @classmethod
    def restore(cls, meter: Meter, saved: Saved) -> Input:
        restored = cls(meter, saved["position"], saved["element"])
        if saved["items"]:
            restored.put(saved["items"])
        restored.failure = saved["failure"]
        restored.ended = saved["ended"]
        restored.saved = saved["inner"]
        return restored
