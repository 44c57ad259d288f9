"""torch.utils.data.DataLoader."""

from functools import partial

import numpy as np
import photos
import workloads as w
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class Mapped:
    def __init__(self, function, items):
        self.function, self.items = function, items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.function(self.items[index])


class Chain(IterableDataset):
    def __iter__(self):
        numbers = range(w.CHAIN_N)
        if worker := get_worker_info():
            share = w.CHAIN_N // worker.num_workers
            numbers = range(worker.id * share, (worker.id + 1) * share)
        return w.shuffled(filter(w.is_even, map(w.add_one, numbers)))


def small_chain(workers, data):
    loader = DataLoader(Chain(), w.CHAIN_BATCH, num_workers=workers, collate_fn=np.array)
    return w.Job(loader, w.CHAIN_N // 2)


def jpeg(workers, data):
    dataset = Mapped(w.load_jpeg, w.files(data, "jpeg"))
    return w.Job(DataLoader(dataset, w.JPEG_BATCH, num_workers=workers), w.JPEG_N)


def cropped(spec, draft, data):
    dataset = Mapped(partial(photos.with_pillow, train=spec.train, draft=draft), spec.paths(data))
    return w.Job(DataLoader(dataset, w.JPEG_BATCH, num_workers=2), len(dataset))


def python_cpu(workers, data):
    dataset = Mapped(w.python_cpu, range(w.CPU_N))
    return w.Job(DataLoader(dataset, w.CPU_BATCH, num_workers=workers), w.CPU_N)


TABLE = {
    "small_chain": {f"workers{n}": partial(small_chain, n) for n in (0, 2)},
    "jpeg": {f"workers{n}": partial(jpeg, n) for n in (2, 3)},
    **{
        name: {
            "workers2": partial(cropped, spec, False),
            "workers2_draft": partial(cropped, spec, True),
        }
        for name, spec in photos.WORKLOADS.items()
    },
    "python_cpu": {f"workers{n}": partial(python_cpu, n) for n in (2, 3)},
}

if __name__ == "__main__":
    w.serve(TABLE)
