"""Serves a folder as an S3 bucket on loopback, with a delay for each request. Prints its port.

python bench/slow_store.py FOLDER SECONDS

The path /_sent gives the bytes of files that it has sent since that was last asked.
"""

import asyncio
import re
import sys
from pathlib import Path


async def main(folder, delay):
    sent = 0

    async def serve(reader, writer):
        nonlocal sent
        while line := await reader.readline():
            headers = (await reader.readuntil(b"\r\n\r\n")).decode()
            path = Path(folder, line.split()[1].decode().rpartition("/")[2])
            if path.name == "_sent":
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 20\r\n\r\n%20d" % sent)
                sent = 0
                continue
            size = path.stat().st_size
            await asyncio.sleep(delay)
            reply, body = f"200 OK\r\nContent-Length: {size}", b""
            if line.startswith(b"GET"):
                first, last = map(int, re.search(r"bytes=(\d+)-(\d+)", headers).groups())
                with path.open("rb") as file:
                    file.seek(first)
                    body = file.read(last + 1 - first)
                reply = f"206 OK\r\nContent-Length: {len(body)}\r\n"
                reply += f"Content-Range: bytes {first}-{first + len(body) - 1}/{size}"
            version = 'ETag: "1"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT'
            writer.write(f"HTTP/1.1 {reply}\r\n{version}\r\n\r\n".encode())
            writer.write(body)
            sent += len(body)
            await writer.drain()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], float(sys.argv[2])))
