"""Decoding a JPEG with libjpeg-turbo, down to the last row that is needed.

It never decodes at a reduced scale, which aliases: fine stripes end up 24 dB from Pillow's result.
"""

from __future__ import annotations

import re
import struct
from typing import Any, NamedTuple

from asyncdata._base.errors import DataLossError
from asyncdata._base.extras import require
from asyncdata._formats.images.boxes import Size

simplejpeg = require("simplejpeg", "image")

_START, _END = b"\xff\xd8\xff", b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff([\x02-\xcf\xda-\xfe])(..)", re.DOTALL)  # A marker with a length.
_FRAME = struct.Struct(">BHHB")  # Bits, height, width and components.
_SEQUENTIAL, _PROGRESSIVE, _SCAN, _RESTART_INTERVAL = (0xC0, 0xC1), 0xC2, 0xDA, 0xDD
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_COLOUR_ROWS = 2  # Subsampled colour is interpolated from the rows below, too.

# libjpeg decodes on after a warning, and simplejpeg then raises the first one.
_DAMAGE = re.compile(r"Premature end|Corrupt JPEG data: (?!\d+ extraneous)")
_ROWS_LEFT_OVER = "extraneous bytes before marker 0xd9"


class Header(NamedTuple):
    size: Size
    components: int
    height_at: int  # Its offset in the file.
    can_stop_early: bool


def read_header(data: bytes) -> Header | None:
    """None for another format, or a rare kind of JPEG. A file without its end marker is an error."""
    if not data.startswith(_START):
        return None
    frame, at, restarts = None, 2, False
    while (found := _SEGMENT.search(data, at)) and (marker := found[1][0]) != _SCAN:
        if marker in _FRAMES and frame is None:
            frame = marker, found.end()
        restarts |= marker == _RESTART_INTERVAL
        at = found.start(2) + int.from_bytes(found[2])
    if found is None or data.rfind(_END, found.end()) < 0:
        raise DataLossError("the JPEG is cut off")
    if frame is None or frame[1] + _FRAME.size > found.start():
        return None
    kind, at = frame
    bits, height, width, components = _FRAME.unpack_from(data, at)
    if bits != 8 or not (height and width) or kind not in (*_SEQUENTIAL, _PROGRESSIVE):
        return None
    one_scan = kind in _SEQUENTIAL and data[found.end()] == components
    return Header(Size(height, width), components, at + 1, one_scan and not restarts)


class Decoding:
    """Of at least the first `rows` rows, to RGBA or grey."""

    def __init__(self, data: bytes, header: Header, rows: int, grey: bool) -> None:
        height, width = header.size
        self._source: bytes | bytearray = data
        self._colours = "gray" if grey else "rgba"
        self._stops_early = header.can_stop_early and rows + _COLOUR_ROWS < height
        if self._stops_early:
            # The binding cannot ask for a region, but libjpeg stops at the header's height.
            self._source, height = bytearray(data), rows + _COLOUR_ROWS
            self._source[header.height_at : header.height_at + 2] = height.to_bytes(2)
        self.shape = (height, width, 1 if grey else 4)

    def fill(self, pixels: Any) -> bool:
        """Decodes into an array of its `shape`. False leaves the file to Pillow."""
        try:
            simplejpeg.decode_jpeg(self._source, self._colours, buffer=pixels)
        except ValueError as error:
            _raise_if_damage(error)
            return self._stops_early and _ROWS_LEFT_OVER in str(error)
        return True


def check(data: bytes) -> None:
    """Looks for damage that Pillow would fill in with grey."""
    try:
        simplejpeg.decode_jpeg(data, min_height=1, min_width=1)
    except ValueError as error:
        _raise_if_damage(error)


def _raise_if_damage(error: ValueError) -> None:
    if _DAMAGE.match(str(error)):
        raise DataLossError(f"the JPEG is cut off or damaged ({error})") from None
