"""An ordinary torch trainer with our DataLoader. It stops in mid-epoch, and resumes on other workers.

python examples/replace_dataloader.py
"""

import tempfile
from pathlib import Path

import torch
from train_digits import digits

import asyncdata as ad
from asyncdata.torch import DataLoader  # In place of torch.utils.data.DataLoader.

EPOCHS = 8


class NoisyDigits(torch.utils.data.Dataset):
    def __init__(self):
        pixels, labels = zip(*digits("train").to_torch(), strict=True)
        self.pixels, self.labels = torch.cat(pixels), torch.cat(labels)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.pixels[index] + 0.05 * torch.randn(64), self.labels[index]


def train(dataset, workers, checkpoint, stop_at=None):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    loader = DataLoader(dataset, batch_size=32, shuffle=True, num_workers=workers)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    first_epoch = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first_epoch = saved["epoch"]
        torch.set_rng_state(saved["random"])
    for epoch in range(first_epoch, EPOCHS):
        loader.set_epoch(epoch)
        for step, (pixels, labels) in enumerate(loader):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(pixels), labels).backward()
            optimizer.step()
            if (epoch, step) == stop_at:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save({**states, "epoch": epoch, "random": torch.get_rng_state()}, checkpoint)
                return model, loader
    return model, loader


if __name__ == "__main__":
    dataset = NoisyDigits()
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "checkpoint.pt")
        unbroken, _ = train(dataset, 1, checkpoint)
        train(dataset, 1, checkpoint, stop_at=(2, 10))
        resumed, loader = train(dataset, ad.AUTOTUNE, checkpoint)
    print(loader.stats())
    print("the same weights:", all(map(torch.equal, unbroken.parameters(), resumed.parameters())))
