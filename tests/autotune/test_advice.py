"""Each piece of advice is given where it fits, and then followed.

On the virtual clock the pipeline has to get faster. With threads, whose speed depends on the
machine, more calls have to overlap, or fewer have to be made.
"""

import asyncio
import os
import re
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import Gauge, StatusError, now, plain
from limited_server import Service

import asyncdata as ad
from asyncdata._autotune.advice import Advice
from asyncdata._autotune.free_cores import FreeCores
from asyncdata._base import cpu_use
from asyncdata._calls.profile import CallProfile
from asyncdata._runtime.meter import Meter
from asyncdata._runtime.stats import Stats

AUTO = ad.AUTOTUNE
virtual, real = pytest.mark.virtual_time, pytest.mark.one_loop


class Pass(NamedTuple):
    elements: list
    stats: Stats

    def gives(self, advice):
        pattern = ".*".join(map(re.escape, re.split(r"\{.*?\}", advice.value)))
        assert re.fullmatch(pattern, self.stats.advice), str(self.stats)
        return self


async def run(ds, step=0.0, prepare=lambda place: None, **options):
    """The budget is so large that no use of this machine's cores reaches it."""
    optimization = ad.OptimizationOptions(**{"autotune_cpu_budget": 8, **options})
    elements = []
    async with ds.with_options(ad.Options(optimization=optimization)).open() as it:
        prepare(it._session.run.place)
        async for element in it:
            elements.append(plain(element))
            if step:
                await asyncio.sleep(step)
    return Pass(elements, it.stats())


def assert_faster(before, after):
    assert after.elements == before.elements
    assert after.stats.elapsed < 0.8 * before.stats.elapsed


@pytest.fixture(autouse=True)
def other_programs_are_unknown(monkeypatch):
    monkeypatch.setattr(cpu_use, "_CORES", os.devnull)


@pytest.fixture
def sleep_computes(monkeypatch):
    """A sleep counts as CPU time, so a call has a whole core however busy the machine is."""
    for module in ("_calls.slices", "_ops.iterable.thread_reader"):
        monkeypatch.setattr(f"asyncdata.{module}.thread_time", time.perf_counter)


@pytest.fixture
def calls_take(monkeypatch):
    """Sets the seconds that are recorded for each sync call, however busy the machine is."""

    def set_to(each):
        def add_calls(meter, count, seconds, cpu):
            add(meter, count, count * each, count * each)

        monkeypatch.setattr(Meter, "add_calls", add_calls)

    add = Meter.add_calls
    return set_to


class Blocking:
    """A function that takes 10 ms on a thread, and counts its calls."""

    def __init__(self):
        self.gauge = Gauge()

    def call(self, x):
        with self.gauge():
            time.sleep(0.01)
        return x


async def fetch(x):
    return await asyncio.sleep(0.1, x)


async def remote(x):
    for at in range(4):
        yield await fetch((x, at))


def test_every_piece_has_a_test():
    here = Path(__file__)
    tests = here.read_text() + (here.parents[1] / "on_a_cluster.py").read_text()
    tested = re.findall(r"gives\(Advice\.(\w+)", tests)
    assert set(tested) == set(Advice.__members__)


def test_before_the_start():
    Pass([], iter(ad.range(1)).stats()).gives(Advice.NOTHING_YET)


@real
async def test_background_goes_on_while_the_consumer_blocks():
    async def steps_beside_a_call(ds):
        overlapped = 0
        async with ds.open() as it:
            async for _ in it:
                before = len(made)
                time.sleep(0.06)
                overlapped += len(made) > before
        return overlapped, Pass([], it.stats())

    async def call(x):
        made.append(await asyncio.sleep(0.03, x))

    made, ds = [], ad.range(10).map(call)
    overlapped, before = await steps_beside_a_call(ds)
    before.gives(Advice.BACKGROUND)
    assert overlapped == 0 < (await steps_beside_a_call(ds.background()))[0]


@virtual
async def test_prefetch():
    ds = ad.range(50).map(fetch)
    before = (await run(ds, step=0.1)).gives(Advice.PREFETCH)
    assert_faster(before, await run(ds.prefetch(), step=0.1))


@virtual
async def test_no_prefetch_after_a_stage_that_is_never_idle():
    before = await run(ad.range(200).map(fetch, concurrency=2), step=0.025)
    before.gives(Advice.FIXED)


@virtual
async def test_a_faster_consumer():
    ds = ad.range(50).map(fetch, concurrency=8)
    before = (await run(ds, step=1)).gives(Advice.KEEPS_UP)
    assert_faster(before, await run(ds, step=0.5))


@virtual
async def test_a_lower_limit_after_429s():
    async def with_limit(calls):
        service = Service(calls=10, per=1)

        async def call(x):
            if service.admit(1, now()) is not None:
                raise StatusError
            return x

        limit = ad.RateLimit(calls, per=1)
        return await run(ad.range(300).map(call, concurrency=AUTO, limit=limit)), service.refused

    (before, refused), (after, still_refused) = await with_limit(30), await with_limit(10)
    before.gives(Advice.REFUSED)
    assert after.stats.elapsed <= before.stats.elapsed and still_refused == 0 < refused


@virtual
async def test_old_429s_no_longer_decide_the_advice():
    async def call(x):
        if now() < refuses_until:
            raise StatusError
        return x

    refuses_until, limit = now() + 0.5, ad.RateLimit(10, per=1)
    after = await run(ad.range(600).map(call, concurrency=AUTO, limit=limit))
    assert after.gives(Advice.RATE_LIMIT).stats.stages[-1].retries


@virtual
async def test_a_higher_limit():
    def limited(calls):
        return ad.range(200).map(fetch, concurrency=AUTO, limit=ad.RateLimit(calls, per=1))

    assert_faster((await run(limited(10))).gives(Advice.RATE_LIMIT), await run(limited(20)))


@virtual
async def test_a_faster_throttle():
    before = (await run(ad.range(50).throttle(10))).gives(Advice.THROTTLE)
    assert_faster(before, await run(ad.range(50).throttle(20)))


@real
async def test_a_pool_saves_the_start_up():
    class SlowToLoad:
        def __init__(self):
            self.loaded = True

        def __setstate__(self, state):
            time.sleep(1)

        def __call__(self, _):
            return os.getpid()

    fn = SlowToLoad()
    (await run(ad.range(4).map(fn, concurrency=1, executor="process"))).gives(Advice.START_UP)
    with ad.ProcessPool() as pool:
        ds = ad.range(4).map(fn, concurrency=1, executor=pool)
        first, second = (await run(ds)).gives(Advice.TOO_SOON), await run(ds)
    assert second.elements == first.elements and "starting" not in second.stats.advice


def found_gil_bound(worth_processes):
    def prepare(place):
        profile = place.slot(CallProfile)
        profile.gil_bound, profile.worth_processes = True, worth_processes

    return prepare


@real
async def test_processes_and_no_more_of_them_than_cores():
    def call(_):
        time.sleep(0.01)
        return os.getpid()

    ds = ad.range(100).map(call, concurrency=16)
    before = await run(ds, prepare=found_gil_bound(True), autotune_cpu_budget=2.5)
    assert before.gives(Advice.PROCESSES).stats.advice.endswith("concurrency=2")
    after = await run(ad.range(100).map(call, concurrency=2, executor="process"))
    assert len(set(after.elements) - set(before.elements)) == 2


async def assert_a_cache_saves_calls(ds, fn):
    cached, fn.gauge.total = ds.cache(), 0
    first, second = await run(cached), await run(cached)
    assert first.elements == second.elements and fn.gauge.total == len(first.elements)


@real
async def test_a_cache_where_processes_would_not_help():
    ds = ad.range(40).map((fn := Blocking()).call, concurrency=2)
    (await run(ds, prepare=found_gil_bound(False))).gives(Advice.GIL)
    await assert_a_cache_saves_calls(ds, fn)


@real
@pytest.mark.parametrize("concurrency", [None, 2, 8])
async def test_a_cache_and_no_more_workers_once_the_cores_are_used(sleep_computes, concurrency):
    ds = ad.range(40).map((fn := Blocking()).call, concurrency=concurrency)
    (await run(ds, autotune_cpu_budget=0.5)).gives(Advice.CPU_BUDGET)
    await assert_a_cache_saves_calls(ds, fn)


@real
@pytest.mark.parametrize("concurrency", [None, 2])
async def test_a_cache_and_no_more_workers_where_others_have_the_cores(sleep_computes, concurrency):
    def all_busy(place):
        place.slot(FreeCores).average = 0.02

    ds = ad.range(40).map((fn := Blocking()).call, concurrency=concurrency)
    (await run(ds, prepare=all_busy)).gives(Advice.NO_FREE_CORE)
    await assert_a_cache_saves_calls(ds, fn)


@real
async def test_whole_batches_for_quick_calls():
    def double(x):
        calls[np.ndim(x)] += 1
        return 2 * x

    calls = Counter()
    before = (await run(ad.range(20_000).map(double).batch(1000))).gives(Advice.BATCHES)
    after = await run(ad.range(20_000).batch(1000).map(double))
    assert after.elements == before.elements and calls == {0: 20_000, 1: 20}


@real
@pytest.mark.parametrize("concurrency", [4, AUTO])
async def test_no_concurrency_for_calls_quicker_than_a_hand_off(concurrency, calls_take):
    calls_take(1e-6)
    before = await run(ad.range(5000).map(abs, concurrency=concurrency))
    after = await run(ad.range(5000).map(abs))
    assert before.gives(Advice.NO_CONCURRENCY).elements == after.elements


@real
async def test_larger_batches_and_no_threads_for_parse_example(calls_take):
    calls_take(300e-6)
    batches = ad.from_items([[ad.encode_example({"label": 1})] * 8] * 200)
    parse = ad.parse_example({"label": ad.FixedLenFeature([], "int64")})
    (await run(batches.map(parse, concurrency=2))).gives(Advice.NO_CONCURRENCY)
    (await run(batches.map(parse))).gives(Advice.BATCHES)


def assert_overlaps(fn, before, after):
    assert after.elements == before.elements and fn.gauge.peak > 1


@real
async def test_work_moves_off_the_loop():
    async def both(x):
        return fn.call(x)

    fn = Blocking()
    before = (await run(ad.range(64).map(both, concurrency=4))).gives(Advice.OFF_THE_LOOP)
    assert fn.gauge.peak == 1
    assert_overlaps(fn, before, await run(ad.range(64).map(fn.call, concurrency=AUTO)))


@real
async def test_a_slow_inline_function_gets_threads():
    fn = Blocking()
    before = (await run(ad.range(30).map(fn.call, executor="inline"))).gives(Advice.NOT_INLINE)
    assert_overlaps(fn, before, await run(ad.range(30).map(fn.call, concurrency=AUTO)))


@virtual
async def test_concurrency_for_a_map():
    before = (await run(ad.range(50).map(fetch))).gives(Advice.CONCURRENCY)
    assert "process" not in before.stats.advice
    assert_faster(before, await run(ad.range(50).map(fetch, concurrency=AUTO)))


@real
async def test_concurrency_for_a_source_that_computes(sleep_computes):
    class Source(Blocking):
        __getitem__ = Blocking.call

        def __len__(self):
            return 30

    before = (await run(ad.from_source(fn := Source()))).gives(Advice.CONCURRENCY)
    assert ("executor='process' if it is pure Python" in before.stats.advice) == cpu_use.has_gil()
    assert_overlaps(fn, before, await run(ad.from_source(fn, concurrency=AUTO)))


@virtual
@pytest.mark.parametrize("by_size", [False, True])
async def test_a_slow_collate_moves_to_a_map(by_size):
    def batches(collate):
        lists = ad.from_items([[x] for x in range(200)])
        return (lists.batch_by_size if by_size else lists.batch)(4, collate=collate)

    before = (await run(batches(fetch))).gives(Advice.COLLATE)
    assert_faster(before, await run(batches(list).map(fetch, concurrency=AUTO)))


@virtual
@pytest.mark.parametrize("operator", ["filter", "take_while", "unique"])
async def test_the_slow_part_of_another_operator_moves_to_a_map(operator):
    before = (await run(getattr(ad.range(1, 50), operator)(fetch))).gives(Advice.MAP_BEFORE)

    async def quick(x):
        return x

    after = getattr(ad.range(1, 50).map(fetch, concurrency=AUTO), operator)(quick)
    assert_faster(before, await run(after))


@real
async def test_the_slow_part_of_a_generator_moves_to_a_map(sleep_computes):
    fn = Blocking()
    before = await run(ad.from_iterable(lambda: map(fn.call, range(30))))
    after = ad.from_iterable(lambda: iter(range(30))).map(fn.call, concurrency=AUTO)
    assert_overlaps(fn, before.gives(Advice.MAP_AFTER), await run(after))


@virtual
async def test_several_sources_in_place_of_one():
    async def all_in_turn():
        for x in range(8):
            async for element in remote(x):
                yield element

    before = (await run(ad.from_iterable(all_in_turn))).gives(Advice.INTERLEAVE)
    assert_faster(before, await run(ad.range(8).interleave(remote, 8, 4, concurrency=AUTO)))


@virtual
async def test_an_interleave_in_place_of_a_flat_map():
    before = (await run(ad.range(20).flat_map(remote))).gives(Advice.FLAT_MAP)
    assert_faster(before, await run(ad.range(20).interleave(remote, 1, concurrency=AUTO)))


@virtual
@pytest.mark.parametrize("slow", ["to read", "to open"])
async def test_concurrency_for_an_interleave(slow):
    async def listing(x):
        return [await fetch(x)]

    fn = remote if slow == "to read" else listing
    before = (await run(ad.range(20).interleave(fn, 4))).gives(Advice.READ_AT_ONCE)
    assert_faster(before, await run(ad.range(20).interleave(fn, 4, concurrency=AUTO)))


@virtual
async def test_more_ranks_share_the_lanes():
    async def rank(of):
        one_at_a_time = asyncio.Lock()  # As a rank's core or disk is.

        async def rows():
            for at in range(10):
                async with one_at_a_time:
                    await asyncio.sleep(0.1)
                yield at

        lanes = ad.lanes(lambda *_: ad.from_iterable(rows), 4, global_batch_size=4, num_shards=of)
        return await run(lanes)

    one, of_two = (await rank(1)).gives(Advice.RANKS), await rank(2)
    assert of_two.stats.elapsed < 0.6 * one.stats.elapsed


@real
async def test_fewer_elements_for_a_stage_with_nothing_to_set():
    before = (await run(ad.range(200_000).shuffle(1000, seed=0).batch(10_000))).gives(Advice.LESS)
    after = await run(ad.range(200_000).batch(10_000).shuffle(1000, seed=0))
    assert np.array_equal(np.sort(after.elements, None), np.sort(before.elements, None))
    assert [each.elements for each in after.stats.stages if each.name == "shuffle"] == [20]


@virtual
async def test_a_larger_lag():
    def rollouts(max_lag):
        return run(ad.range(80).rollout(fetch, 4, max_lag=max_lag), step=0.02)

    assert_faster((await rollouts(0)).gives(Advice.MAX_LAG), await rollouts(2))


@virtual
async def test_the_tuners_look_ahead():
    def inputs(ahead):
        return ad.range(200).interleave(remote, 2, concurrency=2, prefetch_input_elements=ahead)

    assert_faster((await run(inputs(0))).gives(Advice.LOOK_AHEAD), await run(inputs(AUTO)))


@virtual
@pytest.mark.parametrize("concurrency", [8, AUTO])
async def test_a_larger_buffer(concurrency):
    def calls(size):
        return ad.range(100).map(fetch, concurrency=concurrency, buffer_size=size)

    assert_faster((await run(calls(2))).gives(Advice.BUFFER), await run(calls(8)))


@virtual
async def test_a_larger_ram_budget():
    async def large(_):
        return await fetch(bytes(100_000))

    ds = ad.range(300).map(large, concurrency=16)
    before = (await run(ds, autotune_ram_budget=500_000)).gives(Advice.RAM_BUDGET)
    assert_faster(before, await run(ds, autotune_ram_budget=50_000_000))


@virtual
async def test_the_tuner_is_turned_on():
    ds = ad.range(5000).map(fetch, concurrency=AUTO)
    assert_faster((await run(ds, autotune=False)).gives(Advice.AUTOTUNE_OFF), await run(ds))


@real
async def test_a_worker_for_each_core(sleep_computes):
    fn = Blocking()
    before = await run(ad.range(40).map(fn.call, concurrency=1), autotune_cpu_budget=4)
    assert before.gives(Advice.UP_TO_CORES).stats.advice.endswith("raise that to 4")
    assert_overlaps(fn, before, await run(ad.range(40).map(fn.call, concurrency=4)))


@virtual
@pytest.mark.parametrize("autotune", [True, False])
async def test_the_tuner_chooses_the_concurrency(autotune):
    before = await run(ad.range(200).map(fetch, concurrency=2), autotune=autotune)
    assert ("autotune=True" in before.gives(Advice.FIXED).stats.advice) != autotune
    assert_faster(before, await run(ad.range(200).map(fetch, concurrency=AUTO)))


@virtual
async def test_a_longer_run():
    short = (await run(ad.range(100).map(fetch, concurrency=AUTO))).gives(Advice.TOO_SOON)
    long = await run(ad.range(5000).map(fetch, concurrency=AUTO))
    assert long.stats.elapsed / 5000 < 0.5 * short.stats.elapsed / 100


@virtual
async def test_a_server_with_more_slots():
    def calls(slots):
        free = asyncio.Semaphore(slots)

        async def call(x):
            async with free:
                return await fetch(x)

        return ad.range(1500).map(call, concurrency=AUTO)

    assert_faster((await run(calls(16))).gives(Advice.AT_ITS_LIMIT), await run(calls(64)))
