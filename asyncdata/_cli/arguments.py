"""Shared pieces of the command line."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import NoReturn


class UsageError(Exception):
    """A bad setting: one line, and exit status 2."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(value: str) -> int:
        if int(value) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(value)

    return integer
