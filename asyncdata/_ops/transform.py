"""`transform`: a stateful operator that the user wrote."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any

from asyncdata._base.errors import StateError, failed_restore
from asyncdata._calls.awaitables import is_awaitable
from asyncdata._calls.call_stage import CallStage
from asyncdata._calls.job import Call
from asyncdata._calls.opener import Opener, Raised
from asyncdata._ops.iterable.reader import is_stateful
from asyncdata._plan.bases import CallNode
from asyncdata._plan.functions import is_async
from asyncdata._plan.identity import setting
from asyncdata._plan.node import plan_node
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.task_pool import being_cancelled
from asyncdata._stages.reuse import ReuseWatch
from asyncdata._stages.stage import runs


@plan_node
class Transform(CallNode):
    """Its `call` makes the user's object."""

    kind = "transform"
    can_rewind = False
    name: str | None = setting(default=None)

    @property
    def label(self) -> str:
        return self.name or self.call.label(self.kind)


@runs(Transform)
class TransformStage(CallStage[Transform]):
    """An input is `(position, element)`, or `(position,)` for the flush. A result is a list."""

    kept = ("admitted", "flushed")
    drops = True
    reissues_calls = False  # The object's state has changed since a failed call.
    always_drains = True  # During a call, the object's state matches no position.

    def _setup(self, node: Transform) -> None:
        self.flushed = False
        self._object: Any = None
        self._reuse = self.place.slot(ReuseWatch)
        self._saved: Saved = {}  # From a restore: "state" or "object".

    async def prepare(self) -> None:
        try:
            self._object = await self._make()
        except BaseException as error:
            if being_cancelled(error):
                raise
            self.ended, cause = True, Raised(error).error
            if self._saved:
                cause = failed_restore(self.place.label, cause)
            raise self.fail(cause, truncates=True) from None
        self.function.profile.awaits = is_async(self._object.feed)
        await super().prepare()

    async def _make(self) -> Any:
        if "object" in self._saved:
            return self._saved["object"]
        made, thread = await Opener(self, self.node.call.fn, movable=False).open()
        if thread is not None:
            thread.give_back()
        if not callable(getattr(made, "feed", None)):
            raise TypeError(f"make must return an object with a feed method, not {made!r:.80}")
        if "state" in self._saved:
            loading = made.load_state_dict(self._saved["state"])
            if is_awaitable(loading):
                await loading
        return made

    def _admit(self, elements: list[Any]) -> None:
        inputs: list[tuple[Any, ...]] = list(enumerate(elements, self.admitted))
        if self.input.finished and not self.flushed and hasattr(self._object, "flush"):
            self.flushed = True
            inputs.append((self.admitted + len(inputs),))
        super()._admit(inputs)

    def _callable(self) -> Any:
        return self._call

    def _call(self, entry: tuple[Any, ...]) -> Any:
        outputs: list[Any] = []
        try:
            result = self._object.feed(entry[1]) if len(entry) > 1 else self._object.flush()
            if is_awaitable(result) or hasattr(result, "__aiter__"):
                return self._finish_call(entry, result)
            self._gather(outputs, _checked(result))
        except Exception as error:
            outputs.append(self.fail_call(error, entry[0], entry))
        return outputs

    async def _finish_call(self, entry: tuple[Any, ...], result: Any) -> list[Any]:
        outputs: list[Any] = []
        try:
            result = await result if is_awaitable(result) else result
            if hasattr(result, "__aiter__"):
                async for output in result:
                    self._gather(outputs, (output,))
            else:
                self._gather(outputs, _checked(result))
        except Exception as error:
            outputs.append(self.fail_call(error, entry[0], entry))
        return outputs

    def element_in(self, given: Any) -> Any:
        return given[1] if len(given) > 1 else None

    def _gather(self, outputs: list[Any], made: Iterable[Any]) -> None:
        rest = iter(made)
        for output in islice(rest, max(0, self._reuse.left)):
            self._reuse.see(output)
            outputs.append(output)
        outputs.extend(rest)

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        if self._reuse.found:
            self._reuse.warn(self, self._demand)
        self.hold(chain.from_iterable(results))
        return []

    def _first_not_called(self, calls: list[Call]) -> int:
        return self.admitted if self.flushed else super()._first_not_called(calls)

    def _save(self, saved: Saved) -> None:
        if self.closed and self._queue.workers:
            raise self._unsaveable("it was closed during a call")
        super()._save(saved)
        if self._object is None:
            saved["user"] = self._saved
        elif is_stateful(self._object):
            if is_async(self._object.state_dict):
                raise self._unsaveable("its state_dict must not be async")
            saved["user"] = {"state": self._object.state_dict()}
        elif hasattr(self._object, "state_dict"):
            raise self._unsaveable("it has a state_dict, but no load_state_dict")
        else:
            saved["user"] = {"object": self._object}

    def _unsaveable(self, reason: str) -> StateError:
        return StateError(f"cannot save stage {self.place.label}: {reason}")

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self._saved = saved["user"]


def _checked(result: Any) -> Any:
    """Iterating a string or a dict that was meant as one output would silently give its parts."""
    if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable | None):
        raise TypeError(
            f"feed and flush must return a list of outputs, or yield them, not {type(result).__name__}"
        )
    return () if result is None else result
