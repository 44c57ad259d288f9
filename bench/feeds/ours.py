"""asyncdata, written as in docs/language-models.md, and read by a plain `for`."""

from functools import partial

import feed_workloads as f
import workloads as w

import asyncdata as ad


def job(kind, rows):
    return f.job(kind, rows.batch(f.ROWS).prefetch(), lambda batch: batch["tokens"].size)


def documents(data, kind):
    return ad.read_parquet(w.files(data, kind), numpy=True).shuffle_blocks(seed=0)


def feed_tokens(data):
    return job("tokens", documents(data, "tokens").pack(f.LENGTH))


def feed_text(data):
    texts = documents(data, "text").map(lambda row: row["text"]).filter(f.worth_keeping)
    tokens = texts.batch(f.TOKENIZER_BATCH).map(partial(f.tokenise, data), concurrency=2)
    return job("text", tokens.unbatch().pack(f.LENGTH))


if __name__ == "__main__":
    w.serve({"feed_tokens": {"default": feed_tokens}, "feed_text": {"default": feed_text}})
