"""Writes docs/reference.md from the docstrings. `make docs` runs it, and a test checks the result."""

import ast
import inspect
import re
from pathlib import Path

import asyncdata as ad
from asyncdata._dataset.async_iterator import AsyncDatasetIterator
from asyncdata._dataset.sync_iterator import SyncDatasetIterator
from asyncdata._runtime.stats import StageStats, Stats

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "reference.md"
LOADER = ROOT / "asyncdata" / "_torch" / "loader.py"
WIDTH = 96

INTRODUCTION = """\
<!-- `make docs` writes this page from the docstrings. Edit those. -->

# Reference

Every public name, with the text that `help()` gives. The examples run as they are in a notebook, or in
`python -m asyncio`, after these imports:

```python
import asyncio
import os
from pathlib import Path

import numpy as np

import asyncdata as ad
```

| Constant | Meaning |
|---|---|
| `AUTOTUNE` | Leaves a concurrency or a buffer's size to [the tuner](tuning.md) |
| `INFINITE`, `UNKNOWN` | What `Dataset.cardinality` gives where it has no number |
"""

SECTIONS = {
    "Sources": "range from_items from_arrays from_source from_iterable zip mix choose_from lanes",
    "Dataset": "Dataset",
    "Iterators and statistics": "AsyncDatasetIterator SyncDatasetIterator Stats StageStats",
    "Readers": """list_files read_files read_text read_jsonl read_csv read_parquet read_webdataset
        read_tfrecord read_records""",
    "Images": "image_folder decode_image",
    "TensorFlow's formats": """parse_example parse_sequence_example encode_example FixedLenFeature
        VarLenFeature read_tfds ReadConfig InputContext even_splits""",
    "Writers": "write_jsonl write_parquet write_webdataset write_tfrecord",
    "Arguments and options": """Retry RateLimit ProcessPool RandomUniform Options FileCache
        OptimizationOptions MapVectorizationOptions""",
    "Services": """Batcher FirstComeFirstServedTaskRunner RoundRobinTaskRunner distribute serve
        connect""",
    "Errors": """AsyncDataError DataLossError StateError WorkerDiedError OverloadedError RoundError
        EndOfSequence""",
}
# Users get these from a method, and never import them.
RETURNED = {c.__name__: c for c in (AsyncDatasetIterator, SyncDatasetIterator, Stats, StageStats)}


def methods(cls):
    found = inspect.getmembers(cls, inspect.isfunction)
    return [(name, method) for name, method in found if not name.startswith("_")]


def call(name, parameters, is_async=False):
    start = "await " * is_async + name
    line = f"{start}({', '.join(parameters)})"
    if len(line) > WIDTH:
        line = "".join([f"{start}(\n", *(f"    {each},\n" for each in parameters), ")"])
    return line


def signature(name, value):
    if inspect.isclass(value) and (name in (*RETURNED, "Dataset") or issubclass(value, Exception)):
        return None
    parameters, keywords_only = [], False
    for each in inspect.signature(value).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not keywords_only:
            parameters.append("*")
        keywords_only |= each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        bare = str(each.replace(annotation=each.empty, default=each.empty))
        if each.name != "self":
            parameters.append(bare if each.default is each.empty else f"{bare}={default(each)}")
    return call(name, parameters, inspect.iscoroutinefunction(value))


def default(parameter):
    value = parameter.default
    if isinstance(value, tuple) and value and inspect.isclass(value[0]):
        [value] = value
    if value == ad.AUTOTUNE:
        return "AUTOTUNE"
    if isinstance(value, ad.OptimizationOptions | ad.MapVectorizationOptions):
        return f"{type(value).__name__}()"
    return getattr(value, "__name__", repr(value))


def entry(name, called, docstring, level):
    text = re.sub(r"(?ms)^>>> .*", lambda example: f"```pycon\n{example[0]}\n```", docstring)
    heading = f"{'#' * level} `{name}`"
    return "\n\n".join(filter(None, [heading, called and f"```text\n{called}\n```", text]))


def entries(name):
    value = RETURNED.get(name) or getattr(ad, name)
    yield entry(name, signature(name, value), inspect.getdoc(value), 3)
    for key, method in methods(value) if inspect.isclass(value) else ():
        yield entry(f"{name}.{key}", signature(key, method), inspect.getdoc(method), 4)


def loader_class():
    """Read from the source, so that the manual can be built without torch."""
    module = ast.parse(LOADER.read_text())
    return next(node for node in module.body if getattr(node, "name", "") == "DataLoader")


def loader_entries():
    def called(name, function):
        for argument in ast.walk(function.args):
            argument.annotation = None
        return call(name, ast.unparse(function.args).split(", ")[1:])

    cls = loader_class()
    functions = {node.name: node for node in cls.body if isinstance(node, ast.FunctionDef)}
    yield entry(
        "DataLoader", called("DataLoader", functions["__init__"]), ast.get_docstring(cls), 3
    )
    for name, function in functions.items():
        if not name.startswith("_"):
            yield entry(
                f"DataLoader.{name}", called(name, function), ast.get_docstring(function), 4
            )


def page():
    parts = [INTRODUCTION.strip()]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(each for name in names.split() for each in entries(name))]
    parts += ["## asyncdata.torch", *loader_entries()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
