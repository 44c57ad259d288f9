"""Edits that change a job's code must be noticed, and no others."""

import ast
import asyncio
import functools
import inspect
import json
import operator
import os
import subprocess
import sys
import textwrap
import threading
from unittest import mock

import httpx
import numpy as np
import pytest
from code_edits import EDITS, SCRIPTS, load
from operators import OPERATORS

import asyncdata as ad
from asyncdata._base.text import short_hash
from asyncdata._stored.code import changed_code, digest_of_function, digest_of_plan


def stored(digest):
    return json.loads(json.dumps(digest, sort_keys=True))


def change(before, after):
    return changed_code(stored(digest_of_function(before)), digest_of_function(after))


@pytest.mark.parametrize(
    ("script", "old", "new", "phrase"),
    [
        pytest.param(SCRIPTS[name], *edit, id=f"{name}-{number}")
        for name, edits in EDITS.items()
        for number, edit in enumerate(edits)
    ],
)
def test_an_edit(script, old, new, phrase):
    assert old in script
    before, after = load(script), load(script.replace(old, new))
    if phrase is None:
        assert change(before, after) is change(after, before) is None
    else:
        assert phrase in change(before, after)
        assert change(after, before).endswith(" has changed")


@pytest.mark.parametrize("name", SCRIPTS)
def test_running_a_function_changes_nothing(name):
    ask = load(SCRIPTS[name])
    before = digest_of_function(ask)
    ask("a"), ask("12")
    assert digest_of_function(ask) == before


@pytest.mark.parametrize("name", SCRIPTS)
def test_formatting_and_the_modules_name_change_nothing(name):
    formatted = ast.unparse(ast.parse(SCRIPTS[name]))
    assert change(load(SCRIPTS[name]), load(formatted, "__main__")) is None


def test_code_may_move_into_a_function():
    code = 'import json\nP = "a"\ndef ask(x):\n  return [json.dumps(P + y + x) for y in x]\n'
    moved = f"def main():\n{textwrap.indent(code, '  ')}  return ask\nask = main()"
    assert change(load(code), load(moved)) is None
    assert change(load(code), load(moved.replace('"a"', '"b"'))).startswith("P, which ask")


@pytest.mark.parametrize("ask", ["Asker()", "Asker().__call__", "lambda x, f=Asker(): f(x)"])
def test_a_store_to_another_objects_attribute_hides_no_constant(ask):
    script = f"""if True:
        def finish(row, text):
            row.prompt = text
        class Asker:
            prompt = "old"
            def __call__(self, row):
                finish(row, self.prompt)
        ask = {ask}
    """
    assert "self.prompt" in change(load(script), load(script.replace("old", "new")))


def test_a_digest_holds_no_value():
    text = json.dumps([digest_of_function(load(script)) for script in SCRIPTS.values()])
    for value in ("sk-secret", "Answer: ", "Be brief", "s-1", "Say {}", "small", "somewhere"):
        assert value not in text


def test_another_python_compares_only_constants(caplog):
    script = SCRIPTS["plain"]
    saved = {**digest_of_function(load(script)), "python": "cpython 3.1"}
    assert changed_code(saved, digest_of_function(load(script.replace("strip", "title")))) is None
    assert "cpython 3.1 " in caplog.text
    assert "PROMPT" in changed_code(saved, digest_of_function(load(script.replace("Ans", "A"))))


def test_the_stored_form():
    digest = digest_of_function(load("P = 'a'\ndef f(x): return x + 1\ndef ask(x): return f(P)"))
    assert digest["constants"] == {"fn.P": ["P, which ask reads,", "f9d57df948ff5a1e"]}
    assert list(digest["functions"]) == ["fn", "fn.f"]
    plan = ad.range(3).map(load("def ask(x): return x")).prefetch(1).filter(lambda x: x)._node
    assert list(digest_of_plan(plan)["functions"]) == ["plan.map1", "plan.filter1"]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="bytecode differs between versions")
def test_digests_stay_as_released():
    found = {}
    for name, script in SCRIPTS.items():
        digest = digest_of_function(load(script))
        # Python writes the methods of a dataclass, and may write others in a patch release.
        entries = (digest["functions"] | digest["constants"]).items()
        found[name] = short_hash(sorted((p, e[1]) for p, e in entries if ".Result" not in p))
    assert found == {
        "plain": "a39ea85644f1",
        "closures": "169a46a97c19",
        "classes": "d317ba7ed2df",
        "slots": "5e0b1a75e20e",
    }


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (str.upper, str.lower),
        (json.loads, json.dumps),
        ("a {}".format, "b {}".format),
        (operator.itemgetter("a"), operator.itemgetter("b")),
        (functools.partial(np.clip, a_max=1), functools.partial(np.clip, a_max=np.float32(2))),
        (np.vectorize(lambda x: x + 1), np.vectorize(lambda x: x + 2)),
    ],
    ids=range(6),
)
def test_functions_of_libraries(before, after):
    assert change(before, before) is None
    assert change(before, after)


class Retrying:
    """Wraps as tenacity does."""

    def __init__(self, attempts):
        self.attempts = attempts

    def wraps(self, fn):
        @functools.wraps(fn)
        def wrapped(*args):
            return self.attempts and fn(*args)

        return wrapped


def test_a_librarys_decorator_is_seen_through_and_its_settings_are_free():
    names = {"__name__": "json.retrying", "functools": functools}
    exec(compile(inspect.getsource(Retrying), "/site-packages/retrying.py", "exec"), names)
    retrying, script = names["Retrying"], SCRIPTS["plain"]
    saved = retrying(3).wraps(load(script))
    assert change(saved, retrying(5).wraps(load(script))) is change(saved, load(script)) is None
    assert "PROMPT" in change(saved, retrying(3).wraps(load(script.replace("Answer", "A"))))


def test_long_chains_of_calls_and_empty_cells():
    script = "".join(f"def f{n}(x): return f{n + 1}(x)\n" for n in range(1200))
    script += "def make():\n def ask(): return f0(late)\n return ask\n late = 1\nask = make()\n"
    before, after = (load(f"{script}def f1200(x): return {n}") for n in (1, 2))
    assert change(before, after) == "the function f1200, which f1199 calls, has changed"


def test_no_code_of_an_object_is_run():
    touched = []

    class Lazy:
        def __getattribute__(self, name):
            touched.append(name)
            raise RuntimeError

    proxy = Lazy()
    digest_of_function(lambda x: (proxy.send(x), proxy))
    assert not touched


async def test_clients_locks_and_batchers_may_change():
    def make(number, double=lambda xs: [2 * x for x in xs]):
        transport = httpx.MockTransport(lambda request: httpx.Response(200 + number))
        client = httpx.AsyncClient(transport=transport, timeout=number)
        post, spy = client.post, mock.AsyncMock()
        lock, done, slots = threading.Lock(), asyncio.Event(), asyncio.Semaphore(number)
        batcher, tasks = ad.Batcher(double, max_size=number), []

        async def ask(x):
            tasks.append(asyncio.current_task())
            async with slots:
                await client.get("http://127.0.0.1/"), await post("http://127.0.0.1/")
            with lock:
                done.set()
            await spy(x), await spy.other(x)
            return await batcher.submit(x)

        return ask, batcher

    ask, batcher = make(1)
    saved = digest_of_function(ask)
    async with batcher:
        assert await ask(2) == 4
        assert digest_of_function(ask) == saved
    assert digest_of_function(ask) == saved == digest_of_function(make(2)[0])
    assert "which ask calls" in change(ask, make(1, lambda xs: xs)[0])


def test_a_pydantic_models_fields_count():
    script = """if True:
        import pydantic
        class Answer(pydantic.BaseModel):
            text: str = pydantic.Field(description="Short")
        def ask(x):
            return Answer.model_validate({"text": x})
    """
    ask = load(script)
    saved = digest_of_function(ask)
    ask("a")
    assert digest_of_function(ask) == saved
    assert "the class Answer" in change(ask, load(script.replace("Short", "Long")))


def one(f):
    return ad.range(4).map(f)


def source(f):
    class Rows:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return self.row(index)

        def row(self, index):
            return f(index)

    return Rows()


def iterable(f):
    class Rows:
        def __iter__(self):
            return self

        def __next__(self):
            return f(0)

    return Rows()


def transformer(f):
    class Feeder:
        def feed(self, x):
            return [x]

        def flush(self):
            return f(0)

    return Feeder


def generated(f):
    yield f(0)


def distributed(f):
    from asyncdata._service.ray.distribute import distribute

    return distribute(one(f), 2, sharding="off")


PLANS = {
    "map": one,
    "random_map": lambda f: ad.range(4).random_map(f),
    "filter": lambda f: ad.range(4).filter(f),
    "take_while": lambda f: ad.range(4).take_while(f),
    "unique": lambda f: ad.range(4).unique(f),
    "scan": lambda f: ad.range(4).scan(0, f),
    "interleave": lambda f: ad.range(4).interleave(f, 2),
    "flat_map": lambda f: ad.range(4).flat_map(f),
    "transform": lambda f: ad.range(4).transform(transformer(f)),
    "transform's function": lambda f: ad.range(4).transform(lambda: transformer(f)()),
    "collate": lambda f: ad.range(4).batch(2, collate=f),
    "size": lambda f: ad.range(4).batch_by_size(9, size=f),
    "collate by size": lambda f: ad.range(4).batch_by_size(9, collate=f),
    "group": lambda f: ad.range(4).group_by_window(f, 2),
    "buckets": lambda f: ad.range(4).bucket_by_sequence_length(f, [2], [1, 1]),
    "generator function": lambda f: ad.from_iterable(functools.partial(generated, f)),
    "generator": lambda f: ad.from_iterable(generated(f)),
    "iterable": lambda f: ad.from_iterable(iterable(f)),
    "from_source": lambda f: ad.from_source(source(f)),
    "read_records": lambda f: ad.read_records(__file__, f),
    "read_csv": lambda f: ad.read_csv(__file__, column_types={"a": f}),
    "read_webdataset": lambda f: ad.read_webdataset(__file__, split_name=f),
    "lanes": lambda f: ad.lanes(f, 2, global_batch_size=2),
    "by": lambda f: ad.mix([ad.range(2), ad.range(2)], by=f),
    "weights": lambda f: ad.mix([ad.range(2), ad.range(2)], f),
    "named source": lambda f: ad.mix({"a": ad.range(2), "b": one(f)}),
    "zip": lambda f: ad.zip(ad.range(2), one(f)).cache().prefetch(1),
    "datasets as items": lambda f: ad.from_items([ad.range(1), one(f)]).flat_map(lambda ds: ds),
    "a dataset by name": lambda f: ad.range(2).flat_map(lambda _, inner=one(f): inner),  # noqa: B008
    "distribute": distributed,
}


@pytest.mark.parametrize("name", PLANS)
def test_each_function_of_a_plan_counts(name):
    first, same, other = (
        digest_of_plan(PLANS[name](load(f"P = {n}\ndef ask(*x): return P"))._node) for n in "112"
    )
    assert first == same
    assert changed_code(stored(first), other) == "P, which ask reads, has changed"


def test_settings_and_data_do_not_count():
    def plan(n):
        f = load(f"def ask(*x): return {n}")
        ds = ad.from_items([{"a": n}]).throttle(n) if n > 1 else ad.from_items([{"a": n}])
        ds = ds.map(lambda x, r: x, resource=f, retry=ad.Retry(n), timeout=n, concurrency=n)
        return digest_of_plan(ds.ignore_errors(on_error=f).prefetch(n)._node)

    assert plan(1) == plan(2)


@pytest.mark.parametrize("name", OPERATORS)
def test_running_a_plan_changes_nothing(name):
    ds = OPERATORS[name](ad.range(12))
    before = stored(digest_of_plan(ds._node))
    assert list(ds)
    assert digest_of_plan(ds._node) == before


FILES = {
    "job.py": f"""
import json, os
import helpers.text
import settings as s
from asyncdata._base.text import short_hash
from asyncdata._stored.code import digest_of_function
{SCRIPTS["classes"]}
TEMPLATE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "template.txt")

def call(row):
    import late
    import helpers.deep as deep
    from helpers import lazy
    from late import WORD, count
    try:
        import not_installed
    except ImportError:
        pass
    s.calls += 1
    count()
    known = row in {{"a", "b", "c", "d"}}
    words = helpers.text.clean(row), s.MODEL, late.f(), WORD, deep.g(), lazy.h(), s.calls
    return ask(row), words, known, TEMPLATE, __name__, __file__

def main():
    digest = digest_of_function(call)
    call("a")
    assert digest_of_function(call) == digest
    print(json.dumps(digest))

if __name__ == "__main__":
    main()
""",
    "settings.py": "MODEL = 'small'\nWORKERS = 8\ncalls = 0",
    "late.py": "WORD = 'w'\nn = 0\ndef f(): return 10\ndef count():\n global n\n n += 1",
    "helpers/__init__.py": "",
    "helpers/text.py": "def clean(x): return x.strip()\ndef unused(): return 20",
    "helpers/deep.py": "def g():\n from .lazy import DEPTH\n return DEPTH",
    "helpers/lazy.py": "DEPTH = 30\ndef h(): return 40",
}


def digest_in_a_process(folder, seed, *arguments, edit=("", "")):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text.replace(*edit))
    root = os.path.dirname(os.path.dirname(ad.__file__))
    environment = {**os.environ, "PYTHONHASHSEED": str(seed), "PYTHONPATH": root}
    command = [sys.executable, "-B", *(arguments or ["job.py"])]
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    return digest_in_a_process(tmp_path_factory.mktemp("first"), 1)


@pytest.mark.parametrize("start", [["job.py"], ["-m", "job"], ["-c", "import job; job.main()"]])
def test_another_process_in_another_folder(first_run, tmp_path, start):
    ours = digest_in_a_process(tmp_path, len(start[-1]), *start)
    assert changed_code(first_run, ours) is None
    assert ours["functions"] == first_run["functions"]


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("'small'", "'large'", "s.MODEL, which call reads"),
        ("'w'", "'v'", "late.WORD, which call reads"),
        ("return 10", "return 11", "the function f, which call calls"),
        ("x.strip()", "x.title()", "the function clean"),
        ("DEPTH = 30", "DEPTH = 31", "lazy.DEPTH, which g reads"),
        ("return 40", "return 41", "the function h"),
        ("template.txt", "other.txt", "TEMPLATE"),
        ("WORKERS = 8", "WORKERS = 9", None),
        ("return 20", "return 21", None),
    ],
)
def test_an_edit_in_another_module(first_run, tmp_path, old, new, phrase):
    found = changed_code(first_run, digest_in_a_process(tmp_path, 2, edit=(old, new)))
    assert found is None if phrase is None else phrase in found
