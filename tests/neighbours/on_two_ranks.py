"""Training runs for two gloo ranks: `python on_two_ranks.py FRAMEWORK FOLDER`, as torchrun would.

Each run notes the batches that this rank trains on, and they are written to FOLDER/RANK.json.
"""

import asyncio
import json
import os
import sys
from itertools import islice
from pathlib import Path

import offline  # noqa: F401
import torch
import torch.distributed as dist
import torch_datasets as sets
from torch.utils.data import DistributedSampler, IterableDataset

import asyncdata as ad
from asyncdata.torch import DataLoader

N, BATCH, EPOCHS = 24, 3, 3
STEPS = N // BATCH // 2  # Of one epoch.
STOPS = (STEPS + 1, 2 * STEPS - 1, 2 * STEPS)
FOLDER = Path(sys.argv[2]) if __name__ == "__main__" else None


class Samples(sets.Numbers):
    def __getitem__(self, index):
        return {"id": index, "noise": torch.rand(())}


def as_sample(index, generator):
    return {"id": index, "noise": generator.random()}


def counted(world_size, rank):
    samples = ad.range(N).global_shuffle(seed=0).shard(world_size, rank)
    return samples.random_map(as_sample, seed=0).batch(BATCH)


def uncounted(world_size, rank):
    return counted(world_size, rank).filter(lambda _: True).shuffle(2)


def with_own_sampler():
    return DataLoader(Samples(N), BATCH, sampler=DistributedSampler(range(N)), num_workers=1)


def with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(1, 1), []

        def training_step(self, batch, _):
            self.seen.append([self.current_epoch, sets.plain(batch)])
            return self.layer(batch["noise"].float()[:, None]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(make, name, stop=None):
        lightning.seed_everything(0, verbose=False)
        saving = lightning.pytorch.callbacks.ModelCheckpoint(
            FOLDER / name / str(stop), "{step}", every_n_train_steps=1, save_top_k=-1
        )
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, logger=False,
            enable_progress_bar=False, enable_model_summary=False, callbacks=[saving],
        )  # fmt: skip
        path = stop and FOLDER / name / f"None/step={stop}.ckpt"
        trainer.fit(model := Model(), make(), ckpt_path=path)
        return model.seen

    loaders = {
        "torch": lambda: DataLoader(Samples(N), BATCH, shuffle=True, num_workers=ad.AUTOTUNE),
        "ours": lambda: DataLoader(counted),
        "ours_uncounted": lambda: DataLoader(uncounted),
    }
    return {
        name: runs(lambda stop, n=name, m=make: fit(m, n, stop)) for name, make in loaders.items()
    }


def runs(train):
    return {str(stop): train(stop) for stop in (None, *STOPS)}


def with_accelerate():
    from accelerate import Accelerator

    def train(make, name, stop):
        accelerator = Accelerator(cpu=True)
        torch.manual_seed(0)
        loader = make(accelerator)
        accelerator.register_for_checkpointing(loader)
        step, seen = stop or 0, []
        if stop:
            accelerator.load_state(FOLDER / name / str(stop))
        for epoch in range(step // STEPS, EPOCHS):
            loader.set_epoch(epoch)
            for batch in loader:
                seen.append([epoch, sets.plain(batch)])
                if (step := step + 1) in STOPS and not stop:
                    accelerator.save_state(FOLDER / name / str(step))
        accelerator.wait_for_everyone()
        return seen

    def prepared(accelerator):
        loader = DataLoader(uncounted)
        assert accelerator.prepare(loader) is loader
        return loader

    loaders = {"torch": lambda _: with_own_sampler(), "ours": prepared}
    found = {
        name: runs(lambda stop, n=name, m=make: train(m, n, stop)) for name, make in loaders.items()
    }
    rebuilt = Accelerator(cpu=True).prepare(
        DataLoader(Samples(N), BATCH, shuffle=True, num_workers=ad.AUTOTUNE)
    )
    found["torch_rebuilt"] = {"None": [[k, sets.plain(b)] for k in range(EPOCHS) for b in rebuilt]}
    return found


def with_trainer():
    import transformers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(1, 1), []

        def forward(self, id, noise):
            self.seen.append(sets.plain({"id": id, "noise": noise}))
            return {"loss": self.layer(noise.float()[:, None]).square().mean()}

    def train(make, name, stop, saves_state):
        checkpoint, loader = stop and str(FOLDER / name / f"None/checkpoint-{stop}"), None

        class Trainer(transformers.Trainer):
            def get_train_dataloader(self):
                return loader

            def get_resumed_dataloader(self, dataloader, num_batches):
                if not saves_state:
                    return super().get_resumed_dataloader(dataloader, num_batches)
                loader.load_state_dict(torch.load(f"{checkpoint}/loader.pt"))
                return loader

        class SaveLoader(transformers.TrainerCallback):
            def on_save(self, args, state, control, **_):
                if state.is_world_process_zero:
                    path = f"{args.output_dir}/checkpoint-{state.global_step}/loader.pt"
                    torch.save(loader.state_dict(), path)

        arguments = transformers.TrainingArguments(
            FOLDER / name / str(stop), num_train_epochs=EPOCHS, use_cpu=True, ddp_backend="gloo",
            save_steps=1, report_to=[], disable_tqdm=True, logging_strategy="no",
        )  # fmt: skip
        loader = make()
        Trainer(model := Model(), arguments, callbacks=[SaveLoader()]).train(checkpoint)
        dist.barrier()
        return [[step // STEPS, batch] for step, batch in enumerate(model.seen, stop or 0)]

    loaders = {
        "torch": (with_own_sampler, True),
        "ours": (lambda: DataLoader(counted), True),
        "ours_skipped": (lambda: DataLoader(counted), False),
    }
    return {
        name: runs(lambda stop, n=name, m=make, s=saves: train(m, n, stop, s))
        for name, (make, saves) in loaders.items()
    }


class OfThisRank(IterableDataset):
    def __iter__(self):
        return iter([(dist.get_world_size(), dist.get_rank())])


def with_torch_alone():
    def uneven(world_size, rank):
        return ad.range(2 + 2 * rank)

    def of_rank_0(loader):
        dist.broadcast_object_list(states := [loader.state_dict()])
        return states[0]

    def own_generator():
        generator = torch.Generator().manual_seed(dist.get_rank())
        return DataLoader(range(12), 2, shuffle=True, generator=generator)

    async def with_async_for(loader):
        return [batch async for batch in loader]

    early = DataLoader(uneven, uneven="pad")
    dist.init_process_group("gloo")
    found = {
        "pad": [list(early), asyncio.run(with_async_for(early))],
        "stop": list(DataLoader(range(2 + 2 * dist.get_rank()), None, uneven="stop")),
        "rank_in_worker": list(DataLoader(OfThisRank(), None, num_workers=1)),
    }
    list(islice(early, 3))
    (loader := DataLoader(uneven, uneven="pad")).load_state_dict(of_rank_0(early))
    found["pad_restored"] = list(loader)
    list(loader := own_generator())
    list(islice(batches := iter(loader), 2))
    (other := own_generator()).load_state_dict(of_rank_0(loader))
    found["own_generator"] = [
        sets.listed([*each, *again]) for each, again in [(batches, loader), (other, other)]
    ]
    found["first_half"] = sets.listed(islice(loader := DataLoader(counted), 2))
    torch.save(loader.state_dict(), FOLDER / f"{dist.get_rank()}.pt")
    return found


if __name__ == "__main__":
    results = globals()[f"with_{sys.argv[1]}"]()
    (FOLDER / f"{os.environ['RANK']}.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()
