"""The sources of the random pipelines. Each gives ints, and takes a `Pipeline` of chaos_pipelines."""

import asyncio
import bz2
import gzip
import io
import lzma
import random

from helpers import BoomError

import asyncdata as ad


def _written(path, make):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(make())
    return path


def _lines(count, part):
    return "".join(f"{x}\n" for x in range(part, count, 3)).encode()


def _in_blocks(records, rng):
    if rng.random() < 0.7:
        records = records.shuffle_blocks(seed=3, window=rng.randint(1, 3), block_bytes=40)
    return records.partition(2, rng.randrange(2)) if rng.random() < 0.5 else records


def generator(pipeline, count, rng, wild):
    breaks_at = rng.choice([None, None, count // 2])

    def numbers():
        with pipeline.open():
            for x in range(count):
                if x == breaks_at:
                    raise BoomError
                yield x

    async def async_numbers():
        with pipeline.open():
            for x in range(count):
                await asyncio.sleep(0.001 if wild and x % 7 == 0 else 0)
                if x == breaks_at:
                    raise BoomError
                yield x

    return ad.from_iterable(rng.choice([numbers, async_numbers]))


class Sampler:
    def __init__(self, count):
        self.count, self.epoch = count, None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(self.count), self.count))


def sampler(pipeline, count, rng, wild):
    return ad.from_iterable(Sampler(count), set_epoch=True).repeat(2)


def indexed(pipeline, count, rng, wild):
    seed, guarded = rng.choice([None] * 9 + [1]), rng.random() < 0.3
    arguments = {"retry": pipeline.retry(), "timeout": 60} if guarded or seed else {}
    ds = ad.from_source(range(count), concurrency=wild and 2, seed=seed, **arguments)
    ds = ds.global_shuffle(seed=1) if rng.random() < 0.5 else ds
    return ds.partition(2, 1) if rng.random() < 0.3 else ds


def compressed(pipeline, count, rng, wild):
    suffix, module = rng.choice([("gz", gzip), ("xz", lzma), ("bz2", bz2)])
    for part in range(3):
        path = pipeline.folder / f"{part}.txt.{suffix}"
        _written(path, lambda part=part: module.compress(_lines(count, part)))
    pattern = pipeline.folder / f"*.txt.{suffix}"
    read = rng.choice([ad.read_jsonl, lambda path: ad.read_records(path, lambda f: map(int, f))])
    if rng.random() < 0.4:
        return _in_blocks(read(pattern), rng)
    concurrency = wild and wild.choice([None, 1, 2])
    return ad.list_files(pattern).interleave(read, 2, concurrency=concurrency)


def text(pipeline, count, rng, wild):
    paths = [_written(pipeline.folder / f"{p}.txt", lambda p=p: _lines(count, p)) for p in range(3)]
    if rng.random() < 0.5:
        return _in_blocks(ad.read_jsonl(paths), rng)
    rows = ad.read_csv(paths, delimiter=",", column_names=["x"], column_types={"x": int})
    return _in_blocks(rows, rng).map(lambda row: row["x"], pure=True)


def remote(pipeline, count, rng, wild):
    """With a file cache that may be too small for the files."""
    if pipeline.web is None:
        return text(pipeline, count, rng, wild)
    urls = [pipeline.web.put(f"{part}.jsonl", _lines(count, part)) for part in range(3)]
    ds = _in_blocks(ad.read_jsonl(urls), rng).repeat(2)
    if wild is None:
        return ds
    cache = ad.FileCache(pipeline.folder / "file cache", wild.choice([20_000, 10**7]))
    return ds.with_options(ad.Options(file_cache=cache))


def parquet(pipeline, count, rng, wild):
    import pyarrow as pa
    import pyarrow.parquet as pq

    def contents():
        schema = pa.schema({"x": pa.int64(), "run": pa.list_(pa.int64())})
        table = pa.table({"x": range(count), "run": [[x, 1] for x in range(count)]}, schema)
        pq.write_table(table, file := io.BytesIO(), row_group_size=8)
        return file.getvalue()

    path = _written(pipeline.folder / "a.parquet", contents)
    filters, numpy = rng.choice([None, [("x", ">", 9)]]), rng.random() < 0.5
    rows = _in_blocks(ad.read_parquet(path, filters=filters, numpy=numpy), rng)
    return rows.map(lambda row: int(sum(row["run"])), pure=True)


def images(pipeline, count, rng, wild):
    for x in range(min(count, 30) + 1):
        path = pipeline.folder / "images" / "ab"[x % 2] / f"{x}.pgm"
        _written(path, lambda x=x: b"P5 9 9 255\n" + bytes(range(x, x + 81)))
    decode = ad.decode_image(2, crop="random", flip=True, field="path", mode="L")
    ds = ad.image_folder(pipeline.folder / "images")
    ds = ds.random_map(decode, seed=0, concurrency=wild and 2)
    return ds.map(lambda row: int(row["path"].flat[0] + row["label"]), pure=True)


def lanes(pipeline, count, rng, wild):
    """A language model's feed."""
    path = _written(pipeline.folder / "lanes.txt", lambda: _lines(3 * count, 0))
    bins, concurrency = rng.choice([1, 3]), wild and wild.choice([None, 2])

    def lane(lanes, index):
        sources = {
            "file": ad.read_jsonl(path).shuffle_blocks(seed=0, block_bytes=40),
            "numbers": ad.range(count),
        }
        for name, source in sources.items():
            part = source.partition(lanes, index)
            sources[name] = part.map(lambda x: [x] * (1 + x % 3), concurrency=concurrency)
        return ad.mix(sources, {"file": 2, "numbers": 1}, by=len).pack(
            5, split=bins == 1, bins=bins
        )

    rows = ad.lanes(lane, 3, global_batch_size=6, num_shards=2, index=rng.randrange(2))
    return rows.map(lambda row: int(row["tokens"].sum()) % 97)


SOURCES = [generator, indexed, compressed] * 3 + [sampler, text, remote, parquet, images, lanes]
