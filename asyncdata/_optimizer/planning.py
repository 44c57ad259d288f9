"""What a rewrite may ask about the pipeline that it is working on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from asyncdata._plan.bases import CallNode
from asyncdata._plan.node import Node
from asyncdata._plan.options import Options
from asyncdata._plan.owners import numbered, with_owners

Layout: TypeAlias = list[tuple[str, int]]


class Planning:
    """Some rewrites change what the stages hold, and so the form of a saved state.

    `layout` lists those: each one's name, and the number of the function at which it fired. Given the
    `saved` layout of a state, exactly these fire again, whatever the options and settings are now.
    """

    def __init__(
        self, plan: Node, options: Options, saved: Sequence[tuple[str, int]] | None
    ) -> None:
        self.options = options
        self.layout: Layout = []
        self.replaying = saved is not None
        calls = [(at, node.call) for at, node in with_owners(plan) if isinstance(node, CallNode)]
        self._numbers = {call: number for number, call in reversed(list(numbered(calls)))}
        # A negative number that is not among these is from a named source that was left out.
        ours = set(self._numbers.values())
        self.expected = [(name, at) for name, at in saved or () if at >= 0 or at in ours]
        self._unused = self.expected.copy()

    @property
    def strictly_bounded(self) -> bool:
        """Whether the user has limited reading ahead, which no rewrite may then add."""
        return self.options.max_read_ahead is not None

    def reshapes(self, name: str, at: CallNode, suitable: bool) -> bool:
        """Whether the rewrite `name` fires at this node. If so, it is added to `layout`.

        A saved layout decides that if there is one, and otherwise `suitable` does.
        """
        key = (name, self._numbers[at.call])
        if not (key in self._unused if self.replaying else suitable):
            return False
        if self.replaying:
            self._unused.remove(key)
        self.layout.append(key)
        return True

    def keep_number(self, old: CallNode, new: CallNode) -> None:
        """Gives `new`, which replaces `old` and has another function, the same number."""
        self._numbers[new.call] = self._numbers[old.call]
