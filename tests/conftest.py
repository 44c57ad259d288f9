import asyncio
import gc
import os
import threading

import offline  # noqa: F401
import pytest
import uvloop
from free_threading import FREE_THREADED, NO_WHEEL
from hypothesis import HealthCheck, settings
from virtual_clock import count_calls_on_threads, virtual_time_loop

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Otherwise pytest-asyncio makes a default loop, and nothing closes it.
asyncio.set_event_loop(None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if error.name in NO_WHEEL and FREE_THREADED:
            pytest.skip(f"{error.name} has no wheel for free-threaded Python")
        raise


@pytest.fixture(autouse=True)
def virtual_time_waits_for_threads(request, monkeypatch):
    if request.node.get_closest_marker("virtual_time"):
        count_calls_on_threads(monkeypatch)


def pytest_asyncio_loop_factories(config, item):
    if item.get_closest_marker("virtual_time"):
        return {"virtual": virtual_time_loop}
    if item.get_closest_marker("one_loop"):
        return {"uvloop": uvloop.new_event_loop}
    return {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    if any(thread.name.startswith("asyncdata") for thread in threading.enumerate()):
        gc.collect()
    for thread in threading.enumerate():
        if thread.name.startswith("asyncdata"):
            thread.join(10)
            assert not thread.is_alive(), f"{thread.name} was left running"
