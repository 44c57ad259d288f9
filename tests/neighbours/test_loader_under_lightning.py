"""Lightning on one device, with a validation loop and its default checkpoints."""

import lightning
import pytest
import torch
import torch_datasets as sets

import asyncdata as ad
from asyncdata.torch import DataLoader

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(300)]

LOADERS = {
    "torch": lambda: DataLoader(
        range(12), 4, shuffle=True, generator=torch.Generator().manual_seed(0)
    ),
    "uncounted": lambda: DataLoader(ad.range(13).filter(bool).shuffle(12, seed=0).batch(4)),
}


class Model(lightning.LightningModule):
    def __init__(self, make):
        super().__init__()
        self.layer, self.seen, self.make = torch.nn.Linear(1, 1), [], make

    def train_dataloader(self):
        return self.make()

    def val_dataloader(self):
        return DataLoader(range(4), 2)

    def training_step(self, batch, _):
        self.seen.append(sets.plain(batch))
        return self.layer.weight.sum()

    def validation_step(self, batch, _):
        return self.layer.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(make, folder, epochs, **arguments):
    """It goes on from the folder's checkpoint, if there is one."""
    sets.seed_all(0)
    trainer = lightning.Trainer(
        accelerator="cpu", default_root_dir=folder, max_epochs=epochs, logger=False,
        enable_progress_bar=False, enable_model_summary=False, **arguments,
    )  # fmt: skip
    trainer.fit(model := Model(make), ckpt_path=next(folder.glob("checkpoints/*"), None))
    return model.seen


@pytest.mark.parametrize("limit", [None, 2])
@pytest.mark.parametrize("name", LOADERS)
def test_a_run_resumed_at_an_epochs_end_equals_an_unbroken_one(name, limit, tmp_path):
    make, more = LOADERS[name], {"limit_train_batches": limit}
    unbroken = fit(make, tmp_path / "unbroken", 3, **more)
    assert fit(make, tmp_path, 1, **more) + fit(make, tmp_path, 3, **more) == unbroken


def test_a_loader_that_is_built_for_each_epoch_gives_that_epoch(tmp_path):
    make, more = LOADERS["uncounted"], {"reload_dataloaders_every_n_epochs": 1}
    unbroken = fit(make, tmp_path / "unbroken", 3)
    assert fit(make, tmp_path, 1, **more) + fit(make, tmp_path, 3, **more) == unbroken


def test_other_data_may_follow_an_epochs_end(tmp_path):
    fit(LOADERS["uncounted"], tmp_path, 1)
    assert fit(lambda: DataLoader(range(2)), tmp_path, 2) == [[0], [1]]
