"""A loopback server with OpenAI's embeddings and chat endpoints, which limits calls and tokens.

    with serving_limited(Service(calls=100, tokens=20_000, per=1)) as url: ...  # Ends in /v1.

A word of the input is a token, and so is a word of a chat's answer.
"""

import argparse
import json
import math
import random
import threading
import time
import zlib
from collections import Counter, deque
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Bucket:
    """Refills evenly, and holds `burst` seconds' worth. A larger request needs a full one."""

    def __init__(self, amount, per, burst):
        self.rate = amount / per
        self.level = self.size = self.rate * burst
        self.at = None

    def wait(self, cost, now):
        if self.at is not None:
            self.level = min(self.size, self.level + (now - self.at) * self.rate)
        self.at = now
        return max(0.0, (min(cost, self.size) - self.level) / self.rate)

    def take(self, cost, now):
        self.level -= cost


class Window:
    """Allows `amount` in any `per` seconds."""

    def __init__(self, amount, per, burst):
        self.amount, self.per = amount, per
        self.taken, self.total = deque(), 0

    def wait(self, cost, now):
        while self.taken and self.taken[0][0] + self.per <= now:
            self.total -= self.taken.popleft()[1]
        over, wait = self.total + cost - self.amount, 0.0
        for at, each in self.taken:
            if over <= 0:
                break
            over, wait = over - each, at + self.per - now
        return wait

    def take(self, cost, now):
        self.taken.append((now, cost))
        self.total += cost


class Service:
    """The limits and the counts, with no socket and no clock, so that it also runs in virtual time.

    `retry_after` is a header's value, None for no header, or "exact" for the true wait, also as
    `retry-after-ms`. `fault(text)` may give a status to fail with. It answers the `refuses_first`
    first calls with a 429, whatever its limits.
    """

    def __init__(
        self, calls=None, tokens=None, *, per=60.0, burst=1.0, kind=Bucket,
        latency=0.0, retry_after="1", refuses_first=0, fault=lambda text: None,
    ):  # fmt: skip
        self.limits = [each and kind(each, per, burst) for each in (calls, tokens)]
        self.retry_after, self.refuses_first, self.fault = retry_after, refuses_first, fault
        self.accepted = []  # The time and the tokens of each call.
        self.refused = 0
        self.answered = Counter()  # By input text.
        self.lock = threading.Lock()
        self._latency, self._random = latency, random.Random(0)

    def latency(self):
        """Log-normal, with the given mean."""
        return self._latency * self._random.lognormvariate(-0.125, 0.5)

    def admit(self, tokens, now):
        """None, or the headers of a 429."""
        with self.lock:
            costs = [pair for pair in zip(self.limits, (1, tokens), strict=True) if pair[0]]
            wait = max((limit.wait(cost, now) for limit, cost in costs), default=0.0)
            if wait <= 1e-9 and self.refused >= self.refuses_first:
                for limit, cost in costs:
                    limit.take(cost, now)
                self.accepted.append((now, tokens))
                return None
            self.refused += 1
        if self.retry_after == "exact":
            return {"Retry-After": math.ceil(wait), "retry-after-ms": math.ceil(wait * 1000)}
        return {} if self.retry_after is None else {"Retry-After": self.retry_after}


def embedding_of(text):
    return [zlib.crc32(f"{at} {text}".encode()) % 1024 / 1024 for at in range(4)]


def answer_to(text):
    return " ".join(reversed(text.split()[:8]))


def _embeddings(request):
    texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
    tokens = sum(len(text.split()) for text in texts)
    data = [
        {"object": "embedding", "index": at, "embedding": embedding_of(text)}
        for at, text in enumerate(texts)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return texts, {"object": "list", "data": data, "usage": usage}


def _chat(request):
    text = request["messages"][-1]["content"]
    asked = sum(len(message["content"].split()) for message in request["messages"])
    message = {"role": "assistant", "content": answer_to(text)}
    given = len(message["content"].split())
    return [text], {
        "id": "chatcmpl-0",
        "object": "chat.completion",
        "created": 0,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": asked,
            "completion_tokens": given,
            "total_tokens": asked + given,
        },
    }


ENDPOINTS = {"/v1/embeddings": _embeddings, "/v1/chat/completions": _chat}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        service, length = self.server.service, int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:  # The client was killed.
            self.close_connection = True
            return None
        if self.path not in ENDPOINTS:
            return self._fail(404, "no such endpoint")
        request = json.loads(body)
        texts, answer = ENDPOINTS[self.path](request)
        if status := next(filter(None, map(service.fault, texts)), None):
            return self._fail(status, "the request failed")
        headers = service.admit(answer["usage"]["total_tokens"], time.monotonic())
        if headers is not None:
            return self._fail(429, "rate limit reached", headers)
        with service.lock:
            service.answered.update(texts)
        time.sleep(service.latency())
        return self._send(200, {**answer, "model": request.get("model")}, {})

    def _fail(self, status, message, headers=None):
        code = "rate_limit_exceeded" if status == 429 else None
        self._send(status, {"error": {"message": message, "code": code}}, headers or {})

    def _send(self, status, answer, headers):
        body = json.dumps(answer).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(body), **headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def finish(self):
        with suppress(ConnectionError):
            super().finish()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def serving_limited(service, port=0):
    with Server(("127.0.0.1", port), Handler) as server:
        server.service = service
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
            thread.join()


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    service = Service(
        12_000, 1_000_000, latency=0.1, fault=lambda _: 400 * (random.random() < 0.01)
    )
    with serving_limited(service, 8000) as url, suppress(KeyboardInterrupt):
        print(f"Serving {url}. One request in a hundred fails.")
        threading.Event().wait()
