"""`cache`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from asyncdata._base.errors import Failure, StateError
from asyncdata._base.text import short_hash
from asyncdata._ops.cache.store import Contents, Draft, Store
from asyncdata._plan.bases import Selection
from asyncdata._plan.identity import setting
from asyncdata._plan.node import Cardinality, plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.buffer import pop_many
from asyncdata._runtime.context import Context
from asyncdata._runtime.task_pool import Pending
from asyncdata._runtime.threads import WorkerThread
from asyncdata._stages.stage import runs
from asyncdata._stages.unary import UnaryStage


@plan_node
class Cache(Selection):
    kind = "cache"
    store: Store = setting()
    key: str | None = None

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()


@runs(Cache)
class CacheStage(UnaryStage[Cache]):
    """Reads a complete pass from the store, or else its input, which it adds to a draft.

    The input always runs as epoch 0, in order. So the contents do not depend on which pass or rank
    wrote them, and a position in them can be found again after the cache has gone.
    """

    needs_an_input_each = True

    def _input_context(self) -> Context:
        return self.ctx.replace(epoch=0, path=(), shares=(), in_order=True)

    def _setup(self, node: Cache) -> None:
        self._store = node.store
        drawn = [
            seed.resolve(self.ctx)
            for each in node.input.walk()
            for seed in each.seeds
            if not seed.given
        ]
        self._own_origin = short_hash(drawn)  # The `origin` of the contents that this run makes.
        self._origin: str | None = None  # Of the contents that this pass has begun.
        self._taken = 0  # From the contents or the input.
        self._to_skip = 0
        self._chunk: deque[Any] = deque()
        self._contents: Contents | None = None
        self._draft: Draft | None = None
        self._thread: WorkerThread | None = None
        self._started = False
        self._from_input = False

    async def _call(self, function: Callable[[], Any]) -> Any:
        if not self._store.blocks:
            return function()
        if self._thread is None:
            self._thread = WorkerThread.borrow(self.host, self.place)
            self.place.executor = "thread"
        outcome = await self._thread.submit(function)
        if outcome.error is not None:
            raise outcome.error
        return outcome.value

    def _open(self) -> None:
        contents = self._contents = self._store.find()
        if contents is not None and self._origin in (None, contents.origin):
            self._origin = contents.origin
            return
        self._release()
        if not self._can_be_made_again():
            raise StateError(
                "cannot restore stage cache: the contents that the state was reading are gone, "
                "and a stage before it has no seed, so they cannot be made again"
            )
        if contents is None:
            self._draft = self._store.draft(self._own_origin)

    def _can_be_made_again(self) -> bool:
        return self._origin in (None, self._own_origin)

    def _falls_back_to_input(self, error: Exception) -> bool:
        """Whether to read the input after this error of the store, and if so, warns.

        It does where a later `ignore_errors` would hide the error, and so the loss of elements.
        """
        if not isinstance(error, self.ctx.ignored) or not self._can_be_made_again():
            return False
        self.ctx.run.warn(
            (self.place, "unusable"),
            f"the cache cannot be used, so its input is read instead: {type(error).__name__}: {error}",
        )
        return True

    def _release(self) -> None:
        for each in (self._contents, self._draft):
            if each is not None:
                each.close()
        self._contents = self._draft = None

    async def _read(self, n: int) -> list[Any]:
        try:
            if not self._started:
                await self._call(self._open)
                self._started, self._from_input = True, self._contents is None
                self._to_skip = self._taken if self._from_input else 0
            if self._contents is not None:
                return await self._replay(self._contents, n)
        except Exception as error:
            if not self._falls_back_to_input(error):
                self.ended = True
                raise self.fail(error, truncates=True) from None
            self._started = self._from_input = True
            self._to_skip = self._taken
            await self._call(self._release)
        while not self.held and not self.ended:
            await self._record(n)
        return []

    async def _replay(self, contents: Contents, n: int) -> list[Any]:
        if not self._chunk and self._taken < contents.count:
            self._chunk.extend(await self._call(partial(contents.read, self._taken)))
        items = pop_many(self._chunk, n)
        self._taken += len(items)
        return items

    async def _record(self, n: int) -> None:
        try:
            elements = await self.input.read(self._to_skip or n)
        except Failure as failure:
            if self._draft is not None:  # A pass that lost an element is not kept.
                self._abandon()
            if self._to_skip:
                self.ended = True
                failure.truncates = True
            raise
        if self._to_skip:
            self._to_skip -= len(elements)
        else:
            self._taken += len(elements)
            self.hold(elements)
        finished = self.input.finished
        if self.ctx.run.omits_columns:  # Other passes must not get these elements.
            self._abandon()
        if (draft := self._draft) is not None:
            try:
                await self._call(partial(_write, draft, elements, finished))
            except Exception as error:
                self._abandon()
                if not self._falls_back_to_input(error):
                    self.hold((self.fail(error, self._taken),))
        self.ended = finished

    def _abandon(self) -> None:
        draft, self._draft = self._draft, None
        if draft is not None and self._thread is not None:
            self._thread.clean_up(draft.close)

    def _close(self, pending: Pending) -> None:
        if self._thread is not None:
            self._thread.clean_up(self._release)
            self._thread.give_back(pending)
        super()._close(pending)

    def _save(self, saved: Saved) -> None:
        saved["taken"] = self._taken
        saved["origin"] = (self._origin or self._own_origin) if self._taken else None
        begun = self._from_input and not self._to_skip and (self._taken or self._draft is None)
        saved["input"] = self.input.save() if begun else None

    def _restore(self, saved: Saved) -> None:
        self._taken, self._origin = saved["taken"], saved["origin"]
        if saved["input"] is not None:  # The rest of this pass is not a whole one to keep.
            self.input.restore(saved["input"])
            self._started = self._from_input = True

    def _rewind(self, count: int) -> Saved | None:
        if self._from_input:
            return None
        return {"taken": self._taken - count, "origin": self._origin, "input": None}


def _write(draft: Draft, elements: list[Any], finished: bool) -> None:
    if elements:
        draft.add(elements)
    if finished:
        draft.publish()
