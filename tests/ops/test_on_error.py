import asyncio

import numpy as np
import pytest
from helpers import (
    REWRITES,
    BoomError,
    fail_on,
    identity,
    outcomes,
    plain,
    resumed,
    rewriting,
    take,
)

import asyncdata as ad


def reporting(ds, seen, *types):
    return ds.ignore_errors(*types, on_error=lambda error, x: seen.append((type(error), plain(x))))


class Checks:
    def feed(self, x):
        return [fail_on(12)(x)]


FAILING = {
    "map": lambda ds: ds.map(fail_on(12)),
    "map_concurrent": lambda ds: ds.map(fail_on(12), concurrency=3, retry=ad.Retry(2, backoff=0)),
    "map_process": lambda ds: ds.map(fail_on(12), executor="process"),
    "random_map": lambda ds: ds.random_map(lambda x, _: fail_on(12)(x)),
    "filter": lambda ds: ds.filter(fail_on(12)),
    "flat_map": lambda ds: ds.flat_map(lambda x: [fail_on(12)(x)]),
    "inner_map": lambda ds: ds.interleave(lambda x: ad.from_items([x]).map(fail_on(12)), 2),
    "scan": lambda ds: ds.scan(0, lambda total, x: (total, fail_on(12)(x))),
    "transform": lambda ds: ds.transform(Checks),
    "unique": lambda ds: ds.unique(fail_on(12)),
    "take_while": lambda ds: ds.take_while(fail_on(12)),
    "group_by_window": lambda ds: ds.group_by_window(fail_on(12), 2),
    "batch_by_size": lambda ds: ds.batch_by_size(99, size=fail_on(12), collate=list),
    "before_other_stages": lambda ds: ds.map(fail_on(12)).map(str).batch(2).background(),
}


@pytest.mark.parametrize("name", FAILING)
async def test_it_gets_the_input_of_the_stage_that_failed(name):
    seen = []
    await reporting(FAILING[name](ad.range(5).map(lambda x: x + 10)), seen).to_list()
    assert seen == [(BoomError, 12)]


async def test_in_a_fused_stage_it_gets_the_input_of_the_step():
    def check(x):
        if np.any(np.asarray(x) == 12):
            raise BoomError
        return x

    for rewrites in (["map_fusion", "map_and_filter_fusion"], ["map_and_batch_fusion"], REWRITES):
        seen = []
        ds = ad.range(9).map(lambda x: x + 10, pure=True).map(check, pure=True, vectorized=True)
        ds = reporting(ds.filter(bool, pure=True).map(abs, pure=True).batch(2), seen)
        await ds.with_options(rewriting(*rewrites)).to_list()
        assert seen == [(BoomError, 12)]


async def test_a_source_has_no_input(tmp_path):
    class Source:
        def __len__(self):
            return 2

        def __getitem__(self, at):
            return fail_on(1)(at)

    (tmp_path / "a.jsonl").write_text("{\n")
    seen = []
    await reporting(ad.from_source(Source()).concatenate(ad.read_jsonl(tmp_path)), seen).to_list()
    assert seen == [(BoomError, None), (ad.DataLossError, None)]


@pytest.mark.parametrize("drain", [True, False])
async def test_an_error_that_a_state_stores_keeps_its_input(drain):
    seen = []

    def make():
        ds = ad.range(30).filter(bool).map(fail_on(20), concurrency=4).prefetch(30)
        return reporting(ds, seen).with_options(ad.Options(max_read_ahead=1))

    assert len(await resumed(make, [3, 3], drain)) == 28
    assert seen == [(BoomError, 20)]


async def test_an_async_report_that_a_save_interrupts_is_made_again():
    async def report(error, x):
        started.append(x)
        if len(started) == 1:
            waiting.set()
            await asyncio.Event().wait()

    started, waiting = [], asyncio.Event()
    ds = ad.range(4).filter(bool).map(fail_on(2)).ignore_errors(on_error=report).prefetch(4)
    async with ds.open() as it:
        assert await take(it, 1) == [1]
        await waiting.wait()
        state = await it.state_dict(drain=False)
    assert (await outcomes(ds.open(state)), started) == ([3], [2, 2])


async def test_it_sees_only_what_is_dropped_and_its_own_error_is_raised():
    seen = []
    ds = ad.range(3).map(fail_on(1))
    assert await outcomes(reporting(ds, seen, KeyError)) == [0, "BoomError", 2]
    assert not seen
    failing = ds.ignore_errors(on_error=lambda error, x: identity(1 / 0))
    assert await outcomes(failing) == [0, "ZeroDivisionError", 2]
