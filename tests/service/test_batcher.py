import asyncio
import contextlib
import runpy
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pytest
import uvicorn
from helpers import BoomError, Gauge, leftovers, now, turns, until

import asyncdata as ad


async def settled(batcher, *values):
    results = await asyncio.gather(*map(batcher.submit, values), return_exceptions=True)
    return [type(each).__name__ if isinstance(each, BaseException) else each for each in results]


@pytest.mark.parametrize("executor", ["auto", "process"])
async def test_each_caller_gets_its_own_result_and_a_failure_goes_no_further(executor):
    def fn(xs):
        if "raise" in xs:
            raise KeyError
        return xs[1:] if "short" in xs else [OSError() if x == "bad" else x * 2 for x in xs]

    async with ad.Batcher(fn, max_size=2, max_wait=60, concurrency=2, executor=executor) as batcher:
        got = await settled(batcher, 1, "bad", "raise", 2, "short", 3, 4, 5)
    assert got == [2, "OSError", "KeyError", "KeyError", "ValueError", "ValueError", 8, 10]
    assert not leftovers()


@pytest.mark.virtual_time
async def test_a_batch_closes_by_size_or_time_and_gathers_while_the_call_is_busy():
    batches, start = [], now()

    async def fn(xs):
        batches.append((round(now() - start, 3), sorted(xs)))
        await asyncio.sleep(1)
        return xs

    async def later(delay, x):
        await asyncio.sleep(delay)
        return await batcher.submit(x)

    async with ad.Batcher(fn, max_size=3, max_wait=0.1) as batcher:
        await asyncio.gather(*map(later, [0, 0.05, 0.2, 0.5, 5, 5, 5], range(7)))
    assert batches == [(0.1, [0, 1]), (1.1, [2, 3]), (5, [4, 5, 6])]


@pytest.mark.virtual_time
async def test_a_caller_that_cancels_harms_nobody():
    computed = []

    async def fn(xs):
        computed.extend(xs)
        await asyncio.sleep(1)
        return xs

    async with ad.Batcher(fn, max_wait=0.1) as batcher:
        calls = [asyncio.create_task(batcher.submit(x)) for x in range(4)]
        for cancelled in calls[:2]:
            await asyncio.sleep(0.07)
            cancelled.cancel()
        assert await asyncio.gather(*calls[2:], batcher.submit(4)) == [2, 3, 4]
    assert computed == [1, 2, 3, 4]


async def test_overload_is_refused_at_once_and_leaving_drains():
    async with ad.Batcher(list, max_wait=60, max_pending=3) as batcher:
        calls = asyncio.gather(*map(batcher.submit, range(3)))
        await turns()
        with pytest.raises(ad.OverloadedError):
            await batcher.submit(3)
    assert await calls == [0, 1, 2]
    with pytest.raises(RuntimeError, match="async with"):
        await batcher.submit(4)


async def test_a_resource_reaches_the_function_and_its_failure_stops_the_start():
    def broken():
        raise BoomError

    async with ad.Batcher(
        lambda xs, k: [x * k for x in xs], resource=lambda: contextlib.nullcontext(3)
    ) as batcher:
        assert await batcher.submit(2) == 6
    with pytest.raises(BoomError):
        async with ad.Batcher(max, resource=broken):
            pytest.fail("a service with no model has started")
    assert not leftovers()


async def test_leaving_does_not_wait_for_a_call_that_every_caller_has_given_up():
    gauge = Gauge()

    async def stuck(_):
        with gauge():
            await asyncio.Event().wait()

    async with ad.Batcher(stuck, max_wait=0) as batcher:
        caller = asyncio.ensure_future(batcher.submit(0))
        await until(lambda: gauge.now)
        caller.cancel()
    assert not gauge.now and not leftovers()


@pytest.mark.one_loop
async def test_the_example_service_batches_streams_and_survives_a_disconnect():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "service.py")
    server = uvicorn.Server(
        uvicorn.Config(example["app"], "127.0.0.1", 0, ws="none", log_level="error")
    )
    serving = asyncio.create_task(server.serve())
    await until(lambda: server.started)
    url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    async with httpx.AsyncClient(base_url=url, trust_env=False) as client:
        scores = await asyncio.gather(*(client.get(f"/score?x={x}") for x in range(20)))
        assert [each.json()["score"] for each in scores] == example["model"](range(20))
        async with client.stream("GET", "/rows?count=1000000") as response:
            assert await anext(response.stream.__aiter__())
            assert example["open_streams"]
        await until(lambda: not example["open_streams"])
        assert (await client.get("/rows?count=3")).text.count("row") == 3
    server.should_exit = True
    await serving
    assert not leftovers()


@pytest.mark.one_loop
async def test_the_example_service_does_not_compute_for_a_client_that_has_hung_up():
    app = runpy.run_path(Path(__file__).parents[2] / "examples" / "service.py")["app"]
    server = uvicorn.Server(
        uvicorn.Config(app, "127.0.0.1", 0, ws="none", lifespan="off", log_level="error")
    )
    computed = []
    async with ad.Batcher(computed.extend, max_wait=600) as app.state.batcher:
        serving = asyncio.create_task(server.serve())
        await until(lambda: server.started)
        _, client = await asyncio.open_connection(*server.servers[0].sockets[0].getsockname())
        client.write(b"GET /score?x=1 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await until(lambda: app.state.batcher.stats().pending)
        client.close()
        await client.wait_closed()
        await until(lambda: not app.state.batcher.stats().pending)
        server.should_exit = True
        await serving
    assert not computed and not leftovers()


class Unreadable:
    def __len__(self):
        return 2

    def __getitem__(self, at):
        raise KeyError(at)


@pytest.mark.parametrize(
    ("result", "error"),
    [
        (pa.table({"score": [1, 2]}), "ValueError"),
        (pa.table({"score": [1, 2], "label": [3, 4]}), "ValueError"),
        ({1, 2}, "ValueError"),
        (np.array(2), "ValueError"),
        (np.zeros(3), "ValueError"),
        (Unreadable(), "KeyError"),
    ],
)
async def test_a_result_that_is_not_one_for_each_caller_fails_them_all(result, error):
    async with ad.Batcher(lambda _: result, max_size=2, max_wait=60) as batcher:
        assert await settled(batcher, 1, 2) == [error, error]


async def test_the_advice_tells_of_a_backlog_and_of_refusals():
    release = asyncio.Event()

    async def stuck(xs):
        await release.wait()
        return xs

    async with ad.Batcher(stuck, max_size=1, max_pending=5) as batcher:
        calls = asyncio.ensure_future(settled(batcher, *range(5)))
        await turns()
        waiting = batcher.stats().advice
        assert await settled(batcher, 5) == ["OverloadedError"]
        release.set()
        assert await calls == list(range(5))
    assert "5 requests wait" in waiting and "refused 1" in batcher.stats().advice


async def test_one_that_failed_to_start_cannot_be_entered_again():
    batcher = ad.Batcher(lambda xs, _: xs, resource=lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await batcher.__aenter__()
    with pytest.raises(RuntimeError, match="only once"):
        await batcher.__aenter__()


@pytest.mark.parametrize("column", [list, np.array])
async def test_a_tuple_of_columns_is_an_error_or_where_it_may_be_right_one_warning(column, caplog):
    async with ad.Batcher(lambda xs: (column(xs), column(xs))) as batcher:
        with pytest.raises(ValueError, match=r"not a tuple of 2.*list\(zip\("):
            await batcher.submit(1)
        for _ in range(2):
            assert list(map(list, await settled(batcher, 1, 2))) == [[1, 2], [1, 2]]
    [warning] = caplog.messages
    assert "tuple of 2 sequences" in warning and "list(zip(" in warning


@pytest.mark.parametrize("results", [(1, 2), ("ab", "cd"), ([1, 2], [3]), [(1, 2), (3, 4)], ([1],)])
async def test_results_that_cannot_be_columns_get_no_warning(results, caplog):
    async with ad.Batcher(lambda _: results) as batcher:
        assert await settled(batcher, *results) == list(results)
    assert not caplog.messages


def test_concurrency_is_not_tuned():
    with pytest.raises(ValueError, match="not tuned: give a number"):
        ad.Batcher(list, concurrency=ad.AUTOTUNE)


@pytest.mark.one_loop
async def test_a_request_from_another_loop_is_refused_and_harms_nobody():
    async with ad.Batcher(list) as batcher:
        with pytest.raises(RuntimeError, match="another event loop.*async def"):
            await asyncio.to_thread(asyncio.run, batcher.submit(1))
        assert await batcher.submit(2) == 2
