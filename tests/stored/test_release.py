"""The first release itself, taken from git history, writes states and caches for today's code."""

import os
import pickle
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
from operators import UNORDERED
from release_pipelines import CACHED, PARTITIONED, SAVED, rank_of
from stored_pipelines import lay_out_files, rest_of, typed

import asyncdata as ad

RELEASE = "aed71c3"
TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    if any(each.startswith("sniffio") for each in requires("anyio")):
        pytest.skip("the release hangs beside sniffio, which this old anyio needs")
    archive = subprocess.run(
        ["git", "archive", RELEASE, "asyncdata"], cwd=TESTS.parent, capture_output=True
    )
    if archive.returncode:
        pytest.skip("this copy has no git history")
    release = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-xC", release], input=archive.stdout, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("written"))
        lay_out_files()
        # The release hangs beside sniffio.
        program = (
            "import sys; sys.modules['sniffio'] = None; import release_pipelines as p; p.write()"
        )
        environment = os.environ | {"PYTHONPATH": f"{release}{os.pathsep}{TESTS}"}
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)
        found = pickle.loads(Path("written.pickle").read_bytes())
        assert found["package"].startswith(str(release))
        yield found


def test_every_state_gives_the_rest_also_after_another_save(written):
    for name, state, rest in written["states"]:
        order = sorted if name.split()[0] in UNORDERED else list
        assert state["version"] == 1
        with SAVED[name]().open_sync(state) as it:
            first, again = rest_of(it, 1), it.state_dict()
            assert order(first + rest_of(it)) == order(rest), name
        assert again["version"] == 2 and again.keys() == state.keys()
        # Version 1 stored some lambdas of ours by value, with their module's name.
        assert b"asyncdata._" not in again["payload"] or "looked up" in name, name
        with SAVED[name]().open_sync(again) as it:
            assert order(first + rest_of(it)) == order(rest), name


@pytest.mark.parametrize("name", PARTITIONED)
def test_a_pass_over_partitioned_parquet_ends_with_the_columns_it_began_with(written, name, caplog):
    state, rest = written["partitioned"][name]
    with PARTITIONED[name]().open_sync(state) as it:
        first, again = rest_of(it, 1), it.state_dict()
        assert first + rest_of(it) == rest
    assert caplog.text.count("began in asyncdata 0.1") == 1
    with (ds := PARTITIONED[name]()).open_sync(again) as it:
        assert first + rest_of(it) == rest
    assert all(batch.keys() == {"x", "label"} for batch in ds)


def test_the_ranks_states_resume_on_other_ranks_and_for_longer(written):
    seen, states = written["ranks"]
    for rank in range(3):
        seen = seen + [x for batch in rank_of(3, rank, 4, 99).open_sync(states) for x in batch]
    assert sorted(seen) == list(range(60))
    with pytest.raises(ad.StateError, match="range.0, 60, 1.*range.0, 9, 1"):
        ad.range(9).open_sync(states[0])


def test_every_cache_is_taken_over_once(written, caplog):
    for name, elements in written["caches"].items():
        for _ in range(2):
            with CACHED[name]().cache("caches").open_sync() as it:
                got = [typed(list(e) if isinstance(e, ad.Dataset) else e) for e in it]
            assert got == elements, name
            assert not any(stage.elements for stage in it.stats().stages[:-1]), name
    assert caplog.text.count("taken over") == len(written["caches"])
    assert all(name.endswith(".v2.cache") for name in os.listdir("caches"))
