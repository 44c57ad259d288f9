"""Version 1 of saved states and disk caches. What this module computes must never change.

It has the names and fields that version 1 pickled, its fingerprint, and its cache key. It reads
today's nodes, so renaming a class or a field that it mentions means changing that mention too.
"""

from __future__ import annotations

import codecs
import dataclasses
import dis
import enum
import functools
import hashlib
import importlib.util
import inspect
import io
import os
import pickle
import re
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import suppress
from stat import S_ISREG
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from asyncdata._base.pickling import Unpickler, dumps
from asyncdata._base.text import short_hash
from asyncdata._elements import nest
from asyncdata._plan.call_spec import name_of
from asyncdata._plan.fingerprint import sample_of
from asyncdata._plan.node import Node, Plan, plan_node
from asyncdata._stored.tags import by_tag, with_fields

# Pickles.

_RENAMED = {"Verdicts": "Conditions"}  # Any other name is now a tag.
# These classes were pickled as lists of their fields.
_FIELDS = {
    "Arrays": "structure length",
    "Background": "input buffer_size",
    "Batch": "input sizes drop_remainder collate max_wait name came_at fused parallel",
    "Buckets": "input boundaries sizes drop_remainder",
    "Cache": "input store",
    "CallSpec": "fn executor pure resource timeout retry argument",
    "ChooseFrom": "parts stop",
    "Concatenate": "parts",
    "Connection": "name index",
    "Distributed": "plan options workers sharding actor_options",
    "Enumerate": "input start",
    "FileList": "items",
    "Filter": "input call",
    "FromIterable": "source factory reopens thread latest just_loaded",
    "Gather": "input source",
    "Group": "input size",
    "IgnoreErrors": "input types max_errors",
    "Indices": "values",
    "Interleave": "input call cycle_length block_length seed concurrency deterministic "
    "buffer_size look_ahead name count",
    "Items": "items",
    "Keyed": "input call operator",
    "Listing": "patterns storage sort",
    "Map": "input call concurrency buffer_size deterministic name random vectorized "
    "on_request takes_pairs numbering",
    "Mix": "parts weights seed stop",
    "NoOp": "input stands_for",
    "Pack": "input length padding_value split",
    "PadTo": "input count value",
    "Permute": "input length seed reshuffle",
    "Prefetch": "input buffer_size",
    "RandomFilter": "input call predicate",
    "Range": "values",
    "ReadRecords": "files format storage",
    "Reindex": "input convert stands_for share",
    "Repeat": "input count fills_ahead",
    "Sample": "input rate seed",
    "Scan": "input call initial",
    "Seed": "value given",
    "Shard": "input num_shards index drop_remainder",
    "Shuffle": "input buffer_size seed reshuffle",
    "Skip": "input count",
    "Split": "input low high seed",
    "Take": "input count",
    "TakeWhile": "input",
    "Throttle": "input per_second",
    "Unbatch": "input _counted",
    "Unique": "input keyed",
    "Verdicts": "input call operator",
    "Window": "input size shift stride drop_remainder",
    "Zip": "parts",
}


@plan_node
class DescribedStage(Node):
    """What an unpickled `Reindex` stands for. Version 1 kept only its signature."""

    kind = "described"
    text: str
    share: tuple[int, int] | None = None

    @property
    def label(self) -> str:
        return self.text


@functools.cache
def _class_for(name: str) -> Any:
    kind = by_tag(_RENAMED.get(name, name))
    if name not in _FIELDS:
        return kind

    def set_state(self: Any, values: list[Any]) -> None:
        named = dict(zip(_FIELDS[name].split(), values, strict=True))
        if name == "Reindex":
            named["stands_for"] = DescribedStage(named["stands_for"], named["share"])
        object.__setattr__(self, "__class__", kind)
        with_fields(self, named)

    return type(name, (kind,), {"__slots__": (), "__setstate__": set_state})


class _Unpickler(Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("asyncdata._"):
            return super().find_class(module, name)
        first, *rest = name.split(".")
        return functools.reduce(getattr, rest, _class_for(first))


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def checksum(epoch: int, fingerprint: list[str], payload: bytes) -> str:
    digest = hashlib.sha256(ascii((epoch, fingerprint)).encode())
    digest.update(payload)
    return digest.hexdigest()[:32]


# Fingerprints: a line of text for each stage.

_ARGUMENTS = {
    "Buckets": "boundaries sizes drop_remainder",
    "Connection": "name index",
    "Distributed": "workers sharding",
    "Enumerate": "start",
    "Group": "size",
    "Mix": "weights seed stop",
    "Pack": "length padding_value split",
    "PadTo": "count",
    "Permute": "length seed reshuffle",
    "Repeat": "count",
    "Sample": "rate seed",
    "Shard": "num_shards index drop_remainder",
    "Shuffle": "buffer_size seed reshuffle",
    "Skip": "count",
    "Split": "low high seed",
    "Take": "count",
    "Window": "size shift stride drop_remainder",
}
# The stages whose numbers may differ on restore.
_CHANGEABLE = {
    r"shard\((\d+), (\d+), \w+\)": ("num_shards", "index"),
    r"\w*batch\((\d+), drop_remainder=\w+\)": ("sizes",),
    r"take\((\d+)\)": ("count",),
}


def upgraded_fingerprint(lines: Sequence[str], plan: Node) -> list[dict[str, Any]]:
    """As data. Where a line matches the plan's own, it becomes the plan's own entry."""
    nodes = [node for node in plan.walk() if node.written]
    return [_entry(line, nodes[at] if at < len(nodes) else None) for at, line in enumerate(lines)]


def _entry(line: str, node: Any) -> dict[str, Any]:
    ours = "" if node is None else _signature(node)
    if line == (ours if len(ours) <= 120 else f"{ours[:100]}... {short_hash(ours)})"):
        return dict(node.written.entry())
    for pattern, names in _CHANGEABLE.items():
        found = re.fullmatch(pattern, line)
        if found and re.sub(r"\d+", "", line) == re.sub(r"\d+", "", ours):
            numbers = [[int(n)] if names == ("sizes",) else int(n) for n in found.groups()]
            return {**node.written.entry(), **dict(zip(names, numbers, strict=True))}
    return {"stage": line}


def _signature(node: Any) -> str:
    node = node.written
    name = type(node).__name__
    if node is None or name == "DescribedStage":
        return "" if node is None else str(node.text)
    if name == "Batch":
        return (
            f"{node.name}({', '.join(map(str, node.sizes))}, drop_remainder={node.drop_remainder})"
        )
    if name == "ReturnedList":
        return "from_items"
    if name == "Items":
        return f"from_items({len(node.items)} items, {sample_of(node.items)})"
    if name == "FromIterable":
        return f"from_iterable({name_of(node.factory or node.source)})"
    if name in ("FileList", "Listing", "ReadRecords"):
        arguments = _format_arguments(node.format) if name == "ReadRecords" else ()
        return f"{node.label}({', '.join([node.outline()['files'], *map(repr, arguments)])})"
    arguments = _arguments(node, name)
    if hasattr(node, "call"):
        return f"{node.label} {arguments}" if arguments else str(node.label)
    return f"{node.kind}({', '.join(map(repr, arguments))})"


def _arguments(node: Any, name: str) -> tuple[Any, ...]:
    match name:
        case "Range" | "Indices":
            return (node.values.start, node.values.stop, node.values.step)
        case "Arrays":
            return (node.length, *sorted(path for path, _ in nest.leaves(node.structure) if path))
        case "Concatenate" | "Zip":
            return (len(node.parts),)
        case "ChooseFrom":
            return (len(node.parts) - 1, node.stop)
        case "IgnoreErrors":
            return tuple(kind.__name__ for kind in node.types)
        case "Interleave":
            return (node.cycle_length, node.block_length)
        case "Map":
            return () if node.random is None else (node.random,)
        case "Pack" if node.bins != 1 or node.truncate:  # Nothing of version 1 may match these.
            return (node.length, node.padding_value, node.split, node.bins, node.truncate)
        case "RandomFilter":
            return (node.predicate.random, node.predicate.limit)
    return tuple(getattr(node, each) for each in _ARGUMENTS.get(name, "").split())


def _format_arguments(format: Any) -> tuple[Any, ...]:
    match type(format).__name__:
        case "Text" | "JsonLines":
            return (codecs.lookup(format.encoding).name,)
        case "Csv":
            layout = (format.delimiter, format.quotechar, format.skip_rows)
            if format.names:  # Version 1 had no such reader, so nothing of it may match.
                return ("column_names", *format.names)
            return (codecs.lookup(format.encoding).name, *layout, *sorted(format.types))
        case "Parquet":
            later = (format.filters, format.numpy)  # With either, it matches nothing of version 1.
            return (*(format.columns or ()), *(later if any(later) else ()))
        case "Piece":
            return (format.start, format.stop)
    return ()


# Cache keys.

_CONTENTS = {
    "Distributed": "plan",
    "ExampleParser": "features",
    "FileList": "items",
    "FromIterable": "source factory",
    "Items": "items",
    "Listing": "patterns storage",
    "PadTo": "value",
    "ReadRecords": "files format storage",
    "WebDataset": "split_name",
    "_Loader": "storage",
}


def _contents(value: Any) -> tuple[Any, ...]:
    """What the key looks into, for one of our nodes or other objects."""
    match name := type(value).__name__:
        case "Gather":
            return _contents(value.source)
        case "Arrays":
            return (nest.map_leaves(lambda _, leaf: leaf, value.structure, plain_dicts=True),)
        case "Batch":
            padding = value.collate
            pads = type(padding).__name__ == "Padding"
            return (value.collate is list, (padding.shapes, padding.values) if pads else None)
        case "Scan":
            return (value.call.fn, value.initial)
        case "Map" | "Filter" | "Keyed" | "Conditions" | "Interleave":
            return (value.call.fn, value.call.resource)
        case "Storage":
            return (value._options.get("endpoint"),)
        case "Csv":
            return (_format_arguments(value), value.types)
        case "Text" | "JsonLines" | "Parquet" | "Piece" | "TFRecord":
            return (_format_arguments(value),)
    return tuple(getattr(value, each) for each in _CONTENTS.get(name, "").split())


_ATOMS = frozenset({type(None), bool, int, float, complex, bytes, range, type(...)})
_DEEPEST = 60
_LONGEST_PATH = 4096


def cache_key(value: Any) -> str:
    digest = _Digest()
    digest.add(value)
    return digest.hash.hexdigest()[:32]


def _is_library(module: str | None) -> bool:
    """Installed code counts by its name, and the user's own by what it does."""
    if (module or "").partition(".")[0] in ("asyncdata", *sys.stdlib_module_names):
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    installed = "site-packages" in file or file.startswith(sysconfig.get_path("purelib"))
    return installed and module != "__main__"


def _methods(kind: type) -> Iterator[tuple[str, Any]]:
    for base in kind.__mro__:
        if not _is_library(base.__module__):
            for name, member in sorted(vars(base).items()):
                yield name, getattr(member, "__func__", None) or getattr(member, "fget", member)


class _Digest:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._open: list[int] = []
        self._code_seen: dict[int, Any] = {}
        self._uses = Uses()
        self._sources: list[Any] = []

    def _word(self, *parts: object) -> None:
        self.hash.update(ascii(parts).encode())

    def add(self, value: Any) -> None:
        if type(value) in _ATOMS:
            self._word(value)
        elif isinstance(value, str | os.PathLike):
            self._text(str(os.fspath(value)))
        elif id(value) in self._open or len(self._open) > _DEEPEST:
            self._word("again")
        else:
            self._open.append(id(value))
            self._compound(value)
            self._open.pop()

    def _all(self, label: str, values: Any) -> None:
        values = list(values)
        self._word(label, len(values))
        if _ATOMS.issuperset(map(type, values)):
            self._word(values)
        else:
            for value in values:
                self.add(value)

    def _text(self, text: str) -> None:
        """A string that names a file stands for that file's size and time too."""
        self._word(text)
        if len(text) < _LONGEST_PATH and ("." in text or os.sep in text):
            with suppress(OSError, ValueError):
                if S_ISREG((status := os.stat(text)).st_mode):
                    self._word(status.st_size, status.st_mtime_ns)

    def _compound(self, value: Any) -> None:
        if isinstance(value, Plan):
            self.add(value._node)
        elif isinstance(value, Node):
            self._sources.append(getattr(value, "source", None))
            if line := _signature(value):
                self._all(line, _contents(value))
            for each in value.inputs:
                self.add(each)
        elif isinstance(value, list | tuple):
            self._all("list" if isinstance(value, list) else "tuple", value)
        elif isinstance(value, dict):
            self._all("dict", value.items())
        elif isinstance(value, set | frozenset):  # Their order differs between processes.
            self._word("set", sorted(map(cache_key, value)))
        elif isinstance(value, enum.Enum):
            self._all(type(value).__qualname__, [value.value])
        elif isinstance(value, functools.partial):
            self._all("partial", [value.func, value.args, value.keywords])
        elif isinstance(value, MethodType):
            self._all("method", [value.__func__, value.__self__])
        elif isinstance(value, FunctionType | type | ModuleType):
            self._code(value)
        elif inspect.isbuiltin(value):
            self._all(value.__qualname__, [value.__self__])
        elif hasattr(type(value), "__array__") and hasattr(value, "dtype"):
            self._array(value)
        else:
            self._object(value)

    def _array(self, value: Any) -> None:
        import numpy as np

        try:
            array = np.asarray(value)
        except Exception:  # A tensor on a device, say.
            array = np.asarray(value.tolist())
        self._word(str(array.dtype), array.shape)
        if array.dtype.hasobject or array.dtype.kind == "U":
            self._all("array", array.ravel().tolist())
        elif array.nbytes:
            self.hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _code(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            self._word(value.__name__)
            return
        library = _is_library(value.__module__)
        self._word(value.__qualname__ if library else value.__name__)
        if id(value) in self._code_seen:
            return
        self._code_seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._function(value, library and "__wrapped__" not in vars(value))
        elif not library:
            members = list(_methods(value))
            for name, member in members:
                if isinstance(member, FunctionType) and name != "__init__":
                    self._uses.note(member.__code__)
            for name, member in members:
                data = not (name.startswith(("__", "_abc_")) or hasattr(member, "__get__"))
                if isinstance(member, FunctionType) or (data and self._counts(name, member)):
                    self._all(name, [member])

    def _counts(self, attribute: str, value: Any) -> bool:
        return not self._uses.only_writes(f".{attribute}", value)

    def _function(self, function: FunctionType, library: bool) -> None:
        code, cells = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # An empty cell.
                cells[name] = cell.cell_contents
        if library:
            self._all("closure", cells.values())
        else:
            self._all("defaults", [function.__defaults__, function.__kwdefaults__])
            self._user_code(code, cells, function.__globals__)

    def _user_code(self, code: CodeType, outer: dict[str, Any], names: dict[str, Any]) -> None:
        self._all("code", operations(code))
        self._all("imports", map(_own_file, imports(code)))
        outer = {**{n: names[n] for n in globals_read(code) if n in names}, **outer}
        here = Uses()
        here.note(code)
        if code.co_name != "__init__":
            self._uses.note(code)
        for name, value in sorted(outer.items()):
            if not here.only_writes(name, value):
                self._all(name, [value])
            if isinstance(value, ModuleType) and not _is_library(value.__name__):
                used = [n for n in attributes_read(code) if n in vars(value)]
                self._all(
                    "module", [vars(value)[n] for n in used if self._counts(n, vars(value)[n])]
                )

    def _object(self, value: Any) -> None:
        kind = type(value)
        if kind.__module__.startswith("asyncdata"):
            self._all("own", _contents(value) or _fields(value).values())
            return
        self.add(kind)
        if not _is_library(kind.__module__):
            self._all(
                "object", [pair for pair in sorted(_fields(value).items()) if self._counts(*pair)]
            )
        elif "__wrapped__" in getattr(value, "__dict__", ()):
            self.add(value.__wrapped__)
        elif isinstance(value, Mapping) or dataclasses.is_dataclass(value):
            self._all("dict", (value if isinstance(value, Mapping) else _fields(value)).items())
        elif isinstance(value, Iterator | AsyncIterator):
            self._iterator(value)
        else:
            with suppress(Exception):  # A lock or a client counts by its type alone.
                self.hash.update(_pickled(value))

    def _iterator(self, value: Any) -> None:
        if frame := getattr(value, "gi_frame", None) or getattr(value, "ag_frame", None):
            self._user_code(frame.f_code, dict(frame.f_locals), frame.f_globals)
        elif isinstance(getattr(value, "name", None), str):
            self.add(value.name)
        elif type(value).__module__ == "builtins" and "__reduce__" in vars(type(value)):
            self.add(value.__reduce__()[1:])
        elif any(value is source for source in self._sources):
            raise ValueError(
                f"a disk cache cannot tell one {type(value).__name__} from another: give "
                "from_iterable a function that returns it"
            )


def _own_file(module: str) -> str | None:
    """For a module that a function imports when it runs."""
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top := module.partition(".")[0])
        if (
            spec
            and spec.origin
            and top not in sys.stdlib_module_names
            and "site-packages" not in spec.origin
        ):
            return None if top == "asyncdata" else spec.origin
    return None


def _fields(value: Any) -> dict[str, Any]:
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return {**found, **getattr(value, "__dict__", {})}


def _pickled(value: Any) -> bytes:
    try:
        pickler = pickle.Pickler(buffer := io.BytesIO(), 5)
        pickler.fast = True  # No memo, which would make the bytes depend on object identities.
        pickler.dump(value)
    except (pickle.PicklingError, AttributeError, ValueError, RecursionError):
        return dumps(value)
    return buffer.getvalue()


_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF")
_ADDING = ("add", "append", "appendleft", "extend", "update")


def with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def globals_read(code: CodeType) -> list[str]:
    steps = (step for each in with_inner(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def attributes_read(code: CodeType) -> list[str]:
    return sorted({name for each in with_inner(code) for name in each.co_names})


def imports(code: CodeType) -> list[str]:
    steps = (step for each in with_inner(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval})


class Uses:
    """How code uses outer variables and, as `.name`, attributes."""

    def __init__(self) -> None:
        self._kinds: defaultdict[str, set[str]] = defaultdict(set)

    def note(self, code: CodeType) -> None:
        for each in with_inner(code):
            steps = list(dis.get_instructions(each))
            # `a.b[c] += d` and `a.b.append(c)` start, in the source, where the load of `a` does.
            writes = {
                _start(s): "add" for s in steps if s.opname in _ATTRIBUTES and s.argval in _ADDING
            }
            writes |= {_start(s): "store" for s in steps if s.opname in _STORES}
            writes.pop(None, None)
            for step in steps:
                if step.opname in (*_VARIABLES, *_ATTRIBUTES):
                    name = step.argval if step.opname in _VARIABLES else f".{step.argval}"
                    self._kinds[name].add(writes.get(_start(step), "read"))

    def only_writes(self, name: str, value: object) -> bool:
        """Whether it is a counter or a log, which cannot change the output."""
        kinds = self._kinds.get(name, {"read"})
        return "read" not in kinds and (
            "add" not in kinds or isinstance(value, list | set | dict | deque)
        )


def _start(step: dis.Instruction) -> object:
    where = step.positions
    return None if where is None or where.col_offset is None else (where.lineno, where.col_offset)


def operations(code: CodeType) -> list[object]:
    """The code without its layout, comments and docstring."""
    return [
        (step.opname, operations(step.argval) if isinstance(step.argval, CodeType) else step.argval)
        for step in dis.get_instructions(code)
        if step.opname not in ("NOP", "EXTENDED_ARG")
    ]
