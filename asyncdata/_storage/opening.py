"""Opening a path or a URL as a `File`."""

from __future__ import annotations

from asyncdata._storage.access import Access, File
from asyncdata._storage.local_file import LocalFile
from asyncdata._storage.remote_file import RemoteFile
from asyncdata._storage.urls import is_url


def open_file(access: Access, path: str) -> File:
    """Blocks."""
    return RemoteFile(access, path) if is_url(path) else LocalFile(access, path)
