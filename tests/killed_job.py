"""A job for tests and benchmarks to kill: `python killed_job.py SETTINGS`, with SETTINGS as JSON.

Each call appends its input to the file `calls`. One input in 97 fails.
"""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import asyncdata as ad

CONCURRENCY = 16


def fails(x):
    return x % 97 == 13


async def job(settings):
    calls = [os.open(Path(settings["work"], "calls"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)]

    async def ask(x):
        os.write(calls[0], b"%d\n" % x)
        await asyncio.sleep(random.random() * 2 * settings["latency"])
        if fails(x):
            raise ValueError(x)
        return {"id": x}

    ds = ad.range(settings["rows"]).map(
        ask,
        concurrency=CONCURRENCY,
        deterministic=settings["ordered"],
        journal=Path(settings["work"], "journal"),
    )
    print(flush=True)
    await ad.write_jsonl(
        ds,
        f"{settings['url']}/out",
        errors=f"{settings['url']}/errors",
        part_bytes=settings["part_bytes"],
        storage_options=settings["options"],
    )


def run_with_kills(settings, kills, seed=0):
    """Kills each run at a random moment, and lets the last one end. It returns the kills made."""
    generator, calls = random.Random(seed), Path(settings["work"], "calls")
    command = [sys.executable, __file__, json.dumps(settings)]
    for made in range(kills):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            if generator.random() < 0.8:  # Otherwise it is killed while it starts.
                share = len(str(settings["rows"])) * settings["rows"] // kills
                goal = (calls.stat().st_size if calls.exists() else 0) + generator.random() * share
                while process.poll() is None and calls.stat().st_size <= goal:
                    time.sleep(0.001)
            time.sleep(generator.random() * 0.03)
            process.kill()
            if process.wait() != -signal.SIGKILL:
                assert process.returncode == 0
                return made
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return kills


def calls_repeated(settings):
    """Of those that succeed. A failure is not kept."""
    calls = [
        x for x in map(int, Path(settings["work"], "calls").read_text().split()) if not fails(x)
    ]
    return len(calls) - len(set(calls))


if __name__ == "__main__":
    asyncio.run(job(json.loads(sys.argv[1])))
