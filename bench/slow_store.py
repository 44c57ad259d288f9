"""Serves a folder as an S3 bucket on loopback, with a delay for each request. Prints its port.

python bench/slow_store.py FOLDER SECONDS
"""

import asyncio
import re
import sys
from pathlib import Path


async def main(folder, delay):
    async def serve(reader, writer):
        while line := await reader.readline():
            headers = (await reader.readuntil(b"\r\n\r\n")).decode()
            path = Path(folder, line.split()[1].decode().rpartition("/")[2])
            size = path.stat().st_size
            first, last = map(int, re.search(r"bytes=(\d+)-(\d+)", headers).groups())
            await asyncio.sleep(delay)
            with path.open("rb") as file:
                file.seek(first)
                body = file.read(last + 1 - first)
            writer.write(
                f'HTTP/1.1 206 OK\r\nETag: "1"\r\nContent-Length: {len(body)}\r\n'
                "Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n"
                f"Content-Range: bytes {first}-{first + len(body) - 1}/{size}\r\n\r\n".encode()
            )
            writer.write(body)
            await writer.drain()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], float(sys.argv[2])))
