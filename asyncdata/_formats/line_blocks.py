"""The lines that start in a range of a UTF-8 file, kept as bytes until one is wanted."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from asyncdata._base.errors import DataLossError
from asyncdata._formats.format import BadRecord, Span
from asyncdata._storage.access import File
from asyncdata._storage.faults import file_changed

_LINE_END = re.compile(rb"\n|\r\n|\r(?=.)", re.DOTALL)  # A last CR may be half of a CRLF.
_BOM = b"\xef\xbb\xbf"
_LARGEST_READ = 1 << 22


def read_lines(file: File, span: Span, limit: int) -> tuple[bytes, int, bool]:
    """Their bytes and offset. The flag says that a last line was left out for being over `limit`."""
    first, size = max(0, span.start - 1), file.size()
    extra = min(1 << 16, max(64, (span.stop - span.start) // 64))
    data = file.read_exactly(first, max(0, min(size, span.stop + extra) - first))
    begin = 0
    if span.start:
        found = _LINE_END.search(data, 0, span.stop - first + 1)
        if found is None or (begin := found.end()) + first >= span.stop:
            return b"", span.start, False
    parts, at, end = [data[begin : span.stop - 1 - first]], span.stop - 1, first + len(data)
    tail = data[at - first :]
    while (found := _LINE_END.search(tail)) is None and end < size and at - span.stop <= limit:
        more = file.read_exactly(end, min(size - end, extra := min(2 * extra, _LARGEST_READ)))
        parts.append(tail[:-1])
        at, end, tail = at + len(tail) - 1, end + len(more), tail[-1:] + more
        if not more:
            raise file_changed(f"{file.name} was truncated while it was being read")
    if found is None and end < size:
        return (
            parts[0][: max(parts[0].rfind(b"\n"), parts[0].rfind(b"\r")) + 1],
            first + begin,
            True,
        )
    return b"".join([*parts, tail[: found.end()] if found else tail]), first + begin, False


class LineBlock:
    """`convert` gives the record for a line's bytes and offset, or raises a `DataLossError`."""

    def __init__(
        self, data: bytes, offset: int, convert: Callable[[bytes, int], Any], keeps_blank: bool
    ) -> None:
        import numpy as np

        self._data, self._offset, self._convert = data, offset, convert
        codes = np.frombuffer(data, np.uint8)
        stops = np.flatnonzero(codes == 10)
        following = stops + 1
        if b"\r" in data:
            returns = np.flatnonzero(codes == 13)
            stops = np.union1d(returns, np.setdiff1d(stops, returns + 1))
            following = stops + 1 + (np.isin(stops, returns) & np.isin(stops + 1, following - 1))
        starts = np.append(len(_BOM) * (not offset and data.startswith(_BOM)), following)
        stops = np.append(stops, len(data))
        wanted = starts < len(data)
        if not keeps_blank and len(data):
            firsts = codes[np.minimum(starts, len(data) - 1)]
            for at in np.flatnonzero(wanted & ((firsts <= 32) | (firsts >= 128))).tolist():
                line = data[starts[at] : stops[at]].decode(errors="replace")
                wanted[at] = bool(line.removeprefix("\ufeff").strip())
        self._starts, self._stops = starts[wanted], stops[wanted]
        self.nbytes = len(data) + 16 * len(self._starts)

    def __len__(self) -> int:
        return len(self._starts)

    def take(self, indices: Any) -> list[Any]:
        data, records = self._data, []
        bounds = zip(self._starts[indices].tolist(), self._stops[indices].tolist(), strict=True)
        for start, stop in bounds:
            try:
                records.append(self._convert(data[start:stop], self._offset + start))
            except DataLossError as error:
                records.append(BadRecord(error.with_traceback(None)))
        return records
