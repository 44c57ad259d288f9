"""aiostream. Its flatmap yields in arrival order, not round-robin as tf.data does."""

import asyncio
import random
from functools import partial

import numpy as np
import uvloop
import workloads as w
from aiostream import stream


async def opened(source):
    async with source.stream() as items:
        async for item in items:
            yield item


async def numbers(n):
    """Cheaper than stream.range, which goes through the event loop for each element."""
    for i in range(n):
        yield i


def interleave(name, elements, runner, data):
    spec = w.INTERLEAVE[name]
    inputs = numbers(elements // w.FILE_LENGTH)
    source = stream.flatmap(inputs, lambda _: w.fake_file_async(spec), task_limit=spec.cycle_length)
    return w.Job(opened(source), elements, w.one, runner)


async def shuffled(source):
    buffer = []
    async with source.stream() as items:
        async for item in items:
            if len(buffer) < w.CHAIN_BUFFER:
                buffer.append(item)
            else:
                slot = int(random.random() * w.CHAIN_BUFFER)
                yield buffer[slot]
                buffer[slot] = item
    random.shuffle(buffer)
    for item in buffer:
        yield item


def small_chain(runner, data, n=400_000):
    evens = stream.filter(stream.map(numbers(n), w.add_one), w.is_even)
    batches = stream.map(stream.chunks(shuffled(evens), w.CHAIN_BATCH), np.array)
    return w.Job(opened(batches), n // 2, len, runner)


def async_io(runner, data):
    source = stream.map(numbers(w.IO_N), w.io_call, ordered=True, task_limit=w.IO_CONCURRENCY)
    return w.Job(opened(source), w.IO_N, w.one, runner)


def loops(function, *args):
    runners = {"uvloop": uvloop.run, "asyncio": asyncio.run}
    return {name: partial(function, *args, runner) for name, runner in runners.items()}


TABLE = {
    "remote_file_simulation": loops(interleave, "remote_file_simulation", 5_000),
    "fast_input": loops(interleave, "fast_input", 20_000),
    "small_chain": loops(small_chain),
    "async_io": loops(async_io),
}

if __name__ == "__main__":
    w.serve(TABLE)
