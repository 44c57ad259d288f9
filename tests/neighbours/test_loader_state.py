import io
import random
from itertools import islice

import datasets
import pytest
import stored_loaders
import torch
import torch_datasets as sets
from helpers import DATA, fail_on
from torch.utils import data
from torch_datasets import listed, plain, seed_all

import asyncdata as ad
from asyncdata.torch import DataLoader

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.timeout(300),
]

N = 14


def generator():
    return torch.Generator().manual_seed(torch.initial_seed())


def indexed(kind=sets.Numbers, **arguments):
    return DataLoader(kind(N), 3, **arguments)


def streamed(world_size, rank):
    return ad.range(N).filter(lambda _: True).shuffle(5).map(int, concurrency=2).batch(3)


class Buckets(data.Sampler):
    """Each epoch has one batch more."""

    def __init__(self):
        self.passes = 0

    def __len__(self):
        return 4 + self.passes

    def __iter__(self):
        yield from [[random.randrange(N)] for _ in range(len(self))]
        self.passes += 1


class CountsItsEpochs(data.DistributedSampler):
    def __iter__(self):
        yield from super().__iter__()
        self.epoch += 1


class OwnNoise(sets.Numbers):
    def __init__(self, count):
        super().__init__(count)
        self.rng = random.Random(0)

    def __getitem__(self, index):
        return self.rng.random()


class OwnShuffle(data.IterableDataset):
    def __init__(self):
        self.rng, self.passes = random.Random(0), 0

    def __iter__(self):
        self.passes += 1
        return iter(self.rng.sample(range(self.passes, self.passes + N), N))


LOADERS = {
    "buckets": lambda: DataLoader(range(N), batch_sampler=Buckets()),
    "own_noise": lambda: indexed(OwnNoise),
    "own_shuffle": lambda: DataLoader(OwnShuffle(), 3),
    "plain": indexed,
    "shuffle": lambda: indexed(shuffle=True),
    "augmented": lambda: indexed(sets.Noisy, shuffle=True),
    "async": lambda: indexed(sets.Awaited, shuffle=True),
    "generator": lambda: indexed(shuffle=True, generator=generator(), drop_last=True),
    "weighted": lambda: indexed(
        sampler=data.WeightedRandomSampler([1] * N, N, generator=generator())
    ),
    "subset": lambda: indexed(sampler=data.SubsetRandomSampler(range(N))),
    "unbatched": lambda: DataLoader(range(5), None, shuffle=True),
    "batch_sampler": lambda: DataLoader(
        range(N), batch_sampler=data.BatchSampler(sets.Shuffled(N, "own"), 3, False)
    ),
    **{
        how: lambda how=how: indexed(sampler=sets.Shuffled(N, how))
        for how in ("in_place", "lazy", "own", "counted")
    },
    "iterable": lambda: DataLoader(sets.Stream(N, draws=True), 3),
    "addressed": lambda: DataLoader(ad.range(N).global_shuffle().batch(3)),
    "streamed": lambda: DataLoader(streamed),
}


def stored(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def restored(make, state, seed=99):
    seed_all(seed)
    (loader := make()).load_state_dict(stored(state))
    return loader


@pytest.mark.parametrize("stop", [0, 1, 3])
@pytest.mark.parametrize("name", LOADERS)
def test_a_restore_gives_the_rest_and_the_epochs_after_it(name, stop):
    seed_all(0)
    list(loader := LOADERS[name]())
    list(islice(batches := iter(loader), stop))
    state = loader.state_dict()
    expected = [listed(batches), listed(loader)]
    other = restored(LOADERS[name], state)
    before = torch.get_rng_state()
    assert [listed(other), listed(other)] == expected
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("sees_the_end", [True, False])
@pytest.mark.parametrize("name", LOADERS)
def test_a_state_at_an_epochs_end_begins_the_next(name, sees_the_end):
    if not sees_the_end and name in ("iterable", "own_shuffle", "streamed"):
        pytest.skip("with no length, the end is known only once it is read")
    seed_all(0)
    loader = LOADERS[name]()
    list(loader if sees_the_end else islice(loader, len(loader)))
    state = loader.state_dict()
    assert (state["epoch"], state["batches"]) == (1, 0)
    expected = listed(loader)
    assert listed(restored(LOADERS[name], state)) == expected


@pytest.mark.parametrize("name", LOADERS)
def test_a_restored_loader_can_be_saved_again_at_every_step(name):
    seed_all(0)
    loader = LOADERS[name]()
    first = plain(next(batches := iter(loader)))
    state = loader.state_dict()
    expected, found = [first, *listed(batches)], [first]
    while len(found) < len(expected):
        loader = restored(LOADERS[name], restored(LOADERS[name], state).state_dict(), len(found))
        found.append(plain(next(iter(loader))))
        state = loader.state_dict()
    assert found == expected


@pytest.mark.parametrize(
    "sampler", [sets.Shuffled(N, "system"), sets.Endless(N)], ids=["system", "endless"]
)
def test_samplers_that_never_repeat_themselves_or_never_end(sampler):
    list(islice(batches := iter(loader := indexed(sampler=sampler)), 2))
    state = loader.state_dict()
    expected = listed(islice(batches, 9))
    assert listed(islice(restored(lambda: indexed(sampler=sampler), state), 9)) == expected


def test_a_trainer_that_restores_the_generators_itself_gets_an_unbroken_run():
    def train(loader, epochs, saves=None):
        for _ in range(epochs):
            for batch in loader:
                yield plain(batch), torch.rand(()).item()
                if saves is not None:
                    saves.append((loader.state_dict(), torch.get_rng_state()))

    seed_all(0)
    unbroken = list(train(indexed(shuffle=True), 3, saves := []))
    loader = restored(lambda: indexed(shuffle=True), saves[6][0])
    torch.set_rng_state(saves[6][1])
    assert list(train(loader, 2)) == unbroken[7:]


def test_a_state_of_torchs_samplers_is_small():
    next(iter(loader := DataLoader(range(10**6), 32, shuffle=True)))
    assert len(loader.state_dict()["payload"]) < 30_000


def test_it_restores_on_another_number_of_workers_with_the_same_draws():
    seed_all(0)
    list(islice(batches := iter(loader := indexed(sets.Augmented, shuffle=True, num_workers=2)), 2))
    state = loader.state_dict()
    expected = [listed(batches), listed(loader)]
    other = restored(lambda: indexed(sets.Augmented, shuffle=True, num_workers=ad.AUTOTUNE), state)
    assert [listed(other), listed(other)] == expected


def test_an_iterable_dataset_restores_on_as_many_workers():
    def make(workers=2):
        return DataLoader(sets.Stream(30, draws=True), 2, num_workers=workers)

    list(islice(batches := iter(loader := make()), 5))
    state = loader.state_dict()
    assert listed(restored(make, state)) == listed(batches)
    with pytest.raises(ad.StateError, match="num_workers=2, and this loader has 1"):
        make(1).load_state_dict(state)


@pytest.mark.parametrize("stop", [2, 5])
def test_the_loops_own_set_epoch_fits_a_restore(stop):
    def run(loader, first):
        for epoch in range(first, 3):
            loader.set_epoch(epoch)
            yield from ((epoch, plain(batch)) for batch in loader)

    def make():
        return indexed(sampler=data.DistributedSampler(range(N), 1, 0))

    unbroken = list(run(make(), 0))
    list(islice(run(loader := make(), 0), 5 + stop))
    assert list(run(restored(make, loader.state_dict()), 1)) == unbroken[5 + stop :]
    assert list(run(restored(make, loader.state_dict()), 2)) == unbroken[10:]


@pytest.mark.parametrize(
    "make",
    [
        lambda: DataLoader(sets.Numbers(6, bad=[1])),
        lambda: DataLoader(ad.range(6).map(fail_on(1)).batch(1)),
    ],
    ids=["torch", "ours"],
)
def test_an_error_before_the_save_does_not_come_again(make):
    next(batches := iter(loader := make()))
    with pytest.raises(Exception, match="1|no such"):
        next(batches)
    assert listed(restored(make, loader.state_dict())) == [[2], [3], [4], [5]]


@pytest.mark.one_loop
@pytest.mark.parametrize("name", ["shuffle", "iterable", "streamed", "background"])
async def test_under_async_for(name):
    make = LOADERS.get(name, lambda: DataLoader(ad.range(N).filter(bool).batch(3).background()))
    make = make if name != "iterable" else lambda: DataLoader(sets.Stream(N), 3)
    await anext(batches := aiter(loader := make()))
    state = loader.state_dict()
    expected = [plain(batch) async for batch in batches]
    assert [plain(batch) async for batch in restored(make, state)] == expected


def test_a_pipeline_that_cannot_be_saved_fails_only_at_the_restore():
    next(iter(loader := DataLoader(ad.from_iterable(iter(range(99))))))
    state = loader.state_dict()
    with pytest.raises(ad.StateError, match="one-shot"):
        loader.load_state_dict(state)


def test_a_state_that_does_not_fit_is_refused():
    next(iter(loader := indexed(shuffle=True)))
    state = loader.state_dict()
    for other, given, message in [
        (DataLoader(range(N), 4, shuffle=True), state, "batch_size=3"),
        (DataLoader(range(99), 3, shuffle=True), state, "length=5"),
        (indexed(), state, "RandomSampler"),
        (DataLoader(streamed), state, "is of an indexed dataset"),
        (loader, {"epoch": 1}, "no result of"),
        (loader, {**state, "payload": state["payload"][:-9]}, "damaged"),
        (loader, {**state, "version": 2}, "upgrade"),
    ]:
        with pytest.raises(ad.StateError, match=message):
            other.load_state_dict(given)


def test_a_sampler_that_counts_its_epochs_may_be_given_the_saved_one():
    def make():
        return indexed(sampler=CountsItsEpochs(range(N), 1, 0))

    next(batches := iter(loader := make()))
    other = restored(make, loader.state_dict())
    other.sampler.set_epoch(0)
    assert [listed(other), listed(other)] == [listed(batches), listed(loader)]


def test_a_hugging_face_stream_is_restored_in_its_epoch():
    def make():
        rows = datasets.Dataset.from_dict({"x": range(N)}).to_iterable_dataset(4)
        return DataLoader(rows.shuffle(seed=0, buffer_size=4), 3)

    (loader := make()).dataset.set_epoch(3)
    next(batches := iter(loader))
    state = loader.state_dict()
    assert listed(restored(make, state)) == listed(batches)
    (other := restored(make, state)).dataset.set_epoch(4)
    loader.dataset.set_epoch(4)
    assert listed(other) == listed(loader)


def test_a_replay_raises_a_new_error_and_no_old_one():
    class Mapped(data.IterableDataset):
        def __init__(self, bad):
            self.fn = fail_on(bad)

        def __iter__(self):
            return map(self.fn, range(5))

    next(batches := iter(loader := DataLoader(Mapped(1))))
    with pytest.raises(Exception, match="1"):
        next(batches)
    state = loader.state_dict()
    assert listed(restored(lambda: DataLoader(Mapped(1)), state)) == [[2], [3], [4]]
    with pytest.raises(Exception, match="0"):
        list(restored(lambda: DataLoader(Mapped(0)), state))


def test_a_state_follows_the_iterator_that_was_read_last():
    next(batches := iter(loader := indexed(shuffle=True)))
    next(iter(loader))
    next(batches)
    assert listed(restored(lambda: indexed(shuffle=True), loader.state_dict())) == listed(batches)


def test_of_two_iterators_the_first_to_read_takes_the_restore():
    next(iter(loader := indexed()))
    other = restored(indexed, loader.state_dict())
    first, second = iter(other), iter(other)
    assert (len(list(second)), len(list(first))) == (4, 5)


@pytest.mark.parametrize("name", stored_loaders.LOADERS)
def test_a_recorded_state_goes_on(name):
    recorded = torch.load(DATA / "loader_1" / f"{name}.pt", weights_only=True)
    loader = restored(stored_loaders.LOADERS[name], recorded["state"])
    assert [listed(loader), listed(loader)] == recorded["rest"]
