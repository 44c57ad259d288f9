"""Framework-free workloads: sizes, user functions and the timer."""

import asyncio
import gc
import io
import json
import random
import struct
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

SHARDS = 8
CHAIN_N, CHAIN_BUFFER, CHAIN_BATCH = 1_000_000, 10_000, 256
JPEG_N, JPEG_SIDE, JPEG_BATCH = 2_000, 224, 32
CPU_N, CPU_BATCH, CPU_LOOPS = 4_096, 32, 7_000
RECORDS_N, RECORDS_BATCH = 200_000, 256
IO_N, IO_DELAY, IO_CONCURRENCY = 20_000, 0.02, 256
FILE_LENGTH = 100


class Interleave(NamedTuple):
    elements: int
    cycle_length: int = 10
    open_delay: float = 0.0
    read_delay: float = 0.0


INTERLEAVE = {
    "remote_file_simulation": Interleave(5_000, 10, 0.1, 0.001),
    "remote_50k": Interleave(50_000, 10, 0.1, 0.001),
    "fast_input": Interleave(200_000),
    "single_cycle": Interleave(200_000, 1),
    "single_parallel_call": Interleave(200_000),
    "long_cycle": Interleave(100_000, 1_000),
}


# User functions


def add_one(x):
    return x + 1


def is_even(x):
    return x % 2 == 0


def shuffled(items, buffer_size=CHAIN_BUFFER, seed=0):
    """A streaming buffer shuffle, for the peers that have none."""
    rand, buffer = random.Random(seed).random, []
    for item in items:
        if len(buffer) < buffer_size:
            buffer.append(item)
        else:
            slot = int(rand() * buffer_size)
            yield buffer[slot]
            buffer[slot] = item
    random.Random(seed).shuffle(buffer)
    yield from buffer


def decode_resize(jpeg):
    """JPEG bytes to a (224, 224, 3) uint8 array."""
    from PIL import Image

    image = Image.open(io.BytesIO(jpeg))
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize((JPEG_SIDE, JPEG_SIDE), Image.Resampling.BILINEAR))


def load_jpeg(path):
    with open(path, "rb") as file:
        return decode_resize(file.read())


def python_cpu(x):
    """About 1 ms under the GIL; returns 64 KiB."""
    total = int(x)
    for i in range(CPU_LOOPS):
        total = (total * 31 + i) % 65521
    return np.full(16_384, total, np.float32)


async def io_call(x):
    await asyncio.sleep(IO_DELAY)
    return x


def fake_file(spec):
    """One interleave input. Like TF's, it also waits before reporting its end."""
    if spec.open_delay:
        time.sleep(spec.open_delay + spec.read_delay)
    for i in range(FILE_LENGTH):
        yield i
        if spec.read_delay:
            time.sleep(spec.read_delay)


async def fake_file_async(spec):
    if spec.open_delay:
        await asyncio.sleep(spec.open_delay + spec.read_delay)
    for i in range(FILE_LENGTH):
        yield i
        if spec.read_delay:
            await asyncio.sleep(spec.read_delay)


# Data


def files(data, kind):
    """Sorted paths; kind is jpeg, jpeg_tfrecord, jpeg_tar or records."""
    return sorted(str(path) for path in Path(data, kind).iterdir())


def masked_crc(payload, crc32c):
    crc = crc32c(payload)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


# Timing


class Job(NamedTuple):
    """`source` is iterated (sync or async) until `count` adds up to `elements`.

    For an async source, a `count` of None is 1 for each output.
    """

    source: object
    elements: int
    count: Callable = len
    runner: Callable = asyncio.run


def one(_):
    return 1


def measure(job):
    """Returns (elements, total_s, elements in the first output, first_s)."""
    if not hasattr(job.source, "__iter__"):
        return job.runner(measure_async(job))
    count, elements, start = job.count, job.elements, time.perf_counter()
    iterator = iter(job.source)
    seen = head = count(next(iterator))
    first_s = time.perf_counter() - start
    while seen < elements:
        seen += count(next(iterator))
    total_s = time.perf_counter() - start
    getattr(iterator, "close", lambda: None)()
    return seen, total_s, head, first_s


async def measure_async(job):
    count, elements, start = job.count, job.elements, time.perf_counter()
    iterator = aiter(job.source)
    first = await anext(iterator)
    seen = head = count(first) if count else 1
    first_s = time.perf_counter() - start
    async for output in iterator:
        seen += count(output) if count else 1
        if seen >= elements:
            break
    total_s = time.perf_counter() - start
    await iterator.aclose()
    return seen, total_s, head, first_s


def serve(table):
    """For `loaders.Loader`: replies with a workload's variants, then runs each that a line names.

    `table[workload][variant](data)` is a Job. The rate is over the whole run, except for jpeg* and
    python_cpu*, where it starts at the first batch so as to leave out the start of the workers.
    """
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # Pillow's.
    data, workload = Path(sys.argv[1]), sys.argv[2]
    print("reply", json.dumps(list(table[workload])), flush=True)
    for line in sys.stdin:
        elements, seconds, head, first_s = measure(table[workload][line.strip()](data))
        gc.collect()
        if workload.startswith(("jpeg", "python_cpu")):
            rate = (elements - head) / (seconds - first_s)
        else:
            rate = elements / seconds
        result = {"elements": elements, "per_second": rate, "first_s": first_s}
        print("reply", json.dumps(result), flush=True)
