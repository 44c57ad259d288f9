"""Equal values have equal keys in every process, and different values have different ones."""

import collections
import copy
import dataclasses
import datetime as dt
import enum
import functools
import io
import os
import re
import subprocess
import sys
import threading
import types
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from asyncdata._stored.value_key import value_key


@dataclasses.dataclass
class Row:
    text: object
    extra: object = dataclasses.field(default=None, compare=False)

    @functools.cached_property
    def size(self):
        return 1


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    @functools.cached_property
    def size(self):
        return 1


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


class Model(pydantic.BaseModel, extra="allow"):
    text: str
    tags: set[str] = set()


class Tags(set):
    pass


class Text(str):
    pass


Point = collections.namedtuple("Point", "x y")
Size = collections.namedtuple("Size", "x y")
Colour = enum.IntEnum("Colour", "RED BLUE")
Mode = enum.Flag("Mode", "READ WRITE")
LONG = "é" * 200_000
MAP = pa.map_(pa.string(), pa.int8())


def local(x):
    @dataclasses.dataclass(slots=True)
    class Local:
        x: int

    class Other:
        pass

    other = Other()
    other.x = x
    return Local(x), other


def in_palette(colour):
    image = Image.new("P", (2, 2))
    image.putpalette(colour)
    return image


def reopened(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return Image.open(io.BytesIO(file.getvalue()))


def animation(last):
    frames = [Image.new("RGB", (2, 2), colour) for colour in ("red", last)]
    return reopened(frames[0], "GIF", save_all=True, append_images=frames[1:])


def plain_values():
    return [
        *(None, ..., 0, 1, -1, 1.0, 1j, True, False, 2**20000, float("nan"), 0.0, -0.0),
        *("", b"", "1", b"1", bytearray(b"1"), memoryview(b"1"), Text("1"), "\ud800", LONG),
        *(LONG + "a", LONG.encode(), [], (), {}, set(), frozenset(), [1], (1,), {1}, Tags({1})),
        *([[1], 2], [1, [2]], [[1, 2]], ["ab"], ["a", "b"], ("dict", []), [True], [1.0]),
        *({"a": 1}, {"a": 1.0}, {"b": 1}, {1: 1}, {True: 1}, {"a": 1, 2: 3}, {"a": 3, 2: 1}),
        *({"a", "b", "c"}, Tags("abc"), {frozenset("ab"): 1, frozenset("cd"): 2}, range(2)),
        *(collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), slice(2)),
        *(collections.deque([1]), collections.Counter("ab"), collections.defaultdict(list, a=1)),
        *(Point(1, 2), Point(2, 1), Size(1, 2), (1, 2), Colour.RED, Colour.BLUE, Mode.READ),
        *(Mode.READ | Mode.WRITE, Row(1), Row(2), Row(1, 2), Plain(text=1), Plain(text=2)),
        *(Slotted(1), Slotted(2), local(1), local(2), types.SimpleNamespace(a=1), Row, Plain, len),
        *(local, ValueError("a"), KeyError("a"), re.compile("a"), re.compile("a", re.I)),
        *(dt.date(2020, 1, 1), dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)),
        *(dt.time(1), dt.timedelta(1), dt.timedelta(0, 1), Decimal(1), Decimal("1.0")),
        *(Fraction(1), uuid.UUID(int=1), Path("1"), Path("2"), types.MappingProxyType({"a": 1})),
    ]


def library_values():
    return [
        *(Model(text="a"), Model(text="b"), Model(text="a", more=1), Model(text="a", tags={*"xy"})),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, "i8"), np.zeros(0), np.zeros((0, 2))),
        *(np.array(1.0), np.float64(1), np.float32(1), np.str_("1"), np.array(["a", "b"])),
        *(np.array([{"a": 1}]), np.array([{"a": 2}]), np.zeros(1, "M8[s]"), np.zeros(1, "M8[D]")),
        *(np.zeros(1, [("a", "i1")]), np.zeros(1, [("b", "i1")]), np.ones(1, np.longdouble)),
        *(np.ma.array([1, 2], mask=[0, 1]), np.ma.array([2, 1], mask=[1, 0]), np.array([1, 2])),
        *(pa.array([1, 2]), pa.array([1, None]), pa.array([None, 1]), pa.array([1, 2], "int8")),
        *(pa.array(["ab", ""]), pa.array(["a", "b"]), pa.array([[1], [2]]), pa.array([[1, 2], []])),
        *(pa.array([{"a": 1}]), pa.array([{"b": 1}]), pa.array([None]), pa.array([True])),
        *(pa.array([1], "timestamp[ns]"), pa.array([2], "timestamp[ns]"), pa.array([], "string")),
        *(pa.array([[("a", 1)]], MAP), pa.array([[("a", 2)]], MAP), pa.scalar(1), pa.scalar("1")),
        *(pa.table({"a": [1]}), pa.table({"b": [1]}), pa.record_batch([[1]], ["a"])),
        *(Image.new("L", (2, 3)), Image.new("L", (3, 2)), Image.new("L", (2, 3), 1)),
        *(in_palette([1, 2, 3]), in_palette([3, 2, 1]), animation("blue"), animation("green")),
    ]


def keys(values):
    return [value_key(value).hex() for value in values]


def test_different_values_have_different_keys_and_equal_ones_the_same():
    found = keys(plain_values() + library_values())
    assert [at for at, key in enumerate(found) if found.count(key) > 1] == []
    assert {len(key) for key in found} == {32}
    assert found == keys(plain_values() + library_values())


@pytest.mark.parametrize("seed", [1, 2])
def test_keys_are_the_same_in_a_script_of_another_process(seed, tmp_path):
    script = tmp_path / "moved.py"
    script.write_text(
        f"{Path(__file__).read_text()}\nprint(*keys(plain_values() + library_values()))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert printed.split() == keys(plain_values() + library_values())


def test_keys_stay_as_released():
    assert (
        value_key({"id": 7, "text": "é", "score": 0.5}).hex() == "29c564970c0757c54377fc7253b16b8f"
    )
    assert value_key(keys(plain_values())).hex() == "ae2ebccb734025c9a3f10ab0d8c0d344"
    arrays = [np.arange(6).reshape(2, 3), pa.table({"a": [["x"], None]}), Image.new("L", (2, 3))]
    assert value_key([*arrays, Model(text="a")]).hex() == "1e444cf6286799301b855f2f6aaa047f"


def used(value):
    assert value.size
    return value


GRID = np.arange(12).reshape(3, 4)
PADDED = np.dtype([("a", "i1"), ("b", "i8")], align=True)
SAME = {
    "sharing": ([[GRID]] * 2, [[GRID.copy()], [GRID.copy()]]),
    "interning": (["ab", "ab"], ["ab", "".join("ab")]),
    "dict order": ({"a": 1, "b": {1: 2, "c": 3}}, {"b": {"c": 3, 1: 2}, "a": 1}),
    "set order": ({0, 8, 16}, {16, 8, 0}),
    "counter order": (collections.Counter("ab"), collections.Counter("ba")),
    "factory": (collections.defaultdict(lambda: 1, a=1), collections.defaultdict(int, a=1)),
    "attribute order": (Plain(a=1, b=2), Plain(b=2, a=1)),
    "cached property": ([Row(1), Plain()], [used(Row(1)), used(Plain())]),
    "model": (Model(text="a"), Model(text="a", tags=set())),
    "path": (Path("a/b"), PurePosixPath("a//b")),
    "columns first": (GRID, np.asfortranarray(GRID)),
    "strides": (GRID[::-1, ::2], GRID[::-1, ::2].copy()),
    "broadcast": (np.broadcast_to(1, 3), np.array([1, 1, 1])),
    "byte order": (GRID, GRID.astype(">i8")),
    "padding": (np.frombuffer(b"\0" + b"x" * 7 + bytes(8), PADDED), np.zeros(1, PADDED)),
    "under a mask": (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 3], mask=[0, 1])),
    "under a null": (pa.array(GRID[0], mask=GRID[0] > 1), pa.array([0, 1, None, None])),
    "chunks": (pa.chunked_array([["a"], ["b"]]), pa.chunked_array([["a", "b"]])),
    "dictionary": (pa.array([*"ab"]).dictionary_encode()[1:], pa.array("b").dictionary_encode()),
    "image's class": (Image.new("L", (2, 2), 7), reopened(Image.new("L", (2, 2), 7))),
}


@pytest.mark.parametrize("name", SAME)
def test_what_does_not_count(name):
    one, other = SAME[name]
    assert value_key(one) == value_key(other)


@pytest.mark.parametrize(
    ("items", "kind"),
    [
        ([1, 2, 3], pa.int16()),
        ([True, False, True], pa.bool_()),
        (["a", "bc", "def"], pa.string()),
        ([b"a", b"bc", b""], pa.large_binary()),
        ([b"a", b"b", b"c"], pa.binary(1)),
        ([Decimal(1), Decimal(2), Decimal(3)], pa.decimal128(5)),
        ([[1], [2, None], []], pa.list_(pa.int8())),
        ([[1], [2], [3]], pa.list_(pa.int8(), 1)),
        ([{"a": "x"}, {"a": None}, {"a": "z"}], pa.struct({"a": pa.string()})),
        ([[("a", 1)], [("b", 2)], []], MAP),
    ],
    ids=range(10),
)
def test_a_slice_of_an_arrow_array_is_its_values(items, kind):
    for values in (items, [*items, None]):
        whole = pa.array(values, kind)
        assert value_key(whole[1:]) == value_key(pa.array(values[1:], kind))
        assert value_key(whole[:1]) != value_key(whole[1:2])


LEAVES = st.none() | st.booleans() | st.integers(0, 2) | st.text("ab", max_size=2)
NESTED = st.recursive(
    LEAVES,
    lambda parts: st.lists(parts) | st.tuples(parts, parts) | st.dictionaries(LEAVES, parts),
    max_leaves=4,
)


def spelled(value):
    if isinstance(value, dict):
        return f"dict{sorted(map(spelled, value.items()))}"
    if isinstance(value, list | tuple):
        return f"{type(value)}{list(map(spelled, value))}"
    return repr(value)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(NESTED, max_size=8))
def test_keys_are_equal_exactly_if_values_are(values):
    assert keys(values) == keys(copy.deepcopy(values))
    assert len(set(keys(values))) == len(set(map(spelled, values)))


def test_cycles_and_heavy_sharing_end():
    def family(name):
        parent = Plain(name=name)
        parent.children = [Plain(parent=parent) for _ in range(3)]
        return parent

    assert value_key(family("a")) == value_key(family("a")) != value_key(family("b"))
    outer, inner = [[]], [[]]
    outer[0].append(outer), inner[0].append(inner[0])
    assert value_key(outer) != value_key(inner)
    doubled = functools.reduce(lambda x, _: [x, x], range(100), [])
    assert value_key(doubled) != value_key(doubled[0])
    everyone = [[] for _ in range(30)]
    for each in everyone:
        each += everyone
    with pytest.raises(TypeError, match="this many cycles"):
        value_key(everyone)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (threading.Lock(), "of type lock: cannot pickle"),
        ((x for x in "a"), "of type generator"),
        (lambda: 1, "<lambda> has no name"),
        (os, "of type module"),
        (functools.reduce(lambda x, _: [x], range(5000), []), "nested this deeply"),
    ],
    ids=range(5),
)
def test_a_value_with_no_key_says_why(value, reason):
    with pytest.raises(TypeError, match=reason):
        value_key({"row": Row(value)})
