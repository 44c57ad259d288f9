"""`mix` by name, by size and on a schedule."""

import asyncio
import json
import pickle
import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest
from helpers import BoomError, fail_on, identity, outcomes, resumed, rewriting, stage_named, take

import asyncdata as ad

pytestmark = pytest.mark.one_loop

WEIGHTS = {"web": 0.5, "code": 0.3, "math": 0.2}
LONGEST = {"web": 400, "code": 30, "math": 5, "new": 60}


def documents(name, count=997):
    rng = random.Random(name)
    return [(name, at, rng.randint(1, LONGEST[name])) for at in range(count)]


def size(document):
    return document[2]


def sources(names=WEIGHTS, then=lambda ds: ds):
    return {name: then(ad.from_items(documents(name)).repeat()) for name in names}


def with_a_call(ds):
    """Its results cannot be made again, so a state has to store those that were read ahead."""
    return ds.map(tuple, executor="inline")


def shares(elements, by=size):
    amounts = Counter()
    for element in elements:
        amounts[element[0]] += by(element)
    return {name: amount / amounts.total() for name, amount in amounts.items()}


def assert_each_source_is_in_order(elements):
    for name in LONGEST:
        numbers = [element[1] for element in elements if element[0] == name]
        assert numbers == [at % 997 for at in range(len(numbers))]


def ramp(given):
    return {"web": 1, "code": min(1, given / 20_000), "math": given // 3000 % 2}


async def saved_after(ds, count):
    async with ds.open() as it:
        first = await take(it, count)
        await asyncio.sleep(0.01)  # So that the buffers fill.
        return first, await it.state_dict()


async def restored(ds, state, count):
    async with ds.open(state) as it:
        return await take(it, count)


def test_the_source_furthest_behind_goes_next():
    weights = {"web": 5, "code": 3, "math": 2}
    left = {name: documents(name) for name in sorted(weights)}
    given, expected = dict.fromkeys(left, 0), []
    while live := [name for name in left if left[name]]:
        name = min(live, key=lambda name: Fraction(given[name], weights[name]))
        expected.append(left[name].pop(0))
        given[name] += size(expected[-1])
    parts = {name: ad.from_items(documents(name)) for name in weights}
    assert list(ad.mix(parts, weights, by=size)) == expected
    assert list(ad.mix(parts, lambda _: weights, by=size)) == expected
    assert list(ad.mix(parts, weights, by=lambda x: identity(np.int64(x[2])))) == expected
    stopped = list(ad.mix(parts, weights, by=size, stop="first"))
    assert stopped == expected[: len(stopped)]
    assert max(Counter(x[0] for x in stopped).values()) == 997 < len(stopped) < len(expected)


def test_names_draw_as_a_list_in_their_order():
    parts = {name: ad.from_items(documents(name, 300)) for name in WEIGHTS}
    names = sorted(parts)
    listed = [parts[name] for name in names], [WEIGHTS[name] for name in names]
    expected = list(ad.mix(*listed, seed=3))
    assert list(ad.mix(parts, WEIGHTS, seed=3)) == expected
    assert list(ad.mix(dict(reversed(parts.items())), WEIGHTS, seed=3)) == expected
    assert list(ad.mix(listed[0], lambda _: listed[1], seed=3)) == expected


def test_by_needs_no_seed_before_a_shard():
    mixed = ad.mix(sources(), WEIGHTS, by=size)
    assert list(mixed.shard(2, 1).take(50)) == list(mixed.take(100))[1::2]
    with pytest.raises(ValueError, match="no seed"):
        ad.mix(sources(), WEIGHTS).shard(2, 1)


@pytest.mark.parametrize("by", [size, None])
@pytest.mark.parametrize("awaits", [False, True])
def test_a_source_does_not_burst_when_its_weight_rises(by, awaits):
    measure, switch = (size, 100_000) if by else (lambda _: 1, 1000)
    asked = []

    def weights(given):
        asked.append(given)
        result = {"web": 1, "code": int(given >= switch)}
        return identity(result) if awaits else result

    got = list(ad.mix(sources(["web", "code"]), weights, seed=0, by=by).take(4000))
    sums = np.cumsum([0, *map(measure, got)]).tolist()
    start = next(at for at, given in enumerate(sums) if given >= switch)
    assert sorted(set(asked))[:4000] == sums[:4000]
    assert shares(got[:start]) == {"web": 1}
    assert shares(got[start : start + 600], measure)["code"] == pytest.approx(0.5, abs=0.06)


def test_a_weight_that_starts_tiny_gets_its_share_later():
    mixed = ad.mix(
        sources(["web", "code"]), lambda n: {"web": 1, "code": min(1, 1e-9 + n / 1e4)}, by=size
    )
    assert shares(list(mixed.take(5000))[1000:])["code"] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("bad", [lambda _: "", lambda _: 1 // 0])
async def test_sources_that_give_nothing_do_not_starve_the_others(bad):
    nothing = ad.range(5).repeat().map(bad, executor="inline")
    parts = {"a": nothing, "b": nothing, "c": ad.from_items(["text"]).repeat()}
    assert (await outcomes(ad.mix(parts, by=len), 366)).count("text") == 100


async def test_a_restore_knows_which_source_sits_out():
    def make():
        parts = {"a": ad.from_items([""] * 60 + ["long"] * 5), "b": ad.range(60).map(str)}
        return ad.mix(parts, by=len)

    assert await resumed(make, [20, 13, 1, 1, 1, 40]) == await outcomes(make())


def test_a_source_of_mostly_empty_elements_gets_its_share():
    sparse = ad.from_items([("a", 0, 0)] * 50 + [("a", 0, 100)]).repeat()
    got = ad.mix([sparse, ad.from_items([("b", 0, 1)]).repeat()], by=size).take(20_000)
    assert shares(got)["a"] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("result", "error"),
    [(-1, ValueError), (float("nan"), ValueError), (None, TypeError), ("3", TypeError)],
)
def test_a_bad_size_is_an_error_in_its_place(result, error):
    with ad.mix([ad.range(4)], by=lambda x: result if x == 2 else 0.5).open_sync() as it:
        assert [next(it), next(it)] == [0, 1]
        with pytest.raises(error, match="the result of by") as raised:
            next(it)
        assert raised.value.__notes__ == ["in stage mix, at element 2"]
        assert list(it) == [3]


@pytest.mark.parametrize(
    ("late", "error"),
    [
        (lambda: [0], "ValueError"),
        (lambda: [1, 1], "ValueError"),
        (lambda: 1 // 0, "ZeroDivisionError"),
    ],
)
async def test_bad_weights_from_a_function_end_the_mix(late, error):
    mixed = ad.mix([ad.range(9)], lambda given: [1] if given < 3 else late())
    assert await outcomes(mixed) == [0, 1, 2, error]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"a": ad.range(1)}, {"b": 1}), "no entry for the dataset 'a'"),
        (({"a": ad.range(1)}, {"a": 1, "b": 1}), "an entry for 'b'"),
        (({"a": ad.range(1)}, [1]), "must be a dict"),
        (({"a": ad.range(1)}, {"a": 0}), "a positive number"),
        (([ad.range(1)], {"a": 1}), "must be a list"),
        (({1: ad.range(1)},), "each name in datasets"),
        (({},), "must not be empty"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ad.mix(*arguments)


@pytest.mark.parametrize("by", [size, lambda x: x[2] // 20 * 0.1, None])
@pytest.mark.parametrize("weights", [WEIGHTS, ramp])
@pytest.mark.parametrize("then", [lambda ds: ds, with_a_call])
async def test_neither_reads_nor_restores_change_the_order(by, weights, then):
    def make():
        return ad.mix(sources(then=then), weights, seed=1, by=by).prefetch(700).take(4000)

    expected = await outcomes(make())
    assert await outcomes(make().with_options(ad.Options(max_read_ahead=3))) == expected
    assert await resumed(make, [0, 1, 40, 1500, 7, 1100]) == expected


PLACES = {
    "top": lambda ds: ds,
    "buffers": lambda ds: ds.prefetch(500).take(10**6).background(300),
    "repeat": lambda ds: ds.repeat(),
    "nested": lambda ds: ad.mix({"all": ds}, seed=0),
    "inner": lambda ds: ad.range(1).flat_map(lambda _: ds),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("by", [size, None])
@pytest.mark.parametrize("then", [lambda ds: ds, with_a_call])
async def test_a_state_restores_under_other_weights_and_sources(place, by, then):
    def make(weights):
        return PLACES[place](ad.mix(sources(weights, then), weights, seed=0, by=by))

    first, state = await saved_after(make(WEIGHTS), 3000)
    weights = {"web": 0.1, "new": 0.3, "math": 0.6}
    rest = await restored(make(weights), state, 5000)
    assert_each_source_is_in_order(first + rest)
    if place == "inner" and then is with_a_call:
        rest = rest[1024:]  # What `flat_map` had read ahead comes first.
    found = shares(rest) if by else shares(rest, lambda _: 1)
    assert found == pytest.approx(weights, abs=0.01 if by else 0.025)


async def test_a_source_of_weight_0_keeps_its_position():
    def make(code):
        return ad.mix(sources(["web", "code"]), {"web": 1, "code": code}, by=size)

    first, state = await saved_after(make(1), 100)
    async with make(0).open(state) as it:
        paused = await take(it, 500)
        state = await it.state_dict()
    rest = await restored(make(1), state, 2000)
    assert shares(paused) == {"web": 1}
    assert shares(rest)["code"] == pytest.approx(0.5, abs=0.01)
    assert_each_source_is_in_order(first + paused + rest)


@pytest.mark.parametrize("place", ["top", "repeat", "inner"])
async def test_seeds_files_and_rewrites_stay_with_their_source(place, tmp_path):
    for name in "abcd":
        lines = (json.dumps([name, at]) for at in range(300))
        (tmp_path / name).write_text("\n".join(lines))

    def source(name):
        ds = ad.read_jsonl(tmp_path / name).map(list, pure=True).map(tuple, pure=True)
        return ds.shuffle(20).filter(lambda x: x[1] % 7)

    def make(names):
        def mixed(_=None):
            parts = {name: source(name) for name in names}
            return ad.mix(parts, by=len).map(list, pure=True).map(tuple, pure=True)

        ds = ad.range(1).flat_map(mixed) if place == "inner" else PLACES[place](mixed())
        return ds.with_options(rewriting("map_fusion"))

    def of_c(elements):
        return [element for element in elements if element[0] == "c"][:150]

    _, state = await saved_after(make("bc"), 50)
    expected = of_c(await restored(make("bc"), state, 400))
    for names in ("c", "abc", "cd"):
        assert of_c(await restored(make(names), state, 200 * len(names))) == expected
    if place != "inner":
        (tmp_path / "c").write_text((tmp_path / "d").read_text())
        with pytest.raises(ad.StateError, match="in the source 'c' has changed"):
            await restored(make("ac"), state, 9)


class Passes:
    """Gives the number of its pass, which its own state holds."""

    def __init__(self, number=0):
        self.number = number

    def __iter__(self):
        self.number += 1
        return iter([self.number])

    def state_dict(self):
        return {"number": self.number}

    def load_state_dict(self, state):
        self.number = state["number"]


async def test_an_idle_iterable_gets_its_own_state():
    parts = {"a": ad.from_iterable(Passes(10)), "b": ad.from_iterable(Passes(20))}
    _, state = await saved_after(ad.mix({**parts, "c": ad.range(9)}, {"a": 0, "b": 0, "c": 1}), 1)
    assert await outcomes(ad.mix({"b": ad.from_iterable(Passes())}).open(state)) == [21]


async def test_sources_that_share_a_function_or_hold_datasets_can_be_left_out():
    shared = ad.range(99).filter(bool).map(abs, pure=True).map(str, pure=True)

    def holding(start):
        return ad.from_items([ad.range(start, start + 99)]).flat_map(lambda ds: ds)

    parts = {"a": shared, "b": shared, "c": holding(100), "d": holding(200)}

    def make(names):
        mixed = ad.mix({name: parts[name] for name in names}, by=lambda _: 1)
        return mixed.with_options(rewriting("map_fusion"))

    _, state = await saved_after(make("abcd"), 8)
    assert await restored(make("bd"), state, 4) == ["3", 202, "4", 203]


@pytest.mark.parametrize("place", ["top", "inner"])
@pytest.mark.parametrize("change", [lambda ds: ds.skip(1), lambda _: ad.range(9)])
async def test_a_changed_source_is_named(place, change):
    _, state = await saved_after(PLACES[place](ad.mix(sources(), seed=0)), 5)
    parts = sources(["new", "math", "web"])
    parts["math"] = change(parts["math"])
    with pytest.raises(ad.StateError, match="source 'math' differs"):
        await restored(PLACES[place](ad.mix(parts, seed=0)), state, 9)


async def test_a_list_does_not_restore_under_other_weights():
    parts = list(sources().values())
    _, state = await saved_after(ad.mix(parts, [1, 1, 1], by=size), 5)
    with pytest.raises(ad.StateError, match="differ in weights"):
        ad.mix(parts, [1, 1, 2], by=size).open(state)


async def test_a_list_of_states_restores_each_rank_with_another_source():
    def make(names, rank):
        return ad.mix(sources(names, lambda ds: ds.shard(2, rank)), by=lambda _: 1)

    states = [(await saved_after(make(["web"], rank), 3))[1] for rank in range(2)]
    got = await restored(make(["code", "web"], 1), states, 3)
    assert [x[:2] for x in got] == [("code", 1), ("code", 3), ("web", 7)]


@pytest.mark.parametrize("weights", [WEIGHTS, lambda n: {**WEIGHTS, "web": 1 + n}])
async def test_it_rewinds_far_through_a_batch(weights):
    def make():
        parts = {name: ad.range(at, 10**7, 3) for at, name in enumerate(WEIGHTS)}
        return ad.mix(parts, weights, by=lambda x: x % 9).batch(1000).prefetch(50)

    async with make().open() as it:
        await anext(it)
        while stage_named(it, "batch").elements < 50:
            await asyncio.sleep(0.01)
        state = await it.state_dict()
        assert len(pickle.dumps(state)) < 4000
        assert await restored(make(), state, 60) == await take(it, 60)


async def test_errors_that_were_read_ahead_go_with_their_source():
    def make(names):
        parts = {"a": ad.range(9).map(fail_on(2)), "b": ad.range(10, 13).map(int)}
        return ad.mix({name: parts[name] for name in names}, by=lambda _: 1).prefetch(9)

    first, state = await saved_after(make("ab"), 2)
    assert first + await outcomes(make("b").open(state)) == [0, 10, 11, 12]
    assert (await outcomes(make("a").open(state)))[:3] == [1, BoomError.__name__, 3]


async def test_sources_are_read_about_as_far_as_they_are_used():
    mixed = ad.mix(sources(then=with_a_call), WEIGHTS, by=size)
    async with mixed.batch(500, collate=list).take(4).open() as it:
        assert len(await outcomes(it)) == 4
    assert 2000 <= sum(s.elements for s in it.stats().stages if s.name == "map(tuple)") < 2100


async def test_stats_add_up_shares_and_passes_over_inner_datasets():
    def inner(_):
        parts = {
            "a\x1b": ad.from_items(["xxx"] * 5).repeat(4),
            "b": ad.range(10).map(str).repeat(2),
        }
        return ad.mix(parts, by=len)

    async with ad.range(3).flat_map(inner).open() as it:
        await outcomes(it)
    stage = stage_named(it, "mix")
    assert stage.shares == {"a\x1b": 0.75, "b": 0.25}
    assert stage.passes == {"a\x1b": 12, "b": 6}
    assert "mix: a\\x1b 75.0% (12 passes), b 25.0% (6 passes)" in str(it.stats())
    assert json.loads(json.dumps(it.stats().to_dict()))["stages"][-2]["shares"] == stage.shares


def test_stats_of_a_list_are_in_elements():
    with ad.mix([ad.range(30), ad.range(10)], seed=0).open_sync() as it:
        assert len(list(islice(it, 99))) == 40
    assert stage_named(it, "mix").shares == {"0": 0.75, "1": 0.25}


def test_the_report_shows_the_share_of_padding():
    stats = iter(ad.range(1)).stats()
    assert "padding" not in str(stats)
    padded = replace(stats, stages=[replace(stats.stages[0], padding_share=0.125)])
    assert "range: 12.5% padding" in str(padded)
