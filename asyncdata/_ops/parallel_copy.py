"""Stacking a batch of large arrays on several threads."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

from asyncdata._elements.batch_arrays import WORTH_COPYING, is_plain
from asyncdata._elements.collate import by_field, stack
from asyncdata._runtime.threads import WorkerThread
from asyncdata._stages.stage import Stage

_MOST_THREADS = 8  # More gain nothing, since memory bandwidth is then the limit.


def _copy(rows: list[tuple[Any, Any]]) -> None:
    for row, array in rows:
        row[...] = array


async def collate_in_parallel(stage: Stage[Any], elements: list[Any]) -> Any:
    import numpy as np

    rows: list[tuple[Any, Any]] = []

    def join(column: list[Any], path: str) -> Any:
        kinds = {type(each) is np.ndarray and (each.shape, each.dtype) for each in column}
        first = column[0]
        if (
            len(kinds) > 1
            or False in kinds
            or first.nbytes < WORTH_COPYING
            or not is_plain(first.dtype)
        ):
            return stack(column, path)
        batch = np.empty((len(column), *first.shape), first.dtype)
        rows.extend(zip(batch, column, strict=True))
        return batch

    batch = by_field(elements, join)
    count = max(1, min(round(stage.ctx.run.cpu_budget), _MOST_THREADS))
    step = -(-len(rows) // count) or 1
    shares = [rows[at : at + step] for at in range(0, len(rows), step)]
    threads = [WorkerThread.borrow(stage.host, stage.place) for _ in shares]
    try:
        copies = (t.submit(partial(_copy, share)) for t, share in zip(threads, shares, strict=True))
        for outcome in await asyncio.gather(*copies):
            if outcome.error is not None:
                raise outcome.error
    finally:
        for thread in threads:
            thread.give_back()
    return batch
