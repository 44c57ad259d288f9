"""Moving an operator that goes by position ahead of the stages that load elements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from asyncdata._ops.indexed import Gather
from asyncdata._ops.map import Map
from asyncdata._plan.bases import PassThrough, UnaryNode
from asyncdata._plan.node import Node


def _looks_up(node: Node) -> bool:
    if isinstance(node, PassThrough):
        return _looks_up(node.input)
    return isinstance(node, Gather) or (isinstance(node, Map) and node.on_request)


def before_lookups(node: Node) -> Node:
    """The last stage of the plan that is not a look-up."""
    while isinstance(node, UnaryNode) and _looks_up(node):
        node = node.input
    return node


def insert_before_lookups(node: Node, operator: Callable[[Node], Node]) -> Node:
    """Applies an operator that goes by position alone, before any look-ups at the plan's end.

    So `from_source(...).shard(...)` loads only its own share.
    """
    if isinstance(node, UnaryNode) and _looks_up(node):
        return replace(node, input=insert_before_lookups(node.input, operator))
    return operator(node)
