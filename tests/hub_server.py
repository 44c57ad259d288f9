"""The Hugging Face Hub's API on loopback, with a second host for large files as it has."""

import hashlib
import json
import re
from contextlib import contextmanager
from urllib.parse import parse_qs, quote, unquote, urlsplit

from servers import WebServer, serving

_ROUTE = re.compile(r"(/api(?:/resolve-cache)?)?/datasets/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?")


class Hub:
    """It has the one dataset `org/name`. Files that end in .parquet are on the second host."""

    def __init__(self):
        self.api, self.cdn = WebServer(), WebServer()
        self.api.answer, self.cdn.answer = self._answer, self._download
        self.commits, self.branches = {}, {}
        self.token = None
        self.page_size = 2
        self.signature = "first"

    def commit(self, files, branch="main"):
        sha = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha

    def _answer(self, request):
        url = urlsplit(request.path)
        api, name, verb, revision, path = _ROUTE.fullmatch(url.path).groups()
        allowed = self.token is None or request.headers["Authorization"] == f"Bearer {self.token}"
        if name == "org/old":
            return 307, {"Location": request.path.replace("org/old", "org/name")}, b""
        if name != "org/name" or not allowed:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        revision, path = unquote(revision or "main"), unquote(path or "")
        if (sha := self.branches.get(revision, revision)) not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if verb == "tree":
            return self._tree(url, self.commits[sha], path)
        if verb != "resolve":
            return 200, {}, json.dumps({"id": name, "sha": sha}).encode()
        if (body := self.commits[sha].get(path)) is None:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        digest = hashlib.sha256(body).hexdigest()
        linked = {"X-Repo-Commit": sha, "X-Linked-ETag": f'"{digest}"', "X-Linked-Size": len(body)}
        if path.endswith(".parquet"):
            target = f"{self.cdn.put(digest, body)}?Signature={self.signature}"
            return 302, {**linked, "Location": target}, b""
        if not api:
            target = (
                f"/api/resolve-cache/datasets/{name}/resolve/{sha}/{quote(path, safe='')}?etag=1"
            )
            return 307, {**linked, "Location": target}, b""
        status, headers, body = self.api.file(request, body)
        return status, {**headers, "X-Repo-Commit": sha}, body

    def _tree(self, url, files, folder):
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        recursive = query.get("recursive", "").lower() == "true"
        prefix, entries = f"{folder}/" if folder else "", {}
        for path in filter(lambda path: path.startswith(prefix), files):
            parts = path[len(prefix) :].split("/")
            for depth in range(1, len(parts) + 1 if recursive else 2):
                name, body = prefix + "/".join(parts[:depth]), files[path] * (depth == len(parts))
                kind = "file" if depth == len(parts) else "directory"
                oid = hashlib.sha1(body).hexdigest()
                entries[name] = {"type": kind, "path": name, "size": len(body), "oid": oid}
        if not entries:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        start = int(query.get("cursor", 0))
        stop, headers = start + self.page_size, {}
        if stop < len(entries):
            following = f"{self.api.url}{url.path}?recursive={query.get('recursive')}&cursor={stop}"
            headers["Link"] = f'<{following}>; rel="next"'
        return 200, headers, json.dumps(list(entries.values())[start:stop]).encode()

    def _download(self, request):
        if not request.path.endswith(f"Signature={self.signature}"):
            return 403, {}, b"Request has expired"


@contextmanager
def running_hub(monkeypatch, home):
    hub = Hub()
    with serving(hub.api.handler()) as hub.api.url, serving(hub.cdn.handler()) as hub.cdn.url:
        for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", hub.api.url)
        monkeypatch.setenv("HF_HOME", str(home))
        yield hub
