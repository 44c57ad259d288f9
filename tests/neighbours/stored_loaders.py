"""The loaders whose states are in data/loader_N. Add to them, but change none.

`python stored_loaders.py FOLDER`, with tests/ on the path, adds what the folder lacks.
"""

import sys
from itertools import islice
from pathlib import Path

import torch
import torch_datasets as sets

import asyncdata as ad
from asyncdata.torch import DataLoader

LOADERS = {
    "shuffled": lambda: DataLoader(sets.Noisy(14), 3, shuffle=True),
    "workers": lambda: DataLoader(sets.Augmented(14), 3, shuffle=True, num_workers=1),
    "own_sampler": lambda: DataLoader(range(14), 3, sampler=sets.Shuffled(14, "own")),
    "iterable": lambda: DataLoader(sets.Stream(14, draws=True), 3),
    "ours": lambda: DataLoader(ad.range(14).filter(bool).shuffle(5).batch(3)),
}

if __name__ == "__main__":
    for name, make in LOADERS.items():
        if not (file := Path(sys.argv[1], f"{name}.pt")).exists():
            file.parent.mkdir(exist_ok=True)
            sets.seed_all(0)
            list(islice(batches := iter(loader := make()), 2))
            state = loader.state_dict()
            torch.save({"state": state, "rest": [sets.listed(batches), sets.listed(loader)]}, file)
