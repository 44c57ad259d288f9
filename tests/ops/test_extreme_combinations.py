"""Arguments and orders of operators that are allowed, but rare."""

import asyncio

import pytest
from helpers import Gauge, until

import asyncdata as ad


async def test_a_count_beyond_the_machines_integers_reads_held_outputs():
    rows = ad.from_items([list(range(20))]).unbatch()
    assert sorted(await rows.shuffle(10**30, seed=0).to_list()) == list(range(20))
    assert await ad.range(20).shuffle(4, seed=0).skip(10**30).to_list() == []


def test_weights_whose_sum_overflows_are_refused():
    with pytest.raises(ValueError, match="too large to add up"):
        ad.mix([ad.range(3), ad.range(3)], [1e308, 1e308])


class KeepsEven:
    def feed(self, x):
        return [x] * (x % 2 == 0)


@pytest.mark.parametrize("select", [lambda ds: ds.unique(), lambda ds: ds.transform(KeepsEven)])
def test_a_selection_by_unseeded_draws_cannot_be_sharded(select):
    def drawn(**seed):
        return select(ad.range(9).random_map(lambda _, rng: int(rng.integers(5)), **seed))

    with pytest.raises(ValueError, match="seed"):
        drawn().shard(2, 0)
    assert len([*drawn(seed=0).shard(2, 0), *drawn(seed=0).shard(2, 1)]) == len([*drawn(seed=0)])


class Counted:
    def __init__(self, overlap=1):
        self.calls, self.overlap = Gauge(), overlap

    def __len__(self):
        return 40

    async def __getitem__(self, index):
        with self.calls():
            await until(lambda: self.calls.peak >= self.overlap)
            return await asyncio.sleep(0.005, index)


@pytest.mark.parametrize(("allowed", "peak"), [(None, 1), (2, 2)])
async def test_a_shuffled_concatenation_keeps_to_each_sources_concurrency(allowed, peak):
    wide = ad.from_source(Counted(), concurrency=16)
    narrow = ad.from_source(source := Counted(peak), concurrency=allowed)
    found = await wide.concatenate(narrow).global_shuffle(seed=0).to_list()
    assert sorted(found) == sorted(2 * list(range(40)))
    assert source.calls.peak == peak
