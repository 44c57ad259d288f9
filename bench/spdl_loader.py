"""SPDL."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import workloads as w
from spdl.pipeline import AsyncQueue, PipelineBuilder


def run(builder, threads, pool=None, sink=4):
    pipeline = builder.add_sink(sink).build(
        num_threads=threads,
        queue_class=AsyncQueue,  # With the next line: no statistics.
        task_hook_factory=lambda _: [],
    )
    try:
        with pipeline.auto_stop():
            yield from pipeline
    finally:
        if pool:
            pool.shutdown()


async def numbers(n):
    for i in range(n):
        yield i


async def add_one(x):
    return w.add_one(x)


async def keep_even(x):
    return x if w.is_even(x) else None


def chain_in_stages(data, n=20_000):
    """SPDL has no shuffle stage, so this variant does less work than the others."""
    builder = PipelineBuilder().add_source(numbers(n)).pipe(add_one).pipe(keep_even)
    return w.Job(run(builder.aggregate(w.CHAIN_BATCH).pipe(np.array), 1), n // 2)


def chain_in_source(data, n=100_000):
    async def source():
        for x in w.shuffled(filter(w.is_even, map(w.add_one, range(n)))):
            yield x

    builder = PipelineBuilder().add_source(source()).aggregate(w.CHAIN_BATCH).pipe(np.array)
    return w.Job(run(builder, 1), n // 2)


def map_and_stack(function, items):
    return np.stack([function(item) for item in items])


def by_batch(items, function, batch, workers, processes=False):
    pool = ProcessPoolExecutor(workers) if processes else None
    builder = PipelineBuilder().add_source(items).aggregate(batch)
    builder.pipe(function, concurrency=2 * workers, executor=pool, output_order="input")
    return w.Job(run(builder, workers, pool), len(items))


def by_element(items, function, batch, workers, processes=False):
    pool = ProcessPoolExecutor(workers) if processes else None
    builder = PipelineBuilder().add_source(items)
    builder.pipe(function, concurrency=4 * workers, executor=pool, output_order="input")
    return w.Job(run(builder.aggregate(batch).pipe(np.stack), workers, pool), len(items))


def jpeg(shape, function, workers, data):
    return shape(w.files(data, "jpeg"), function, w.JPEG_BATCH, workers)


def python_cpu(shape, function, data):
    return shape(range(w.CPU_N), function, w.CPU_BATCH, 2, processes=True)


def async_io(data, group=0):
    builder = PipelineBuilder().add_source(numbers(w.IO_N))
    builder.pipe(w.io_call, concurrency=w.IO_CONCURRENCY, output_order="input")
    if group:
        return w.Job(run(builder.aggregate(group), 1), w.IO_N)
    return w.Job(run(builder, 1, sink=w.IO_CONCURRENCY), w.IO_N, w.one)


TABLE = {
    "small_chain": {"generators_in_source": chain_in_source, "stages_no_shuffle": chain_in_stages},
    "jpeg": {
        "threads2_by_batch": partial(jpeg, by_batch, partial(map_and_stack, w.load_jpeg), 2),
        "threads3_by_element": partial(jpeg, by_element, w.load_jpeg, 3),
    },
    "python_cpu": {
        "processes2_by_batch": partial(python_cpu, by_batch, partial(map_and_stack, w.python_cpu)),
        "processes2_by_element": partial(python_cpu, by_element, w.python_cpu),
    },
    "async_io": {"aggregate32": partial(async_io, group=32), "one_by_one": async_io},
}

if __name__ == "__main__":
    w.serve(TABLE)
