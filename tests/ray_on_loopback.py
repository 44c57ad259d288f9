"""Keeps Ray on loopback. By default it asks outside and metadata addresses, and reports usage."""

import os
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock


class Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def loopback_only():
    """Enter it before Ray is first imported."""
    with tempfile.TemporaryDirectory() as home, HTTPServer(("127.0.0.1", 0), Sink) as sink:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        settings = {
            "HOME": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{sink.server_port}/",
        }
        try:
            with mock.patch.dict(os.environ, settings):
                yield
        finally:
            sink.shutdown()
