"""An output folder in S3, GCS or Azure."""

from __future__ import annotations

import os
import re
import tempfile
import zlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar

from asyncdata._base.extras import require
from asyncdata._storage.faults import Fault
from asyncdata._storage.output_folder.base import BLOCK, OutputFolder
from asyncdata._storage.requests import OffLoop, Remote, Requests
from asyncdata._storage.stores import Storage

T = TypeVar("T")

_CHUNK = 5 << 20  # S3 takes no smaller part of a multipart upload.
_MOST_CHUNKS = 9_000  # S3 takes 10,000.
_CHUNKS_AT_ONCE = 4
_LARGEST_COPY = 5 << 30  # What S3 copies in one request.
_READ_TIMEOUT = "60s"  # It also runs while a request's body is sent.
_NO_BUCKET = re.compile("NoSuchBucket|ContainerNotFound")
_NOT_IMPLEMENTED = re.compile(r"(?i)status code: 501|not ?(yet )?(implemented|supported)")


class RemoteFolder(OutputFolder):
    def __init__(self, url: str, storage: Storage, off_loop: OffLoop) -> None:
        options = storage.options
        client = {"read_timeout": _READ_TIMEOUT, **options.get("client_options", {})}
        self._remote = Remote(Storage({**options, "client_options": client}), off_loop)
        self._obeys_conditions = False
        self.location = url.rstrip("/")

    def _requests(self, name: str) -> Requests:
        return Requests(self.path(name), self._remote)

    async def _send(self, name: str, request: Callable[[Any, str], Awaitable[T]]) -> T:
        return await self._requests(name).send(request)

    async def make(self) -> None:
        pass

    async def names(self, subfolder: str = "") -> dict[str, int]:
        async def list_files(client: Any, key: str) -> dict[str, int]:
            folder = key.strip("/")
            listed = await client.list_with_delimiter_async(folder or None)
            return {
                each["path"].rpartition("/")[2]: each["size"]
                for each in listed["objects"]
                if each["path"] != folder  # The folder's own marker.
            }

        return await self._send(subfolder, list_files)

    async def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return await self._send(name, _get)
        return None

    async def create(self, name: str, data: bytes) -> bool:
        async def attempt(client: Any, key: str) -> bool:
            if await self._put_if_absent(data, client, key):
                return True
            try:  # An earlier attempt may have arrived, with its answer lost.
                return await _get(client, key) == data
            except FileNotFoundError:  # S3 also refuses while another put is under way.
                raise Fault("another request is writing the same object") from None

        created = await self._send(name, attempt)
        if created and not self._obeys_conditions:  # Some stores ignore the condition.
            if await self._send(name, partial(self._put_if_absent, data)):
                raise self._unconditional()
            self._obeys_conditions = True
        return created

    async def _put_if_absent(self, data: bytes, client: Any, key: str) -> bool:
        exceptions = require("obstore.exceptions", "cloud")
        try:
            await client.put_async(key, data, mode="create", use_multipart=False)
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            return False
        except Exception as error:
            if not isinstance(error, NotImplementedError) and not _NOT_IMPLEMENTED.search(
                str(error)
            ):
                raise
        else:
            return True
        raise self._unconditional()  # Out here, so that the store's message is not chained to it.

    def _unconditional(self) -> ConnectionError:
        return ConnectionError(
            f"{self.location}: the store cannot write an object only if it is absent (a "
            "conditional put), which keeps two writers apart. Write to another store or a local "
            "folder"
        )

    async def replace(self, name: str, data: bytes) -> None:
        await self._send(name, lambda client, key: client.put_async(key, data, use_multipart=False))

    async def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            await self._send(name, lambda client, key: client.delete_async(key))

    def draft(self, name: str) -> BinaryIO:
        return tempfile.TemporaryFile()

    async def store(self, name: str, file: BinaryIO) -> None:
        off_loop = self._remote.off_loop

        async def upload(client: Any, key: str) -> None:
            size = await off_loop(partial(_rewind, file))
            # obstore reads the file on its own threads.
            await _upload(client, key, file, size)

        try:
            await off_loop(file.flush)  # A full disk is no reason to try the request again.
            await self._send(name, upload)
        finally:
            with suppress(OSError):
                file.close()

    async def move(self, source: str, target: str) -> None:
        target_key = self._requests(target).key

        async def copy(client: Any, key: str) -> int:
            size = await _size(client, key)
            if size > _LARGEST_COPY:
                stream = (await client.get_async(key)).stream(_CHUNK)
                await _upload(client, target_key, stream, size)
            else:
                await client.copy_async(key, target_key)
            return size

        async def check(client: Any, key: str) -> None:
            if await _size(client, key) != size:  # Azure may answer before its copy is complete.
                raise Fault("the copy is not complete")

        try:
            size = await self._send(source, copy)
        except FileNotFoundError:
            with suppress(FileNotFoundError):
                await self._send(target, _size)
                return
            raise
        await self._send(target, check)
        await self.remove(source)

    async def checksum(self, name: str) -> str:
        async def read_all(client: Any, key: str) -> str:
            crc = 0
            async for block in (await client.get_async(key)).stream(BLOCK):
                crc = await self._remote.off_loop(partial(zlib.crc32, block, crc))
            return f"{crc:08x}"

        return await self._send(name, read_all)

    async def lock(self, name: str) -> AbstractContextManager[object] | None:
        return nullcontext()


async def _get(client: Any, key: str) -> bytes:
    return bytes(await (await client.get_async(key)).bytes_async())


async def _size(client: Any, key: str) -> int:
    return int((await client.head_async(key))["size"])


def _rewind(file: BinaryIO) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


async def _upload(client: Any, key: str, source: Any, size: int) -> None:
    chunk = max(_CHUNK, size // _MOST_CHUNKS)
    try:
        await client.put_async(
            key,
            source,
            use_multipart=size > chunk,
            chunk_size=chunk,
            max_concurrency=_CHUNKS_AT_ONCE,
        )
    except FileNotFoundError as error:
        if size <= chunk or _NO_BUCKET.search(str(error)):
            raise
        # After a lost answer, obstore aborts an upload that has ended, and reports only that 404.
        raise Fault("the store no longer knows the multipart upload") from None
