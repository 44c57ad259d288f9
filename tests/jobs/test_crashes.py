import asyncio
import errno
import inspect
from collections import Counter
from itertools import count

import pytest
from helpers import fail_on, leftovers, run_program, until
from job_folders import Service, inputs, lines, stored_lines
from killed_job import CONCURRENCY, calls_repeated, fails, run_with_kills

import asyncdata as ad
from asyncdata._storage.output_folder import LocalFolder, RemoteFolder

pytestmark = pytest.mark.one_loop

CHANGES = ("create", "replace", "remove", "store", "move")


class Steps:
    """Calls `hook` before and after each change to an output folder."""

    def __init__(self, monkeypatch):
        self.hook = lambda name, arguments: None
        for kind in (LocalFolder, RemoteFolder):
            for name in CHANGES:
                monkeypatch.setattr(kind, name, self._watched(name, getattr(kind, name)))

    def _watched(self, name, method):
        async def tell(name, arguments):
            if inspect.isawaitable(result := self.hook(name, arguments)):
                await result

        async def watched(folder, *arguments):
            await tell(f"before {name}", arguments)
            result = await method(folder, *arguments)
            await tell(f"after {name}", arguments)
            return result

        return watched


def job(url, options, folder, service):
    ds = ad.range(12).map(service.ask, concurrency=3, journal=folder / "journal")
    return ad.write_jsonl(
        ds.map(fail_on(2, 9)), f"{url}/out", errors=f"{url}/errors", part_bytes=13,
        storage_options=options,
    )  # fmt: skip


async def check_whole(url, options):
    assert await stored_lines(f"{url}/out", options) == [0, 1, 3, 4, 5, 6, 7, 8, 10, 11]
    assert [row["input"] for row in await stored_lines(f"{url}/errors", options)] == [2, 9]


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("output", "crashes"), [("local", 1), ("local", 2), ("s3", 1)], indirect=["output"]
)
async def test_a_crash_between_each_two_steps_loses_nothing(output, tmp_path, monkeypatch, crashes):
    steps = Steps(monkeypatch)
    for step in count():
        url, work, service = f"{output.url}/{step}", tmp_path / str(step), Service()
        crashed = 0
        for last in [step, step % 7][:crashes]:
            taken = count()

            def crash(name, arguments, taken=taken, last=last):
                if next(taken) >= last:  # As after a kill, nothing changes from then on.
                    raise OSError(errno.EIO, "crash")

            steps.hook = crash
            try:
                await job(url, output.options, work, service)
            except OSError:
                crashed += 1
        steps.hook = lambda name, arguments: None
        written = await job(url, output.options, work, service)
        await check_whole(url, output.options)
        assert (written.rows, written.errors) == (10, 2)
        assert set(service.answered.values()) == {1}
        assert not list(work.glob("journal/_log-*"))
        if not crashed:
            break
    assert step > 20
    assert not list(tmp_path.rglob("_staged-*"))


async def test_a_committed_part_that_was_damaged_before_its_move_is_an_error(tmp_path, monkeypatch):
    def crash(name, arguments):
        if name == "before move":
            raise OSError(errno.EIO, "crash")

    (steps := Steps(monkeypatch)).hook = crash
    with pytest.raises(OSError, match="crash"):
        await ad.write_jsonl(ad.range(3), tmp_path)
    steps.hook = lambda name, arguments: None
    next(tmp_path.rglob("_staged-*")).write_text("0\n1\n7\n")
    with pytest.raises(ad.DataLossError, match="_staged.* is damaged"):
        await ad.write_jsonl(ad.range(3), tmp_path)


@pytest.mark.parametrize(
    ("output", "ordered"), [("local", True), ("local", False), ("s3", False)], indirect=["output"]
)
async def test_real_kills(output, tmp_path, ordered):
    settings = {"rows": 3000, "ordered": ordered, "latency": 0.002, "part_bytes": 4000}
    settings |= {"url": output.url, "options": output.options, "work": str(tmp_path)}
    kills = await asyncio.to_thread(run_with_kills, settings, 8)
    rows = [row["id"] for row in await stored_lines(f"{output.url}/out", output.options)]
    errors = [row["input"] for row in await stored_lines(f"{output.url}/errors", output.options)]
    assert (rows if ordered else sorted(rows)) == [x for x in range(3000) if not fails(x)]
    assert sorted(errors) == list(filter(fails, range(3000)))
    assert kills > 3 and calls_repeated(settings) <= kills * CONCURRENCY


@pytest.mark.parametrize("full", ["part", "record", "journal"])
def test_a_full_disk_is_a_clear_error_and_the_next_run_goes_on(tmp_path, full):
    printed = run_program(
        """
        import asyncio, resource, signal, sys
        import asyncdata as ad

        folder, full = sys.argv[1:]
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        ds = ad.range(3000).map(str, concurrency=4, journal=f"{folder}/j" if full == "journal" else None)
        ds = ds.shuffle(2000, seed=0) if full == "record" else ds
        size = 1000 if full == "record" else 10**6
        for most in (5000, resource.RLIM_INFINITY):
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
            try:
                asyncio.run(ad.write_jsonl(ds, f"{folder}/out", errors=f"{folder}/e", part_bytes=size))
            except OSError as error:
                print(error, *getattr(error, "__notes__", ()))
        """,
        tmp_path,
        full,
    )
    assert "File too large" in printed
    assert {"part": "_staged", "record": "_commit", "journal": "in the journal"}[full] in printed
    assert sorted(map(int, lines(tmp_path / "out"))) == list(range(3000))
    assert not inputs(tmp_path / "e")
    assert not [*tmp_path.rglob("_staged-*"), *tmp_path.rglob("*.tmp")]


async def test_of_two_writers_of_one_name_one_fails(output):
    async def ask(x):
        calls[x] += 1
        if x == 20 and calls[x] == 1:
            await until(lambda: second and second[0].done())
        return x

    def write():
        ds = ad.range(60).map(ask)
        arguments = {"part_bytes": 20, "storage_options": output.options}
        return asyncio.ensure_future(ad.write_jsonl(ds, output.url, **arguments))

    calls, second = Counter(), []
    first = write()
    await until(lambda: calls[20])
    second.append(write())
    results = await asyncio.gather(first, *second, return_exceptions=True)
    loser = results.pop(output.kind == "local")
    assert isinstance(loser, ad.StateError) and "another writer named 'part'" in str(loser)
    assert results[0].rows == 60
    assert await stored_lines(output.url, output.options) == list(range(60))


@pytest.mark.timeout(300)
@pytest.mark.parametrize("output", ["s3"], indirect=True)
async def test_a_writer_that_stalls_at_any_step_doubles_nothing(output, tmp_path, monkeypatch):
    steps = Steps(monkeypatch)
    for step in count():
        url, taken, overtaken = f"{output.url}/{step}", count(), []

        async def stall(name, arguments, url=url, taken=taken, step=step, overtaken=overtaken):
            if next(taken) == step:
                overtaken.append(await job(url, output.options, tmp_path / f"b{step}", Service()))

        steps.hook = stall
        try:
            await job(url, output.options, tmp_path / f"a{step}", Service())
        except ad.StateError as error:
            assert "another writer" in str(error)
        await check_whole(url, output.options)
        if not overtaken:
            break
    assert step > 20


@pytest.mark.parametrize("after", [0, 0.002, 0.01, 0.03, 0.1])
async def test_a_cancelled_writer_leaves_nothing_running_and_goes_on(tmp_path, after):
    async def ask(x):
        await asyncio.sleep(0.001)
        return x

    def write():
        ds = ad.range(400).map(ask, concurrency=2, journal=tmp_path / "journal")
        return ad.write_jsonl(ds, tmp_path / "out", part_bytes=100, progress=True)

    before = leftovers(), asyncio.all_tasks()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(write(), after)
    assert (leftovers(), asyncio.all_tasks()) == before
    await write()
    assert lines(tmp_path / "out") == list(range(400))
