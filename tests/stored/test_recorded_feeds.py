"""`shuffle_blocks`, `partition` and `lanes` keep their orders, and what they stored keeps opening."""

import shutil

import numpy as np
import pytest
from helpers import DATA
from stored_feeds import CACHED, FEEDS, STOP, from_json, listed, rank_of, recorded

RECORDED = recorded(DATA / "feeds_1")


def skip_if_numpy_is_too_old(state):
    if np.__version__.startswith("1.") and b"numpy._core" in state["payload"]:
        pytest.skip("NumPy 1 cannot unpickle the arrays of NumPy 2")


@pytest.fixture(autouse=True)
def beside_the_files(monkeypatch):
    monkeypatch.chdir(DATA / "feeds_1")


@pytest.mark.parametrize("name", FEEDS)
def test_a_feed_has_its_recorded_order_and_its_state_gives_the_rest(name):
    epochs, state = RECORDED[name]["epochs"], from_json(RECORDED[name]["state"])
    assert [listed(FEEDS[name]().open_sync(epoch=epoch)) for epoch in range(2)] == epochs
    skip_if_numpy_is_too_old(state)
    assert listed(FEEDS[name]().open_sync(state)) == epochs[1][STOP:] != []


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_the_states_of_two_ranks_resume_on_any_number(ranks):
    states = list(map(from_json, RECORDED["ranks"]["states"]))
    for state in states:
        skip_if_numpy_is_too_old(state)
    steps = [[], [], []]
    for rank in range(ranks):
        with rank_of(ranks, rank).open_sync(states) as it:
            for step in steps:
                step += listed(next(it))
    assert steps == RECORDED["ranks"]["steps"][3:]


@pytest.mark.parametrize("name", CACHED)
def test_a_cache_is_found_and_replayed(name, tmp_path):
    with CACHED[name](shutil.copytree("caches", tmp_path / "caches")).open_sync() as it:
        assert listed(it) == RECORDED[name]["elements"]
    assert not any(stage.elements for stage in it.stats().stages[:-1])
