import asyncio
import json

import pytest
from helpers import fail_on, outcomes, stage_named

import asyncdata as ad


async def fetch(x):
    return await asyncio.sleep(0.1, x)


async def test_counts_source_first_also_after_the_end():
    ds = ad.range(4).flat_map(lambda _: ad.range(5)).map(fail_on(3), name="check").batch(4)
    async with ds.open() as it:
        await outcomes(it)
    stages = [(s.name, s.elements, s.errors) for s in it.stats().stages]
    assert stages == [
        ("range", 4, 0),
        ("range", 20, 0),
        ("flat_map(<lambda>)", 20, 0),
        ("check", 16, 4),
        ("batch", 4, 0),
    ]
    assert json.loads(json.dumps(it.stats().to_dict()))["stages"][3]["executor"] == "thread"


@pytest.mark.virtual_time
@pytest.mark.parametrize(("step", "bottleneck"), [(0.001, "map(fetch)"), (1, None)])
async def test_latency_and_bottleneck(step, bottleneck):
    async with ad.range(50).map(fetch, concurrency=2).prefetch(2).open() as it:
        async for _ in it:
            await asyncio.sleep(step)
    stats, stage = it.stats(), stage_named(it, "map")
    assert stage.latency_p50 == stage.latency_p99 == pytest.approx(0.1, rel=0.1)
    assert stage.concurrency == 2
    assert (stats.bottleneck and stats.bottleneck.name) == bottleneck


@pytest.mark.virtual_time
async def test_a_buffer_stays_within_the_ram_budget_but_passes_one_large_element():
    budget = ad.Options(optimization=ad.OptimizationOptions(autotune_ram_budget=50_000))
    sizes = [10_000] * 20 + [1_000_000] * 3
    ds = ad.from_items(sizes).map(bytes, executor="inline").prefetch(100).with_options(budget)
    async with ds.open() as it:
        await anext(it)
        await asyncio.sleep(1)
        assert 20_000 <= stage_named(it, "prefetch").buffered_bytes <= 50_000
        assert [len(x) async for x in it] == sizes[1:]


def test_a_name_cannot_steer_the_terminal():
    table = str(iter(ad.range(1).map(int, name="a\x1b[2Jb")).stats())
    assert "a\\x1b[2Jb" in table
    assert "\x1b" not in table
