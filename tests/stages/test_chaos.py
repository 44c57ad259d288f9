"""Random pipelines under random faults. `make soak` runs many more seeds."""

import asyncio
import gc
import os
import random
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import uvloop
from chaos_pipelines import Pipeline, seeds, work
from helpers import Gauge, children, leftovers, outcomes, stored, turns, until
from servers import WebServer, serving

import asyncdata as ad

END = object()
EXPECTED_WARNINGS = re.compile(
    r"a cancelled consumer never got|Executing <"
    r"|shard.* gets no elements|read_\w+: the \d+ parts together read"  # The files are tiny.
    r"|stage .* could not start another worker process \(WorkerDiedError\)"  # Killed as it started.
)


def held_by_the_process(with_sockets=True):
    descriptors = Counter()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if with_sockets or not os.readlink(link).startswith("socket:"):
                descriptors[os.readlink(link)] += 1
    return descriptors, Path("/proc/self/maps").read_text().count("memfd:asyncdata")


class Consumer:
    """Reads through an async iterator, and is disturbed on the way."""

    def __init__(self, pipeline, rng):
        self.pipeline, self.rng, self.seen = pipeline, rng, []
        self.excused = set()  # The errors that the faults so far may cause.
        self.kills, self.it = 0, self.open(None)

    def open(self, state):
        return self.pipeline.build(self.rng).open(state)

    async def next(self):
        return await anext(self.it, END)

    async def state(self):
        return await self.it.state_dict(drain=self.rng.random() < 0.5)

    async def close(self):
        await self.it.aclose()

    async def moment(self):
        await (turns(self.rng.randint(0, 6)) if self.rng.random() < 0.7 else asyncio.sleep(0.001))

    async def cancelled(self, awaitable):
        task = asyncio.ensure_future(awaitable)
        await self.moment()
        task.cancel()
        await asyncio.wait([task])
        return task

    async def read(self):
        try:
            self.seen.append(await self.next())
        except Exception as error:
            # A Batcher that has failed tells later callers why in the cause.
            cause = error.__cause__ if type(error) is RuntimeError else None
            self.seen.append(type(cause or error).__name__)

    async def cancel_a_read(self):
        await self.cancelled(self.read())

    async def dawdle(self):
        await asyncio.sleep(0.003)

    async def block_the_loop(self):
        time.sleep(0.003)

    async def look(self):
        assert str(self.it.stats())

    async def save(self):
        await self.state()

    async def cancel_a_save(self):
        if not (saving := await self.cancelled(self.state())).cancelled():
            saving.result()

    async def restart(self):
        state = stored(await self.state())
        await self.close()
        self.it = self.open(state)

    async def kill_a_worker(self):
        found = children() if self.pipeline.survives_kills else []
        for pid in self.rng.sample(found, min(1, len(found))):
            self.kills += 1
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    async def leave(self):
        how = self.rng.choice(["close", "drop", "close in a read", "cancel the close", "sabotage"])
        if how == "close":
            await self.close()
            self.check_that_nothing_is_left()
        elif how == "close in a read":
            reading = asyncio.ensure_future(self.read())
            await self.moment()
            await self.close()
            await reading
            self.seen = [each for each in self.seen if each is not END]
        elif how == "cancel the close":
            await self.cancelled(self.close())
        elif how == "sabotage":
            await self.cancel_a_task_of_the_pipeline()
        self.it = None

    async def cancel_a_task_of_the_pipeline(self):
        tasks = [each for each in leftovers() if isinstance(each, asyncio.Task)]
        for task in self.rng.sample(sorted(tasks, key=asyncio.Task.get_name), min(1, len(tasks))):
            self.excused.add("AsyncDataError")
            task.cancel()
        while self.seen[-1:] != [END]:
            await self.rng.choice([self.read, self.cancel_a_read])()

    async def run(self):
        faults = [self.cancel_a_read] * 4 + [self.kill_a_worker] * 2
        faults += [self.dawdle, self.block_the_loop, self.look, self.save, self.cancel_a_save]
        rate, restarts = self.rng.choice([0.05, 0.3, 0.7]), self.rng.sample(range(40), 3)
        leaves_at = self.rng.choice([None, None, self.rng.randrange(30)])
        for step in range(10**6):
            if step == leaves_at:
                return await self.leave()
            if step in restarts:
                await self.restart()
            await (self.rng.choice(faults)() if self.rng.random() < rate else self.read())
            if self.seen[-1:] == [END]:
                return self.check_that_nothing_is_left()

    def check_that_nothing_is_left(self):
        self.pipeline.pool.close()
        assert not leftovers() and not self.pipeline.open.now


class SyncConsumer(Consumer):
    def open(self, state):
        return self.pipeline.build(self.rng).open_sync(state)

    async def next(self):
        return next(self.it, END)

    async def state(self):
        return self.it.state_dict(drain=self.rng.random() < 0.5)

    async def close(self):
        self.it.close()


def check(seen, expected, ordered, excused):
    """All of the elements; or the first ones, if it left early or was told that a task was cancelled."""
    told = [at for at, each in enumerate(seen) if each in excused]
    seen = seen[: min(told, default=None)]
    complete = seen[-1:] == [END]
    if ordered:
        assert seen == [*expected, END][: None if complete else len(seen)]
    elif complete:
        assert Counter(seen) == Counter([*expected, END])
    else:
        assert Counter(seen) <= Counter(expected)


def run_strictly(main, rng, caplog):
    """On either loop, with no garbage collection and no other warning."""
    gc.collect()
    gc.freeze()  # Or each run would search all that pytest keeps of the runs before it.
    gc.disable()  # Clean-up must not wait for a collection.
    try:
        with asyncio.Runner(loop_factory=rng.choice([asyncio, uvloop]).new_event_loop) as runner:
            runner.run(main())
    finally:
        gc.enable()
    gc.collect()
    assert not [message for message in caplog.messages if not EXPECTED_WARNINGS.match(message)]


async def check_that_all_is_given_back(pipeline, before, with_sockets=True):
    await until(lambda: not any(isinstance(each, asyncio.Task) for each in leftovers()))
    pipeline.pool.close()
    await until(lambda: not leftovers())
    await turns(1)  # A callback of the last task closes the journals.
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert not pipeline.open.now
    descriptors, mappings = held_by_the_process(with_sockets)
    # Earlier tests' idle connections may have closed meanwhile.
    assert descriptors <= before[0] and mappings == before[1]


@pytest.fixture(scope="module", autouse=True)
def unfrozen_afterwards():
    yield
    gc.unfreeze()


@pytest.fixture(scope="module")
def web():
    server = WebServer()
    with serving(server.handler()) as server.url:
        yield server


@pytest.mark.parametrize("seed", seeds(60))
def test_a_run_gives_the_right_elements_or_a_clear_error_and_leaves_nothing(
    seed, tmp_path, caplog, web
):
    rng, pipeline = random.Random(f"faults {seed}"), Pipeline(seed, tmp_path, web)
    web.files.clear()

    async def main():
        expected = await outcomes(pipeline.build().background())
        before = held_by_the_process()
        consumer = rng.choice([Consumer, Consumer, SyncConsumer])(pipeline, rng)
        async with asyncio.timeout(100):
            await consumer.run()
        check(consumer.seen, expected, pipeline.ordered, list(consumer.excused))
        # A client keeps its connections for the next iterator.
        await check_that_all_is_given_back(pipeline, before, with_sockets=not web.files)

    run_strictly(main, rng, caplog)


class Unretried:
    """A map in workers that may be killed, with no retry. Each input has a result of its own."""

    survives_kills = True

    def __init__(self, first, pool, rng):
        self.inputs, self.pool, self.open = range(first, first + 60), pool, Gauge()
        self.executor, self.large = rng.choice([pool, pool, "process"]), rng.random() < 0.5
        self.addressed, self.pure = rng.random() < 0.5, rng.random() < 0.5

    def build(self, wild):
        ds = ad.from_items(self.inputs) if self.addressed else ad.from_iterable(self.inputs)
        ds = ds.map(
            work(0, wild.choice([0, 0.002]), self.large),
            executor=self.executor,
            concurrency=wild.choice([1, 2]),
            pure=self.pure,
        )
        ds = ds.map(lambda x: int(np.mean(x)), pure=True)
        return wild.choice([ds, ds.prefetch(4), ds.background()])


class Neighbour(Consumer):
    """It shares the process and a pool with another consumer, so it looks at no leftovers."""

    async def leave(self):
        await self.close()

    def check_that_nothing_is_left(self):
        pass


@pytest.mark.parametrize("seed", seeds(2, every=20))
def test_a_killed_worker_costs_at_most_one_element_of_those_that_share_its_pool(seed, caplog):
    rng = random.Random(f"kills {seed}")

    async def main():
        before, pool = held_by_the_process(), ad.ProcessPool()
        pipelines = [Unretried(first, pool, rng) for first in (0, 1000)]
        consumers = [Neighbour(each, random.Random(rng.random())) for each in pipelines]
        async with asyncio.timeout(100):
            await asyncio.gather(*(each.run() for each in consumers))
        lost = 0
        for consumer in consumers:
            expected = [*(x + 1 for x in consumer.pipeline.inputs), END]
            assert len(consumer.seen) <= len(expected)
            for got, right in zip(consumer.seen, expected, strict=False):
                assert got == right or (got == "WorkerDiedError" and right is not END)
                lost += got != right
        assert lost <= sum(each.kills for each in consumers)
        await check_that_all_is_given_back(pipelines[0], before)

    run_strictly(main, rng, caplog)
