import asyncio
from collections import Counter

import pytest
from helpers import BoomError, fail_on, leftovers, now, stored, turns

import asyncdata as ad

FirstCome, RoundRobin = ad.FirstComeFirstServedTaskRunner, ad.RoundRobinTaskRunner


async def drain(consumer):
    return [x async for x in consumer]


def from_queue(queue):
    async def items():
        while True:
            yield await queue.get()

    return ad.from_iterable(items)


async def test_each_element_goes_out_once_in_fair_shares():
    async with FirstCome(ad.range(20_000)) as runner:
        shares = await asyncio.gather(*(drain(runner.consumer()) for _ in range(8)))
        with pytest.raises(ad.EndOfSequence):
            await runner.get_next()
    assert sorted(x for share in shares for x in share) == list(range(20_000))
    assert all(2000 < len(share) < 3000 and share == sorted(share) for share in shares)
    assert [each.elements for each in runner.stats().consumers[:8]] == list(map(len, shares))
    assert not leftovers()


@pytest.mark.parametrize("delay", range(12))
async def test_waiters_are_served_in_turn_and_a_cancelled_one_takes_nothing(delay):
    queue = asyncio.Queue()
    async with FirstCome(from_queue(queue)) as runner:
        waiters = [asyncio.create_task(runner.get_next()) for _ in range(3)]
        await turns()
        for x in range(3):
            queue.put_nowait(x)
        await turns(delay)
        waiters[0].cancel()
        got = [
            x for x in await asyncio.gather(*waiters, return_exceptions=True) if isinstance(x, int)
        ]
        assert got == sorted(got)
        assert sorted(got + [await runner.get_next() for _ in range(3 - len(got))]) == [0, 1, 2]


@pytest.mark.parametrize("rounds", [False, True])
async def test_an_error_reaches_every_consumer(rounds):
    ds = ad.range(50).map(fail_on(20))
    async with RoundRobin(ds, 3) if rounds else FirstCome(ds) as runner:
        consumers = [runner.consumer(*[i] * rounds) for i in range(3)]
        results = await asyncio.gather(*map(drain, consumers), return_exceptions=True)
    assert Counter(map(type, results)) == {BoomError: 3}


@pytest.mark.parametrize("rounds", [False, True])
async def test_closing_wakes_every_waiter(rounds):
    ds = from_queue(asyncio.Queue())
    async with RoundRobin(ds, 2) if rounds else FirstCome(ds) as runner:
        waiters = asyncio.gather(*(drain(runner.consumer(*[i] * rounds)) for i in range(2)))
        await turns()
    assert await waiters == [[], []]
    await turns()
    assert not leftovers()


async def read_rounds(runner, index, rounds):
    return [await runner.get_next(index, each) for each in rounds]


@pytest.mark.one_loop
@pytest.mark.parametrize(("n", "c"), [(1000, 5), (1003, 5), (1000, 20), (4, 20), (0, 20)])
async def test_element_i_reaches_its_consumer_in_its_round(n, c):
    async with RoundRobin(ad.range(n).repeat(), c) as runner:
        got = await asyncio.gather(*(read_rounds(runner, i, range(n)) for i in range(c)))
    assert [got[i % c][i // c] for i in range(n)] == list(range(n))


async def test_a_partial_first_round():
    async with RoundRobin(ad.range(30).repeat(), 5) as runner:
        starts = enumerate([12, 11, 11, 12, 12])
        got = await asyncio.gather(
            *(read_rounds(runner, i, range(start, 15)) for i, start in starts)
        )
    assert got == [[5, 10, 15], [1, 6, 11, 16], [2, 7, 12, 17], [8, 13, 18], [9, 14, 19]]
    assert runner.stats().dropped == 3


async def test_a_retry_is_safe_and_a_wrong_round_is_refused():
    async with RoundRobin(ad.range(30), 2) as runner:
        await asyncio.gather(*(read_rounds(runner, i, range(2)) for i in range(2)))
        assert await runner.get_next(consumer_index=1, round_index=1) == 3
        for wrong in (0, 3):
            with pytest.raises(ad.RoundError, match=f"round {wrong}"):
                await runner.get_next(0, wrong)
        with pytest.raises(ValueError, match="consumer_index"):
            await runner.get_next(2, 2)
    async with RoundRobin(ad.range(30), 2) as runner:
        errors = await asyncio.gather(
            runner.get_next(0, 0), runner.get_next(1, 2), return_exceptions=True
        )
        assert Counter(map(type, errors)) == {ad.RoundError: 2}


@pytest.mark.virtual_time
async def test_a_missing_consumer_is_named_but_a_slow_source_is_no_fault():
    slow = ad.range(99).map(lambda x: asyncio.sleep(20, x))
    async with RoundRobin(slow, 3, timeout=10) as runner:
        await asyncio.gather(*(read_rounds(runner, i, range(2)) for i in range(3)))
        start = now()
        errors = await asyncio.gather(
            runner.get_next(0, 2), runner.get_next(2, 2), return_exceptions=True
        )
        assert now() - start == pytest.approx(10)
        assert all(
            isinstance(each, ad.RoundError) and "consumer 1 " in str(each) for each in errors
        )


@pytest.mark.parametrize("explicit", [False, True])
async def test_a_consumer_that_leaves_is_named_at_once(explicit):
    async def quit_early(runner):
        consumer = runner.consumer(1)
        await anext(consumer)
        if explicit:
            await consumer.aclose()

    async with RoundRobin(ad.range(99), 2) as runner:
        with pytest.raises(ad.RoundError, match="consumer 1 has left"):
            await asyncio.gather(drain(runner.consumer(0)), quit_early(runner))


@pytest.mark.parametrize(
    ("remainder", "last"),
    [("keep", [[3], [], []]), ("drop", [[], [], []]), ("pad", [[3], [None], [None]])],
)
async def test_the_last_round(remainder, last):
    async with RoundRobin(ad.range(4), 3, remainder) as runner:
        got = await asyncio.gather(*(drain(runner.consumer(i)) for i in range(3)))
    assert got == [[i, *last[i]] for i in range(3)]


@pytest.mark.parametrize("ds", [ad.range(60), ad.range(60).shuffle(9, seed=0)])
async def test_both_runners_resume(ds):
    async with RoundRobin(ds, 3, epoch=0) as runner:
        rounds = await asyncio.gather(*(read_rounds(runner, i, range(4)) for i in range(3)))
        state = stored(await runner.state_dict())
    async with FirstCome(ds, state=state) as runner:
        some = [await runner.get_next() for _ in range(6)]
        state = stored(await runner.state_dict())
    async with RoundRobin(ds, 2, state=state) as runner:
        rest = await asyncio.gather(*(drain(runner.consumer(i)) for i in range(2)))
    in_order = [
        x for each in (*zip(*rounds, strict=True), some, *zip(*rest, strict=True)) for x in each
    ]
    assert in_order == await ds.to_list()


async def test_a_new_iterator_takes_over_from_a_dropped_one():
    async with RoundRobin(ad.range(9), 2) as runner:
        consumer = runner.consumer(0)
        await asyncio.gather(anext(consumer), runner.get_next(1, 0))
        consumer = runner.consumer(0, start_round=1)
        await turns()
        assert await asyncio.gather(runner.get_next(1, 1), anext(consumer)) == [3, 2]


async def test_a_state_keeps_the_round_that_an_error_cut_short():
    ds = ad.range(8).map(fail_on(5))
    async with RoundRobin(ds, 3) as runner:
        await asyncio.gather(*(drain(runner.consumer(i)) for i in range(3)), return_exceptions=True)
        assert await drain(ds.open(await runner.state_dict())) == [3, 4, 6, 7]


async def test_a_functions_own_end_of_sequence_is_no_quiet_end():
    def fail(_):
        raise ad.EndOfSequence

    async with FirstCome(ad.range(3).map(fail)) as runner:
        with pytest.raises(RuntimeError, match="EndOfSequence"):
            await drain(runner.consumer())
