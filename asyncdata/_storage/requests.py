"""Requests to one store: tried again while that can help, and their errors translated."""

from __future__ import annotations

import asyncio
import random
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

from asyncdata._base.errors import DataLossError
from asyncdata._runtime.meter import Meter
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import shown, split_url

T = TypeVar("T")
OffLoop: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]

ATTEMPTS = 8
BACKOFF = 0.1
_REFRESHES = 3
_STATUS = re.compile(r"status code: (\d{3})")
_PASSING = ("408", "429")


class Requests:
    def __init__(
        self, url: str, storage: Storage, off_loop: OffLoop, meter: Meter | None = None
    ) -> None:
        self.name = shown(url)
        self.base, self.key = split_url(url)
        self._storage = storage
        self._off_loop = off_loop
        self._meter = meter or Meter()
        self._client: Any = None

    def replaced(self) -> DataLossError:
        return DataLossError(f"{self.name}: the object was replaced while it was being read")

    async def send(
        self,
        request: Callable[[Any], Awaitable[T]],
        offset: Callable[[], int | None] = lambda: None,
    ) -> T:
        """Calls `request(client)`. Each time `offset` has moved, the attempts count anew."""
        failures, reached, fresh = 0, offset(), False
        while True:
            if self._client is None or fresh:
                self._client = await self._off_loop(partial(self._storage.client, self.base, fresh))
            try:
                return await request(self._client)
            except Exception as error:
                if not (_from_store(error) or type(error) in (FileNotFoundError, OSError)):
                    raise
                kind, reason = type(error).__name__, self._storage.scrubbed(str(error))
            # Raised out here, so that the store's own message is not chained to ours.
            failures, reached = 1 if offset() != reached else failures + 1, offset()
            fresh = kind in ("PermissionDeniedError", "UnauthenticatedError") or "Expired" in reason
            if (final := self._final(kind, reason, fresh, failures, reached)) is not None:
                raise final
            self._meter.retries += 1
            await asyncio.sleep(
                BACKOFF * 2 ** (failures - 1) * random.SystemRandom().uniform(0.5, 1)
            )

    def _final(
        self, kind: str, reason: str, denied: bool, failures: int, offset: int | None
    ) -> Exception | None:
        status = found[1] if (found := _STATUS.search(reason)) else ""
        if kind == "FileNotFoundError" or status == "404":
            return FileNotFoundError(f"no file matches {self.name!r}")
        if kind == "PreconditionError":
            return self.replaced()
        if kind == "NotSupportedError" or "non-partial" in reason or status == "416":
            return RangeRefusedError(f"{self.name}: {reason}")
        if denied or status in ("401", "403"):
            return PermissionError(f"{self.name}: {reason}") if failures > _REFRESHES else None
        lasting = kind == "InvalidPathError" or (
            status[:1] in ("3", "4") and status not in _PASSING
        )
        lasting = lasting or "Content-Length Header missing" in reason
        if lasting or failures >= ATTEMPTS:
            where = "" if offset is None else f" at offset {offset}"
            tries = "" if lasting else f" after {failures} attempts"
            return ConnectionError(f"{self.name}: the request{where} failed{tries}: {reason}")
        return None


class RangeRefusedError(ConnectionError):
    pass


def _from_store(error: Exception) -> bool:
    return any(kind.__name__ == "BaseError" for kind in type(error).__mro__)
