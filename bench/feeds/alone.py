"""Each feed's costliest step alone: pyarrow's reading, or the tokenizer. No shuffle, no packing."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import feed_workloads as f
import numpy as np
import pyarrow.parquet as pq
import workloads as w


def on_threads(function, items, threads):
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)


def row_groups(use, threads, data):
    """What `use` makes of each row group's token lists, on the thread that has read them."""
    paths, local = w.files(data, "tokens"), threading.local()
    groups = [(path, at) for path in paths for at in range(pq.read_metadata(path).num_row_groups)]

    def tokens(group):
        path, at = group
        if getattr(local, "path", None) != path:
            local.path, local.file = path, pq.ParquetFile(path)
        return use(local.file.read_row_group(at, use_threads=False)["tokens"].chunk(0))

    return on_threads(tokens, groups, threads)


def read(threads, data):
    return f.job("tokens", row_groups(lambda lists: lists.values.to_numpy(), threads, data), len)


def tokenise(threads, data):
    """The texts are in memory before the clock starts. The tokenizer also has its own threads."""
    texts = pq.read_table(w.files(data, "text"))["text"].to_pylist()
    texts, size = list(filter(f.worth_keeping, texts)), f.TOKENIZER_BATCH
    random.Random(0).shuffle(texts)
    groups = [texts[at : at + size] for at in range(0, len(texts), size)]
    tokens = on_threads(lambda group: np.concatenate(f.tokenise(data, group)), groups, threads)
    return f.job("text", tokens, len)


TABLE = {
    "feed_tokens": {f"threads{n}": partial(read, n) for n in (2, 1)},
    "feed_text": {f"threads{n}": partial(tokenise, n) for n in (2, 1)},
}

if __name__ == "__main__":
    w.serve(TABLE)
