"""A user function, with the arguments that say how it is to be called."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

from asyncdata._base import checks

ExecutorName: TypeAlias = Literal["auto", "inline", "thread", "process"]
_EXECUTORS = ("auto", "inline", "thread", "process")
_LONGEST_BACKOFF = 30.0


@dataclass(frozen=True)
class Retry:
    """Tries a call up to `attempts` times in all, while it raises one of the types in `on`.

    The first wait is `backoff` seconds, and each one doubles, up to 30 s. The call keeps its
    position and its share of `concurrency` meanwhile. The last error reaches the consumer.
    """

    attempts: int
    _: KW_ONLY
    on: type[BaseException] | tuple[type[BaseException], ...] = (Exception,)
    backoff: float = 0.1

    def __post_init__(self) -> None:
        checks.integer("attempts", self.attempts, 1)
        checks.non_negative("backoff", self.backoff)
        object.__setattr__(self, "on", exception_types("on", self.on))


def exception_types(name: str, value: Any) -> tuple[type[BaseException], ...]:
    kinds = tuple(value) if isinstance(value, tuple | list) else (value,)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError(f"{name} must hold exception classes, not {kind!r}")
    return kinds


def wait_before_retry(retry: Retry, failed_attempts: int) -> float:
    longest = max(retry.backoff, _LONGEST_BACKOFF)
    return min(retry.backoff * 2.0 ** min(failed_attempts - 1, 60), longest)


class PureFunction:
    """Marks the library's own functions as free of side effects."""

    _only_computes = False  # It waits for nothing but the GIL.

    def _outline(self) -> Any:
        """The arguments that have to be the same for a saved state to fit."""

    def _for_a_batch(self) -> Callable[[Any], Any] | None:
        """The function that gives, for collated elements, their collated results."""
        return None

    def _call_many(self, inputs: list[Any]) -> list[Any] | None:
        """All their results, where that is quicker than a call each. An error means a call each."""
        return None


class UsesStage:
    """Marks an object of the library's whose calls want something of the run, such as its options."""

    def _for_stage(self, fn: Callable[..., Any], stage: Any) -> Callable[..., Any]:
        """What the stage should call in place of `fn`: this object, or one of its methods."""
        raise NotImplementedError


def for_stage(fn: Callable[..., Any], stage: Any) -> Callable[..., Any]:
    owner = fn.__self__ if inspect.ismethod(fn) else fn
    return owner._for_stage(fn, stage) if isinstance(owner, UsesStage) else fn


def _underlying(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def _code(fn: Any) -> Any:
    fn = _underlying(fn)
    return getattr(fn, "__code__", None) or getattr(type(fn).__call__, "__code__", None)


def _flags(fn: Any) -> int:
    flags = getattr(_code(fn), "co_flags", 0)
    return flags if isinstance(flags, int) else 0


def is_async(fn: Any) -> bool:
    """Whether calling `fn` only makes a coroutine or an async generator."""
    return bool(_flags(fn) & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))


def name_of(fn: Any) -> str:
    fn = _underlying(fn)
    return str(getattr(fn, "__name__", type(fn).__name__))


def is_ufunc(fn: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(fn, getattr(numpy, "ufunc", ()))


@dataclass(frozen=True, slots=True, eq=False)
class CallSpec:
    fn: Callable[..., Any]
    executor: ExecutorName = "auto"
    pure: bool = False
    resource: Callable[[], Any] | None = None
    timeout: float | None = None
    retry: Retry | None = None
    limit: Any = field(default=None, kw_only=True)
    journal: str | None = field(default=None, kw_only=True)  # A folder's absolute path.
    argument: str = field(default="fn", kw_only=True)  # What error messages call `fn`.

    def __post_init__(self) -> None:
        checks.function(self.argument, self.fn)
        checks.one_of("executor", self.executor, _EXECUTORS)
        checks.optional_instance("retry", self.retry, Retry)
        if not checks.flag("pure", self.pure):
            known = isinstance(self.fn, PureFunction) or is_ufunc(self.fn)
            object.__setattr__(self, "pure", known)
        if self.resource is not None:
            checks.function("resource", self.resource)
        if self.timeout is not None:
            checks.positive("timeout", self.timeout)
            if self.executor == "inline":
                raise ValueError('timeout cannot be used with executor="inline"')

    @property
    def identity(self) -> Hashable:
        """Equal for the closures that one `def` or `lambda` makes."""
        code = _code(self.fn)
        return (code if inspect.iscode(code) else name_of(self.fn), self.executor)

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.fn, self.resource)

    def _outline(self) -> Any:
        return self.fn._outline() if isinstance(self.fn, PureFunction) else None

    def label(self, kind: str) -> str:
        return f"{kind}({name_of(self.fn)})"
