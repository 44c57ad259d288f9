"""CRC32C, from the library that is quickest on this interpreter."""

from __future__ import annotations

from typing import Any

from asyncdata._base.cpu_use import FREE_THREADED

value: Any

if FREE_THREADED:
    # There google-crc32c has no wheel, and makes 2 MB a second in pure Python.
    from fastcrc import crc32

    value = crc32.iscsi

    def extend(checksum: int, data: bytes) -> int:
        return int(value(data, checksum))

else:
    # It keeps the GIL. fastcrc lets go of it, and then waits for any busy thread.
    import google_crc32c

    value, extend = google_crc32c.value, google_crc32c.extend
