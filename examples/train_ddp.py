"""Data-parallel training that can be killed at any moment and resumed, on any number of ranks.

Start one process for each rank: python train_ddp.py RANK WORLD FOLDER
Before a restart, remove FOLDER/rendezvous, which a killed run leaves behind.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import asyncdata as ad

EXAMPLES, GLOBAL_BATCH, EPOCHS, SAVE_EVERY = 512, 32, 20, 5


def augment(example, rng):
    return {**example, "x": example["x"] + rng.normal(0, 0.1, 8).astype("float32")}


def pipeline(rank, world):
    x = np.random.default_rng(0).normal(size=(EXAMPLES, 8)).astype("float32")
    return (
        ad.from_arrays({"x": x, "y": (x.sum(1) > 0).astype("int64")})
        .global_shuffle(seed=0)
        .shard(world, rank, drop_remainder=True)
        .random_map(augment, seed=1, concurrency=ad.AUTOTUNE)
        .batch(GLOBAL_BATCH // world)
        .to_torch()
        .background()
    )


def train_step(model, optimizer, batch):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(batch["x"]), batch["y"]).backward()
    optimizer.step()


def save(path, model, optimizer, batches, epoch, step):
    positions = [None] * dist.get_world_size()
    dist.all_gather_object(positions, batches.state_dict())
    if dist.get_rank() == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**state, "data": positions, "epoch": epoch, "step": step}, f"{path}.tmp")
        os.replace(f"{path}.tmp", path)


def main(rank, world, folder):
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=world)
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(8, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

    path, positions, first_epoch, step = folder / "checkpoint.pt", None, 0, 0
    if path.exists():
        saved = torch.load(path)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        positions, first_epoch, step = saved["data"], saved["epoch"], saved["step"]

    ds = pipeline(rank, world)
    for epoch in range(first_epoch, EPOCHS):
        with ds.open_sync(positions) if positions else ds.open_sync(epoch=epoch) as batches:
            for batch in batches:
                train_step(model, optimizer, batch)
                step += 1
                if step % SAVE_EVERY == 0:
                    save(path, model, optimizer, batches, epoch, step)
        positions = None
        if rank == 0:
            print(f"epoch {epoch} ended at step {step}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]).resolve())
