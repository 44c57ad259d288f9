"""Requests for one URL: tried again while that can help, and their errors translated."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias, TypeVar

from asyncdata._base.errors import DataLossError
from asyncdata._runtime.meter import Meter
from asyncdata._storage import plain_http
from asyncdata._storage.faults import NO_LENGTH, Fault, Recovery, fault_in, file_changed
from asyncdata._storage.file_cache import CacheFolder
from asyncdata._storage.hub import Repository, is_pinned
from asyncdata._storage.stores import Storage, Store, scrubbed, store_at
from asyncdata._storage.urls import is_http, is_hub, shown, split_url

T = TypeVar("T")
OffLoop: TypeAlias = Callable[[Callable[[], Any]], Awaitable[Any]]

ATTEMPTS = 8
BACKOFF = 0.1
_FEW_ATTEMPTS = 3  # After a refusal of the credentials, or for a server that has never answered.
_MOST_WAIT_SECONDS = 600.0  # For one request, summed over its Retry-After headers.
_MOST_WAITS = 60
_PROBE_TIMEOUT = 3.0
TRANSCODED = (
    "GCS decompresses an object with Content-Encoding: gzip as it sends it, and then gives no size "
    'or ranges. Clear that header, or pass compression="gzip" and the option '
    'client_options={"default_headers": {"Accept-Encoding": "gzip"}}'
)


@dataclass
class Remote:
    """What the requests of one stage share."""

    storage: Storage
    off_loop: OffLoop  # Runs a blocking function.
    meter: Meter = field(default_factory=Meter)
    commits: dict[str, str] = field(default_factory=dict)  # Each Hub revision's, for one run.
    cache: CacheFolder | None = None


class Requests:
    def __init__(self, url: str, remote: Remote) -> None:
        self.name = shown(url)
        self.base, self.key = split_url(url)
        self.remote = remote
        self._store: Store | None = None
        self._client: Any = None
        self._key_there = self.key  # The Hub keeps a file on another server.
        self._stale: Any = None  # A client that was refused.

    @property
    def over_http(self) -> bool:
        return is_http(self.base) or is_hub(self.base)

    def replaced(self) -> DataLossError:
        return file_changed(f"{self.name}: the object was replaced while it was being read")

    async def pin(self) -> None:
        """Turns a branch of the Hub into the commit that this run reads."""
        if is_hub(base := self.base) and not is_pinned(base):
            commits = self.remote.commits
            if base not in commits:
                commits.setdefault(base, await self.ask_hub(Repository.commit))
            self.base = f"{base.rpartition('@')[0]}@{commits[base]}"

    async def ask_hub(self, question: Callable[[Repository], T]) -> T:
        def ask() -> T:
            return question(Repository(self.base, self.remote.storage.options))

        answer: T = await self._retrying(partial(self.remote.off_loop, ask), lambda: None, ATTEMPTS)
        return answer

    async def send(
        self,
        request: Callable[[Any, str], Awaitable[T]],
        offset: Callable[[], int | None] = lambda: None,
        once: bool = False,
    ) -> T:
        """Calls `request(client, key)`, with retries. Their count restarts whenever `offset` moves.

        With `once`, it is tried again only if the server sends Retry-After.
        """

        async def attempt() -> T:
            if self._client is None or self._client is self._stale:
                connected = await self.remote.off_loop(self._connect)
                self._store, self._client, self._key_there = connected
            store = self._store
            answer = await request(self._client, self._key_there)
            assert store is not None
            store.has_answered = True
            return answer

        await self.pin()
        return await self._retrying(attempt, offset, 1 if once else ATTEMPTS)

    def _connect(self) -> tuple[Store, Any, str]:
        options = self.remote.storage.options
        if is_hub(self.base):
            store, key = Repository(self.base, options).locate(self.key)
            return store, store.client(), key
        store = store_at(self.base, options)
        return store, store.client(self._stale), self.key

    async def _retrying(
        self, attempt: Callable[[], Awaitable[T]], offset: Callable[[], int | None], most: int
    ) -> T:
        failures, waits, reached = 0, list[float](), offset()
        while True:
            try:
                return await attempt()
            except Exception as error:
                if (fault := fault_in(error)) is None:
                    raise
            # Raised out here, so that the store's own message is not chained to ours.
            if offset() != reached:
                failures, waits, reached = 0, [], offset()
            await self._probe(fault)
            told = fault.retry_after if fault.status in (429, 503) else 0.0
            if told:
                waits.append(told)
            else:
                failures += 1
            if not (self._follows_region(fault) and failures < _FEW_ATTEMPTS):
                self._raise_if_final(fault, failures, most, waits, reached)
            if fault.denied:
                self._stale = self._client
            self.remote.meter.retries += 1
            pause = BACKOFF * 2 ** max(failures - 1, 0) * random.SystemRandom().uniform(0.5, 1)
            await asyncio.sleep(told + pause)

    async def _probe(self, fault: Fault) -> None:
        """Repeats the request, unsigned, for the headers that say how long to wait or where to go."""
        moved = fault.status in (301, 400) and self.base.startswith("s3") and not fault.denied
        busy = fault.status == 429 or (fault.status == 503 and self.over_http)
        if (moved or busy) and fault.headers is None and fault.url and self._store is not None:
            headers = {**self._store.headers, "Range": "bytes=0-0"}
            ask = partial(plain_http.request, "GET", fault.url, headers, _PROBE_TIMEOUT)
            with suppress(OSError):
                fault.headers = (await self.remote.off_loop(ask)).headers

    def _follows_region(self, fault: Fault) -> bool:
        region = (fault.headers or {}).get("x-amz-bucket-region")
        if not region or fault.status not in (301, 400) or self._store is None:
            return False
        if region == self._client.config.get("region") == self._store.region:
            return fault.status == 301  # Another request may have followed it meanwhile.
        self._store.region, self._stale = region, self._client
        return True

    def _raise_if_final(
        self, fault: Fault, failures: int, most: int, waits: list[float], offset: int | None
    ) -> None:
        reason = scrubbed(fault.reason, self._store.secrets if self._store else [])
        if fault.status == 404:
            detail = f": {reason}" if fault.headers or "NoSuchBucket" in reason else ""
            raise FileNotFoundError(f"no file matches {self.name!r}{detail}")
        if fault.status == 412:
            raise self.replaced()
        if fault.status == 416:
            raise RangeRefusedError(f"{self.name}: {reason}")
        if fault.denied:
            if failures > _FEW_ATTEMPTS or failures >= most:
                raise PermissionError(f"{self.name}: {reason}")
            return
        if NO_LENGTH in reason and self.base.startswith("gs"):
            reason = TRANSCODED
        was_reached = self._store is not None and self._store.has_answered
        if fault.recovery is Recovery.IF_REACHED_BEFORE and not was_reached:
            most = min(most, _FEW_ATTEMPTS)
        where = "" if offset is None else f" at offset {offset}"
        if sum(waits) > _MOST_WAIT_SECONDS or len(waits) > _MOST_WAITS:
            raise BusyError(
                f"{self.name}: the request{where} was given up, since the server has asked to wait "
                f"{sum(waits):.0f} s in all (Retry-After): {reason}"
            )
        if fault.permanent or failures >= most:
            tries = "" if fault.permanent else f" after {failures} attempts"
            raise ConnectionError(f"{self.name}: the request{where} failed{tries}: {reason}")


class RangeRefusedError(ConnectionError):
    pass


class BusyError(ConnectionError):
    pass
