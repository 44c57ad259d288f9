"""Runs the examples of a docstring or a page. Unlike doctest's own runner, it lets them `await`."""

import ast
import asyncio
import contextlib
import doctest
import inspect
import io
import os
import re
from pathlib import Path

import numpy as np

import asyncdata as ad

ROOT = Path(__file__).parents[1]
NEED_RAY = ("distribute", "serve", "connect")
NEED_A_FRAMEWORK = ("to_torch", "to_jax")
PAGE_FOR_RAY = ROOT / "docs" / "several-machines.md"


def run(source, name, mode, names):
    result = eval(compile(source, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(result):
        asyncio.run(result)


def check_examples(documented):
    examples = doctest.DocTestParser().get_examples(inspect.getdoc(documented))
    assert examples
    names = {"ad": ad, "asyncio": asyncio, "np": np, "os": os, "Path": Path, "__name__": "docs"}
    for example in examples:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            run(example.source, "example", "single", names)
        assert printed.getvalue() == example.want, example.source


def run_page(page):
    """Its Python blocks, in order, in one namespace."""
    names = {"ad": ad, "__name__": "docs"}
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        run(block, page.name, "exec", names)
