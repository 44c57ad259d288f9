"""Why one attempt at a request failed. obstore tells most of that only in its message."""

from __future__ import annotations

import enum
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from asyncdata._base.errors import DataLossError


class Outlook(enum.Enum):
    MAY_PASS = enum.auto()
    UNREACHABLE = enum.auto()  # It may pass if the server has answered before, and is restarting.
    LASTING = enum.auto()


_STATUS = re.compile(r"status code: (\d{3})")
_URL = re.compile(r"Error performing (?:GET|HEAD) (\S+) in ")
_NO_RANGES = re.compile(r"non-partial|Content-Range|Requested \d+\.\.\d+, got")
_PASSING = (408, 429)
NO_LENGTH = "the response has no Content-Length"
# A pattern in the error's details, what it means, and whether it can pass.
_CAUSES = (
    (
        "InvalidCertificate|CERTIFICATE_VERIFY_FAILED",
        "the server's TLS certificate is not trusted, has expired or is for another host. "
        "To trust your own authority, set SSL_CERT_FILE",
        Outlook.LASTING,
    ),
    (
        "InvalidContentType|WRONG_VERSION_NUMBER",
        "the server does not speak TLS: try http://",
        Outlook.LASTING,
    ),
    ("TooManyRedirects", "the server redirects without end", Outlook.LASTING),
    ("Content-Length Header missing", NO_LENGTH, Outlook.LASTING),
    (
        "latest/api/token|computeMetadata|identity/oauth2/token",
        "no credentials were found. For a public bucket, give the option skip_signature=True",
        Outlook.UNREACHABLE,
    ),
    ("ConnectionRefused", "the connection was refused", Outlook.UNREACHABLE),
    ("dns error|gaierror", "the host's name was not found", Outlook.UNREACHABLE),
    ("ConnectionReset", "the connection was reset", Outlook.MAY_PASS),
    ("TimedOut|TimeoutError", "the request timed out", Outlook.MAY_PASS),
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
    outlook: Outlook = Outlook.MAY_PASS
    url: str = ""
    headers: Mapping[str, str] | None = None

    @property
    def denied(self) -> bool:
        return self.status in (401, 403) or (self.status == 400 and "Expired" in self.reason)

    @property
    def lasting(self) -> bool:
        refused = 300 <= self.status < 500 and self.status not in _PASSING
        return refused or self.status == 501 or self.outlook is Outlook.LASTING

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
    """Marked, since this error is not in the data, and another reader may not meet it."""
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
        return Fault(reason, outlook=Outlook.LASTING)
    return without_answer(reason, text)


def without_answer(reason: str, details: str) -> Fault:
    for pattern, cause, outlook in _CAUSES:
        if re.search(pattern, details):
            return Fault(f"{cause} ({reason})", outlook=outlook)
    return Fault(reason)
