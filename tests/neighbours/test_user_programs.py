"""Programs that users write first, run beside their packages and with their real clients."""

import asyncio
import json
import re
import runpy
import sys
from functools import partial
from http.server import BaseHTTPRequestHandler
from importlib import import_module
from pathlib import Path

import aiohttp
import anthropic
import imported_first  # noqa: F401
import openai
import pytest
from servers import serving

import asyncdata as ad

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=["asyncio", "uvloop"], autouse=True)
def loop_name(request, monkeypatch):
    """Makes both `asyncio.run` and the pipeline's own thread use this kind of loop."""
    new_loop = import_module(request.param).new_event_loop

    def run(main):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(main)

    monkeypatch.setattr(asyncio, "run", run)
    if request.param == "asyncio":
        monkeypatch.setitem(sys.modules, "uvloop", None)
    return request.param


def async_for(ds):
    async def main():
        return [x async for x in ds]

    return asyncio.run(main())


def behind_background(ds):
    return async_for(ds.background())


each_way = pytest.mark.parametrize(
    "read", [async_for, list, behind_background], ids=["async for", "plain for", "background"]
)


def test_the_readme_example(capsys):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    exec(example, {"__name__": "readme"})
    assert capsys.readouterr().out.split() == ["(256,)", "(256,)", "(256,)", "(232,)"]


@each_way
def test_a_pipeline_runs_on_the_chosen_loop(read, loop_name):
    async def with_loop(x):
        await asyncio.sleep(0)
        return x, type(asyncio.get_running_loop()).__module__.partition(".")[0]

    assert read(ad.range(3)) == [0, 1, 2]
    assert read(ad.range(50).map(with_loop, concurrency=4)) == [(x, loop_name) for x in range(50)]


def test_the_digits_model_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "train_digits.py"), run_name="__main__")
    assert (
        float(re.search(r"held-out accuracy: ([\d.]+)% of 360", capsys.readouterr().out)[1]) >= 95
    )


@pytest.fixture
def server():
    """Answers both chat APIs with the square of the number in the prompt, and lists the prompts."""

    class Squares(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            number = int(request["messages"][0]["content"])
            Squares.asked.append(number)
            text = str(number**2)
            reply = {
                "choices": [{"message": {"role": "assistant", "content": text}}],
                "content": [{"type": "text", "text": text}],
            }
            body = json.dumps(reply).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(body))
            self.send_header("Connection", "close" if self.close_connection else "keep-alive")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    Squares.asked = []
    with serving(Squares) as Squares.url:
        yield Squares


def prompt(x):
    return {"model": "squares", "max_tokens": 9, "messages": [{"role": "user", "content": str(x)}]}


async def ask_openai(x, client):
    return int((await client.chat.completions.create(**prompt(x))).choices[0].message.content)


async def ask_anthropic(x, client):
    return int((await client.messages.create(**prompt(x))).content[0].text)


async def ask_aiohttp(x, client):
    async with client.post("/", json=prompt(x)) as response:
        return int((await response.json())["content"][0]["text"])


OPENAI = partial(openai.AsyncOpenAI, api_key="dummy", max_retries=0)
ANTHROPIC = partial(anthropic.AsyncAnthropic, api_key="dummy", max_retries=0)
each_client = pytest.mark.parametrize(
    ("connect", "ask", "count"),
    [
        pytest.param(OPENAI, ask_openai, 2000, id="openai"),
        pytest.param(ANTHROPIC, ask_anthropic, 100, id="anthropic"),
        pytest.param(aiohttp.ClientSession, ask_aiohttp, 100, id="aiohttp"),
    ],
)


def check(answers, server, count):
    assert answers == [x**2 for x in range(count)]
    assert sorted(server.asked) == list(range(count))


@each_client
def test_async_for_with_the_callers_client(connect, ask, count, server):
    async def main():
        async with connect(base_url=server.url) as client:
            return [
                x async for x in ad.range(count).map(partial(ask, client=client), concurrency=16)
            ]

    check(asyncio.run(main()), server, count)


@each_client
def test_background_with_the_client_as_a_resource(connect, ask, count, server):
    ds = ad.range(count).map(ask, concurrency=16, resource=partial(connect, base_url=server.url))
    check(behind_background(ds), server, count)


@each_client
def test_a_plain_for_with_the_client_as_a_resource(connect, ask, count, server):
    ds = ad.range(count).map(ask, concurrency=16, resource=partial(connect, base_url=server.url))
    check(list(ds), server, count)


def test_a_plain_for_with_a_client_made_outside_any_loop(server):
    # Connections kept alive could not be closed once the pipeline's loop has ended.
    client = OPENAI(base_url=server.url, default_headers={"Connection": "close"})
    ds = ad.range(100).map(partial(ask_openai, client=client), concurrency=16)
    check(list(ds), server, 100)
    asyncio.run(client.close())
