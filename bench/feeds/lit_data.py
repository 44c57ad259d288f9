"""LitData, reading the Parquet files as they are. Building its index is not timed."""

import shutil
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import feed_workloads as f
import litdata
import workloads as w
from litdata.streaming.item_loader import ParquetLoader
from torch.utils.data import DataLoader, IterableDataset


class Feed(IterableDataset):
    """LitData has no filter, and packs only its own format, so its workers do both by hand."""

    def __init__(self, rows, data):
        self.rows, self.data = rows, data

    def __iter__(self):
        texts = filter(f.worth_keeping, (row["text"] for row in self.rows))
        groups = iter(lambda: list(islice(texts, f.TOKENIZER_BATCH)), [])
        return f.packed(ids for group in groups for ids in f.tokenise(self.data, group))


def feed_text(indexed, workers, data):
    rows = litdata.StreamingDataset(indexed, item_loader=ParquetLoader(), shuffle=True)
    return f.job("text", DataLoader(Feed(rows, data), batch_size=None, num_workers=workers))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # The index goes beside the files, where the other loaders would find it.
        shutil.copytree(Path(sys.argv[1], "text"), folder, dirs_exist_ok=True)
        litdata.index_parquet_dataset(folder)
        w.serve({"feed_text": {f"workers{n}": partial(feed_text, folder, n) for n in (0, 2)}})
