"""What a function reads and writes by name, as in `config.PROMPT` and `self.calls += 1`."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from asyncdata._stored.code.instructions import Instructions, Step

_CHANGING = frozenset(
    {"add", "append", "appendleft", "clear", "extend", "insert", "pop", "remove", "setdefault"}
    | {"popitem", "update"}
)
_STORES = ("STORE_", "DELETE_")
ITEMS = "[]"  # In place of an attribute, for the items of a container.

# "first" is the first parameter, which is `self` in a method.
Scope: TypeAlias = Literal["global", "closure", "first", "local"]
# "update" is as in `+=`.
Action: TypeAlias = Literal["read", "store", "update"]


class Use(NamedTuple):
    scope: Scope
    names: tuple[str, ...]  # A variable, and then attributes. An expression's result is "".
    action: Action


class Import(NamedTuple):
    module: str
    level: int
    wanted: tuple[str, ...]  # As after `from module import`.
    attributes: tuple[str, ...]  # The way from what the statement imports to the variable's value.


class Uses:
    """Those of a function, and of the functions, classes and comprehensions inside it."""

    def __init__(self, instructions: Instructions) -> None:
        code = instructions.code
        self.imports: dict[str, Import] = {}
        self.texts: set[str] = set()  # String literals, which `getattr` may be given.
        self._found: set[Use] = set()
        scopes: dict[str, Scope] = dict.fromkeys(code.co_freevars, "closure")
        if code.co_argcount:
            scopes[code.co_varnames[0]] = "first"
        self._scan(instructions, scopes)
        self.all = sorted(self._found, key=lambda use: (use.names, use.action, use.scope))
        self.globals = {use.names[0] for use in self.all if use.scope == "global"}

    def is_copy(self, store: Use) -> bool:
        """Whether it is as in `result.model = config.model`, which leaves `config` as it is."""
        read = {use.names for use in self.all if use.action == "read" and len(use.names) > 1}
        return store.names not in read and any(names[-1] == store.names[-1] for names in read)

    def _scan(self, instructions: Instructions, scopes: dict[str, Scope]) -> None:
        steps = instructions.steps
        items_stored = {s.start for s in steps if s.op in ("STORE_SUBSCR", "DELETE_SUBSCR")}
        updated: set[str] = set()
        at = 0
        while at < len(steps):
            step, end = steps[at], at + 1
            op, name = step.op, step.argument
            is_global = op.endswith("_GLOBAL") or op == "LOAD_NAME"
            if op == "IMPORT_NAME":
                end = self._import(steps, at)
            elif op == "LOAD_CONST" and type(name) is str:
                self.texts.add(name)
            elif op == "LOAD_SUPER_ATTR":
                self._found.add(Use("local", ("", name), "read"))
            elif op.endswith("_ATTR"):
                # The store of a `+=` is far from its object, and has been noted with the read.
                if not (op == "STORE_ATTR" and name in updated and steps[at - 1].op == "SWAP"):
                    names, action, end = _attributes(instructions, at, "")
                    self._found.add(Use("local", names, action))
            elif op == "COPY" and _starts_update(steps, at):
                self._found.add(Use("local", ("", steps[end].argument), "update"))
                updated.add(steps[end].argument)
                end += 1
            elif is_global or op.endswith(("_FAST", "_DEREF")):
                scope = "global" if is_global else scopes.get(name, "local")
                if op.startswith("LOAD_"):
                    names, action, end = _attributes(instructions, end, name)
                    if action == "update":
                        updated.add(names[-1])
                    elif step.start in items_stored:
                        self._found.add(Use(scope, (*names, ITEMS), "store"))
                    elif len(names) > 1 and names[-1] in _CHANGING:
                        self._found.add(Use(scope, (*names[:-1], ITEMS), "store"))
                    self._found.add(Use(scope, names, action))
                elif op.startswith(_STORES) and scope in ("global", "closure"):
                    self._found.add(Use(scope, (name,), "store"))
            at = end
        for inner in instructions.inner.values():
            self._scan(inner, {n: scopes[n] for n in inner.code.co_freevars if n in scopes})

    def _import(self, steps: list[Step], at: int) -> int:
        """Notes the variables that the statement sets, and returns where it ends."""
        module, level, wanted = steps[at].argument, steps[at - 2].argument, steps[at - 1].argument
        left, attributes = len(wanted or [module]), []
        while left and (at := at + 1) < len(steps):
            if steps[at].op == "IMPORT_FROM":
                attributes.append(steps[at].argument)
            elif steps[at].op.startswith("STORE_"):
                found = Import(module, level, wanted or (), tuple(attributes))
                self.imports.setdefault(steps[at].argument, found)
                left, attributes = left - 1, []
        return at + 1


def _starts_update(steps: list[Step], at: int) -> bool:
    return steps[at][:2] == ("COPY", 1) and steps[at + 1].op == "LOAD_ATTR"


def _attributes(code: Instructions, at: int, variable: str) -> tuple[tuple[str, ...], Action, int]:
    """The attributes that are taken in a row from `at` on, what is done with the last, and the end."""
    names, steps = [variable], code.steps
    # Where a jump lands, as in `(a if b else c).d`, the object may be another.
    while at < len(steps) and (at not in code.targets or names == [""]):
        if steps[at].op in ("STORE_ATTR", "DELETE_ATTR"):
            return (*names, steps[at].argument), "store", at + 1
        if _starts_update(steps, at):
            return (*names, steps[at + 1].argument), "update", at + 2
        if steps[at].op != "LOAD_ATTR":
            break
        names.append(steps[at].argument)
        at += 1
    return tuple(names), "read", at
