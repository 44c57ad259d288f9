"""The errors of real clients, from a loopback server with limits."""

import json
import time
import urllib.request
from functools import partial

import aiohttp
import anthropic
import httpx
import imported_first  # noqa: F401
import openai
import pytest
import requests
from helpers import outcomes, stage_named
from limited_server import Service, answer_to, embedding_of, serving_limited

import asyncdata as ad

pytestmark = pytest.mark.one_loop
TEXTS = [f"row number {x}" for x in range(60)]


async def with_openai(url, text):
    async with openai.AsyncOpenAI(base_url=url, max_retries=0) as client:
        return (await client.embeddings.create(model="m", input=text)).data[0].embedding


def with_sync_openai(url, text):
    with openai.OpenAI(base_url=url, max_retries=0) as client:
        return client.embeddings.create(model="m", input=text).data[0].embedding


async def with_anthropic(url, text):
    async with anthropic.AsyncAnthropic(base_url=url, max_retries=0) as client:
        answer = await client.post("/embeddings", body={"input": text}, cast_to=object)
    return answer["data"][0]["embedding"]


async def with_aiohttp(url, text):
    async with aiohttp.request("POST", f"{url}/embeddings", json={"input": text}) as reply:
        reply.raise_for_status()
        return (await reply.json())["data"][0]["embedding"]


def with_httpx(url, text):
    reply = httpx.post(f"{url}/embeddings", json={"input": text})
    return reply.raise_for_status().json()["data"][0]["embedding"]


def with_requests(url, text):
    reply = requests.post(f"{url}/embeddings", json={"input": text}, timeout=20)
    reply.raise_for_status()
    return reply.json()["data"][0]["embedding"]


def with_urllib(url, text):
    body = json.dumps({"input": text}).encode()
    try:
        with urllib.request.urlopen(f"{url}/embeddings", body) as reply:
            return json.load(reply)["data"][0]["embedding"]
    except urllib.error.HTTPError as error:
        error.close()
        raise


CLIENTS = [
    with_openai, with_sync_openai, with_anthropic, with_aiohttp, with_httpx, with_requests,
    with_urllib,
]  # fmt: skip


@pytest.mark.parametrize(
    ("client", "executor"),
    [*((each, "auto") for each in CLIENTS), (with_sync_openai, "process")],
    ids=lambda each: getattr(each, "__name__", each),
)
@pytest.mark.parametrize("arguments", ["limit", "retry"])
async def test_a_429_is_tried_again_after_its_retry_after(client, executor, arguments):
    times = []
    service = Service(
        retry_after=1.3, refuses_first=1, fault=lambda _: times.append(time.monotonic())
    )
    given = {"limit": ad.RateLimit(1e6), "retry": ad.Retry(2)}
    with serving_limited(service) as url:
        ds = ad.from_items(["a"]).map(
            partial(client, url), executor=executor, **{arguments: given[arguments]}
        )
        assert await ds.to_list() == [embedding_of("a")]
    assert service.refused == 1
    assert times[1] - times[0] > 1.29


@pytest.mark.parametrize("given", [1, 4])
async def test_the_openai_client_gets_each_answer_once(given):
    async def ask(text, client):
        messages = [{"role": "user", "content": text}]
        return await client.chat.completions.create(model="m", messages=messages)

    service = Service(tokens=120 * 60, latency=0.02, retry_after="exact")
    limit = ad.RateLimit(
        6000 * given,
        120 * 60 * given,
        estimate=lambda text: len(text.split()),
        used=lambda answer: answer.usage.total_tokens,
    )
    with serving_limited(service) as url:
        client = partial(openai.AsyncOpenAI, base_url=url, max_retries=0)
        ds = ad.from_items(TEXTS).map(ask, concurrency=ad.AUTOTUNE, resource=client, limit=limit)
        async with ds.open() as it:
            answers = [answer.choices[0].message.content async for answer in it]
    assert answers == list(map(answer_to, TEXTS))
    assert service.answered == dict.fromkeys(TEXTS, 1)
    assert stage_named(it, "map").retries == service.refused


async def test_when_tells_the_openai_clients_errors_apart():
    statuses = {"flaky": iter([500, 503]), "bad": iter([400]), "too long": iter([429])}
    service = Service(fault=lambda text: next(statuses[text], None))
    retry = ad.Retry(3, on=openai.APIStatusError, when=lambda error: error.status_code >= 500)
    with serving_limited(service) as url:
        ds = ad.from_items(list(statuses)).map(
            partial(with_openai, url), retry=retry, limit=ad.RateLimit(1e6)
        )
        assert await outcomes(ds) == [embedding_of("flaky"), "BadRequestError", "RateLimitError"]
