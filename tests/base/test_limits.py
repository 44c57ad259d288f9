"""Up to each limit everything works, and past it the refusal is quick and clear."""

import asyncio
import os
import subprocess
import sys
import threading

import pytest
from helpers import Gauge, leftovers, outcomes, resumed, until
from operators import OPERATORS

import asyncdata as ad
from asyncdata._base import limits

DS = ad.range(3)
CHAINED = {
    **{name: OPERATORS[name] for name in ["map", "mix", "choose_from", "unbatch", "zip"]},
    "flat_map": lambda ds: ds.flat_map(lambda x: [x]),
    "passes": lambda ds: ds.shuffle(3, seed=0).repeat(2),
}


@pytest.mark.parametrize("name", CHAINED)
def test_the_deepest_pipeline_runs_and_resumes_and_a_deeper_one_is_refused(name):
    ds = ad.range(9)
    with pytest.raises(ValueError, match="150 stages deep"):
        while True:
            ds = CHAINED[name](ds)
    with ds.open_sync() as it:
        next(it)
        state, second = it.state_dict(), next(it)
        assert str(it.stats()) and ds.explain()
    assert str(next(ds.open_sync(state))) == str(second)


def test_concatenating_in_a_loop_adds_no_depth():
    ds = ad.range(0)
    for x in range(500):
        ds = ds.concatenate(ad.from_items([x]))
    assert list(ds) == list(range(500))


@pytest.mark.parametrize("join", [ad.zip, ad.Dataset.concatenate])
def test_a_plan_that_keeps_doubling_is_refused(join):
    ds = DS
    with pytest.raises(ValueError, match="100,000 stages"):
        for _ in range(20):
            ds = join(ds, ds)


@pytest.mark.parametrize("concurrency", [None, 1])
async def test_nesting(concurrency):
    def nested(levels):
        if not levels:
            return ad.range(3).skip(1).map(int)
        return ad.range(1).interleave(lambda _: nested(levels - 1), concurrency=concurrency)

    assert await resumed(lambda: nested(32), [1]) == [1, 2]
    with pytest.raises(ValueError, match="nested 32 levels"):
        await nested(10**9).ignore_errors().to_list()
    assert not leftovers()


@pytest.mark.parametrize(
    "build",
    [
        lambda: DS.map(int, concurrency=10**6 + 1),
        lambda: DS.map(int, concurrency=1025, executor="process"),
        lambda: DS.interleave(range, 100_001),
        lambda: DS.rebatch(2**63),
        lambda: DS.pack(2**31),
        lambda: DS.padded_batch(1, padded_shapes=[2**31]),
        lambda: DS.bucket_by_sequence_length(len, [2**31], [1, 1], pad_to_bucket_boundary=True),
        lambda: ad.RandomUniform(shape=(2**31,)),
        lambda: ad.range(2**62 + 1).global_shuffle(),
        lambda: ad.range(2**62 + 1).split([1]),
        lambda: ad.range(10**9 + 1).split([0.5, 0.5])[0].global_shuffle(),
    ],
)
def test_a_size_past_its_limit_is_refused_with_the_limit(build):
    with pytest.raises(ValueError, match=r"at most \d"):
        build()


def test_a_large_buffer_or_count_allocates_nothing():
    huge = sys.maxsize
    ds = DS.map(int, concurrency=10**6, buffer_size=huge).interleave(lambda x: [x], 2, huge)
    [batch] = ds.shuffle(huge).take(huge).prefetch(huge).batch(huge)
    assert sorted(batch) == [0, 1, 2]


async def test_threads_stop_at_their_limit_whatever_the_concurrency(monkeypatch):
    monkeypatch.setattr(limits, "THREADS", 3)
    gauge, meeting = Gauge(), threading.Barrier(3)

    def meet(_):
        with gauge():
            meeting.wait(20)

    assert len(await ad.range(30).map(meet, concurrency=20).to_list()) == 30
    assert gauge.peak == 3


@pytest.mark.parametrize("allowed", [0, 1, 2])
@pytest.mark.parametrize(
    "name", ["map_threads", "map_guarded", "interleave_generators", "background"]
)
async def test_a_refused_thread_is_an_error_that_cannot_be_ignored(name, allowed, monkeypatch):
    start, left = threading.Thread.start, iter(range(allowed))

    def rationed(thread):
        if next(left, None) is None:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", rationed)
    ds = OPERATORS[name](ad.range(50).map(int).map(int).map(int)).ignore_errors()
    assert (await outcomes(ds))[-1] == "AsyncDataError"
    assert not leftovers()


async def test_threads_that_are_all_stuck_past_their_timeout_are_reported(monkeypatch, caplog):
    monkeypatch.setattr("asyncdata._calls.on_threads._STUCK", 0.01)
    release = threading.Event()
    ds = ad.range(2).map(lambda x: x or release.wait(), timeout=0.2)
    reading = asyncio.ensure_future(outcomes(ds))
    await until(lambda: "release.wait()" in caplog.text)
    release.set()
    first, _ = await reading
    assert first == "TimeoutError"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_an_iterator_that_crossed_a_fork_is_an_error_and_the_dataset_still_works():
    program = """if True:
        import os, asyncdata as ad
        ds = ad.range(3).map(str).with_options(ad.Options(max_read_ahead=1))
        next(it := iter(ds))
        if os.fork():
            os.wait()
        else:
            print(list(ds))
        print(list(it), flush=True)"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "['0', '1', '2']\n['1', '2']\n" and "before a fork" in done.stderr
