"""What a job stores of an error. A client's errors hold its request, and so its credentials."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any

from asyncdata._base import credentials
from asyncdata._base.errors import Failure
from asyncdata._base.pickling import without_attributes
from asyncdata._jobs.parts.jsonl import as_json
from asyncdata._jobs.parts.values import unwrapped

_HIDDEN = "***"
_DEEPEST = 16  # Below this many levels, an input that JSON cannot hold is not taken apart.
_SHORTEST_SECRET = 8  # Shorter ones are also ordinary words.
_SECRET_NAME = re.compile(r"(?i)(^|[_-])((api)?key|token|secret|password|authorization|cookie)$")
_IN_MESSAGES = (
    re.compile(r"(?<=://)[^/\s:@]*:[^/\s@]+(?=@)"),  # A URL's user and password.
    re.compile(
        r"(?i)(?<=[?&])([\w.-]*(?:key|token|secret|password|sig|signature|credential)=)[^&\s'\"]+"
    ),
    re.compile(r"(?i)\b(bearer )[\w.~+/=-]{8,}"),
)


def known_secrets() -> list[str]:
    """The secrets among storage options and environment variables."""
    named = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    return [*credentials.given.copy(), *named]


def _with_causes(error: BaseException) -> Iterable[BaseException]:
    """An error that the user raises in place of the client's often quotes it."""
    found: dict[int, BaseException] = {}
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in found:
            found[id(each)] = each
            waiting += [each.__cause__, each.__context__]
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return found.values()


def _parts_of_header(value: str) -> Iterator[str]:
    """A message may quote one cookie of several, or a token without its scheme, such as "Bearer"."""
    for word in re.split(r"[\s;,]+", value):
        yield word
        yield word.partition("=")[2].strip('"')


def _secrets_of_request(error: BaseException) -> Iterator[str]:
    for each, name in product(_with_causes(error), ("request", "request_info")):
        with suppress(Exception):  # httpx raises if it has none.
            headers: Mapping[str, str] = getattr(each, name).headers
            for header, value in headers.items():
                if _SECRET_NAME.search(header):
                    yield from _parts_of_header(value)


def _without(secrets: list[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # One may be a part of another.
        if _SHORTEST_SECRET <= len(secret) <= len(text):
            for form in (json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1], secret):
                text = text.replace(form, _HIDDEN)
    return text


def _text_of(make: Any, value: Any) -> str:
    try:
        text: str = make(value)
    except Exception:
        text = f"<a {type(value).__name__} that cannot be shown>"
    return text.encode(errors="backslashreplace").decode()


def _message(error: BaseException, secrets: list[str]) -> str:
    text = _without([*secrets, *_secrets_of_request(error)], _text_of(str, error))
    for pattern in _IN_MESSAGES:
        text = pattern.sub(lambda found: "".join(found.groups()) + _HIDDEN, text)
    return text


def stored_error(error: BaseException) -> Any:
    """What a job's state pickles in place of the error."""
    return without_attributes(error, _message(error, known_secrets()))


def _json_or_repr(value: Any, parents: tuple[int, ...] = ()) -> str:
    """Only the values that JSON cannot hold become their `repr`, so a row keeps its id."""
    with suppress(TypeError, ValueError):
        return as_json(value)
    if id(value) not in parents and len(parents) < _DEEPEST:
        parents = (*parents, id(value))
        with suppress(Exception):  # Unwrapping runs the object's own code.
            plain = unwrapped(value)
            if isinstance(plain, dict):
                pairs = (f"{_key(key)}:{_json_or_repr(x, parents)}" for key, x in plain.items())
                return "{" + ",".join(pairs) + "}"
            if isinstance(plain, list):
                return "[" + ",".join(_json_or_repr(each, parents) for each in plain) + "]"
    return as_json(_text_of(repr, value))


def _key(key: Any) -> str:
    return as_json(_text_of(str.__str__ if isinstance(key, str) else repr, key))


def error_row(failure: Failure, secrets: list[str]) -> dict[str, Any]:
    line = _json_or_repr(failure.input)
    given = json.loads(line)
    if "\\" in line or _without(secrets, line) != line:  # Escapes may hide one from the search.
        given = _hidden_in(given, secrets)
    kind, message = type(failure.error).__name__, _message(failure.error, secrets)
    error = f"{kind}: {message}" if message else kind
    return {"input": given, "error": error, "stage": _text_of(str, failure.stage)}


def _hidden_in(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {_without(secrets, name): _hidden_in(each, secrets) for name, each in value.items()}
    if isinstance(value, list):
        return [_hidden_in(each, secrets) for each in value]
    return _without(secrets, value) if isinstance(value, str) else value
