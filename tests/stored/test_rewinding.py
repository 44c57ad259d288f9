"""A state holds positions in place of what `pack`, `unbatch` and `batch_by_size` gave ahead."""

import asyncio
import pickle

import numpy as np
import pytest
import uvloop
from helpers import fail_on, outcomes, stage_named, stored, until
from hypothesis import given
from hypothesis import strategies as st

import asyncdata as ad

BASE = np.arange(1_000_000)


def document(x):
    return BASE[x : x + 1 + x * 7919 % 400]


def documents(count=10**9):
    return ad.range(count).map(document, pure=True)


def in_batches():
    return ad.range(10**9).batch(64).map(lambda xs: list(map(document, xs)), pure=True).unbatch()


def with_fields():
    return documents().map(lambda ids: {"ids": ids, "labels": -ids}, pure=True)


# With the number of outputs to read ahead, and the most bytes of a state.
CASES = {
    "split": (lambda: documents().pack(128), 5000, 8_000),
    "long documents": (lambda: ad.from_items([BASE]).repeat().pack(64), 5000, 8_000),
    "whole": (lambda: documents().pack(512, split=False), 3000, 8_000),
    "fields": (lambda: with_fields().pack(128), 3000, 8_000),
    "bins": (lambda: documents().pack(512, split=False, bins=8), 1000, 8_000 + 8 * 512 * 8),
    "unbatch": (in_batches, 3000, 8_000),
    "unbatch and pack": (lambda: in_batches().pack(128), 3000, 8_000),
    "batch_by_size": (lambda: documents().batch_by_size(800), 1000, 15_000),
    "sorted": (lambda: documents().batch_by_size(800, size=np.size, buffer_size=50), 300, 15_000),
}


@pytest.mark.one_loop
@pytest.mark.parametrize("name", CASES)
async def test_a_state_is_small_however_far_buffers_read_also_after_a_restore(name):
    make, ahead, most_bytes = CASES[name]
    kind = "unbatch" if name == "unbatch" else "pack" if "pack" in repr(make()) else "batch_by_size"
    seen, state = [], None
    for count in (1, 7, 1, 150, 2):
        async with make().prefetch(ahead).open(state) as it:
            seen += await outcomes(it, count)
            await until(lambda: stage_named(it, kind).elements >= ahead)
            state = await it.state_dict()
        assert len(pickle.dumps(state)) < most_bytes
    async with make().open(state) as it:
        seen += await outcomes(it, 100)
    assert seen == await outcomes(make(), len(seen))


@pytest.mark.one_loop
@pytest.mark.parametrize("bins", [1, 4])
async def test_rows_from_before_what_pack_remembers_are_stored(bins, monkeypatch):
    monkeypatch.setattr("asyncdata._stages.rewinding._MARKS", 100)
    monkeypatch.setattr("asyncdata._ops.pack.best_fit._SHARED_BYTES", 0)
    monkeypatch.setattr("asyncdata._ops.pack.best_fit._LEAST_BYTES", 200_000)
    ds = documents(1500).pack(512, split=False, bins=bins)
    expected = await outcomes(ds)
    async with ds.prefetch(1000).open() as it:
        first = await outcomes(it, 3)
        await until(lambda: stage_named(it, "pack").elements == len(expected))
        state = await it.state_dict()
    assert len(pickle.dumps(state)) > 1_000_000
    assert first + await outcomes(ds.open(state)) == expected


@pytest.mark.one_loop
async def test_an_offset_is_not_applied_to_the_next_document_if_its_own_now_fails():
    failing = []
    ds = ad.range(2).map(lambda x: [fail_on(*failing)(x)] * 6, pure=True).pack(2)
    ds = ds.map(lambda row: row["tokens"], pure=True)
    async with ds.open() as it:
        await anext(it)
        state = await it.state_dict()
    failing.append(0)
    assert await outcomes(ds.open(state)) == ["BoomError", [1, 1], [1, 1], [1, 1]]


RESHAPERS = [
    lambda ds: ds.pack(4),
    lambda ds: ds.pack(7, split=False),
    lambda ds: ds.pack(7, split=False, bins=3),
    lambda ds: ds.pack(5, split=False, bins=2, truncate=True),
    lambda ds: ds.unbatch(),
    lambda ds: ds.batch(3, collate=list).unbatch().pack(4),
    lambda ds: ds.batch_by_size(8),
    lambda ds: ds.batch_by_size(8, size=lambda x: len(x), buffer_size=4),
]
FAILS, NO_DOCUMENT, NO_COMMON_DTYPE = -1, -2, -3


@given(
    st.sampled_from(RESHAPERS),
    st.lists(st.integers(0, 7) | st.integers(-3, 9), max_size=50),
    st.lists(st.integers(0, 6), min_size=1, max_size=6),
    st.sampled_from([0, 2, 30]),
)
def test_errors_and_outputs_come_once_wherever_a_state_is_saved(reshape, lengths, stops, ahead):
    def load(at):
        length = fail_on(FAILS)(lengths[at])
        return {NO_DOCUMENT: None, NO_COMMON_DTYPE: [2**63 + 1]}.get(length, [-at] * length)

    ds = reshape(ad.range(len(lengths)).map(load, pure=True)).prefetch(ahead)

    async def check():
        seen, state = [], None
        for count in stops:
            async with ds.open(state) as it:
                seen += await outcomes(it, count)
                await asyncio.sleep(0.002)  # So that the buffer fills.
                state = stored(await it.state_dict())
        assert seen + await outcomes(ds.open(state)) == await outcomes(ds)

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(check())
