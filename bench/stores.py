"""Reading from a store on loopback: what interleaving gains, and peak memory.

python bench/stores.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import uvloop

import asyncdata as ad

RECORD = bytes(10_000)
KEYS = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}


@contextmanager
def store(folder, delay):
    command = [sys.executable, Path(__file__).with_name("slow_store.py"), folder, str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def reader(endpoint):
    return partial(ad.read_tfrecord, storage_options={"endpoint": endpoint, **KEYS})


async def seconds(ds):
    start = time.perf_counter()
    await ds.reduce(None, lambda *_: None)
    return time.perf_counter() - start


async def interleaving(folder):
    paths = await ad.write_tfrecord(ad.from_items([RECORD] * 3200), f"{folder}/a", num_shards=64)
    urls = [f"s3://bucket/{Path(path).name}" for path in paths]
    with store(folder, 0.05) as endpoint:
        read = reader(endpoint)
        await read(urls[0]).first()
        one_by_one = await seconds(read(urls))
        interleaved = ad.from_items(urls).interleave(read, concurrency=ad.AUTOTUNE)
        passes = [await seconds(interleaved) for _ in range(7)]
    together = statistics.median(passes)
    print(f"64 shards of 500 kB, 50 ms a request: {one_by_one:.2f} s one by one, {together:.2f} s")
    print(f"  interleaved: {one_by_one / together:.1f} times as fast (target 10)")
    print(f"  in the first pass, which opens the connections: {one_by_one / passes[0]:.1f}")


async def memory(folder):
    with store(folder, 0) as endpoint:
        for megabytes in (100, 1000):
            await ad.write_tfrecord(
                ad.from_items([RECORD]).repeat(100 * megabytes), f"{folder}/large"
            )
            for path in (f"{folder}/large", "s3://bucket/large"):
                peak = subprocess.check_output(
                    [sys.executable, __file__, path, endpoint], text=True
                )
                print(
                    f"{megabytes} MB shard, {'remote' if '://' in path else 'local'}: {peak.strip()}"
                )


async def print_peak(path, endpoint):
    took = await seconds(reader(endpoint)(path))
    status = Path("/proc/self/status").read_text().split()
    print(f"peak {int(status[status.index('VmHWM:') + 1]) / 1024:.0f} MB, {took:.2f} s")


async def main():
    with tempfile.TemporaryDirectory() as folder:
        await interleaving(folder)
        await memory(folder)


if __name__ == "__main__":
    uvloop.run(print_peak(*sys.argv[1:]) if sys.argv[1:] else main())
