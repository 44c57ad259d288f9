"""Servers on loopback: a real S3, and a proxy before it that injects faults."""

import http.client
import threading
from collections import deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class QuietServer(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        pass


@contextmanager
def serving(handler):
    with QuietServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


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
        for header in response.getheaders():
            request.send_header(*header)
        request.end_headers()
        request.wfile.write(body)
        if fault and fault[0] == "stall":
            self.stalled.set()
            self.released.wait()
