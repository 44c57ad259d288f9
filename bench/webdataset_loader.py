"""The webdataset package, under a DataLoader."""

from functools import partial

import webdataset
import workloads as w
from torch.utils.data import DataLoader


def image_of(sample):
    return w.decode_resize(sample["jpg"])


def jpeg_tar(workers, data):
    images = webdataset.WebDataset(w.files(data, "jpeg_tar"), shardshuffle=False).map(image_of)
    return w.Job(DataLoader(images, w.JPEG_BATCH, num_workers=workers), w.JPEG_N)


if __name__ == "__main__":
    w.serve({"jpeg_tar": {f"workers{n}": partial(jpeg_tar, n) for n in (2, 4)}})
