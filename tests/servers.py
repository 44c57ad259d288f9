"""Servers on loopback: a web server, and a proxy that injects faults before a real store."""

import hashlib
import http.client
import re
import threading
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit


class QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        pass


@contextmanager
def serving(handler, tls=None):
    with QuietServer(("127.0.0.1", 0), handler) as server:
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class WebServer:
    """Serves `files`, by path. `answer(request)` may give `(status, headers, body)` in its place."""

    def __init__(self):
        self.files = {}
        self.ranges = self.e_tags = True
        self.modified = "Thu, 01 Jan 2026 00:00:00 GMT"
        self.answer = lambda request: None
        self.log = []
        self.connections = 0

    def put(self, path, body):
        self.files[f"/{path}"] = body
        return f"{self.url}/{path}"

    def fetched(self):
        """The bytes sent since the last call."""
        log, self.log = self.log, []
        return sum(each.sent for each in log)

    def file(self, request, body):
        headers = {"Last-Modified": self.modified}
        if self.e_tags:
            headers["ETag"] = f'"{hashlib.md5(body).hexdigest()}"'
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        if not (asked and self.ranges):
            return 200, headers, body
        first, last = int(asked[1]), min(int(asked[2]), len(body) - 1)
        if first > last:
            return 416, {"Content-Range": f"bytes */{len(body)}"}, b""
        headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
        return 206, headers, body[first : last + 1]

    def _respond(self, request):
        found = self.answer(request)
        if found is None:
            body = self.files.get(unquote(urlsplit(request.path).path))
            found = (404, {}, b"") if body is None else self.file(request, body)
        status, headers, body = found
        sent = b"" if request.command == "HEAD" else body
        self.log.append(
            SimpleNamespace(
                method=request.command, path=request.path, headers=request.headers, sent=len(sent)
            )
        )
        request.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is None:
                request.close_connection = True
            else:
                request.send_header(name, value)
        request.end_headers()
        request.wfile.write(sent)

    def handler(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def setup(self):
                server.connections += 1
                super().setup()

            def do_GET(self):
                server._respond(self)

            do_HEAD = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        return Handler


class Proxy:
    """`faults` are used up one by one: a status, or ("reset" or "stall", an offset in the object)."""

    def __init__(self, port):
        self.faults = deque()
        self.log = []  # (first offset, bytes sent) of each GET.
        self.refused_key = None
        self.stalled = threading.Event()
        self.released = threading.Event()
        self._port = port

    def handler(self):
        forward = self._forward

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(ConnectionError):
                    forward(self)

            do_HEAD = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        return Handler

    def _refuse(self, request, status):
        body = f"<Error>{request.path} {request.headers['Authorization']}</Error>".encode()
        request.send_response(status)
        request.send_header("Content-Length", len(body))
        request.end_headers()
        request.wfile.write(body)

    def _forward(self, request):
        if self.refused_key and self.refused_key in request.headers.get("Authorization", ""):
            return self._refuse(request, 403)
        if self.faults and isinstance(self.faults[0], int):
            return self._refuse(request, self.faults.popleft())
        upstream = http.client.HTTPConnection("127.0.0.1", self._port)
        upstream.request(request.command, request.path, headers=dict(request.headers))
        response = upstream.getresponse()
        body = response.read()
        upstream.close()
        start = int(
            response.getheader("Content-Range", "bytes 0-").split()[1].partition("-")[0].strip("*/")
            or 0
        )
        fault = self.faults[0] if self.faults else None
        fault = (
            fault if isinstance(fault, tuple) and start <= fault[1] < start + len(body) else None
        )
        if fault:
            body = body[: self.faults.popleft()[1] - start]
        self.log.append((start, len(body)))
        request.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                request.send_header(name, value)
        request.send_header("Connection", "close")
        request.end_headers()
        request.wfile.write(body)
        if fault and fault[0] == "stall":
            self.stalled.set()
            self.released.wait()
