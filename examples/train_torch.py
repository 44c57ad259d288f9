"""Trains a torch model on the bundled digits, stops in mid-epoch, and resumes from its checkpoint.

python examples/train_torch.py
"""

import tempfile
from pathlib import Path

import torch
from train_digits import digits

EPOCHS = 12
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train(checkpoint, stop_at_step=None):
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
    model = torch.nn.Sequential(*layers).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    batches, state, step = digits("train").to_torch(DEVICE), None, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        state, step = saved["data"], saved["step"]
        print(f"resuming in epoch {state['epoch']}, at step {step}")
    for epoch in range(state["epoch"] if state else 0, EPOCHS):
        with batches.open_sync(state, epoch) as it:
            for pixels, labels in it:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(pixels), labels).backward()
                optimizer.step()
                step += 1
                if step == stop_at_step:
                    parts = {"model": model, "optimizer": optimizer, "data": it}
                    torch.save(
                        {k: v.state_dict() for k, v in parts.items()} | {"step": step}, checkpoint
                    )
                    return model
        state = None
    return model


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        train(Path(folder, "checkpoint.pt"), stop_at_step=100)
        model = train(Path(folder, "checkpoint.pt"))
    right = torch.cat([model(x).argmax(1) == y for x, y in digits("test").to_torch(DEVICE)])
    print(f"held-out accuracy: {right.float().mean():.1%}")
