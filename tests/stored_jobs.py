"""The jobs whose folders and journals are in data/jobs_N. Add to them, but change none.

`python tests/stored_jobs.py FOLDER` adds what the folder lacks.
"""

import asyncio
import sys
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

from job_folders import DownError

import asyncdata as ad
from asyncdata._storage.output_folder import LocalFolder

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
    DOWN[:] = [True] * (name in ("jsonl", "parquet", "tar", "journal"))
    if name == "journal":
        CALLS[:] = ["jsonl"]
        await answers().ignore_errors().to_list()
    elif name == "crashed":  # After its first commit, before the part has its name.
        with mock.patch.object(LocalFolder, "move", side_effect=OSError), suppress(OSError):
            await write(KINDS[name])
    else:
        with suppress(DownError):
            await write(KINDS[name])


# Each folder's writer. The first three were stopped by an outage.
KINDS = {
    "jsonl": "jsonl",
    "parquet": "parquet",
    "tar": "tar",
    "finished": "jsonl",
    "finished_parquet": "parquet",
    "finished_tar": "tar",
    "journal": "jsonl",
    "crashed": "jsonl",
}

if __name__ == "__main__":
    for name in KINDS:
        if not (folder := Path(sys.argv[1], name)).exists():
            folder.mkdir(parents=True)
            with chdir(folder):
                asyncio.run(record(name))
