"""What the errors of HTTP clients say: httpx's, aiohttp's, the openai client's and their like."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from typing import Any

LONGEST_WAIT = 600.0


def _found(error: BaseException, *paths: str) -> Iterator[Any]:
    for path in paths:
        value: Any = error
        try:
            for name in path.split("."):
                value = getattr(value, name)
        except Exception:  # A property may raise anything, as httpx's do when they are not set.
            continue
        yield value


def is_too_many_requests(error: BaseException) -> bool:
    statuses = _found(error, "status", "status_code", "response.status_code")
    return any(isinstance(status, int) and status == 429 for status in statuses)


def retry_after(error: BaseException) -> float | None:
    """The seconds that the response asks us to wait, up to ten minutes."""
    for headers in _found(error, "response.headers", "headers"):
        try:
            told = {str(name).lower(): str(value) for name, value in headers.items()}
        except Exception:
            continue
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
            with suppress(KeyError, ValueError):
                if (seconds := float(told[name]) * unit) >= 0:
                    return min(seconds, LONGEST_WAIT)
        with suppress(KeyError, ValueError, OverflowError):
            return min(max(0.0, _timestamp(told["retry-after"]) - _server_time(told)), LONGEST_WAIT)
    return None


def _server_time(headers: dict[str, str]) -> float:
    """By its own clock where it says, since ours may differ."""
    try:
        return _timestamp(headers["date"])
    except (KeyError, ValueError, OverflowError):
        return time.time()


def _timestamp(date: str) -> float:
    from email.utils import parsedate_to_datetime

    parsed = parsedate_to_datetime(date)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
