"""`Retry`'s `when` and `jitter`, and an error's Retry-After."""

import asyncio
import random
from itertools import repeat

import pytest
from helpers import BoomError, Script, StatusError, now, outcomes, stage_named, unindexed

import asyncdata as ad

virtual = pytest.mark.virtual_time


def is_transient(error):
    return error.status >= 500


async def is_transient_async(error):
    await asyncio.sleep(0)
    return is_transient(error)


@pytest.mark.parametrize(
    "when", [is_transient, is_transient_async, lambda e: is_transient_async(e)]
)
async def test_when_chooses_among_the_errors_of_on(when):
    errors = {0: [StatusError(500), StatusError(503)], 1: [StatusError(400)], 2: [BoomError()]}
    fn = Script(errors | {3: [StatusError(500), StatusError(404)], 4: repeat(StatusError(500))})
    retry = ad.Retry(3, on=StatusError, when=when, backoff=0)
    async with ad.range(5).map(fn, retry=retry).open() as it:
        assert await outcomes(it) == [0, "StatusError", "BoomError", "StatusError", "StatusError"]
    assert [len(fn.times(x)) for x in range(5)] == [3, 1, 1, 2, 3]
    assert stage_named(it, "map").retries == 5


@pytest.mark.one_loop
@pytest.mark.parametrize("executor", ["inline", "thread", "process"])
async def test_when_applies_on_every_executor(executor):
    def fail(x):
        raise KeyError(x)

    asked = []
    retry = ad.Retry(3, when=lambda error: asked.append(error.args[0]) or asked[-1], backoff=0)
    assert await outcomes(ad.range(2).map(fail, executor=executor, retry=retry)) == ["KeyError"] * 2
    assert asked == [0, 1, 1]


async def test_an_error_of_when_fails_that_element_and_shows_the_first_error():
    ds = ad.range(2).map(Script({0: [BoomError()]}), retry=ad.Retry(3, when=is_transient))
    async with ds.open() as it:
        with pytest.raises(AttributeError, match="status") as raised:
            await anext(it)
        assert isinstance(raised.value.__context__, BoomError)
        assert await anext(it) == 1


@virtual
async def test_a_close_cancels_when():
    fn, start = Script({0: [BoomError()]}), now()
    retry = ad.Retry(3, when=lambda _: asyncio.sleep(100, True))
    async with ad.range(1).map(fn, retry=retry).open() as it:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(it), 1)
    assert (now() - start, len(fn.calls)) == (1, 1)


@virtual
@pytest.mark.parametrize(("header", "first", "second"), [(None, 10, 20), (100, 100, 100)])
async def test_jitter_lengthens_each_wait_by_up_to_its_share(header, first, second):
    random.seed(0)
    before = random.getstate()
    fn = Script({x: [StatusError(503, header)] * 2 for x in range(200)})
    await (
        ad.range(200).map(fn, concurrency=200, retry=ad.Retry(3, backoff=10, jitter=0.5)).to_list()
    )
    times = [fn.times(x) for x in range(200)]
    for shares in ([(b - a) / first for a, b, _ in times], [(c - b) / second for _, b, c in times]):
        assert 0.999 < min(shares) < 1.1 and 1.4 < max(shares) < 1.501
    assert random.getstate() == before


@virtual
@pytest.mark.parametrize(("header", "wait"), [(None, 2), (1, 2), (45, 45), (86_400, 600), ("?", 2)])
@pytest.mark.parametrize("status", [429, 503])
async def test_a_wait_lasts_at_least_retry_after_up_to_ten_minutes(status, header, wait):
    fn = Script({0: [StatusError(status, header)]})
    assert await ad.range(1).map(fn, retry=ad.Retry(2, backoff=2)).to_list() == [0]
    assert fn.times() == [0, wait]


@virtual
async def test_a_save_does_not_wait_for_retry_after():
    fn = Script({0: [StatusError(503, 5)], 1: [StatusError(503, 300)]})
    ds = unindexed(3).map(fn, concurrency=3, retry=ad.Retry(2))
    start = now()
    async with ds.open() as it:
        await anext(it)
        state = await it.state_dict()
        assert now() - start == 5
        assert await outcomes(it) == [1, 2]
    async with ds.open(state) as it:
        assert await outcomes(it) == [1, 2]
    assert [len(fn.times(x)) for x in range(3)] == [2, 3, 1]


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [("when", True, TypeError), ("jitter", -0.1, ValueError), ("jitter", "1", TypeError)],
)
def test_bad_arguments(name, value, kind):
    with pytest.raises(kind, match=name):
        ad.Retry(2, **{name: value})
