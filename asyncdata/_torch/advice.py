"""The advice in a `DataLoader`'s report. A pipeline's own would name arguments that a loader lacks."""

from __future__ import annotations

import enum
from types import SimpleNamespace

from torch.utils.data import IterableDataset

from asyncdata._autotune.advice import Advice
from asyncdata._base import text
from asyncdata._calls.profile import CHEAP_LONE_CALL
from asyncdata._runtime.stats import Stats

_LITTLE_WAITING = 0.1  # Of the time.


class LoaderAdvice(enum.Enum):
    """Each has a test that follows it."""

    KEEPS_UP = "the loader keeps up: only a faster training step would help"
    STARTING = (
        "workers were starting or loading the dataset for {share:.0%} of the time: measure a "
        "later epoch{persistent}"
    )
    LARGER_BATCHES = "a batch takes {each}, too little to hand to a worker: use larger batches"
    USE_AUTOTUNE = "loading takes {share:.0%} of the time: set num_workers=AUTOTUNE"
    ONE_WORKER = (
        "loading takes {share:.0%} of the time: set num_workers=1, or more if the dataset splits "
        "its samples among them"
    )
    SPLIT_AMONG_MORE = (
        "the loop waits for the workers, which are never tuned for an IterableDataset: raise "
        "num_workers, if the dataset splits its samples among them"
    )
    MORE_WORKERS = "the dataset is held to num_workers={workers}: raise that, or use AUTOTUNE"
    PREFETCH_FACTOR = (
        "the loop waits for the dataset {share:.0%} of the time: raise prefetch_factor"
    )
    TOO_SOON = "num_workers is still being tuned: measure for longer"
    NO_FREE_CORE = (
        "the workers share the cores with other work, and none is free: stop that work, or make "
        "the dataset's samples cheaper"
    )
    CHEAPER = "more workers would not help: make the dataset's samples or collate_fn cheaper"

    def __call__(self, **values: object) -> str:
        return self.value.format(**values)


def loader_advice(stats: Stats, given: SimpleNamespace, is_tuned: bool, starting: float) -> str:
    """`given` has the loader's attributes. `starting` is the seconds spent starting workers."""
    if not stats.elapsed:
        return Advice.NOTHING_YET()
    if (share := stats.consumer_wait / stats.elapsed) <= _LITTLE_WAITING:
        return LoaderAdvice.KEEPS_UP()
    if starting > stats.consumer_wait / 4:
        persistent = ". If it is the same there, set persistent_workers=True"
        return LoaderAdvice.STARTING(
            share=min(1, starting / stats.elapsed),
            persistent="" if given.persistent_workers else persistent,
        )
    for stage in stats.stages:
        if stage.name == "dataset" and stage.wall_time < CHEAP_LONE_CALL * stage.elements:
            return LoaderAdvice.LARGER_BATCHES(each=text.duration(stage.wall_time / stage.elements))
    is_iterable = isinstance(given.dataset, IterableDataset)
    if not given.num_workers:
        return (LoaderAdvice.ONE_WORKER if is_iterable else LoaderAdvice.USE_AUTOTUNE)(share=share)
    if "no core is free" in stats.advice:
        return LoaderAdvice.NO_FREE_CORE()
    if "CPU budget" in stats.advice:
        return LoaderAdvice.CHEAPER()
    if is_iterable:
        return LoaderAdvice.SPLIT_AMONG_MORE()
    if not is_tuned:
        return LoaderAdvice.MORE_WORKERS(workers=given.num_workers)
    if stats.advice == Advice.TOO_SOON(name="dataset"):
        return LoaderAdvice.TOO_SOON()
    if stats.bottleneck is None or any(
        setting in stats.advice for setting in ("prefetch()", "background()", "buffer_size")
    ):
        return LoaderAdvice.PREFETCH_FACTOR(share=share)
    return LoaderAdvice.CHEAPER()
