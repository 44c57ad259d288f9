"""The entry point of the `asyncdata` command."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

from asyncdata._base.errors import AsyncDataError
from asyncdata._base.text import printable
from asyncdata._cli import bench, inspect, profile
from asyncdata._cli.arguments import Parser, UsageError

_COMMANDS = {
    "bench": (bench, "measure pipelines"),
    "profile": (profile, "run a pipeline, and show what holds it back"),
    "inspect": (inspect, "show the format, fields and first elements of a file"),
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = Parser(prog="asyncdata")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (module, purpose) in _COMMANDS.items():
        module.configure(commands.add_parser(name, help=purpose, description=purpose))
    try:
        arguments = parser.parse_args(argv)
        _COMMANDS[arguments.command][0].run(arguments)
    except UsageError as error:
        print(f"asyncdata: {printable(str(error))}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the last flush fails.
    except (AsyncDataError, OSError, ImportError, OverflowError, ValueError) as error:
        print(f"asyncdata: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
