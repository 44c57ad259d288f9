"""`map(f).batch(n)` becomes `batch(n).map(f)`, where `f` can take a batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from asyncdata._ops.batch import Batch
from asyncdata._ops.map import Map
from asyncdata._ops.rewritten.vectorized import MapRun, Rebatch, Runs
from asyncdata._optimizer.map_and_batch_fusion import is_plain_batch
from asyncdata._optimizer.planning import Planning
from asyncdata._plan.call_spec import PureFunction, is_ufunc
from asyncdata._plan.functions import is_async
from asyncdata._plan.node import Node


def map_vectorization(node: Node, planning: Planning) -> Node | None:
    if not (is_plain_batch(node) and isinstance(node, Batch) and type(each := node.input) is Map):
        return None
    call, whole = each.call, _for_a_batch(each)
    plain = each.random is None and not each.takes_pairs and call.resource is None
    limited = call.is_guarded or each.buffer_size is not None
    suitable = whole is not None and not is_async(call.fn) and not planning.strictly_bounded
    if limited or not plain or not planning.reshapes("map_vectorization", each, suitable):
        return None
    choose = bool(planning.options.optimization.map_vectorization.use_choose_fastest)
    runs = Runs(each.input, node.sizes, node.drop_remainder, list)
    fn = MapRun(call.fn, whole or _no_batch_function, choose)
    mapped = replace(each, input=runs, call=replace(call, fn=fn), name=each.label, vectorized=None)
    planning.keep_number(each, mapped)
    return Rebatch(mapped, node, each.label, each.numbering)


def _for_a_batch(node: Map) -> Callable[..., Any] | None:
    fn: Any = node.call.fn
    if is_ufunc(fn) and fn.nin == 1 and fn.signature is None:
        return node.vectorized or node.call.fn
    return node.vectorized or (fn._for_a_batch() if isinstance(fn, PureFunction) else None)


def _no_batch_function(_: Any) -> None:
    """Makes each batch fall back to single calls, if only a saved state needs this rewrite."""
    raise TypeError
