"""streamable, consumed with `async for`."""

import asyncio
from functools import partial

import uvloop
import workloads as w
from streamable import stream


def async_io(runner, data):
    async def results():
        async for item in stream(range(w.IO_N)).map(w.io_call, concurrency=w.IO_CONCURRENCY):
            yield item

    return w.Job(results(), w.IO_N, w.one, runner)


TABLE = {
    "async_io": {"uvloop": partial(async_io, uvloop.run), "asyncio": partial(async_io, asyncio.run)}
}

if __name__ == "__main__":
    w.serve(TABLE)
