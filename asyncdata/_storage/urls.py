"""Telling URLs from paths, and showing them without their secrets."""

from __future__ import annotations

import os
import re

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://([^/]*)/?(.*)", re.DOTALL)
_HTTP = ("http", "https")
_SCHEMES = ("s3", "s3a", "gs", "az", "azure", "abfs", "abfss", *_HTTP)
_SECRET_PARTS = re.compile(r"(?i)(https?://)(?:[^/\s]*@)?([^?#\s]*)(?:[?#]\S*)?")
_QUERY = re.compile(r"\?\S+=\S*")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def is_http(path: str) -> bool:
    return path.partition("://")[0].lower() in _HTTP


def split_url(url: str) -> tuple[str, str]:
    """The store and the key in it. A key is taken as it is, with no percent-decoding."""
    found = _URL.match(url)
    if found is None or found[1].lower() not in _SCHEMES:
        raise ValueError(
            f"paths: {url.partition('://')[0]}:// is not one of s3, gs, az, http, https"
        )
    return (url, "") if is_http(url) else (f"{found[1].lower()}://{found[2]}", found[3])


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
