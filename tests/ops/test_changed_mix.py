"""A restore with other weights loses and repeats nothing, whatever stages follow the mix."""

import pickle

import numpy as np
import pytest

import asyncdata as ad

pytestmark = pytest.mark.one_loop

EVEN = {"a": 1, "b": 1}
CHANGED = [{"a": 1, "b": 3}, {"a": 3, "b": 1}, {"a": 0, "b": 1}]
FIRST = {"a": 1, "b": 10_000}


def document(number):
    """No two documents share a token."""
    return [100 * number + at for at in range(1 + number * 7 % 43)]


def mixed(weights, count=1, index=0):
    sources = {
        name: ad.range(first, first + 3000).partition(count, index).map(document, pure=True)
        for name, first in FIRST.items()
    }
    return ad.mix(sources, weights, by=len)


def tokens_of(output):
    values = output["tokens"] if isinstance(output, dict) else output
    return [token for token in np.ravel(values).tolist() if token]


def read(ds, steps, state=None):
    with ds.open_sync(state) as it:
        tokens = [token for _ in range(steps) for token in tokens_of(next(it))]
        return tokens, it.state_dict()


def assert_whole(tokens, saved_after):
    """Each token comes once, and the documents that were begun before the save have no gaps."""
    seen = set(tokens)
    assert len(seen) == len(tokens)
    for number in {token // 100 for token in tokens[:saved_after]}:
        assert seen.issuperset(document(number))
    assert all(token - 1 in seen for token in seen if token % 100)


AFTER = {
    "pack": lambda ds: ds.pack(16),
    "pack, batch and prefetch": lambda ds: ds.pack(16).batch(3).prefetch(4),
    "filter and pack": lambda ds: ds.filter(lambda each: len(each) % 3).pack(16).prefetch(4),
    "pack into bins": lambda ds: ds.pack(48, split=False, bins=3).prefetch(4),
    "unbatch": lambda ds: ds.unbatch().batch(16).prefetch(4),
    "batch_by_size": lambda ds: ds.batch_by_size(90, buffer_size=6).prefetch(4),
}


@pytest.mark.parametrize("weights", CHANGED, ids=str)
@pytest.mark.parametrize("after", AFTER)
def test_after_one_change(after, weights):
    for steps in range(1, 10):
        before, state = read(AFTER[after](mixed(EVEN)), steps)
        rest, _ = read(AFTER[after](mixed(weights)), 60, state)
        assert_whole(before + rest, len(before))


def test_a_change_at_every_step_and_twice_with_no_step_between():
    tokens, state = [], None
    for turn in range(60):
        ds = mixed(CHANGED[turn % 3]).pack(16).prefetch(4)
        more, state = read(ds, turn % 4, state)
        tokens += more
        assert len(pickle.dumps(state)) < 6000
    assert_whole(tokens + read(ds, 10, state)[0], len(tokens))


def test_a_filter_judges_the_elements_of_the_new_mix():
    def feed(weights):
        return mixed(weights).filter(lambda each: len(each) % 2).prefetch(32)

    for steps in range(1, 10):
        with feed(CHANGED[0]).open_sync(read(feed(EVEN), steps)[1]) as it:
            assert all(len(next(it)) % 2 for _ in range(50))


@pytest.mark.parametrize("from_list", [True, False])
@pytest.mark.parametrize("budget", [1, None])
def test_ranks_that_share_a_lane_agree_on_it(from_list, budget):
    def feed(weights, rank):
        def lane(count, index):
            return mixed(weights, count, index).pack(16)

        rows = ad.lanes(lane, 3, global_batch_size=6, num_shards=2, index=rank)
        optimization = ad.OptimizationOptions(autotune_ram_budget=budget)
        return rows.batch(3).with_options(ad.Options(optimization=optimization))

    for steps in range(1, 9):
        (first, one), (second, other) = (read(feed(EVEN, rank), steps) for rank in (0, 1))
        tokens = first + second
        for rank, own in enumerate((one, other)):
            tokens += read(feed(CHANGED[0], rank), 30, [one, other] if from_list else own)[0]
        assert_whole(tokens, len(first + second))
