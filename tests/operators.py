"""Every operator, in each of its modes, over a dataset of ints: for the suites that all must pass."""

from helpers import DATA, identity

import asyncdata as ad


def pair(x):
    yield x
    yield x


async def async_pair(x):
    yield await identity(x)
    yield x


async def async_true(x):
    return await identity(True)


def twice(x):
    return ad.from_items([x, x])


def tokens(x):
    return [x] * (x % 4)


def labelled(x):
    return {"ids": tokens(x), "labels": [-x] * (x % 4)}


class Pairs:
    """Saved by pickling. It gives nothing, or two outputs, for an element."""

    def __init__(self):
        self.waiting = []

    def feed(self, x):
        self.waiting.append(x)
        if len(self.waiting) == 2:
            yield from self.flush()

    def flush(self):
        waiting, self.waiting = self.waiting, []
        return waiting[::-1]


class AsyncTotal:
    total = 0

    async def feed(self, x):
        self.total += x
        yield await identity(self.total)
        self.total += 1

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


def from_a_file(x):
    return ad.read_records(DATA / "tfrecord/examples.tfrecord.gz", lambda f: [x, *f.read(x % 3)])


def lines_in_blocks(x):
    lines = ad.read_text(DATA / "lines.txt").shuffle_blocks(seed=x, window=2, block_bytes=12)
    return lines.partition(3, x % 3).map(int, pure=True)


def records_in_blocks(x):
    return from_a_file(x).shuffle_blocks(seed=1, block_bytes=16)


def in_lanes(x):
    def lane(count, index):
        return ad.range(x % 7 + 4).partition(count, index).map(int, concurrency=2)

    return ad.lanes(lane, 3, global_batch_size=6, num_shards=2, index=x % 2)


OPERATORS = {
    "shuffle_blocks": lambda ds: ds.take(25).flat_map(lines_in_blocks),
    "shuffle_blocks_of_a_stream": lambda ds: ds.take(25).interleave(
        records_in_blocks, 2, concurrency=2
    ),
    "lanes": lambda ds: ds.take(25).flat_map(in_lanes),
    # A rollout's order is fixed only with no lag, or with one call at a time.
    "rollout": lambda ds: ds.rollout(identity, 4, max_lag=0),
    "rollout_threads": lambda ds: ds.rollout(int, 3, max_lag=0, keep=lambda x: identity(x % 5)),
    "rollout_guarded": lambda ds: ds.rollout(int, 3, max_lag=0, timeout=60, retry=ad.Retry(2)),
    "rollout_retry": lambda ds: ds.rollout(identity, 3, max_lag=2, concurrency=1, late="retry"),
    "rollout_drop": lambda ds: ds.rollout(
        int, 2, max_lag=1, concurrency=1, keep=lambda x: x % 5, late="drop"
    ),
    "rollout_unordered": lambda ds: ds.rollout(int, 1, max_lag=3, late="retry"),
    "transform": lambda ds: ds.transform(Pairs),
    "transform_async": lambda ds: ds.transform(AsyncTotal),
    "read_records": lambda ds: ds.flat_map(from_a_file),
    "read_records_parallel": lambda ds: ds.interleave(from_a_file, 3, 2, concurrency=2),
    "map": lambda ds: ds.map(int),
    "map_pure": lambda ds: ds.map(int, pure=True),
    "map_inline": lambda ds: ds.map(int, executor="inline"),
    "map_threads": lambda ds: ds.map(int, concurrency=3),
    "map_pure_threads": lambda ds: ds.map(int, concurrency=ad.AUTOTUNE, pure=True),
    "map_async": lambda ds: ds.map(identity),
    "map_async_concurrent": lambda ds: ds.map(identity, concurrency=4, buffer_size=5),
    "map_returning_awaitable": lambda ds: ds.map(lambda x: identity(x), concurrency=3),
    "map_guarded": lambda ds: ds.map(int, concurrency=2, timeout=60, retry=ad.Retry(2)),
    "map_limited": lambda ds: ds.map(identity, concurrency=3, limit=ad.RateLimit(2, per=0.001)),
    "map_limited_thread": lambda ds: ds.map(int, limit=ad.RateLimit(tokens=1e9, used=abs)),
    "map_unordered": lambda ds: ds.map(identity, concurrency=4, deterministic=False),
    "map_unordered_threads": lambda ds: ds.map(int, concurrency=4, deterministic=False),
    "filter": lambda ds: ds.filter(lambda x: x % 3),
    "filter_async": lambda ds: ds.filter(async_true),
    "batch": lambda ds: ds.batch(4),
    "batch_collate": lambda ds: ds.batch(4, collate=tuple),
    "batch_max_wait": lambda ds: ds.batch(4, max_wait=60),
    "shuffle": lambda ds: ds.shuffle(5, seed=1),
    "repeat": lambda ds: ds.repeat(2),
    "take": lambda ds: ds.take(25),
    "skip": lambda ds: ds.skip(3),
    "shard": lambda ds: ds.shard(3, 1),
    "shard_drop": lambda ds: ds.shard(4, 1, drop_remainder=True),
    "concatenate": lambda ds: ds.concatenate(ad.range(3)),
    "prefetch": lambda ds: ds.prefetch(3),
    "prefetch_tuned": lambda ds: ds.prefetch(),
    "background": lambda ds: ds.background(3),
    "background_twice": lambda ds: ds.background().map(identity, concurrency=2).background(),
    "flat_map": lambda ds: ds.flat_map(twice),
    "flat_map_list": lambda ds: ds.flat_map(lambda x: [x, x]),
    "interleave": lambda ds: ds.interleave(pair, 3, 2),
    "interleave_parallel": lambda ds: ds.interleave(twice, 3, concurrency=2),
    "interleave_generators": lambda ds: ds.interleave(pair, 2, concurrency=ad.AUTOTUNE),
    "interleave_async": lambda ds: ds.parallel_interleave(async_pair, 3, 2),
    "interleave_sloppy": lambda ds: ds.parallel_interleave(async_pair, 3, sloppy=True),
    "enumerate": lambda ds: ds.enumerate(5),
    "unbatch": lambda ds: ds.batch(4).unbatch(),
    "rebatch": lambda ds: ds.batch(4).rebatch([3, 1]),
    "padded_batch": lambda ds: ds.map(tokens).padded_batch(3),
    "bucket": lambda ds: ds.map(tokens).bucket_by_sequence_length(len, [2], [3, 2]),
    "group_by_window": lambda ds: ds.group_by_window(lambda x: x % 3, 4),
    "window": lambda ds: ds.window(3, 2, 2),
    "window_with_gaps": lambda ds: ds.window(2, 5, drop_remainder=True),
    "pack": lambda ds: ds.map(tokens).pack(5),
    "pack_whole": lambda ds: ds.map(tokens).pack(5, split=False),
    "pack_bins": lambda ds: ds.map(tokens, pure=True).pack(4, split=False, bins=3),
    "pack_fields": lambda ds: ds.map(labelled, pure=True).pack(4, padding_value={"labels": -100}),
    "pack_truncate": lambda ds: ds.map(tokens, pure=True).pack(2, split=False, truncate=True),
    "batch_by_size": lambda ds: ds.map(tokens, pure=True).batch_by_size(6),
    "batch_by_size_sorted": lambda ds: ds.batch_by_size(
        7, size=lambda x: identity(x % 4), buffer_size=5, collate=identity
    ),
    "scan": lambda ds: ds.scan(0, lambda total, x: (total + x, total)),
    "scan_async": lambda ds: ds.scan(0, lambda total, x: identity((total + x, total))),
    "take_while": lambda ds: ds.take_while(lambda x: x != 20),
    "take_while_async": lambda ds: ds.take_while(lambda x: identity(x != 20)),
    "unique": lambda ds: ds.map(lambda x: [x // 2]).unique(),
    "unique_key": lambda ds: ds.unique(lambda x: x // 3),
    "sample": lambda ds: ds.sample(0.6, seed=1),
    "filter_random": lambda ds: ds.filter(ad.RandomUniform(seed=1) < 0.6),
    "map_random": lambda ds: ds.map(max, random=ad.RandomUniform(0, 40, seed=1), concurrency=2),
    "random_map": lambda ds: ds.random_map(lambda x, rng: x + rng.random(), seed=1, concurrency=3),
    "split": lambda ds: ds.split([0.3, 0.7])[1],
    "pad_to": lambda ds: ds.take(20).pad_to(24, -1),
    "assert_cardinality": lambda ds: (
        ds.take(20).pad_to(24, -1).filter(async_true).assert_cardinality(24)
    ),
    "ignore_errors": lambda ds: ds.ignore_errors(KeyError),
    "throttle": lambda ds: ds.throttle(1e6),
    "cache": lambda ds: ds.cache(),
    "zip": lambda ds: ad.zip(ad.range(100).map(identity), ds),
    "mix": lambda ds: ad.mix([ds, ad.range(1)], [3, 1], seed=1),
    "mix_named": lambda ds: ad.mix({"b": ds, "a": ad.range(1)}, {"a": 1, "b": 3}, seed=1),
    "mix_by": lambda ds: ad.mix({"a": ds, "b": ad.range(1)}, {"a": 3, "b": 1}, by=lambda x: x % 4),
    "mix_by_async": lambda ds: ad.mix([ds, ad.range(1)], by=identity),
    "mix_scheduled": lambda ds: ad.mix([ds, ad.range(1)], lambda n: [3, n % 5], by=int),
    "mix_scheduled_async": lambda ds: ad.mix([ds, ad.range(1)], lambda n: identity([3, n]), seed=1),
    "choose_from": lambda ds: ad.choose_from([ad.range(1), ds], ad.range(2).repeat(), stop="all"),
    "interleave_nested": lambda ds: ds.parallel_interleave(
        lambda x: twice(x).parallel_interleave(async_pair, 2).background(), 2
    ),
}
UNORDERED = {"map_unordered", "map_unordered_threads", "interleave_sloppy", "rollout_unordered"}
ROLLOUTS = {name for name in OPERATORS if name.startswith("rollout")}  # Few stages may follow.
