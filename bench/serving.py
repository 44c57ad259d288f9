"""The task runners and the batcher.

python bench/serving.py
"""

import asyncio
import random
import statistics
import time

import uvloop

import asyncdata as ad

ROUNDS = 7


async def count(consumer):
    total = 0
    async for _ in consumer:
        total += 1
    return total


async def timed(consumers):
    start = time.perf_counter()
    shares = await asyncio.gather(*map(count, consumers))
    return sum(shares) / (time.perf_counter() - start), shares


async def first_come():
    runs = []
    for _ in range(ROUNDS):
        async with ad.FirstComeFirstServedTaskRunner(ad.range(1_000_000)) as runner:
            runs.append(await timed([runner.consumer() for _ in range(8)]))
    rate, shares = statistics.median_low(runs)
    print(
        f"first-come, 8 consumers: {rate:,.0f}/s (target 600,000), shares {min(shares):,} to {max(shares):,}"
    )


async def round_robin():
    for consumers, target in ((8, "100,000"), (1000, "half of that rate")):
        runs = []
        for _ in range(ROUNDS):
            async with ad.RoundRobinTaskRunner(ad.range(300_000), consumers) as runner:
                runs.append(await timed([runner.consumer(i) for i in range(consumers)]))
        rate, _ = statistics.median_low(runs)
        print(f"round-robin, {consumers} consumers: {rate:,.0f}/s (target {target})")


async def coordinated_rounds(ranks=8):
    """A step takes as long as its slowest rank, and a rank as long as its batch is wide."""
    lengths = [min(512, int(random.Random(i).lognormvariate(4.5, 0.8)) + 1) for i in range(40_000)]
    batches = ad.from_items(lengths).map(lambda n: [0] * n)
    batches = batches.bucket_by_sequence_length(
        len, [32, 64, 128, 256], [16] * 5, drop_remainder=True
    )
    grouped = batches.group_by_window(lambda batch: (batch.shape[1]).bit_length(), ranks).unbatch()

    async def widths(consumer):
        return [batch.shape[1] async for batch in consumer]

    times = []
    for ds in (batches, grouped):
        async with ad.RoundRobinTaskRunner(ds, ranks, "drop") as runner:
            each = await asyncio.gather(*(widths(runner.consumer(i)) for i in range(ranks)))
        times.append(statistics.mean(map(max, zip(*each, strict=True))))
    print(f"buckets grouped into rounds: {1 - times[1] / times[0]:.0%} less simulated step time")


async def batcher():
    async def double(values):
        return [2 * x for x in values]

    async def caller(submit, calls):
        for x in range(calls):
            await submit(x)

    async with ad.Batcher(double) as batching:
        start = time.perf_counter()
        await asyncio.gather(*(caller(batching.submit, 400) for _ in range(256)))
        print(
            f"batcher: {400 * 256 / (time.perf_counter() - start):,.0f} submits/s (target 30,000)"
        )
        waits = []
        for x in range(200):
            start = time.perf_counter()
            await batching.submit(x)
            waits.append(time.perf_counter() - start - 0.005)
        print(f"  at low load: {statistics.median(waits) * 1e3:.2f} ms beyond max_wait (target 1)")
        await asyncio.sleep(1)
        start = time.process_time()
        await asyncio.sleep(1)
        print(f"  idle: {(time.process_time() - start) * 1e3:.2f} ms of CPU a second")


async def main():
    for measurement in (first_come, round_robin, coordinated_rounds, batcher):
        await measurement()


if __name__ == "__main__":
    uvloop.run(main())
