"""Random access: turning a plan into one that gives only the elements at some indices."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import add
from typing import Any

from asyncdata._ops.batch import Batch
from asyncdata._ops.concatenate import Concatenate
from asyncdata._ops.enumerate import Enumerate
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.indexed import Indexed, Indices
from asyncdata._ops.map import Map
from asyncdata._ops.repeat import Repeat
from asyncdata._ops.shard import Shard
from asyncdata._ops.skip import Skip
from asyncdata._ops.split import Split
from asyncdata._ops.take import Take
from asyncdata._ops.unbatch import Unbatch
from asyncdata._ops.zip import Zip
from asyncdata._runtime import limits
from asyncdata._runtime.call_spec import CallSpec
from asyncdata._runtime.context import Context
from asyncdata._runtime.node import Conduit, Node, OneToOne, Shape, UnaryNode, plan_node
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Stage, UnaryStage

_MEMBER_BLOCK = 1 << 16


@plan_node
class Gather(OneToOne):
    """The elements of a source in memory, at the indices of its input."""

    kind = "gather"
    source: Indexed

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def signature(self) -> str:
        return self.source.signature

    @property
    def contents(self) -> tuple[object, ...]:
        return self.source.contents

    def shape(self) -> Shape:
        return self.source.shape()

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return BulkStage(self, self.source.at, ctx, place)


@plan_node
class Reindex(OneToOne):
    kind = "reindex"
    convert: Callable[[int], Any]
    stands_for: str
    share: tuple[int, int] | None = None  # If it stands for a shard.

    @property
    def label(self) -> str:
        return ""

    @property
    def signature(self) -> str:
        return self.stands_for

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return BulkStage(self, lambda indices: list(map(self.convert, indices)), ctx, place)


class BulkStage(UnaryStage[Any]):
    def __init__(
        self, node: UnaryNode, convert: Callable[[list[Any]], list[Any]], ctx: Context, place: Place
    ) -> None:
        super().__init__(node, ctx, place)
        self._convert = convert

    async def _read(self, n: int) -> list[Any]:
        return self._convert(await self.input.read(n))


def looked_up(node: Node, indices: Node) -> Node:
    """A plan for `node`'s elements at `indices`. Raises ValueError naming a stage in the way."""

    def through(before: Node, convert: Callable[[int], int]) -> Node:
        return looked_up(before, Reindex(indices, convert, node.signature, node.share))

    match node:
        case Indices():
            return indices
        case Indexed():
            return Gather(indices, node)
        case Map():
            return replace(node, input=looked_up(node.input, indices), on_request=True)
        case Gather() | Reindex() | Permute() | Conduit():
            return replace(node, input=looked_up(node.input, indices))
        case Take():
            return looked_up(node.input, indices)
        case Skip():
            return through(node.input, partial(add, node.count))
        case Shard():
            return through(node.input, lambda at: at * node.num_shards + node.index)
        case Repeat() if isinstance(each := node.input.cardinality(), int):
            return through(node.input, lambda at: at % each)
        case Split() if isinstance(length := node.input.cardinality(), int):
            return through(node.input, _members(node, length).item)
        case Zip():
            return Zip(tuple(looked_up(part, indices) for part in node.parts))
        case Enumerate():
            numbers = Reindex(indices, partial(add, node.start), node.signature)
            return Zip((numbers, looked_up(node.input, indices)))
        case Batch() if (size := node.shape()[0]) is not None:
            runs = Reindex(indices, lambda at: range(at * size, (at + 1) * size), node.signature)
            return replace(node, input=looked_up(node.input, Unbatch(runs)))
        case Concatenate():
            return _joined(node, indices)
    raise ValueError(
        f"global_shuffle needs random access, which {node.label} does not give. "
        "Move it before that stage, or use shuffle"
    )


def _members(split: Split, length: int) -> Any:
    import numpy as np

    if length > limits.LISTED:
        raise ValueError(
            f"global_shuffle lists the members of a split, so that can be of at most "
            f"{limits.LISTED:,} elements, not {length:,}. Cut it with take and skip instead"
        )
    choose = split.chooser()
    blocks = [
        start + np.flatnonzero(choose(start, min(_MEMBER_BLOCK, length - start)))
        for start in range(0, length, _MEMBER_BLOCK)
    ]
    return np.concatenate(blocks) if blocks else np.empty(0, int)


@dataclass(frozen=True)
class _Joined:
    starts: tuple[int, ...]
    sources: tuple[Any, ...]

    def __call__(self, index: int) -> Any:
        part = bisect_right(self.starts, index) - 1
        source, index = self.sources[part], index - self.starts[part]
        return source.at([index])[0] if isinstance(source, Indexed) else source(index)


def _joined(node: Concatenate, indices: Node) -> Node:
    lookups = [p for p in node.parts if isinstance(p, Map) and isinstance(p.input, Indices)]
    sources = tuple(p.call.fn if p in lookups else p for p in node.parts)
    for source in sources:
        if isinstance(source, Node) and not isinstance(source, Indexed):
            raise ValueError(
                f"global_shuffle can follow a concatenate of sources, but not of {source.label}. "
                "Concatenate first, and add that stage afterwards"
            )
    lengths = [count for part in node.parts if isinstance(count := part.cardinality(), int)]
    getter = _Joined(tuple(accumulate(lengths[:-1], initial=0)), sources)
    like = lookups[0] if lookups else Map(indices, CallSpec(getter, pure=True))
    call = replace(like.call, fn=getter, pure=all(each.call.pure for each in lookups))
    return replace(like, input=indices, call=call, name=node.label, on_request=True)


def _looks_up(node: Node) -> bool:
    if isinstance(node, Conduit):
        return _looks_up(node.input)
    return isinstance(node, Gather) or (isinstance(node, Map) and node.on_request)


def narrowed(node: Node, operator: Callable[[Node], Node]) -> Node:
    """Applies an operator that goes by position alone, beneath any look-ups at the plan's end.

    So `from_source(...).shard(...)` loads only its own share.
    """
    if isinstance(node, UnaryNode) and _looks_up(node):
        return replace(node, input=narrowed(node.input, operator))
    return operator(node)
