"""What users have stored with a release opens in every later one."""

import shutil

import numpy as np
import pytest
from helpers import DATA
from operators import UNORDERED
from stored import CACHED, SAVED, entries, lay_out_files, rest_of, state_in, typed

import asyncdata as ad

FOLDER = DATA / "format_1"
STATES, CACHES = entries(FOLDER / "states.jsonl"), entries(FOLDER / "caches.jsonl")


@pytest.fixture(autouse=True, scope="module")
def beside_the_files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("stored"))
        lay_out_files()
        yield


@pytest.mark.parametrize("name", STATES)
def test_a_state_of_format_1_gives_the_rest(name):
    order = sorted if name.split()[0] in UNORDERED else list
    state = state_in(STATES[name])
    if np.__version__.startswith("1.") and b"numpy._core" in state["payload"]:
        # NumPy 1 cannot unpickle the arrays of NumPy 2.
        with pytest.raises(ad.StateError, match="numpy._core"):
            SAVED[name]().open_sync(state)
        return
    with SAVED[name]().open_sync(state) as it:
        assert order(rest_of(it)) == order(STATES[name]["rest"])


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_of_format_1_is_found_and_replayed(name, tmp_path):
    if name not in CACHED and "on Python" in name:
        pytest.skip("its key has another Python's bytecode")
    folder = shutil.copytree(FOLDER / "caches", tmp_path / "caches")
    with CACHED[name]().cache(folder).open_sync() as it:
        assert list(map(typed, it)) == CACHES[name]["elements"]
    assert not any(stage.elements for stage in it.stats().stages[:-1])
