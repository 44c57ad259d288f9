"""Parts whose elements are written one after another, perhaps compressed."""

from __future__ import annotations

import zlib
from typing import BinaryIO

from asyncdata._base import checks
from asyncdata._jobs.parts.base import Part, PartFormat
from asyncdata._storage.compression import CODECS, Codec, compressor

_SUFFIXES = {None: "", "gzip": ".gz", "zlib": ".zlib", "zstd": ".zst", "xz": ".xz", "bz2": ".bz2"}
_SAMPLE = 1 << 16


class StreamFormat(PartFormat):
    def __init__(self, extension: str, compression: Codec | None) -> None:
        self.compression = checks.one_of("compression", compression, (*CODECS, None))
        self.extension = extension + _SUFFIXES[compression]


class StreamPart(Part):
    """A compressor holds back its latest input, so the size of that is estimated from a sample."""

    def __init__(self, file: BinaryIO, codec: Codec | None) -> None:
        self._file = file
        self._compressor = compressor(codec) if codec else None
        self._written = 0
        self._held = 0  # Bytes given to the compressor since it last gave any.
        self._sample = bytearray()  # The first of those.
        self._sampled = 0  # The sample's size when `_ratio` was measured.
        self._ratio = 1.0

    @property
    def nbytes(self) -> int:
        return self._written + int(self._held * self._ratio)

    def _write(self, data: bytes, limit: int) -> None:
        if self._compressor is None:
            self._put(data)
        elif packed := self._compressor.compress(data):
            self._put(packed)
        else:
            self._held += len(data)
            self._sample += data[: _SAMPLE - len(self._sample)]
            if self.nbytes >= limit and len(self._sample) > 1.25 * self._sampled:
                self._sampled = len(self._sample)
                self._ratio = len(zlib.compress(self._sample)) / self._sampled

    def _put(self, data: bytes) -> None:
        self._file.write(data)
        self._written += len(data)
        if self._held:
            self._held, self._sample, self._sampled, self._ratio = 0, bytearray(), 0, 1.0

    def finish(self) -> None:
        if self._compressor is not None:
            self._put(self._compressor.flush())
        self._file.flush()

    def discard(self) -> None:
        self._compressor = None
