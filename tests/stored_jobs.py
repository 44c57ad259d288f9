"""The jobs whose folders and journals are in data/jobs_N. Add to them, but change none.

`python tests/stored_jobs.py FOLDER` adds what the folder lacks.
"""

import asyncio
import sys
from contextlib import chdir, suppress
from pathlib import Path

from job_folders import DownError

import asyncdata as ad

DOWN = []
CALLS = []


async def ask(x):
    CALLS.append(x)
    if x == 2 or (DOWN and 12 <= x < 18):
        raise DownError(x)
    return {"__key__": str(x), "txt": b"x"} if CALLS[0] == "tar" else {"id": x}


def answers():
    return ad.range(30).map(ask, concurrency=4, journal="journal")


async def write(kind):
    """In the current folder."""
    CALLS[:] = [kind]
    writer = {"jsonl": ad.write_jsonl, "parquet": ad.write_parquet, "tar": ad.write_webdataset}[
        kind
    ]
    size = {"jsonl": 60, "parquet": 10**6, "tar": 10**6}[kind]
    return await writer(
        answers(), "out", errors="errors", max_consecutive_errors=4, part_bytes=size
    )


async def record(name):
    DOWN[:] = [True] * (name != "finished")
    if name == "journal":
        CALLS[:] = ["jsonl"]
        await answers().ignore_errors().to_list()
    else:
        with suppress(DownError):
            await write("jsonl" if name == "finished" else name)


NAMES = ("jsonl", "parquet", "tar", "finished", "journal")

if __name__ == "__main__":
    for name in NAMES:
        if not (folder := Path(sys.argv[1], name)).exists():
            folder.mkdir(parents=True)
            with chdir(folder):
                asyncio.run(record(name))
