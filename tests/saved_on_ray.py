"""Saving and restoring `distribute`. Run by test_ray.py, in a process of its own, on a real Ray."""

import asyncio
import contextlib
import itertools
import os
import pickle
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
from collections import Counter

import cloudpickle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import outcomes, take, until
from ray_on_loopback import loopback_only
from store_fixtures import KEYS, s3  # noqa: F401

import asyncdata as ad

pytestmark = [pytest.mark.one_loop, pytest.mark.timeout(300)]

ROWS = 2400


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with loopback_only():
        import ray

        cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers cannot import it.
        ray.init(num_cpus=2, object_store_memory=200_000_000, include_dashboard=False)
        try:
            yield
        finally:
            ray.shutdown()


@pytest.fixture
def prompts(tmp_path):
    (folder := tmp_path / "prompts").mkdir()
    for number, start in enumerate(range(0, ROWS, 200)):
        rows = pa.table({"id": range(start, start + 200)})
        pq.write_table(rows, folder / f"{number:02}.parquet", row_group_size=64)
    return folder


def answers(prompts):
    async def ask(row):
        await asyncio.sleep(0.002 + row["id"] * 7919 % 13 / 500)
        return row["id"], os.getpid()

    return ad.read_parquet(prompts).map(ask, concurrency=8, deterministic=False)


def slowly(ds, **options):
    def wait(x):
        time.sleep(0.001)
        return x

    return ds.map(wait, **options)


def kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


async def in_runs(make, workers, each, sharding="dynamic", drain=False):
    """What each run gave, and the states between them. Each builds its dataset anew."""
    runs, states = [], [None]
    for count in workers[:-1]:
        async with ad.distribute(make(), count, sharding=sharding).open(states[-1]) as it:
            runs.append(await take(it, each))
            states.append(pickle.loads(pickle.dumps(await it.state_dict(drain))))
    async with ad.distribute(make(), workers[-1], sharding=sharding).open(states[-1]) as it:
        runs.append(await outcomes(it))
    return runs, states[1:]


def joined(runs):
    return sorted(x for run in runs for x in run)


@pytest.mark.parametrize("drain", [False, True])
@pytest.mark.parametrize("sharding", ["dynamic", "static"])
async def test_unordered_calls_arrive_once_on_any_number_of_workers(prompts, sharding, drain):
    runs, states = await in_runs(lambda: answers(prompts), [2, 2, 3, 1], 300, sharding, drain)
    assert [x for x, _ in joined(runs)] == list(range(ROWS))
    assert max(len(state["payload"]) for state in states) < 50_000


async def test_added_workers_get_work(tmp_path):
    def make(workers):
        def wait_for_all(x):
            (tmp_path / f"{workers}-{os.getpid()}").touch()
            while len(list(tmp_path.glob(f"{workers}-*"))) < workers:
                time.sleep(0.01)
            return x

        return ad.distribute(slowly(ad.range(3000)).map(wait_for_all), workers)

    async with make(1).open() as it:
        head, state = await take(it, 10), await it.state_dict()
    assert sorted(head + await outcomes(make(3).open(state))) == list(range(3000))


@pytest.mark.parametrize(("workers", "copies"), [([2, 1], 2), ([1, 1, 2], 2)])
async def test_without_sharding_every_copy_that_has_begun_is_finished(workers, copies):
    runs, _ = await in_runs(lambda: slowly(ad.range(600)), workers, 100, "off")
    assert Counter(joined(runs)) == dict.fromkeys(range(600), copies)


PLANS = {
    "unseeded": (lambda: slowly(ad.range(2000).global_shuffle()), 1),
    "pure": (lambda: slowly(ad.range(2000).shuffle(50), pure=True).shuffle(30), 1),
    "stream": (lambda: slowly(ad.from_iterable(range(2000))), 1),
    "passes": (lambda: slowly(ad.range(2000), pure=True).shuffle(100).repeat(2), 2),
    "cache": (lambda: slowly(ad.range(2000)).cache().repeat(2), 2),
    "batches": (lambda: slowly(ad.range(2000)).batch(7).map(list).unbatch().map(int), 1),
    "inner": (
        lambda: ad.range(20).interleave(lambda at: slowly(ad.range(at * 100, at * 100 + 100)), 2),
        1,
    ),
}


@pytest.mark.parametrize("name", PLANS)
async def test_other_plans(name):
    make, copies = PLANS[name]
    runs, _ = await in_runs(make, [2, 3, 1], 600 * copies)
    assert Counter(joined(runs)) == dict.fromkeys(range(2000), copies)


async def test_a_pure_plan_saves_positions():
    def make():
        return ad.range(3000).map(lambda x: (x, bytes(50_000)), pure=True)

    seen, state = [], None
    for workers, count in ((2, 700), (1, 700), (2, None)):
        # The prefetch gives back several chunks.
        async with ad.distribute(make(), workers).prefetch(300).open(state) as it:
            seen += [x for x, _ in await outcomes(it, count)]
            if count:
                await until(lambda: it.stats().stages[0].elements >= 900)
                state = await it.state_dict()
                assert len(state["payload"]) < 50_000
    assert sorted(seen) == list(range(3000))


def with_large_state():
    def pad(x):
        time.sleep(0.001)
        return x, os.getpid(), os.urandom(20_000)

    ds = ad.range(2000).map(pad, concurrency=2, deterministic=False).shuffle(100)
    return ds.map(lambda row: row[:2])


async def test_a_large_state_is_fetched_for_the_save():
    runs, _ = await in_runs(with_large_state, [2, 1], 500)
    assert [x for x, _ in joined(runs)] == list(range(2000))


async def test_shards_take_turns_on_fewer_workers(monkeypatch):
    monkeypatch.setattr("asyncdata._service.ray.driver._TURN", 0.2)
    ds = slowly(ad.range(10**9))
    async with ad.distribute(ds, 2, sharding="static").open() as it:
        seen, state = await take(it, 10), await it.state_dict()
    async with ad.distribute(ds, 1, sharding="static").open(state) as it:
        while min(sum(x % 2 == rest for x in seen) for rest in (0, 1)) < 1500:
            seen += await take(it, 100)
    for rest in (0, 1):
        shard = [x for x in seen if x % 2 == rest]
        assert shard == list(range(rest, 2 * len(shard), 2))


async def test_killed_workers_and_saves_lose_nothing_of_unordered_calls(prompts):
    seen, state = [], None
    for workers in (2, 3):
        async with ad.distribute(answers(prompts), workers).open(state) as it:
            for drain in (True, False):
                seen += await take(it, 300)
                kill(seen[-1][1])
                state = await it.state_dict(drain)
    seen += await outcomes(ad.distribute(answers(prompts), 1).open(state))
    assert sorted(x for x, _ in seen) == list(range(ROWS))


async def test_errors_arrive_once_with_their_inputs():
    failed = []

    def make():
        return slowly(ad.range(1000)).map(lambda x: x + 0 // (x % 9))

    seen, state = [], None
    for workers, count in ((2, 300), (1, 300), (3, None)):
        ds = ad.distribute(make(), workers).ignore_errors(on_error=lambda _, x: failed.append(x))
        async with ds.open(state) as it:
            seen += await outcomes(it, count)
            state, reported = await it.state_dict(), len(failed)
        del failed[reported:]  # It has read on since the save.
    assert sorted(failed) == list(range(0, 1000, 9))
    assert sorted(seen + failed) == list(range(1000))


async def test_a_worker_that_cannot_be_saved_says_why():
    def make(x):
        return x, threading.Lock()

    ds = slowly(ad.range(10**6)).map(make).shuffle(10).map(lambda pair: pair[0])
    async with ad.distribute(ds, 1).open() as it:
        await take(it, 10)
        with pytest.raises(ad.StateError, match="in a worker: cannot pickle what the pipeline"):
            await it.state_dict()
        assert len(await take(it, 500)) == 500


async def test_a_state_has_no_credential_and_notices_other_files(s3, prompts):  # noqa: F811
    for file in prompts.iterdir():
        s3(f"prompts/{file.name}", file.read_bytes())
    endpoint = f"http://127.0.0.1:{s3.port}"
    options = {**KEYS, "endpoint": endpoint, "allow_http": True}
    signed = [f"{endpoint}/bucket/prompts/{f.name}?token=dummy-signed" for f in prompts.iterdir()]
    for paths in (signed, "s3://bucket/prompts"):

        def make(paths=paths):
            rows = ad.read_parquet(paths, storage_options=None if paths is signed else options)
            return slowly(rows.map(lambda row: row["id"]))

        runs, (state,) = await in_runs(make, [1, 2], 300)
        assert joined(runs) == list(range(ROWS))
        assert b"dummy-" not in pickle.dumps(state) and b"ActorHandle" not in pickle.dumps(state)
    s3("prompts/00a.parquet", (prompts / "00.parquet").read_bytes())
    seen = await outcomes(ad.distribute(make(), 2).open(state))
    assert seen.count("StateError") == 2
    numbers = runs[0] + [x for x in seen if x != "StateError"]
    assert len(numbers) == len(set(numbers))


# Writers.


def ids_in(folder):
    return sorted(row["id"] for row in ad.read_jsonl(folder))


def errors_in(folder):
    return list(ad.read_jsonl(folder)) if list(folder.glob("*.jsonl")) else []


def labels(prompts, down, every=50):
    """The service fails on each `every`-th row. While the file `down` exists, it fails on all."""

    async def label(row):
        await asyncio.sleep(0.002 + row["id"] * 7919 % 13 / 500)
        if os.path.exists(down):
            raise ConnectionError("the service is down")
        if every and row["id"] % every == every - 1:
            raise ValueError("a bad row")
        return {"id": row["id"], "pid": os.getpid()}

    return ad.read_parquet(prompts).map(label, concurrency=8, deterministic=False)


def calling_at(counts, action):
    """For a `map` after `distribute`."""
    seen = itertools.count(1)

    async def watch(row):
        if next(seen) in counts:
            action(row)
        return row

    return watch


def check_job(tmp_path, every=50):
    bad = list(range(every - 1, ROWS, every)) if every else []
    errors = errors_in(tmp_path / "errors")
    assert sorted(row["input"]["id"] for row in errors) == bad
    assert {(e["stage"], e["error"]) for e in errors} <= {("map(label)", "ValueError: a bad row")}
    assert ids_in(tmp_path / "out") == sorted(set(range(ROWS)) - set(bad))


@pytest.mark.parametrize("sharding", ["dynamic", "static"])
async def test_a_writer_records_each_error_once_though_workers_are_killed(
    prompts, tmp_path, sharding
):
    ds = ad.distribute(labels(prompts, tmp_path / "down", 5), 2, sharding=sharding)
    ds = ds.map(calling_at({200, 700, 1200}, lambda row: kill(row["pid"])))
    await ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors", part_seconds=0.2)
    check_job(tmp_path, 5)


@pytest.mark.parametrize(
    ("sharding", "most", "records"),
    [("dynamic", 100, True), ("static", 100, True), ("dynamic", 1, False)],
)
async def test_after_an_outage_the_next_run_does_those_rows(
    prompts, tmp_path, sharding, most, records
):
    down = tmp_path / "down"

    def job(workers, counts):
        ds = ad.distribute(labels(prompts, down, None), workers, sharding=sharding)
        ds = ds.map(calling_at(counts, lambda _: down.touch()))
        errors = tmp_path / "errors" if records else None
        return ad.write_jsonl(ds, tmp_path / "out", errors=errors, max_consecutive_errors=most)

    for workers, counts in ((2, {500}), (1, set())):  # It is still down in the second run.
        with pytest.raises(ConnectionError, match="the service is down"):
            await job(workers, counts)
        assert 500 <= len(ids_in(tmp_path / "out")) < ROWS
    down.unlink()
    written = await job(3, set())
    assert (written.rows, written.errors) == (ROWS, 0)
    check_job(tmp_path, None)


async def test_failures_at_the_end_of_a_share_are_recorded_or_made_again(tmp_path):
    down = tmp_path / "down"

    def label(x):
        if x >= 90 and os.path.exists(down):
            raise ConnectionError("the service is down")
        return {"id": x}

    def job(folder, most):
        ds = ad.distribute(ad.range(100).map(label), 2, sharding="static")
        errors = tmp_path / f"{folder}-errors"
        return ad.write_jsonl(ds, tmp_path / folder, errors=errors, max_consecutive_errors=most)

    down.touch()
    written = await job("recorded", 11)
    assert (written.rows, written.errors) == (90, 10)
    with pytest.raises(ConnectionError):
        await job("again", 5)
    down.unlink()
    await job("again", 5)
    failed = [row["input"] for row in errors_in(tmp_path / "again-errors")]
    assert sorted(ids_in(tmp_path / "again") + failed) == list(range(100))
    assert len(failed) < 5


async def test_a_source_that_is_cut_short_ends_the_job_and_the_next_run_reads_on(tmp_path):
    down = tmp_path / "down"

    def rows(file):
        for x in range(file * 100, file * 100 + 100):
            if x == 350 and os.path.exists(down):
                raise ConnectionError("the store is down")
            yield {"id": x}

    def job(workers):
        ds = ad.distribute(ad.range(8).flat_map(rows), workers)
        return ad.write_jsonl(ds, tmp_path / "out", errors=tmp_path / "errors")

    down.touch()
    with pytest.raises(ConnectionError, match="the store is down"):
        await job(2)
    assert 349 in ids_in(tmp_path / "out")
    down.unlink()
    assert (await job(1)).errors == 0
    assert ids_in(tmp_path / "out") == list(range(800))


async def test_a_job_notices_changes_inside_distribute(prompts, tmp_path):
    def first(row):
        return row

    def second(row):
        return dict(row)

    def job(fn, **options):
        ds = ad.distribute(ad.read_parquet(prompts).map(fn), 1)
        return ad.write_jsonl(ds, tmp_path / "out", **options)

    await job(first)
    assert (await job(second, allow_changes=True)).rows == ROWS
    second.__name__ = "first"
    with pytest.raises(ad.StateError, match="has changed"):
        await job(second)
    pq.write_table(pa.table({"id": [0]}), prompts / "00.parquet")
    with pytest.raises(ad.StateError, match="the files of read_parquet have changed"):
        await job(first)


JOB = """
    import asyncio, sys
    import asyncdata as ad

    async def label(row):
        await asyncio.sleep(0.01 + row["id"] * 7919 % 13 / 200)
        if row["id"] % 50 == 49:
            raise ValueError("a bad row")
        return row

    folder, workers = sys.argv[1], int(sys.argv[2])
    ds = ad.read_parquet(f"{folder}/prompts").map(label, concurrency=8, deterministic=False)
    ds = ad.distribute(ds, workers)
    asyncio.run(ad.write_jsonl(ds, f"{folder}/out", errors=f"{folder}/errors", part_seconds=0.1))
"""


def test_a_killed_job_goes_on_in_a_new_process_and_on_a_new_cluster(prompts, tmp_path):
    import ray

    def start(workers, address):
        command = [sys.executable, "-c", textwrap.dedent(JOB), tmp_path, str(workers)]
        return subprocess.Popen(command, env={**os.environ, "RAY_ADDRESS": address})

    def parts():
        return len(list(tmp_path.glob("out/*.jsonl")))

    delays = random.Random(0)
    for workers in (2, 3, 1, 2):
        before = parts()
        with start(workers, ray.get_runtime_context().gcs_address) as job:
            try:
                while parts() < before + 2 and job.poll() is None:
                    time.sleep(0.01)
                time.sleep(delays.uniform(0, 0.2))
            finally:
                job.kill()
        assert job.returncode == -signal.SIGKILL
    with start(3, "local") as job:
        assert job.wait() == 0
    check_job(tmp_path)
