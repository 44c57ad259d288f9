"""What sequential and parallel interleave share: opening, reading and closing inputs."""

from __future__ import annotations

from functools import partial
from typing import Any

from asyncdata._base.errors import Failure
from asyncdata._calls.opener import Opener, Raised, is_sequence
from asyncdata._ops.global_shuffle import Permute
from asyncdata._ops.indexed import Gather, Indexed, ReturnedList
from asyncdata._ops.interleave.cycle import Cycle
from asyncdata._ops.interleave.inputs import Input
from asyncdata._ops.interleave.node import Interleave
from asyncdata._ops.iterable import FromIterable, is_iterable
from asyncdata._plan.bases import Selection
from asyncdata._plan.node import Node, Plan
from asyncdata._plan.options import DEFAULT_OPTIONS, Options, merge
from asyncdata._plan.owners import seed_number
from asyncdata._plan.seeking import Saved
from asyncdata._runtime.context import Context
from asyncdata._runtime.host import wait_for_closing
from asyncdata._runtime.place import INNER
from asyncdata._runtime.resource import Scope
from asyncdata._runtime.task_pool import Pending, being_cancelled
from asyncdata._stages.unary import UnaryStage
from asyncdata._stored.state import check_inner_plan


class InterleaveStage(UnaryStage[Interleave]):
    kept = ("admitted", "inner_seed")
    timed_by_reads = False
    reissues_calls = True

    def _setup(self, node: Interleave) -> None:
        ordered = node.concurrency is None or self.ctx.ordered(node.deterministic)
        self.cycle = Cycle(node.cycle_length, node.block_length, ordered)
        self.place.open_inputs = node.cycle_length
        self.admitted = 0
        self.queued = 0  # Elements put in the inputs' queues. A parallel stage counts them out too.
        self.inner_seed = node.seed.key(self.ctx, "interleave", selects=False)
        self._shares = self.ctx.shares + node.shares()
        self._opener = Opener(self, node.call.fn, movable=True)
        self._has_own_items = all(
            isinstance(each, Indexed | Gather | Permute | Selection) for each in node.input.walk()
        )
        self._last_arguments: tuple[Any, ...] = ()

    async def _enter_resource(self) -> None:
        if (factory := self.node.call.resource) is not None:
            self._last_arguments = (await self.enter_resource(factory),)

    async def _admit(self, n: int) -> list[Input]:
        """Reads outer elements into the cycle's upcoming inputs."""
        try:
            elements = await self.input.read(n)
        except Failure as failure:
            self.cycle.upcoming.append(failure)
            return []
        inputs = [Input(self.meter, *each) for each in enumerate(elements, self.admitted)]
        self.admitted += len(inputs)
        self.cycle.upcoming.extend(inputs)
        self.cycle.exhausted = self.input.finished
        return inputs

    async def _fill(self, source: Input, n: int) -> None:
        """Leaves the input with elements, a failure or its end."""
        stage = source.stage or await self._open(source)
        if stage is None:
            return
        if source.early:
            stage.allow_delay(True)
        try:
            if items := await stage.read(n):
                source.put(items)
                self.meter.made += len(items)
                self.queued += len(items)
        except Failure as failure:
            source.failure = failure
        if stage.finished:
            source.ended = True
            pending: Pending = []
            source.finish(pending, self._has_own_items)
            if pending:
                await wait_for_closing(pending)

    async def _open(self, source: Input) -> Any:
        start = self.host.clock()
        try:
            inner, thread = await self._opener.open(source.element, *self._last_arguments)
            self.meter.time(1, self.host.clock() - start)
            node: Node
            options = DEFAULT_OPTIONS
            if isinstance(inner, Plan):
                self._check_nesting(inner)
                node, options = inner._node, inner._options
            elif is_sequence(inner):
                node = ReturnedList(inner)
            elif is_iterable(inner):
                node = FromIterable(inner, reopens=True, thread=thread)
            else:
                if thread is not None:
                    thread.give_back()
                kind = type(inner).__name__
                raise TypeError(f"fn must return a Dataset or an iterable, not {kind}")
            # A source in memory has no draws, resources or options.
            ctx = self.ctx if isinstance(node, Indexed) else self._context(source, node, options)
            source.plan = node
            if source.saved is not None:
                check_inner_plan(source.saved["plan"], node)
            if isinstance(inner, Plan) and node.inputs:
                options = merge(ctx.run.options, options)
                node, _, source.layout = ctx.run.optimize(
                    node, options, source.saved and source.saved["layout"]
                )
            source.stage = self.build(node, INNER, ctx)
            if source.saved is not None:
                source.stage.restore(source.saved["stage"])
                source.saved = None
        except BaseException as error:
            if being_cancelled(error):
                raise
            source.failure = self.fail_call(Raised(error).error, source.position, source.element)
            if self.open_failures is not None:
                self.open_failures.add(source.failure)
            source.ended = True
            source.finish([], self._has_own_items)
        return source.stage

    def _context(self, source: Input, node: Node, options: Options) -> Context:
        ctx = self.ctx.at(source.position)
        ctx.scope = source.scope = Scope()
        ctx.inner, ctx.shares = (self.inner_seed, partial(seed_number, node)), self._shares
        if options is not DEFAULT_OPTIONS:
            ctx.file_cache = options.file_cache or ctx.file_cache
            if options.deterministic is not None:
                ctx.deterministic = options.deterministic
        return ctx

    def _check_nesting(self, inner: Plan) -> None:
        try:
            self.place.check_nesting(inner._depth)
        except ValueError as error:
            self.ctx.run.abort(error)  # The plan is at fault, so `ignore_errors` must not hide it.
            raise

    def _close(self, pending: Pending) -> None:
        for source in self.cycle.inputs():
            own: Pending = []
            source.close(own)
            pending += own
        super()._close(pending)

    def _save(self, saved: Saved) -> None:
        super()._save(saved)
        saved["cycle"] = self.cycle.rewound(0)

    def _restore(self, saved: Saved) -> None:
        super()._restore(saved)
        self.cycle.restore(self.meter, saved["cycle"])
        self.cycle.put_first([Input(self.meter, *call) for _, *call in saved.get("again", ())])

    def _rewind(self, count: int) -> Saved | None:
        if (cycle := self.cycle.rewound(count)) is None:
            return None
        super()._save(saved := {"cycle": cycle})
        return saved
