"""Packed token batches for two ranks, mixed from two corpora, stopped and resumed exactly.

python examples/language_model_feed.py
"""

import asyncio
import inspect
import json
import os
import pickle

import numpy as np

import asyncdata as ad

RANKS, STEPS, LENGTH = 2, 20, 256
END_OF_TEXT = 256

FUNCTIONS = [
    f for module in (json, os, inspect) for _, f in inspect.getmembers(module, inspect.isfunction)
]
PROSE = [f.__doc__ for f in FUNCTIONS if f.__doc__]
CODE = [f"def {f.__name__}({', '.join(inspect.signature(f).parameters)}): ..." for f in FUNCTIONS]


def tokenise(text):
    return np.array([*text.encode(), END_OF_TEXT], np.int32)


def feed(rank):
    corpora = [
        ad.from_items(texts).global_shuffle(seed=seed).shard(RANKS, rank).repeat()
        for seed, texts in enumerate((PROSE, CODE))
    ]
    return (
        ad.mix(corpora, [0.7, 0.3], seed=rank)
        .map(tokenise, concurrency=ad.AUTOTUNE, pure=True)
        .pack(LENGTH)
        .batch(8)
        .take(STEPS)  # Every rank takes the same number of steps.
        .background()
    )


async def main():
    for rank in range(RANKS):
        async with feed(rank).open(epoch=0) as batches:
            for _ in range(7):
                await anext(batches)
            checkpoint = pickle.dumps(await batches.state_dict())
            unbroken = [batch["tokens"] async for batch in batches]
        async with feed(rank).open(pickle.loads(checkpoint)) as batches:
            resumed = [batch["tokens"] async for batch in batches]
        same = np.array_equal(resumed, unbroken)
        print(
            f"rank {rank}: {len(resumed)} batches of {resumed[0].shape} after resuming, same: {same}"
        )


if __name__ == "__main__":
    asyncio.run(main())
