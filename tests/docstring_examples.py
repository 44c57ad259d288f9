"""Runs the `>>>` examples of a docstring. Unlike doctest's own runner, it lets them `await`."""

import ast
import asyncio
import contextlib
import doctest
import inspect
import io
import os
from pathlib import Path

import numpy as np

import asyncdata as ad

NEED_RAY = ("distribute", "serve", "connect")
NEED_A_FRAMEWORK = ("to_torch", "to_jax")


def check_examples(documented):
    examples = doctest.DocTestParser().get_examples(inspect.getdoc(documented))
    assert examples
    names = {"ad": ad, "asyncio": asyncio, "np": np, "os": os, "Path": Path, "__name__": "docs"}
    for example in examples:
        code = compile(example.source, "example", "single", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if inspect.iscoroutine(result := eval(code, names)):
                asyncio.run(result)
        assert printed.getvalue() == example.want, example.source
