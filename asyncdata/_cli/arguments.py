"""Shared pieces of the command line."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from inspect import signature
from typing import Any, NoReturn

from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.detect import READERS, format_of
from asyncdata._storage.compression import CODECS

_READER_OPTIONS = ("compression", "encoding", "delimiter", "skip_rows")
FILE_OPTIONS = ("file_format", "storage_option", *_READER_OPTIONS)


class UsageError(Exception):
    """A bad setting: one line, and exit status 2."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(value: str) -> int:
        if int(value) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(value)

    return integer


def seconds(value: str) -> float:
    if not 0 < float(value) < float("inf"):
        raise argparse.ArgumentTypeError("must be positive")
    return float(value)


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    return name, value


def add_file_options(parser: argparse.ArgumentParser, format_flag: str) -> None:
    parser.add_argument(
        format_flag, dest="file_format", choices=list(READERS), help="by default, by the suffix"
    )
    parser.add_argument("--compression", choices=(*CODECS, "none"))
    parser.add_argument("--encoding")
    parser.add_argument("--delimiter")
    parser.add_argument("--skip-rows", type=at_least(0))
    parser.add_argument(
        "--storage-option", type=_setting, action="append", default=[], metavar="NAME=VALUE"
    )


def open_files(path: str, arguments: argparse.Namespace) -> tuple[str, Dataset[Any]]:
    storage_options = dict(arguments.storage_option)
    format = arguments.file_format or format_of(path, storage_options)
    given = {}
    for name in _READER_OPTIONS:
        if (value := getattr(arguments, name)) is not None:
            if name not in signature(READERS[format]).parameters:
                raise UsageError(f"{flag(name)} does not apply to {format}")
            given[name] = {"none": None, "\\t": "\t"}.get(value, value)
    return format, READERS[format](path, storage_options=storage_options, **given)
