"""A remote object whose ranges come from a `FileCache` where it has them."""

from __future__ import annotations

import asyncio
import hashlib
import re
import time
from bisect import bisect_right, insort
from functools import partial

from asyncdata._storage.file_cache import CacheFolder
from asyncdata._storage.remote_object import RemoteObject
from asyncdata._storage.requests import Remote, Requests
from asyncdata._storage.stores import default_location
from asyncdata._storage.urls import is_http, without_revision

_LARGEST_ENTRY = 1 << 22
# Last-Modified has whole seconds, so an object newer than this may change again and keep its time.
_MINIMUM_AGE = 2.0
_ENTRY = re.compile(r"(\w+)-([0-9]+)-([0-9]+)")
_SIGNED = re.compile(r"(?i)^http.*[?&](sig|signature|x-\w+-signature)=")
# The parts of a query that differ between two links to one object.
_SIGNATURE = re.compile(
    r"(?i)[?&](x-amz-[\w-]+|x-goog-[\w-]+|expires|signature|policy|key-pair-id|awsaccesskeyid"
    r"|googleaccessid|sig|se|st|skt|ske)=[^&]*"
)


def open_object(url: str, remote: Remote) -> RemoteObject:
    requests = Requests(url, remote)
    return RemoteObject(requests) if remote.cache is None else CachedObject(requests, remote.cache)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


class CachedObject(RemoteObject):
    """It asks the store for the object's version before it trusts any entry."""

    def __init__(self, requests: Requests, cache: CacheFolder) -> None:
        super().__init__(requests)
        self._cache = cache
        self._identity = ""
        self._unused_since = 0
        self._names: list[str] = []  # The entries that were there at the start.
        self._mark: str | None = None  # The version in entries' names; "" if it cannot be told.
        self._spans: list[tuple[int, int]] = []
        self._in_order = asyncio.Lock()  # A server without ranges is best read front to back.

    async def read(self, start: int, stop: int) -> bytes:
        off_loop = self._requests.remote.off_loop
        async with self._in_order:
            if not self._identity:
                await off_loop(self._open)
            if self._names:
                await self.head()
            found = await off_loop(partial(self._look_up, start, stop))
        parts = []
        for first, last, data in found:
            if data is None:
                data = await super().read(first, last)
                await off_loop(partial(self._store, first, data))
            parts.append(data)
        return b"".join(parts)

    def _open(self) -> None:
        requests = self._requests
        url = without_revision(f"{requests.base}/{requests.key}")
        where = () if is_http(url) else (requests.remote.storage.contents, default_location())
        identity = _digest((_SIGNATURE.sub("", url) if _SIGNED.search(url) else url, where))
        self._unused_since = self._cache.visit(identity)
        self._names = self._cache.entries(identity)
        self._identity = identity

    def _version_mark(self) -> str:
        """Once the version is known, this also finds its entries and discards those of others."""
        if self._mark is None and self.size is not None:
            modified = self.modified.timestamp() if self.modified else 0
            if self.strong_e_tag:
                mark = _digest((self.size, self.e_tag))
            elif 0 < modified < time.time() - _MINIMUM_AGE:
                mark = _digest((self.size, self.e_tag, modified))
            else:
                mark = ""
            entries = [each for each in map(_ENTRY.fullmatch, self._names) if each]
            self._spans = sorted((int(e[2]), int(e[3])) for e in entries if e[1] == mark)
            self._mark = mark
            if stale := [each[0] for each in entries if each[1] != mark]:
                self._cache.discard(self._identity, stale)
        return self._mark or ""

    def _look_up(self, at: int, stop: int) -> list[tuple[int, int, bytes | None]]:
        """The range in parts, each with its bytes or None."""
        if not (mark := self._version_mark()) or self.size is None:
            return [(at, stop, None)]
        parts, spans, stop = [], self._spans, min(stop, self.size)
        while at < stop:
            following = bisect_right(spans, (at, self.size))
            if following and spans[following - 1][1] > at:
                first, last = spans[following - 1]
            else:  # Another process may have stored just this range meanwhile.
                first, last = at, min(stop, spans[following][0]) if following < len(spans) else stop
            data = self._cache.read(self._identity, f"{mark}-{first}-{last}")
            end = min(last, stop)
            parts.append((at, end, None if data is None else data[at - first : end - first]))
            at = end
        return parts

    def _store(self, start: int, data: bytes) -> None:
        for at in range(0, len(data), _LARGEST_ENTRY) if (mark := self._version_mark()) else ():
            part = data[at : at + _LARGEST_ENTRY]
            span = (start + at, start + at + len(part))
            name = f"{mark}-{span[0]}-{span[1]}"
            if self._cache.write(self._identity, name, part, self._unused_since):
                insort(self._spans, span)
