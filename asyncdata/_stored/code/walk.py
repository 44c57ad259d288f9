"""Following a function to all the user's functions and constants that it reaches.

Names are followed exactly where the code spells them out, as in `self.prompt`. An object that is
passed on, called or returned has *escaped*: any code may use it under another name. Its attributes
count if reached code takes an attribute of that name from an object that is not known.
"""

from __future__ import annotations

import inspect
import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial, partialmethod, singledispatchmethod
from types import (
    AsyncGeneratorType,
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from asyncdata._plan.node import Node, Plan
from asyncdata._stored.bytecode import cells_of
from asyncdata._stored.code import holders
from asyncdata._stored.code.instructions import Instructions, parameters_of
from asyncdata._stored.code.uses import ITEMS, Use, Uses
from asyncdata._stored.code.values import (
    MISSING,
    attribute,
    constant,
    imported,
    is_a,
    is_ours,
    member,
    own_attributes,
)
from asyncdata._stored.modules import is_installed, is_users
from asyncdata._stored.value_key import value_key

_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "__attrs_post_init__"})
_NOT_FOR_RESULTS = frozenset(
    {"__annotate__", "__annotate_func__", "__del__", "__init_subclass__", "__repr__"}
    | {"__getstate__", "__reduce__", "__reduce_ex__", "__replace__", "__setstate__"}
)
# These depend on where the code is and how it was started, so they do not count.
_LOCATION_NAMES = frozenset({"__cached__", "__file__", "__module__", "__name__", "__package__"})


class _Owner(NamedTuple):
    """One of the user's objects or classes, whose attributes are read."""

    value: Any
    # Whether its own strings and numbers count: they do if it is a function, and not for a client.
    is_code: bool


@dataclass(frozen=True, slots=True)
class _Route:
    """How a value was reached."""

    path: str
    name: str = ""  # As it is written in the code.
    reader: str = ""  # The function in which it is written.
    folder: str = ""  # The folder of that function's file.
    owner: _Owner | None = None  # The `self` of a method, which its decorators pass on.
    is_method: bool = False

    def at(self, step: str) -> _Route:
        name = f"{self.name}.{step}" if self.name else step
        return _Route(f"{self.path}.{step}", name, self.reader, self.folder, self.owner)

    def numbered(self, number: object) -> _Route:
        return replace(self, path=f"{self.path}[{number}]")


@dataclass
class _Facts:
    """What the reached code does. It decides what else is reached, so the walk is repeated."""

    read: set[str] = field(default_factory=set)  # Attributes of objects that are not known.
    stored: set[str] = field(default_factory=set)
    updated: set[str] = field(default_factory=set)
    written: set[tuple[int, str]] = field(default_factory=set)  # By the id of what has the name.
    escaped: set[int] = field(default_factory=set)

    def writes(self) -> int:
        return len(self.stored) + len(self.updated) + len(self.written) + len(self.escaped)


class _Cache:
    """What the repeats of a walk share."""

    def __init__(self) -> None:
        self.is_users = cache(is_users)
        self.is_installed = cache(is_installed)
        self.code = cache(self._code)
        self.generators: dict[int, FunctionType] = {}

    @staticmethod
    def _code(code: CodeType) -> tuple[str, Uses]:
        instructions = Instructions(code)
        return instructions.hash()[:8].hex(), Uses(instructions)


def walk(root: object) -> Walk:
    facts, shared = _Facts(), _Cache()
    _walk_until_stable(root, facts, shared)
    # The first walks went through variables that the code stores to, whose values differ by run.
    facts.read.clear()
    return _walk_until_stable(root, facts, shared)


def _walk_until_stable(root: object, facts: _Facts, shared: _Cache) -> Walk:
    while True:
        reads, writes = len(facts.read), facts.writes()
        found = Walk(root, facts, shared)
        if (reads, writes) == (len(facts.read), facts.writes()):
            return found


def _hash(value: object) -> str:
    return value_key(value)[:8].hex()


class Walk:
    def __init__(self, root: object, facts: _Facts, shared: _Cache) -> None:
        self.functions: dict[str, list[str]] = {}
        self.constants: dict[str, list[str]] = {}
        self.objects: set[str] = set()
        self._facts, self._cache = facts, shared
        self._seen: dict[tuple[object, ...], tuple[str, object]] = {}
        # Breadth first, so that paths are short and no depth is too great.
        self._waiting: deque[tuple[Any, _Route]] = deque()
        if is_a(root, Node):
            self._waiting.append((root, _Route("plan")))
        else:
            self._wrapper(root, _Route("fn"))
        while self._waiting:
            self._visit(*self._waiting.popleft())

    def _is_new(self, route: _Route, value: object, *how: object) -> bool:
        key = (id(value), *how)
        if key in self._seen:
            return False
        self._seen[key] = route.path, value  # Holding it keeps its id in use.
        return True

    def _is_users(self, kind: type) -> bool:
        return type(kind.__module__) is str and self._cache.is_users(kind.__module__)

    # Values that are used as a whole.

    def _add_held(self, found: list[Any], route: _Route) -> None:
        """The first takes the wrapper's path, so that adding a library's decorator is no change."""
        for number, value in enumerate(found):
            at = route.numbered(number) if number else route
            if is_a(value, GeneratorType | AsyncGeneratorType):
                self._waiting.append((self._function_of(value), at))
            elif self._is_users(type(value)) and not is_a(value, type):
                self._whole(_Owner(value, True), at)
            else:
                self._waiting.append((value, at))

    def _visit(self, value: Any, route: _Route) -> None:
        kind = type(value)
        if kind is _Owner:
            self._facts.escaped.add(id(value.value))
            self._whole(value, route)
        elif (plain := constant(value)) is not MISSING:
            self._constant(plain, route)
        elif kind is FunctionType and not self._cache.is_installed(value.__code__.co_filename):
            self._function(value, route)
        elif kind is MethodType and self._is_users(_class_of(value.__self__)):
            owner = _Owner(value.__self__, True)
            self._method(value.__func__, owner, route)
        elif is_a(value, partial | partialmethod):
            self._partial(value, route)
        elif is_a(value, Plan | Node):
            self._plan(value if is_a(value, Node) else value._node, route)
        elif is_a(value, ModuleType):
            self._module(value, route)
        elif self._is_users(_class_of(value)):
            if is_a(value, type) or not callable(value):  # To call an object gives it no new name.
                self._facts.escaped.add(id(value))
            self._whole(_Owner(value, callable(value)), route)
        elif is_a(value, holders.CONTAINERS):
            self._container(value, route)
        elif kind is BuiltinFunctionType and type(value.__self__) is str:
            self._constant((value.__self__, value.__name__), route)
        elif callable(value) or is_ours(kind.__module__):
            self._wrapper(value, route)

    def _constant(self, value: object, route: _Route) -> None:
        name = route.name or "an argument of a function"
        entry = [f"{name}, which {route.reader} reads," if route.reader else name, _hash(value)]
        # A path may be made from `__file__`, and then moves with the script.
        is_path = isinstance(value, str) and len(route.folder) > 1
        if is_path and f"{value}{os.sep}".startswith(route.folder + os.sep):
            entry.append(_hash(["beside", str(value).removeprefix(route.folder)]))
        self.constants[route.path] = entry

    def _note_function(self, name: str, hashed: str, route: _Route, kind: str = "function") -> None:
        caller = f", which {route.reader} calls," if route.reader not in ("", name) else ""
        self.functions[route.path] = [f"the {kind} {name}{caller}", hashed]

    def _wrapper(self, value: Any, route: _Route) -> None:
        if found := holders.users_among([value]):
            self._add_held(found, route)
        elif _is_plain_function(value):  # Its name alone, so that its package may be upgraded.
            self._note_function(route.name or value.__name__, _hash(value.__name__), route)

    def _plan(self, plan: Node, route: _Route) -> None:
        if self._is_new(route, plan):
            for step, found, methods in holders.stages(plan):
                self._facts.read.update(methods)
                self._add_held(found, _Route(f"{route.path}.{step}", reader=route.reader))

    def _partial(self, value: Any, route: _Route) -> None:
        if self._is_new(route, value, id(route.owner and route.owner.value)):
            self._waiting.append((value.func, route))
            reader = _name_of(value.func, route.name)
            for key, argument in [*enumerate(value.args, 1), *sorted(value.keywords.items())]:
                at = _Route(f"{route.path}({key})", f"the argument {key}", reader, route.folder)
                self._waiting.append((argument, at))

    def _container(self, value: Any, route: _Route) -> None:
        if (id(value), ITEMS) not in self._facts.written and self._is_new(route, value):
            for key, item in holders.items_of(value):
                if (plain := constant(key)) is not MISSING:  # It may be a secret.
                    self._waiting.append((item, route.numbered(_hash(plain))))

    def _module(self, module: ModuleType, route: _Route) -> None:
        if self._is_users_module(module) and self._is_new(route, module):
            self._facts.escaped.add(id(vars(module)))
            for name in self._read_among(vars(module)):
                self._follow(module, (name,), "read", route)

    def _is_users_module(self, module: ModuleType) -> bool:
        names = attribute(module, "__dict__")
        if type(file := names.get("__file__")) is str:
            return not self._cache.is_installed(file)
        return self._cache.is_users(names.get("__name__"))

    def _read_among(self, names: Iterable[str]) -> list[str]:
        read = self._facts.read
        prefixes = tuple(name[:-1] for name in read if name.endswith("*"))
        return sorted(
            {n for n in names if type(n) is str and (n in read or n.startswith(prefixes))}
        )

    def _whole(self, owner: _Owner, route: _Route) -> None:
        """Follows what may be used of an object or a class by code that does not name it."""
        value, kind = owner.value, _class_of(owner.value)
        if not owner.is_code:
            self.objects.add(route.path)
        if not self._is_new(route, value, "whole", owner.is_code):
            return
        route = replace(route, name=route.name or kind.__name__)
        installed = tuple(base for base in kind.__mro__[:-1] if not self._is_users(base))
        members = {
            n: m for b in kind.__mro__[::-1] if self._is_users(b) for n, m in vars(b).items()
        }
        # Python calls special methods, and a library those that override its own, as `forward`.
        called = {
            name
            for name, each in members.items()
            if is_a(each, FunctionType | staticmethod | classmethod) or name == "__call__"
            if name.startswith("__") or member(installed, name) is not MISSING
            if name == "__init__" or not _is_generated(each)
        }
        called -= _NOT_FOR_RESULTS if value is kind else _NOT_FOR_RESULTS | _CONSTRUCTORS
        attributes = {} if value is kind else own_attributes(value)
        for name in sorted(called.union(self._read_among([*members, *attributes]))):
            self._follow(owner, (name,), "read", route)
        if is_a(layers := attributes.get("_modules"), dict):  # Those of a torch module.
            self._container(layers, route.at("_modules"))
        if value is kind and type(fields := members.get("__pydantic_fields__")) is dict:
            described = [(name, each.description) for name, each in fields.items()]
            self._note_function(kind.__name__, _hash(described), route, "class")

    # Functions.

    def _function_of(self, generator: Any) -> FunctionType | None:
        """A stand-in for the function that made a generator, with its arguments as defaults."""
        frame = getattr(generator, "gi_frame", None) or getattr(generator, "ag_frame", None)
        if frame is not None and id(generator) not in self._cache.generators:
            code, variables = frame.f_code, frame.f_locals
            cells = tuple(CellType(variables.get(name)) for name in code.co_freevars)
            function = FunctionType(code, frame.f_globals, closure=cells)
            function.__kwdefaults__ = {name: variables.get(name) for name in parameters_of(code)}
            self._cache.generators[id(generator)] = function
        return self._cache.generators.get(id(generator))

    def _method(self, value: Any, owner: _Owner, route: _Route) -> None:
        """For an attribute of the owner's class."""
        route = replace(route, owner=owner, is_method=True)
        if is_a(value, staticmethod):
            self._waiting.append((value.__func__, replace(route, owner=None)))
        elif is_a(value, classmethod):
            self._method(value.__func__, _Owner(_class_of(owner.value), True), route)
        elif is_a(value, property):
            self._waiting += [(value.fget, route), (value.fset, route.numbered("set"))]
        elif is_a(value, cached_property):
            self._waiting.append((value.func, route))
        elif is_a(value, singledispatchmethod):
            self._waiting.append((value.dispatcher, route))
        elif type(value) is FunctionType and not holders.users_among([value]):
            self._whole(owner, route)  # A method of a library's class may call the user's.
        else:
            self._waiting.append((value, route))

    def _function(self, function: FunctionType, route: _Route) -> None:
        code = function.__code__
        hashed, uses = self._cache.code(code)
        name, owner = _name_of(function, route.name), route.owner
        takes_self = route.is_method or code.co_varnames[:1] in (("self",), ("cls",))
        # A decorator's wrapper passes `self` on, so the function inside is reached once for each.
        bound = (
            (id(owner.value), owner.is_code) if owner and (takes_self or code.co_freevars) else ()
        )
        is_new = self._is_new(route, function, *bound)
        if not is_new and (code.co_freevars or bound):  # Which of several with this code it is.
            hashed = _hash([hashed, self._seen[id(function), *bound][0]])
        self._note_function(name, hashed, route)
        if not is_new:
            return
        file = function.__globals__.get("__file__")
        folder = os.path.dirname(os.path.abspath(file)) if type(file) is str else ""
        inner = _Route(route.path, "", name, folder, owner if bound else None)
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        for key, value in sorted((defaults | (function.__kwdefaults__ or {})).items()):
            at = _Route(f"{route.path}({key}=)", f"the default of {key}", name, folder)
            self._waiting.append((value, at))
        for use in uses.all:
            self._use(use, function, uses, inner, owner if takes_self else None)
        if "getattr" in uses.globals:  # As in `getattr(self, f"on_{kind}")`.
            self._facts.read |= {f"{t}*" if t.endswith("_") else t for t in uses.texts}
        if "setattr" in uses.globals:
            self._facts.stored |= uses.texts
        if owner and "super" in uses.globals:
            self._super(function, uses, owner, inner)

    def _super(self, function: FunctionType, uses: Uses, owner: _Owner, route: _Route) -> None:
        classes = _class_of(owner.value).__mro__
        defining = _contents(cells_of(function).get("__class__"))
        above = classes[classes.index(defining) + 1 :] if defining in classes else ()
        for name in sorted({use.names[1] for use in uses.all if use.names[0] == ""}):
            if (found := member(above, name)) is not MISSING:
                self._method(found, owner, route.at("super()").at(name))

    def _use(
        self, use: Use, function: FunctionType, uses: Uses, route: _Route, first: _Owner | None
    ) -> None:
        variable, attributes = use.names[0], use.names[1:]
        route, value = route.at(variable), MISSING
        if variable in uses.imports and use.scope in ("local", "global"):
            value = imported(uses.imports[variable], function.__globals__)
            attributes = uses.imports[variable].attributes + attributes
            route = replace(route, name=uses.imports[variable].module)
        elif use.scope == "first" and first:
            if use.action != "read" and len(attributes) == 1 and function.__name__ in _CONSTRUCTORS:
                return  # It sets up a new object, and changes none that exists.
            value = first
        elif use.scope == "global" and variable not in _LOCATION_NAMES:
            names, route = function.__globals__, replace(route, owner=None)
            if not attributes and use.action != "read":
                self._facts.written.add((id(names), variable))
            if not self._is_written([names], variable):
                value = names.get(variable, MISSING)
        elif use.scope == "closure" and variable != "__class__":
            cell = cells_of(function)[variable]
            if not attributes and use.action != "read":
                self._facts.written.add((id(cell), ""))
            if (id(cell), "") not in self._facts.written:
                value = _contents(cell)
        if value is MISSING and use.action == "store" and uses.is_copy(use):
            return
        self._follow(value, attributes, use.action, route)

    # Attributes.

    def _is_written(self, having: Iterable[object], name: str) -> bool:
        """Whether the reached code stores to it, as to a counter or to a client made on first use."""
        facts, ids = self._facts, [id(each) for each in having]
        return any(
            (each, name) in facts.written or (name in facts.stored and each in facts.escaped)
            for each in ids
        )

    def _follow(self, value: Any, names: tuple[str, ...], action: str, route: _Route) -> None:
        """Takes the attributes `names` from `value`, one after the other, as far as they are known."""
        for at, name in enumerate(names):
            if value is MISSING:
                self._note_unknown(names[at:], action)
                return
            value = self._attribute(value, name, action != "read" and at == len(names) - 1, route)
            route = route.at(name)
        if value is not MISSING and action == "read":
            self._waiting.append((value, route))

    def _note_unknown(self, names: tuple[str, ...], action: str) -> None:
        self._facts.read.update(names if action == "read" else names[:-1])
        if action != "read":
            self._facts.stored.add(names[-1])
        if action == "update":
            self._facts.updated.add(names[-1])

    def _attribute(self, value: Any, name: str, stores: bool, route: _Route) -> Any:
        """MISSING if there is nothing more to follow."""
        owner = value if type(value) is _Owner else _Owner(value, callable(value))
        value = owner.value
        is_module = is_a(value, ModuleType)
        if stores:
            self._facts.written.add((id(vars(value) if is_module else value), name))
        if name in _LOCATION_NAMES or name == ITEMS:
            return MISSING
        if is_module:
            found = vars(value).get(name, MISSING) if self._is_users_module(value) else MISSING
            return MISSING if self._is_written([vars(value)], name) else found
        if self._is_users(_class_of(value)):
            if constant(value) is not MISSING:  # As a member of an enum.
                self._waiting.append((value, route))
            return self._users_attribute(owner, name, route)
        # As in `PROMPT.format`, `batcher.submit`, `HANDLERS.get` and `ask.calls`.
        self._waiting.append((value, route))
        if type(value) is FunctionType and not self._is_written([value], name):
            return value.__doc__ if name == "__doc__" else vars(value).get(name, MISSING)
        return MISSING

    def _users_attribute(self, owner: _Owner, name: str, route: _Route) -> Any:
        value, kind = owner.value, _class_of(owner.value)
        if not owner.is_code:
            self.objects.add(route.path)
        if name == "__class__":
            return kind
        shared = member(kind.__mro__, name)
        own = MISSING if value is kind else own_attributes(value).get(name, MISSING)
        is_descriptor = hasattr(type(shared), "__get__") and not inspect.ismemberdescriptor(shared)
        if is_a(shared, property | cached_property) or (is_descriptor and own is MISSING):
            self._method(shared, owner, route.at(name))
            return MISSING
        if self._is_written([value, *kind.__mro__], name):
            return MISSING
        if own is not MISSING and (owner.is_code or (own is not None and constant(own) is MISSING)):
            found = own
        elif shared is MISSING and own is MISSING:
            if type(fallback := member(kind.__mro__, "__getattr__")) is FunctionType:
                self._method(fallback, owner, route.at("__getattr__"))
            return MISSING
        else:
            found = shared
        is_counter = name in self._facts.updated and type(found) in (int, float)
        is_flag = type(found) is bool and value is not kind  # Such as `self.connected`.
        return MISSING if is_counter or is_flag else found


def _class_of(value: Any) -> type:
    return value if is_a(value, type) else type(value)


def _contents(cell: Any) -> Any:
    with suppress(ValueError, AttributeError):  # An empty cell, or none.
        return cell.cell_contents
    return MISSING


def _is_plain_function(value: Any) -> bool:
    """Whether it is a function of a library's, and is bound to no object such as a client."""
    if type(value) is BuiltinFunctionType:
        return is_a(value.__self__, ModuleType)
    if type(value) is FunctionType:
        return "<" not in value.__qualname__ and not is_ours(value.__module__)
    return type(value) is MethodDescriptorType


def _is_generated(function: Any) -> bool:
    """Whether `dataclass` wrote it. Of those, `__init__` alone stands for the fields."""
    return type(function) is FunctionType and function.__code__.co_qualname.startswith(
        "__create_fn"
    )


def _name_of(function: Any, otherwise: str) -> str:
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is not FunctionType:
        return otherwise
    # A wrapper's `__qualname__` is that of the function inside it.
    full = function.__qualname__ if _is_generated(function) else function.__code__.co_qualname
    name = full.rpartition("<locals>.")[2]
    return otherwise if name == "<lambda>" and otherwise.isidentifier() else name
