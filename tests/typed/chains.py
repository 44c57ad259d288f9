"""test_typing.py has mypy and pyright check this. Each ignore is an error that both must find."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, assert_type

import asyncdata as ad


def text(x: int) -> str:
    return str(x)


async def encoded(x: str) -> bytes:
    return x.encode()


async def is_short(x: bytes) -> bool:
    return len(x) < 2


async def fetched(x: int, client: object) -> float:
    return x


def halves(x: int) -> Iterator[float]:
    yield x / 2


async def letters(x: int) -> AsyncIterator[str]:
    yield str(x)


async def opened(x: int) -> ad.Dataset[bytes]:
    return ad.read_tfrecord(str(x))


async def lengths(xs: list[str]) -> list[int]:
    return list(map(len, xs))


def count(ds: ad.Dataset[object]) -> int:
    return len(list(ds))


class Remote:
    def __len__(self) -> int:
        return 1

    async def __getitem__(self, index: int) -> str:
        return ""


async def chains() -> None:
    numbers = ad.range(9)
    ds = numbers.shuffle(4).map(text).map(encoded, concurrency=4).filter(is_short).prefetch()
    assert_type(ds, ad.Dataset[bytes])
    async for element in ds.take(3).repeat().cache().background():
        assert_type(element, bytes)
    for pair in ds.enumerate():
        assert_type(pair, tuple[int, bytes])
    async with ds.open() as it:
        assert_type(await anext(it), bytes)
    assert_type(await ds.to_list(), list[bytes])
    assert_type(await ds.first(), bytes)
    assert_type(await ds.reduce(0, lambda total, x: total + len(x)), int)

    assert_type(numbers.map(lambda x: x / 2), ad.Dataset[float])
    assert_type(numbers.map(fetched, resource=object), ad.Dataset[float])
    assert_type(numbers.random_map(lambda x, rng: text(x)), ad.Dataset[str])
    assert_type(numbers.scan(0, lambda total, x: (total + x, text(x))), ad.Dataset[str])
    assert_type(numbers.flat_map(halves), ad.Dataset[float])
    assert_type(numbers.interleave(letters, concurrency=2), ad.Dataset[str])
    assert_type(numbers.interleave(opened), ad.Dataset[bytes])
    assert_type(numbers.parallel_interleave(ad.range, 2), ad.Dataset[int])
    assert_type(ad.list_files("*").interleave(ad.read_tfrecord), ad.Dataset[bytes])
    assert_type(numbers.rollout(text, 4, max_lag=1), ad.Dataset[list[str]])
    texts = numbers.map(text)
    assert_type(texts.rollout(encoded, 4, max_lag=1, keep=is_short), ad.Dataset[list[bytes]])
    assert_type(numbers.rollout(fetched, 4, max_lag=0, resource=object), ad.Dataset[list[float]])
    assert_type(numbers.window(2), ad.Dataset[list[int]])
    assert_type(numbers.batch(2, collate=list), ad.Dataset[list[int]])
    assert_type(ds.batch(2, collate=b"".join), ad.Dataset[bytes])
    assert_type(ds.batch_by_size(9), ad.Dataset[Any])
    assert_type(ds.batch_by_size(9, collate=b"".join), ad.Dataset[bytes])
    assert_type(numbers.batch_by_size(9, size=abs, collate=list), ad.Dataset[list[int]])
    assert_type(numbers.map(text).batch_by_size(9, collate=lengths), ad.Dataset[list[int]])
    assert_type(numbers.batch(2), ad.Dataset[Any])
    assert_type(numbers.pad_to(9), ad.Dataset[int | None])
    assert_type(numbers.pad_to(9, ""), ad.Dataset[int | str])
    assert_type(numbers.concatenate(ds), ad.Dataset[int | bytes])
    assert_type(numbers.split([0.5, 0.5])[0], ad.Dataset[int])
    assert_type(ad.zip(numbers, ds), ad.Dataset[tuple[int, bytes]])
    assert_type(ad.mix([ds, ds]), ad.Dataset[bytes])
    assert_type(ad.mix({"a": ds, "b": ds}, {"a": 0.7, "b": 0.3}, by=len), ad.Dataset[bytes])
    assert_type(ad.mix([ds, ds], lambda given: [1, given]), ad.Dataset[bytes])
    assert_type(ad.from_source(Remote()), ad.Dataset[str])
    assert_type(ad.from_iterable(lambda: letters(1)), ad.Dataset[str])
    assert_type(await ad.FirstComeFirstServedTaskRunner(ds).get_next(), bytes)
    assert_type(await ad.Batcher(lengths).submit(""), int)
    assert_type(ad.Batcher(lengths, cost=len, max_cost=9).stats().pending, int)
    limit, retry = ad.RateLimit(9, 9, used=len), ad.Retry(2, when=is_short)
    assert_type(numbers.map(text, limit=limit.using(estimate=abs), retry=retry), ad.Dataset[str])

    count(numbers)
    numbers.map(encoded)  # type: ignore[arg-type]
    numbers.rollout(text, 4)  # type: ignore[call-overload]
    numbers.map(text, concurency=2)  # type: ignore[call-overload]
