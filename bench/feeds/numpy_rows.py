"""pyarrow and NumPy on plain threads, making the three arrays that `pack` makes.

Each row group is shuffled and packed by itself, and its last partial batch is dropped. There is no
state, and no shuffle across row groups.
"""

from functools import partial
from itertools import chain

import feed_workloads as f
import numpy as np
import workloads as w
from alone import row_groups

BATCH = f.ROWS * f.LENGTH


def batches(lists):
    lists = lists.take(np.random.default_rng(0).permutation(len(lists)))
    total = len(lists.values) // BATCH * BATCH
    offsets = lists.offsets.to_numpy()
    starts = np.union1d(offsets[offsets < total], np.arange(0, total, f.LENGTH)).astype(np.int32)
    sizes, pieces = np.diff(starts, append=total), np.arange(len(starts), dtype=np.int32)
    ids = pieces + 1 - np.maximum.accumulate(pieces * (starts % f.LENGTH == 0))
    positions = np.arange(total, dtype=np.int32)
    positions -= starts.repeat(sizes)
    arrays = lists.values.to_numpy()[:total], ids.repeat(sizes), positions
    return list(zip(*[each.reshape(-1, f.ROWS, f.LENGTH) for each in arrays], strict=True))


def feed_tokens(threads, data):
    each_batch = chain.from_iterable(row_groups(batches, threads, data))
    return f.job("tokens", each_batch, lambda batch: batch[0].size)


if __name__ == "__main__":
    w.serve({"feed_tokens": {f"threads{n}": partial(feed_tokens, n) for n in (2, 1)}})
