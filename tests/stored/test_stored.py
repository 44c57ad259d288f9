"""What users have stored with a release opens in every later one."""

import importlib
import pkgutil
import shutil
import sys

import numpy as np
import pytest
from helpers import DATA
from operators import UNORDERED
from stored_pipelines import CACHED, SAVED, entries, lay_out_files, rest_of, state_in, typed

import asyncdata as ad
from asyncdata._formats.format import Format
from asyncdata._plan.call_spec import PureFunction
from asyncdata._plan.node import Node
from asyncdata._stored import tags
from asyncdata._stored.tags import tag_of

FORMATS = ("format_1", "format_2")
STATES, CACHES = (
    {(form, name): entry for form in FORMATS for name, entry in entries(DATA / form / file).items()}
    for file in ("states.jsonl", "caches.jsonl")
)


@pytest.fixture(autouse=True, scope="module")
def beside_the_files(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("stored"))
        lay_out_files()
        yield


@pytest.mark.parametrize(("form", "name"), STATES)
def test_a_state_gives_the_rest(form, name):
    order = sorted if name.split()[0] in UNORDERED else list
    state = state_in(STATES[form, name])
    if np.__version__.startswith("1.") and b"numpy._core" in state["payload"]:
        # NumPy 1 cannot unpickle the arrays of NumPy 2.
        with pytest.raises(ad.StateError, match="numpy._core"):
            SAVED[name]().open_sync(state)
        return
    with SAVED[name]().open_sync(state) as it:
        assert order(rest_of(it)) == order(STATES[form, name]["rest"])


@pytest.mark.parametrize(("form", "name"), CACHES)
def test_a_cache_is_found_and_replayed(form, name, tmp_path):
    if name not in CACHED and "on Python" in name:
        pytest.skip("its key has another Python's bytecode")
    folder = shutil.copytree(DATA / form / "caches", tmp_path / "caches")
    with CACHED[name]().cache(folder).open_sync() as it:
        assert list(map(typed, it)) == CACHES[form, name]["elements"]
    assert not any(stage.elements for stage in it.stats().stages[:-1])


def test_every_node_that_a_dataset_can_hold_has_a_tag():
    for module in pkgutil.walk_packages(ad.__path__, "asyncdata."):
        if not any(part in module.name for part in ("_cli", "__main__", "torch")):
            importlib.import_module(module.name)
    kinds = [Node, Format, PureFunction]
    for kind in kinds:
        kinds += kind.__subclasses__()
    # Making a dataclass with slots leaves its first form among the subclasses.
    kinds = [k for k in kinds if getattr(sys.modules[k.__module__], k.__name__, None) is k]
    untagged = {k.__name__ for k in kinds if not tag_of(k) and not k.__subclasses__()}
    only_while_running = "Answer BatchByCost Draw Fused Rebatch RequestQueue ReturnedList"
    only_on_ray = "InWorker Pieces Runs _Files"
    assert untagged == {*only_while_running.split(), *only_on_ray.split()}


def test_every_tag_leads_to_its_object():
    for tag in tags._LOCATIONS:
        assert tag_of(tags.by_tag(tag)) == tag
