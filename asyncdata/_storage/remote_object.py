"""Ranges of one remote object, all from the same version of it."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import IO, Any

from asyncdata._storage.requests import TRANSCODED, BusyError, RangeRefusedError, Requests

_PIECE = 1 << 18  # A body is streamed in pieces, and a broken one resumes after its last.
_PIECE_AFTER_FAULT = 1


class RemoteObject:
    def __init__(self, requests: Requests) -> None:
        self.size: int | None = None
        self.e_tag: str | None = None
        self.modified: datetime | None = None
        self.random_access = False  # Whether reads may go backwards.
        self._requests = requests
        self._version: tuple[Any, ...] | None = None
        self._ranged = True
        # For a server that ignores ranges: its one response, and the part of it not yet used.
        self._body: Any = None
        self._unused = memoryview(b"")
        self._body_at = 0
        self._body_lock = asyncio.Lock()
        self._copy: IO[bytes] | None = None  # With `random_access`: the body so far.
        self._copied = 0

    @property
    def strong_e_tag(self) -> str | None:
        """A weak ETag, which starts with `W/`, does not promise the same bytes."""
        return self.e_tag if self.e_tag and not self.e_tag.startswith("W/") else None

    async def head(self) -> int:
        """The size."""
        requests = self._requests
        if self.size is None and not requests.over_http:
            self.set_version(await requests.send(lambda client, key: client.head_async(key)))
        if self.size is None:  # A URL signed for GET refuses HEAD, and so do some servers.
            try:
                meta = await requests.send(lambda client, key: client.head_async(key), once=True)
                if meta["size"]:
                    self.set_version(meta)
            except BusyError:
                raise
            except OSError:
                pass
        if self.size is None:
            with suppress(RangeRefusedError):
                await requests.send(self._get_first_byte)
        if self.size is None:
            self._ranged = False
            await requests.send(self._get_whole)
        assert self.size is not None
        return self.size

    def set_version(self, meta: Any) -> None:
        version = (meta["size"], meta["e_tag"] or meta["last_modified"])
        if self._version not in (None, version):
            raise self._requests.replaced()
        self._version, self.e_tag, self.size = version, meta["e_tag"], meta["size"]
        self.modified = meta["last_modified"]

    async def read(self, start: int, stop: int) -> bytes:
        """Less only at the object's end."""
        parts: list[Any] = []
        at, piece = start, _PIECE

        def wanted() -> int:
            return (stop if self.size is None else min(stop, self.size)) - at

        async def in_range(client: Any, key: str) -> None:
            nonlocal at, piece
            size, piece = piece, _PIECE_AFTER_FAULT
            if wanted() > 0:
                async for part in (await self._get(client, key, (at, at + wanted()))).stream(size):
                    parts.append(part)
                    at += len(part)
            if wanted() > 0:
                raise OSError("the response ended early")

        async def in_whole(client: Any, key: str) -> None:
            nonlocal at
            while wanted() > 0:
                parts.append(await self._next_of_whole(client, key, at, wanted()))
                at += len(parts[-1])

        if self._ranged:
            with suppress(RangeRefusedError):  # The range is past the end, or the server has none.
                await self._requests.send(in_range, lambda: at)
            if wanted() > 0 and at < await self.head():
                if self._requests.base.startswith("gs"):
                    raise ConnectionError(f"{self._requests.name}: {TRANSCODED}")
                self._ranged = False
        if not self._ranged:
            async with self._body_lock:
                await self._requests.send(in_whole, lambda: at)
        return b"".join(parts)

    async def _get(self, client: Any, key: str, span: tuple[int, int] | None) -> Any:
        options: dict[str, Any] = {"range": span} if span else {}
        if e_tag := self.strong_e_tag:
            options["if_match"] = e_tag
        response = await client.get_async(key, options=options)
        self.set_version(response.meta)
        return response

    async def _get_first_byte(self, client: Any, key: str) -> None:
        await (await self._get(client, key, (0, 1))).bytes_async()  # This frees the connection.

    async def _get_whole(self, client: Any, key: str) -> None:
        self._body = (await self._get(client, key, None)).stream(_PIECE)
        self._unused, self._body_at = memoryview(b""), 0

    async def _next_of_whole(self, client: Any, key: str, at: int, count: int) -> Any:
        off_loop = self._requests.remote.off_loop
        if at < self._copied:
            return await off_loop(lambda: self._read_copy(at, count))
        if self.random_access and self._copy is None and (self._body_at or self._unused):
            self._body = None  # The copy has to start at the beginning.
        self.random_access = self.random_access or at < self._body_at
        if self._body is None or at < self._body_at:
            await self._get_whole(client, key)
        body, self._body = self._body, None  # So that a failure opens another.
        while at >= self._body_at + len(self._unused):
            self._body_at += len(self._unused)
            self._unused = memoryview(await anext(body, b""))
            if not self._unused:
                raise OSError("the response ended early")
            if self.random_access:
                await off_loop(self._extend_copy)
        self._body = body
        return self._unused[at - self._body_at :][:count]

    def _extend_copy(self) -> None:
        import tempfile

        try:
            self._copy = self._copy or tempfile.TemporaryFile()  # noqa: SIM115
            self._copy.seek(self._body_at)
            self._copy.write(self._unused)
            self._copy.flush()
        except OSError as error:
            raise ConnectionError(
                f"{self._requests.name}: the server has no ranges, and a copy of the file cannot be "
                f"kept in {tempfile.gettempdir()}: {error}"
            ) from None
        self._copied = max(self._copied, self._body_at + len(self._unused))

    def _read_copy(self, at: int, count: int) -> bytes:
        assert self._copy is not None
        self._copy.seek(at)
        return self._copy.read(min(count, self._copied - at))

    def close(self) -> None:
        if self._copy is not None:
            with suppress(OSError):
                self._copy.close()
