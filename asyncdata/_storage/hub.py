"""The Hugging Face Hub's API: commits, listings, and where a file's bytes are. Its calls block."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from asyncdata._storage import plain_http
from asyncdata._storage.faults import Fault, Recovery, without_answer
from asyncdata._storage.stores import Store, store_at
from asyncdata._storage.urls import split_url

_COMMIT = re.compile(r"[0-9a-f]{40}")
_NEXT_PAGE = re.compile(r'<([^>]*)>\s*;\s*rel="?next')
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_TIMEOUT = 10.0


def is_pinned(base: str) -> bool:
    return _COMMIT.fullmatch(base.rpartition("@")[2]) is not None


def _saved_token() -> str:
    if os.environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").upper() in ("1", "ON", "YES", "TRUE"):
        return ""
    if token := os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN"):
        return token
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", f"{cache}/huggingface")
    path = Path(os.path.expandvars(os.environ.get("HF_TOKEN_PATH", f"{home}/token"))).expanduser()
    return path.read_text() if path.is_file() else ""


class Repository:
    """A dataset at one revision. `base` is as `split_url` gives it."""

    def __init__(self, base: str, options: Mapping[str, Any]) -> None:
        self._name, _, self._revision = base.removeprefix("hf://").rpartition("@")
        self._options = dict(options)
        endpoint = self._options.pop("endpoint", None) or os.environ.get("HF_ENDPOINT")
        self._endpoint = (endpoint or "https://huggingface.co").rstrip("/")
        token = self._options.pop("token", None)
        self._token = (_saved_token() if token in (None, True) else token or "").strip()

    def _headers(self, url: str) -> dict[str, str]:
        ours = urlsplit(url)[:2] == urlsplit(self._endpoint)[:2]
        return {"Authorization": f"Bearer {self._token}"} if ours and self._token else {}

    def _ask(self, method: str, url: str) -> tuple[str, plain_http.Response]:
        """Follows redirects, and gives the last URL too. A HEAD stops where it would leave the Hub."""
        for _ in range(_MOST_REDIRECTS):
            headers = {"User-Agent": "asyncdata", **self._headers(url)}
            try:
                response = plain_http.request(method, url, headers, _TIMEOUT, body=True)
            except OSError as error:
                raise without_answer(f"{self._endpoint}: {error}", repr(error)) from None
            if response.status == 200:
                return url, response
            if response.status not in _REDIRECTS or "location" not in response.headers:
                raise self._refusal(response)
            url = urljoin(url, response.headers["location"])
            if method == "HEAD" and urlsplit(url)[:2] != urlsplit(self._endpoint)[:2]:
                return url, response
        raise Fault("the Hub redirects without end", recovery=Recovery.NEVER)

    def _refusal(self, response: plain_http.Response) -> Fault:
        said = [response.headers.get(f"x-error-{part}", "") for part in ("code", "message")]
        reason = f"the Hub answered {response.status} {' '.join(said)}".strip()
        if response.status in (401, 403):
            remedy = "the token must give access" if self._token else "set HF_TOKEN or log in"
            reason += f". Check the name. If the dataset is private or gated, {remedy}"
        reason = reason.replace(self._token, "***") if self._token else reason
        return Fault(reason, response.status, headers=response.headers)

    def commit(self) -> str:
        url = f"{self._endpoint}/api/{self._name}/revision/{self._revision}?expand=sha"
        try:
            return str(json.loads(self._ask("GET", url)[1].body)["sha"])
        except (ValueError, LookupError, TypeError):
            raise Fault(f"{self._endpoint} did not answer with a commit") from None

    def first_page(self, folder: str, recursive: bool) -> str:
        path = f"/{quote(folder, safe='')}" if folder else ""
        query = f"recursive={recursive}&expand=false".lower()
        return f"{self._endpoint}/api/{self._name}/tree/{self._revision}{path}?{query}"

    def page(self, url: str) -> tuple[list[tuple[str, int | None, str]], str | None]:
        """Each entry's path, size (None for a folder) and hash; and the next page's URL."""
        url, response = self._ask("GET", url)
        try:
            entries = [
                (each["path"], each["size"] if each["type"] == "file" else None, each["oid"])
                for each in json.loads(response.body)
            ]
        except (ValueError, LookupError, TypeError):
            raise Fault(f"{self._endpoint} did not answer with a listing") from None
        following = _NEXT_PAGE.search(response.headers.get("link", ""))
        return entries, following and urljoin(url, following[1])

    def locate(self, path: str) -> tuple[Store, str]:
        """The server that has the file, and its key there. A link to another host expires."""
        asked = f"{self._endpoint}/{self._name}/resolve/{self._revision}/{quote(path)}"
        url, _ = self._ask("HEAD", asked)
        client = dict(self._options.get("client_options", {}))
        client["default_headers"] = {**client.get("default_headers", {}), **self._headers(url)}
        base, key = split_url(url)
        return store_at(base, {**self._options, "client_options": client}), key
