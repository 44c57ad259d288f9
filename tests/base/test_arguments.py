import numpy as np
import pytest

import asyncdata as ad

DS = ad.range(3)
BAD = [
    ("stop", lambda: ad.range(1.5)),
    ("step", lambda: ad.range(0, 3, 0)),
    ("sequence", lambda: ad.from_items({1, 2})),
    ("structure", lambda: ad.from_arrays({"a": np.ones(2), "b": np.ones(3)})),
    ("structure", lambda: ad.from_arrays(3)),
    ("obj", lambda: ad.from_source(3)),
    ("obj", lambda: ad.from_iterable(3)),
    ("fn", lambda: DS.map(3)),
    ("concurrency", lambda: DS.map(int, concurrency=0)),
    ("concurrency", lambda: DS.map(int, concurrency=True)),
    ("buffer_size", lambda: DS.map(int, buffer_size=0)),
    ("deterministic", lambda: DS.map(int, deterministic="no")),
    ("executor", lambda: DS.map(int, executor="gpu")),
    ("pure", lambda: DS.map(int, pure=1)),
    ("resource", lambda: DS.map(int, resource=3)),
    ("timeout", lambda: DS.map(int, timeout=0)),
    ("timeout", lambda: DS.map(int, timeout=1, executor="inline")),
    ("retry", lambda: DS.map(int, retry=3)),
    ("name", lambda: DS.map(int, name=3)),
    ("attempts", lambda: ad.Retry(0)),
    ("on", lambda: ad.Retry(1, on=("x",))),
    ("backoff", lambda: ad.Retry(1, backoff=float("nan"))),
    ("fn", lambda: DS.filter(None)),
    ("fn", lambda: DS.flat_map(None)),
    ("cycle_length", lambda: DS.interleave(range, 0)),
    ("cycle_length", lambda: DS.interleave(range, 10**9)),
    ("block_length", lambda: DS.interleave(range, 1, 0)),
    ("buffer_output_elements", lambda: DS.interleave(range, buffer_output_elements=0)),
    ("prefetch_input_elements", lambda: DS.interleave(range, prefetch_input_elements=-2)),
    ("sloppy", lambda: DS.parallel_interleave(range, 2, sloppy=1)),
    ("batch_size", lambda: DS.batch(0)),
    ("collate", lambda: DS.batch(1, collate=3)),
    ("max_wait", lambda: DS.batch(1, max_wait=-1)),
    ("buffer_size", lambda: DS.shuffle(0)),
    ("seed", lambda: DS.shuffle(1, seed="a")),
    ("buffer_size", lambda: DS.prefetch(-2)),
    ("buffer_size", lambda: DS.background(0)),
    ("count", lambda: DS.take(-2)),
    ("count", lambda: DS.skip(None)),
    ("count", lambda: DS.repeat(-2)),
    ("other", lambda: DS.concatenate([1])),
    ("num_shards", lambda: DS.shard(0, 0)),
    ("index", lambda: DS.shard(2, 2)),
    ("options", lambda: DS.with_options({})),
    ("max_read_ahead", lambda: ad.Options(max_read_ahead=0)),
    ("epoch", lambda: DS.open(epoch=-1)),
    ("datasets", lambda: ad.zip()),
    ("datasets", lambda: ad.mix([DS, 3])),
    ("weights", lambda: ad.mix([DS], [1, 2])),
    ("weights", lambda: ad.mix([DS], [0])),
    ("stop", lambda: ad.choose_from([DS], DS, stop="last")),
    ("choices", lambda: ad.choose_from([DS], 3)),
    ("start", lambda: DS.enumerate("a")),
    ("batch_size", lambda: DS.rebatch([])),
    ("padded_shapes", lambda: DS.padded_batch(1, padded_shapes=3)),
    ("bucket_batch_sizes", lambda: DS.bucket_by_sequence_length(len, [1], [1])),
    ("bucket_boundaries", lambda: DS.bucket_by_sequence_length(len, [2, 1], [1, 1, 1])),
    ("window_size", lambda: DS.group_by_window(int, 0)),
    ("stride", lambda: DS.window(1, stride=0)),
    ("length", lambda: DS.pack(0)),
    ("bins", lambda: DS.pack(1, split=False, bins=0)),
    ("bins", lambda: DS.pack(1, bins=2)),
    ("truncate", lambda: DS.pack(1, truncate=True)),
    ("truncate", lambda: DS.pack(1, split=False, truncate=1)),
    ("padding_value", lambda: DS.pack(1, padding_value={"labels": "a"})),
    ("padding_value", lambda: DS.pack(1, padding_value={"positions": -1})),
    ("max_size", lambda: DS.batch_by_size(0)),
    ("size", lambda: DS.batch_by_size(1, size=3)),
    ("buffer_size", lambda: DS.batch_by_size(1, buffer_size=0)),
    ("collate", lambda: DS.batch_by_size(1, collate=3)),
    ("key", lambda: DS.unique(3)),
    ("rate", lambda: DS.sample(1.5)),
    ("fractions", lambda: DS.split([0.5, 0.6])),
    ("count", lambda: DS.pad_to(-1)),
    ("types", lambda: DS.ignore_errors("x")),
    ("per_second", lambda: DS.throttle(0)),
    ("path", lambda: DS.cache("s3://bucket/cache")),
    ("random", lambda: DS.map(max, random=0.5)),
    ("vectorized", lambda: DS.map(abs, vectorized=1)),
    ("high", lambda: ad.RandomUniform(1, 0)),
    ("paths", lambda: ad.read_tfrecord(3)),
    ("dtype", lambda: ad.FixedLenFeature([], "int32")),
    ("shape", lambda: ad.FixedLenFeature(3, "int64")),
    ("default", lambda: ad.FixedLenFeature([2], "int64", default=[1, 2, 3])),
    ("features", lambda: ad.parse_example({"a": "int64"})),
]


@pytest.mark.parametrize(("argument", "build"), BAD)
def test_a_bad_argument_is_refused_by_name(argument, build):
    with pytest.raises((TypeError, ValueError), match=rf"\b{argument}\b"):
        build()


def test_numpy_integers_are_integers():
    assert list(ad.range(np.int64(5)).take(np.int32(2))) == [0, 1]


def test_options_merge_with_the_later_winning():
    ds = DS.with_options(ad.Options(deterministic=False, max_read_ahead=5))
    merged = ds.map(int).with_options(ad.Options(max_read_ahead=7))._options
    assert merged == ad.Options(deterministic=False, max_read_ahead=7)
