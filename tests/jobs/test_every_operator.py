"""Whatever follows a failed call, the next run makes it again, and nothing is lost or doubled."""

import asyncio
import tempfile
from itertools import count
from pathlib import Path

import pytest
from helpers import outcomes, plain
from hypothesis import given
from hypothesis import strategies as st
from job_folders import DownError, Service, inputs, lines
from operators import OPERATORS, UNORDERED
from pipelines import build, recipes

import asyncdata as ad

pytestmark = pytest.mark.one_loop


def as_text(element):
    return repr(plain(element))


async def write_until_done(ds, folder, **arguments):
    for runs in count(1):
        try:
            await asyncio.wait_for(ad.write_jsonl(ds, folder, **arguments), 30)
        except DownError:
            assert runs < 100
        else:
            return runs


def once_each(bad):
    bad = set(bad)
    return lambda x: x in bad and not bad.remove(x)


@pytest.mark.parametrize("concurrency", [None, 3])
@pytest.mark.parametrize("name", OPERATORS)
async def test_without_errors_the_output_is_that_of_an_unbroken_run(name, concurrency, tmp_path):
    def make(service):
        calls = ad.range(40).map(service.ask, concurrency=concurrency)
        return OPERATORS[name](calls).map(as_text)

    expected = await make(Service()).to_list()
    service = Service(once_each([0, 7, 8, 19, 39]))
    assert await write_until_done(make(service), tmp_path, part_bytes=100) > 1
    order = sorted if name in UNORDERED or "mix" in name else list  # A failure uses a draw.
    assert order(lines(tmp_path)) == order(expected)


@pytest.mark.parametrize("name", sorted(OPERATORS.keys() - {"repeat", "cache"}))
async def test_after_an_outage_only_the_recorded_inputs_are_missing(name, tmp_path):
    def make(service):
        return OPERATORS[name](ad.range(40).map(service.ask, concurrency=2)).map(as_text)

    service = Service(lambda x: x == 3 or x >= 11)
    arguments = {"errors": tmp_path / "errors", "max_consecutive_errors": 6, "part_bytes": 60}
    with pytest.raises(DownError):
        await ad.write_jsonl(make(service), tmp_path / "out", **arguments)
    service.recover()
    await ad.write_jsonl(make(service), tmp_path / "out", **arguments)
    recorded = inputs(tmp_path / "errors")
    assert len(recorded) == len(set(recorded)) < 12
    expected = await make(Service(recorded.__contains__)).ignore_errors(DownError).to_list()
    assert sorted(lines(tmp_path / "out")) == sorted(expected)


@pytest.mark.parametrize(
    "around",
    [
        lambda calls: ad.range(4).flat_map(lambda k: calls(range(10 * k, 10 * k + 10))),
        lambda calls: ad.range(20).interleave(
            lambda k: calls([2 * k, 2 * k + 1]), 3, concurrency=3
        ),
        lambda calls: calls(range(15)).concatenate(calls(range(15, 40))),
        lambda calls: ad.mix([calls(range(14)), calls(range(14, 40))], seed=0, stop="all"),
        lambda calls: ad.lanes(lambda n, i: calls(range(i, 40, n)), 2, global_batch_size=4),
        lambda calls: calls(range(40)).background().prefetch(5),
    ],
    ids=["flat_map", "interleave", "concatenate", "mix", "lanes", "background"],
)
async def test_an_outage_is_made_good_although_the_stage_that_failed_has_ended(around, tmp_path):
    def make():
        return around(lambda xs: ad.from_items(list(xs)).map(service.ask, concurrency=2))

    service = Service(lambda x: len(service.answered) >= 8)
    arguments = {"errors": tmp_path / "errors", "max_consecutive_errors": 20}
    with pytest.raises(DownError):
        await ad.write_jsonl(make(), tmp_path / "out", **arguments)
    service.recover()
    await ad.write_jsonl(make(), tmp_path / "out", **arguments)
    assert sorted(lines(tmp_path / "out") + inputs(tmp_path / "errors")) == list(range(40))
    assert len(inputs(tmp_path / "errors")) <= 12


@given(recipes(), st.sets(st.integers(0, 40), max_size=4), st.sampled_from([20, 100, 10**6]))
async def test_random_pipelines_that_are_stopped_give_the_same_rows(recipe, stops, part_bytes):
    results = await outcomes(build(recipe).open(epoch=0))
    seen = count()
    service = Service(lambda _: next(seen) in stops)
    ds = build(recipe).ignore_errors().map(service.ask, concurrency=2)
    with tempfile.TemporaryDirectory() as folder:
        await write_until_done(ds.map(int), Path(folder), part_bytes=part_bytes)
        assert lines(folder) == [x for x in results if not isinstance(x, str | BaseException)]
