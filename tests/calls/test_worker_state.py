"""What a worker process does not share with its parent: random generators and settings."""

import contextvars
import decimal
import importlib
import os
import sys
import textwrap

import numpy as np
import pytest
from helpers import stage_named

import asyncdata as ad
from asyncdata._calls.profile import CallProfile


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a user's module and imports it."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(text):
        (tmp_path / "users_data.py").write_text(textwrap.dedent(text))
        return importlib.import_module("users_data")

    yield write
    sys.modules.pop("users_data", None)


DATA = """
    import contextlib, random, time
    import numpy as np

    np.random.seed(42)
    random.seed(42)
    {setup}

    class Rows:
        def __init__(self):
            self.rng = {held}

        def __len__(self):
            return 60

        def __getitem__(self, index):
            time.sleep(0.001)
            return {draw}

    @contextlib.contextmanager
    def seeded():
        np.random.seed(7)
        yield

    def draw(index, _):
        import wave
        return np.random.random()
"""


def draws(module, draw, held="None", setup=""):
    rows = module(DATA.format(draw=draw, held=held, setup=setup)).Rows()
    ds = ad.from_source(rows, concurrency=2, executor="process")
    return {x for _ in range(3) for x in ds}


@pytest.mark.parametrize("draw", ["np.random.random()", "random.random()"])
def test_a_seed_set_on_import_does_not_repeat_draws(module, draw, caplog):
    assert len(draws(module, draw)) == 180
    assert not caplog.messages


def test_a_seed_set_in_a_resource_holds(module):
    data = module(DATA.format(draw=0, held=0, setup=""))
    ds = ad.range(20).map(data.draw, resource=data.seeded, executor="process")
    assert list(ds) == np.random.RandomState(7).random(20).tolist()


@pytest.mark.parametrize(
    ("held", "setup", "draw", "name"),
    [
        ("np.random.default_rng()", "", "self.rng.random()", "Rows.rng"),
        ("np.random.RandomState(0)", "", "self.rng.random()", "Rows.rng"),
        ("{'crop': [random.Random()]}", "", "self.rng['crop'][0].random()", "Rows.rng['crop'][0]"),
        ("None", "RNG = np.random.default_rng(0)", "RNG.random()", "RNG"),
    ],
)
def test_a_copied_generator_is_named(module, held, setup, draw, name, caplog):
    draws(module, draw, held, setup)
    assert len(caplog.messages) == 3 and f"generator {name}, so" in caplog.text


def test_a_generator_in_a_closure_is_named(caplog):
    rng = np.random.default_rng()
    list(ad.range(2).map(lambda _: rng.random(), executor="process"))
    assert "generator rng, so" in caplog.text


def test_a_generator_in_a_comprehension_or_a_default_is_named(caplog):
    rng = np.random.default_rng()
    for fn in (lambda _: [rng.random() for _ in "ab"], lambda _, *, own=rng: own.random()):
        list(ad.range(2).map(fn, executor="process"))
    assert caplog.text.count("repeat the same draws") == 2


def test_a_generator_that_each_worker_seeds_for_itself_is_fine(module, caplog):
    assert len(draws(module, "RNG.random()", setup="RNG = np.random.default_rng()")) == 180
    assert not caplog.messages


@pytest.fixture
def found_gil_bound(monkeypatch):
    """As the tuner finds after half a second, on a machine with two idle cores."""
    record = CallProfile.record

    def record_and_find(profile, *arguments, **keywords):
        record(profile, *arguments, **keywords)
        profile.gil_bound, profile.cheap = True, False

    monkeypatch.setattr(CallProfile, "record", record_and_find)


def rounded(x):
    return int((decimal.Decimal(x // 100) + decimal.Decimal("0.5")).to_integral_value())


@pytest.mark.parametrize("executor", ["auto", "process"])
def test_a_function_rounds_alike_in_a_process(executor, found_gil_bound):
    with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
        ds = ad.range(100, 900).map(rounded, concurrency=2, pure=True, executor=executor)
        with ds.open_sync() as it:
            assert list(it) == list(map(rounded, range(100, 900)))
    assert stage_named(it, "map").executor == "process"


SCALED = """
    import contextvars
    scale = contextvars.ContextVar("scale", default=1)

    def scaled(x):
        return x // 100 * scale.get()
"""


def test_a_function_that_could_read_a_context_variable_is_not_moved(module, found_gil_bound):
    def run():
        data.scale.set(2)
        return list(ad.range(300).map(data.scaled, concurrency=2, pure=True))

    data = module(SCALED)
    assert contextvars.copy_context().run(run) == [x // 100 * 2 for x in range(300)]


def test_a_function_whose_first_answer_agrees_by_chance_is_not_moved(found_gil_bound):
    parent = os.getpid()
    ds = ad.range(300).map(lambda x: x % 3 == 2 and os.getpid() != parent, concurrency=1, pure=True)
    assert not any(ds)
