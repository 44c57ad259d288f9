"""Hugging Face datasets, streaming."""

from functools import partial

import datasets
import feed_workloads as f
import workloads as w
from torch.utils.data import DataLoader, IterableDataset


class Packed(IterableDataset):
    def __init__(self, documents):
        self.documents = documents

    def __iter__(self):
        return f.packed(self.documents())


def shuffled(data, kind, workers, form=None):
    files = w.files(data, kind)
    ds = datasets.load_dataset("parquet", data_files=files, split="train", streaming=True)
    # By default the buffer draws on ten files at once, which leaves too few for two workers.
    shards = 4 if workers else 10
    return ds.with_format(form).shuffle(0, buffer_size=f.BUFFER, max_buffer_input_shards=shards)


def job(kind, documents, workers):
    if not workers:
        return f.job(kind, f.packed(documents()))
    return f.job(kind, DataLoader(Packed(documents), batch_size=None, num_workers=workers))


def feed_tokens(workers, data):
    ds = shuffled(data, "tokens", workers, "arrow")

    def documents():
        return (part.flatten() for table in ds.iter(64) for part in table["tokens"].chunks)

    return job("tokens", documents, workers)


def feed_text(workers, data):
    ds = shuffled(data, "text", workers).filter(f.worth_keeping, input_columns="text")
    ds = ds.map(
        lambda texts: {"tokens": f.tokenise(data, texts)},
        input_columns="text",
        batched=True,
        batch_size=f.TOKENIZER_BATCH,
    )
    return job("text", lambda: (row["tokens"] for row in ds), workers)


TABLE = {
    "feed_tokens": {f"arrow_workers{n}": partial(feed_tokens, n) for n in (0, 2)},
    "feed_text": {f"workers{n}": partial(feed_text, n) for n in (0, 2)},
}

if __name__ == "__main__":
    datasets.disable_progress_bars()
    w.serve(TABLE)
