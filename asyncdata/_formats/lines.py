"""Cutting a file into lines, for the text, JSONL and CSV readers. LF, CRLF and CR all end one."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from asyncdata._base import checks
from asyncdata._base.errors import DataLossError, UnclearFileError
from asyncdata._formats.format import (
    BadRecord,
    Block,
    Chunk,
    Chunks,
    Cut,
    Footer,
    Format,
    ListBlock,
    Span,
    over_limit,
)
from asyncdata._formats.line_blocks import LineBlock, read_lines
from asyncdata._formats.text_start import UNDECODED, why_not_text
from asyncdata._storage.access import File
from asyncdata._storage.compression import BLOCK, Read, codec_of, reader, skipping

_TEXT_BLOCK = 1 << 16
_LONG_LINE = 1 << 23
_MARK_UNDECODED = "asyncdata.mark"


class Lines(NamedTuple):
    lines: list[str]
    start: tuple[int, int]  # An offset and the number of lines before it.
    end: tuple[int, int]
    sound: bool  # Whether every line could be decoded, and is within the limit.
    skipped: int = 0  # Lines after `start` that are not in `lines`.


@dataclass(frozen=True, kw_only=True)
class LineFormat(Format):
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "".encode(checks.instance("encoding", self.encoding, str))
        except LookupError:
            raise ValueError(f"encoding {self.encoding!r} is not known") from None

    @property
    def arguments(self) -> tuple[object, ...]:
        return (codecs.lookup(self.encoding).name,)

    @property
    def _is_utf_8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def _check_start(self, file: File, head: bytes) -> None:
        """Refuses a file whose first bytes show that it is not text in this encoding."""
        if (reason := why_not_text(head, self.encoding)) is not None:
            raise UnclearFileError(f"{file.name}: line 1 is not {self.encoding} text{reason}")

    def _from_start(self, file: File) -> Read:
        read = reader(file, self.compression)
        self._check_start(file, head := read(_TEXT_BLOCK))
        first = io.BytesIO(head)
        return lambda count: first.read(count) or read(count)

    def _reader(self, file: File, offset: int) -> Read:
        """Gives UTF-8, with an invalid byte wherever the file could not be decoded."""
        if self._is_utf_8:
            return reader(file, self.compression, offset) if offset else self._from_start(file)
        codecs.register_error(_MARK_UNDECODED, _mark_undecoded)
        decoder = codecs.getincrementaldecoder(self.encoding)(_MARK_UNDECODED)
        read, ready = self._from_start(file), bytearray()

        def transcoded(count: int) -> bytes:
            while not ready:
                data = read(_TEXT_BLOCK)
                try:
                    ready.extend(decoder.decode(data, not data).encode(errors="surrogateescape"))
                except UnicodeError as error:
                    raise UnclearFileError(
                        f"{file.name}: {error}. Pass another encoding="
                    ) from None
                if not data:
                    break
            taken = bytes(ready[:count])
            del ready[:count]
            return taken

        return skipping(transcoded, offset)

    def _whole_lines(self, file: File, offset: int, number: Callable[[], int]) -> Iterator[bytes]:
        read, held = self._reader(file, offset), bytearray()
        # A second reader finds a long line's end, so that one over the limit is never held whole.
        probe: Read | None = None
        probed = 0  # Its offset.
        while data := read(_TEXT_BLOCK):
            offset += len(data)
            # A CR at the very end may be half of a CRLF.
            cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if cut or held.endswith(b"\r"):
                yield b"".join((held, data[:cut]))
                held.clear()
            held += data[cut:]
            length = len(held)
            if length > _LONG_LINE and offset > probed:
                probe = (
                    self._reader(file, offset)
                    if probe is None
                    else skipping(probe, offset - probed)
                )
                probed = offset
                while length <= self.limit and (ahead := probe(BLOCK)):
                    probed += len(ahead)
                    if b"\n" in ahead or b"\r" in ahead:
                        break
                    length += len(ahead)
            if length > self.limit + (4 if length == len(held) else 0):  # A BOM and a CR.
                raise self.too_large(file, f"line {number() + 1}")
        if held:
            yield bytes(held)

    def _blocks(self, file: File, cursor: Sequence[int] | None) -> Iterator[Lines]:
        offset, number = cursor or (0, 0)
        for data in self._whole_lines(file, offset, lambda: number):  # noqa: B023
            try:
                text, sound = data.decode(), len(data) <= self.limit
            except UnicodeDecodeError:
                text, sound = data.decode(errors="surrogateescape"), False
            if not offset:
                text = text.removeprefix("\ufeff")
            if "\r" in text:
                text = text.replace("\r\n", "\n").replace("\r", "\n")
            lines = text.split("\n")
            if not lines[-1]:
                lines.pop()
            start, offset, number = (offset, number), offset + len(data), number + len(lines)
            yield Lines(lines, start, (offset, number), sound)

    def fault(self, file: File, line: str, number: int) -> Exception | None:
        """For a line of a block that is not `sound`."""
        if UNDECODED.search(line):
            return _undecodable(file.name, f"line {number}", self.encoding)
        return self.too_large(file, f"line {number}") if len(line.encode()) > self.limit else None

    def one_by_one(
        self, file: File, block: Lines, convert: Callable[[str, int], list[Any]]
    ) -> Chunks:
        """The slow way, for a block with a fault. `convert` gives a line's records, or raises."""
        records: list[Any] = []
        for done, line in enumerate(block.lines, block.skipped):
            number = block.start[1] + done + 1
            try:
                if not block.sound and (fault := self.fault(file, line, number)):
                    raise fault
                records += convert(line, number)
            except DataLossError as error:
                yield Chunk(records, (*block.start, done + 1), error.with_traceback(None))
                records = []
        yield Chunk(records, (*block.end, 0))

    def blocks(self, file: File, cursor: Sequence[int] | None) -> Iterator[Lines]:
        """A cursor is an offset, the lines before it, and the lines to pass over after it."""
        offset, number, skip = cursor or (0, 0, 0)
        for block in self._blocks(file, (offset, number)):
            yield block._replace(lines=block.lines[skip:], skipped=min(skip, len(block.lines)))
            skip = max(0, skip - len(block.lines))


@dataclass(frozen=True, kw_only=True)
class OneLineFormat(LineFormat):
    """A record never spans lines, so reading can start at any line."""

    keeps_blank: ClassVar[bool] = True

    def record(self, name: str, line: str, where: str) -> Any:
        return line

    def cut(self, path: str) -> Cut:
        plain = codec_of(path, self.compression) is None
        return Cut.LINES if plain and self._is_utf_8 else Cut.NOWHERE

    def read_span(self, file: File, span: Span, footer: Footer | None) -> list[Block]:
        name = file.name  # A block must not keep the file.
        data, offset, is_cut = read_lines(file, span, self.limit)
        if not span.start:
            self._check_start(file, data)

        def convert(line: bytes, at: int) -> Any:
            where = f"the line at offset {at}"
            if len(line) > self.limit:
                raise over_limit(f"{name}: {where}", self.limit)
            try:
                return self.record(name, line.decode(), where)
            except UnicodeDecodeError:
                raise _undecodable(name, where, self.encoding) from None

        blocks: list[Block] = [LineBlock(data, offset, convert, self.keeps_blank)]
        if is_cut:
            error = self.too_large(file, f"the line at offset {offset + len(data)}")
            blocks.append(ListBlock([BadRecord(error)]))
        return blocks


def _undecodable(name: str, where: str, encoding: str) -> UnclearFileError:
    return UnclearFileError(
        f'{name}: {where} is not valid {encoding}. Pass its encoding, such as encoding="cp1252"'
    )


def _mark_undecoded(error: Any) -> tuple[str, int]:
    return "\udcff", error.end
