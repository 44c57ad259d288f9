"""A folder that is written to, on a local disk or in a store."""

from __future__ import annotations

import os
import re

from asyncdata._base.extras import check_installed
from asyncdata._storage.output_folder.base import OutputFolder, checksum_of
from asyncdata._storage.output_folder.local import LocalFolder
from asyncdata._storage.output_folder.remote import RemoteFolder
from asyncdata._storage.paths import Path, as_patterns
from asyncdata._storage.requests import OffLoop
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_url

__all__ = ["OutputFolder", "checksum_of", "output_folder", "output_path"]

_WRITABLE = ("s3", "s3a", "gs", "az", "azure", "abfs", "abfss")
_WITH_SECRET = re.compile(r"\w+://(?:[^/@]*:[^@]*@|.*\?.*=)", re.DOTALL)


def output_path(path: Path, storage: Storage) -> str:
    """A local path, or the URL of a store that can be written to."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"the output must be a path or a URL, not {type(path).__name__}")
    (found,) = as_patterns(path, storage)
    if not found:
        raise ValueError("the output's path must not be empty")
    if not is_url(found):
        return found
    scheme, _, rest = found.partition("://")
    if scheme.lower() not in _WRITABLE:
        raise ValueError(
            f"cannot write to {scheme}://: give a local path, or s3://, gs:// or az://"
        )
    if _WITH_SECRET.match(found):
        raise ValueError("the output's URL must not hold credentials: put them in storage_options")
    if not rest.partition("/")[0]:
        raise ValueError(f"{found!r} names no bucket")
    check_installed("obstore", "cloud")
    return found


def output_folder(path: Path, storage: Storage, off_loop: OffLoop) -> OutputFolder:
    """It checks the path, and touches neither the disk nor the store."""
    if is_url(found := output_path(path, storage)):
        return RemoteFolder(found, storage, off_loop)
    return LocalFolder(found, off_loop)
