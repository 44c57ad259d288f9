"""Each piece of the `DataLoader`'s advice is given where it fits, and then followed.

On the virtual clock the loader has to get faster. With real workers, whose speed depends on the
machine, more of them have to work, or there has to be less work.
"""

import asyncio
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
import torch_datasets as sets

import asyncdata as ad
from asyncdata._autotune.free_cores import FreeCores
from asyncdata._base import cpu_use, machine
from asyncdata._runtime.stats import Stats
from asyncdata._torch.advice import LoaderAdvice
from asyncdata.torch import DataLoader

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.timeout(300),
]
virtual = pytest.mark.virtual_time


class Epoch(NamedTuple):
    samples: list
    stats: Stats
    workers: int = 0  # That made some batch.

    def gives(self, advice):
        pattern = ".*".join(map(re.escape, re.split(r"\{.*?\}", advice.value)))
        assert re.fullmatch(pattern, self.stats.advice), str(self.stats)
        return self


def naming_workers(dataset, batch_size=1, **arguments):
    return DataLoader(dataset, batch_size, collate_fn=sets.with_worker, **arguments)


def epoch_of(loader, step=0.0):
    samples, workers = [], set()
    for batch, worker in loader:
        samples += batch
        workers.add(worker)
        if step:
            time.sleep(step)
    return Epoch(sorted(samples), loader.stats(), len(workers - {None}))


def second_epoch_of(loader, step=0.0):
    """The first one starts the workers."""
    epoch_of(loader)
    return epoch_of(loader, step)


async def async_epoch_of(loader, step=0.0):
    batches = []
    async for batch in loader:
        batches.append(batch)
        await asyncio.sleep(step)
    return Epoch(torch.cat(batches).tolist(), loader.stats())


def assert_faster(before, after):
    assert after.samples == before.samples
    assert after.stats.elapsed < 0.8 * before.stats.elapsed


def assert_ends_advice(before, after):
    assert after.samples == before.samples
    assert after.stats.advice.split()[:3] != before.stats.advice.split()[:3]


def assert_more_workers(before, after):
    assert after.samples == before.samples
    assert after.workers > before.workers


class Remote(sets.Numbers):
    """Its server answers `slots` requests at a time."""

    def __init__(self, count, seconds=0.1, slots=1000):
        super().__init__(count)
        self.seconds, self.free = seconds, asyncio.Semaphore(slots)

    async def __getitem__(self, index):
        async with self.free:
            return await asyncio.sleep(self.seconds, index)


@pytest.fixture(autouse=True)
def other_programs_are_unknown(monkeypatch):
    monkeypatch.setattr(cpu_use, "_CORES", os.devnull)


def test_every_piece_has_a_test():
    tested = re.findall(r"gives\(LoaderAdvice\.(\w+)\)", Path(__file__).read_text())
    assert set(tested) == set(LoaderAdvice.__members__)


@virtual
async def test_a_faster_step():
    loader = DataLoader(Remote(30), num_workers=ad.AUTOTUNE)
    before = (await async_epoch_of(loader, step=2)).gives(LoaderAdvice.KEEPS_UP)
    assert_faster(before, await async_epoch_of(loader, step=1))


def test_larger_batches_where_each_is_quick():
    before = epoch_of(naming_workers(range(5000))).gives(LoaderAdvice.LARGER_BATCHES)
    after = epoch_of(naming_workers(range(5000), 500))
    assert after.samples == before.samples
    assert after.stats.stages[-1].elements < before.stats.stages[-1].elements / 100


@virtual
async def test_tuned_workers_in_place_of_none():
    before = (await async_epoch_of(DataLoader(Remote(100)))).gives(LoaderAdvice.USE_AUTOTUNE)
    assert_faster(before, await async_epoch_of(DataLoader(Remote(100), num_workers=ad.AUTOTUNE)))


def test_a_later_epoch_and_then_more_workers():
    loader = naming_workers(sets.Slow(120), 4, num_workers=1)
    first = epoch_of(loader).gives(LoaderAdvice.STARTING)
    assert_ends_advice(first, second := epoch_of(loader).gives(LoaderAdvice.MORE_WORKERS))
    assert_more_workers(second, second_epoch_of(naming_workers(sets.Slow(120), 4, num_workers=2)))


def test_persistent_workers_where_each_epoch_loads_the_dataset():
    def epoch(persistent):
        loader = naming_workers(sets.SlowToLoad(10), num_workers=1, persistent_workers=persistent)
        return second_epoch_of(loader)

    before, after = epoch(False).gives(LoaderAdvice.STARTING), epoch(True)
    assert "persistent_workers=True" in before.stats.advice
    assert_ends_advice(before, after)


def test_one_worker_and_then_more_for_an_iterable_dataset():
    def loader(workers):
        return naming_workers(sets.SlowStream(64), 4, num_workers=workers)

    none, one = epoch_of(loader(0), step=0.04).gives(LoaderAdvice.ONE_WORKER), loader(ad.AUTOTUNE)
    assert_more_workers(none, second_epoch_of(one, step=0.04))
    assert_more_workers(
        epoch_of(one).gives(LoaderAdvice.SPLIT_AMONG_MORE), second_epoch_of(loader(2))
    )


@pytest.mark.parametrize("by_others", [False, True])
def test_cheaper_samples_and_no_more_workers_once_the_cores_are_used(by_others, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 8 if by_others else 0.1)
    if by_others:
        none_free = property(lambda _: 0.0, lambda *_: None)
        monkeypatch.setattr(FreeCores, "average", none_free, raising=False)
    loader = naming_workers(dataset := sets.Computed(40, 0.02), 4, num_workers=1)
    before = second_epoch_of(loader)
    if by_others:
        before.gives(LoaderAdvice.NO_FREE_CORE)
    else:
        before.gives(LoaderAdvice.CHEAPER)
    dataset.seconds = 0.002
    after = epoch_of(loader)
    assert after.samples == before.samples
    cpu = [sum(stage.cpu_time for stage in each.stats.stages) for each in (before, after)]
    assert cpu[1] < cpu[0]


@virtual
async def test_cheaper_samples_where_the_tuner_gains_nothing():
    def epoch(seconds):
        dataset = Remote(600, seconds, slots=4)
        return async_epoch_of(DataLoader(dataset, num_workers=ad.AUTOTUNE, prefetch_factor=8))

    assert_faster((await epoch(0.1)).gives(LoaderAdvice.CHEAPER), await epoch(0.05))


@virtual
async def test_a_larger_prefetch_factor(monkeypatch):
    def epoch(factor):
        loader = DataLoader(Remote(1000), num_workers=ad.AUTOTUNE, prefetch_factor=factor)
        return async_epoch_of(loader)

    monkeypatch.setattr(machine, "cores", lambda: 2)
    assert_faster((await epoch(1)).gives(LoaderAdvice.PREFETCH_FACTOR), await epoch(4))


@virtual
async def test_a_longer_run():
    def epoch(count):
        loader = DataLoader(Remote(count), num_workers=ad.AUTOTUNE, prefetch_factor=32)
        return async_epoch_of(loader)

    short, long = (await epoch(30)).gives(LoaderAdvice.TOO_SOON), await epoch(1500)
    assert long.stats.elapsed / 1500 < 0.5 * short.stats.elapsed / 30
