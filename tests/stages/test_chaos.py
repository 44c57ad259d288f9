"""Random pipelines under random faults. `make soak` runs many more seeds."""

import asyncio
import gc
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
import uvloop
from chaos_pipelines import Pipeline
from helpers import children, leftovers, outcomes, stored, turns, until

SEEDS = range(*map(int, os.environ.get("CHAOS_SEEDS", "0:60").split(":")))
END = object()


def held_by_the_process():
    descriptors = Counter()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            descriptors[os.readlink(link)] += 1
    return descriptors, Path("/proc/self/maps").read_text().count("memfd:asyncdata")


class Consumer:
    """Reads through an async iterator, and is disturbed on the way."""

    def __init__(self, pipeline, rng):
        self.pipeline, self.rng, self.seen = pipeline, rng, []
        self.excused = set()  # The errors that the faults so far may cause.
        self.it = self.open(None)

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
            self.seen.append(type(error).__name__)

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
        for pid in self.rng.sample(found := children(), min(1, len(found))):
            self.excused.add("WorkerDiedError")
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    async def leave(self):
        how = self.rng.choice(["close", "drop", "close in a read", "cancel the close", "sabotage"])
        if how == "close":
            await self.close()
            assert not leftovers() and not self.pipeline.open.now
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
                assert not leftovers() and not self.pipeline.open.now
                return None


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
    """All of the elements; or the first ones, if it left early or was told of a fault."""
    told = [at for at, each in enumerate(seen) if each in excused]
    seen = seen[: min(told, default=None)]
    complete = seen[-1:] == [END]
    if ordered:
        assert seen == [*expected, END][: None if complete else len(seen)]
    elif complete:
        assert Counter(seen) == Counter([*expected, END])
    else:
        assert Counter(seen) <= Counter(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_gives_the_right_elements_or_a_clear_error_and_leaves_nothing(seed, tmp_path, caplog):
    rng, pipeline = random.Random(f"faults {seed}"), Pipeline(seed, tmp_path)

    async def main():
        expected = await outcomes(pipeline.build().background())
        before = held_by_the_process()
        consumer = rng.choice([Consumer, Consumer, SyncConsumer])(pipeline, rng)
        async with asyncio.timeout(100):
            await consumer.run()
        check(consumer.seen, expected, pipeline.ordered, list(consumer.excused))
        await until(lambda: not leftovers())
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert not pipeline.open.now
        descriptors, mappings = held_by_the_process()
        # Earlier tests' idle connections may have closed meanwhile.
        assert descriptors <= before[0] and mappings == before[1]

    gc.collect()
    gc.disable()  # Clean-up must not wait for a collection.
    try:
        with asyncio.Runner(loop_factory=rng.choice([asyncio, uvloop]).new_event_loop) as runner:
            runner.run(main())
    finally:
        gc.enable()
    gc.collect()
    benign = ("a cancelled consumer never got", "Executing <")
    assert not [message for message in caplog.messages if not message.startswith(benign)]
