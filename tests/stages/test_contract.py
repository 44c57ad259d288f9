"""What every operator promises. A new one joins by a line in operators.py."""

import asyncio
import gc

import pytest
from helpers import BoomError, Gauge, fail_on, leftovers, outcomes, plain, resumed, turns, until
from operators import OPERATORS, UNORDERED

import asyncdata as ad

COUNT = 30


@pytest.fixture(params=OPERATORS)
def name(request):
    return request.param


def same(name, got, expected):
    if name in UNORDERED:
        return sorted(map(str, got)) == sorted(map(str, expected))
    return got == expected


def endless(gauge):
    async def numbers():
        with gauge():
            try:
                for x in range(10**9):
                    yield x
            finally:
                await asyncio.sleep(0)

    return ad.from_iterable(numbers)


async def test_any_read_size_gives_the_same_elements(name):
    ds = OPERATORS[name](ad.range(COUNT))
    expected = plain(await ds.to_list())
    assert expected
    for size in (1, 2, 7):
        sized = ds.with_options(ad.Options(max_read_ahead=size))
        assert same(name, plain(await sized.to_list()), expected)
    assert not leftovers()


@pytest.mark.one_loop
async def test_plain_for_gives_the_same_elements(name):
    ds = OPERATORS[name](ad.range(COUNT))
    assert same(name, plain(list(ds)), plain(await ds.to_list()))
    assert not leftovers()


async def test_an_empty_input_ends_and_stays_ended(name):
    async with OPERATORS[name](ad.range(0)).open() as it:
        assert len(await outcomes(it)) <= COUNT
        assert await anext(it, "ended") == "ended"


@pytest.mark.parametrize("count", [0, 1, 3])
async def test_early_exit_closes_everything(name, count):
    gauge = Gauge()
    async with OPERATORS[name](endless(gauge)).open() as it:
        assert len(await outcomes(it, count)) == count
    assert gauge.now == 0
    assert not leftovers()


async def test_a_bare_break_closes_everything(name):
    gauge = Gauge()
    gc.disable()
    try:
        async for _ in OPERATORS[name](endless(gauge)):
            break
        await until(lambda: not leftovers())
    finally:
        gc.enable()
    assert gauge.now == 0


async def test_cancelled_reads_lose_nothing(name):
    ds = OPERATORS[name](ad.range(COUNT))
    got, cancelled = [], 0
    async with ds.open() as it:
        for attempt in range(10**6):
            read = asyncio.ensure_future(anext(it, None))
            await turns(1 + attempt % 4)
            cancelled += read.cancel()
            await asyncio.wait([read])
            if not read.cancelled():
                if read.result() is None:
                    break
                got.append(plain(read.result()))
    assert cancelled
    assert same(name, got, plain(await ds.to_list()))


async def test_an_error_has_one_position_and_the_stage_goes_on(name):
    ds = OPERATORS[name](ad.range(COUNT).map(fail_on(7), executor="inline"))
    got = await outcomes(ds)
    lazily = await outcomes(ds.with_options(ad.Options(max_read_ahead=1)))
    assert same(name, got, lazily)
    assert got.count("BoomError") == (2 if name == "repeat" else 1)
    assert len(got) > 2
    assert not leftovers()


@pytest.mark.parametrize("drain", [True, False])
@pytest.mark.parametrize("errors", [(), (7, 8, 22)])
async def test_saving_and_restoring_changes_nothing(name, drain, errors):
    def make():
        source = ad.range(COUNT).filter(lambda _: True).map(fail_on(*errors), executor="inline")
        return OPERATORS[name](source)

    expected = await outcomes(make())
    for stops in ([0, 1, 1, 3, 2, 5], [4, len(expected) - 4], [len(expected) + 1, 1]):
        assert same(name, await resumed(make, stops, drain), expected)
    assert not leftovers()


@pytest.mark.one_loop
@pytest.mark.parametrize("errors", [(), (7, 8, 22)])
async def test_a_stage_that_rewinds_gives_the_same_elements_again(name, errors, tmp_path):
    for part in range(2):
        (tmp_path / str(part)).write_text(
            "".join(f"{x}\n" for x in range(15 * part, 15 * part + 15))
        )

    def make():
        source = ad.read_jsonl(tmp_path / "*").map(fail_on(*errors), pure=True, concurrency=2)
        return OPERATORS[name](source).prefetch(5).ignore_errors().prefetch(4)

    expected = await outcomes(make())
    async with make().open() as it:
        seen, states = [], []
        for _ in range(0, len(expected), 3):
            seen += await outcomes(it, 3)
            await asyncio.sleep(0.002)  # So that the buffers fill.
            states.append((seen.copy(), await it.state_dict()))
    for before, state in states:
        async with make().open(state) as it:
            assert same(name, before + await outcomes(it), expected)


@pytest.mark.one_loop
@pytest.mark.parametrize("stop", [2, 4, 5])
async def test_a_final_take_can_be_raised(name, stop):
    def make(count):
        return OPERATORS[name](ad.range(COUNT).filter(lambda _: True)).take(count).prefetch(2)

    async with make(4).open() as it:
        first = await outcomes(it, stop)
        state = await it.state_dict()
    async with make(4).open(state) as it:
        first += await outcomes(it)
        state = await it.state_dict()
    try:
        it = make(1000).open(state)
    except ad.StateError:  # The take cancelled a call that was changing the object's state.
        assert name == "transform_async"
    else:
        assert same(name, first + await outcomes(it), await outcomes(make(1000)))


async def test_saving_at_every_step_disturbs_nothing(name):
    ds = OPERATORS[name](ad.range(COUNT).filter(lambda _: True))
    got = []
    async with ds.open() as it:
        async for element in it:
            got.append(plain(element))
            await it.state_dict(drain=len(got) % 2 == 0)
    assert same(name, got, plain(await ds.to_list()))


async def test_the_consumer_gets_the_users_own_exception(name):
    with pytest.raises(BoomError) as raised:
        await OPERATORS[name](ad.range(COUNT).map(fail_on(7), name="decode")).to_list()
    assert raised.value.__notes__ == ["in stage decode, at element 7"]
    assert not leftovers()


async def test_closing_wakes_a_consumer_that_waits_for_a_quiet_source(name):
    started = Gauge()

    async def quiet():
        with started():
            await asyncio.Event().wait()
        yield 0

    it = aiter(OPERATORS[name](ad.from_iterable(quiet)))
    reading = asyncio.ensure_future(outcomes(it))
    await until(lambda: started.now)
    await it.aclose()
    assert len(await reading) <= 1
    assert started.now == 0
    assert not leftovers()
