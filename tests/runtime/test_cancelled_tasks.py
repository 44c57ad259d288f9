"""Any of the library's tasks may be cancelled from outside, at any turn, even before its first."""

import asyncio
import itertools
from contextlib import nullcontext

import pytest
from helpers import identity, leftovers, turns, until

import asyncdata as ad
from asyncdata._runtime import host

MAPPED = ad.range(6).map(identity, concurrency=2)


async def mapped():
    return await MAPPED.prefetch(2).to_list()


async def interleaved():
    inner = ad.range(3).interleave(
        lambda x: ad.range(2 * x, 2 * x + 2).map(identity), cycle_length=2, concurrency=2
    )
    return sorted(await inner.to_list())


async def saved():
    async with MAPPED.open() as it:
        state = await it.state_dict()
    return [x async for x in MAPPED.open(state)]


async def saved_on_the_way():
    async with MAPPED.map(abs, concurrency=2).open() as it:
        first, state = await anext(it), await it.state_dict()
    return [first] + [x async for x in MAPPED.map(abs, concurrency=2).open(state)]


async def in_the_background():
    return await MAPPED.background().to_list()


async def with_a_resource():
    return await MAPPED.map(lambda x, _: identity(x), resource=nullcontext).to_list()


async def first_come():
    async with ad.FirstComeFirstServedTaskRunner(MAPPED) as runner:
        return [await runner.get_next() for _ in range(6)]


async def round_robin():
    async with ad.RoundRobinTaskRunner(MAPPED, 1) as runner:
        return [await runner.get_next(0, step) for step in range(6)]


async def batched():
    async with ad.Batcher(identity, max_size=1) as batcher:
        return [await batcher.submit(x) for x in range(6)]


async def batched_with_a_resource():
    async with ad.Batcher(lambda xs, _: xs, max_size=1, resource=nullcontext) as batcher:
        return [await batcher.submit(x) for x in range(6)]


ITERATORS = [mapped, interleaved, saved, saved_on_the_way, in_the_background, with_a_resource]
SERVICES = [first_come, round_robin, batched, batched_with_a_resource]


@pytest.mark.parametrize("use", ITERATORS + SERVICES)
async def test_the_user_gets_all_elements_or_an_error_and_nothing_is_left(use, monkeypatch, caplog):
    monkeypatch.setattr(host, "GRACE", 3600)  # No close may depend on giving up.
    errors = 0
    for turn in range(25):
        for victim in itertools.count():
            using = asyncio.create_task(use())
            await turns(turn)
            tasks = sorted(set(leftovers()) & asyncio.all_tasks(), key=asyncio.Task.get_name)
            for task in tasks[victim : victim + 1] or tasks:  # Each alone, then all at once.
                task.cancel()
            await until(using.done)
            if (error := using.exception()) is None:
                assert using.result() == list(range(6))
            else:
                errors += 1
                assert "cancelled from outside" in f"{error} {error.__cause__}"
            await until(lambda: not leftovers())
            if victim >= len(tasks):
                break
    assert errors
    assert not [message for message in caplog.messages if not message.startswith("Executing <")]
