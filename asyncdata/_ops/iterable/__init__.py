"""`from_iterable`, and the iterables that an `interleave` function returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from asyncdata._ops.iterable.feed import Feed, is_stateful
from asyncdata._ops.iterable.task_feed import TaskFeed
from asyncdata._ops.iterable.thread_feed import ThreadFeed
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.context import Context
from asyncdata._runtime.crew import Pending, being_cancelled
from asyncdata._runtime.errors import Failure, StateError
from asyncdata._runtime.node import Node
from asyncdata._runtime.opener import Opener, Raised
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage
from asyncdata._runtime.threads import WorkerThread


def is_iterable(value: object) -> bool:
    return any(hasattr(type(value), name) for name in ("__iter__", "__aiter__", "__getitem__"))


def is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__") or hasattr(type(value), "__anext__")


@dataclass(frozen=True, slots=True, eq=False)
class FromIterable(Node):
    kind = "from_iterable"
    source: Any
    factory: Callable[[], Any] | None = None  # In place of `source`.
    reopens: bool = False  # An interleave's function made `source`, and can do so again.
    thread: WorkerThread | None = None  # The thread that made `source`.
    latest: list[object] = field(default_factory=list)  # The iterator of the latest pass.

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.source, self.factory)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return IterableStage(self, ctx, place)


class IterableStage(Stage[Any]):
    def __init__(self, node: FromIterable, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self._node = node
        self._feed: Feed | None = None
        self._thread = node.thread
        self._passed = 0
        self._source_state: list[Any] = []  # Holds it, if the source has one.

    @property
    def busy(self) -> bool:
        return self._feed is not None and self._feed.busy

    async def _read(self, n: int) -> list[Any]:
        feed = self._feed
        if feed is None:
            try:
                feed = self._feed = await self._open()
            except BaseException as error:
                if being_cancelled(error):
                    raise
                self.ended = True
                raise self.fail(Raised(error).error, truncates=True) from None
        await feed.advance_to(self._passed + n)
        if feed.items:
            items = pop_many(feed.items, n)
            self._passed += len(items)
            self.ended = feed.done and not feed.items and feed.error is None
            return items
        self.ended = True
        if feed.error is not None:
            failure, feed.error = self.fail(feed.error, truncates=True), None
            raise failure
        return []

    async def _open(self) -> Feed:
        node, source = self._node, self._node.source
        if node.factory is not None:
            source, self._thread = await Opener(self, node.factory, movable=False).open()
            if not is_iterable(source):
                raise TypeError(
                    f"the function must return an iterable, not {type(source).__name__}"
                )
        if is_iterator(source) and not (node.reopens or self._source_state):
            if any(source is used for used in node.latest):
                raise RuntimeError(
                    "this iterator can be read only once, and an earlier pass has used it. "
                    "Give from_iterable a function that returns a fresh one"
                )
            node.latest[:] = [source]
        ours = node.factory is not None or node.reopens
        on_loop = hasattr(type(source), "__aiter__")
        feed = TaskFeed(self, source, ours) if on_loop else ThreadFeed(self, source, ours)
        feed.thread, self._thread = self._thread, None
        feed.resume_from(self._passed, self._source_state)
        return feed

    def _close(self, pending: Pending) -> None:
        if self._feed is not None:
            self._feed.close(pending)
        if self._thread is not None:
            self._thread.give_back(pending)

    def _save(self, saved: Saved) -> None:
        node, feed = self._node, self._feed
        source = node.source if feed is None else feed.source
        stateful = is_stateful(source) or (feed is not None and feed.stateful is not None)
        if is_iterator(node.source) and not (node.reopens or stateful):
            raise StateError(
                f"cannot save stage {self.place.label}: a one-shot iterator cannot be read again. "
                "Give it a function that returns a fresh one, or state_dict and load_state_dict"
            )
        saved["passed"], saved["source"] = self._passed, self._source_state
        if feed is None and stateful and not self._source_state:
            saved["source"] = [source.state_dict()]
        if feed is None or feed.stateful is None:
            return  # What the feed has buffered will be made again.
        saved["held"] += feed.items
        saved["passed"], saved["source"] = self._passed + len(feed.items), feed.state
        saved["ended"] = feed.done
        if feed.error is not None:
            saved["held"].append(Failure.at(feed.error, self.place.label, saved["passed"], True))

    def _restore(self, saved: Saved) -> None:
        self._passed, self._source_state = saved["passed"], saved["source"]
