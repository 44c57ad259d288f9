"""`rollout`, promise by promise. Timing is tested on the virtual clock, and threads with events."""

import asyncio
import inspect
import json
import threading
from collections import Counter
from contextlib import asynccontextmanager

import numpy as np
import pytest
from helpers import (
    BoomError,
    Gauge,
    fail_on,
    identity,
    leftovers,
    now,
    outcomes,
    stage_named,
    stored,
    take,
)

import asyncdata as ad

virtual_time = pytest.mark.virtual_time
POLICIES = ["wait", "retry", "drop"]
FOLLOWERS = {
    "nothing": lambda ds: ds,
    "map": lambda ds: ds.map(list, executor="inline"),
    "concurrent map": lambda ds: ds.map(identity, concurrency=8),
    "map under unordered options": lambda ds: ds.map(
        lambda batch: asyncio.sleep(0.03 * (batch[0] % 3), batch), concurrency=8
    ).with_options(ad.Options(deterministic=False)),
    "enumerate": lambda ds: ds.enumerate().map(lambda pair: pair[1], executor="inline"),
    "take": lambda ds: ds.take(1000),
    "ignore_errors": lambda ds: ds.ignore_errors(),
    "prefetch": lambda ds: ds.prefetch(16),
    "no-ops": lambda ds: ds.prefetch(0).take(-1),
    "many": lambda ds: ds.prefetch().map(identity, concurrency=4).ignore_errors().prefetch(9),
}


class Learner:
    """`seconds` has the length of an input's calls: one number, or a list with one for each call."""

    def __init__(self, seconds=None, usually=0.1):
        self.seconds, self.usually = seconds or {}, usually
        self.updates, self.running = 0, Gauge()
        self.began, self.calls, self.cancelled = {}, Counter(), []
        self.batches, self.times, self.lags = [], [], Counter()

    async def generate(self, x):
        self.began[x], seconds = self.updates, self.seconds.get(x, self.usually)
        self.calls[x] += 1
        with self.running():
            try:
                await asyncio.sleep(
                    seconds[self.calls[x] - 1] if isinstance(seconds, list) else seconds
                )
            except asyncio.CancelledError:
                self.cancelled.append(x)
                raise
        return x

    def learn(self, batch):
        self.batches.append(batch)
        self.lags.update(self.updates - self.began[x] for x in batch)

    async def train(self, it, count=None, step=0.0):
        while count != 0 and (batch := await anext(it, None)) is not None:
            self.times.append(now())
            self.learn(batch)
            await asyncio.sleep(step)
            self.updates += 1
            count = count and count - 1

    async def run(self, ds, step=0.0):
        async with ds.open() as it:
            await self.train(it, step=step)
        assert not leftovers() and not self.running.now
        return stage_named(it, "rollout")

    @property
    def given(self):
        return sorted(x for batch in self.batches for x in batch)


def stragglers(count):
    return {x: 0.5 + x % 3 for x in range(0, count, 7)}


# Batches.


@pytest.mark.parametrize("late", POLICIES)
@pytest.mark.parametrize("fn", [int, identity, lambda x: identity(x), np.abs])
async def test_it_gives_lists_and_the_last_may_be_short(fn, late):
    ds = ad.range(10).rollout(fn, 4, max_lag=0, late=late)
    assert await ds.to_list() == list(ds) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert await ds.first() == [0, 1, 2, 3]


@virtual_time
async def test_the_oldest_calls_go_first_whichever_ended_first():
    learner = Learner({x: 0.1 - x / 100 for x in range(2, 6)} | {0: 0.01, 1: 0.005})
    await learner.run(ad.range(6).rollout(learner.generate, 2, max_lag=2), step=1)
    assert learner.batches == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("keep", [lambda x: x % 3, lambda x: identity(x % 3)])
async def test_a_rejected_result_gives_its_place_to_another_call(keep):
    async with ad.range(11).rollout(identity, 3, max_lag=0, keep=keep).open() as it:
        assert await outcomes(it) == [[1, 2, 4], [5, 7, 8], [10]]
    assert stage_named(it, "rollout").rejected == 4


async def test_rejecting_everything_ends_with_no_batch_and_shares_the_loop():
    assert not await ad.range(50).rollout(identity, 3, max_lag=1, keep=lambda _: False).to_list()
    endless = ad.range(1).repeat().rollout(identity, 3, max_lag=1, keep=lambda _: False)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(endless.first(), 0.05)


@virtual_time
async def test_async_keeps_run_side_by_side():
    ds = ad.range(8).rollout(identity, 8, max_lag=0, keep=lambda _: asyncio.sleep(1, True))
    assert await ds.first() == list(range(8))
    assert now() == 1


async def test_a_group_or_none_is_one_result():
    groups = await ad.range(3).rollout(lambda x: [x] * 4 if x else None, 2, max_lag=0).to_list()
    assert groups == [[None, [1] * 4], [[2] * 4]]


def test_cardinality():
    def count(ds, **arguments):
        return ds.rollout(int, 4, max_lag=1, **arguments).cardinality()

    assert count(ad.range(9)) == count(ad.range(9), late="retry") == 3
    assert count(ad.range(9), late="drop") is count(ad.range(9), keep=bool) is ad.UNKNOWN
    assert count(ad.range(9).repeat()) is ad.INFINITE


# The bound.


@virtual_time
@pytest.mark.parametrize("late", POLICIES)
@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.parametrize(("max_lag", "step"), [(0, 0.01), (1, 0.01), (3, 0.01), (2, 0.3)])
async def test_no_result_is_older_than_max_lag(late, follower, max_lag, step):
    learner = Learner(stragglers(40), usually=0.02)
    ds = ad.range(40).rollout(learner.generate, 3, max_lag=max_lag, late=late)
    stats = await learner.run(FOLLOWERS[follower](ds), step)
    assert max(learner.lags) == max_lag
    assert stats.lags == [learner.lags[lag] for lag in range(max_lag + 1)]
    assert len(set(learner.given)) == len(learner.given) == 40 - stats.dropped
    assert late == "drop" or not stats.dropped


@virtual_time
@pytest.mark.parametrize("follower", FOLLOWERS)
async def test_only_asking_lets_in_more_calls(follower):
    learner = Learner()
    ds = FOLLOWERS[follower](ad.range(100).rollout(learner.generate, 4, max_lag=2))
    async with ds.open() as it:
        await it.state_dict()
        await asyncio.sleep(1)
        assert not learner.calls
        for asked in range(5):
            await anext(it)
            await asyncio.sleep(1)
            assert len(learner.calls) == (asked + 3) * 4
    assert learner.running.peak == 12


@virtual_time
async def test_asking_again_after_a_timeout_is_no_update():
    learner = Learner(usually=1)
    async with ad.range(100).rollout(learner.generate, 2, max_lag=1).open() as it:
        for _ in range(4):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(it), 0.2)
        assert len(learner.calls) == 4
        assert await anext(it) == [0, 1]


@virtual_time
@pytest.mark.parametrize("ignored", [False, True])
@pytest.mark.parametrize("max_lag", [0, 2])
async def test_a_batch_that_a_later_map_loses_is_no_update(ignored, max_lag):
    learner = Learner()
    ds = ad.range(20).rollout(learner.generate, 2, max_lag=max_lag)
    ds = ds.map(fail_on([2, 3], [4, 5], [10, 11]), executor="inline").prefetch(4)
    async with (ds.ignore_errors() if ignored else ds).open() as it:
        for _ in range(3 * (not ignored)):
            with pytest.raises(BoomError):
                await learner.train(it, step=1)
        await learner.train(it, step=1)
    assert len(learner.batches) == 7
    assert max(learner.lags) == max_lag


@virtual_time
async def test_autotune_starts_at_all_that_may_be_under_way_and_keeps_that_for_bursts():
    learner = Learner()
    stats = await learner.run(ad.range(32 * 12).rollout(learner.generate, 32, max_lag=0), step=2)
    assert learner.running.peak == stats.concurrency == 32
    assert now() == pytest.approx(12 * 2.1)


@virtual_time
@pytest.mark.parametrize(("concurrency", "peak"), [(3, 3), (ad.AUTOTUNE, 200), (500, 200)])
async def test_concurrency(concurrency, peak):
    learner = Learner(usually=0.01)
    await learner.run(
        ad.range(300).rollout(learner.generate, 50, max_lag=3, concurrency=concurrency)
    )
    assert learner.running.peak == peak


@virtual_time
@pytest.mark.parametrize(("budget", "calls"), [(1, 4), (10**9, 16)])
async def test_a_small_ram_budget_leaves_one_batch_under_way(budget, calls):
    running = Gauge()

    async def generate(_):
        with running():
            return await asyncio.sleep(0.1, np.zeros(1000))

    options = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=budget))
    async with ad.range(99).rollout(generate, 4, max_lag=4).with_options(options).open() as it:
        for _ in range(8):
            await anext(it)
            await asyncio.sleep(1)
        stats = stage_named(it, "rollout")
        assert running.total - 4 * stats.elements == calls
        assert stats.buffered_bytes == pytest.approx(8000 * calls, rel=0.05)
        assert stats.bytes == pytest.approx(8000 * 4 * 8, rel=0.05)
        assert len(await outcomes(it)) == 17


# Late calls.


@virtual_time
async def test_wait_lets_younger_calls_pass_until_the_last_chance():
    learner = Learner({0: 5})
    stats = await learner.run(ad.range(8).rollout(learner.generate, 2, max_lag=2))
    assert learner.batches == [[1, 2], [3, 4], [0, 5], [6, 7]]
    assert learner.times == [0.1, 0.1, 5, 5]
    assert set(learner.calls.values()) == {1}
    assert stats.dropped == stats.reissued == 0


@virtual_time
async def test_wait_sees_that_more_than_a_batch_falls_due_together():
    learner = Learner({0: 3, 1: 4, 2: 5})
    await learner.run(ad.range(6).rollout(learner.generate, 2, max_lag=2))
    assert learner.batches == [[3, 4], [0, 5], [1, 2]]
    assert learner.times == [0.1, 3, 5]


@virtual_time
async def test_drop_cancels_a_call_only_when_it_would_be_too_old():
    learner = Learner({0: 5})
    async with ad.range(9).rollout(learner.generate, 2, max_lag=1, late="drop").open() as it:
        await learner.train(it, 1, step=1)
        assert not learner.cancelled
        await learner.train(it, 1, step=0.01)
        assert learner.cancelled == [0]
        await learner.train(it)
    assert learner.batches == [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert stage_named(it, "rollout").dropped == 1


@virtual_time
@pytest.mark.parametrize("late", ["retry", "drop"])
async def test_a_result_that_has_become_too_old_is_discarded(late):
    learner = Learner({x: [0.5, 0.1] for x in range(3)})
    async with ad.range(12).rollout(learner.generate, 2, max_lag=2, late=late).open() as it:
        await learner.train(it, 1)
        await learner.train(it, 1, step=1)  # Three calls end, with one batch left for them.
        await learner.train(it)
    assert learner.batches[:3] == [[3, 4], [5, 6], [0, 1]]
    assert not learner.cancelled and max(learner.lags) == 2
    assert (learner.calls[2], 2 in learner.given) == ((2, True) if late == "retry" else (1, False))


@virtual_time
async def test_retry_issues_an_input_again_and_waits_for_the_third_call():
    learner = Learner({0: 5})
    stats = await learner.run(ad.range(30).rollout(learner.generate, 2, max_lag=1, late="retry"))
    assert learner.given == list(range(30))
    assert learner.calls[0] == 3 and learner.cancelled == [0, 0]
    assert (stats.reissued, stats.dropped, stats.errors) == (2, 0, 0)
    assert max(learner.lags) == 1


@virtual_time
@pytest.mark.parametrize("late", ["retry", "drop"])
async def test_a_buffer_discards_nothing_for_a_batch_that_nobody_has_asked_for(late):
    learner = Learner({2: 0.5})
    ds = ad.range(12).rollout(learner.generate, 2, max_lag=2, late=late).prefetch(8)
    await learner.run(ds, step=1)
    assert learner.batches == [[x, x + 1] for x in range(0, 12, 2)]


@virtual_time
@pytest.mark.parametrize("reaction", ["raise", "return"])
async def test_what_a_cancelled_call_then_does_is_ignored(reaction):
    calls = Counter()

    async def generate(x):
        calls[x] += 1
        try:
            return await asyncio.sleep(0.1 if x else 60, x)
        except asyncio.CancelledError:
            await asyncio.sleep(0.05)  # It aborts its request, say.
            if reaction == "raise":
                raise BoomError from None
            return x

    ds = ad.range(9).rollout(generate, 2, max_lag=1, late="drop", retry=ad.Retry(3), timeout=99)
    async with ds.open() as it:
        assert await outcomes(it) == [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert calls[0] == 1 and not stage_named(it, "rollout").errors


@virtual_time
async def test_a_late_keep_is_cancelled_too():
    judge = Learner({1: 60})
    ds = ad.range(1, 8).rollout(identity, 2, max_lag=1, keep=judge.generate, late="drop")
    assert await ds.to_list() == [[2, 3], [4, 5], [6, 7]]
    assert judge.cancelled == [1]


@pytest.mark.parametrize("timeout", [None, 60])
async def test_a_late_call_on_a_thread_holds_up_no_batch_and_no_save(timeout):
    began, release = threading.Event(), threading.Event()

    def generate(x):
        if not x:
            began.set()
            release.wait(30)
        began.wait(30)
        return x

    ds = ad.range(99).rollout(generate, 1, max_lag=1, late="drop", timeout=timeout)
    async with ds.open() as it:
        try:
            async with asyncio.timeout(20):
                first = await take(it, 5)
                await it.state_dict()
        finally:
            release.set()
        assert [0] not in first + await outcomes(it)


# Errors.


@pytest.mark.parametrize("where", ["fn", "async fn", "keep", "async keep"])
async def test_an_error_comes_between_batches_and_another_call_takes_its_place(where):
    async def fail_later(x):
        return fail_on(5)(await identity(x))

    failing = fail_later if "async" in where else fail_on(5)
    fn, keep = (failing, None) if "fn" in where else (identity, failing)
    async with ad.range(1, 11).rollout(fn, 3, max_lag=0, keep=keep, name="play").open() as it:
        assert await anext(it) == [1, 2, 3]
        with pytest.raises(BoomError) as raised:
            await anext(it)
        assert await outcomes(it) == [[4, 6, 7], [8, 9, 10]]
    assert raised.value.__notes__ == ["in stage play, at element 4"]
    stats = stage_named(it, "play")
    assert (stats.errors, stats.lags) == (1, [9])


async def test_on_error_gets_the_input_of_a_failed_call_or_keep():
    seen = []
    ds = ad.from_items("abcd").rollout(
        lambda x: fail_on("b")(x).upper(), 2, max_lag=0, keep=fail_on("C")
    )
    ds = ds.ignore_errors(on_error=lambda error, x: seen.append((*error.args, x)))
    assert await ds.to_list() == [["A", "D"]]
    assert seen == [("b", "b"), ("C", "c")]


@virtual_time
async def test_calls_that_all_fail_do_not_run_ahead_of_the_consumer():
    calls = []

    async def fail(x):
        calls.append(x)
        raise BoomError

    async with ad.range(10**6).rollout(fail, 2, max_lag=1).open() as it:
        assert await outcomes(it, 3) == ["BoomError"] * 3
        await asyncio.sleep(1)
    assert len(calls) <= 3 + 2 * 4


@virtual_time
async def test_timeout_and_retry():
    learner = Learner({1: [9, 0.1], 2: 9})
    retry = ad.Retry(2, backoff=0)
    ds = ad.range(5).rollout(learner.generate, 2, max_lag=0, timeout=1, retry=retry)
    async with ds.open() as it:
        assert await outcomes(it) == [[0, 1], "TimeoutError", [3, 4]]
    assert stage_named(it, "rollout").retries == 2


async def test_a_resource_is_entered_once_and_left():
    entered = Gauge()

    @asynccontextmanager
    async def client():
        with entered():
            yield 10

    ds = ad.range(3).rollout(lambda x, base: x + base, 2, max_lag=0, resource=client)
    assert await ds.to_list() == [[10, 11], [12]]
    assert (entered.total, entered.now) == (1, 0)
    broken = ad.range(3).rollout(max, 2, max_lag=0, resource=lambda: 1 / 0)
    assert await outcomes(broken) == ["ZeroDivisionError"]


@virtual_time
@pytest.mark.parametrize("late", POLICIES)
async def test_waiting_for_a_limit_makes_a_call_no_older(late):
    learner, estimated = Learner(), []
    limit = ad.RateLimit(tokens=60, estimate=lambda x: estimated.append(x) or 1)
    ds = ad.range(24).rollout(learner.generate, 2, max_lag=3, late=late, limit=limit)
    stats = await learner.run(ds)
    assert learner.batches == [[x, x + 1] for x in range(0, 24, 2)]
    assert estimated == list(range(24))
    assert stats.lags == [24]
    assert now() >= 22


@virtual_time
async def test_a_save_goes_on_after_a_call_was_cancelled_between_two_attempts():
    async def generate(x):
        return await asyncio.sleep(0.1, fail_on(0)(x))

    guards = {"retry": ad.Retry(2, backoff=60), "limit": ad.RateLimit(calls=10**6)}
    ds = ad.range(99).rollout(generate, 1, max_lag=1, late="drop", **guards)
    async with ds.open() as it:
        assert await take(it, 4) == [[1], [2], [3], [4]]
        await asyncio.sleep(0.01)
        state = await it.state_dict()
    async with ds.open(state) as it:
        start = now()
        assert await anext(it) == [5]
        assert now() == start  # The save had waited for it.


# What may follow.

REFUSED = {
    "batch": lambda ds: ds.batch(2),
    "batch_by_size": lambda ds: ds.batch_by_size(9),
    "bucket_by_sequence_length": lambda ds: ds.bucket_by_sequence_length(len, [2], [1, 1]),
    "cache": lambda ds: ds.cache(),
    "concatenate": lambda ds: ds.concatenate(ad.range(1)),
    "filter": lambda ds: ds.filter(bool),
    "flat_map": lambda ds: ds.flat_map(list),
    "global_shuffle": lambda ds: ds.global_shuffle(),
    "group_by_window": lambda ds: ds.group_by_window(len, 2),
    "interleave": lambda ds: ds.interleave(list),
    "map": lambda ds: ds.map(list, concurrency=2, deterministic=False),
    "pack": lambda ds: ds.pack(4),
    "pad_to": lambda ds: ds.pad_to(9),
    "assert_cardinality": lambda ds: ds.assert_cardinality(5),
    "padded_batch": lambda ds: ds.padded_batch(2),
    "parallel_interleave": lambda ds: ds.parallel_interleave(list, 2),
    "partition": lambda ds: ds.partition(2, 0),
    "random_map": lambda ds: ds.random_map(max, concurrency=2, deterministic=False),
    "rebatch": lambda ds: ds.rebatch(2),
    "repeat": lambda ds: ds.repeat(1),
    "rollout": lambda ds: ds.rollout(list, 2, max_lag=0),
    "sample": lambda ds: ds.sample(0.5),
    "scan": lambda ds: ds.scan(0, max),
    "shard": lambda ds: ds.shard(1, 0),
    "shuffle": lambda ds: ds.shuffle(2),
    "shuffle_blocks": lambda ds: ds.shuffle_blocks(),
    "skip": lambda ds: ds.skip(0),
    "split": lambda ds: ds.split([0.5, 0.5]),
    "take_while": lambda ds: ds.take_while(bool),
    "throttle": lambda ds: ds.throttle(9),
    "transform": lambda ds: ds.transform(object),
    "unbatch": lambda ds: ds.unbatch(),
    "unique": lambda ds: ds.unique(),
    "window": lambda ds: ds.window(2),
    "after another": lambda ds: ad.range(1).concatenate(ds),
    "zip": lambda ds: ad.zip(ad.range(1), ds),
    "mix": lambda ds: ad.mix({"a": ds}),
    "choose_from": lambda ds: ad.choose_from([ds], [0]),
    "as choices": lambda ds: ad.choose_from([ad.range(1)], ds),
    "from_iterable": ad.from_iterable,
    "first come": ad.FirstComeFirstServedTaskRunner,
    "round robin": lambda ds: ad.RoundRobinTaskRunner(ds, 2),
    "distribute": lambda ds: ad.distribute(ds, workers=1),
}


@pytest.mark.parametrize("name", REFUSED)
def test_anything_else_is_refused(name):
    needs_a_source = name in ("global_shuffle", "partition", "shuffle_blocks")
    words = name if needs_a_source else r"cannot follow rollout\(int\).* ordered map"
    for follower in FOLLOWERS.values():
        with pytest.raises(ValueError, match=words):
            REFUSED[name](follower(ad.range(9).rollout(int, 2, max_lag=1)))


def test_every_method_is_allowed_or_tested_as_refused():
    methods = {name for name, _ in inspect.getmembers(ad.Dataset) if not name.startswith("_")}
    allowed = "enumerate take ignore_errors prefetch background to_torch to_jax with_options"
    no_stage = "apply cardinality explain first open open_sync reduce to_list"
    assert methods - REFUSED.keys() == {*allowed.split(), *no_stage.split()}


@pytest.mark.parametrize(
    "around",
    [
        lambda inner: ad.range(1).flat_map(lambda _: inner),
        lambda inner: ad.range(1).interleave(lambda _: inner, 2, concurrency=2),
        lambda inner: ad.range(1).flat_map(lambda _: inner).rollout(list, 1, max_lag=0),
        lambda inner: ad.lanes(lambda *_: inner, 1, global_batch_size=1),
    ],
)
async def test_it_cannot_be_an_inner_dataset(around):
    with pytest.raises(ValueError, match="cannot be in an inner dataset"):
        await around(ad.range(4).rollout(int, 2, max_lag=0)).to_list()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"fn": 1}, TypeError),
        ({"batch_size": 0}, ValueError),
        ({"max_lag": -1}, ValueError),
        ({"max_lag": 0.5}, TypeError),
        ({"concurrency": 0}, ValueError),
        ({"keep": True}, TypeError),
        ({"late": "skip"}, ValueError),
        ({"retry": 3}, TypeError),
        ({"timeout": 0}, ValueError),
        ({"limit": 100}, TypeError),
        ({"name": 1}, TypeError),
    ],
)
def test_a_bad_argument_is_named(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        ad.range(1).rollout(**{"fn": int, "batch_size": 1, "max_lag": 0, **arguments})


# Other threads.


@pytest.mark.parametrize("late", POLICIES)
@pytest.mark.parametrize("on_threads", [False, True])
@pytest.mark.parametrize("follower", ["nothing", "prefetch", "background"])
def test_a_plain_for_keeps_the_bound_across_restores(late, on_threads, follower):
    updates, given, dropped = 0, [], 0

    def blocking(x):
        began = updates
        threading.Event().wait(0.0005 if x % 7 else 0.01)
        return x, began

    async def waiting(x):
        began = updates
        return await asyncio.sleep(0.0005 if x % 7 else 0.01, (x, began))

    ds = ad.range(120).rollout(blocking if on_threads else waiting, 3, max_lag=2, late=late)
    ds = ds.background(8) if follower == "background" else FOLLOWERS[follower](ds)
    with ds.open_sync() as it:
        for batch in it:
            assert all(updates - began <= 2 for _, began in batch)
            given += [x for x, _ in batch]
            updates += 1
            if updates % 9 == 0:
                state = stored(it.state_dict(drain=updates % 2 == 0))
                dropped += stage_named(it, "rollout").dropped
                it.load_state_dict(state)
    assert len(set(given)) == len(given) == 120 - dropped - stage_named(it, "rollout").dropped


async def test_with_background_calls_go_on_while_an_update_blocks_the_loop():
    ended = threading.Semaphore(0)

    async def generate(x):
        await asyncio.sleep(0.001)
        ended.release()
        return x

    async with ad.range(99).rollout(generate, 2, max_lag=1).background().open() as it:
        for asked in range(5):
            await anext(it)
            assert all(ended.acquire(timeout=20) for _ in range(2 if asked else 4))
            assert not ended.acquire(timeout=0.01)


# Saving.


@virtual_time
@pytest.mark.parametrize("late", POLICIES)
@pytest.mark.parametrize("drain", [True, False])
@pytest.mark.parametrize("follower", ["nothing", "many"])
async def test_a_restore_loses_no_input_gives_none_twice_and_keeps_the_bound(late, drain, follower):
    learner, state, dropped = Learner(stragglers(40), usually=0.02), None, 0
    for count in [1, 0, 1, 3, 2, 1, None]:
        ds = ad.range(40).rollout(learner.generate, 3, max_lag=2, late=late)
        async with FOLLOWERS[follower](ds).open(state) as it:
            await learner.train(it, count, step=0.05)
            state = stored(await it.state_dict(drain))
        dropped += stage_named(it, "rollout").dropped
    assert len(set(learner.given)) == len(learner.given) == 40 - dropped
    assert max(learner.lags) == 2
    if drain and late != "retry":
        assert set(learner.calls.values()) == {1}


@virtual_time
@pytest.mark.parametrize(("drain", "seconds", "calls"), [(True, 5, 1), (False, 0.1, 2)])
async def test_only_a_drain_waits_and_finished_results_are_kept_either_way(drain, seconds, calls):
    learner = Learner({0: 5})
    ds = ad.range(6).rollout(learner.generate, 2, max_lag=2)
    async with ds.open() as it:
        await learner.train(it, 1)
        state = await it.state_dict(drain)
        assert now() == seconds
    async with ds.open(stored(state)) as it:
        await learner.train(it)
    assert learner.calls == {0: calls} | dict.fromkeys(range(1, 6), 1)
    assert learner.given == list(range(6))


@virtual_time
async def test_a_state_remembers_how_often_an_input_was_issued():
    learner, state = Learner({0: 5}), None
    ds = ad.range(30).rollout(learner.generate, 2, max_lag=1, late="retry")
    async with ds.open() as it:
        await learner.train(it, 4, step=0.2)
        assert stage_named(it, "rollout").reissued == 2
        state = await it.state_dict(drain=False)
    async with ds.open(stored(state)) as it:
        await learner.train(it)
    assert not stage_named(it, "rollout").reissued
    assert learner.given == list(range(30))


@pytest.mark.parametrize("change", [{"batch_size": 3}, {"max_lag": 0}, {"late": "drop"}])
async def test_a_state_fits_another_concurrency_but_no_other_rule(change):
    def make(**arguments):
        return ad.range(9).rollout(int, **{"batch_size": 2, "max_lag": 1, **arguments})

    async with make(concurrency=1).open() as it:
        await anext(it)
        state = await it.state_dict()
    async with make(concurrency=2, timeout=60).prefetch(2).open(state) as it:
        assert sorted(x for batch in await outcomes(it) for x in batch) == list(range(2, 9))
    with pytest.raises(ad.StateError, match=next(iter(change))):
        make(**change).open(state)


# Writers.


def rows_in(folder):
    lines = [
        line for part in sorted(folder.glob("*.jsonl")) for line in part.read_text().splitlines()
    ]
    return list(map(json.loads, lines))


def as_row(batch):
    if 13 in batch and len(batch) == 1:
        raise BoomError(batch)
    return {"results": batch}


@pytest.mark.parametrize("max_lag", [0, 2])
async def test_a_writer_records_each_failed_input_once(max_lag, tmp_path):
    ds = ad.range(20).map(fail_on(2), name="load")
    ds = ds.rollout(fail_on(5, 19), 1, max_lag=max_lag, keep=fail_on(7), name="play")
    async with asyncio.timeout(20):
        await ad.write_jsonl(ds.map(as_row), tmp_path / "rows", errors=tmp_path / "failed")
    failed = {(row["stage"], str(row["input"])) for row in rows_in(tmp_path / "failed")}
    assert failed == {("load", "2"), ("map(as_row)", "[13]")} | {
        ("play", x) for x in ["5", "7", "19"]
    }
    written = sorted(x for row in rows_in(tmp_path / "rows") for x in row["results"])
    assert written == sorted(set(range(1, 20)) - {2, 5, 7, 13, 19})


@pytest.mark.parametrize("late", ["wait", "retry"])
@pytest.mark.parametrize("max_lag", [0, 2])
@pytest.mark.parametrize("follower", ["nothing", "many"])
async def test_a_writers_next_run_makes_the_failed_calls_again(late, max_lag, follower, tmp_path):
    class Service:
        def __init__(self):
            self.failing = {("load", 9), ("play", 4), ("play", 5), ("play", 29), ("keep", 17)}

        def check(self, where, x):
            if (where, x) in self.failing:
                self.failing.remove((where, x))
                raise BoomError(x)
            return x

    service = Service()
    ds = ad.range(1, 30).map(lambda x: service.check("load", x))
    ds = ds.rollout(
        lambda x: service.check("play", x),
        3,
        max_lag=max_lag,
        late=late,
        keep=lambda x: service.check("keep", x),
    )
    ds = ds.map(lambda batch: {"results": batch})
    ds = ds.prefetch(4).map(identity, concurrency=4) if follower == "many" else ds
    stops = 0
    async with asyncio.timeout(30):
        while True:
            try:
                await ad.write_jsonl(ds, tmp_path)
                break
            except BoomError:
                stops += 1
                assert stops <= 5
    assert stops
    assert sorted(x for row in rows_in(tmp_path) for x in row["results"]) == list(range(1, 30))


# Statistics.


@virtual_time
async def test_the_report_shows_lags_and_losses():
    learner = Learner({1: 5})
    ds = ad.range(10).rollout(learner.generate, 2, max_lag=1, keep=bool, late="drop", name="play")
    async with ds.open() as it:
        await learner.train(it)
    shares = [f"lag {lag} {learner.lags[lag] / 8:.1%}" for lag in (0, 1)]
    assert f"play: {', '.join(shares)}, 1 rejected, 1 dropped, 0 issued again" in str(it.stats())
    stage = json.loads(json.dumps(it.stats().to_dict()))["stages"][1]
    assert (stage["elements"], stage["lags"]) == (4, [learner.lags[0], learner.lags[1]])


@virtual_time
@pytest.mark.parametrize(
    ("concurrency", "advice"), [(ad.AUTOTUNE, "held to its max_lag"), (1, "held to concurrency=1")]
)
async def test_the_advice_names_what_holds_it_back(concurrency, advice):
    learner = Learner()
    ds = ad.range(40).rollout(learner.generate, 4, max_lag=0, concurrency=concurrency)
    async with ds.open() as it:
        await learner.train(it, step=0.06)
    assert advice in it.stats().advice


@pytest.mark.parametrize(("count", "kept", "warnings"), [(99, (), 0), (300, (), 1), (300, (0,), 0)])
async def test_a_keep_that_rejects_everything_gets_one_warning(caplog, count, kept, warnings):
    async def generate(x):
        return x

    ds = ad.range(count).rollout(generate, 4, max_lag=1, keep=lambda x: x in kept)
    assert [x async for batch in ds for x in batch] == list(kept)
    assert caplog.text.count("keep= has rejected all 100 results") == warnings
