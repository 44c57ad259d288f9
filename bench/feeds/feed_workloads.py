"""The sizes and user functions of the two feeds. Run as a script, it builds their data."""

import random
import sys
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import workloads as w

ROWS, LENGTH = 8, 2_048
BUFFER = 1_000  # Documents, for the peers that shuffle through a buffer.
END_OF_TEXT, TOKENIZER, TOKENIZER_BATCH = 50_256, "openai-community/gpt2", 64
FILES, STORED_TOKENS = 12, 100_000_000
DELIVERED = {"tokens": 60_000_000, "text": 4_000_000}


def job(kind, batches, count=lambda batch: batch.shape[0] * batch.shape[1]):
    return w.Job(batches, DELIVERED[kind], count)


def worth_keeping(text):
    """Drops short documents, and those that are mostly line breaks."""
    return len(text) > 200 and text.count("\n") * 16 < len(text)


@cache
def tokenizer(data):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(Path(data, "gpt2", "tokenizer.json")))


def tokenise(data, texts):
    encodings = tokenizer(data).encode_batch_fast(texts)
    return [np.array([*encoding.ids, END_OF_TEXT], np.int32) for encoding in encodings]


def packed(documents):
    """Batches for the peers that cannot pack. They have no segment ids, positions or state."""
    size, held, count = ROWS * LENGTH, [], 0
    for document in documents:
        held.append(np.asarray(document, np.int32))
        count += len(document)
        if count >= size:
            flat, count = np.concatenate(held), count % size
            yield from flat[: len(flat) - count].reshape(-1, ROWS, LENGTH)
            held = [flat[len(flat) - count :]]


def write_parquet(folder, table):
    """Twelve files, the last twelve times the first, in row groups of about 1 MB."""
    import pyarrow.parquet as pq

    folder.mkdir(parents=True, exist_ok=True)
    shares = np.arange(FILES + 1).cumsum()
    edges, group = shares * len(table) // shares[-1], len(table) * 2**20 // table.nbytes
    for at in range(FILES):
        part = table.slice(edges[at], edges[at + 1] - edges[at])
        pq.write_table(part, folder / f"{at:02}.parquet", row_group_size=group)


def build_text(data):
    """The standard library's sources, cut at line ends into documents of about 3 kB."""
    import pyarrow as pa
    from huggingface_hub import hf_hub_download

    hf_hub_download(TOKENIZER, "tokenizer.json", local_dir=data / "gpt2")
    rng, documents = random.Random(0), []
    for path in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        if "site-packages" not in path.parts:
            lines = path.read_text("utf-8", "replace").splitlines(keepends=True)
            while lines:
                cut = 1 + int(rng.lognormvariate(4, 0.9))
                documents.append("".join(lines[:cut]))
                del lines[:cut]
    write_parquet(data / "text", pa.table({"text": documents}))


def build_tokens(data):
    """Random tokens, in documents of log-normal lengths with a mean of 1,000."""
    import pyarrow as pa

    rng = np.random.default_rng(0)
    ends = (1 + rng.lognormal(6.5, 0.9, STORED_TOKENS // 500).astype(int)).cumsum()
    ends = ends[ends <= STORED_TOKENS]
    ids = rng.integers(END_OF_TEXT, size=ends[-1], dtype=np.int32)
    ids[ends - 1] = END_OF_TEXT
    column = pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), ids)
    write_parquet(data / "tokens", pa.table({"tokens": column}))


if __name__ == "__main__":
    {"text": build_text, "tokens": build_tokens}[sys.argv[1]](Path(sys.argv[2]))
