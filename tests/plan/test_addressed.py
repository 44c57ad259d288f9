"""Plans addressed by index: global_shuffle, constant-time skips and restores, and resharding."""

import pickle
from collections import Counter

import numpy as np
import pytest
from helpers import fail_on, outcomes, plain, resumed, take
from pipelines import Numbers

import asyncdata as ad


class Logged(Numbers):
    def __init__(self, count):
        super().__init__(count)
        self.asked = []

    def __getitem__(self, index):
        self.asked.append(index)
        return index


@pytest.mark.parametrize("count", [0, 1, 2, 100, 4097, 10_001])
def test_global_shuffle_is_a_permutation_whatever_the_read_size(count):
    ds = ad.range(count).global_shuffle(seed=0)
    order = list(ds)
    assert sorted(order) == list(range(count))
    assert list(ds.take(50).with_options(ad.Options(max_read_ahead=1))) == order[:50]


def test_global_shuffle_spreads_a_billion_items_evenly():
    order = np.array(list(ad.range(10**9).global_shuffle(seed=0).take(20_000)))
    assert len(set(order)) == 20_000
    assert all(1800 < count < 2200 for count in Counter(order // 10**8).values())
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.03


def test_global_shuffle_can_keep_its_order():
    ds = ad.range(50).global_shuffle(reshuffle_each_iteration=False)
    assert list(ds) == list(ds)


@pytest.mark.parametrize(
    "ds",
    [
        ad.from_arrays({"x": np.arange(20)}).map(lambda row: row["x"]).prefetch(),
        ad.from_items("abcdefghij").skip(2).take(7).repeat(2),
        ad.zip(ad.range(30).shard(3, 1), ad.range(20).enumerate(4)),
        ad.range(20).batch(3, drop_remainder=True),
        ad.from_source(Numbers(9)).concatenate(ad.range(20, 29)),
        ad.range(40).split([0.5, 0.5])[1].take(9),
        ad.range(40).global_shuffle(seed=5, reshuffle_each_iteration=False).take(9),
    ],
)
def test_global_shuffle_reaches_through_stages_with_random_access(ds):
    ordered, shuffled = (list(map(str, plain(list(d)))) for d in (ds, ds.global_shuffle(seed=1)))
    assert ordered != shuffled
    assert sorted(ordered) == sorted(shuffled)


def test_global_shuffle_names_what_has_no_random_access():
    with pytest.raises(ValueError, match="filter"):
        ad.range(9).filter(bool).map(str).global_shuffle()
    with pytest.raises(ValueError, match="INFINITE"):
        ad.range(9).repeat().global_shuffle()
    with pytest.raises(ValueError, match="no seed"):
        ad.range(9).global_shuffle().shard(2, 0)


@pytest.mark.parametrize("source", [ad.from_source(Numbers(10)), ad.range(10)])
@pytest.mark.parametrize("operator", ["partition", "shard"])
def test_global_shuffle_does_not_take_a_part_of_a_source_for_the_whole(source, operator):
    part = getattr(source, operator)(2, 1)
    with pytest.raises(ValueError, match=f"concatenate of sources, but not of {operator}"):
        part.concatenate(ad.range(100, 102)).global_shuffle(seed=0)


def test_a_rank_loads_only_its_own_share():
    source = Logged(100)
    share = list(ad.from_source(source).map(int).global_shuffle(seed=0).repeat(2).shard(4, 1))
    assert source.asked == share and len(share) == 50


def test_skip_jumps_over_pure_functions_only():
    ds = ad.range(10**15).global_shuffle(seed=0).map(abs, pure=True).repeat().batch(2)
    assert len(next(iter(ds.skip(10**17)))) == 2
    calls = []
    assert list(ad.range(9).map(lambda x: calls.append(x) or x).skip(7)) == [7, 8]
    assert calls == list(range(9))


async def test_the_state_is_a_position_whatever_the_elements_weigh():
    def make():
        ds = ad.from_source(Numbers(10**12)).global_shuffle(seed=0).skip(10**11).shard(8, 3)
        return ds.map(lambda x: np.full(10_000, x), concurrency=4).batch(4).repeat().background(8)

    async with make().open() as it:
        await take(it, 3)
        state = await it.state_dict()
        following = await take(it, 2)
    assert len(pickle.dumps(state)) < 4096
    async with make().open(state) as it:
        assert await take(it, 2) == following


async def test_an_error_that_shifts_positions_is_resumed_exactly():
    def make():
        return ad.range(30).map(fail_on(4, 17), concurrency=2).batch(3).take(7)

    assert await resumed(make, [1, 1, 1, 2, 1]) == await outcomes(make())


async def run_ranks(make, ranks, steps, states=None):
    seen, saved = [], []
    for rank in range(ranks):
        async with make(ranks, rank).open(states) as it:
            outputs = await outcomes(it, steps[rank] if isinstance(steps, list) else steps)
            seen += [x for output in outputs for x in np.ravel(output).tolist()]
            saved.append(await it.state_dict())
    return seen, saved[::-1]


def sharded(count, batch=None, passes=1):
    def make(ranks, rank):
        ds = ad.from_source(Numbers(count)).global_shuffle(seed=0).shard(ranks, rank).map(int)
        return ds.repeat(passes).batch(batch or 192 // ranks).prefetch()

    return make


@pytest.mark.one_loop
async def test_a_run_saved_on_64_shards_resumes_on_48_and_then_on_3():
    first, states = await run_ranks(sharded(2000), 64, 4)
    second, states = await run_ranks(sharded(2000), 48, 2, states)
    third, states = await run_ranks(sharded(2000), 48, 1, states)
    fourth, states = await run_ranks(sharded(2000), 3, None, states)
    assert (len(first), len(second)) == (768, 384)
    assert sorted(first + second + third + fourth) == list(range(2000))
    assert (await run_ranks(sharded(2000), 2, None, states))[0] == []


@pytest.mark.parametrize(
    ("before", "after", "steps"), [(4, 2, 10), (1, 3, 7), (4, 1, 0), (4, 5, 30)]
)
async def test_resharding_finishes_the_pass_and_later_ones_are_whole(before, after, steps):
    first, states = await run_ranks(sharded(100, 1, 2), before, steps)
    second, _ = await run_ranks(sharded(100, 1, 2), after, None, states)
    assert sorted(first + second) == sorted([*range(100)] * 2)


async def test_resharding_that_cannot_work_gives_the_reason():
    make = sharded(100, 1)
    _, states = await run_ranks(make, 4, 10)
    with pytest.raises(ad.StateError, match="every rank"):
        make(2, 0).open(states[:3])
    with pytest.raises(ad.StateError, match="every rank.*none"):
        make(2, 0).open([])
    with pytest.raises(ad.StateError, match="shard.4, 3.*shard.2, 0"):
        make(2, 0).open(states[0])
    with pytest.raises(ad.StateError, match="different steps"):
        make(2, 0).open((await run_ranks(make, 3, [1, 5, 2]))[1])

    def filtered(ranks, rank):
        return ad.range(100).shard(ranks, rank).filter(bool)

    first, states = await run_ranks(filtered, 4, 10)
    with pytest.raises(ad.StateError, match="filter"):
        filtered(2, 0).open(states)
    assert len(first + (await run_ranks(filtered, 4, None, states))[0]) == 99
