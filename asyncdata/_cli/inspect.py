"""`asyncdata inspect`."""

from __future__ import annotations

import argparse
import reprlib
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._base.text import printable
from asyncdata._cli.arguments import add_file_options, at_least, open_files
from asyncdata._cli.parquet_summary import print_summary
from asyncdata._elements import nest
from asyncdata._formats.example.parse import parse_example
from asyncdata._formats.example.sequence import parse_sequence_example
from asyncdata._formats.parquet.summary import summary_of

_MOST_FIELDS = 100
_WIDEST = 100


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file, a folder, a glob or a URL")
    parser.add_argument("-n", "--count", type=at_least(1), default=3, help="elements to show")
    add_file_options(parser, "--format")


def run(arguments: argparse.Namespace) -> None:
    format, ds = open_files(arguments.path, arguments)
    elements: list[dict[str, Any]] = []
    print(f"format: {format}")
    try:
        if format == "parquet":
            print_summary(summary_of(arguments.path, dict(arguments.storage_option)))
        for element in ds.take(arguments.count):
            elements.append(_fields(_parsed(element) if format == "tfrecord" else element))
    except DataLossError:
        _report(elements)
        raise
    _report(elements)
    if not elements:
        print("no elements")


def _parsed(record: bytes) -> Any:
    """A record is shown as an Example or a SequenceExample, if it is one."""
    try:
        context, lists = parse_sequence_example()(record)
        return (
            {"context": context, "feature_lists": lists}
            if lists
            else parse_example()(record) or record
        )
    except (DataLossError, ValueError):
        return record


def _fields(element: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    waiting = [("", element)]
    while waiting and len(fields) < _MOST_FIELDS:
        path, value = waiting.pop()
        if (level := nest.branch(value)) is None or not level.keys:
            fields[path or "element"] = value
        else:
            parts = zip(level.keys, level.parts(value), strict=True)
            waiting += reversed(
                [(f"{path}/{key}" if path else str(key), part) for key, part in parts]
            )
    return fields


def _type_and_shape(value: Any) -> tuple[str, tuple[int, ...]]:
    shape: tuple[int, ...] = ()
    while isinstance(value, list) and value:
        shape, value = (*shape, len(value)), value[0]
    if hasattr(value, "dtype"):
        return str(value.dtype), (*shape, *value.shape)
    return ("empty", (*shape, 0)) if isinstance(value, list) else (type(value).__name__, shape)


def _described(values: list[Any]) -> str:
    kinds, shapes = zip(*map(_type_and_shape, values), strict=True)
    axes = [str(sizes[0]) if len(set(sizes)) == 1 else "?" for sizes in zip(*shapes, strict=False)]
    return " or ".join(dict.fromkeys(kinds)) + (f" [{', '.join(axes)}]" if axes else "")


def _brief(value: Any) -> str:
    if isinstance(value, bytes | str) and len(value) > 60:
        unit = "bytes" if isinstance(value, bytes) else "characters"
        return f"{value[:40]!r}... ({len(value):,} {unit})"
    if isinstance(value, str | bytes):
        return repr(value)
    if hasattr(value, "ndim"):
        value = value.reshape(-1)[:7].tolist() if value.ndim else value.item()
    return reprlib.repr(value)


def _report(elements: list[dict[str, Any]]) -> None:
    names = list(dict.fromkeys(name for fields in elements for name in fields))
    labels = {name: printable(name)[:_WIDEST] for name in names}
    width = max(map(len, labels.values()), default=0)
    sections = [("fields", {n: _described([e[n] for e in elements if n in e]) for n in names})]
    sections += [
        (f"element {at}", {n: _brief(v) for n, v in each.items()})
        for at, each in enumerate(elements)
    ]
    for title, lines in sections if elements else ():
        print(f"\n{title}:")
        for name, line in lines.items():
            print(f"  {labels[name]:{width}}  {printable(line)[: 2 * _WIDEST]}")
