import asyncio
import json
import pickle
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from helpers import BoomError, leftovers, outcomes, resumed, take
from servers import WebServer, serving

import asyncdata as ad
from asyncdata._storage import requests

pytestmark = pytest.mark.one_loop

SIZE = 24


def counting(count, index):
    return ad.range(index * 10_000, (index + 1) * 10_000)


def drawing(count, index):
    numbers = ad.range(900).global_shuffle(seed=0).partition(count, index).repeat()
    return numbers.shuffle(7, seed=1).random_map(
        lambda x, rng: x * 100 + int(rng.integers(100)), seed=2
    )


def calling(count, index):
    numbers = counting(count, index).filter(lambda x: x % 3)
    return numbers.map(lambda x: -x, concurrency=3, deterministic=False)


class Pairs:
    waiting = None

    def feed(self, x):
        self.waiting, before = (x, None) if self.waiting is None else (None, self.waiting)
        return [] if before is None else [x, before]


def stateful(count, index):
    return ad.from_iterable(lambda: iter(range(index, 10**6, count))).transform(Pairs)


async def made_later(count, index):
    await asyncio.sleep(0)
    return counting(count, index).flat_map(lambda x: ad.range(x, x + 2).shuffle(2, seed=0))


LANES = [counting, drawing, calling, stateful, made_later]


def feed(make, world, rank, count=8):
    rows = ad.lanes(make, count, global_batch_size=SIZE, num_shards=world, index=rank)
    return rows.batch(SIZE // world)


async def run(build, world, steps, states=None):
    """The global batches, and the ranks' states after them."""
    slices, saved = [], []
    for rank in range(world):
        async with build(world, rank).open(states) as it:
            slices.append(await take(it, steps))
            await asyncio.sleep(0.002)  # So that buffers fill.
            saved.append(pickle.loads(pickle.dumps(await it.state_dict())))
    return [[x for part in step for x in part] for step in zip(*slices, strict=True)], saved


async def test_a_step_is_the_next_rows_of_each_lane():
    rows = ad.lanes(counting, 2, global_batch_size=6, num_shards=3, index=1)
    assert await rows.take(4).to_list() == [2, 10_000, 5, 10_003]
    whole = await ad.lanes(counting, 2, global_batch_size=4).take(6).to_list()
    assert whole == [0, 1, 10_000, 10_001, 2, 3]
    assert not leftovers()


@pytest.mark.parametrize("make", LANES)
async def test_global_batches_are_the_same_on_any_number_of_ranks(make):
    expected, _ = await run(lambda *rank: feed(make, *rank), 1, 9)
    for world in (2, 3, 4, 6, 8, 12):
        assert (await run(lambda *rank: feed(make, *rank), world, 9))[0] == expected


AFTER = {
    "nothing": lambda ds: ds,
    "prefetch": lambda ds: ds.prefetch(20),
    "map and background": lambda ds: ds.map(list, concurrency=2).background(5).take(99),
}


@pytest.mark.parametrize("after", AFTER)
@pytest.mark.parametrize("make", LANES)
async def test_a_run_resumes_on_other_numbers_of_ranks(make, after):
    def build(world, rank):
        return AFTER[after](feed(make, world, rank))

    expected, _ = await run(build, 1, 24)
    found, states = [], None
    for world, steps in ((8, 9), (3, 7), (12, 0), (4, 1), (4, 2), (1, 5)):
        batches, states = await run(build, world, steps, states and states[::-1])
        found += batches
    assert found == expected


async def test_one_rank_resumes_in_mid_step():
    def build():
        return ad.lanes(drawing, 4, global_batch_size=12, num_shards=3, index=1).take(50)

    assert await resumed(build, [1, 2, 7, 4]) == await build().to_list()


def uneven(count, index):
    return ad.range(index * 100, index * 100 + [0, 7, 30, 4, 50, 9, 1, 21][index])


async def test_a_spent_lane_leaves_a_gap_and_a_resume_loses_nothing():
    rows = ad.lanes(uneven, 2, global_batch_size=4)
    assert await rows.to_list() == list(range(100, 107))
    everything = sorted(x for at in range(8) for x in uneven(8, at))
    for steps in (1, 2, 5, 30):
        seen, states = [], []
        for rank in range(6):
            async with feed(uneven, 6, rank).open() as it:
                with suppress(StopAsyncIteration):
                    for _ in range(steps):
                        seen += list(await anext(it))
                states.append(await it.state_dict())
        for world in (1, 4, 24):
            rest = [await outcomes(feed(uneven, world, at).open(states)) for at in range(world)]
            assert (
                sorted(seen + [x for each in rest for batch in each for x in batch]) == everything
            )


async def test_lanes_draw_differently_but_agree_before_a_shard():
    def shuffled(count, index):
        return ad.range(30).shuffle(30, seed=0)

    rows = await ad.lanes(shuffled, 2, global_batch_size=2).to_list()
    assert sorted(rows[::2]) == sorted(rows[1::2]) and rows[::2] != rows[1::2]
    for make in (
        lambda count, index: ad.range(30).shuffle(30, seed=0).shard(count, index),
        lambda count, index: ad.range(30).global_shuffle(seed=0).shard(count, index),
        lambda count, index: ad.range(30).global_shuffle(seed=0).partition(count, index),
    ):
        assert sorted(await ad.lanes(make, 3, global_batch_size=3).to_list()) == list(range(30))


async def test_an_error_takes_no_row_and_reaches_one_rank():
    def make(count, index):
        def checked(x):
            if x == 3:
                raise BoomError
            return x

        return ad.range(7).map(checked)

    ranks = [ad.lanes(make, 1, global_batch_size=2, num_shards=2, index=at) for at in range(2)]
    assert [await outcomes(each) for each in ranks] == [[0, 2, 5], [1, "BoomError", 4, 6]]


@pytest.mark.parametrize("concurrency", [None, 3])
async def test_all_lanes_share_one_concurrency(concurrency):
    running, most, threads = set(), [0], set()

    def work(x):
        running.add(x), threads.add(threading.get_ident())
        most[0] = max(most[0], len(running))
        time.sleep(0.001)
        running.remove(x)
        return x

    def make(count, index):
        return counting(count, index).map(work, concurrency=concurrency, executor="thread")

    assert len(await ad.lanes(make, 32, global_batch_size=32).take(200).to_list()) == 200
    assert most[0] <= (concurrency or 1) and len(threads) <= (concurrency or 1)


@pytest.mark.parametrize("form", ["sync", "async"])
async def test_no_lane_keeps_the_workers_from_the_others(form):
    calls = []

    def work(x):
        time.sleep(0.002)
        return calls.append(x)

    async def async_work(x):
        await asyncio.sleep(0.002)
        calls.append(x)

    def make(count, index):
        function = work if form == "sync" else async_work
        return counting(count, index).map(function, concurrency=2, buffer_size=1000)

    async with ad.lanes(make, 16, global_batch_size=16).open() as it:
        await take(it, 5 * 16)
        assert len(calls) < 1000


@pytest.mark.parametrize("can_rewind", [True, False])
async def test_errors_that_are_ignored_after_the_lanes_do_not_hinder_a_resume(can_rewind):
    def make(count, index):
        numbers = counting(count, index) if can_rewind else stateful(count, index)
        return numbers.repeat().map(lambda x: x + 0 // (x % 11))

    def build(world, rank):
        rows = ad.lanes(make, 8, global_batch_size=SIZE, num_shards=world, index=rank)
        return rows.ignore_errors().batch(SIZE // world).background(6)

    found, states = [], None
    for world in (2, 3, 12, 1):
        batches, states = await run(build, world, 5, states)
        found += batches
    assert found == (await run(build, 1, 20))[0]


def test_a_lane_whose_repeat_is_empty_gets_a_warning(caplog):
    rows = ad.lanes(
        lambda *lane: ad.range(1).partition(*lane).filter(bool).repeat(), 2, global_batch_size=2
    )
    assert list(rows) == [] and "a pass was empty" in caplog.text


async def test_all_lanes_share_one_ram_budget():
    def make(count, index):
        return counting(count, index).map(lambda x: np.zeros(10_000), concurrency=2).prefetch(100)

    budget = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=2**24))
    async with ad.lanes(make, 16, global_batch_size=16).with_options(budget).open() as it:
        await take(it, 500)
        await asyncio.sleep(0.2)
        assert sum(stage.buffered_bytes for stage in it.stats().stages) < 1.25 * 2**24


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (lambda *_: ad.range(9).shuffle(3), ValueError, "shuffle has no seed"),
        (lambda *_: ad.range(9).random_map(lambda x, rng: x), ValueError, "has no seed"),
        (lambda *_: ad.read_text(__file__).shuffle_blocks(), ValueError, "shuffle_blocks has no"),
        (lambda *_: ad.range(2).flat_map(lambda x: ad.range(3).shuffle(2)), ValueError, "no seed"),
        (lambda *_: [1, 2], TypeError, "make must return a Dataset"),
        (lambda *_: 1 / 0, ZeroDivisionError, "zero"),
    ],
)
def test_a_bad_lane_is_named(make, kind, words):
    with pytest.raises(kind, match=words):
        list(ad.lanes(make, 2, global_batch_size=2))


def test_a_divisor_that_does_not_fit_is_named():
    with pytest.raises(ValueError, match=r"count \(5\) must divide global_batch_size \(24\)"):
        feed(counting, 1, 0, count=5)
    with pytest.raises(ValueError, match=r"num_shards \(5\) must divide"):
        feed(counting, 5, 0)


async def test_states_that_do_not_fit_are_named():
    def build(world, rank):
        return feed(counting, world, rank)

    (_, states), (_, later) = await run(build, 4, 2), await run(build, 4, 3)
    for ds, given, words in (
        (build(2, 0), states[:3], "one state from every rank.*2 of 4"),
        (build(4, 0), states[:3], "one state from every rank"),
        (build(2, 0), states[0], "num_shards"),
        (build(2, 0), states[:3] + later[3:], "after 2 to 3 steps"),
        (build(4, 0), states[:3] + later[3:], "after 2 to 3 steps"),
        (feed(counting, 2, 0, count=4), states, "count"),
        (feed(calling, 2, 0), states, "another inner dataset"),
    ):
        with pytest.raises(ad.StateError, match=words):
            await anext(ds.open(given))


def documents(urls, count, index):
    return ad.read_jsonl(urls).shuffle_blocks(seed=0, block_bytes=20_000).partition(count, index)


@pytest.fixture
def web():
    server = WebServer()
    with serving(server.handler()) as server.url:
        lines = [json.dumps({"id": i, "text": "word " * (i % 300)}) for i in range(1200)]
        server.urls = [
            server.put(f"{at}.jsonl", "\n".join(lines[at::3]).encode()) for at in range(3)
        ]
        yield server


async def test_a_feed_from_files_has_a_small_state(web):
    def make(count, index):
        texts = documents(web.urls, count, index).repeat().filter(lambda row: row["id"] % 5)
        return texts.map(lambda row: np.full(5000, row["id"])).map(lambda tokens: tokens[:2])

    def build(world, rank):
        return feed(make, world, rank).map(np.ndarray.tolist).prefetch(4)

    expected, _ = await run(build, 1, 70)
    head, states = await run(build, 3, 50)
    assert head + (await run(build, 4, 20, states))[0] == expected
    assert max(len(pickle.dumps(state)) for state in states) < 20_000


async def test_a_pass_of_all_lanes_has_each_document_once_and_lists_once(web):
    rows = ad.lanes(lambda *lane: documents(web.urls, *lane), 8, global_batch_size=8)
    assert sorted(row["id"] for row in await rows.to_list()) == list(range(1200))
    assert sum(each.method == "HEAD" for each in web.log) == 2 * 3


@pytest.mark.parametrize("read", [ad.read_jsonl, ad.read_files])
def test_a_failure_of_storage_is_never_dropped_in_a_lane(web, monkeypatch, read):
    monkeypatch.setattr(requests, "BACKOFF", 0.001)
    web.answer = lambda request: (503, {}, b"") if request.path == "/1.jsonl" else None
    rows = ad.lanes(lambda *_: read(web.urls).ignore_errors(), 1, global_batch_size=1)
    with pytest.raises(ConnectionError, match="1.jsonl"):
        list(rows.ignore_errors())


async def test_lanes_that_close_stages_while_others_wait_for_the_loop_all_finish():
    def slow(x):
        time.sleep(0.0012)  # Longer than a slice, so that every read waits in line.
        return x

    def lane(count, index):
        endless = ad.range(10**9).map(slow, executor="inline").prefetch(2)
        return endless.take(1 + index % 3).repeat(3)

    rows = await ad.lanes(lane, 12, global_batch_size=12).to_list()
    assert sorted(rows) == sorted(x for index in range(12) for x in [*range(1 + index % 3)] * 3)


def test_a_restore_under_a_ram_budget_that_fits_no_element():
    def lane(count, index):
        return ad.range(100).partition(count, index).map(lambda x: [x])

    tiny = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=1))
    ds = ad.lanes(lane, 2, global_batch_size=4).with_options(tiny)
    with ds.open_sync() as it:
        first = [next(it) for _ in range(5)]
        state = it.state_dict()
    assert first + list(ds.open_sync(state)) == list(ds)
