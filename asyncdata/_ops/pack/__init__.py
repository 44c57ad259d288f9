"""`pack`."""

from __future__ import annotations

from typing import Any

from asyncdata._ops.pack.best_fit import BestFitStage
from asyncdata._ops.pack.in_order import InOrderStage
from asyncdata._ops.pack.node import Pack
from asyncdata._runtime.context import Context
from asyncdata._runtime.place import Place
from asyncdata._stages.stage import Stage, runs


@runs(Pack)
def _open(node: Pack, ctx: Context, place: Place) -> Stage[Any]:
    return (InOrderStage if node.bins == 1 else BestFitStage)(node, ctx, place)
