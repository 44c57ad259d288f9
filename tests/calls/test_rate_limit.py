"""`RateLimit` with a service that refuses nothing. Those that do are in test_too_many_requests.py."""

import asyncio
import copy
import threading
import time
from bisect import bisect_left
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
import pytest
from helpers import (
    REWRITES,
    BoomError,
    Gauge,
    Script,
    leftovers,
    now,
    outcomes,
    rewriting,
    stage_named,
    stored,
    take,
    turns,
    unindexed,
    until,
)

import asyncdata as ad
from asyncdata._calls.function import Function

virtual = pytest.mark.virtual_time
UNBOUND = 1e9


def most_within(times, seconds):
    return max(bisect_left(times, at + seconds) - index for index, at in enumerate(times))


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


@virtual
@pytest.mark.parametrize("concurrency", [None, 4, 500, ad.AUTOTUNE])
@pytest.mark.parametrize(("calls", "per"), [(600, 60), (20, 1), (5, 0.1), (2.5, 1)])
async def test_calls_are_spread_evenly(calls, per, concurrency):
    fn, rate = Script(), calls / per
    ds = ad.range(400).map(fn, concurrency=concurrency, limit=ad.RateLimit(calls, per=per))
    assert await ds.to_list() == list(range(400))
    times = fn.times()
    assert [x for x, _ in fn.calls] == list(range(400))
    assert times[-1] == pytest.approx(400 / rate, rel=0.02)
    assert most_within(times, 1e-4) <= rate
    assert most_within(times, per) <= calls + calls % 1
    assert most_within(times, 5) <= 6 * rate


@virtual
async def test_per_is_a_minute_and_the_first_call_does_not_wait():
    fn = Script()
    await ad.range(4).map(fn, concurrency=4, limit=ad.RateLimit(6)).to_list()
    assert fn.times() == [0, 10, 20, 30]


@virtual
async def test_idle_time_earns_no_more_than_a_seconds_worth():
    fn = Script()
    ds = ad.range(100).map(fn, concurrency=100, limit=ad.RateLimit(600))
    await ds.to_list()
    await asyncio.sleep(1000)
    await ds.to_list()
    assert most_within(fn.times(), 0.01) <= 10
    assert fn.times()[-1] - fn.times()[100] >= 9


@virtual
async def test_stages_iterators_and_copies_share_one_limit():
    fn, limit = Script(), ad.RateLimit(10, per=1)
    two_stages = ad.range(50).map(fn, concurrency=8, limit=limit).map(fn, limit=limit.using())
    inner = ad.range(5).interleave(
        lambda _: ad.range(10).map(fn, limit=copy.deepcopy(limit)), 5, concurrency=5
    )
    unpickled = ad.range(50).map(fn, concurrency=8, limit=stored(limit))
    await asyncio.gather(two_stages.to_list(), inner.to_list(), unpickled.to_list())
    assert len(fn.calls) == 200
    assert most_within(fn.times(), 1) <= 10
    assert fn.times()[-1] == pytest.approx(20, rel=0.03)


@virtual
async def test_equal_limits_are_not_shared():
    fn = Script()
    await asyncio.gather(*(ad.range(2).map(fn, limit=ad.RateLimit(6)).to_list() for _ in "ab"))
    assert fn.times() == [0, 0, 10, 10]


@virtual
async def test_a_large_call_is_not_overtaken_by_the_small_ones_of_another_iterator():
    fn, limit = Script(), ad.RateLimit(tokens=100, per=1, estimate=int)
    async with ad.from_items([1]).repeat().map(fn, concurrency=4, limit=limit).open() as small:
        reading = asyncio.create_task(take(small, 1000))
        await asyncio.sleep(2)
        await ad.from_items([100]).map(fn, limit=limit).to_list()
        await reading
    assert fn.times(100)[0] < 2.5


def test_threads_and_loops_share_one_limit():
    limit, times = ad.RateLimit(200, per=1), []
    ds = ad.range(50).map(lambda _: times.append(time.monotonic()), concurrency=4, limit=limit)
    start = time.monotonic()
    threads = [threading.Thread(target=list, args=(each,)) for each in (ds, ds.background()) * 3]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(times) == 300
    assert all(count <= 51 + 200 * (at - start) for count, at in enumerate(sorted(times), 1))


async def test_an_iterator_whose_loop_is_blocked_holds_up_no_other():
    limit = ad.RateLimit(100, per=1)
    async with ad.range(1000).map(Script(), concurrency=64, limit=limit).open() as it:
        await take(it, 30)
        assert list(ad.range(40).map(abs, limit=limit)) == list(range(40))
        assert await take(it, 5) == [30, 31, 32, 33, 34]


@pytest.mark.parametrize("executor", ["auto", "inline", "thread", "process"])
@pytest.mark.parametrize("concurrency", [None, 2])
async def test_every_executor_waits_for_it(executor, concurrency):
    start, limit = time.monotonic(), ad.RateLimit(100, per=1)
    ds = ad.range(60).map(
        lambda _: time.monotonic(), concurrency=concurrency, executor=executor, limit=limit
    )
    times = sorted(await ds.to_list())
    assert len(times) == 60
    assert all(count <= 26 + 100 * (at - start) for count, at in enumerate(times, 1))
    assert not leftovers()


@virtual
async def test_a_retry_waits_for_it():
    fn = Script({0: [BoomError(), BoomError()]})
    ds = ad.range(2).map(fn, limit=ad.RateLimit(6), retry=ad.Retry(3, backoff=0))
    assert await ds.to_list() == [0, 1]
    assert fn.calls == [(0, 0), (0, 10), (0, 20), (1, 30)]


@virtual
async def test_waiting_is_not_part_of_the_timeout_or_of_the_latency():
    ds = ad.range(5).map(Script(latency=1), concurrency=5, timeout=2, limit=ad.RateLimit(6))
    async with ds.open() as it:
        assert await outcomes(it) == list(range(5))
    assert stage_named(it, "map").latency_p99 == pytest.approx(1, rel=0.2)
    slow = ad.range(2).map(Script(latency=3), timeout=2, limit=ad.RateLimit(6))
    assert await outcomes(slow) == ["TimeoutError"] * 2


@virtual
async def test_an_estimate_is_taken_before_the_call():
    fn = Script(latency=100)
    limit = ad.RateLimit(tokens=600, estimate=int)
    await ad.from_items([100, 50, 200, 10]).map(fn, concurrency=4, limit=limit).to_list()
    assert fn.times() == [0, 10, 15, 35]


@virtual
@pytest.mark.parametrize(("tokens", "seconds"), [(1, 20), (30, 60)])
async def test_the_tighter_of_calls_and_tokens_binds(tokens, seconds):
    fn, limit = Script(), ad.RateLimit(600, 6000, estimate=lambda _: tokens)
    await ad.range(200).map(fn, concurrency=16, limit=limit).to_list()
    assert fn.times()[-1] == pytest.approx(seconds, rel=0.02)


@virtual
@pytest.mark.parametrize(("used", "gap"), [(300, 30), (100, 10), (20, 2), (0, 1)])
async def test_used_settles_the_estimate_up_or_down(used, gap):
    fn = Script(latency=1)
    limit = ad.RateLimit(tokens=600, estimate=lambda _: 100, used=lambda _: used)
    await ad.range(4).map(fn, limit=limit).to_list()
    assert gaps(fn.times()) == pytest.approx([gap] * 3, abs=0.3)


@virtual
async def test_tokens_that_come_back_wake_a_call_that_waits():
    fn = Script(latency=1)
    limit = ad.RateLimit(tokens=600, estimate=lambda _: 500, used=lambda _: 0)
    await ad.range(3).map(fn, concurrency=3, limit=limit).to_list()
    assert fn.times() == [0, 1, 2]


@virtual
@pytest.mark.parametrize("estimate", [None, lambda _: 0, lambda _: 10, lambda _: 150])
async def test_many_calls_in_flight_keep_to_the_limit_whatever_the_estimates(estimate):
    fn = Script(latency=0.5)
    limit = ad.RateLimit(tokens=60_000, estimate=estimate, used=lambda _: 50)
    await ad.range(2000).map(fn, concurrency=16, limit=limit).to_list()
    assert fn.times()[-1] == pytest.approx(100, rel=0.03)
    assert most_within([at for at in fn.times() if at > 2], 1) <= 30


@virtual
async def test_a_failed_call_keeps_its_estimate():
    fn = Script({0: [BoomError()], 1: [BoomError()]})
    limit = ad.RateLimit(tokens=600, estimate=lambda _: 100, used=lambda _: 0)
    assert await outcomes(ad.range(3).map(fn, limit=limit)) == ["BoomError", "BoomError", 2]
    assert fn.times() == [0, 10, 20]


@virtual
async def test_an_estimate_over_the_limit_fails_that_element_at_no_cost():
    fn, limit = Script(), ad.RateLimit(6, 600, estimate=int)
    async with ad.from_items([601, 600, 5]).map(fn, limit=limit, retry=ad.Retry(3)).open() as it:
        with pytest.raises(ValueError, match="601 tokens is over the whole limit, tokens=600"):
            await anext(it)
        assert await outcomes(it) == [600, 5]
    assert fn.calls[0] == (600, 0)


async def test_a_bad_estimate_fails_its_element_uncalled():
    fn, limit = Script(), ad.RateLimit(tokens=UNBOUND, estimate=lambda x: x[0])
    inputs = [(), (-1,), ("1",), (float("nan"),), (np.int64(3),), (0,)]
    got = await outcomes(ad.from_items(inputs).map(fn, limit=limit))
    assert got == ["IndexError", "ValueError", "TypeError", "ValueError", (3,), (0,)]
    assert len(fn.calls) == 2


@virtual
@pytest.mark.parametrize("used", [lambda result: result.usage, lambda _: None, lambda _: -1])
async def test_a_result_is_kept_when_used_fails(used, caplog):
    fn, limit = Script(), ad.RateLimit(tokens=600, estimate=lambda _: 100, used=used)
    assert await ad.range(3).map(fn, limit=limit).to_list() == [0, 1, 2]
    assert fn.times() == [0, 10, 20]
    [warning] = caplog.messages
    assert "used= failed in stage map(Script)" in warning


@virtual
async def test_using_is_the_same_limit_with_other_functions():
    fn, limit = Script(), ad.RateLimit(tokens=600, estimate=int, used=int)
    await ad.from_items([100]).map(fn, limit=limit).to_list()
    await ad.from_items(["a" * 50, "b"]).map(fn, limit=limit.using(estimate=len)).to_list()
    await ad.from_items(["c" * 20]).map(fn, limit=limit.using(used=len)).to_list()
    await ad.from_items([1]).map(fn, limit=limit).to_list()
    assert gaps(fn.times()) == pytest.approx([10, 5, 0.1, 2], abs=0.3)


@pytest.mark.parametrize("options", [rewriting(), rewriting(*REWRITES)], ids=["plain", "rewritten"])
async def test_estimate_gets_the_element_without_a_draw_or_a_resource(options):
    seen = []
    limit = ad.RateLimit(tokens=UNBOUND, estimate=lambda x: seen.append(x) or 1)
    ds = ad.from_items("ab").map(lambda x, _: x, random=ad.RandomUniform(0, 1), limit=limit)
    ds = ds.random_map(lambda x, *_: x, resource=nullcontext, limit=limit)
    assert await ds.with_options(options).to_list() == ["a", "b"]
    assert sorted(seen) == ["a", "a", "b", "b"]


@virtual
async def test_a_close_does_not_wait_for_it_and_takes_nothing_from_it():
    fn, limit = Script(), ad.RateLimit(6)
    async with ad.range(100).map(fn, concurrency=50, limit=limit).open() as it:
        await anext(it)
    assert fn.times() == [0] and not leftovers()
    await ad.range(1).map(fn, limit=limit).to_list()
    assert fn.times() == [0, 10]


@virtual
@pytest.mark.parametrize("concurrency", [None, 5])
async def test_a_save_waits_for_calls_in_flight_and_not_for_those_in_line(concurrency):
    fn = Script(latency=3)
    ds = unindexed(5).map(fn, concurrency=concurrency, limit=ad.RateLimit(6)).prefetch(5)
    async with ds.open() as it:
        assert await anext(it) == 0
        await asyncio.sleep(8)  # The second call is in flight, from 10 s to 13 s.
        start, state = now(), stored(await it.state_dict())
        assert now() - start == pytest.approx(2, abs=0.11)
    async with ds.open(state) as it:
        assert await outcomes(it) == [1, 2, 3, 4]
    assert [x for x, _ in fn.calls] == [0, 1, 2, 3, 4]


@virtual
async def test_no_call_starts_during_a_save_and_all_go_on_after_it():
    fn = Script(latency=25)
    async with unindexed(3).map(fn, concurrency=3, limit=ad.RateLimit(6)).open() as it:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(it), 1)
        await it.state_dict()
        assert await outcomes(it) == [0, 1, 2]
    assert fn.times() == [0, 25, 35]


async def test_a_state_restores_under_another_limit_or_none():
    def numbers(limit):
        return ad.range(20).map(abs, pure=True, limit=limit).skip(2).batch(3)

    limits = [None, ad.RateLimit(UNBOUND), ad.RateLimit(tokens=UNBOUND, estimate=int), None]
    seen, state = [], None
    for limit in limits:
        async with numbers(limit).open(state) as it:
            seen += (await take(it, 1))[0]
            state = stored(await it.state_dict())
    assert seen == list(range(2, 14))


async def test_a_state_can_hold_a_dataset_with_a_limit():
    limit = ad.RateLimit(tokens=UNBOUND, estimate=abs)
    parts = ad.range(3).map(lambda _: ad.range(2).map(abs, limit=limit))
    ds = parts.shuffle(3, seed=0).flat_map(lambda part: part)
    async with ds.open() as it:
        await anext(it)
        state = stored(await it.state_dict())
    async with ds.open(state) as it:
        assert await outcomes(it) == [1, 0, 1, 0, 1]


async def test_a_limit_is_no_part_of_a_caches_key(tmp_path):
    for calls in (UNBOUND, 2 * UNBOUND):
        limit = ad.RateLimit(calls)
        ds = ad.range(3).flat_map(lambda n, limit=limit: ad.range(n).map(abs, limit=limit))
        async with ds.map(abs, limit=limit).cache(tmp_path).open() as it:
            assert await outcomes(it) == [0, 0, 1]
        made = sum(stage.elements for stage in it.stats().stages if stage.name == "map(abs)")
        assert bool(made) == (calls == UNBOUND)


def optimizable(**arguments):
    def absolute(ds, **more):
        return ds.map(np.abs, **arguments, **more)

    numbers = ad.range(12)
    return {
        "take": absolute(numbers).take(6),
        "maps": absolute(absolute(numbers)),
        "filter": absolute(numbers).filter(bool),
        "batch": absolute(numbers).batch(4),
        "draws": numbers.map(max, random=ad.RandomUniform(0, 1), **arguments),
    }


@pytest.mark.parametrize("name", optimizable())
async def test_the_optimizer_leaves_it_as_it_is(name):
    everything = rewriting(*(set(REWRITES) - {"parallel_batch"}))
    free, limited = optimizable()[name], optimizable(limit=ad.RateLimit(UNBOUND))[name]
    assert free.with_options(everything).explain() != free.with_options(rewriting()).explain()
    assert limited.with_options(everything).explain() == limited.with_options(rewriting()).explain()


@pytest.mark.parametrize("executor", ["auto", "inline", "thread", "process"])
@pytest.mark.parametrize("concurrency", [None, 2])
async def test_each_result_is_recorded_on_the_loop_before_another_call_takes_its_place(
    executor, concurrency, monkeypatch
):
    """A journal relies on this."""
    started, recorded, threads, record = [], [], set(), Function.succeeded

    def succeeded(self, job, result):
        assert len(started) - len(recorded) <= (concurrency or 1)
        recorded.append((job.inputs[len(job.results)], result))
        threads.add(threading.get_ident())
        record(self, job, result)

    monkeypatch.setattr(Function, "succeeded", succeeded)
    limit = ad.RateLimit(tokens=UNBOUND, estimate=lambda x: started.append(x) or 1)
    ds = ad.range(300).map(str, pure=True, executor=executor, concurrency=concurrency, limit=limit)
    await ds.batch(50).to_list()
    assert sorted(recorded) == [(x, str(x)) for x in range(300)]
    assert threads == {threading.get_ident()}


async def test_a_quick_function_that_turns_slow_does_not_block_the_loop():
    release, gauge = threading.Event(), Gauge()

    def fn(x):
        if x >= 200:
            with gauge():
                assert release.wait(20)
        return x

    ds = ad.range(204).map(fn, concurrency=4, limit=ad.RateLimit(UNBOUND))
    reading = asyncio.create_task(ds.to_list())
    await until(lambda: gauge.now == 4)
    await turns()
    release.set()
    assert await reading == list(range(204))


async def count_tokens(_):
    return 1


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: ad.RateLimit(), ValueError, "needs calls, tokens or both"),
        (lambda: ad.RateLimit(0), ValueError, "calls must be positive"),
        (lambda: ad.RateLimit("60"), TypeError, "calls"),
        (lambda: ad.RateLimit(float("nan")), ValueError, "calls"),
        (lambda: ad.RateLimit(tokens=-1, used=len), ValueError, "tokens must be positive"),
        (lambda: ad.RateLimit(1, per=0), ValueError, "per must be positive"),
        (lambda: ad.RateLimit(tokens=5), ValueError, "tokens needs estimate, used or both"),
        (lambda: ad.RateLimit(tokens=5, used=len).using(), ValueError, "tokens needs estimate"),
        (lambda: ad.RateLimit(tokens=5, estimate=100), TypeError, "estimate"),
        (lambda: ad.RateLimit(tokens=5, estimate=count_tokens), TypeError, "estimate .* async"),
        (lambda: ad.RateLimit(tokens=5, used=count_tokens), TypeError, "used .* async"),
        (lambda: ad.range(1).map(abs, limit=60), TypeError, "limit must be a RateLimit"),
    ],
)
def test_bad_arguments(make, kind, message):
    with pytest.raises(kind, match=message):
        make()


def test_repr():
    assert (
        repr(ad.RateLimit(5000, 2e6, used=len)) == "RateLimit(calls=5000, tokens=2000000, per=60)"
    )
