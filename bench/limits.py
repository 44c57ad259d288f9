"""The same work with no framework: what a loader could reach at best."""

import asyncio
import multiprocessing
import struct
from collections import deque
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import uvloop
import workloads as w


def small_chain(data):
    items = w.shuffled(filter(w.is_even, map(w.add_one, range(w.CHAIN_N))))
    batches = (np.array(list(islice(items, w.CHAIN_BATCH))) for _ in range(w.CHAIN_N))
    return w.Job(batches, w.CHAIN_N // 2)


def _consume(function, items):
    deque(map(function, items), maxlen=0)


def in_processes(function, items, n):
    """Yields counts. The results are dropped: nothing is batched or sent back."""
    function(items[0])
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_consume, args=(function, items[i::n])) for i in range(n)]
    for worker in workers:
        worker.start()
    yield 0
    for worker in workers:
        worker.join()
    yield len(items)


def jpeg(n, data):
    jpegs = [Path(path).read_bytes() for path in w.files(data, "jpeg")]
    return w.Job(in_processes(w.decode_resize, jpegs, n), w.JPEG_N, int)


def python_cpu(n, data):
    return w.Job(in_processes(w.python_cpu, range(w.CPU_N), n), w.CPU_N, int)


def records_raw(data):
    from google_crc32c import value as crc32c

    def records():
        for path in w.files(data, "records"):
            shard, at = Path(path).read_bytes(), 0
            while at < len(shard):
                size, size_crc = struct.unpack_from("<8s4s", shard, at)
                end = at + 12 + int.from_bytes(size, "little")
                record, at = shard[at + 12 : end], end + 4
                crcs = w.masked_crc(size, crc32c) + w.masked_crc(record, crc32c)
                if crcs != size_crc + shard[end:at]:
                    raise ValueError(f"bad CRC in {path}")
                yield record

    return w.Job(records(), w.RECORDS_N, w.one)


def async_io(data):
    async def window():
        tasks = deque()
        for i in range(w.IO_N):
            if len(tasks) == w.IO_CONCURRENCY:
                yield await tasks.popleft()
            tasks.append(asyncio.create_task(w.io_call(i)))
        for task in tasks:
            yield await task

    return w.Job(window(), w.IO_N, None, uvloop.run)


TABLE = {
    "small_chain": {"generators": small_chain},
    "jpeg": {"processes2": partial(jpeg, 2)},
    "python_cpu": {"processes2": partial(python_cpu, 2)},
    "records_raw": {"python_loop_with_crc": records_raw},
    "async_io": {"task_window": async_io},
}

if __name__ == "__main__":
    w.serve(TABLE)
