"""`parse_sequence_example`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from asyncdata._formats.example.columns import column_of, columns_of, parse
from asyncdata._formats.example.messages import messages
from asyncdata._formats.example.parse import Features, checked_features, results
from asyncdata._plan.call_spec import PureFunction


class SequenceExampleParser(PureFunction):
    __name__ = "parse_sequence_example"

    def __init__(self, context: Features | None, sequence: Features | None) -> None:
        self.context = context
        self.sequence = sequence

    def __call__(self, records: bytes | Sequence[bytes]) -> tuple[dict[str, Any], dict[str, Any]]:
        single = isinstance(records, bytes | bytearray | memoryview)
        batch: Any = [records] if single else records
        if not isinstance(batch, list | tuple):
            kind = type(records).__name__
            raise TypeError(f"parse_sequence_example takes bytes or a list of bytes, not {kind}")
        parsed = [parse(messages().SequenceExample, bytes(memoryview(each))) for each in batch]
        context = results(
            columns_of([each.context.feature for each in parsed], self.context), self.context
        )
        maps = [each.feature_lists.feature_list for each in parsed]
        keys = (
            sorted({key for each in maps for key in each})
            if self.sequence is None
            else self.sequence
        )
        lists = {key: [self._steps(key, each) for each in maps] for key in keys}
        if single:
            return {k: v[0] for k, v in context.items()}, {k: v[0] for k, v in lists.items()}
        return context, lists

    def _steps(self, key: str, lists: Any) -> Any:
        column = column_of(key, lists[key].feature if key in lists else [])
        return results({key: column}, self.sequence and {key: self.sequence[key]})[key]

    def _outline(self) -> Any:
        return (self.context, self.sequence)


def parse_sequence_example(
    context: Features | None = None, sequence: Features | None = None
) -> Callable[[bytes | Sequence[bytes]], tuple[dict[str, Any], dict[str, Any]]]:
    """A pure function for `map` from a `tf.train.SequenceExample` to `(context, feature lists)`.

    The context is parsed, and fails, as by `parse_example`. A feature list comes as a batch of its
    steps would, and has none if it is missing. Given a batch of records, each list is a list of those.

    >>> parse = ad.parse_sequence_example({"id": ad.FixedLenFeature([], "int64")}, {})
    >>> context, steps = parse(ad.encode_example({"id": 7}))  # A SequenceExample with no steps.
    >>> int(context["id"]), steps
    (7, {})
    """
    return SequenceExampleParser(
        checked_features("context", context), checked_features("sequence", sequence)
    )
