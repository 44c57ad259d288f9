"""Split expressions, such as `train[:10%]+test`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from asyncdata._base import checks

_TERM = re.compile(r"([\w-]+)(?:\[([^\[\]]*)\])?")
_END = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+))(%|shard)?")


@dataclass(frozen=True)
class EvenSplit:
    split: Split
    n: int
    index: int
    drop_remainder: bool


Split: TypeAlias = str | EvenSplit


class Span(NamedTuple):
    split: str
    start: int
    stop: int


def checked_split(split: Split) -> Split:
    if not isinstance(split, str | EvenSplit):
        raise TypeError(f"split must be a string or one of even_splits, not {type(split).__name__}")
    return split


def even_splits(split: Split, n: int, *, drop_remainder: bool = False) -> list[Split]:
    """`n` disjoint splits for `read_tfds`, each a consecutive part of every term of `split`.

    The first parts get one more example where it does not divide, unless that remainder is dropped.

    >>> parts = ad.even_splits("train", 2)
    >>> [len(list(ad.read_tfds("scenes/small:1.9.0", part))) for part in parts]
    [2, 2]
    """
    checked_split(split)
    checks.flag("drop_remainder", drop_remainder)
    return [EvenSplit(split, n, at, drop_remainder) for at in range(checks.integer("n", n, 1))]


def spans_of(split: Split, shards: Mapping[str, Sequence[int]]) -> list[Span]:
    if isinstance(split, EvenSplit):
        return [_even_part(span, split) for span in spans_of(split.split, shards)]
    return [span for term in split.split("+") for span in _term("".join(term.split()), shards)]


def _even_part(span: Span, part: EvenSplit) -> Span:
    each, extra = divmod(max(0, span.stop - span.start), part.n)
    extra = 0 if part.drop_remainder else extra
    start = span.start + part.index * each + min(part.index, extra)
    return Span(span.split, start, start + each + (part.index < extra))


def _term(term: str, shards: Mapping[str, Sequence[int]]) -> list[Span]:
    if (found := _TERM.fullmatch(term)) is None:
        raise ValueError(f"split {term!r} is not like train, train[:10%] or train[1:4shard]")
    name, inside = found.groups()
    if name == "all":
        if inside is not None:
            raise ValueError(f"split {term!r}: all cannot be sliced")
        return [Span(each, 0, sum(lengths)) for each, lengths in shards.items()]
    if name not in shards:
        raise ValueError(f"split {name!r} is not one of {', '.join(map(repr, shards))}")
    if inside is None:
        return [Span(name, 0, sum(shards[name]))]
    try:
        return [Span(name, *_slice(inside.split(":"), shards[name]))]
    except ValueError as error:
        raise ValueError(f"split {term!r}: {error}") from None


def _slice(texts: list[str], lengths: Sequence[int]) -> tuple[int, int]:
    ends = [_END.fullmatch(text) for text in texts]
    if (
        len(ends) > 2
        or not any(ends)
        or any(text and not end for text, end in zip(texts, ends, strict=True))
    ):
        raise ValueError("a slice has one or two ends, and no step")
    units = {end[2] for end in ends if end and end[2]}
    if len(units) > 1:
        raise ValueError("both ends need the same unit")
    unit = units.pop() if units else ""
    if len(ends) == 1:
        if unit != "shard":
            raise ValueError("only a shard can be picked by one number")
        index = int(texts[0].removesuffix(unit))
        if not -len(lengths) <= index < len(lengths):
            raise ValueError(f"the split has {len(lengths)} shards")
        return sum(lengths[:index]), sum(lengths[:index]) + lengths[index]
    start, stop = (end and _position(end[1], unit, lengths) for end in ends)
    return start or 0, sum(lengths) if stop is None else stop


def _position(text: str, unit: str, lengths: Sequence[int]) -> int:
    size = sum(lengths)
    if unit == "%":
        if abs(float(text)) > 100:
            raise ValueError("a percentage must be from -100 to 100")
        at = round(float(text) * size / 100)
    elif unit == "shard":
        if abs(int(text)) > len(lengths):
            raise ValueError(f"the split has {len(lengths)} shards")
        return sum(lengths[: int(text)])
    elif abs(at := int(text)) > size:
        raise ValueError(f"the split has {size} examples")
    return at + size if at < 0 else at
