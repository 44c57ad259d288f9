"""A disk cache is never stale."""

import argparse
import gzip
import logging
import lzma
import os
import sqlite3
import subprocess
import sys
import threading
from functools import lru_cache, partial, reduce
from pathlib import Path

import numpy as np
import pytest

import asyncdata as ad
from asyncdata._ops.cache.key import key_of


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cached(ds, **arguments):
    """The elements, and whether they came from the cache."""
    with ds.cache("cache", **arguments).open_sync() as it:
        return list(it), not it.stats().stages[0].elements


def test_installed_functions_of_one_name_differ():
    for compress in (gzip.compress, lzma.compress):
        [data], _ = cached(ad.from_items([b"x"]).map(compress))
        assert sys.modules[compress.__module__].decompress(data) == b"x"


def test_a_deep_plan_or_value_counts_to_its_end():
    for start in (0, 100):
        ds = reduce(lambda ds, _: ds.map(abs), range(100), ad.range(start, start + 3))
        assert cached(ds)[0] == [start, start + 1, start + 2]
        deep = reduce(lambda inner, _: [inner], range(5000), start)

        def bottom(_, value=deep):
            while isinstance(value, list):
                [value] = value
            return value

        assert cached(ad.range(1).map(bottom))[0] == [start]


def test_values_behind_wrappers_count(monkeypatch):
    def ways(k):
        def scale(x, by=k):
            return x * by

        table, cell = argparse.Namespace(k=k), [k]
        yield from (lru_cache(scale), np.vectorize(scale), partial(scale, by=k))
        yield lambda x: x * table.k
        yield lambda x: x * int(os.environ["SCALE"])
        yield lambda x, masked=np.ma.array([2, 3], mask=[k != 2, k == 2]): x * masked.sum()  # noqa: B008
        yield lambda x: cell.append(0) or (lambda: x * cell[0])()

    for k in (2, 3):
        monkeypatch.setenv("SCALE", str(k))
        for fn, again in zip(ways(k), ways(k), strict=True):
            assert cached(ad.range(1, 2).map(fn)) == ([k], False)
            assert cached(ad.range(1, 2).map(again)) == ([k], True)


SCALE = "def scale(x):\n    return x * K\n"
STEP = "class Step:\n    def __call__(self, x):\n        return x * K\n"
# The script's own lines, and other files. Each edit changes K from 2 to 3.
EDITS = {
    "attribute chain": ("import pkg.t\nf = lambda x: pkg.t.scale(x)", {"pkg/t.py": SCALE}),
    "imported inside": (
        "def f(x):\n    from pkg import t\n    return t.scale(x)",
        {"pkg/t.py": SCALE},
    ),
    "imported in turn": (
        "def f(x):\n    import pkg.a\n    return pkg.a.scale(x)",
        {"pkg/a.py": "from .t import scale", "pkg/t.py": SCALE, "pkg/__init__.py": ""},
    ),
    "name like ours": (
        "from asyncdata_steps import Step\nf = Step()",
        {"asyncdata_steps.py": STEP},
    ),
    "name like Python's": ("from wave import scale as f", {"wave.py": SCALE}),
    "getattr": ("import t\nf = lambda x: getattr(t, 'sca' + 'le')(x)", {"t.py": SCALE}),
    "base class": ("import t\nclass Mine(t.Step): pass\nf = Mine()", {"t.py": STEP}),
    "registry": ("from t import R\nf = lambda x: R['s'](x)", {"t.py": SCALE + "R = {'s': scale}"}),
    "decorated": (
        "from t import scale as f",
        {"t.py": "import functools\n@functools.singledispatch\n" + SCALE},
    ),
    "property": (
        "from t import C\nc = C()\nf = lambda x: x * c.k",
        {"t.py": "class C:\n    @property\n    def k(self):\n        return K"},
    ),
    "dataclass default": (
        "from t import C\nf = lambda x: x * C().k",
        {"t.py": "import dataclasses\n@dataclasses.dataclass\nclass C:\n    k: int = K"},
    ),
    "read on import": (
        "import t\nf = lambda x: x * t.k",
        {"t.py": "import json\nk = json.load(open('k.json'))", "k.json": "K"},
    ),
    "set by the script": (
        "import t, json\nt.k = json.load(open('k.json'))\nf = t.scale",
        {"t.py": "def scale(x):\n    return x * k", "k.json": "K"},
    ),
    "globals()": ("def s(x): return x * K\nf = lambda x: globals()['s'](x)", {}),
}
SCRIPT = """
import asyncdata as ad
{}
with ad.range(1, 2).map(f).cache("cache").open_sync() as it:
    print(*it, "miss" if it.stats().stages[0].elements else "hit")
"""


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_starts_a_new_cache_and_nothing_else_does(name):
    lines, others = EDITS[name]
    for k, outcome in (("2", "miss"), ("2", "hit"), ("3", "miss")):
        for path, text in {"main.py": SCRIPT.format(lines), **others}.items():
            Path(path).parent.mkdir(exist_ok=True)
            Path(path).write_text(text.replace("K", k))
        printed = subprocess.check_output([sys.executable, "-B", "main.py"], text=True)
        assert printed.split() == [k, outcome]


def test_a_rewritten_file_starts_a_new_cache_and_the_log_names_it(caplog):
    arguments = argparse.Namespace(path="corpus")
    caplog.set_level(logging.INFO, "asyncdata")
    for text in ("one", "two"):
        Path("corpus").write_text(text)
        os.utime("corpus", (1, 1))
        assert cached(ad.read_text("corpus"))[0] == [text]
        assert cached(ad.range(1).map(lambda _: Path(arguments.path).read_text()))[0] == [text]
    assert "no cache of these stages" in caplog.messages[0]
    assert "has changed: a file that the stages name" in caplog.messages[-1]


def test_stores_differ_by_endpoint_and_account_but_not_by_key(monkeypatch):
    def key(url="s3://b/a", **options):
        return key_of(ad.read_text(url, storage_options=options)._node).digest

    keys = [key(), key(config={"endpoint": "http://127.0.0.1:3"})]
    keys += [key(endpoint_url=f"http://127.0.0.1:{port}") for port in (1, 2)]
    keys += [key("az://b/a", account_name=name) for name in ("one", "two")]
    local = key("local")
    assert key(secret_access_key="a-dummy-key") == keys[0]
    for name in ("AWS_ENDPOINT_URL", "AZURE_STORAGE_ACCOUNT_NAME"):
        monkeypatch.setenv(name, "http://127.0.0.1:4")
        keys.append(key())
    assert len(set(keys)) == len(keys) and key("local") == local


def logs(x):
    with open("run.log", "a") as log:
        log.write(".")
    return x


def test_a_key_alone_names_the_cache(caplog):
    caplog.set_level(logging.INFO, "asyncdata")
    assert [cached(ad.range(2).map(logs))[1] for _ in range(3)] == [False] * 3
    assert "the file run.log" in caplog.messages[-1]
    assert cached(ad.range(2).map(logs), key="../v1") == ([0, 1], False)
    assert cached(ad.range(9), key="../v1") == ([0, 1], True)
    assert cached(ad.range(1), key="v2") == ([0], False)
    for path, key, error in ((None, "v1", ValueError), ("c", "", ValueError), ("c", 1, TypeError)):
        with pytest.raises(error, match="key"):
            ad.range(1).cache(path, key=key)


def test_what_cannot_be_seen_into_is_a_miss_that_asks_for_a_key(caplog):
    database = sqlite3.connect(":memory:", check_same_thread=False)
    for k in (1, 2):
        database.execute(f"pragma user_version = {k}")
        ds = ad.range(1).map(lambda _: database.execute("pragma user_version").fetchone())
        ds = ds.cache("cache")
        assert list(ds) == [(k,)]
    database.close()
    assert list(ds) == [(2,)] and len(os.listdir("cache")) == 1
    assert (
        len(caplog.messages) == 2 and "sqlite3.Connection" in caplog.text and "key=" in caplog.text
    )


def test_locks_and_loggers_do_not_count(caplog):
    lock, logger = threading.Lock(), logging.getLogger("mine")

    def guarded(x):
        with lock:
            logger.debug("%s", x, extra={"to": sys.stderr})
        return x

    assert [cached(ad.range(2).map(guarded))[1] for _ in range(2)] == [False, True]
    assert not caplog.messages
