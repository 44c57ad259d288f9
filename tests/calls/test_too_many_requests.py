"""What a 429 does to a `RateLimit` and to its call."""

import asyncio
import random
from itertools import repeat
from types import SimpleNamespace

import httpx
import pytest
from helpers import BoomError, Script, StatusError, now, outcomes, stage_named, unindexed
from limited_server import Bucket, Service, Window, answer_to, serving_limited

import asyncdata as ad
from asyncdata._calls.http_errors import is_too_many_requests, retry_after

virtual = pytest.mark.virtual_time


def about(seconds):
    return pytest.approx(seconds, abs=0.02)


def generous():
    return ad.RateLimit(1e6, per=1)


@virtual
@pytest.mark.parametrize(("header", "pause"), [(7, 7), (0.5, 0.5), (None, 1), ("soon", 1)])
async def test_it_pauses_all_callers_of_the_limit_and_no_others(header, pause):
    fn, limit = Script({0: [StatusError(429, header)]}), generous()

    async def later(x, limit):
        await asyncio.sleep(0.2)
        await ad.from_items([x]).map(fn, limit=limit).to_list()

    refused = ad.range(1).map(fn, limit=limit).to_list()
    got = await asyncio.gather(refused, later(1, limit.using()), later(2, generous()))
    assert got[0] == [0]
    assert fn.times(0) + fn.times(1) + fn.times(2) == about([0, pause, pause, 0.2])


@virtual
async def test_the_rate_is_lower_for_a_while():
    fn = Script({100: [StatusError()]})
    await ad.range(6000).map(fn, concurrency=8, limit=ad.RateLimit(6000)).to_list()

    def rate(start, end):
        return sum(start <= at < end for at in fn.times()) / (end - start)

    assert rate(1, 1.7) == 0
    assert 50 < rate(2, 4) < 97
    assert rate(40, 55) == pytest.approx(100, rel=0.02)


@virtual
async def test_the_calls_in_flight_count_as_one_refusal():
    async def time_taken(refused):
        fn = Script({x: [StatusError()] for x in refused}, latency=0.5)
        await ad.range(1000).map(fn, concurrency=99, limit=ad.RateLimit(6000)).to_list()
        return fn.times()[-1]

    assert await time_taken(range(200, 240)) < await time_taken([200]) + 2


@virtual
@pytest.mark.parametrize("retry", [None, ad.Retry(1), ad.Retry(2, on=KeyError, backoff=50)])
async def test_it_is_tried_again_with_or_without_retry(retry):
    fn = Script({0: [StatusError()] * 5})
    async with ad.range(2).map(fn, limit=generous(), retry=retry).open() as it:
        assert await outcomes(it) == [0, 1]
    assert fn.times(0) == about([0, 1, 2, 3, 4, 5])
    assert (stage_named(it, "map").retries, stage_named(it, "map").errors) == (5, 0)


@virtual
@pytest.mark.parametrize(("attempts", "outcome"), [(3, 0), (2, "BoomError")])
async def test_it_uses_up_no_attempt(attempts, outcome):
    fn = Script({0: [StatusError(), BoomError(), StatusError(), StatusError(), BoomError()]})
    assert await outcomes(ad.range(1).map(fn, limit=generous(), retry=ad.Retry(attempts))) == [
        outcome
    ]


@virtual
async def test_with_no_limit_it_is_an_error_like_any_other():
    assert await outcomes(ad.range(1).map(Script({0: [StatusError()]}))) == ["StatusError"]
    fn = Script({0: repeat(StatusError())})
    assert await outcomes(ad.range(1).map(fn, retry=ad.Retry(3))) == ["StatusError"]
    assert len(fn.calls) == 3


@virtual
async def test_another_status_pauses_nobody():
    fn = Script({0: [StatusError(503, 30)]})
    assert await outcomes(ad.range(2).map(fn, limit=generous())) == ["StatusError", 1]
    assert fn.times() == [0, 0]


@virtual
async def test_when_can_say_no_and_the_others_still_pause():
    fn, retry = Script({0: [StatusError(429, 4)]}), ad.Retry(5, when=lambda _: False)
    assert await outcomes(ad.range(2).map(fn, limit=generous(), retry=retry)) == ["StatusError", 1]
    assert fn.calls == [(0, 0), (1, 4)]


@virtual
async def test_it_gives_up_after_ten_minutes_with_no_success_until_there_is_one():
    errors = {0: repeat(StatusError(429, 50)), 1: [StatusError()], 3: [StatusError()]}
    fn = Script(errors)
    assert await outcomes(ad.range(4).map(fn, limit=generous())) == ["StatusError"] * 2 + [2, 3]
    assert fn.times(0) == about(list(range(0, 601, 50)))
    assert (len(fn.times(1)), len(fn.times(3))) == (1, 2)


@virtual
async def test_the_successes_of_other_calls_put_that_off():
    fn, limit = Script({-1: repeat(StatusError(429, 20))}), generous()

    async def others():
        for _ in range(5):
            await asyncio.sleep(300)
            await ad.range(1).map(fn, limit=limit).to_list()

    got = await asyncio.gather(outcomes(ad.from_items([-1]).map(fn, limit=limit)), others())
    assert got[0] == ["StatusError"]
    assert 600 <= fn.times(-1)[-1] - fn.times(0)[-1] <= 621


@virtual
async def test_a_limit_that_gave_up_long_ago_tries_again():
    limit = generous()
    await outcomes(ad.range(1).map(Script({0: repeat(StatusError(429, 100))}), limit=limit))
    await asyncio.sleep(3600)
    assert await outcomes(ad.range(1).map(Script({0: [StatusError()]}), limit=limit)) == [0]


@virtual
async def test_a_save_and_a_close_do_not_wait_for_the_pause():
    fn = Script({1: [StatusError(429, 300)]})
    ds = unindexed(3).map(fn, concurrency=1, limit=generous())
    start = now()
    async with ds.open() as it:
        await anext(it)
        await asyncio.sleep(1)
        state = await it.state_dict()
    assert now() - start == 1
    async with ds.open(state) as it:
        assert await outcomes(it) == [1, 2]
    assert fn.times(1) == [0, 300]


@virtual
@pytest.mark.parametrize("given", [1, 2])
@pytest.mark.parametrize("kind", [Bucket, Window])
@pytest.mark.parametrize("binds", ["calls", "tokens"])
async def test_a_service_with_limits_is_kept_busy(binds, kind, given):
    calls, tokens = (200, 1e6) if binds == "calls" else (1e4, 200 * 100)
    service = Service(calls, tokens, per=10, kind=kind, latency=0.3)

    async def ask(x):
        if (headers := service.admit(50 + x % 101, now())) is not None:
            raise StatusError(429, headers["Retry-After"])
        await asyncio.sleep(service.latency())
        return x

    limit = ad.RateLimit(
        calls * given, tokens * given, per=10, estimate=lambda _: 80, used=lambda x: 50 + x % 101
    )
    start = now()
    ds = ad.range(2000).map(ask, concurrency=ad.AUTOTUNE, deterministic=False, limit=limit)
    assert sorted(await ds.to_list()) == list(range(2000))
    assert 100 / (now() - start) > (0.95 if given == 1 else 0.8)
    assert service.refused < 10 if given == 1 else service.refused > 0


def error_with(**attributes):
    error = BoomError()
    vars(error).update(attributes)
    return error


class UnsetError(Exception):
    @property
    def response(self):
        raise RuntimeError("the response has not been set")


def test_the_status_is_found_under_three_names():
    response = SimpleNamespace(status_code=429)
    for attributes in ({"status": 429}, {"status_code": 429}, {"response": response}):
        assert is_too_many_requests(error_with(**attributes))
    for error in (error_with(status=500), error_with(response=None), UnsetError(), OSError(429)):
        assert not is_too_many_requests(error)
        assert retry_after(error) is None


DATE = "Wed, 21 Oct 2015 07:28:00 GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "3"}, 3),
        ({"retry-after": " 0.25 "}, 0.25),
        ({"Retry-After": 0}, 0),
        ({"Retry-After": "1", "retry-after-ms": "120"}, 0.12),
        ({"Retry-After": "2", "retry-after-ms": "soon"}, 2),
        ({"Retry-After": "86400"}, 600),
        ({"Retry-After": "inf"}, 600),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:30 GMT", "Date": DATE}, 30),
        ({"Retry-After": DATE}, 0),
        ({"Retry-After": "Fri, 31 Dec 9999 23:59:59 GMT", "Date": "today"}, 600),
        *(({"Retry-After": bad}, None) for bad in ("", "-1", "nan", "1, 2", "Wed, 99 Oct 2015")),
        ({}, None),
        (None, None),
    ],
    ids=str,
)
def test_retry_after(headers, seconds):
    assert retry_after(error_with(headers=headers)) == seconds
    assert retry_after(error_with(response=SimpleNamespace(headers=headers))) == seconds


def chat(text):
    return {"model": "m", "messages": [{"role": "user", "content": text}]}


@pytest.mark.one_loop
@pytest.mark.parametrize("executor", ["auto", "thread", "process"])
async def test_httpx(executor):
    service = Service(retry_after=0.05, refuses_first=3)
    texts = [f"row number {x}" for x in range(16)]

    async def ask(text, client):
        return (await client.post("chat/completions", json=chat(text))).raise_for_status().json()

    def ask_and_block(text, client):
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        return client.post("chat/completions", json=body).raise_for_status().json()

    fn, kind = (ask, httpx.AsyncClient) if executor == "auto" else (ask_and_block, httpx.Client)
    with serving_limited(service) as url:
        limit = ad.RateLimit(200, 1e6, per=1, used=lambda answer: answer["usage"]["total_tokens"])
        ds = ad.from_items(texts).map(
            fn, concurrency=2, executor=executor, resource=lambda: kind(base_url=url), limit=limit
        )
        answers = await ds.to_list()
    assert [each["choices"][0]["message"]["content"] for each in answers] == [
        *map(answer_to, texts)
    ]
    assert service.refused == 3 and service.answered == dict.fromkeys(texts, 1)


@virtual
async def test_uneven_trips_to_a_strict_window_cost_few_429s():
    service, trips = Service(50, per=1, kind=Window), random.Random(0)

    async def ask(x):
        await asyncio.sleep(trips.uniform(0, 0.05))
        if service.admit(1, now()) is not None:
            raise StatusError

    start = now()
    await ad.range(3000).map(ask, concurrency=16, limit=ad.RateLimit(50, per=1)).to_list()
    assert 0 < service.refused < 10
    assert 60 / (now() - start) > 0.9


@virtual
@pytest.mark.parametrize(
    ("inputs", "refusals", "pause", "warnings"),
    [(1, 5, None, 0), (8, 5, None, 0), (1, 12, None, 1), (3, 60, None, 1), (1, 1, 300, 1)],
)
async def test_long_refusals_with_no_success_get_one_warning(
    caplog, inputs, refusals, pause, warnings
):
    fn = Script({x: [StatusError(429, pause)] * refusals for x in range(inputs)})
    ds = ad.range(inputs).map(fn, concurrency=1, limit=generous())
    assert await ds.to_list() == list(range(inputs))
    assert caplog.text.count("refused with 429 (StatusError)") == warnings
