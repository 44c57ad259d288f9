"""What the three fusions of maps and filters share."""

from __future__ import annotations

from dataclasses import replace

from asyncdata._ops.filter import Filter
from asyncdata._ops.map import Map
from asyncdata._ops.rewritten.fused import AsyncChain, Chain, Fused, Step
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.call_spec import stage_user
from asyncdata._plan.functions import is_async
from asyncdata._plan.node import Node


def is_map(node: Node) -> bool:
    return type(node) is Map or (isinstance(node, Fused) and not node.filters)


def is_filter(node: Node) -> bool:
    return type(node) is Filter or (
        isinstance(node, Fused) and all(step.is_filter for step in node.steps)
    )


def _as_fused(node: Map | Filter) -> Fused:
    if isinstance(node, Fused):
        return node
    if isinstance(node, Filter):
        return Fused(node.input, node.call, steps=(Step(node.call.fn, True, node.label, (0, 1)),))
    settings = (node.concurrency, node.buffer_size, node.deterministic)
    return Fused(
        node.input,
        node.call,
        *settings,
        on_request=node.on_request,
        numbering=node.numbering,
        steps=(Step(node.call.fn, False, node.label, node.numbering),),
    )


def _is_plain(node: Map | Filter) -> bool:
    """Whether its function takes only the element, and no argument applies to each call."""
    draws = isinstance(node, Map) and (node.random is not None or node.takes_pairs)
    return not (draws or node.call.is_guarded) and node.call.resource is None


def _can_share_a_stage(first: Fused, second: Fused) -> bool:
    if first.call.executor != second.call.executor or first.buffer_size or second.buffer_size:
        return False
    if first.call.pool is not second.call.pool:
        return False
    functions = [step.fn for step in (*first.steps, *second.steps)]
    # A chain calls each function as it is, so `read_files` would run without the file cache.
    if any(map(stage_user, functions)):
        return False
    # A sync function after an async one would have to run on the loop.
    if len(set(map(is_async, functions))) > 1:
        return False
    if second.filters:  # It would run with the first one's concurrency.
        return first.concurrency is None or second.call.pure
    settings = {
        (n.concurrency, n.deterministic, n.call.pure, n.on_request) for n in (first, second)
    }
    return len(settings) == 1


def fuse(name: str, first: Node, second: Node, planning: Planning) -> Node | None:
    assert isinstance(first, Map | Filter) and isinstance(second, Map | Filter)
    one, two = _as_fused(first), _as_fused(second)
    if not (
        _is_plain(first)
        and _is_plain(second)
        and planning.reshapes(name, second, _can_share_a_stage(one, two))
    ):
        return None
    steps = one.steps + two.steps
    chain = AsyncChain(steps) if all(is_async(step.fn) for step in steps) else Chain(steps)
    fused = replace(
        one, call=replace(one.call, fn=chain, pure=one.call.pure and two.call.pure), steps=steps
    )
    # They can differ only where a saved state needs this fusion, and the settings have changed.
    if not two.filters and one.concurrency != two.concurrency:
        fused = replace(fused, concurrency=None)
    planning.keep_number(first, fused)
    return fused
