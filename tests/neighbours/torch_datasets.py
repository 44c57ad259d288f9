"""Datasets and samplers as users write them. Worker processes import this module."""

import asyncio
import os
import random
import time

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, Sampler, get_worker_info


def plain(batch):
    if isinstance(batch, torch.Tensor | np.ndarray):
        return batch.tolist()
    if isinstance(batch, dict):
        return {name: plain(part) for name, part in batch.items()}
    return [plain(part) for part in batch] if isinstance(batch, list | tuple) else batch


def listed(batches):
    return list(map(plain, batches))


class Numbers(Dataset):
    def __init__(self, count, bad=()):
        self.count, self.bad = count, bad

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index in self.bad:
            raise KeyError("no such sample")
        return int(index)


class Records(Numbers):
    def __getitem__(self, index):
        return {"x": np.full(2, index, np.float32), "y": (index, f"name {index}")}


class InBulk(Numbers):
    def __getitems__(self, indices):
        return [(Numbers.__getitem__(self, index), len(indices)) for index in indices]


class Awaited(Numbers):
    async def __getitem__(self, index):
        await asyncio.sleep(0.001 * (index % 3))
        return Numbers.__getitem__(self, index)


class Augmented(Numbers):
    def __init__(self, count):
        super().__init__(count)
        self.rng = np.random.default_rng(0)

    def __getitem__(self, index):
        draws = [random.random(), np.random.rand(), torch.rand(()).item(), self.rng.random()]
        return index, torch.tensor(draws, dtype=torch.float64)


class Noisy(Numbers):
    def __getitem__(self, index):
        return index, torch.rand(()).item() + random.random()


class Workers(Numbers):
    tag = None

    def __getitem__(self, index):
        time.sleep(0.02)
        info = get_worker_info()
        return os.getpid(), info.id, info.num_workers, info.dataset is self, self.tag


def tag_worker(number):
    get_worker_info().dataset.tag = f"worker {number}"


class Slow(Numbers):
    def __getitem__(self, index):
        time.sleep(60 * (index in self.bad) + 0.005)
        return index


class Stream(IterableDataset):
    """The workers' shares differ in length."""

    def __init__(self, count, draws=False):
        self.count, self.draws, self.epoch = count, draws, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        info = get_worker_info()
        for x in range(self.count):
            if info is None or x * x % 7 % info.num_workers == info.id:
                noise = random.random() + np.random.rand() + torch.rand(()).item()
                yield x + 100 * self.epoch + noise * self.draws


class Shuffled(Sampler):
    def __init__(self, count, how):
        self.count, self.how = count, how
        self.order, self.passes, self.rng = list(range(count)), 0, random.Random(1)

    def __len__(self):
        return self.count

    def __iter__(self):
        self.passes += 1
        if self.how == "in_place":
            random.shuffle(self.order)
            yield from self.order
        elif self.how == "lazy":
            yield from (np.random.randint(self.count) for _ in range(self.count))
        else:
            rng = {"own": self.rng, "counted": random.Random(self.passes)}.get(self.how)
            yield from (rng or random.SystemRandom()).sample(range(self.count), self.count)


class Endless(Sampler):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        generator = torch.Generator().manual_seed(int(torch.randint(1000, ())))
        while True:
            yield from torch.randperm(self.count, generator=generator).tolist()


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


class SlowStream(IterableDataset):
    """It splits its samples among the workers, and each takes 10 ms."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        info = get_worker_info()
        for x in range(info.id, self.count, info.num_workers) if info else range(self.count):
            time.sleep(0.01)
            yield x


class SlowToLoad(SlowStream):
    def __setstate__(self, state):
        time.sleep(1)
        self.__dict__.update(state)


class Computed(Numbers):
    def __init__(self, count, seconds):
        super().__init__(count)
        self.seconds = seconds

    def __getitem__(self, index):
        end = time.process_time() + self.seconds
        while time.process_time() < end:
            pass
        return index


def with_worker(samples):
    """A `collate_fn` that also says which worker has made the batch."""
    info = get_worker_info()
    return list(samples), info and info.id
