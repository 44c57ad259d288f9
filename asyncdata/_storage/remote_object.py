"""Ranges of one remote object, all from the same version of it."""

from __future__ import annotations

import asyncio
from typing import Any

from asyncdata._storage.requests import RangeRefusedError, Requests

_PIECE = 1 << 18  # Of a body. A broken one is taken up again after its last whole piece.
_PIECE_AFTER_FAULT = 1


class RemoteObject:
    def __init__(self, requests: Requests) -> None:
        self.size: int | None = None
        self._requests = requests
        self._version: tuple[Any, ...] | None = None
        self.e_tag: str | None = None
        self._ranged = True
        # For a server that ignores ranges: its one response, and the part of it not yet used.
        self._body: Any = None
        self._unused = memoryview(b"")
        self._body_at = 0
        self._turn = asyncio.Lock()

    async def head(self) -> int:
        key = self._requests.key
        return self._note(await self._requests.send(lambda client: client.head_async(key)))

    def _note(self, meta: Any) -> int:
        version = (meta["size"], meta["e_tag"] or meta["last_modified"])
        if self._version not in (None, version):
            raise self._requests.replaced()
        self._version, self.e_tag, self.size = version, meta["e_tag"], meta["size"]
        return int(meta["size"])

    async def read(self, start: int, stop: int) -> bytes:
        """Less only at the object's end."""
        parts: list[Any] = []
        at, piece = start, _PIECE

        def wanted() -> int:
            return (stop if self.size is None else min(stop, self.size)) - at

        async def in_range(client: Any) -> None:
            nonlocal at, piece
            size, piece = piece, _PIECE_AFTER_FAULT
            while wanted() > 0:
                async for part in (await self._get(client, (at, at + wanted()))).stream(size):
                    parts.append(part)
                    at += len(part)

        async def in_whole(client: Any) -> None:
            nonlocal at
            while wanted() > 0:
                parts.append(await self._next_of_whole(client, at, wanted()))
                at += len(parts[-1])

        if self._ranged:
            try:
                await self._requests.send(in_range, lambda: at)
            except RangeRefusedError:  # The range is past the end, or the server has none.
                self._ranged = at >= await self.head()
        if not self._ranged:
            async with self._turn:
                await self._requests.send(in_whole, lambda: at)
        return b"".join(parts)

    async def _get(self, client: Any, span: tuple[int, int] | None) -> Any:
        options: dict[str, Any] = {"range": span} if span else {}
        if self.e_tag and not self.e_tag.startswith("W/"):
            options["if_match"] = self.e_tag
        response = await client.get_async(self._requests.key, options=options)
        self._note(response.meta)
        return response

    async def _next_of_whole(self, client: Any, at: int, count: int) -> memoryview:
        body, self._body = self._body, None  # So that a failure opens another.
        if body is None or at < self._body_at:
            body = (await self._get(client, None)).stream(_PIECE)
            self._unused, self._body_at = memoryview(b""), 0
        while at >= self._body_at + len(self._unused):
            self._body_at += len(self._unused)
            self._unused = memoryview(await anext(body, b""))
            if not self._unused:
                raise OSError("the response ended early")
        self._body = body
        return self._unused[at - self._body_at :][:count]
