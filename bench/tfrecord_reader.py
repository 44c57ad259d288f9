"""The tfrecord package, which checks no checksums."""

from functools import partial
from itertools import islice

import numpy as np
import workloads as w
from tfrecord.reader import tfrecord_iterator, tfrecord_loader
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

FEATURES = {"label": "int", "values": "float", "text": "byte"}


def records_raw(data):
    # Each record is a view that the next one overwrites.
    records = (bytes(view) for path in w.files(data, "records") for view in tfrecord_iterator(path))
    return w.Job(records, w.RECORDS_N, w.one)


class Parsed(IterableDataset):
    def __init__(self, paths):
        self.paths = paths

    def __iter__(self):
        worker = get_worker_info()
        mine = self.paths if worker is None else self.paths[worker.id :: worker.num_workers]
        rows = (row for path in mine for row in tfrecord_loader(path, None, FEATURES))
        while batch := list(islice(rows, w.RECORDS_BATCH)):
            yield {name: np.array([row[name] for row in batch]) for name in FEATURES}


def records_parsed(workers, data):
    loader = DataLoader(
        Parsed(w.files(data, "records")), None, num_workers=workers, collate_fn=dict
    )
    return w.Job(loader, w.RECORDS_N, lambda batch: len(batch["label"]))


TABLE = {
    "records_raw": {"one_by_one": records_raw},
    "records_parsed": {f"workers{n}": partial(records_parsed, n) for n in (2, 0)},
}

if __name__ == "__main__":
    w.serve(TABLE)
