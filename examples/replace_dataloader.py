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
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    for epoch in range(loader.state_dict()["epoch"], EPOCHS):
        for step, (pixels, labels) in enumerate(loader):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(pixels), labels).backward()
            optimizer.step()
            if (epoch, step) == stop_at:
                torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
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
