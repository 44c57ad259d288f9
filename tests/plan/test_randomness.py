import numpy as np
import pytest
from helpers import fail_on, outcomes
from pipelines import Numbers

import asyncdata as ad


@pytest.mark.parametrize(
    "make",
    [
        lambda ds, **how: ds.random_map(lambda _, rng: rng.random(), seed=1, **how),
        lambda ds, **how: ds.map(lambda _, u: u, random=ad.RandomUniform(seed=1), **how),
    ],
)
def test_draws_differ_by_item_and_epoch_and_not_by_workers(make):
    one, four = make(ad.range(8)), make(ad.range(8), concurrency=4)
    epochs = [list(one), list(one)]
    assert epochs == [list(four), list(four)]
    assert len({*epochs[0], *epochs[1]}) == 16


def test_random_uniform_has_its_range_and_shape():
    random = ad.RandomUniform(2, 5, (2, 3), seed=0)
    draws = np.array(list(ad.range(500).map(lambda _, u: u, random=random)))
    assert draws.shape == (500, 2, 3) and len(np.unique(draws)) == 3000
    assert 2 <= draws.min() < 2.01 and 4.99 < draws.max() < 5 and abs(draws.mean() - 3.5) < 0.05


def test_sample_keeps_its_rate_and_equals_the_predicate():
    kept = list(ad.range(20_000).sample(0.1, seed=1))
    assert 1850 < len(kept) < 2150
    assert kept == list(ad.range(20_000).filter(ad.RandomUniform(seed=1) < 0.1))


def test_mix_follows_its_weights_and_loses_nothing():
    parts = [ad.range(3000), ad.range(-1, -3001, -1), ad.from_items([None])]
    mixed = list(ad.mix(parts, [3, 1, 0], seed=0))
    assert 1400 < sum(x >= 0 for x in mixed[:2000]) < 1600
    assert [x for x in mixed if x >= 0] == list(range(3000)) and len(mixed) == 6000
    stopped = list(ad.mix(parts, [3, 1, 0], seed=0, stop="first"))
    assert stopped == mixed[: len(stopped)] and 3800 < len(stopped) < 4200


@pytest.mark.parametrize(
    "ds",
    [
        ad.range(100),
        ad.range(100).shuffle(100).map(int),
        ad.from_source(Numbers(100)).map(int).global_shuffle(seed=0),
        ad.range(100).filter(lambda _: True).shuffle(10, seed=0),
        ad.range(4).interleave(lambda i: ad.range(25 * i, 25 * i + 25).shuffle(25, seed=0)),
    ],
)
def test_split_is_disjoint_complete_and_the_same_in_every_epoch(ds):
    train, held_out = ds.split([0.8, 0.2])
    members = sorted(train)
    assert sorted(train) == members != list(range(len(members)))
    assert sorted([*members, *held_out]) == list(range(100))
    assert train.cardinality() in (ad.UNKNOWN, 80) and 70 < len(members) < 90
    assert sorted(ds.split([0.8, 0.2], seed=1)[0]) != members


@pytest.mark.parametrize(
    ("ds", "stages"),
    [
        (ad.range(9).shuffle(9, seed=0).batch(2), "shuffle and batch"),
        (ad.range(20).global_shuffle(seed=0).shard(4, 1), "global_shuffle and shard"),
        (ad.range(20).global_shuffle(seed=0).partition(4, 1), "global_shuffle"),
        (ad.range(20).skip(3).global_shuffle(seed=0), "global_shuffle and skip"),
    ],
)
def test_a_split_that_cannot_be_stable_is_refused(ds, stages):
    with pytest.raises(ValueError, match=f"positions after {stages} are not.*Split first"):
        ds.split([0.5, 0.5])


async def test_a_split_keeps_the_elements_that_errors_push_past_its_length():
    batches = ad.range(10).map(fail_on(3)).batch(2, collate=list)
    parts = [await outcomes(part) for part in batches.split([0.5, 0.5])]
    assert [[each for each in part if type(each) is str] for part in parts] == [["BoomError"]] * 2
    found = [x for part in parts for each in part if type(each) is list for x in each]
    assert sorted(found) == [0, 1, 2, 4, 5, 6, 7, 8, 9]


def test_take_and_skip_after_a_reshuffle_are_warned_about():
    ds = ad.range(100).shuffle(100, seed=0)
    ds.take(80)
    with pytest.warns(UserWarning, match="overlap.*split"):
        ds.skip(80)
    stable = ad.range(100).shuffle(100, seed=0, reshuffle_each_iteration=False)
    assert sorted([*stable.take(80), *stable.skip(80)]) == list(range(100))


def test_inner_stages_with_no_seed_draw_apart():
    def inner(_):
        return ad.zip(ad.range(20).shuffle(20), ad.range(20).shuffle(20))

    assert any(a != b for a, b in ad.range(1).flat_map(inner))


def test_draws_with_no_seed_may_not_decide_a_ranks_share():
    drawn = ad.range(9).random_map(lambda _, rng: rng.random() < 0.5)
    assert len(list(drawn.shard(3, 0))) == 3
    with pytest.raises(ValueError, match="no seed"):
        drawn.filter(bool).shard(3, 0)


@pytest.mark.parametrize(
    "augmented",
    [
        lambda ds: ds.random_map(lambda _, rng: rng.random(), seed=1),
        lambda ds: ds.map(lambda _, u: u, random=ad.RandomUniform(seed=1)),
        lambda ds: ds.flat_map(lambda _: ad.range(2).random_map(lambda _, g: g.random(), seed=1)),
        lambda ds: ds.global_shuffle(seed=0).random_map(lambda _, rng: rng.random(), seed=1),
        lambda ds: ds.random_map(lambda _, rng: rng.random(), seed=1).global_shuffle(seed=0),
    ],
)
def test_each_rank_augments_with_draws_of_its_own(augmented):
    def draws(rank):
        return list(augmented(ad.range(20).shard(2, rank)))

    assert draws(0) == draws(0) and not set(draws(0)) & set(draws(1))
