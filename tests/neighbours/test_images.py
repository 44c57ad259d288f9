import numpy as np
import pytest
import torch
from pictures import encoded, picture

import asyncdata as ad


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder):
        self.samples = list(ad.image_folder(folder))
        self.decode = ad.decode_image(16, crop="random", flip=True)

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        sample = self.samples[index]
        return torch.from_numpy(self.decode(sample["path"], np.random)), sample["label"]


@pytest.mark.filterwarnings("ignore:.*fork.* may lead to deadlocks")
@pytest.mark.filterwarnings(
    "ignore:os.fork.. was called"
)  # By JAX, after another test has used it.
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_decode_image_in_a_torch_dataset(start, tmp_path):
    for name in ("a/1.jpg", "a/2.jpg", "b/1.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encoded(picture()))
    photos = Photos(tmp_path)
    assert photos[0][0].shape == (16, 16, 3)  # The libraries are in use before the fork.

    def epoch(seed):
        torch.manual_seed(seed)
        loader = torch.utils.data.DataLoader(
            photos, 3, num_workers=1, multiprocessing_context=start
        )
        [(images, labels)] = loader
        assert (images.dtype, labels.tolist()) == (torch.uint8, [0, 0, 1])
        return images

    assert torch.equal(first := epoch(0), epoch(0))
    assert not torch.equal(first[0], first[1])
