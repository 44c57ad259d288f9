"""`group_by_window`, and `bucket_by_sequence_length`, which groups by length and pads."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from asyncdata._base import checks
from asyncdata._elements.padding import Padding
from asyncdata._ops.keyed import hashable
from asyncdata._plan.bases import UnaryNode
from asyncdata._plan.call_spec import PureFunction
from asyncdata._plan.node import Cardinality, count_of_groups, plan_node
from asyncdata._stages.reshaping import ReshapingStage
from asyncdata._stages.stage import runs


@plan_node
class Group(UnaryNode):
    """Its input is `Keyed`."""

    kind = "group_by_window"
    can_rewind = False
    size: int

    def cardinality(self) -> Cardinality:
        return count_of_groups(self.input.cardinality())


class Grouping(ReshapingStage[Any]):
    kept = ("groups",)
    drops = True

    def _setup(self, node: Any) -> None:
        self.groups: dict[Any, list[Any]] = {}

    def _group_of(self, result: Any) -> tuple[Hashable, int]:
        """The group of an element for which the function gave this, and its full size."""
        raise NotImplementedError

    def _release(self, key: Any, group: list[Any], full: bool) -> None:
        raise NotImplementedError

    def _feed_many(self, elements: list[Any]) -> None:
        groups = self.groups
        for result, element in elements:
            try:
                key, size = self._group_of(result)
                group = groups.setdefault(key, [])
            except Exception as error:
                self.reject(error, element)
                continue
            group.append(element)
            if len(group) == size:
                self._release(key, groups.pop(key), full=True)

    def _flush(self) -> None:
        keys = list(self.groups)
        with suppress(TypeError):  # Keys that have no order leave as they came.
            keys = sorted(keys)
        for key in keys:
            self._release(key, self.groups.pop(key), full=False)


@runs(Group)
class GroupStage(Grouping):
    def _setup(self, node: Group) -> None:
        super()._setup(node)
        self._size = node.size

    def _group_of(self, result: Any) -> tuple[Hashable, int]:
        return hashable(result), self._size

    def _release(self, key: Any, group: list[Any], full: bool) -> None:
        self.hold((group,))


@plan_node
class Buckets(UnaryNode):
    """Gives `(bucket, elements)`, for `PadBucket`. Its input is `Keyed` by length."""

    kind = "bucket_by_sequence_length"
    can_rewind = False
    boundaries: tuple[int, ...]
    sizes: tuple[int, ...]
    drop_remainder: bool

    def cardinality(self) -> Cardinality:
        return count_of_groups(self.input.cardinality())


@runs(Buckets)
class BucketStage(Grouping):
    def _group_of(self, result: Any) -> tuple[Hashable, int]:
        bucket = bisect_right(self.node.boundaries, checks.integer("length_fn's result", result))
        return bucket, self.node.sizes[bucket]

    def _release(self, key: Any, group: list[Any], full: bool) -> None:
        if full or not self.node.drop_remainder:
            self.hold(((key, group),))
        else:
            self.meter.dropped += len(group)


@dataclass(frozen=True)
class PadBucket(PureFunction):
    values: Any
    boundaries: tuple[int, ...] | None  # To pad to, in place of the batch's longest.

    def __call__(self, entry: tuple[int, list[Any]]) -> Any:
        bucket, group = entry
        if self.boundaries is None:
            return Padding(None, self.values)(group)
        if bucket == len(self.boundaries):
            raise ValueError(
                f"with pad_to_bucket_boundary, every length must be below {max(self.boundaries)}"
            )
        return Padding(None, self.values, self.boundaries[bucket] - 1)(group)

    def _outline(self) -> Any:
        return (self.values, self.boundaries)
