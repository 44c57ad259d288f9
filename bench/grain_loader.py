"""Grain's Dataset API."""

import sys
from functools import partial

import grain
import numpy as np
import workloads as w
from absl import flags

SERIAL = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)


class FakeFileIterator(grain.DatasetIterator):
    def __init__(self, spec):
        super().__init__()
        self.items = w.fake_file(spec)

    def __next__(self):
        return next(self.items)

    def get_state(self):
        return {}

    def set_state(self, state):
        raise NotImplementedError


class FakeFile(grain.IterDataset):
    def __init__(self, spec):
        super().__init__()
        self.spec = spec

    def __iter__(self):
        return FakeFileIterator(self.spec)


def interleave(name, elements, data, ahead=1, buffer=1):
    spec = w.INTERLEAVE[name]
    ds = grain.experimental.InterleaveIterDataset(
        grain.MapDataset.range(10_000).map(lambda _: FakeFile(spec)),
        cycle_length=spec.cycle_length,
        make_iter_buffer_size=ahead,
        iter_buffer_size=buffer,
    )
    return w.Job(ds, elements, w.one)


def small_chain(options, n, data):
    ds = grain.MapDataset.range(n).map(w.add_one).filter(w.is_even).to_iter_dataset(options)
    ds = grain.experimental.WindowShuffleIterDataset(ds, window_size=w.CHAIN_BUFFER, seed=0)
    return w.Job(ds.batch(w.CHAIN_BATCH, batch_fn=np.array), n // 2)


def mapped(items, function, batch, threads=0, workers=0):
    options = grain.ReadOptions(threads, 2 * batch) if threads else SERIAL
    ds = grain.MapDataset.source(items).map(function).to_iter_dataset(options).batch(batch)
    if workers:
        ds = ds.mp_prefetch(grain.MultiprocessingOptions(workers, per_worker_buffer_size=2))
    return w.Job(ds, len(items))


def jpeg(data, **parallelism):
    return mapped(w.files(data, "jpeg"), w.load_jpeg, w.JPEG_BATCH, **parallelism)


def python_cpu(data, **parallelism):
    return mapped(range(w.CPU_N), w.python_cpu, w.CPU_BATCH, **parallelism)


REMOTE = partial(interleave, "remote_file_simulation", 5_000)
FAST = partial(interleave, "fast_input", 20_000)
TABLE = {
    "remote_file_simulation": {
        **{f"ahead{n}_buffer100": partial(REMOTE, ahead=n, buffer=100) for n in (20, 40)},
        "ahead20_buffer2": partial(REMOTE, ahead=20, buffer=2),
        "default": REMOTE,
    },
    "remote_50k": {
        f"ahead{n}_buffer100": partial(
            interleave, "remote_file_simulation", 50_000, ahead=n, buffer=100
        )
        for n in (40, 80, 160)
    },
    "fast_input": {"buffer128": partial(FAST, buffer=128), "default": FAST},
    "small_chain": {
        "no_threads": partial(small_chain, SERIAL, 100_000),
        "default": partial(small_chain, None, 40_000),
    },
    "jpeg": {
        "threads2": partial(jpeg, threads=2),
        "workers2": partial(jpeg, workers=2),
    },
    "python_cpu": {f"workers{n}": partial(python_cpu, workers=n) for n in (2, 3)},
}

if __name__ == "__main__":
    flags.FLAGS(sys.argv[:1])
    w.serve(TABLE)
