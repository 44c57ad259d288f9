"""`filters`: any one of several lists of conditions must hold. pyarrow evaluates them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from asyncdata._base.checks import in_fixed_order
from asyncdata._base.extras import require

Condition: TypeAlias = tuple[str | tuple[str, ...], str, Any]
Filters: TypeAlias = tuple[tuple[Condition, ...], ...]  # Empty for no filter.

_OPERATORS = ("=", "==", "!=", "<", ">", "<=", ">=", "in", "not in")
_FORM = 'filters must be a list like [("score", ">", 3)], or a list of such lists'


def checked_filters(filters: Any) -> Filters:
    if filters is None:
        return ()
    if not isinstance(filters, list | tuple):
        raise TypeError(f"{_FORM}, not {type(filters).__name__}")
    lists = [filters] if any(map(_is_condition, filters)) else filters
    if not lists or not all(isinstance(each, list | tuple) and each for each in lists):
        raise ValueError(_FORM)
    return tuple(tuple(map(_checked_condition, each)) for each in lists)


def _is_condition(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 3 and isinstance(value[1], str)


def _checked_condition(condition: Any) -> Condition:
    if (
        not _is_condition(condition)
        or not isinstance(condition[0], str | tuple)
        or condition[0] == ()
    ):
        raise ValueError(f"{_FORM}, but has {condition!r:.80}")
    name, operator, value = condition
    if operator not in _OPERATORS:
        raise ValueError(f"filters: {operator!r} is not one of {', '.join(_OPERATORS)}")
    if operator.endswith("in"):
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise TypeError(f"filters: {operator!r} needs a list of values for {name!r}")
        ordered = in_fixed_order(value)
        value = tuple(each.as_py() if hasattr(each, "as_py") else each for each in ordered)
    return name, operator, value


def column_of(condition: Condition) -> str:
    return condition[0] if isinstance(condition[0], str) else condition[0][0]


def expression(filters: Filters) -> Any:
    return require("pyarrow.parquet", "parquet").filters_to_expression(list(map(list, filters)))


def for_partition(filters: Filters, constants: Mapping[str, Any]) -> Filters | None:
    """What is left to check in a folder with those values, or None if no row there can match."""
    left = []
    for conditions in filters:
        answers = [_answer(each, constants) for each in conditions]
        if all(answers):
            return ()
        if False not in answers:
            left.append(tuple(c for c, a in zip(conditions, answers, strict=True) if a is None))
    return tuple(left) if left or not filters else None


def _answer(condition: Condition, constants: Mapping[str, Any]) -> bool | None:
    """None if only the file can tell."""
    if (name := column_of(condition)) not in constants:
        return None
    pa = require("pyarrow", "parquet")
    if constants[name] is None:
        # As in pyarrow, null is `in` a list that has None, and fails every comparison.
        listed = condition[1].endswith("in")
        return listed and (None in condition[2]) == (condition[1] == "in")
    try:
        return bool(len(pa.table({name: [constants[name]]}).filter(expression(((condition,),)))))
    except pa.ArrowException:  # The file may have that column too, with the type that is meant.
        return None
