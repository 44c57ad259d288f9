"""A commit record: all that a job has written so far, and the state from which it goes on."""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from asyncdata._base.errors import DataLossError
from asyncdata._stored.state import StateDict
from asyncdata._stored.versions import newer_version_error

FORMAT = "asyncdata job"
VERSION = 1


class StagedPart(NamedTuple):
    """A part that is committed, and may still have to be moved to its name."""

    staged: str
    name: str
    size: int
    checksum: str
    is_errors: bool


@dataclass(frozen=True, kw_only=True)
class Record:
    """The defaults describe a job that has not begun."""

    writer: str = ""  # Random for each run, so that two runs never write equal records.
    extension: str = ""
    rows: int = 0
    parts: int = 0
    errors: int = 0
    error_parts: int = 0
    errors_folder: str | None = None
    staged: list[StagedPart] = field(default_factory=list)
    schema: bytes | None = None
    code: Any = None
    inputs: list[Any] = field(default_factory=list)
    finished: bool = False
    state: StateDict | None = None

    def encode(self) -> bytes:
        """Three pieces: a line with the version and a checksum, a line of JSON, the state's pickle."""
        fields = vars(self) | {"schema": self.schema and self.schema.hex()}
        if self.state is not None:
            fields["state"] = {**self.state, "payload": None}
        body = json.dumps(fields).encode() + b"\n" + (self.state or {}).get("payload", b"")
        head = {"format": FORMAT, "version": VERSION, "checksum": zlib.crc32(body)}
        return json.dumps(head).encode() + b"\n" + bytes(body)

    @classmethod
    def decode(cls, data: bytes, path: str) -> Record:
        first, _, body = data.partition(b"\n")
        try:
            head = json.loads(first)
            if head["version"] > VERSION:
                raise newer_version_error(path, head["version"], VERSION)
            is_intact = head["checksum"] == zlib.crc32(body)
        except (ValueError, LookupError, TypeError):
            is_intact = False
        if not is_intact:
            raise DataLossError(f"{path} is damaged, so the job cannot tell what it has written")
        line, _, payload = body.partition(b"\n")
        fields = json.loads(line)
        fields["schema"] = fields["schema"] and bytes.fromhex(fields["schema"])
        fields["staged"] = [StagedPart(*each) for each in fields["staged"]]
        if fields["state"] is not None:
            fields["state"]["payload"] = payload
        return cls(**fields)
