"""Writes the digit shards that ship in the package. Needs scikit-learn."""

import asyncio

import numpy as np
from sklearn.datasets import load_digits

import asyncdata as ad
from asyncdata._cli.digits import FOLDER

TEST_SIZE = 360


async def main() -> None:
    digits = load_digits()
    examples = [
        {"id": row, "image": image.astype(np.uint8).tobytes(), "label": int(label)}
        for row, (image, label) in enumerate(zip(digits.data, digits.target, strict=True))
    ]
    mixed = ad.from_items(examples).shuffle(len(examples), seed=0).map(ad.encode_example)
    await ad.write_tfrecord(mixed.take(TEST_SIZE), FOLDER / "digits-test.tfrecord", num_shards=2)
    await ad.write_tfrecord(mixed.skip(TEST_SIZE), FOLDER / "digits-train.tfrecord", num_shards=8)


if __name__ == "__main__":
    asyncio.run(main())
