"""Reading an image's file, from a disk or from a store."""

from __future__ import annotations

from asyncdata._storage.folders import read_small
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_url, shown

# The options that `image_folder` was given, by the folder's URL with a final slash. They cannot go
# with each path, since elements end up in caches, states and logs.
folder_options: dict[str, Storage] = {}


def read_image(path: str) -> bytes:
    if not is_url(path):
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    known = folder_options.copy()
    folder = max(filter(path.startswith, known), key=len, default=None)
    if (data := read_small(path, Storage() if folder is None else known[folder])) is None:
        raise FileNotFoundError(f"there is no file at {shown(path)}")
    return data
