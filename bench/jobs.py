"""Writers and journals: kills, the cost for a row, and the time to restart.

python bench/jobs.py [NAME ...]
"""

import asyncio
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import asyncdata as ad

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import killed_job

KEYS = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}
ROWS_A_SECOND, RESTART_SECONDS = 5_000, 1.0


@contextmanager
def s3():
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    boto3.client("s3", "us-east-1", endpoint_url=url, **keys).create_bucket(Bucket="bucket")
    try:
        yield {"endpoint": url, **KEYS}
    finally:
        server.stop()


def killed(work, url, options, ordered, rows=20_000):
    settings = {"rows": rows, "ordered": ordered, "latency": 0.01, "part_bytes": 3000}
    settings |= {"url": url, "options": options, "work": work}
    kills = killed_job.run_with_kills(settings, 50)
    found = [row["id"] for row in ad.read_jsonl(f"{url}/out", storage_options=options)]
    in_order = found == sorted(found)
    found += [row["input"] for row in ad.read_jsonl(f"{url}/errors", storage_options=options)]
    print(
        f"{'S3' if options else 'local'}, {'ordered' if ordered else 'unordered'}: {kills} kills, "
        f"{rows - len(set(found))} rows lost, {len(found) - len(set(found))} doubled, in order: {in_order}, "
        f"{killed_job.calls_repeated(settings)} calls paid twice (at most {kills * killed_job.CONCURRENCY})"
    )


def kills():
    with s3() as options:
        for ordered in (True, False):
            with tempfile.TemporaryDirectory() as work:
                killed(work, work, {}, ordered)
            with tempfile.TemporaryDirectory() as work:
                killed(work, f"s3://bucket/{ordered}", options, ordered)


def prompts(folder, rows):
    table = pa.table({"id": range(rows), "text": [f"Prompt {at}. " * 8 for at in range(rows)]})
    pq.write_table(table, path := Path(folder, "prompts.parquet"), row_group_size=100_000)
    return path


def answer(row):
    return {"id": row["id"], "answer": row["text"][:40]}


async def async_answer(row):
    return answer(row)


def cost(rows=30_000):
    cases = [(async_answer, 64), (async_answer, None), (answer, 8), (answer, None)]
    for fn, concurrency in cases:
        for write in (ad.write_jsonl, ad.write_parquet):
            rates = []
            for _ in range(3):
                with tempfile.TemporaryDirectory() as work:
                    ds = ad.read_parquet(prompts(work, rows))
                    ds = ds.map(fn, concurrency=concurrency, journal=f"{work}/journal")
                    start = time.perf_counter()
                    asyncio.run(write(ds, f"{work}/out", errors=f"{work}/errors", progress=False))
                    rates.append(rows / (time.perf_counter() - start))
            print(
                f"{write.__name__}, {fn.__name__}, concurrency={concurrency}: "
                f"{statistics.median(rates):,.0f} rows/s (target {ROWS_A_SECOND:,})"
            )


async def restarted(work, stop):
    """Runs until the call for row `stop`, and prints the time to the first call."""
    start, calls = [time.perf_counter()], []  # In a list, a number is no part of the code.

    async def ask(row):
        if not calls:
            calls.append(time.perf_counter() - start[0])
        if row["id"] >= stop[0]:
            print(calls[0], flush=True)
            os._exit(0)
        return answer(row)

    ds = ad.read_parquet(f"{work}/prompts.parquet").map(
        ask, concurrency=64, journal=f"{work}/journal"
    )
    await ad.write_parquet(ds, f"{work}/out", errors=f"{work}/errors", part_seconds=1)


def restart():
    with tempfile.TemporaryDirectory() as work:
        prompts(work, 1_100_000)
        times = []
        for stop in (1_050_000, 1_060_000, 1_070_000, 1_080_000):
            command = [sys.executable, __file__, "--child", work, str(stop)]
            times.append(float(subprocess.check_output(command)))
        print(
            f"first call after a kill at over a million rows: {statistics.median(times[1:]):.2f} s, "
            f"at most {max(times[1:]):.2f} (target {RESTART_SECONDS})"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        asyncio.run(restarted(sys.argv[2], [int(sys.argv[3])]))
    else:
        for name in sys.argv[1:] or ("cost", "restart", "kills"):
            globals()[name]()
