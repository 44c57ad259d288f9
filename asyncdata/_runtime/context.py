"""What a stage knows about its surroundings. Stages pass it on to their inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from asyncdata._plan.options import FileCache
from asyncdata._plan.randomness import DrawContext
from asyncdata._runtime.host import Host

_UNCOUNTED_PASSES = 1_000_000


class Context(DrawContext):
    in_order = False  # A later stage goes by position, whatever `deterministic` says.
    limited = False  # A later `take` may end the stream at any element.
    extendable = False  # This stage is, or follows, a final `take`, which a restore may raise.
    # It is in one of many lanes, each of which is asked for little at a time.
    reads_in_bulk = False
    may_give_views = False  # Its reader takes `ListRows` in place of a list, and soon copies them.
    counts_errors = False  # A later stage gives an error a position, as `enumerate` and `zip` do.
    file_cache: FileCache | None = None
    pass_counts: Mapping[
        int, int | None
    ] = {}  # Of the repeats around it, by their place in `path`.
    ignored: tuple[type[BaseException], ...] = ()  # What a later `ignore_errors` drops.

    def __init__(self, host: Host, restored_seeds: dict[int, int]) -> None:
        self.run = host.run
        self.host = host
        self.scope = host.scope
        self.deterministic = host.run.options.deterministic is not False
        self.epoch = host.run.epoch
        self.restored_seeds = restored_seeds
        if host.run.options.file_cache is not None:
            self.file_cache = host.run.options.file_cache

    def replace(self, **changes: Any) -> Context:
        other = Context.__new__(Context)
        other.__dict__ = self.__dict__ | changes
        return other

    def at(self, step: int) -> Context:
        """For a pass of a repeat, or an input of an interleave."""
        other = Context.__new__(Context)
        other.__dict__ = {**self.__dict__, "path": (*self.path, step)}
        return other

    def at_pass(self, index: int, count: int | None) -> Context:
        """For a pass of a repeat that makes `count`."""
        other = self.at(index)
        other.pass_counts = {**self.pass_counts, len(self.path): count}
        return other

    def pass_number(self) -> int:
        """The epoch, or another number for each pass within it. It fits any library's seed."""
        number = self.epoch
        for depth, step in enumerate(self.path):
            number = number * (self.pass_counts.get(depth) or _UNCOUNTED_PASSES) + step
        return number % (2**31 - 1)

    def ordered(self, deterministic: bool | None) -> bool:
        return self.in_order or (self.deterministic if deterministic is None else deterministic)
