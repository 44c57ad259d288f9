"""asyncdata, read with `async for` on uvloop, statistics on."""

import os
from functools import partial

import photos
import uvloop
import workloads as w

import asyncdata as ad
from asyncdata._cli.scenarios import SCENARIOS


def job(ds, elements, count=len):
    return w.Job(AsyncOnly(ds), elements, count, uvloop.run)


class AsyncOnly:
    """Hides `__iter__`, which the timer would prefer."""

    def __init__(self, ds):
        self.ds = ds

    def __aiter__(self):
        return aiter(self.ds)


def scenario(name, data):
    return job(SCENARIOS[name].build(None), SCENARIOS[name].batch_size, None)


def fast_input_from(file, data):
    spec = w.INTERLEAVE["fast_input"]
    files = ad.range(1).repeat().interleave(lambda _: file(spec), spec.cycle_length, concurrency=10)
    return job(files, spec.elements, None)


def small_chain(pure, data):
    evens = ad.range(w.CHAIN_N).map(w.add_one, pure=pure).filter(w.is_even, pure=pure)
    return job(evens.shuffle(w.CHAIN_BUFFER, seed=0).batch(w.CHAIN_BATCH), w.CHAIN_N // 2)


def small_chain_vectorised(data):
    blocks = ad.range(w.CHAIN_N).batch(4096).map(w.add_one, pure=True)
    evens = blocks.map(lambda block: block[w.is_even(block)], pure=True).unbatch()
    return job(evens.shuffle(w.CHAIN_BUFFER, seed=0).batch(w.CHAIN_BATCH), w.CHAIN_N // 2)


def async_io(data):
    return job(ad.range(w.IO_N).map(w.io_call, concurrency=w.IO_CONCURRENCY), w.IO_N, None)


def records(data):
    return ad.read_tfrecord(w.files(data, "records")).batch(w.RECORDS_BATCH)


def records_raw(data):
    return job(records(data), w.RECORDS_N)


def records_parsed(data):
    features = {
        "label": ad.FixedLenFeature([], "int64"),
        "values": ad.FixedLenFeature([16], "float32"),
        "text": ad.FixedLenFeature([], "bytes"),
    }
    return job(
        records(data).map(ad.parse_example(features)), w.RECORDS_N, lambda b: len(b["label"])
    )


def remote_50k(data):
    return job(SCENARIOS["remote_file_simulation_core_parallel"].build(None), 50_000, None)


def images(ds, decode):
    return job(ds.map(decode, concurrency=ad.AUTOTUNE).batch(w.JPEG_BATCH).prefetch(), w.JPEG_N)


def jpeg(data):
    return images(ad.from_items(w.files(data, "jpeg")), w.load_jpeg)


def jpeg_tfrecord(data):
    parse = ad.parse_example({"image": ad.FixedLenFeature([], "bytes")})
    examples = ad.read_tfrecord(w.files(data, "jpeg_tfrecord")).map(parse)
    return images(examples, lambda example: w.decode_resize(example["image"]))


def jpeg_tar(data):
    samples = ad.read_webdataset(w.files(data, "jpeg_tar"))
    return images(samples, lambda sample: w.decode_resize(sample["jpg"]))


def cropped(spec, data):
    ds = ad.from_items(paths := spec.paths(data))
    decode = ad.decode_image(
        w.JPEG_SIDE, crop="random" if spec.train else "center", flip=spec.train
    )
    mapped = partial(ds.random_map, seed=0) if spec.train else ds.map
    return job(mapped(decode, concurrency=ad.AUTOTUNE).batch(w.JPEG_BATCH).prefetch(), len(paths))


def python_cpu(data):
    arrays = ad.range(w.CPU_N).map(w.python_cpu, concurrency=ad.AUTOTUNE, executor="process")
    return job(arrays.batch(w.CPU_BATCH).prefetch(), w.CPU_N)


TABLE = {
    **{
        workload: {
            name.removeprefix(f"{workload}_"): partial(scenario, name)
            for name in SCENARIOS
            if name.startswith(workload)
        }
        for workload in w.INTERLEAVE
    },
    "small_chain": {"pure": partial(small_chain, True), "impure": partial(small_chain, False)},
    "async_io": {"default": async_io},
    "remote_50k": {"core_parallel": remote_50k},
    "small_chain_vectorised": {"default": small_chain_vectorised},
    "jpeg": {"default": jpeg},
    **{name: {"default": partial(cropped, spec)} for name, spec in photos.WORKLOADS.items()},
    "jpeg_tfrecord": {"default": jpeg_tfrecord},
    "jpeg_tar": {"default": jpeg_tar},
    "python_cpu": {"default": python_cpu},
    "records_raw": {"default": records_raw},
    "records_parsed": {"default": records_parsed},
}
TABLE["fast_input"] |= {
    "generators": partial(fast_input_from, w.fake_file),
    "async_generators": partial(fast_input_from, w.fake_file_async),
}

if __name__ == "__main__":
    if expected := os.environ.get("EXPECTED_ASYNCDATA"):  # Set by release.py.
        assert ad.__file__ == expected, f"imported {ad.__file__}, not {expected}"
    w.serve(TABLE)
