import asyncio
import threading

import numpy as np
import pytest
from helpers import outcomes, run_program, take
from job_folders import DownError, Service, lines

import asyncdata as ad


def square(x):
    return x * x


@pytest.mark.parametrize("concurrency", [None, 3])
@pytest.mark.parametrize("executor", ["async", "inline", "thread"])
async def test_a_later_run_calls_only_what_is_not_kept(tmp_path, executor, concurrency):
    service = Service(lambda x: x == 4)
    fn, executor = (service.ask, "auto") if executor == "async" else (service.call, executor)
    arguments = {"journal": tmp_path / "j", "executor": executor, "concurrency": concurrency}
    assert (await outcomes(ad.range(8).map(fn, **arguments)))[4] == "DownError"
    service.recover()
    service.asked.clear()
    assert await ad.range(9, -1, -1).map(fn, **arguments).to_list() == list(range(9, -1, -1))
    assert sorted(service.asked) == [4, 8, 9]


@pytest.mark.one_loop
async def test_results_of_processes_are_kept(tmp_path):
    ds = ad.range(4).map(
        lambda x: np.random.default_rng().random(2), executor="process", journal=tmp_path
    )
    np.testing.assert_array_equal(await ds.to_list(), await ds.to_list())


async def test_equal_inputs_never_share_a_result(tmp_path):
    made = []

    def make(count):
        ds = ad.from_items([{"a": 1, "b": [2]}, {"b": [2], "a": 1}]).repeat(count)
        return ds.map(lambda _: made.append(0) or len(made), journal=tmp_path)

    assert await make(1).to_list() == [1, 2]
    assert await make(2).to_list() == [1, 2, 3, 4]


async def test_a_result_is_kept_as_it_was_when_the_call_returned(tmp_path):
    ds = ad.from_items([0]).map(lambda x: [x]).map(lambda x: x.append(1) or x, journal=tmp_path)
    for _ in range(2):
        assert await ds.map(lambda x: x.append(2) or x).to_list() == [[0, 1, 2]]


async def test_a_kept_result_costs_the_limit_nothing(tmp_path):
    await ad.range(50).map(square, journal=tmp_path).to_list()
    async with asyncio.timeout(20):
        ds = ad.range(50).map(square, journal=tmp_path, limit=ad.RateLimit(1, per=3600))
        assert await ds.to_list() == list(map(square, range(50)))


@pytest.mark.parametrize("drain", [True, False])
async def test_a_restored_state_passes_over_the_results_before_it(tmp_path, drain):
    made = []
    ds = ad.from_items(["same"] * 30).map(
        lambda _: made.append(0) or len(made), journal=tmp_path, concurrency=1
    )
    async with ds.open() as it:
        first = await take(it, 10)
        state = await it.state_dict(drain)
        await take(it, 12)
    rest = await outcomes(ds.open(state))
    assert len(first + rest) == len({*first, *rest}) == 30
    assert len(made) <= 32


async def test_results_go_once_they_are_committed(tmp_path):
    service = Service(lambda x: x == 50)
    ds = ad.range(100).map(service.ask, journal=tmp_path / "j")
    with pytest.raises(DownError):
        await ad.write_jsonl(ds, tmp_path / "a", part_bytes=20)
    assert not list(tmp_path.glob("j/_log-*"))
    service.recover()
    await ad.write_jsonl(ds, tmp_path / "a")
    await ad.write_jsonl(ds, tmp_path / "b")
    assert set(service.answered.values()) == {2}


async def test_a_changed_function_is_refused_unless_the_writer_allows_it(tmp_path):
    await ad.range(3).map(lambda x: f"old {x}", journal=tmp_path / "j").to_list()
    ds = ad.range(4).map(lambda x: f"new {x}", journal=tmp_path / "j")
    for run in (ds.ignore_errors().to_list(), ad.write_jsonl(ds, tmp_path / "out")):
        with pytest.raises(ad.StateError, match="journal .* has results of other code"):
            await run
    await ad.write_jsonl(ds, tmp_path / "out", allow_changes=True)
    assert lines(tmp_path / "out") == ["old 0", "old 1", "old 2", "new 3"]
    assert await ad.range(2).map(square, journal=tmp_path / "j").to_list() == [0, 1]


@pytest.mark.one_loop
async def test_any_cut_or_changed_byte_only_costs_calls(tmp_path):
    service = Service()
    for damage in range(0, 130, 3):
        for cut in (True, False):
            folder = tmp_path / f"{damage}{cut}"
            ds = ad.range(3).map(service.ask, journal=folder)
            await ds.to_list()
            (log,) = folder.glob("_log-*")
            data = bytearray(log.read_bytes())
            data[damage] ^= 0x55
            log.write_bytes(data[:damage] if cut else data)
            service.asked.clear()
            assert await ds.to_list() == await ds.to_list() == [0, 1, 2]
            assert 1 <= len(service.asked) <= 3 - damage // (len(data) // 3)


async def test_what_cannot_be_kept_is_the_elements_error(tmp_path):
    service = Service()
    with pytest.raises(TypeError, match="lock"):
        await ad.from_items([threading.Lock()]).map(service.ask, journal=tmp_path).to_list()
    assert not service.asked
    with pytest.raises(TypeError, match="journal cannot pickle the result"):
        await ad.range(1).map(lambda _: threading.Lock(), journal=tmp_path).to_list()


async def test_inner_datasets_share_the_journal_of_their_stage(tmp_path):
    service = Service()
    ds = ad.range(4).interleave(
        lambda k: ad.range(3 * k, 3 * k + 3).map(service.ask, journal=tmp_path), 4, concurrency=4
    )
    assert await ds.to_list() == await ds.to_list()
    assert sorted(service.asked) == list(range(12))


@pytest.mark.one_loop
async def test_a_journal_has_one_stage_and_one_user_at_a_time(tmp_path):
    ds = ad.range(10**6).map(square, journal=tmp_path)
    with pytest.raises(ValueError, match="two stages name the journal"):
        await ds.map(str, journal=tmp_path).first()
    async with ds.open() as it:
        await anext(it)
        with pytest.raises(ad.StateError, match="is in use"):
            await ds.first()
    assert await ds.first() == 0


def test_a_kill_repeats_at_most_the_calls_in_flight(tmp_path):
    program = """
        import os, sys, time
        import asyncdata as ad

        def ask(x):
            os.write(1, b"%d " % x)
            if x == 100 and sys.argv[2:]:
                os._exit(0)
            time.sleep(0.3 * (x == 90))
            return x

        list(ad.range(200).map(ask, concurrency=4, buffer_size=64, journal=sys.argv[1]))
        """
    calls = (run_program(program, tmp_path, "die") + run_program(program, tmp_path)).split()
    assert len(set(calls)) == 200 and 200 < len(calls) <= 204


@pytest.mark.parametrize("journal", ["s3://bucket/j", "", 3])
def test_it_is_a_local_folder(journal):
    with pytest.raises((TypeError, ValueError), match="journal must be a local folder"):
        ad.range(1).map(square, journal=journal)
