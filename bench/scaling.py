"""Ten times the elements, inputs, files, fields or consumers should take at most twelve times as long.

    python bench/scaling.py [NAME ...]

Prints the least CPU time of five alternating rounds, and exits with 1 if a ratio is over the target.
"""

import asyncio
import functools
import gc
import gzip
import io
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

import asyncdata as ad

TARGET = 12
ROUNDS = 5


def csv_table(folder, names):
    row = ",".join(map(str, range(len(names))))
    (folder / "a.csv").write_text(",".join(names) + f"\n{row}" * 20)
    return folder / "a.csv"


def csv_columns(folder, count):
    return ad.read_csv(csv_table(folder, [f"c{i}" for i in range(count)]))


def csv_typed_columns(folder, count):
    names = [f"c{i}" for i in range(count)]
    return ad.read_csv(csv_table(folder, names), column_types=dict.fromkeys(names, int))


def csv_repeated_names(folder, count):
    return ad.read_csv(csv_table(folder, ["c"] * count))


def csv_stray_quotes(folder, count):
    rows = "".join(f'{i},"open\n' if i % 200 == 199 else f"{i},text\n" for i in range(count))
    (folder / "a.csv.gz").write_bytes(gzip.compress(f"a,b\n{rows}".encode()))
    return ad.read_csv(folder / "a.csv.gz").ignore_errors()


def parquet_columns(folder, count):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({f"c{i}": range(20) for i in range(count)}), folder / "a.parquet")
    return ad.read_parquet(folder / "a.parquet")


def files(folder, count):
    for i in range(count):
        (folder / f"{i}.txt").write_text("line\n")
    return ad.read_text(folder / "*.txt")


def tar_of(folder, names):
    with tarfile.open(folder / "a.tar", "w") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = 100
            tar.addfile(member, io.BytesIO(bytes(100)))
    return ad.read_webdataset(folder / "a.tar")


def tar_members(folder, count):
    return tar_of(folder, (f"{i // 2}.{'ab'[i % 2]}" for i in range(count)))


def tar_members_of_one_sample(folder, count):
    return tar_of(folder, (f"a.{i}" for i in range(count)))


def csv_row_bytes(folder, count):
    (folder / "a.csv").write_text("a,b\n" + f"1,{'x' * count}\n" * 20)
    return ad.read_csv(folder / "a.csv")


def elements(folder, count):
    return ad.range(count).map(abs).filter(bool).shuffle(1000, seed=0).batch(100).prefetch()


def inputs_for_a_filters_output(folder, count):
    return ad.range(200 * count).filter(lambda x: x % count == 0)


def window_size(folder, count):
    return ad.range(100 * count).group_by_window(lambda x: x % 3, count)


def groups(folder, count):
    return ad.range(4 * count).group_by_window(lambda x: x % count, 3)


def parts(count):
    return [ad.range(10) for _ in range(count)]


def mix_inputs(folder, count):
    return ad.mix(parts(count), seed=0)


def mix_inputs_by_name(folder, count):
    return ad.mix({str(at): part for at, part in enumerate(parts(count))}, seed=0)


def mix_inputs_by_size(folder, count):
    return ad.mix([ad.from_items(["ab"] * 10) for _ in range(count)], by=len)


def mix_inputs_with_buffers(folder, count):
    return ad.mix([ad.from_items([bytes(50_000)] * 10).prefetch(2)] * count, seed=0)


def choose_from_inputs(folder, count):
    return ad.choose_from(parts(count), ad.range(count).repeat(10))


def zip_inputs(folder, count):
    return ad.zip(*parts(count))


def concatenate_inputs(folder, count):
    return functools.reduce(ad.Dataset.concatenate, parts(count))


def interleave_inputs(folder, count):
    return ad.range(count).interleave(lambda _: ad.range(10), 16, concurrency=4)


def cycle_length(folder, count):
    return ad.range(count).interleave(lambda at: ad.range(5 + at % 10), count)


def parallel_cycle_length(folder, count):
    return ad.range(count).parallel_interleave(lambda at: ad.range(5 + at % 10), count)


def sloppy_cycle_length(folder, count):
    return ad.range(count).parallel_interleave(lambda at: ad.range(5 + at % 10), count, sloppy=True)


def concurrency(folder, count):
    async def call(x):
        await asyncio.sleep(0)

    return ad.range(5 * count).map(call, concurrency=count)


def rows_of_fields(count):
    return ad.from_items([{f"f{at}": np.zeros(2) for at in range(count)}] * 64)


def fields(folder, count):
    return rows_of_fields(count).map(dict, concurrency=2).batch(8).prefetch().unbatch()


def padded_fields(folder, count):
    return rows_of_fields(count).padded_batch(8)


def written_fields(folder, count):
    rows = ad.from_items([{f"f{at}": at for at in range(count)}] * 64)
    return lambda: asyncio.run(ad.write_parquet(rows, tempfile.mkdtemp(dir=folder)))


def lanes(folder, count):
    return ad.lanes(
        lambda *_: ad.range(100).map(abs, pure=True), count, global_batch_size=2 * count
    )


def consume_together(make_runner, consumers_of):
    async def drain(consumer):
        async for _ in consumer:
            pass

    async def run():
        async with make_runner() as runner:
            await asyncio.gather(*map(drain, consumers_of(runner)))

    return lambda: asyncio.run(run())


def first_come_consumers(folder, count):
    return consume_together(
        lambda: ad.FirstComeFirstServedTaskRunner(ad.range(20 * count)),
        lambda runner: [runner.consumer() for _ in range(count)],
    )


def round_robin_consumers(folder, count):
    return consume_together(
        lambda: ad.RoundRobinTaskRunner(ad.range(20 * count), count),
        lambda runner: map(runner.consumer, range(count)),
    )


def round_robin_consumers_leaving(folder, count):
    async def run():
        async with ad.RoundRobinTaskRunner(ad.range(count), count + 1) as runner:
            consumers = list(map(runner.consumer, range(count + 1)))
            waits = [asyncio.ensure_future(anext(each)) for each in consumers[1:]]
            await asyncio.sleep(0)
            for each in waits:
                each.cancel()
            await asyncio.wait(waits)
            for each in consumers:
                await each.aclose()

    return lambda: asyncio.run(run())


SMALLER_COUNTS = {
    elements: 100_000,
    inputs_for_a_filters_output: 100,
    window_size: 100,
    groups: 5_000,
    mix_inputs: 1_000,
    mix_inputs_by_name: 1_000,
    mix_inputs_by_size: 100,
    mix_inputs_with_buffers: 200,
    choose_from_inputs: 1_000,
    zip_inputs: 1_000,
    concatenate_inputs: 500,
    interleave_inputs: 1_000,
    cycle_length: 1_000,
    parallel_cycle_length: 1_000,
    sloppy_cycle_length: 1_000,
    concurrency: 500,
    fields: 100,
    padded_fields: 100,
    written_fields: 100,
    lanes: 64,
    first_come_consumers: 500,
    round_robin_consumers: 500,
    round_robin_consumers_leaving: 500,
    csv_row_bytes: 100_000,
    csv_columns: 2_000,
    csv_typed_columns: 2_000,
    csv_repeated_names: 2_000,
    csv_stray_quotes: 20_000,
    parquet_columns: 500,
    files: 500,
    tar_members: 5_000,
    tar_members_of_one_sample: 5_000,
}


def cpu_seconds(job):
    """The job is a dataset to read, or a function to call."""
    gc.collect()
    start = time.process_time()
    if callable(job):
        job()
    else:
        for _ in job:
            pass
    return time.process_time() - start


def measure(make, count):
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        pair = make(Path(small), count), make(Path(large), 10 * count)
        rounds = [[cpu_seconds(ds) for ds in pair] for _ in range(ROUNDS)]
    return map(min, zip(*rounds, strict=True))


def main(names):
    known = {make.__name__: make for make in SMALLER_COUNTS}
    if unknown := set(names) - set(known):
        sys.exit(f"{', '.join(sorted(unknown))} is not one of {', '.join(known)}")
    print("| What grows | Count | ms | ms for ten times as many | Ratio |\n|---|---|---|---|---|")
    worst = 0
    for name in names or known:
        count = SMALLER_COUNTS[known[name]]
        small, large = measure(known[name], count)
        worst = max(worst, large / small)
        print(
            f"| {name} | {count:,} | {small * 1e3:.0f} | {large * 1e3:.0f} | {large / small:.1f} |",
            flush=True,
        )
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
