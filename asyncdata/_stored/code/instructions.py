"""A function's instructions, without what depends on the layout of its source or on its place."""

from __future__ import annotations

import dis
import inspect
from bisect import bisect_left
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from asyncdata._stored.value_key import value_key

_DROPPED = frozenset(
    {"COPY_FREE_VARS", "EXTENDED_ARG", "MAKE_CELL", "NOP", "NOT_TAKEN", "PUSH_NULL", "RESUME"}
)
_SAME_AS = {
    "LOAD_METHOD": "LOAD_ATTR",  # The compiler picks one by whether the module imports the name.
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
    "LOAD_CLASSDEREF": "LOAD_DEREF",
    "LOAD_FROM_DICT_OR_DEREF": "LOAD_DEREF",
    "LOAD_FROM_DICT_OR_GLOBALS": "LOAD_GLOBAL",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "JUMP_FORWARD": "JUMP",
    "JUMP_BACKWARD": "JUMP",
    "JUMP_BACKWARD_NO_INTERRUPT": "JUMP",
}
_PAIRS = {  # Two instructions of one line, made into one.
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_CLASS_NOTES = ("__doc__", "__firstlineno__", "__qualname__")
_NAMING = frozenset({*dis.hasname, *dis.haslocal, *dis.hasfree})
_JUMPING = frozenset({*dis.hasjrel, *dis.hasjabs})
_HAS_CLOSURE = 8
_KINDS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)


class Step(NamedTuple):
    op: str
    argument: Any
    offset: int
    target: int | None  # The offset that it may jump to.
    start: object  # Where its expression starts in the source.


class Instructions:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.steps = _steps(code)
        self.inner = {
            at: Instructions(step.argument)
            for at, step in enumerate(self.steps)
            if type(step.argument) is CodeType
        }
        self._offsets = [step.offset for step in self.steps]
        self.targets = {self._index(s.target) for s in self.steps if s.target is not None}

    def _index(self, offset: int) -> int:
        return bisect_left(self._offsets, offset)

    def _destination(self, offset: int) -> int:
        """The compiler shortens a jump to a jump only if the two are on one line."""
        at, seen = self._index(offset), set()
        while at < len(self.steps) and at not in seen and self.steps[at].op == "JUMP":
            seen.add(at)
            at = self._index(self.steps[at].target or 0)
        return at

    def hash(self) -> bytes:
        code, parameters = self.code, parameters_of(self.code)
        numbers: dict[str, int] = {}  # A local variable may be renamed.
        handlers = {
            at: (self._index(entry.target), entry.depth)
            for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
            for at in range(self._index(entry.start), self._index(entry.end))
        }
        written: list[Any] = [parameters, code.co_argcount, code.co_flags & _KINDS]
        for at, (op, argument, _, target, _) in enumerate(self.steps):
            if at in self.inner:
                argument = self.inner[at].hash()
            elif target is not None:
                argument = self._destination(target)
            elif "_FAST" in op and argument not in parameters:
                argument = numbers.setdefault(argument, len(numbers))
            # A global becomes a variable of a closure when its code moves into a function.
            written += (op.replace("_DEREF", "_GLOBAL"), argument, *handlers.get(at, (None, None)))
        return value_key(written)


def parameters_of(code: CodeType) -> tuple[str, ...]:
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred.bit_count()]


def _steps(code: CodeType) -> list[Step]:
    steps: list[Step] = []
    for step in _decoded(code):
        if type(step.argument) is CodeType and (cells := len(step.argument.co_freevars)):
            del steps[-cells - 1 :]  # They make the tuple of its closure.
        if step.op == "MAKE_FUNCTION":
            steps.append(step._replace(argument=(step.argument or 0) & ~_HAS_CLOSURE))
        elif step.op == "STORE_NAME" and step.argument in _CLASS_NOTES:
            steps.pop()
        elif step.op != "SET_FUNCTION_ATTRIBUTE" or step.argument != _HAS_CLOSURE:
            steps.append(step)
    return steps


def _decoded(code: CodeType) -> Iterator[Step]:
    for each in dis.get_instructions(code):
        op, where = _SAME_AS.get(each.opname, each.opname), each.positions
        start = where and (where.lineno, where.col_offset)
        if op in _PAIRS:
            for half, name in zip(_PAIRS[op], each.argval, strict=True):
                yield Step(half, name, each.offset, None, start)
        elif each.opcode in _JUMPING:
            op = op.replace("_FORWARD", "").replace("_BACKWARD", "")
            yield Step(op, None, each.offset, each.argval, start)
        elif each.opcode in dis.hasconst:
            yield Step(op, code.co_consts[each.arg or 0], each.offset, None, start)
        elif op not in _DROPPED:
            argument = each.argval if each.opcode in _NAMING else each.arg
            yield Step(op, argument, each.offset, None, start)
