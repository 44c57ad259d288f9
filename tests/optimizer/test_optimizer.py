import asyncio
import time

import numpy as np
import pytest
from helpers import (
    LAZY,
    REWRITES,
    BoomError,
    fail_on,
    identity,
    now,
    outcomes,
    plain,
    resumed,
    rewriting,
)
from servers import WebServer, serving

import asyncdata as ad

DS = ad.range(6)
RANGE, BATCH = "range(0, 6, 1)", "batch(2, drop_remainder=False)"
UNIFORM = ad.RandomUniform(seed=1)


def explained(ds, *names):
    text = ds.with_options(rewriting(*names)).explain()
    plan, applied = text.partition("optimized plan:\n")[2].split("\nrewrites:\n")
    return [line.strip() for line in plan.splitlines()], applied.split()


FIRES = [
    ("noop_elimination", DS.take(-1).skip(0).repeat(1).prefetch(0).shard(1, 0).shuffle(1), []),
    ("map_and_batch_fusion", DS.map(abs).batch(2), ["map(abs)", f"{BATCH} filled by the map"]),
    (
        "shuffle_and_repeat_fusion",
        DS.shuffle(3, seed=1).repeat(2),
        ["shuffle(3, seed=1, True)", "repeat(2) filling the next shuffle buffer early"],
    ),
    (
        "reorder_data_discarding_ops",
        DS.map(abs, pure=True).prefetch(2).skip(1).take(4).shard(2, 0),
        ["skip(1)", "take(4)", "shard(2, 0, False)", "map(abs)", "prefetch(2)"],
    ),
    ("map_fusion", DS.map(abs).map(str).map(len, name="size"), ["map(abs) + map(str) + size"]),
    ("map_fusion", DS.map(identity).map(identity), ["map(identity) + map(identity)"]),
    ("filter_fusion", DS.filter(bool).filter(abs), ["filter(bool) + filter(abs)"]),
    (
        "map_and_filter_fusion",
        DS.map(abs, concurrency=2, executor="process").filter(bool, pure=True, executor="process"),
        ["map(abs) + filter(bool) concurrency=2 executor='process'"],
    ),
    ("map_parallelization", DS.map(abs, pure=True), ["map(abs) concurrency=AUTOTUNE"]),
    ("map_vectorization", DS.map(np.sqrt).batch(2), [BATCH, "map(sqrt)"]),
    ("map_vectorization", DS.map(abs, vectorized=np.abs).batch(2), [BATCH, "map(abs)"]),
    ("parallel_batch", DS.batch(2), [f"{BATCH} on several threads"]),
    ("hoist_random_uniform", DS.map(min, random=UNIFORM), [repr(UNIFORM), "map(min)"]),
    ("filter_with_random_uniform_fusion", DS.filter(UNIFORM < 0.5), ["sample(0.5, seed=1)"]),
]
MUST_NOT = [
    ("noop_elimination", DS.take(9).skip(1).repeat(2).prefetch(1).shard(2, 0)),
    ("map_and_batch_fusion", DS.map(abs).batch(2, collate=list)),
    ("shuffle_and_repeat_fusion", DS.shuffle(3).repeat().with_options(LAZY)),
    ("reorder_data_discarding_ops", DS.map(abs).shard(2, 0)),
    (
        "reorder_data_discarding_ops",
        DS.map(abs, pure=True, concurrency=2, deterministic=False).take(2),
    ),
    ("reorder_data_discarding_ops", DS.map(min, pure=True, random=UNIFORM).skip(2)),
    ("map_fusion", DS.map(abs, executor="thread").map(abs, executor="inline")),
    ("map_fusion", DS.map(abs, concurrency=8).map(abs, concurrency=2)),
    ("map_fusion", DS.map(abs, timeout=1).map(abs)),
    ("map_fusion", DS.map(identity).map(abs)),
    ("filter_fusion", DS.filter(bool, executor="thread").filter(bool)),
    ("map_and_filter_fusion", DS.map(abs, concurrency=2).filter(bool)),
    ("map_parallelization", DS.map(abs)),
    ("map_parallelization", DS.map(abs, pure=True, concurrency=1)),
    ("map_vectorization", DS.map(abs, pure=True).batch(2)),
    ("parallel_batch", DS.batch(2, collate=tuple)),
    ("hoist_random_uniform", DS.random_map(max)),
    ("filter_with_random_uniform_fusion", DS.filter(ad.RandomUniform(0, 3) < 1)),
]


@pytest.mark.parametrize(("name", "ds", "plan"), FIRES, ids=[case[0] for case in FIRES])
def test_a_rewrite_fires_and_keeps_the_output(name, ds, plan):
    assert explained(ds, name) == ([RANGE, *plan], [name])
    assert explained(ds)[1] == ["none"]
    assert plain(list(ds.with_options(rewriting(name)))) == plain(
        list(ds.with_options(rewriting()))
    )


@pytest.mark.parametrize(("name", "ds"), MUST_NOT, ids=[case[0] for case in MUST_NOT])
def test_a_rewrite_holds_back(name, ds):
    assert name not in ds.with_options(rewriting(name)).explain()


def test_every_rewrite_has_both_cases():
    assert {case[0] for case in FIRES} == {case[0] for case in MUST_NOT} == set(REWRITES)


def test_defaults_and_overrides():
    ds = DS.take(-1).map(abs, pure=True).map(abs, pure=True).batch(2)
    assert ds.explain().endswith("rewrites:\n  noop_elimination\n  map_and_batch_fusion")
    options = ad.OptimizationOptions(
        noop_elimination=False, map_parallelization=True, autotune=False
    )
    assert (
        ds.with_options(ad.Options(optimization=options))
        .explain()
        .endswith(":\n  map_and_batch_fusion")
    )
    with pytest.raises(TypeError, match="map_fussion"):
        ad.OptimizationOptions(map_fussion=True)
    for wrong in ({"map_fusion": 1}, {"map_vectorization": True}):
        with pytest.raises(TypeError, match=next(iter(wrong))):
            ad.OptimizationOptions(**wrong)


async def notes_and_stats(ds):
    notes = []
    async with ds.open() as it:
        while True:
            try:
                await anext(it)
            except BoomError as error:
                notes += error.__notes__
            except StopAsyncIteration:
                return notes, {(s.name, s.errors) for s in it.stats().stages}


async def test_rewritten_stages_keep_their_names_in_errors_and_statistics():
    ds = (
        ad.range(30)
        .map(fail_on(3), name="first")
        .map(fail_on(5), name="second")
        .filter(lambda x: x % 2)
    )
    ds = ds.filter(fail_on(9)).map(fail_on(11), name="third", vectorized=True).batch(2)
    ds = ds.concatenate(ad.range(30).map(fail_on(14), pure=True, name="moved").skip(2).shard(3, 0))
    rewritten = await notes_and_stats(ds.with_options(rewriting(*REWRITES)))
    assert rewritten == await notes_and_stats(ds.with_options(rewriting()))
    assert len(rewritten[0]) == 5


async def test_read_files_keeps_its_file_cache_before_a_filter(tmp_path):
    async def is_not_empty(file):
        return file["bytes"]

    web = WebServer()
    with serving(web.handler()) as web.url:
        ds = ad.read_files([web.put("a.bin", b"abc")]).filter(is_not_empty, pure=True)
        ds = ds.with_options(rewriting("map_and_filter_fusion"))
        ds = ds.with_options(ad.Options(file_cache=ad.FileCache(tmp_path, 2**20)))
        assert [file["bytes"] async for file in ds] == [b"abc"]
    assert any(b"abc" in each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())


def test_inner_datasets_are_rewritten_too():
    calls = []
    ds = ad.range(1).flat_map(lambda _: ad.range(9).map(calls.append, pure=True).shard(3, 0))
    assert len(list(ds)) == len(calls) == 3


async def test_a_state_keeps_its_form_when_the_settings_no_longer_allow_a_fusion():
    forms = iter([("auto", "map_fusion"), ("thread", "map_fusion"), ("inline",)])

    def make():
        executor, *names = next(forms)
        ds = (
            ad.range(50)
            .filter(bool)
            .map(abs, concurrency=2)
            .map(str, concurrency=2, executor=executor)
        )
        return ds.with_options(rewriting(*names))

    assert await resumed(make, [5, 5]) == list(map(str, range(1, 50)))


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("names", [["map_and_batch_fusion"], ["parallel_batch"]])
async def test_large_batches_are_right_after_errors_and_odd_shapes(executor, names):
    def make(x):
        row = np.full(40_000 - (x == 31), x + 0 // (x != 9), np.float32 if x == 50 else np.int64)
        return {"row": row, "name": str(x), "pair": (row[:5000] + 1, x)}

    ds = ad.range(70).map(make, concurrency=2, executor=executor).batch(4).prefetch(20)
    ds = ds.map(lambda batch: (batch["row"][:, -1], batch["name"], batch["pair"][0][:, 0]))
    assert await outcomes(ds.with_options(rewriting(*names))) == await outcomes(
        ds.with_options(rewriting())
    )


@pytest.mark.virtual_time
async def test_the_next_shuffle_buffer_fills_while_this_one_drains():
    async def slow(x):
        await asyncio.sleep(1)
        return x

    async def seconds(*names):
        start = now()
        async for _ in (
            ad.range(20).map(slow).shuffle(20, seed=0).repeat(4).with_options(rewriting(*names))
        ):
            await asyncio.sleep(1)
        return round(now() - start, 3)

    assert await seconds() == 160
    assert await seconds("shuffle_and_repeat_fusion") <= 106


@pytest.mark.parametrize(
    "features", [None, {"n": ad.VarLenFeature("int64"), "s": ad.FixedLenFeature([], "bytes")}]
)
async def test_vectorized_parsing_equals_parsing_singly(features):
    records = [ad.encode_example({"n": [i] * (1 + (i == 40)), "s": b"%d" % i}) for i in range(60)]
    records[13] = b"\xff"
    ds = ad.from_items(records).map(ad.parse_example(features)).batch(10)
    assert await outcomes(ds.with_options(rewriting("map_vectorization"))) == await outcomes(ds)


@pytest.mark.parametrize("batches_are_slow", [False, True])
def test_choose_fastest_keeps_the_faster_form(batches_are_slow, monkeypatch):
    clock, batches = [0.0], []

    def whole(batch):
        batches.append(batch)
        clock[0] += 9 if batches_are_slow else 1
        return batch

    def each(x):
        clock[0] += 1
        return x

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    ds = ad.range(80).map(each, vectorized=whole).batch(4)
    assert len(list(ds.with_options(rewriting("map_vectorization", choose_fastest=True)))) == 20
    assert len(batches) == (3 if batches_are_slow else 17)


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_a_fused_batch_is_not_copied_again(executor):
    ds = ad.range(64).map(lambda x: np.full(40_000, x), concurrency=2, executor=executor).batch(8)
    async with ds.open() as it:
        assert [batch[:, 0].tolist() async for batch in it] == np.arange(64).reshape(8, 8).tolist()
    assert it.stats().stages[-1].executor == "inline"


@pytest.mark.parametrize(
    ("items", "fn"),
    [([(1, 2), (3, 4)], np.negative), ([2, 4.0], np.reciprocal), ([1, 2], lambda x: identity(x))],
)
def test_vectorization_falls_back_where_a_batch_would_differ(items, fn):
    ds = ad.from_items(items).map(fn, vectorized=not isinstance(fn, np.ufunc)).batch(2)
    assert plain(list(ds.with_options(rewriting("map_vectorization")))) == plain(list(ds))


async def test_no_impure_call_is_made_for_a_pass_that_take_cuts_off():
    calls = []
    async for _ in ad.range(20).map(calls.append).shuffle(20).repeat().take(20):
        await asyncio.sleep(0.002)
    assert len(calls) == 20
