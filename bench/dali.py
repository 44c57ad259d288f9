"""NVIDIA DALI on the CPU alone, with an antialiased resize."""

from functools import partial

import numpy as np
import photos
import workloads as w
from nvidia.dali import fn, math, pipeline_def, types


def central_square(jpegs):
    shape = fn.cast(fn.peek_image_shape(jpegs)[:2], dtype=types.INT32)
    side = math.min(shape[0], shape[1])
    square = fn.stack(side, side)
    return fn.decoders.image_slice(jpegs, start=(shape - square) // 2, shape=square, axes=[0, 1])


@pipeline_def(batch_size=w.JPEG_BATCH, device_id=None, seed=0)
def graph(paths, train):
    jpegs, _ = fn.readers.file(files=paths)
    resize = partial(
        fn.resize, size=[w.JPEG_SIDE] * 2, interp_type=types.INTERP_LINEAR, antialias=True
    )
    if not train:
        return resize(central_square(jpegs))
    crops = fn.decoders.image_random_crop(
        jpegs, random_area=photos.AREA, random_aspect_ratio=photos.RATIO, num_attempts=photos.TRIES
    )
    return fn.flip(resize(crops), horizontal=fn.random.coin_flip())


def cropped(spec, threads, data):
    def batches():
        pipeline = graph(spec.paths(data), spec.train, num_threads=threads)
        pipeline.build()
        while True:
            yield np.array(pipeline.run()[0].as_tensor())  # DALI reuses its buffer.

    return w.Job(batches(), len(spec.paths(data)))


TABLE = {
    name: {f"threads{n}": partial(cropped, spec, n) for n in (2, 3)}
    for name, spec in photos.WORKLOADS.items()
}

if __name__ == "__main__":
    w.serve(TABLE)
