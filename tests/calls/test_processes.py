import asyncio
import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
from helpers import LAZY, children, leftovers, outcomes, resumed, stage_named, turns, until

import asyncdata as ad
from asyncdata._calls.profile import CallProfile

pytestmark = pytest.mark.one_loop


def in_processes(ds, fn, concurrency=2, **arguments):
    return ds.map(fn, concurrency=concurrency, executor="process", **arguments)


@pytest.mark.parametrize("concurrency", [None, 2])
async def test_a_closure_runs_elsewhere_in_order_and_nothing_is_left(concurrency):
    offset, descriptors = 5, len(os.listdir("/proc/self/fd"))
    ds = in_processes(ad.range(2000), lambda x: (x + offset, os.getpid()), concurrency).repeat(2)
    values, pids = zip(*await ds.to_list(), strict=True)
    assert list(values) == [*range(5, 2005)] * 2
    assert os.getpid() not in pids and len(set(pids)) <= (concurrency or 1)
    assert not leftovers() and len(os.listdir("/proc/self/fd")) == descriptors


async def test_arrays_come_back_writable_whatever_their_size():
    def make(size):
        return {"fixed": np.frombuffer(bytes(size), np.uint8), "turned": np.ones((3, size)).T[::2]}

    sizes = [0, 10, 100_000, 4_000_000, 10]
    for size, made in zip(
        sizes, await in_processes(ad.from_items(sizes), make).to_list(), strict=True
    ):
        assert made["fixed"].shape == (size,) and made["turned"].sum() == 3 * ((size + 1) // 2)
        assert made["fixed"].flags.writeable and made["turned"].flags.writeable


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (100, 200)])
@pytest.mark.parametrize("beside", [None, lambda: "needs cloudpickle"], ids=["plain", "closure"])
async def test_arrays_keep_their_dtype_and_layout(shape, beside):
    def make(_):
        numbers = np.arange(np.prod(shape)).reshape(shape)
        kinds = [*"?bBhiqLefdgFD", ">i4", "M8[s]", "U3", "O", "i2,f4"]
        arrays = [numbers.astype(kind) for kind in kinds]
        arrays += [numbers.astype(np.dtype("f4", metadata={"unit": "m"})), numbers.T]
        return [*arrays, np.ma.masked_equal(numbers, 1)], beside

    got, _ = await in_processes(ad.range(1), make).first()
    for there, here in zip(got, make(0)[0], strict=True):
        assert type(there) is type(here) and there.tolist() == here.tolist()
        assert there.dtype == here.dtype
        # Older NumPy unpickles a datetime's lack of metadata as {}.
        assert (there.dtype.metadata or None) == here.dtype.metadata
        assert there.flags.f_contiguous == here.flags.f_contiguous and there.flags.writeable


@pytest.mark.parametrize(
    "arrange",
    [
        lambda a: {"x": a, "twice": a, "other": a.astype(">i8")},
        lambda a: {"x": a.repeat(2)[::2], "other": a.astype("U8")},
        lambda a: {"x": a, "other": [a]},
        lambda a: {"x": a, "other": np.ma.masked_less(a, 0)},
    ],
    ids=["twice", "strided", "in a list", "subclass"],
)
async def test_an_array_that_stays_out_of_its_batch_is_not_overwritten(arrange):
    ds = in_processes(ad.range(300), lambda x: arrange(np.full(4096, x))).batch(100)
    batches = await ds.to_list()
    for key in ("x", "other"):
        firsts = [int(np.ravel(row)[0]) for batch in batches for row in batch[key]]
        assert firsts == list(range(300))


async def test_large_arrays_go_straight_from_a_worker_to_their_batch(monkeypatch):
    monkeypatch.setattr("asyncdata._ops.batch.call_on_thread", None)  # It would stack them.
    ds = in_processes(ad.range(64), lambda x: {"x": np.full(50_000, x), "label": x}).batch(32)
    assert [batch["x"][-1, -1] for batch in await ds.to_list()] == [31, 63]


ARRAYS = {
    "large": lambda x: np.full((100, 70), x, "f4"),
    "small": lambda x: np.full(3, x, "u1"),
    "no dimensions": lambda x: np.array(x, "c16"),
    "empty": lambda x: np.empty((0, x)),
    "read-only": lambda x: np.frombuffer(bytes([x]) * 20_000, "?" if x < 2 else "i1"),
    "column order": lambda x: np.asfortranarray(np.arange(x, x + 6000).reshape(60, 100)),
    "big-endian": lambda x: np.full(9000, x, ">i4"),
    "times": lambda x: np.full(9000, x, "M8[s]"),
    "uneven": lambda x: np.full(5000 + 3000 * (x % 5), x, "f2" if x % 7 else "i8"),
}


@pytest.mark.parametrize("kind", ARRAYS)
async def test_a_lone_array_comes_back_as_it_was_and_keeps_its_values(kind):
    make = ARRAYS[kind]
    arrays = await in_processes(ad.range(120), make).to_list()
    assert len(arrays) == 120
    for x, array in enumerate(arrays):
        np.testing.assert_array_equal(array, make(x), strict=True)
        assert array.flags.writeable and array.flags.aligned


async def test_lone_arrays_fill_their_batch_unless_their_dtypes_differ():
    def make(x):
        return np.full(9000, x + 0.5, "f8" if x % 19 == 5 else "f4")

    for at, batch in enumerate(await in_processes(ad.range(400), make).batch(8).to_list()):
        expected = np.stack([make(x) for x in range(8 * at, 8 * at + 8)])
        np.testing.assert_array_equal(batch, expected, strict=True)


def disguising_interrupts(mark):
    def hang(*_):
        try:
            mark.touch()
            time.sleep(60)
        except BaseException:
            raise ImportError("as NumPy's import does") from None

    return hang


async def test_a_close_that_interrupts_a_workers_start_is_no_error(tmp_path):
    ds = in_processes(ad.range(1), max, 1, resource=disguising_interrupts(tmp_path / "in"))
    async with ds.open() as it:
        reading = asyncio.ensure_future(anext(it, None))
        await until((tmp_path / "in").exists)
    assert await reading is None and not leftovers()


async def test_a_timeout_stays_one_when_the_call_disguises_it(tmp_path):
    ds = in_processes(ad.range(1), disguising_interrupts(tmp_path / "in"), 1, timeout=0.3)
    with pytest.raises(TimeoutError):
        await ds.first()


async def test_a_worker_inherits_no_descriptor_and_runs_one_blas_thread(monkeypatch):
    def look(_):
        return len(os.listdir("/proc/self/fd")), os.environ["OPENBLAS_NUM_THREADS"]

    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            os.set_inheritable(stack.enter_context(open(__file__)).fileno(), True)
        descriptors, threads = await in_processes(ad.range(1), look).first()
    assert descriptors < 12 and threads == "1"


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_resource_is_entered_and_left_once_in_each_worker(tmp_path, is_async):
    @contextlib.contextmanager
    def sync_resource():
        (tmp_path / f"{os.getpid()}").touch(exist_ok=False)
        yield threading.Lock()
        (tmp_path / f"{os.getpid()}").write_text("left")

    @contextlib.asynccontextmanager
    async def async_resource():
        with sync_resource() as lock:
            yield lock

    resource = async_resource if is_async else sync_resource
    ds = in_processes(ad.range(50), lambda _, lock: lock.locked() or os.getpid(), resource=resource)
    pids = set(await ds.repeat(2).to_list())
    files = {int(file.name): file.read_text() for file in tmp_path.iterdir()}
    assert pids <= files.keys() and len(files) <= 2 and set(files.values()) == {"left"}


async def test_an_error_keeps_its_type_message_traceback_and_stage():
    class OddError(Exception):
        def __init__(self, a, b, c):
            super().__init__(f"{a}-{b}-{c}")

    def breaks_here(x):
        raise OddError(1, 2, threading.Lock().locked())

    with pytest.raises(OddError, match="1-2-False") as raised:
        await in_processes(ad.range(1), breaks_here, name="decode").first()
    text = "".join(traceback.format_exception(raised.value))
    assert "in breaks_here" in text and "in stage decode, at element 0" in text


async def test_what_cannot_be_pickled_is_an_error_in_its_place():
    lock = threading.Lock()
    ds = in_processes(ad.from_items([1, lock, 2, 3]), lambda x: threading.Lock() if x == 2 else x)
    assert await outcomes(ds) == [1, "TypeError", "TypeError", 3]
    with pytest.raises(TypeError, match="pickling fn.*resource="):
        await in_processes(ad.range(1), lambda _: lock).first()


@pytest.mark.parametrize("concurrency", [None, 2])
async def test_a_killed_worker_costs_one_element_and_a_retry_covers_it(tmp_path, concurrency):
    def die_once(x):
        if x == 150 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    got = await outcomes(in_processes(ad.range(300), die_once, concurrency))
    assert got == [*range(150), "WorkerDiedError", *range(151, 300)]
    (tmp_path / "died").unlink()
    retried = in_processes(ad.range(300), die_once, concurrency, retry=ad.Retry(2, backoff=0))
    assert await retried.to_list() == list(range(300))
    assert not leftovers()


async def test_a_retry_repeats_no_other_call(tmp_path):
    def flaky(x):
        with open(tmp_path / "log", "a") as log:
            print(x, file=log)
        if x in (20, 150) and (tmp_path / "log").read_text().split().count(str(x)) == 1:
            raise OSError
        return x

    for concurrency in (None, 2):
        ds = in_processes(ad.range(300), flaky, concurrency, retry=ad.Retry(2, backoff=0))
        assert await ds.to_list() == list(range(300))
        assert len((tmp_path / "log").read_text().split()) == 302
        (tmp_path / "log").unlink()


async def test_a_timeout_ends_the_worker():
    ds = in_processes(ad.range(3), lambda x: time.sleep(60 * (x == 1)) or x, None, timeout=0.3)
    assert await outcomes(ds) == [0, "TimeoutError", 2]
    assert not leftovers()


async def test_results_before_a_stuck_call_arrive_and_closing_interrupts_it(tmp_path):
    def stuck_at_200(x):
        if x == 200:
            try:
                (tmp_path / "state").write_text("stuck")
                time.sleep(60)
            finally:
                (tmp_path / "state").write_text("cleaned up")
        return x

    async with in_processes(ad.range(300), stuck_at_200, 1).open() as it:
        assert await outcomes(it, 200) == list(range(200))
        await until((tmp_path / "state").exists)
    assert (tmp_path / "state").read_text() == "cleaned up"
    assert not leftovers()


@pytest.mark.parametrize("drain", [True, False])
async def test_saving_and_restoring(drain):
    def make():
        ds = ad.range(500).filter(lambda x: x % 5, executor="process")
        return ds.random_map(
            lambda x, rng: x + rng.random(), seed=0, concurrency=2, executor="process"
        )

    assert await resumed(make, [150], drain) == await make().to_list()


TABLE = {"offset": 0}


def looks_up(x):
    return x + TABLE["offset"] * (x > 200)


@pytest.mark.parametrize("changed_here", [False, True])
async def test_a_gil_bound_function_moves_only_if_it_gives_the_same_there(
    monkeypatch, changed_here
):
    def slow(x):
        time.sleep(0.001)
        return looks_up(x)

    monkeypatch.setitem(TABLE, "offset", int(changed_here))
    async with ad.range(300).map(slow, concurrency=2, pure=True).open() as it:
        it._session.run.place.slot(CallProfile).gil_bound = True
        assert await outcomes(it) == list(map(looks_up, range(300)))
        assert stage_named(it, "map").executor == ("thread" if changed_here else "process")


SCRIPT = """
import os, time
import asyncdata as ad

def work(x):
    print(os.getpid(), flush=True)
    time.sleep(60)

list(ad.range(9).map(work, concurrency=2, executor="process"))
"""


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
async def test_workers_of_an_unguarded_script_end_with_it(tmp_path, ending):
    (tmp_path / "train.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, tmp_path / "train.py"], **pipes) as parent:
        pids = [int(parent.stdout.readline()) for _ in range(2)]
        parent.send_signal(ending)
        _, errors = await asyncio.to_thread(parent.communicate)
    await until(lambda: not any(map(is_running, pids)))
    assert errors.count("Traceback") == (ending == signal.SIGINT)
    assert not children()


async def test_large_results_need_no_dev_shm_and_a_lack_of_room_is_a_clear_error():
    def large(limit):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        return np.ones(max(32 << 20, (48 << 20) - limit), np.uint8)  # More than it has room for.

    async with in_processes(
        ad.from_items([64 << 20] * 5 + [1 << 20, 64 << 20]), large
    ).open() as it:
        for _ in range(5):
            assert (await anext(it)).sum() == 32 << 20
        for pid in children():
            held = [os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir()]
            assert "/dev/shm" not in "".join([Path(f"/proc/{pid}/maps").read_text(), *held])
        with pytest.raises(OSError, match="no room in shared memory"):
            await anext(it)
        assert (await anext(it)).sum() == 32 << 20


async def test_returning_an_instance_leaves_its_class_as_it_was():
    seen = []

    class Record:
        def note(self):
            seen.append(self)

    record = await in_processes(ad.range(1), lambda _: Record()).first()
    record.note()
    assert type(record) is Record and seen == [record]


def test_a_timeout_leaves_out_what_unpickling_an_element_takes():
    class SlowToImport:
        def __reduce__(self):
            return time.sleep, (2,)

    assert list(ad.from_items([SlowToImport()]).map(str, executor="process", timeout=1)) == ["None"]


async def test_a_worker_that_is_stuck_unpickling_is_ended(monkeypatch):
    class Stuck:
        def __reduce__(self):
            return time.sleep, (1000,)

    monkeypatch.setattr("asyncdata._calls.processes.function._TIME_TO_UNPICKLE", 1.0)
    ds = ad.from_items([Stuck(), 2]).map(str, executor="process", timeout=1)
    assert await outcomes(ds) == ["TimeoutError", "2"]


async def test_closing_waits_for_the_workers_even_if_its_tasks_are_cancelled(tmp_path, caplog):
    leaving, may_leave = tmp_path / "leaving", tmp_path / "may leave"

    @contextlib.contextmanager
    def slow_to_leave():
        yield
        leaving.touch()
        while not may_leave.exists():
            time.sleep(0.005)

    ds = in_processes(ad.range(9), lambda x, _: x, None, resource=slow_to_leave)
    it = ds.with_options(LAZY).open()
    await anext(it)
    closing = asyncio.ensure_future(it.aclose())
    await until(leaving.exists)
    for task in leftovers():
        if isinstance(task, asyncio.Task):
            task.cancel()  # As the end of `asyncio.run` does.
    await turns()
    may_leave.touch()
    with contextlib.suppress(ad.AsyncDataError):
        await closing
    assert not leftovers() and not caplog.messages


ONE_WORKER_AT_FIRST = ad.Options(
    optimization=ad.OptimizationOptions(autotune=False, autotune_cpu_budget=1)
)


def add_a_worker(it):
    [place] = [each for each in it._session.run.place.walk() if "concurrency" in each.settings]
    place.settings["concurrency"].value = 2


async def test_a_process_that_the_tuner_adds_holds_up_no_element_while_it_starts(tmp_path):
    @contextlib.contextmanager
    def slow_but_for_the_first():
        if os.environ["ASYNCDATA_WORKER"] != "0":
            (tmp_path / "starting").touch()
            while not (tmp_path / "go").exists():
                time.sleep(0.01)
        yield

    ds = in_processes(ad.range(10**9), lambda x, _: x, ad.AUTOTUNE, resource=slow_but_for_the_first)
    async with ds.with_options(ONE_WORKER_AT_FIRST).open() as it, asyncio.timeout(60):
        seen = [await anext(it)]
        add_a_worker(it)
        while not (tmp_path / "starting").exists():
            seen.append(await anext(it))
        seen += [await anext(it) for _ in range(20_000)]
        (tmp_path / "go").touch()
    assert seen == list(range(len(seen)))


async def test_a_process_that_the_tuner_adds_and_that_cannot_start_gives_its_error(caplog):
    @contextlib.contextmanager
    def only_for_the_first():
        if os.environ["ASYNCDATA_WORKER"] != "0":
            raise LookupError("no second connection")
        yield

    ds = in_processes(ad.range(10**9), lambda x, _: x, ad.AUTOTUNE, resource=only_for_the_first)
    async with ds.with_options(ONE_WORKER_AT_FIRST).open() as it, asyncio.timeout(60):
        await anext(it)
        add_a_worker(it)
        with pytest.raises(LookupError, match="no second connection"):
            async for _ in it:
                pass
    assert "could not start another worker process (LookupError)" in caplog.text
