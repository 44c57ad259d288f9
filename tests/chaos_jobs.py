"""Seeded jobs: a random pipeline, a service that can be down, and a writer.

`python chaos_jobs.py SEED FOLDER RUN CALLS` runs one, and kills it soon after that many calls.
"""

import asyncio
import os
import random
import re
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

from chaos_pipelines import Pipeline
from job_folders import DownError, lines

import asyncdata as ad

CONCURRENCY = 4


class Job:
    """Row `n` is the pipeline's n-th element. Some always fail, and the writer refuses some."""

    def __init__(self, seed, folder):
        self.folder, self.pipeline = folder, Pipeline(seed, folder)
        rng = random.Random(f"job {seed}")
        self.kind = rng.choice(["jsonl", "parquet", "webdataset"])
        self.records_errors, self.has_journal = rng.random() < 0.7, rng.random() < 0.6
        free = not self.pipeline.ends_in_rollout
        self.in_order = not free or rng.random() < 0.6
        self.after = rng.choice([None, "prefetch", "background", *["shuffle", "batch"] * free])
        self.compression = rng.choice([None, None, "gzip", "zstd"])
        self.answered, self.failed_in_outage = Counter(), set()

    def always_fails(self, n):
        return self.records_errors and n % 13 == 4

    def is_refused(self, n):
        return self.records_errors and n % 17 == 6

    def values(self, wild=None):
        return self.pipeline.build(wild).ignore_errors()

    async def write(self, wild, on_call=lambda: None):
        """`on_call` may raise `DownError`."""

        async def ask(row):
            n = _number(row)
            try:
                on_call()
            except DownError:
                self.failed_in_outage.add(n)
                raise
            await asyncio.sleep(wild.choice([0, 0, 0.002]))
            if self.always_fails(n):
                raise ValueError(n)
            self.answered[n] += 1
            value = str(row["value"])
            value = value.encode() if self.kind == "webdataset" else value
            return {"__key__": row["key"], "value": 1j if self.is_refused(n) else value}

        rows = self.values(wild).enumerate().map(_keyed, pure=True)
        ds = rows.map(
            ask,
            concurrency=wild.randint(1, CONCURRENCY),
            deterministic=self.in_order,
            journal=self.folder / "answers" if self.has_journal else None,
        )
        ds = {
            None: lambda: ds,
            "prefetch": lambda: ds.prefetch(5),
            "background": lambda: ds.background(),
            "shuffle": lambda: ds.shuffle(5, seed=0),
            "batch": lambda: ds.batch(3, collate=list).unbatch(),
        }[self.after]()
        arguments = {}
        if self.kind == "parquet":
            import pyarrow as pa

            arguments["schema"] = pa.schema({"__key__": pa.string(), "value": pa.string()})
        return await getattr(ad, f"write_{self.kind}")(
            ds,
            self.folder / "out",
            errors=self.folder / "errors" if self.records_errors else None,
            max_consecutive_errors=30,
            part_bytes=wild.choice([200, 5000, 10**6]),
            part_seconds=wild.choice([0.005, 60]),
            compression=self.compression,
            allow_changes=True,  # Each run computes the pipeline in its own way.
            **arguments,
        )

    async def rows(self):
        """The output, as pairs of a number and a value."""
        parts = sorted(self.folder.glob("out/part-*"))
        rows = await getattr(ad, f"read_{self.kind}")(parts).to_list() if parts else []
        return [(_number(row["__key__"]), int(row["value"])) for row in rows]

    def errors(self):
        return [_number(row["input"]) for row in lines(self.folder / "errors")]


def _keyed(pair):
    return {"key": f"row{pair[0]}", "value": int(pair[1])}


def _number(holding_a_key):
    return int(re.search(r"row(\d+)", str(holding_a_key))[1])


def _run_until_killed(seed, folder, run, calls):
    wild, made = random.Random(f"{seed} {run}"), []

    def on_call():
        made.append(None)
        if len(made) == int(calls):
            killer = threading.Timer(wild.random() * 0.01, os.kill, (os.getpid(), signal.SIGKILL))
            killer.start()

    asyncio.run(Job(int(seed), Path(folder)).write(wild, on_call))


if __name__ == "__main__":
    _run_until_killed(*sys.argv[1:])
