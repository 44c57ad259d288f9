"""Single HTTP requests whose headers we need, which obstore does not show. They block."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

_USER = re.compile(r"(?<=://)[^/]*@")
_LARGEST_BODY = 1 << 26


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]  # By names in lower case.
    body: bytes


def request(
    method: str, url: str, headers: Mapping[str, Any], timeout: float, body: bool = False
) -> Response:
    """It follows no redirect, so the headers go to this host alone. No answer is an `OSError`."""
    import http.client
    import urllib.request as web

    opener = web.OpenerDirector()
    for handler in (web.ProxyHandler, web.HTTPHandler, web.UnknownHandler):
        opener.add_handler(handler())
    if url.lower().startswith("https"):  # Making this handler loads the system's certificates.
        opener.add_handler(web.HTTPSHandler())
    try:
        asked = web.Request(_USER.sub("", url, 1), headers=dict(headers), method=method)
        with opener.open(asked, timeout=timeout) as answer:
            found = {name.lower(): value for name, value in answer.headers.items()}
            return Response(answer.status, found, answer.read(_LARGEST_BODY) if body else b"")
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(f"{type(error).__name__} in an HTTP request") from None
