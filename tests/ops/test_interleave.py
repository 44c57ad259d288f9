import asyncio
import contextlib
import io
import sqlite3
import threading

import pytest
from helpers import LAZY, BoomError, Gauge, fail_on, leftovers, now, outcomes, take, turns, until
from hypothesis import given
from hypothesis import strategies as st
from models import interleaved

import asyncdata as ad


@given(
    lengths=st.lists(st.integers(0, 9), max_size=12),
    cycle=st.integers(1, 5),
    block=st.integers(1, 4),
    concurrency=st.sampled_from([None, 1, 2, ad.AUTOTUNE]),
    queue=st.sampled_from([1, 3, ad.AUTOTUNE]),
    ahead=st.sampled_from([0, 1, ad.AUTOTUNE]),
)
def test_order_depends_on_no_setting(lengths, cycle, block, concurrency, queue, ahead):
    files = [range(100 * i, 100 * i + length) for i, length in enumerate(lengths)]
    ds = ad.from_items(files).interleave(
        lambda file: file,
        cycle,
        block,
        concurrency=concurrency,
        buffer_output_elements=queue,
        prefetch_input_elements=ahead,
    )
    assert list(ds) == list(interleaved(files, cycle, block))


def slow_files(reads, length=5, opening=0):
    async def file(x):
        await asyncio.sleep(opening)
        for i in range(length):
            with reads():
                await asyncio.sleep(1)
            yield x, i

    return file


@pytest.mark.virtual_time
@pytest.mark.parametrize("deterministic", [True, False])
async def test_concurrency_caps_reads_but_for_the_awaited_one(deterministic):
    reads = Gauge()
    ds = ad.range(12).interleave(
        slow_files(reads), 6, concurrency=2, prefetch_input_elements=0, deterministic=deterministic
    )
    assert len(await ds.to_list()) == 60
    assert 2 <= reads.peak <= 3


@pytest.mark.virtual_time
async def test_the_cap_holds_for_inputs_that_fetch_pages():
    fetches = Gauge()

    async def pages(x):
        for _ in range(4):
            with fetches():
                await asyncio.sleep(1)
            for _ in range(10):
                yield x

    ds = ad.range(8).interleave(pages, 8, concurrency=2, prefetch_input_elements=0)
    assert len(await ds.to_list()) == 320
    assert fetches.peak <= 3


@pytest.mark.virtual_time
@pytest.mark.parametrize(("ahead", "seconds"), [(0, 45), (2, 30), (4, 15)])
async def test_inputs_are_opened_ahead_of_their_turn(ahead, seconds):
    file = slow_files(Gauge(), opening=10)
    await ad.range(6).parallel_interleave(file, 2, prefetch_input_elements=ahead).to_list()
    assert now() == seconds


@pytest.mark.virtual_time
@pytest.mark.parametrize("deterministic", [True, False])
async def test_an_early_input_that_goes_quiet_gives_what_it_has_at_its_turn(deterministic):
    async def file(x):
        for i in range(3):
            await asyncio.sleep(1 if x else 10)
            yield x, i
        await asyncio.sleep(1000 * x)

    ds = ad.range(2).interleave(
        file, 1, concurrency=1, prefetch_input_elements=1, deterministic=deterministic
    )
    async with ds.open() as it:
        assert await take(it, 6) == [(x, i) for x in range(2) for i in range(3)]
        assert now() == 30


@pytest.mark.virtual_time
async def test_queues_are_bounded():
    reads = Gauge()
    ds = ad.range(100).parallel_interleave(
        slow_files(reads, 100), 2, buffer_output_elements=3, prefetch_input_elements=1
    )
    async with ds.with_options(LAZY).open() as it:
        await anext(it)
        await asyncio.sleep(1000)
        assert reads.total == 1 + 3 * 3


@pytest.mark.virtual_time
async def test_sloppy_order_passes_over_a_quiet_input():
    async def file(x):
        await asyncio.sleep(100 if x == 0 else 1)
        yield x

    ds = ad.range(4).interleave(file, 2, concurrency=1, deterministic=False)
    assert (await ds.to_list())[-1] == 0


@pytest.mark.virtual_time
async def test_a_quiet_input_with_the_last_permit_does_not_deadlock():
    answered = asyncio.Event()

    async def file(x):
        yield x
        if x == 0:
            await answered.wait()
            yield x

    ds = ad.range(2).interleave(file, 2, concurrency=1, prefetch_input_elements=0)
    async with asyncio.timeout(1), ds.open() as it:
        assert await take(it, 2) == [0, 1]
        answered.set()
        assert await outcomes(it) == [0]


@pytest.mark.parametrize("concurrency", [None, 2])
async def test_errors_come_at_their_turn_and_the_other_inputs_go_on(concurrency):
    def file(x):
        yield x
        fail_on(1)(x)
        yield x

    def open_file(x):
        return file(fail_on(2)(x))

    ds = ad.range(4).interleave(open_file, 2, concurrency=concurrency)
    assert await outcomes(ds) == [0, 1, 0, "BoomError", "BoomError", 3, 3]


@pytest.mark.parametrize("concurrency", [None, 3])
async def test_a_cursor_is_made_and_read_on_one_thread(concurrency):
    class Rows:
        def __init__(self, x):
            self.connection = sqlite3.connect(":memory:")
            self.cursor = self.connection.execute("select ? union all select ?", (x, x))

        def __iter__(self):
            with contextlib.closing(self.connection):
                yield from (row[0] for row in self.cursor)

    ds = ad.range(30).interleave(Rows, 3, concurrency=concurrency)
    assert sorted(await ds.to_list()) == sorted([*range(30), *range(30)])


async def test_a_cheap_function_moves_to_the_loop():
    ds = ad.range(300).flat_map(lambda _: [threading.get_ident()])
    assert threading.get_ident() in await ds.to_list()


async def test_an_async_function_and_a_resource():
    class Client:
        async def __aenter__(self):
            return 10

        async def __aexit__(self, *_):
            pass

    async def listing(x, offset):
        return [x + offset]

    assert await ad.range(3).interleave(listing, resource=Client).to_list() == [10, 11, 12]


async def test_a_function_must_return_an_iterable():
    with pytest.raises(TypeError, match="must return a Dataset or an iterable, not int"):
        await ad.range(3).flat_map(lambda x: x).to_list()


async def test_sequential_interleave_reads_only_what_is_taken():
    made = []

    def file(x):
        for i in range(1000):
            made.append(i)
            yield x

    assert len(await ad.range(9).interleave(file, 3, 2).take(500).to_list()) == len(made) == 500


async def test_closing_awaits_every_call_and_runs_every_finally():
    open_files, calls, closed = Gauge(), Gauge(), []

    async def file(x):
        with open_files():
            try:
                while True:
                    yield x
            finally:
                await asyncio.sleep(0.01)
                closed.append(x)

    async def fetch(x):
        with calls():
            await asyncio.sleep(0 if calls.total <= 3 else 1000)
        return x

    ds = ad.range(1).repeat().parallel_interleave(file, 4).map(fetch, concurrency=8)
    async with ds.open() as it:
        await take(it, 3)
    assert (open_files.now, calls.now, len(closed)) == (0, 0, open_files.total)
    assert not leftovers()


async def test_an_error_in_an_inputs_finally_is_raised_by_close():
    async def file(x):
        try:
            while True:
                yield x
        finally:
            raise BoomError

    with pytest.raises(BoomError):
        await ad.range(1).parallel_interleave(file, 2).first()


async def test_a_file_that_is_opened_while_the_pipeline_closes_is_closed():
    entered, release, file = threading.Event(), threading.Event(), io.StringIO("a")

    def opener(_):
        entered.set()
        release.wait()
        return file

    it = aiter(ad.range(1).flat_map(opener))
    reading = asyncio.ensure_future(anext(it, None))
    await until(entered.is_set)
    closing = asyncio.ensure_future(it.aclose())
    await turns()
    release.set()
    await asyncio.gather(reading, closing)
    assert file.closed
