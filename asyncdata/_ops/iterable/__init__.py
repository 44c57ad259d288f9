"""`from_iterable`, and the iterables that an `interleave` function returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import Any

from asyncdata._ops.iterable import hugging_face
from asyncdata._ops.iterable.feed import Feed, is_stateful
from asyncdata._ops.iterable.replay import RunningDigest
from asyncdata._ops.iterable.task_feed import TaskFeed
from asyncdata._ops.iterable.thread_feed import ThreadFeed
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.call_spec import name_of
from asyncdata._runtime.context import Context, Run
from asyncdata._runtime.crew import Pending, being_cancelled
from asyncdata._runtime.errors import Failure, StateError
from asyncdata._runtime.node import Node, plan_node
from asyncdata._runtime.opener import Opener, Raised
from asyncdata._runtime.place import Place
from asyncdata._runtime.stage import Saved, Stage
from asyncdata._runtime.threads import WorkerThread


def is_iterable(value: object) -> bool:
    return any(hasattr(type(value), name) for name in ("__iter__", "__aiter__", "__getitem__"))


def is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__") or hasattr(type(value), "__anext__")


@plan_node
class FromIterable(Node):
    kind = "from_iterable"
    source: Any
    factory: Callable[[], Any] | None = None  # In place of `source`.
    reopens: bool = False  # An interleave's function made `source`, and can do so again.
    thread: WorkerThread | None = None  # The thread that made `source`.
    latest: list[object] = field(default_factory=list)  # The iterator of the latest pass.
    just_loaded: set[bool] = field(default_factory=set)  # With a state from between two passes.
    # The length of the latest pass, if the source's own state made that start midway.
    resumed: list[int] = field(default_factory=list)

    @property
    def signature(self) -> str:
        return f"{self.kind}({name_of(self.factory or self.source)})"

    @property
    def has_effects(self) -> bool:
        return True

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.source, self.factory)

    def open(self, ctx: Context, place: Place) -> Stage[Any]:
        return IterableStage(self, ctx, place)


def _stateful_sources(plan: Node) -> list[FromIterable]:
    return [n for n in plan.walk() if isinstance(n, FromIterable) and is_stateful(n.source)]


def save_idle_sources(plan: Node, run: Run) -> list[list[Any]]:
    """The states of sources that no stage is reading, which may matter to their next pass."""
    feeds = [each for host in run.hosts for each in host.pausables if isinstance(each, Feed)]
    busy = {id(feed.source) for feed in feeds if not feed.done}
    return [
        [] if id(n.source) in busy else [n.source.state_dict()] for n in _stateful_sources(plan)
    ]


def load_idle_sources(plan: Node, states: list[list[Any]]) -> None:
    for node, state in zip(_stateful_sources(plan), states, strict=False):
        if state and not hugging_face.is_stream(node.source):  # Each of its passes starts afresh.
            node.source.load_state_dict(state[0])
            node.just_loaded.add(True)


class IterableStage(Stage[Any]):
    def __init__(self, node: FromIterable, ctx: Context, place: Place) -> None:
        super().__init__(ctx, place)
        self._node = node
        self._feed: Feed | None = None
        self._thread = node.thread
        self._passed = self._resumed_at = 0
        # None where the source is never read again to find its position.
        self._given = RunningDigest() if node.reopens or not is_iterator(node.source) else None
        self._patient = False
        self._may_start_at_end = False
        self._source_state: list[Any] = []  # Holds it, if the source has one.

    @property
    def busy(self) -> bool:
        return self._feed is not None and self._feed.busy

    def set_patient(self, patient: bool) -> None:
        self._patient = patient
        if self._feed is not None:
            self._feed.set_patient(patient)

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
            feed.set_patient(self._patient)
        await feed.advance_to(self._passed + n)
        if feed.items:
            items = pop_many(feed.items, n)
            self._passed += len(items)
            if self._given is not None and feed.stateful is None:
                self._given.add(items)
            if self.place.reuse.found:
                self.place.reuse.warn(self, n)
            if feed.done and not feed.items and feed.error is None:
                self._end_pass()
            return items
        if self._may_start_at_end and not self._passed and feed.error is None:
            # Some sources resume at the end of their last pass, and start afresh only after that.
            feed.close([])
            self._feed, self._source_state = None, []
            return await self._read(n)
        if feed.error is not None:
            self.ended = True
            failure, feed.error = self.fail(feed.error, truncates=True), None
            raise failure
        self._end_pass()
        return []

    def _end_pass(self) -> None:
        node, self.ended = self._node, True
        if self._passed in node.resumed:
            self.ctx.run.warn(
                (self.place, "resumed again"),
                f"stage {self.place.label} gave {self._passed:,} elements, which is just what was "
                "left of the restored pass before. Its load_state_dict seems to hold for every "
                "pass, and should hold for one",
            )
        by_own_state = self._source_state and self._resumed_at
        node.resumed[:] = [self._passed - self._resumed_at] if by_own_state else []

    async def _open(self) -> Feed:
        node, source = self._node, self._node.source
        loaded = bool(node.just_loaded or self._source_state)
        self._may_start_at_end = loaded and not is_iterator(source)
        node.just_loaded.clear()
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
        checked = self.ctx.run.options.check_replay is not False
        feed.resume_from(self._passed, self._source_state, self._given if checked else None)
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
        if feed is None or feed.stateful is None:
            saved["given"] = self._given and self._given.saved()
            return  # What the feed has buffered will be made again.
        saved["held"] += feed.items
        saved["passed"], saved["source"] = self._passed + len(feed.items), feed.state
        saved["ended"] = feed.done
        if feed.error is not None:
            saved["held"].append(Failure.at(feed.error, self.place.label, saved["passed"], True))

    def _restore(self, saved: Saved) -> None:
        self._passed, self._source_state = saved["passed"], saved["source"]
        self._resumed_at = self._passed
        given = saved.get("given")  # The first release saved none.
        self._given = RunningDigest(*given) if given else None
