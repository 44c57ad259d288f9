"""`parse_example`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import accumulate, pairwise
from operator import iadd
from typing import Any, TypeAlias

from asyncdata._elements.collate import collate
from asyncdata._formats.example.columns import read_singly
from asyncdata._formats.example.features import Column, FixedLenFeature, VarLenFeature, as_found
from asyncdata._formats.example.layouts import LayoutReader
from asyncdata._formats.example.merged import read_merged
from asyncdata._plan.call_spec import PureFunction

Features: TypeAlias = Mapping[str, FixedLenFeature | VarLenFeature]

_WORTH_MERGING = 8
_JOINED = 2048  # Records. More would no longer fit the processor's cache.


def checked_features(name: str, features: Features | None) -> Features | None:
    if features is None:
        return None
    if not isinstance(features, Mapping):
        raise TypeError(f"{name} must be a dict, not {type(features).__name__}")
    for key, feature in features.items():
        if not isinstance(key, str) or not isinstance(feature, FixedLenFeature | VarLenFeature):
            raise TypeError(f"{name}[{key!r}] must be a FixedLenFeature or a VarLenFeature")
    return dict(features)


def results(columns: Mapping[str, Column], features: Features | None) -> dict[str, Any]:
    if features is None:
        return {key: as_found(column) for key, column in columns.items()}
    return {key: feature._batch(key, columns[key]) for key, feature in features.items()}


class ExampleParser(PureFunction):
    __name__ = "parse_example"
    _only_computes = True

    def __init__(self, features: Features | None) -> None:
        self.features = features
        self._layouts = LayoutReader()

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.features,)

    def __call__(self, records: bytes | Sequence[bytes]) -> dict[str, Any]:
        if isinstance(records, bytes | bytearray | memoryview):
            return {key: batch[0] for key, batch in self._parse([bytes(records)]).items()}
        if isinstance(records, str | Mapping) or not hasattr(records, "__len__"):
            kind = type(records).__name__
            raise TypeError(f"parse_example takes bytes or a list of bytes, not {kind}")
        return self._parse(records)

    def _parse(self, records: Sequence[bytes]) -> dict[str, Any]:
        features, columns = self.features, None
        if len(records) >= _WORTH_MERGING:
            columns = self._layouts.read(records, features) or read_merged(records, features)
        if columns is None:
            columns = read_singly(records, features)
        # The readers differ on whether they see an entry with neither a name nor a value.
        if features is None and "" in columns and columns[""].dtype is None:
            del columns[""]
        return results(columns, features)

    def _for_a_batch(self) -> Callable[[Any], Any]:
        return self._as_if_collated

    def _as_if_collated(self, records: list[bytes]) -> dict[str, Any]:
        parsed = self(records)
        for key, rows in parsed.items():
            if isinstance(rows, list):
                if self.features is None and not all(map(len, rows)):
                    raise ValueError("some records may lack this key, which is an error in a batch")
                parsed[key] = collate(rows)
        return parsed

    def _call_many(self, inputs: list[Any]) -> list[Any] | None:
        if self.features is None or set(map(type, inputs)) != {list}:
            return None
        if (step := max(1, _JOINED // max(len(inputs[0]), 1))) < len(inputs):
            parts = (self._call_many(inputs[at : at + step]) for at in range(0, len(inputs), step))
            return [result for part in parts for result in part or ()]
        joined = self(reduce(iadd, inputs, []))
        ends = pairwise(accumulate(map(len, inputs), initial=0))
        return [{key: rows[start:stop] for key, rows in joined.items()} for start, stop in ends]

    def _outline(self) -> Any:
        return self.features


def parse_example(
    features: Features | None = None,
) -> Callable[[bytes | Sequence[bytes]], dict[str, Any]]:
    """A pure function for `map` that parses one `tf.train.Example`, or a batch, into a dict.

    Parsing after `batch` is many times faster. With no `features` it gives all that the record
    holds, each as an array or a list of bytes. A record that is no Example is a `DataLossError`,
    and one that does not fit `features` a `ValueError`; in a batch, that fails the batch.

    >>> records = ad.range(4).map(lambda i: ad.encode_example({"label": i}))
    >>> list(records.batch(4).map(ad.parse_example({"label": ad.FixedLenFeature([], "int64")})))
    [{'label': array([0, 1, 2, 3])}]
    """
    return ExampleParser(checked_features("features", features))
