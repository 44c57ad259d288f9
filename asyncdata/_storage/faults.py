"""Why one attempt at a request failed. obstore tells most of that only in its message."""

from __future__ import annotations

import enum
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from asyncdata._base.errors import DataLossError


class Recovery(enum.Enum):
    """Whether trying again can help."""

    POSSIBLE = enum.auto()
    IF_REACHED_BEFORE = enum.auto()  # A server that has answered before may be restarting.
    NEVER = enum.auto()


_STATUS = re.compile(r"status code: (\d{3})")
_URL = re.compile(r"Error performing (?:GET|HEAD) (\S+) in ")
_NO_RANGES = re.compile(r"non-partial|Content-Range|Requested \d+\.\.\d+, got")
_TRANSIENT = (408, 429)
NO_LENGTH = "the response has no Content-Length"
# A pattern in the error's details, what it means, and whether trying again can help.
_CAUSES = (
    (
        "InvalidCertificate|CERTIFICATE_VERIFY_FAILED",
        "the server's TLS certificate is not trusted, has expired or is for another host. "
        "To trust your own authority, set SSL_CERT_FILE",
        Recovery.NEVER,
    ),
    (
        "InvalidContentType|WRONG_VERSION_NUMBER",
        "the server does not speak TLS: try http://",
        Recovery.NEVER,
    ),
    ("TooManyRedirects", "the server redirects without end", Recovery.NEVER),
    ("Content-Length Header missing", NO_LENGTH, Recovery.NEVER),
    (
        "latest/api/token|computeMetadata|identity/oauth2/token",
        "no credentials were found. For a public bucket, give the option skip_signature=True",
        Recovery.IF_REACHED_BEFORE,
    ),
    ("ConnectionRefused", "the connection was refused", Recovery.IF_REACHED_BEFORE),
    ("dns error|gaierror", "the host's name was not found", Recovery.IF_REACHED_BEFORE),
    ("ConnectionReset", "the connection was reset", Recovery.POSSIBLE),
    ("TimedOut|TimeoutError", "the request timed out", Recovery.POSSIBLE),
)
_STATUS_OF = {
    "FileNotFoundError": 404,
    "PreconditionError": 412,
    "NotSupportedError": 416,
    "PermissionDeniedError": 403,
    "UnauthenticatedError": 401,
}


@dataclass
class Fault(Exception):  # noqa: N818
    """`reason` may hold secrets. `headers` is None until the response's own are known."""

    reason: str
    status: int = 0
    recovery: Recovery = Recovery.POSSIBLE
    url: str = ""
    headers: Mapping[str, str] | None = None

    @property
    def denied(self) -> bool:
        return self.status in (401, 403) or (self.status == 400 and "Expired" in self.reason)

    @property
    def permanent(self) -> bool:
        refused = 300 <= self.status < 500 and self.status not in _TRANSIENT
        return refused or self.status == 501 or self.recovery is Recovery.NEVER

    @property
    def retry_after(self) -> float:
        """The seconds that the server asked us to wait, or 0."""
        from email.utils import parsedate_to_datetime

        told = (self.headers or {}).get("retry-after", "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]*)?", told):
            return float(told)
        with suppress(ValueError, OverflowError):
            return max(0.0, parsedate_to_datetime(told).timestamp() - time.time())
        return 0.0


def file_changed(message: str) -> DataLossError:
    """It is marked for `is_storage_error`: the data is not at fault, and another reader may succeed."""
    error = DataLossError(message)
    vars(error)["file_changed"] = True
    return error


def fault_in(error: Exception) -> Fault | None:
    """None if the error is not about a request."""
    if isinstance(error, Fault):
        return error
    if type(error) not in (FileNotFoundError, OSError) and not any(
        kind.__name__ == "BaseError" for kind in type(error).__mro__
    ):
        return None
    name, text = type(error).__name__, str(error)
    reason = text.partition("\n\nDebug source")[0]
    url = found[1] if (found := _URL.search(reason)) else ""
    if found := _STATUS.search(reason):
        return Fault(reason, int(found[1]), url=url)
    if "redirect without LOCATION" in reason:
        return Fault(reason, 301, url=url)
    if name in _STATUS_OF or _NO_RANGES.search(reason):
        return Fault(reason, _STATUS_OF.get(name, 416))
    if name == "InvalidPathError":
        return Fault(reason, recovery=Recovery.NEVER)
    return without_answer(reason, text)


def without_answer(reason: str, details: str) -> Fault:
    for pattern, cause, recovery in _CAUSES:
        if re.search(pattern, details):
            return Fault(f"{cause} ({reason})", recovery=recovery)
    return Fault(reason)
