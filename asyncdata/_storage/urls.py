"""Telling URLs from paths, and showing them without their secrets."""

from __future__ import annotations

import os
import re
from urllib.parse import quote, unquote

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://([^/]*)/?(.*)", re.DOTALL)
_HTTP = ("http", "https")
_SCHEMES = ("s3", "s3a", "gs", "az", "azure", "abfs", "abfss", "hf", *_HTTP)
_HUB = re.compile(
    r"(?is)hf://(datasets/[\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?"
)
_PLAIN_SEGMENT = re.compile(r"(?!\.\.?$)[^/\\\x00-\x1f\x7f-\x9f\ufffd]+")
_UNQUOTED = "!$&'()*+,;=:@[]^|"  # What obstore leaves as it is in an HTTP path.
_SECRET_PARTS = re.compile(r"(?i)(https?://)(?:[^/\s]*@)?([^?#\s]*)(?:[?#]\S*)?")
_QUERY = re.compile(r"\?\S+=\S*")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def is_http(path: str) -> bool:
    return path.partition("://")[0].lower() in _HTTP


def is_hub(path: str) -> bool:
    return path[:5].lower() == "hf://"


def can_be_listed(path: str) -> bool:
    return is_url(path) and not is_http(path)


def split_url(url: str) -> tuple[str, str]:
    """The store, which has one client, and the key in it. Only an HTTP URL is percent-decoded."""
    found = _URL.match(url)
    if found is None or (scheme := found[1].lower()) not in _SCHEMES:
        raise ValueError(
            f"paths: {url.partition('://')[0]}:// is not one of s3, gs, az, hf, http, https"
        )
    if scheme == "hf":
        if (found := _HUB.fullmatch(url)) is None:
            raise ValueError(f"paths: {url!r} is not like hf://datasets/ORG/NAME[@REVISION]/GLOB")
        return f"hf://{found[1]}@{quote(unquote(found[2] or 'main'), safe='')}", found[3] or ""
    if scheme not in _HTTP:
        return f"{scheme}://{found[2]}", found[3]
    if "?" in url or "#" in url or not all(map(_survives_as_key, found[3].split("/"))):
        return url, ""  # obstore sends such a URL unchanged only as the base of its own client.
    return f"{scheme}://{found[2]}", unquote(found[3])


def _survives_as_key(segment: str) -> bool:
    plain = unquote(segment)
    unchanged = "%" not in segment or quote(plain, safe=_UNQUOTED) == segment
    return unchanged and _PLAIN_SEGMENT.fullmatch(plain) is not None


def without_revision(url: str) -> str:
    found = _HUB.fullmatch(url)
    return url if found is None else f"hf://{found[1]}/{found[3] or ''}"


def shown(path: str) -> str:
    """Without a URL's password and query, which may hold a signature."""
    return without_url_secrets(path.replace(" ", "%20")) if is_http(path) else path


def without_url_secrets(text: str) -> str:
    return _QUERY.sub("", _SECRET_PARTS.sub(r"\1\2", text))


def name_of(path: str) -> str:
    return os.path.basename(shown(path))


def joined(folder: str, *names: str) -> str:
    base, mark, query = folder.partition("?") if is_http(folder) else (folder, "", "")
    return "/".join((base.rstrip("/"), *names)) + mark + query
