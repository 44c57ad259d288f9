"""Zephon, reading the Parquet files as they are, with its own shuffle, packing and batching."""

from functools import partial

import feed_workloads as f
import numpy as np
import workloads as w
from zephon import Pipeline
from zephon.io import Dataset
from zephon.work import StaticMixtureWorkSource


def keep(row):
    return row if f.worth_keeping(row["text"]) else None


def tokenise(data, row):
    """One text a call, on Zephon's threads. Its own `tokenize` needs a transformers tokenizer."""
    return {"tokens": f.tokenise(data, [row["text"]])[0]}


def batches(data, fetch, **options):
    source = StaticMixtureWorkSource(
        [Dataset.from_path("text", str(data / "text"))],
        {"text": 1.0},
        chunk_size=4_096,  # The default is more than there are documents.
        shuffle_block_size=f.BUFFER,
    )
    texts = Pipeline(source).fetch(2, fetch).map_transform(keep, parallelism=1)
    tokens = texts.map_transform(partial(tokenise, data), parallelism=2)
    rows = tokens.pack_flat(f.LENGTH, algorithm="wrap", tokens_field="tokens")
    for batch in rows.batch(f.ROWS).options(auto_validation="off", **options):
        yield np.array([record.payload["tokens"] for record in batch.records])


def feed_text(data, **options):
    return f.job("text", batches(data, **options))


VARIANTS = {
    "threads2_fetch1000": partial(feed_text, fetch=1_000),
    "threads2_fetch256": partial(feed_text, fetch=256),
    "processes2": partial(feed_text, fetch=1_000, runner="process"),
}

if __name__ == "__main__":
    w.serve({"feed_text": VARIANTS})
