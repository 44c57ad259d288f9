"""The hooks of nodes whose saved state can be computed from a count, without running anything."""

from __future__ import annotations

from typing import Any, TypeAlias

Saved: TypeAlias = dict[str, Any]  # One stage's state, which holds the states of its inputs.


class Seeking:
    """A cursor is a stage's state with nothing read ahead, or {} for the start.

    A cursor has no layer for a map, so it fits the plan however the optimizer has rewritten that.
    """

    __slots__ = ()

    def addressed(self, deterministic: bool | None) -> bool:
        """Whether `advanced` works.

        `deterministic` is the default for stages that do not set it. None means that every stage
        keeps its order whatever it sets, as it does before a `shard`.
        """
        return False

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        """The cursor `count` elements later, and how many elements there really were."""
        raise NotImplementedError


def moved_on(cursor: Saved, moved: int, **changes: Any) -> Saved:
    """The cursor after `moved` more elements, with the stage's own values set to `changes`."""
    position = cursor.get("position", 0) + moved
    common = {"position": position, "held": [], "ended": False, "is_cursor": True}
    return {**cursor, **common, **changes}
