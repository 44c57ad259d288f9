"""Scripts that define `ask`, each with edits that are a change of its code and edits that are not.

An edit is `(old, new, phrase)`, where `phrase` is what the message says, or None for no change.
This imports nothing, so that any Python can check it.
"""

PLAIN = '''
import json, re, threading
from json import dumps as encode
PROMPT = "Answer: "
TEMPERATURE = 0.5
SYSTEM = None
STRICT = True
MARK = b"a"
WORKERS = 8
lock = threading.Lock()
calls, counts, seen, client = 0, {"n": 0}, [], None

def clean(text, limit=10, *, end="."):
    """Tidies up."""
    kept = text.strip()
    return kept[:limit] + end

def unused():
    return 1

def ask(row):
    global calls, client
    with lock:
        calls += 1
    counts["n"] += 1
    seen.append(row)
    if client is None:
        client = "made on first use"
    def inner(word):
        """Inner."""
        return word + PROMPT
    class Local:
        """Local."""
    try:
        number = int(row)
    except ValueError:
        number = 0
    known = row in {"a", "b", "c"}
    return encode([inner(clean(row)), TEMPERATURE, SYSTEM, STRICT, len(MARK), number, known, calls])
'''
CLOSURES = """
import functools

def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **named):
        wrapper.calls += 1
        return fn(*args, **named)
    wrapper.calls = 0
    return wrapper

def make(prefix):
    n = 0
    def add(text):
        nonlocal n
        n += 1
        return prefix + text
    return add

first, second = make("one"), make("two")

@functools.lru_cache(maxsize=8)
def cached(text):
    return text * 2

@functools.singledispatch
def show(value):
    return "any"

@show.register
def _(value: str):
    return "text"

def even(n):
    return n == 0 or odd(n - 1)

def odd(n):
    return n != 0 and even(n - 1)

def upper(text):
    return text.upper()

STEPS = [upper]
HANDLERS = {"sk-secret": lambda text: text + "!"}
callbacks = []
fill = "Say {}".format

@logged
def call(model, row, *, top):
    callbacks.append(lambda: row)
    for step in STEPS:
        row = step(row)
    return first(second(cached(row))), show(row), even(4), HANDLERS.get(row), fill(row), callbacks

ask = functools.partial(call, "small", top=3)
"""
CLASSES = """
import dataclasses, enum, functools, typing

class Model(enum.Enum):
    SMALL = "s-1"
    LARGE = "l-1"

@dataclasses.dataclass
class Result:
    text: str
    prompt: str = ""

class Pair(typing.NamedTuple):
    left: int
    right: int = 4

class Client:
    PATH = "/v1"
    down = False
    def __init__(self, url):
        self.url, self.sent = url, 0
    def send(self, text):
        self.sent += 1
        return self.url + self.PATH + text + str(self.down)

class Stats:
    peak = 0

def note(stats):
    stats.peak = max(stats.peak, 1) + 1

def traced(fn):
    def wrapper(*args):
        return fn(*args)
    return wrapper

class Base:
    SUFFIX = "?"
    def render(self, row):
        return row + self.SUFFIX

class Asker(Base):
    made = 0
    total = 0
    def __init__(self, prompt, workers):
        self.prompt, self.workers, self.depth = prompt, workers, 2
        self.calls, self.last, self.client = 0, None, Client("port 1")
    def render(self, row):
        return super().render(row) * self.size + self.style
    @property
    def size(self):
        return 1
    @functools.cached_property
    def style(self):
        return "plain"
    @staticmethod
    def tidy(text):
        return text.strip()
    @classmethod
    def count(cls):
        cls.made += 1
    @traced
    def deep(self):
        return self.depth
    def on_text(self):
        return "seen"
    def report(self):
        self.prompt = "never called"
    def __call__(self, row):
        self.calls += 1
        type(self).total += 1
        self.count()
        note(stats)
        previous, self.last = self.last, row
        result = Result(self.client.send(self.tidy(self.render(row))))
        result.prompt = self.prompt
        getattr(self, f"on_{'text' if row else 'none'}")()
        return result, previous, self.calls, self.total, Model.SMALL.value, Pair(1), self.deep()

stats = Stats()
ask = Asker("Be brief", 8)
"""
SLOTS = """
import types
class Asker:
    __slots__ = ("calls", "prompt")
    def __init__(self, prompt):
        self.calls, self.prompt = 0, prompt
    def ask(self, row):
        self.calls += 1
        result = types.SimpleNamespace()
        result.prompt = row
        return [self.prompt + word for word in row]
    def other(self):
        return 1

ask = Asker("Be brief").ask
"""
SCRIPTS = {"plain": PLAIN, "closures": CLOSURES, "classes": CLASSES, "slots": SLOTS}
EDITS = {
    "plain": [
        ('"Answer: "', '"Reply: "', "PROMPT, which ask reads, has changed"),
        ("= 0.5", "= 0.7", "TEMPERATURE, which ask"),
        ("SYSTEM = None", "SYSTEM = 'Be kind'", "SYSTEM, which ask"),
        ("STRICT = True", "STRICT = 1", "STRICT"),
        ('b"a"', 'b"b"', "MARK"),
        ("strip()", "lstrip()", "the function clean, which ask calls, has changed"),
        ("limit=10", "limit=11", "the default of limit, which clean reads"),
        ('end="."', 'end="!"', "the default of end"),
        ("word + PROMPT", "PROMPT + word", "the function ask has changed"),
        ("except ValueError", "except Exception", "the function ask"),
        ('"b", "c"', '"b", "d"', "the function ask"),
        ("number = 0", "number = 0.0", "the function ask"),
        ("dumps as encode", "loads as encode", "the function encode"),
        ("    kept = text", "    text = text * 2\n    kept = text", "the function clean"),
        ("Tidies up.", "Other words.", None),
        ('    """Tidies up."""\n', "", None),
        ("Inner.", "Other.", None),
        ('"""Local."""', "pass", None),
        ("    counts[", "\n\n    # Why.\n    counts[", None),
        ("import json, re", "\n\nimport os\nimport json, re", None),
        ("kept", "rest", None),
        ("def clean(text, limit", "def clean(text: str, limit", None),
        ("TEMPERATURE, SYSTEM,", "\n  TEMPERATURE,\n  SYSTEM,\n", None),
        ('{"a", "b", "c"}', '{"c", "b", "a"}', None),
        ("    try:\n        number", "    try: number", None),
        ("WORKERS = 8", "WORKERS = 9", None),
        ("return 1", "return 2", None),
        ('= 0, {"n": 0}, []', '= 5, {"n": 5}, ["x"]', None),
        ("threading.Lock()", "threading.RLock()", None),
        ("def clean(", "import functools\n@functools.cache\ndef clean(", None),
    ],
    "closures": [
        ('"one"', '"uno"', "prefix, which add reads"),
        ('"two"', '"one"', "prefix, which add reads"),
        ("text * 2", "text * 3", "the function cached, which call calls"),
        ('return "text"', 'return "word"', "which call calls"),
        ("n != 0", "n > 0", "the function odd, which even calls"),
        ("text.upper()", "text.lower()", "the function upper"),
        ("[upper]", "[upper, upper]", "the function upper"),
        ('+ "!"', '+ "?"', "the function HANDLERS"),
        ("Say {}", "Tell {}", "fill, which call reads"),
        ('"small"', '"large"', "the argument 1"),
        ("top=3", "top=4", "the argument top"),
        ("fn(*args, **named)", "[fn(*args, **named)]", "the function wrapper"),
        ("even(4)", "even(6)", "the function call"),
        ("maxsize=8", "maxsize=9", None),
        ("    n = 0", "    n = 7", None),
        ("wrapper.calls = 0", "wrapper.calls = 7", None),
    ],
    "classes": [
        ("Be brief", "Be long", "self.prompt, which Asker.__call__ reads"),
        ('"?"', '"!"', "self.SUFFIX, which Base.render reads"),
        ("row + self.SUFFIX", "self.SUFFIX + row", "the function Base.render"),
        ("return 1", "return 2", "the function Asker.size"),
        ('"plain"', '"bold"', "the function Asker.style"),
        ("strip()", "lstrip()", "the function Asker.tidy"),
        ("workers, 2", "workers, 3", "self.depth, which Asker.deep reads"),
        ('"seen"', '"heard"', "the function Asker.on_text"),
        ('"/v1"', '"/v2"', "self.PATH, which Client.send reads"),
        ("+ text +", "+ text * 2 +", "the function Client.send"),
        ('"s-1"', '"s-2"', "Model.SMALL"),
        ("    text: str\n", "    text: str\n    score: int = 0\n", "Result.__init__"),
        ("right: int = 4", "right: int = 5", "the default of right"),
        ('"l-1"', '"l-2"', None),
        ('brief", 8', 'brief", 9', None),
        ("port 1", "port 2", None),
        ('Client("port 1")', "__import__('queue').Queue()", None),
        ("url, 0", "url.strip(), 0", None),
        ('brief", 8)', 'brief", 8)\nask.client.down = True', None),
        ("never called", "still never called", None),
        ("    def report", "    def added(self):\n        pass\n    def report", None),
        ("class Base:", 'class Base:\n    """Words."""', None),
    ],
    "slots": [
        ("Be brief", "Be long", "self.prompt, which Asker.ask reads"),
        ("prompt + word", "prompt + word * 2", "the function Asker.ask"),
        ("return 1", "return 2", None),
        ("= 0, prompt", "= 9, prompt", None),
    ],
}


def load(source, name="job"):
    names = {"__name__": name}
    exec(compile(source, f"/somewhere/{name}.py", "exec", dont_inherit=True), names)
    return names["ask"]
