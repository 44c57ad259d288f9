"""Explaining why a file's first bytes are not text in the encoding that was asked for.

It never chooses an encoding. The check is needed because UTF-16 without a BOM is often valid UTF-8.
"""

from __future__ import annotations

import codecs
import re

from asyncdata._storage.compression import hint

_SAMPLE = 4096
_BOMS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # The first starts with UTF-16's.
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
UNDECODED = re.compile("[\udc80-\udcff]")  # What "surrogateescape" makes of invalid bytes.
_CONTROL = re.compile("[\1-\b\x0e-\x1a]")


def why_not_text(head: bytes, encoding: str) -> str | None:
    """The end of an error's message, which may be empty. None if the file may be such text."""
    head, name = head[:_SAMPLE], codecs.lookup(encoding).name
    utf_8 = name.startswith("utf-8")
    if name.startswith("utf-32") or not (utf_8 or b"\0" in head):
        return None
    wide = _wide_encoding(head) or ""
    if name.startswith("utf-16") and not wide.startswith("utf-32"):
        return None
    if wide:
        return f'. It looks like {wide}: pass encoding="{wide}"'
    line = _as_utf_8(re.split(rb"[\r\n]", head, maxsplit=1)[0])
    if (remedy := hint(head)) and (utf_8 or "\0" in line):
        return remedy
    return "" if utf_8 and "\0" in line and UNDECODED.search(line) else None


def _as_utf_8(head: bytes) -> str:
    return codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(head)


def _wide_encoding(head: bytes) -> str | None:
    for name, marks in _BOMS.items():
        if head.startswith(marks):
            return name
    if b"\0" not in head:
        return None
    names = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
    return next((name for name in names if _reads_as(head, name)), None)


def _reads_as(head: bytes, encoding: str) -> bool:
    """Almost any two bytes are some UTF-16 character, so decoding alone shows little."""
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeDecodeError:
        return False
    if len(text) < 2 or "\0" in text or _CONTROL.search(text):
        return False
    if 2 * sum(character < "\u0100" for character in text) > len(text):
        return True
    # Other scripts: the bytes make no sense as UTF-8, and the line ends or spaces fall in place.
    narrow = _as_utf_8(head)
    gap = "\n" if "\n" in narrow else " "
    odd = UNDECODED.search(narrow) or _CONTROL.search(narrow)
    return odd is not None and 2 * text.count(gap) > narrow.count(gap)
