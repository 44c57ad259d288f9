"""Finding the user's functions in plans, and in the wrappers that libraries put around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial, partialmethod
from types import AsyncGeneratorType, FunctionType, GeneratorType, MappingProxyType, MethodType
from typing import Any

from asyncdata._plan.call_spec import CallSpec
from asyncdata._plan.identity import arguments_of
from asyncdata._plan.node import Node, Plan
from asyncdata._stored.bytecode import cells_of
from asyncdata._stored.code.values import MISSING, attribute, is_a, is_ours, own_attributes
from asyncdata._stored.modules import is_installed, is_users

CONTAINERS = (list, tuple, dict, MappingProxyType)
_MOST_ITEMS = 1000  # A longer list is data.
_DEEPEST = 8
# The methods that a stage calls on the user's objects, apart from special ones such as `__iter__`.
_PROTOCOLS = {
    "transform": ("feed", "flush", "state_dict", "load_state_dict"),
    "from_iterable": ("state_dict", "load_state_dict", "set_epoch"),
}


def stages(plan: Node) -> Iterator[tuple[str, list[Any], tuple[str, ...]]]:
    """For each stage: its path, what it holds of the user's, and the methods that it calls.

    Stages are numbered within their kind, so adding a `prefetch` moves none of the others.
    """
    seen: Counter[str] = Counter()
    for node in plan.walk():
        seen[node.kind] += 1
        parts = [part for _, part in sorted(arguments_of(node).items())]
        if node.kind == "from_iterable":
            source = getattr(node, "source", None)
            parts += [] if _is_users_class(type(source)) else inside(source)
        elif node.kind == "scan":  # Its initial state is data.
            parts = [part for part in parts if is_a(part, CallSpec)]
        yield f"{node.kind}{seen[node.kind]}", users_among(parts), _PROTOCOLS.get(node.kind, ())


def users_among(parts: list[Any]) -> list[Any]:
    """The user's functions, classes, sources and plans in `parts`, and in wrappers among them."""
    found: list[Any] = []
    seen: dict[int, Any] = {}
    waiting = [(part, 0) for part in reversed(parts)]
    while waiting:
        value, depth = waiting.pop()
        if _is_users(value):
            found.append(value)
        elif depth < _DEEPEST and id(value) not in seen and _may_hold(value):
            seen[id(value)] = value
            waiting += [(part, depth + 1) for part in reversed(inside(value))]
    return found


def _is_users_class(kind: type) -> bool:
    return is_users(kind.__module__)


def _is_users(value: Any) -> bool:
    kind = type(value)
    if kind is FunctionType:
        return not is_installed(value.__code__.co_filename)
    if kind is MethodType:
        return _is_users(value.__func__) or _is_users_class(type(value.__self__))
    if is_a(value, partial | partialmethod):
        return not is_ours(getattr(value.func, "__module__", None))
    if is_a(value, type):
        return _is_users_class(value) and not issubclass(value, BaseException)
    if is_a(value, Node | Plan | GeneratorType | AsyncGeneratorType):
        return True
    # Such as `"Say {}".format` and `itemgetter("text")`.
    if kind.__module__ in ("builtins", "operator"):
        return kind.__module__ == "operator" or type(attribute(value, "__self__")) is str
    return (callable(value) or _is_source(value)) and _is_users_class(kind)


def _is_source(value: object) -> bool:
    return any(hasattr(type(value), name) for name in ("__getitem__", "__iter__", "__aiter__"))


def _may_hold(value: Any) -> bool:
    if is_a(value, str | bytes | type):
        return False
    return callable(value) or _is_source(value) or is_ours(type(value).__module__)


def items_of(container: Any) -> list[tuple[object, Any]]:
    """The container's functions and datasets, with their keys. A long one is data, and has none."""
    if len(container) > _MOST_ITEMS:
        return []
    is_list = is_a(container, list | tuple)
    pairs = list(enumerate(container) if is_list else container.items())
    if not is_list and all(type(key) is str for key, _ in pairs):
        pairs.sort(key=lambda pair: pair[0])
    return [(key, item) for key, item in pairs if callable(item) or is_a(item, Plan)]


def inside(value: Any) -> list[Any]:
    """The parts of an object that is not the user's, less its settings where we can tell them."""
    if is_a(value, CONTAINERS):
        items = value if is_a(value, list | tuple) else [item for _, item in items_of(value)]
        return [each for each in items if _is_part(each)] if len(items) <= _MOST_ITEMS else []
    if type(value) is MethodType:
        owner = value.__self__  # A client's other functions do not count with its bound method.
        is_call = attribute(value.__func__, "__name__") in ("__call__", "__getitem__")
        return [value.__func__, *([owner] if is_call or is_ours(type(owner).__module__) else [])]
    if is_ours(type(value).__module__):
        return _inside_ours(value)
    attributes = own_attributes(value)
    if (wrapped := attribute(value, "__wrapped__")) is not MISSING:
        registry = attributes.get("registry")  # That of `singledispatch`.
        return list(registry.values()) if type(registry) is MappingProxyType else [wrapped]
    if type(value) is FunctionType:
        return [cell.cell_contents for cell in cells_of(value).values() if _holds_function(cell)]
    return [part for _, part in sorted(attributes.items())]


def _is_part(item: Any) -> bool:
    """Whether an item of a list may be or hold code, as those of a `ConcatDataset` do."""
    if type(item) in (str, bytes, int, float):
        return False
    if is_a(item, CONTAINERS):
        return bool(items_of(item))
    is_dataset = hasattr(type(item), "__getitem__") and _is_users_class(type(item))
    return callable(item) or is_dataset or is_ours(type(item).__module__)


def _inside_ours(value: Any) -> list[Any]:
    if is_a(value, CallSpec):
        return [value.fn]
    if (session := attribute(attribute(value, "_iterator"), "_session")) is not MISSING:
        return [session.node]  # A `Batcher` keeps its function in a pipeline.
    if isinstance(contents := attribute(value, "contents"), tuple):
        return list(contents)
    if not callable(value):
        return []
    parts = arguments_of(value) if is_dataclass(value) else own_attributes(value)
    return [part for _, part in sorted(parts.items())]


def _holds_function(cell: Any) -> bool:
    with suppress(ValueError):  # An empty cell.
        return callable(cell.cell_contents)
    return False
