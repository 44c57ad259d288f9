"""`RateLimit` against a server that limits calls and tokens, and the cost of a limit that never binds.

    python bench/rate_limits.py [--virtual] [--seconds 40] [words in a case's name]

The server is on loopback. With `--virtual`, its limits run on a virtual clock.
"Of limit" is the time that the true limit needs for the rows, over the time from open to close.
"""

import argparse
import asyncio
import json
import random
import sys
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import asyncdata as ad

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
from limited_server import Bucket, Service, Window, serving_limited

WORDS = (20, 180)  # Of a row.
MEAN = sum(WORDS) / 2


class Case(NamedTuple):
    binds: str = "calls"
    kind: type = Bucket
    given: float = 1.0  # Times the true limits.
    estimates: float | None = 1.0  # Times the true tokens.
    noise: float = 0.0  # The share by which an estimate is off besides, at most.
    retry_after: str | None = "1"
    per: float = 1.0
    latency: float = 0.2
    rate: float = 100.0  # Rows a second that the limit allows.
    has_target: bool = True

    @property
    def name(self):
        changed = [f"{k}={v}" for k, v in self._asdict().items() if v != self._field_defaults[k]]
        rest = [each for each in changed if not each.startswith(("binds", "kind", "has_target"))]
        return " ".join([self.binds, self.kind.__name__.lower(), *rest])


CASES = [
    Case(),
    Case(kind=Window),
    Case("tokens", noise=0.3),
    Case("tokens", Window),
    Case("tokens", Window, noise=0.3, per=10.0),
    Case(given=2.0),
    Case(kind=Window, given=2.0),
    Case("tokens", given=2.0, noise=0.3, retry_after=None),
    Case("tokens", Window, given=2.0),
]
# These would take over an hour of real time.
VIRTUAL_CASES = [
    *(Case("tokens", estimates=factor, noise=0.3) for factor in (0.5, 2.0, None)),
    Case(
        "tokens", Window, noise=0.3, has_target=False
    ),  # Too many calls of a period are unsettled.
    *(Case("tokens", kind, rate=20.0) for kind in (Bucket, Window)),
    Case(given=2.0, retry_after="exact"),
    *(Case(kind=kind, given=given) for kind in (Bucket, Window) for given in (1.1, 3.0)),
    *(
        Case("tokens", kind, given, noise=0.3, per=60.0, rate=20.0)
        for kind in (Bucket, Window)
        for given in (1.0, 2.0)
    ),
    Case("tokens", Window, estimates=4.0, noise=0.3, per=60.0, rate=20.0),
    *(Case(given=given, per=60.0, rate=40.0, latency=5.0) for given in (1.0, 2.0)),
]


class RefusedError(Exception):
    status = 429

    def __init__(self, headers):
        self.headers = headers


@asynccontextmanager
async def simulated(service):
    trips = random.Random(1)

    async def call(row):
        await asyncio.sleep(trips.uniform(0.002, 0.01))
        headers = service.admit(row["words"], asyncio.get_running_loop().time())
        await asyncio.sleep(0.005 if headers is not None else service.latency())
        if headers is not None:
            raise RefusedError(headers)
        return row["id"], row["words"]

    yield call


@asynccontextmanager
async def over_http(service):
    """By hand, since httpx would take most of a core at this rate."""

    async def call(row):
        body = json.dumps({"input": "a " * row["words"]})
        head = f"POST /v1/embeddings HTTP/1.0\r\nContent-Length: {len(body)}"
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        with closing(writer):
            writer.write(f"{head}\r\n\r\n{body}".encode())
            head, body = (await reader.read()).decode().split("\r\n\r\n")
        status, *headers = head.split("\r\n")
        if status.split()[1] == "429":
            raise RefusedError(dict(line.split(": ", 1) for line in headers))
        return row["id"], json.loads(body)["usage"]["total_tokens"]

    with serving_limited(service) as url:
        yield call


async def measure(case, seconds, connect):
    draws, count = random.Random(0), round(case.rate * seconds)
    rows = [{"id": at, "words": draws.randint(*WORDS)} for at in range(count)]
    calls = case.rate * case.per * (1 if case.binds == "calls" else 2)
    tokens = case.rate * case.per * MEAN * (1 if case.binds == "tokens" else 2)
    service = Service(
        calls, tokens, per=case.per, kind=case.kind,
        latency=case.latency, retry_after=case.retry_after,
    )  # fmt: skip
    limit = ad.RateLimit(
        calls * case.given,
        tokens * case.given,
        per=case.per,
        estimate=case.estimates
        and (lambda row: row["words"] * case.estimates * (1 + case.noise * draws.uniform(-1, 1))),
        used=lambda result: result[1],
    )
    clock = asyncio.get_running_loop().time
    async with connect(service) as call:
        ds = ad.from_items(rows).map(
            call, concurrency=ad.AUTOTUNE, deterministic=False, limit=limit
        )
        start = clock()
        async with ds.open() as it:
            results = [await anext(it) for _ in range(count // 2)]
            workers = it.stats().stages[-1].concurrency
            results += [each async for each in it]
        elapsed = clock() - start
    assert sorted(at for at, _ in results) == list(range(count))
    work = count if case.binds == "calls" else sum(row["words"] for row in rows) / MEAN
    share, refused = work / case.rate / elapsed, service.refused / (count + service.refused)
    met = share >= 0.95 and refused < 0.005 if case.given == 1 else share >= 0.8
    print(f"{case.name:66} {share:7.1%} {refused:7.2%} {workers:12} {'' if met else 'MISSED'}")
    return met or not case.has_target


async def overhead():
    async def at_once(x):
        return x

    for name, fn, executor in (
        ("async", at_once, "auto"),
        ("inline", abs, "inline"),
        ("thread", abs, "auto"),
    ):
        for concurrency in (None, 16):
            limit = ad.RateLimit(1e9, 1e12, per=1, estimate=lambda _: 2, used=lambda _: 1)
            ds = ad.range(20_000).map(fn, concurrency=concurrency, executor=executor, limit=limit)
            start = time.perf_counter()
            await ds.to_list()
            rate = 20_000 / (time.perf_counter() - start)
            print(f"{name}, concurrency={concurrency}: {rate:,.0f} calls/s")


def virtual_loop():
    import looptime

    loop = looptime.patch_event_loop(asyncio.new_event_loop(), noop_cycles=0)
    loop.setup_looptime(noop_cycles=0, _enabled=True)
    return loop


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--virtual", action="store_true")
    parser.add_argument("--seconds", type=float, default=40.0, help="of work at the true limit")
    arguments = parser.parse_args()
    met = []
    if not arguments.virtual and arguments.words in ([], ["overhead"]):
        asyncio.run(overhead())
    print(f"{'case':65} {'of limit':>8} {'429s':>7} {'concurrency':>12}")
    for case in CASES + VIRTUAL_CASES * arguments.virtual:
        if all(word in case.name for word in arguments.words):
            seconds = max(arguments.seconds, 10 * case.per)
            with asyncio.Runner(loop_factory=virtual_loop if arguments.virtual else None) as runner:
                connect = simulated if arguments.virtual else over_http
                met.append(runner.run(measure(case, seconds, connect)))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
