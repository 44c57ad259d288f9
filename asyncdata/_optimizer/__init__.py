"""Rewrites from plan to plan. Each looks at one node, and gives its replacement or None."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from asyncdata._base.errors import StateError
from asyncdata._optimizer.filter_fusion import filter_fusion
from asyncdata._optimizer.filter_with_random_uniform_fusion import filter_with_random_uniform_fusion
from asyncdata._optimizer.hoist_random_uniform import hoist_random_uniform
from asyncdata._optimizer.inject_prefetch import inject_prefetch
from asyncdata._optimizer.map_and_batch_fusion import map_and_batch_fusion
from asyncdata._optimizer.map_and_filter_fusion import map_and_filter_fusion
from asyncdata._optimizer.map_fusion import map_fusion
from asyncdata._optimizer.map_parallelization import map_parallelization
from asyncdata._optimizer.map_vectorization import map_vectorization
from asyncdata._optimizer.noop_elimination import noop_elimination
from asyncdata._optimizer.parallel_batch import parallel_batch
from asyncdata._optimizer.planning import Layout, Planning
from asyncdata._optimizer.reorder_data_discarding_ops import reorder_data_discarding_ops
from asyncdata._optimizer.shuffle_and_repeat_fusion import shuffle_and_repeat_fusion
from asyncdata._plan.node import Node
from asyncdata._plan.options import OptimizationOptions, Options


class Rewrite(NamedTuple):
    apply: Callable[[Node, Planning], Node | None]
    by_default: bool = False

    @property
    def name(self) -> str:
        return self.apply.__name__


# The order matters: first discard elements, then fuse calls, and then make those concurrent.
REWRITES = (
    Rewrite(noop_elimination, by_default=True),
    Rewrite(reorder_data_discarding_ops, by_default=True),
    Rewrite(filter_with_random_uniform_fusion),
    Rewrite(hoist_random_uniform),
    Rewrite(map_vectorization),
    Rewrite(map_fusion),
    Rewrite(filter_fusion),
    Rewrite(map_and_filter_fusion),
    Rewrite(map_parallelization),
    Rewrite(map_and_batch_fusion, by_default=True),
    Rewrite(parallel_batch),
    Rewrite(shuffle_and_repeat_fusion, by_default=True),
)


class Optimized(NamedTuple):
    plan: Node
    applied: list[str]
    layout: Layout


def _enabled(rewrite: Rewrite, options: OptimizationOptions) -> bool:
    given = getattr(options, rewrite.name)
    given = getattr(given, "enabled", given)
    return (
        rewrite.by_default and options.apply_default_optimizations is not False
        if given is None
        else bool(given)
    )


def _everywhere(node: Node, rewrite: Rewrite, planning: Planning) -> Node:
    if inputs := node.inputs:
        node = node.with_inputs(tuple([_everywhere(each, rewrite, planning) for each in inputs]))
    return rewrite.apply(node, planning) or node


def optimized(
    plan: Node, options: Options, layout: Sequence[tuple[str, int]] | None = None
) -> Optimized:
    """With the `layout` of a saved state, the plan that this state fits."""
    planning, settings = Planning(plan, options, layout), options.optimization
    needed = {name for name, _ in layout or ()}
    if needed:
        needed.add("noop_elimination")  # A no-op may have come between stages that were joined.
    rewrites = [each for each in REWRITES if each.name in needed or _enabled(each, settings)]
    applied: dict[str, None] = {}
    before = None
    while plan is not before:
        before = plan
        for rewrite in rewrites:
            while (rewritten := _everywhere(plan, rewrite, planning)) is not plan:
                plan, applied[rewrite.name] = rewritten, None
    tunes_buffers = settings.autotune_buffers and settings.autotune is not False
    if (
        tunes_buffers
        and not planning.strictly_bounded
        and (buffered := inject_prefetch(plan)) is not plan
    ):
        plan, applied["autotune_buffers"] = buffered, None
    if layout and sorted(planning.layout) != sorted(planning.expected):
        raise StateError(
            f"the state was saved after the rewrites {sorted(needed)}, which no longer fit: "
            "has a prefetch or background come between two stages?"
        )
    return Optimized(plan, list(applied), planning.layout)
