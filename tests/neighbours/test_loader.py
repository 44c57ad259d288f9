import asyncio
import copy
import gc
import inspect
import os
import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import psutil
import pytest
import torch
import torch_datasets as sets
from helpers import run_program
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data
from torch_datasets import listed, plain, seed_all

import asyncdata as ad
from asyncdata.torch import DataLoader

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork"),
    pytest.mark.timeout(300),
]

DATASETS = {"numbers": sets.Numbers, "records": sets.Records, "bulk": sets.InBulk}
ORDERS = {
    "plain": lambda n, g: {},
    "shuffle": lambda n, g: {"shuffle": True},
    "replacement": lambda n, g: {"sampler": data.RandomSampler(range(n), True, 2 * n, g)},
    "weighted": lambda n, g: {
        "sampler": data.WeightedRandomSampler(range(1, n + 1), n, generator=g)
    },
    "subset": lambda n, g: {"sampler": data.SubsetRandomSampler(range(0, n, 2), g)},
    "distributed": lambda n, g: {"sampler": data.DistributedSampler(range(n), 3, 1)},
    "list": lambda n, g: {"sampler": [n - 1, 0, 0]},
    "in_place": lambda n, g: {"sampler": sets.Shuffled(n, "in_place")},
    "lazy": lambda n, g: {"sampler": sets.Shuffled(n, "lazy")},
}
CASES = st.fixed_dictionaries(
    {
        "dataset": st.sampled_from(list(DATASETS)),
        "count": st.integers(1, 30),
        "order": st.sampled_from(list(ORDERS)),
        "batching": st.sampled_from(["size", "drop_last", "none", "batch_sampler"]),
        "size": st.integers(1, 7),
        "generator": st.booleans(),
        "collate_fn": st.sampled_from([None, repr]),
    }
)


def epochs_of(kind, case, **more):
    seed_all(7)
    generator = torch.Generator().manual_seed(3) if case["generator"] else None
    arguments = ORDERS[case["order"]](case["count"], generator)
    if case["batching"] == "batch_sampler":
        inner = arguments.get("sampler") or range(case["count"])
        arguments = {"batch_sampler": data.BatchSampler(inner, case["size"], False)}
    else:
        arguments["batch_size"] = None if case["batching"] == "none" else case["size"]
        arguments["drop_last"] = case["batching"] == "drop_last"
    dataset = DATASETS[case["dataset"]](case["count"])
    loader = kind(dataset, generator=generator, collate_fn=case["collate_fn"], **arguments, **more)
    return len(loader), [repr(list(loader)) for _ in range(3)], torch.rand(()).item()


@given(CASES)
def test_the_batches_are_torchs(case):
    assert epochs_of(DataLoader, case) == epochs_of(data.DataLoader, case)


@pytest.fixture(scope="module")
def warm_pool():
    with ad.ProcessPool() as pool:
        yield pool


@settings(max_examples=60)
@given(case=CASES, workers=st.sampled_from([1, 2, ad.AUTOTUNE]))
def test_with_workers_they_are_those_of_torch_with_none(warm_pool, case, workers):
    with pytest.MonkeyPatch.context() as patch:  # Each new worker takes seconds to import torch.
        patch.setattr("asyncdata._torch.torch_source.TorchSource.pool", lambda _: warm_pool)
        assert epochs_of(DataLoader, case, num_workers=workers) == epochs_of(data.DataLoader, case)


def test_with_no_workers_the_dataset_runs_in_the_callers_thread_with_its_draws():
    def both(kind):
        seed_all(0)
        first, second = (kind(sets.Noisy(9), 2, shuffle=True) for _ in range(2))
        return [(plain(pair), torch.rand(()).item()) for pair in zip(first, second, strict=True)]

    assert both(DataLoader) == both(data.DataLoader)
    loader = DataLoader(range(1), collate_fn=lambda _: threading.current_thread())
    assert list(loader) == [threading.current_thread()]
    assert isinstance(loader, data.DataLoader)


def test_a_hugging_face_dataset():
    rows = datasets.Dataset.from_dict({"x": np.arange(40).reshape(20, 2)}).with_format("torch")
    assert listed(DataLoader(rows, 8, num_workers=1)) == listed(data.DataLoader(rows, 8))


def test_draws_depend_on_the_seed_epoch_and_position_and_not_on_the_workers():
    def draws(loader, seed):
        torch.manual_seed(seed)
        loader.set_epoch(0)
        return [torch.cat([each for _, each in loader]) for _ in range(2)]

    one, three = (DataLoader(sets.Augmented(8), n + 1, num_workers=n) for n in (1, 3))
    found = [*draws(one, 0), *draws(one, 1)]
    assert len(torch.cat(found).unique()) == 4 * 8 * 4
    assert listed(draws(three, 0)) == listed(found[:2])


def test_a_loader_that_is_built_for_each_epoch_draws_anew():
    def draws():
        return listed(DataLoader(sets.Augmented(2), 2, num_workers=1))

    torch.manual_seed(0)
    assert draws() != draws()


def test_a_new_loader_starts_at_its_samplers_epoch():
    (sampler := data.DistributedSampler(range(4), 1, 0)).set_epoch(5)
    list(loader := DataLoader(range(4), sampler=sampler))
    assert loader.state_dict()["epoch"] == 6


def test_workers_know_who_they_are_and_last_as_long_as_the_loader():
    loader = DataLoader(sets.Workers(40), None, num_workers=2, worker_init_fn=sets.tag_worker)
    seen = set()
    while len(seen) < 2:
        seen |= set(map(tuple, loader))
    next(iter(loader))
    seen |= set(map(tuple, loader))
    assert sorted(each[1:] for each in seen) == [(n, 2, True, f"worker {n}") for n in (0, 1)]
    gc.disable()
    try:
        del loader
        assert not any(psutil.pid_exists(pid) for pid, *_ in seen)
    finally:
        gc.enable()


def test_persistent_workers_keep_the_dataset_as_it_was():
    loader = DataLoader(dataset := sets.Numbers(3), 3, num_workers=1, persistent_workers=True)
    assert listed(loader) == [[0, 1, 2]]
    dataset.bad = (1,)
    assert listed(loader) == [[0, 1, 2]]


def test_workers_see_a_change_to_the_dataset_in_the_next_epoch():
    loader = DataLoader(dataset := sets.Numbers(3), 3, num_workers=1)
    assert listed(loader) == [[0, 1, 2]]
    dataset.bad = (1,)
    with pytest.raises(KeyError):
        list(loader)


@pytest.mark.parametrize(
    ("kind", "workers"),
    [(sets.Numbers, 0), (sets.Numbers, 1), (sets.InBulk, 0), (sets.Awaited, 0)],
    ids=["here", "worker", "getitems", "async"],
)
def test_an_error_names_the_sample_and_the_next_batch_follows(kind, workers):
    batches = iter(DataLoader(kind(6, bad=[3]), 2, num_workers=workers, collate_fn=len))
    assert next(batches) == 2
    with pytest.raises(KeyError) as raised:
        next(batches)
    assert "in the dataset's sample at index 3" in raised.value.__notes__
    assert list(batches) == [2]


def test_a_timeout_is_torchs_error():
    with pytest.raises(RuntimeError, match="timed out after 0.5 seconds"):
        list(DataLoader(sets.Slow(3, bad=[1]), num_workers=1, timeout=0.5))


def test_a_dataset_that_cannot_be_pickled_is_a_clear_error():
    (dataset := sets.Numbers(3)).lock = threading.Lock()
    with pytest.raises(Exception, match="lock"):
        list(DataLoader(dataset, num_workers=1))


@pytest.mark.one_loop
@pytest.mark.parametrize("workers", [0, 1, ad.AUTOTUNE])
@pytest.mark.parametrize("kind", [sets.Numbers, sets.Awaited])
async def test_async_for_and_an_async_getitem(kind, workers):
    loader = DataLoader(kind(10), 4, num_workers=workers)
    expected = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert [plain(batch) async for batch in loader] == listed(loader) == expected


@pytest.mark.one_loop
async def test_a_cancelled_read_loses_no_batch():
    batches, found = aiter(DataLoader(sets.Slow(8), 2)), []
    while len(found) < 4:
        try:
            found += plain([await asyncio.wait_for(anext(batches), 0.002)])
        except TimeoutError:
            continue
    assert found == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert await anext(batches, None) is None


@pytest.mark.parametrize(("workers", "drop_last"), [(0, False), (1, True), (3, False)])
def test_an_iterable_dataset_gives_what_torch_gives(workers, drop_last):
    def epochs(kind):
        seed_all(0)
        loader = kind(stream := sets.Stream(30, True), 4, num_workers=workers, drop_last=drop_last)
        return [stream.set_epoch(epoch) or listed(loader) for epoch in range(2)]

    assert epochs(DataLoader) == epochs(data.DataLoader)


@pytest.mark.one_loop
async def test_an_iterable_dataset_in_async_for():
    assert [plain(each) async for each in DataLoader(sets.Stream(3), 2)] == [[0, 1], [2]]


@pytest.mark.one_loop
async def test_an_iterable_dataset_goes_on_after_an_error_in_async_for_too():
    def collate(samples):
        return samples if 2 not in samples else 1 / 0

    loader = DataLoader(sets.Stream(6), 2, collate_fn=collate)
    batches = iter(loader)
    assert next(batches) == [0, 1]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [[4, 5]]
    batches = aiter(loader)
    assert await anext(batches) == [0, 1]
    with pytest.raises(ZeroDivisionError):
        await anext(batches)
    assert [each async for each in batches] == [[4, 5]]


def test_set_epoch_reaches_the_sampler():
    sampler = data.DistributedSampler(range(20), 2, 0)
    (loader := DataLoader(range(20), 5, sampler=sampler)).set_epoch(3)
    assert sampler.epoch == 3
    assert listed(loader) == listed(data.DataLoader(range(20), 5, sampler=sampler))


def test_the_report_says_what_to_change():
    loader = DataLoader(sets.Slow(20), 4)
    assert loader.stats().advice == "nothing has run yet"
    list(loader)
    stats = loader.stats()
    assert (stats.bottleneck.name, stats.bottleneck.elements) == ("dataset", 5)
    assert "num_workers=AUTOTUNE" in stats.advice and "dataset" in str(stats)


def feed(world_size, rank):
    rows = ad.range(12).global_shuffle(seed=0).shard(world_size, rank)
    return rows.map(lambda x: {"x": np.array([x, x]), "name": str(x)}).batch(4)


@pytest.mark.parametrize("given", [feed, feed(1, 0)], ids=["function", "dataset"])
def test_our_datasets_give_tensors_and_each_pass_is_the_next_epoch(given):
    loader, expected = DataLoader(given), feed(1, 0)
    assert len(loader) == 3
    for _ in range(2):
        found = list(loader)
        assert isinstance(found[0]["x"], torch.Tensor) and listed(found) == listed(expected)
    batches = iter(loader)
    loader.sampler.set_epoch(7)
    assert listed(batches) == listed(expected.open_sync(epoch=7))
    assert listed(loader) == listed(expected.open_sync(epoch=8))
    assert listed(copy.deepcopy(loader)) == listed(feed(1, 0))
    assert loader.stats().stages[0].name == "global_shuffle"


def test_the_function_is_called_when_the_data_is_first_needed():
    calls = []
    loader = DataLoader(lambda *ranks: calls.append(ranks) or ad.range(3).repeat())
    assert not calls
    assert list(islice(loader, 2)) == list(islice(loader, 2)) == [0, 1]
    with pytest.raises(TypeError, match="no length"):
        len(loader)
    assert calls == [(1, 0)]


@pytest.mark.parametrize(
    "arguments",
    [{"batch_size": 2}, {"shuffle": True}, {"sampler": [0]}, {"collate_fn": list}, {"uneven": 1}],
    ids=lambda arguments: next(iter(arguments)),
)
def test_arguments_that_do_not_apply_are_refused(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        DataLoader(ad.range(3), **arguments)


def test_a_script_needs_no_main_guard_and_ends_in_the_middle_of_an_epoch():
    program = """
        import sys, asyncdata
        assert "torch" not in sys.modules
        import os, torch
        from asyncdata.torch import DataLoader

        class Pids(torch.utils.data.Dataset):
            __len__ = lambda self: 1000
            __getitem__ = lambda self, index: os.getpid()

        loader = DataLoader(Pids(), None, num_workers=1)
        print(next(iter(loader)))
        """
    pid = int(run_program(program))
    assert pid != os.getpid() and not psutil.pid_exists(pid)


def test_the_example_resumes_to_the_same_weights():
    example = Path(__file__).parents[2] / "examples/replace_dataloader.py"
    printed = subprocess.check_output([sys.executable, example], text=True)
    assert printed.endswith("the same weights: True\n")


def test_the_public_surface():
    ours, torchs = (inspect.signature(kind).parameters for kind in (DataLoader, data.DataLoader))
    assert [(p.name, p.default, p.kind) for p in ours.values()] == [
        *((p.name, p.default, p.kind) for p in torchs.values()),
        ("uneven", None, inspect.Parameter.KEYWORD_ONLY),
    ]
    own = {name for name in vars(DataLoader) if not name.startswith("_")}
    assert own == {"set_epoch", "stats", "state_dict", "load_state_dict"}


class SizedStream(sets.Stream):
    def __len__(self):
        return self.count


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("dataset", [range(7), SizedStream(7)], ids=["indexed", "iterable"])
def test_an_iterator_has_the_loaders_length(dataset, drop_last):
    next(batches := iter(loader := DataLoader(dataset, 2, drop_last=drop_last)))
    assert len(batches) == len(loader) == 4 - drop_last
    assert len(iter(DataLoader(feed))) == 3
    assert iter(DataLoader(sets.Stream(3)))  # True, although it has no length.


def test_a_subclass_may_replace_its_batch_sampler_as_timm_and_yolo_do():
    class Repeated:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            while True:
                yield from self.sampler

    def batches(kind):
        seed_all(0)
        loader = kind(range(10), 3, shuffle=True)
        object.__setattr__(loader, "batch_sampler", Repeated(loader.batch_sampler))
        return listed(islice(loader, 12))

    assert batches(DataLoader) == batches(data.DataLoader)


def test_set_epoch_reaches_a_batch_sampler_that_was_replaced():
    loader, sampler = DataLoader(range(20), 5), data.DistributedSampler(range(20), 2, 0)
    object.__setattr__(loader, "batch_sampler", data.BatchSampler(sampler, 5, False))
    loader.set_epoch(3)
    assert sampler.epoch == 3


def test_a_prefetch_factor_below_one_is_refused_by_name():
    with pytest.raises(ValueError, match="prefetch_factor"):
        DataLoader(ad.range(3), prefetch_factor=-1)


def test_errors_speak_of_the_loaders_own_arguments():
    with pytest.raises(TypeError, match="AUTOTUNE"):
        DataLoader(range(4), num_workers="auto")
    with pytest.raises(TypeError, match="worker_init_fn"):
        list(DataLoader([threading.Lock()], num_workers=1))
    with pytest.raises(RuntimeError, match=r"samples at \[2, 3\]"):
        list(DataLoader([torch.zeros(size) for size in (1, 1, 1, 2)], batch_size=2))
