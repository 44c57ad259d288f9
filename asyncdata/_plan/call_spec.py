"""A user function, with the arguments that say how it is to be called."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

from asyncdata._base import checks
from asyncdata._plan.functions import code_of
from asyncdata._plan.functions import is_async as is_async
from asyncdata._plan.functions import name_of as name_of
from asyncdata._plan.process_pool import ProcessPool
from asyncdata._plan.rate_limit import RateLimit

ExecutorName: TypeAlias = Literal["auto", "inline", "thread", "process"] | ProcessPool
# From an input's index, and the path, shape and dtype of an array in its result: the row of the
# batch to write that array into, or None.
BatchRowOf: TypeAlias = Callable[[int, str, tuple[int, ...], Any], Any]
_EXECUTORS = ("auto", "inline", "thread", "process")


@dataclass(frozen=True)
class Retry:
    """Tries a call up to `attempts` times in all, while it raises one of the types in `on`.

    `when(error)`, sync or async, can say no to one of those. The first wait is `backoff` seconds, and
    each one doubles, up to 30 s. A wait lasts at least the error's `Retry-After`, up to ten minutes,
    and is lengthened at random by up to the share `jitter`. The call keeps its position and its share
    of `concurrency` meanwhile. The last error reaches the consumer.

    >>> answers = iter(["busy", "7"])
    >>> list(ad.range(1).map(lambda _: int(next(answers)), retry=ad.Retry(2, on=ValueError)))
    [7]
    """

    attempts: int
    _: KW_ONLY
    on: type[BaseException] | tuple[type[BaseException], ...] = (Exception,)
    backoff: float = 0.1
    when: Callable[[Any], bool | Awaitable[bool]] | None = None
    jitter: float = 0.0

    def __post_init__(self) -> None:
        checks.integer("attempts", self.attempts, 1)
        checks.non_negative("backoff", self.backoff)
        checks.non_negative("jitter", self.jitter)
        if self.when is not None:
            checks.function("when", self.when)
        object.__setattr__(self, "on", exception_types("on", self.on))


def exception_types(name: str, value: Any) -> tuple[type[BaseException], ...]:
    kinds = tuple(value) if isinstance(value, tuple | list) else (value,)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError(f"{name} must hold exception classes, not {kind!r}")
    return kinds


class PureFunction:
    """Marks the library's own functions as free of side effects."""

    _only_computes = False  # Whether it never waits for I/O or a lock, other than the GIL.
    _releases_gil = False  # Whether nearly all of its work does, so processes would gain nothing.
    _groups_calls = False  # Whether a concurrent worker should use `_call_group`.

    def _outline(self) -> Any:
        """The arguments that have to be the same for a saved state to fit."""

    def _for_a_batch(self) -> Callable[[Any], Any] | None:
        """The function that gives, for collated elements, their collated results."""
        return None

    def _call_many(self, inputs: list[Any]) -> list[Any] | None:
        """The results for all inputs, or None if single calls are as quick.

        If it raises, each input gets a call of its own.
        """
        return None

    def _call_group(self, inputs: list[Any], draws: list[Any], row: BatchRowOf) -> list[Any]:
        """As `_call_many`, with the calls' second arguments, and a way to write into their batch."""
        raise NotImplementedError


class UsesStage:
    """Marks an object of the library's whose calls need their stage, as for the run's options."""

    def _for_stage(self, fn: Callable[..., Any], stage: Any) -> Callable[..., Any]:
        """What the stage should call in place of `fn`: this object, or one of its methods."""
        raise NotImplementedError


def stage_user(fn: Callable[..., Any]) -> UsesStage | None:
    """The `UsesStage` that `fn` is, or is a method of."""
    owner = fn.__self__ if inspect.ismethod(fn) else fn
    return owner if isinstance(owner, UsesStage) else None


def for_stage(fn: Callable[..., Any], stage: Any) -> Callable[..., Any]:
    return fn if (user := stage_user(fn)) is None else user._for_stage(fn, stage)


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
    limit: RateLimit | None = field(default=None, kw_only=True)
    journal: str | None = field(default=None, kw_only=True)  # A folder's absolute path.
    argument: str = field(default="fn", kw_only=True)  # What error messages call `fn`.
    # A pool that is given as `executor` moves here, and "process" takes its place.
    pool: ProcessPool | None = field(default=None, kw_only=True, compare=False)
    reseeds: bool = field(default=False, kw_only=True)  # Generators are seeded before each call.

    def __post_init__(self) -> None:
        checks.function(self.argument, self.fn)
        if isinstance(self.executor, ProcessPool):
            self.executor._check_open()
            object.__setattr__(self, "pool", self.executor)
            object.__setattr__(self, "executor", "process")
        checks.one_of("executor", self.executor, _EXECUTORS)
        if self.reseeds:
            if self.executor in ("inline", "thread"):
                raise ValueError(
                    f'seed cannot be used with executor="{self.executor}": only a worker process '
                    "has the global generators to itself. Use random_map"
                )
            object.__setattr__(self, "executor", "process")
        checks.optional_instance("retry", self.retry, Retry)
        checks.optional_instance("limit", self.limit, RateLimit)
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
    def tracks_calls(self) -> bool:
        """Whether a limit or a journal has to see each call, as the user wrote it."""
        return self.limit is not None or self.journal is not None

    @property
    def is_guarded(self) -> bool:
        """Whether some argument applies to each call, so that calls cannot be joined."""
        return self.timeout is not None or self.retry is not None or self.tracks_calls

    @property
    def identity(self) -> Hashable:
        """Equal for the closures that one `def` or `lambda` makes."""
        code = code_of(self.fn)
        return (code if inspect.iscode(code) else name_of(self.fn), self.executor)

    @property
    def contents(self) -> tuple[object, ...]:
        return (self.fn, self.resource)

    def _outline(self) -> Any:
        return self.fn._outline() if isinstance(self.fn, PureFunction) else None

    def label(self, kind: str) -> str:
        return f"{kind}({name_of(self.fn)})"
