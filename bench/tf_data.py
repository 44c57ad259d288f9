"""tf.data. A `*_skip` workload stays inside C++, as TF's own benchmark does."""

import os
from functools import partial

os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import photos
import tensorflow as tf
import workloads as w
from tensorflow.python.data.experimental.ops import testing

AUTO, Dataset = tf.data.AUTOTUNE, tf.data.Dataset
PYTHON_ELEMENTS = 20_000  # Python consumption is too slow for the full counts.


def numpy(dataset):
    yield from dataset.as_numpy_iterator()


def interleave(name, calls, skip, data):
    spec = w.INTERLEAVE[name]

    def delayed(length, delay):
        items = Dataset.range(length)
        return items.apply(testing.sleep(int(delay * 1e6))) if delay else items

    def fake_file(_):
        body = delayed(w.FILE_LENGTH, spec.read_delay)
        return delayed(0, spec.open_delay).concatenate(body) if spec.open_delay else body

    ds = Dataset.range(1).repeat()
    if calls == "experimental":
        ds = ds.apply(tf.data.experimental.parallel_interleave(fake_file, spec.cycle_length))
    else:
        calls = spec.cycle_length if calls == "cycle" else calls
        ds = ds.interleave(fake_file, spec.cycle_length, num_parallel_calls=calls)
    if not skip:
        elements = min(spec.elements, PYTHON_ELEMENTS)
        return w.Job(numpy(ds), elements, w.one)
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    iterator = iter(ds.with_options(options).skip(spec.elements - 1))
    return w.Job(iterator, spec.elements, lambda _: spec.elements)


def small_chain(data, fuse=False, vectorised=False, n=60_000):
    ds = Dataset.range(n)
    if vectorised:
        ds = ds.batch(4096).map(w.add_one).map(lambda x: x[w.is_even(x)]).unbatch()
    else:
        ds = ds.map(w.add_one).filter(w.is_even)
    options = tf.data.Options()
    if fuse:
        options.autotune.enabled = False
        options.threading.private_threadpool_size = 1
        options.threading.max_intra_op_parallelism = 1
        options.experimental_optimization.map_parallelization = False
        options.experimental_optimization.map_and_filter_fusion = True
    ds = ds.shuffle(w.CHAIN_BUFFER).batch(w.CHAIN_BATCH).with_options(options)
    return w.Job(numpy(ds), n // 2)


def decode_pillow(jpeg):
    return tf.numpy_function(w.decode_resize, [jpeg], tf.uint8, stateful=False)


def jpeg(kind, data):
    paths, features = w.files(data, kind), {"image": tf.io.FixedLenFeature([], tf.string)}
    if kind == "jpeg":
        ds, read = Dataset.from_tensor_slices(paths), tf.io.read_file
    else:
        ds = tf.data.TFRecordDataset(paths)

        def read(record):
            return tf.io.parse_single_example(record, features)["image"]

    ds = ds.map(lambda x: decode_pillow(read(x)), num_parallel_calls=AUTO)
    return w.Job(numpy(ds.batch(w.JPEG_BATCH).prefetch(AUTO)), w.JPEG_N)


def crop_window(shape, train):
    """Top, left, height and width."""
    if not train:
        side = tf.minimum(shape[0], shape[1])
        return tf.stack([(shape[0] - side) // 2, (shape[1] - side) // 2, side, side])
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=photos.RATIO,
        area_range=photos.AREA,
        max_attempts=photos.TRIES,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([corner[:2], size[:2]], 0)


def cropped(spec, antialias, data):
    def load(path):
        jpeg = tf.io.read_file(path)
        window = crop_window(tf.io.extract_jpeg_shape(jpeg), spec.train)
        image = tf.io.decode_and_crop_jpeg(jpeg, window, channels=3)
        image = tf.image.resize(image, [w.JPEG_SIDE] * 2, antialias=antialias)
        image = tf.cast(image + 0.5, tf.uint8)
        return tf.image.random_flip_left_right(image) if spec.train else image

    ds = Dataset.from_tensor_slices(paths := spec.paths(data)).map(load, num_parallel_calls=AUTO)
    return w.Job(numpy(ds.batch(w.JPEG_BATCH).prefetch(AUTO)), len(paths))


def records_raw(data, reads=None):
    ds = tf.data.TFRecordDataset(w.files(data, "records"), num_parallel_reads=reads)
    return w.Job(numpy(ds.batch(w.RECORDS_BATCH).prefetch(AUTO)), w.RECORDS_N)


def records_parsed(data, by_shard=False, calls=AUTO):
    features = {
        "label": tf.io.FixedLenFeature([], tf.int64),
        "values": tf.io.FixedLenFeature([16], tf.float32),
        "text": tf.io.FixedLenFeature([], tf.string),
    }

    def read(paths, calls=None):
        batches = tf.data.TFRecordDataset(paths).batch(w.RECORDS_BATCH)
        return batches.map(lambda x: tf.io.parse_example(x, features), num_parallel_calls=calls)

    paths = w.files(data, "records")
    if by_shard:
        ds = Dataset.from_tensor_slices(paths).interleave(read, 2, num_parallel_calls=2)
    else:
        ds = read(paths, calls)
    return w.Job(numpy(ds.prefetch(AUTO)), w.RECORDS_N, lambda batch: len(batch["label"]))


PARALLEL = {"core_parallel": "cycle", "experimental_parallel": "experimental"}
CALLS = {
    "remote_file_simulation": {**PARALLEL, "core_autotune": AUTO},
    "remote_50k": {**PARALLEL, "core_autotune": AUTO},
    "fast_input": PARALLEL,
    "single_cycle": {"non_parallel": None, **PARALLEL},
    "single_parallel_call": {"core_parallel": 1},
    "long_cycle": PARALLEL,
}
TABLE = {
    **{
        name + suffix: {v: partial(interleave, name, c, bool(suffix)) for v, c in calls.items()}
        for name, calls in CALLS.items()
        for suffix in ("", "_skip")
    },
    "small_chain": {
        "fused_one_thread": partial(small_chain, fuse=True),
        "default": small_chain,
    },
    "small_chain_vectorised": {
        "fused_one_thread": partial(small_chain, fuse=True, vectorised=True, n=w.CHAIN_N)
    },
    **{kind: {"pillow": partial(jpeg, kind)} for kind in ("jpeg", "jpeg_tfrecord")},
    **{
        name: {"antialias": partial(cropped, spec, True), "aliased": partial(cropped, spec, False)}
        for name, spec in photos.WORKLOADS.items()
    },
    "records_raw": {
        "batch256": records_raw,
        "batch256_parallel_reads": partial(records_raw, reads=2),
    },
    "records_parsed": {
        "batch_parse": records_parsed,
        "batch_parse_by_shard": partial(records_parsed, by_shard=True),
    },
}

if __name__ == "__main__":
    w.serve(TABLE)
