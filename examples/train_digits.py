"""Trains a small NumPy model on real handwritten digits, read from TFRecord shards."""

import asyncio
from importlib.resources import files

import numpy as np

import asyncdata as ad

DATA = files("asyncdata") / "data"
EPOCHS = 20
FEATURES = {"image": ad.FixedLenFeature([], "bytes"), "label": ad.FixedLenFeature([], "int64")}


def to_pixels(batch):
    pixels = np.frombuffer(b"".join(batch["image"]), np.uint8).reshape(-1, 64)
    return pixels.astype(np.float32) / 16, batch["label"]


def digits(split):
    return (
        ad.list_files(str(DATA / f"digits-{split}.tfrecord-*"), shuffle=True, seed=0)
        .interleave(ad.read_tfrecord, cycle_length=4, concurrency=ad.AUTOTUNE)
        .shuffle(1024, seed=0)
        .batch(32)
        .map(ad.parse_example(FEATURES))
        .map(to_pixels, pure=True)
        .background()  # The training step blocks the loop; loading goes on beside it.
    )


class Model:
    """One hidden layer, trained by gradient descent on the cross-entropy."""

    def __init__(self, hidden=128):
        rng = np.random.default_rng(0)
        self.w1, self.b1 = rng.normal(0, 0.15, (64, hidden)), np.zeros(hidden)
        self.w2, self.b2 = rng.normal(0, 0.1, (hidden, 10)), np.zeros(10)

    def forward(self, pixels):
        hidden = np.maximum(pixels @ self.w1 + self.b1, 0)
        return hidden, hidden @ self.w2 + self.b2

    def step(self, pixels, labels, rate=0.2):
        hidden, logits = self.forward(pixels)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        d_logits = (probabilities - np.eye(10)[labels]) / len(labels)
        d_hidden = (d_logits @ self.w2.T) * (hidden > 0)
        self.w2 -= rate * hidden.T @ d_logits
        self.b2 -= rate * d_logits.sum(axis=0)
        self.w1 -= rate * pixels.T @ d_hidden
        self.b1 -= rate * d_hidden.sum(axis=0)
        return -np.log(probabilities[np.arange(len(labels)), labels]).mean()


async def main():
    model, train = Model(), digits("train")
    for epoch in range(1, EPOCHS + 1):
        async with train.open() as batches:
            losses = [model.step(pixels, labels) async for pixels, labels in batches]
        print(f"epoch {epoch:2}/{EPOCHS}  loss {np.mean(losses):.4f}")
    correct = np.concatenate(
        [
            model.forward(pixels)[1].argmax(axis=1) == labels
            async for pixels, labels in digits("test")
        ]
    )
    print(f"\nheld-out accuracy: {correct.mean():.1%} of {len(correct)} digits\n")
    print(batches.stats())


if __name__ == "__main__":
    asyncio.run(main())
