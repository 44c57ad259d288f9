"""`map`, `random_map`, and `from_source`, which maps over indices."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from asyncdata._base.checks import AUTOTUNE
from asyncdata._base.errors import Failure, add_note
from asyncdata._calls.call_stage import CallStage
from asyncdata._calls.function import GroupCall, Wrapped
from asyncdata._calls.getitems import has_getitems
from asyncdata._calls.job import Call
from asyncdata._calls.latest_calls import LatestCalls
from asyncdata._elements.batch_arrays import BatchArrays
from asyncdata._elements.sizes import SMALL, size_of
from asyncdata._plan.bases import CallNode
from asyncdata._plan.call_spec import PureFunction, for_stage
from asyncdata._plan.identity import entry_text, setting
from asyncdata._plan.node import Cardinality, Node, plan_node
from asyncdata._plan.random_arguments import RandomArgument, Reseeding
from asyncdata._plan.randomness import Seed
from asyncdata._plan.seeking import Saved
from asyncdata._stages.history import History
from asyncdata._stages.open_failures import Reissue, Reissued
from asyncdata._stages.reuse import ReuseWatch
from asyncdata._stages.stage import MAX_READ, runs, with_held

_NO_POSITION = -2  # Next to no real one.
_SOURCES = ("from_source", "read_files")
_FIRST_INPUTS = 64  # The size of the results may not be known before so many inputs.


@plan_node
class Map(CallNode):
    kind = "map"
    draws_decide_order = False
    concurrency: int | None = setting(default=None)
    buffer_size: int | None = setting(default=None)
    deterministic: bool | None = setting(default=None)
    name: str | None = setting(default=None)
    random: RandomArgument | None = None
    vectorized: Callable[..., Any] | None = setting(default=None)
    # Whether the function only looks elements up, so that it need not run for those that are dropped.
    on_request: bool = setting(default=False)
    # Whether an input is `(element, draw)`, from a `Draw` before this node.
    takes_pairs: bool = setting(default=False)
    # The position in the user's plan of its first element, and the step to the next.
    numbering: tuple[int, int] = setting(default=(0, 1))

    @property
    def label(self) -> str:
        return self.name or self.call.label(self.kind)

    @property
    def seeds(self) -> tuple[Seed, ...]:
        passed = self.random.passed if isinstance(self.random, Reseeding) else None
        return tuple(each._seed for each in (self.random, passed) if each is not None)

    @property
    def has_effects(self) -> bool:
        return not (self.call.pure or self.on_request)

    @property
    def inputs_per_output(self) -> int:
        return 1

    def cardinality(self) -> Cardinality:
        return self.input.cardinality()

    def addressed(self, deterministic: bool | None) -> bool:
        ordered = deterministic if self.deterministic is None else self.deterministic
        if self.concurrency is not None and deterministic is not None and not ordered:
            return False
        return self.call.journal is None and self.input.addressed(deterministic)

    def advanced(self, cursor: Saved, count: int) -> tuple[Saved, int]:
        return self.input.advanced(cursor, count)

    @property
    def description(self) -> str:
        settings = {"concurrency": self.concurrency, "buffer_size": self.buffer_size}
        shown = [
            f"{k}={'AUTOTUNE' if v == AUTOTUNE else v}"
            for k, v in settings.items()
            if v is not None
        ]
        shown += [f"executor={self.call.executor!r}"] * (self.call.executor != "auto")
        return " ".join([entry_text(self.entry()), *shown])

    def at_indices(self, indices: Node) -> Node:
        return replace(self, input=self.input.at_indices(indices), on_request=True)

    def partitioned(self, count: int, index: int) -> Node | None:
        part = self.input.partitioned(count, index) if self.on_request else None
        return part and replace(self, input=part)


@runs(Map)
class MapStage(CallStage[Map]):
    """With `random`, an input carries its position, from which its worker makes the draw or seed."""

    repeats_errors = True

    def _settings(self) -> tuple[int | None, int | None, bool | None]:
        return self.node.concurrency, self.node.buffer_size, self.node.deterministic

    def _setup(self, node: Any) -> None:
        self.keeps_positions = node.call.pure and self._ordered
        self._first_position = 0
        self._reuse = self.place.slot(ReuseWatch)
        if not node.call.pure:
            self.function.reuse = self._reuse
        self._draw: Callable[[int], Any] | None = None
        if isinstance(random := node.random, Reseeding):
            self.function.seed = random._key(node, self.ctx)
            random = random.passed
        if random is not None:
            self._draw = partial(random._draw, random._key(node, self.ctx))
        self._may_call_again = self._ordered and not (node.has_effects or node.call.journal)
        self._inputs = History()  # Indices or paths, for when the input stage cannot rewind.
        self._is_source = node.name in _SOURCES
        # A seed and a timeout are for one element.
        if node.name == "from_source" and node.random is None and node.call.timeout is None:
            self.function.fetches_together = has_getitems(getattr(node.call.fn, "__self__", None))
        if isinstance(fn := node.call.fn, PureFunction) and fn._groups_calls:
            self.function.call_group = self._group_call(fn)
        self._own_failures: deque[int] = deque()  # The stage's position at each.

    def _group_call(self, fn: PureFunction) -> GroupCall | None:
        node, draw = self.node, self._draw
        if node.concurrency is None or node.call.resource is not None or node.takes_pairs:
            return None
        if draw is None:
            if node.random is not None:
                return None
            return lambda inputs, row: fn._call_group(inputs, [None] * len(inputs), row)
        return lambda entries, row: fn._call_group(
            [element for _, element in entries], [draw(position) for position, _ in entries], row
        )

    def _outputs(self, inputs: list[Any], results: list[Any]) -> list[Any]:
        if self._reuse.found:
            self._reuse.warn(self, self._demand)
        return results

    def _prepare(self, position: int, elements: list[Any]) -> list[Any]:
        if self._may_call_again:
            worthwhile = position < _FIRST_INPUTS or self.meter.element_bytes > SMALL
            if worthwhile and type(elements[0]) in (int, str):
                self._inputs.add(elements, size_of(elements[-1]))
            else:
                self._inputs.clear()
        return elements if self.node.random is None else list(enumerate(elements, position))

    def _callable(self) -> Any:
        if self._draw is not None:
            return Wrapped(_call_with_draw, self.node.call.fn, self._draw)
        if self.node.takes_pairs:
            return Wrapped(_call_with_pair, self.node.call.fn)
        return for_stage(self.node.call.fn, self)

    def fail(
        self, error: BaseException, position: int | None = None, *, truncates: bool = False
    ) -> Failure:
        first, step = self.node.numbering
        return super().fail(error, first + step * (position or 0), truncates=truncates)

    def fail_call(self, error: BaseException, position: int, given: Any) -> Failure:
        failure = super().fail_call(error, position, given)
        if failure.stage == "from_source":
            index = given if self.node.random is None else given[1]
            add_note(failure.error, f"at index {index} of the source", "at index ")
        return failure

    def element_in(self, given: Any) -> Any:
        if self._is_source:
            return None
        if self.node.random is not None:
            return given[1]
        return given[0] if self.node.takes_pairs else given

    async def prepare(self) -> None:
        ledger = self.ctx.run.ledger
        if ledger is not None and ledger.last_stage is self:
            self._latest_calls = LatestCalls(ledger, self.position - self._first_position)
        await super().prepare()

    def _is_to_be_made_again(self, result: Any) -> bool:
        ledger = self.ctx.run.ledger
        if isinstance(result, Failure) or not ledger or ledger.last_stage is not self:
            return super()._is_to_be_made_again(result)
        return ledger.cannot_write is not None and ledger.cannot_write(result)

    def take_back(self, outputs: list[Any]) -> Saved | None:
        """When a writer stops at a result that it cannot write, the next run makes that anew."""
        failures = self.open_failures
        if failures is None or self._latest_calls is None or not failures.ledger.cannot_write:
            return None
        outputs, unwritten = self._latest_calls.as_failures(outputs)
        saved: Saved = {"position": self.position - len(unwritten), "held": []}
        self._save_open_failures(saved, failures)
        saved["again"] += map(Reissue, unwritten)
        return with_held(saved, outputs)

    def _calls_again(self, again: Sequence[Reissued]) -> list[Call]:
        """They keep their places among the results that later stages have given back."""
        calls = dict(zip((id(each[0]) for each in again), super()._calls_again(again), strict=True))
        if not calls or not self.held:
            return list(calls.values())
        held, self.held = self.held, None
        given_back, position = set(map(id, held)), self.position
        others = deque(failure for failure, _, _ in again if id(failure) not in given_back)
        in_order: list[Call] = []
        for output in held:
            while others and others[0].outputs_before <= position:
                in_order.append(calls[id(others.popleft())])
            in_order.append(calls.get(id(output), (_NO_POSITION, [None], [output])))
            position += not isinstance(output, Failure)
        return in_order + [calls[id(failure)] for failure in others]

    def fill_batches(self, size: int) -> BatchArrays | None:
        """Has the workers copy large results straight into the arrays of batches of that size."""
        if self._ordered:
            self.function.arrays = BatchArrays(size)
        return self.function.arrays

    def _failure_for_reader(self, failure: Failure, is_own: bool) -> Failure:
        if is_own:
            self._own_failures.append(self.position)
            if len(self._own_failures) > MAX_READ:
                self.earliest = self._own_failures.popleft()
        if self.function.arrays is not None:
            self.function.arrays.align(self._next_position(), self.position)
        return failure

    def restore(self, saved: Saved) -> None:
        if saved.get("is_cursor"):
            self.position = self.admitted = saved["position"]
            self.input.restore(saved)
        else:
            super().restore(saved)
        self._first_position = self.position
        if self.function.arrays is not None:
            self.function.arrays.align(self._next_position(), self.position + len(self.held or ()))

    def _has_to_do_with_lanes(self) -> bool:
        """Their states must fit other ranks, which may make the same calls anyway."""
        return self.ctx.lane is not None or any(node.kind == "lanes" for node in self.node.walk())

    def _rewind(self, count: int) -> Saved | None:
        if self.node.call.journal is not None:  # Its marks say that these results are in the state.
            return None
        if not (self._may_call_again or (self._ordered and self._has_to_do_with_lanes())):
            return None
        failed = sum(at > self.position - count for at in self._own_failures)
        first = self._next_position() - count - failed
        back = self.admitted - first
        before = self.input.rewound(back)
        intact = self.input.failed_at < self.input.position - back
        if before is None and intact and (inputs := self._inputs.last(back)) is not None:
            before = with_held(self.input.save(), inputs)
        return before and {"admitted": first, "calls": [], "input": before}


def _call_with_draw(fn: Any, draw: Any, entry: tuple[int, Any], *last: Any) -> Any:
    return fn(entry[1], draw(entry[0]), *last)


def _call_with_pair(fn: Any, pair: tuple[Any, Any], *last: Any) -> Any:
    return fn(*pair, *last)
