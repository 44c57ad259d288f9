import asyncio
from collections import Counter

import pytest
from helpers import outcomes

import asyncdata as ad


def test_each_pass_is_the_next_epoch():
    ds = ad.range(50).shuffle(20, seed=1)
    first, second = list(ds), list(ds)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))
    assert list(ds.open_sync(epoch=1)) == second
    assert list(ad.range(50).shuffle(20, seed=1)) == first != list(ad.range(50).shuffle(20, seed=2))


async def test_to_list_is_epoch_0_and_counts_for_nothing():
    ds = ad.range(50).shuffle(50, seed=1)
    assert await ds.to_list() == await ds.to_list() == await outcomes(ds)


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("reshuffle", [True, False])
def test_reshuffle_each_iteration_covers_epochs_and_repeats(seed, reshuffle):
    ds = ad.range(30).shuffle(30, seed=seed, reshuffle_each_iteration=reshuffle).repeat(2)
    passes = [tuple(epoch[i : i + 30]) for epoch in (list(ds), list(ds)) for i in (0, 30)]
    assert len(set(passes)) == (4 if reshuffle else 1)


def test_inner_datasets_with_one_seed_get_their_own_orders():
    got = list(ad.range(2).flat_map(lambda _: ad.range(30).shuffle(30, seed=0)))
    assert got[:30] != got[30:]


def test_an_element_leaves_no_earlier_than_the_buffer_allows():
    assert all(x < position + 5 for position, x in enumerate(ad.range(500).shuffle(5, seed=0)))
    assert list(ad.range(9).shuffle(1)) == list(range(9))


@pytest.mark.parametrize("buffer_size", [3, 100])
def test_a_full_shuffle_is_uniform(buffer_size):
    counts = Counter(ad.range(3).shuffle(buffer_size, seed=0).batch(3, collate=tuple).repeat(1200))
    assert len(counts) == 6
    assert all(150 < count < 250 for count in counts.values())


async def test_a_shuffle_with_no_seed_before_shard_is_refused():
    with pytest.raises(ValueError, match="no seed.*overlap"):
        ad.range(8).shuffle(8).map(int).shard(2, 0)
    with pytest.raises(ValueError, match="no seed.*overlap"):
        await ad.range(8).flat_map(lambda _: ad.range(4).shuffle(4)).shard(2, 0).to_list()
    shares = [await ad.range(8).shuffle(8, seed=0).shard(2, rank).to_list() for rank in (0, 1)]
    assert sorted(shares[0] + shares[1]) == list(range(8))


@pytest.mark.virtual_time
async def test_stages_before_shard_stay_in_order():
    async def wait(x):
        return await asyncio.sleep(9 - x, x)

    ds = ad.range(8).map(wait, concurrency=8, deterministic=False).shard(2, 0)
    assert await ds.to_list() == [0, 2, 4, 6]
